"""Canaries that look symbols up in the order of the target, with controls that have glibc's libm first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from envaudit.audit import standin
from envaudit.canary.lab import Lab
from envaudit.canary.proof import Proof
from envaudit.canary.spec import Canary, Outcome, SeenBinding
from envaudit.kernels.fenv import function_of
from envaudit.linker import Linker, Loaded
from envaudit.report.records import Change, Experiment, Open, OutcomeKind, Step
from envaudit.scenario import Scenario

from .supply import Interposer

# What a read through FE_NOMASK_ENV (-2) or FE_DFL_ENV (-1) touches, as the address wraps round.
_SPECIAL_ADDRESSES = range(-2, 64)


@dataclass(frozen=True, slots=True)
class Break:
    """One call that does not act as glibc's does."""

    call: str
    kind: OutcomeKind
    detail: str

    @property
    def function(self) -> str:
        return str(function_of(self.call))


@dataclass(frozen=True, slots=True)
class Contract:
    breaks: tuple[Break, ...] = ()
    kept: tuple[str, ...] = ()
    gap: str = ""
    """Why the remaining calls could not be tried."""


class Trials:
    """The experiments on one interposer."""

    def __init__(self, lab: Lab, linker: Linker, interposer: Interposer) -> None:
        self._lab, self._interposer = lab, interposer
        start = standin.bare(interposer.process.scenario)
        provider = interposer.provider
        self.stands_in = provider.role == "program" and not start.executable
        """The provider is a program, which is never started: a copy of its functions takes its place."""
        self._before: tuple[Step, ...] = ()
        if self.stands_in:
            functions = sorted(interposer.ahead)
            self._before = (Step("program_functions", {"program": provider.path, "functions": functions}),)
        plain = replace(start, executable=None)
        self._scenario = _without_leak_check(standin.preloading(linker, interposer.process, provider))
        # No preload comes before an interpreter's own exports.
        control = plain if provider.role == "program" else self._scenario
        self._control = control.changed([Change("prepend-entry", "LD_PRELOAD", interposer.libm.path)])
        self._without = plain.changed([Change("remove-entry", "LD_PRELOAD", provider.name)])

    def canary(self, step: Step, label: str, opens: Sequence[Open] = (), *, gpu: bool = False) -> Canary:
        return Canary(
            self._scenario.opening(*opens),
            (*self._before, step),
            f"{label} with {self._interposer.name}",
            gpu=gpu,
            watch_bindings=step.driver != "fenv",
        )

    def control(self, trial: Canary) -> Canary:
        label = trial.label.removesuffix(self._interposer.name) + "glibc's libm first"
        return replace(trial.on(self._control.opening(*trial.scenario.opens), label), steps=trial.steps[-1:])

    def _working_control(self, trial: Canary) -> Canary:
        """A whole math library may not start behind libm, since it calls its IFUNCs too early."""
        control = self.control(trial)
        if not (outcome := self._lab.run(control)).failed or outcome.stages:
            return control
        label = f"{trial.label.removesuffix(f'with {self._interposer.name}')}without {self._interposer.name}"
        return control.on(self._without.opening(*trial.scenario.opens), label)

    def calling(self, calls: Sequence[str]) -> Canary:
        step = Step("fenv", {"libm": self._interposer.libm.path, "calls": list(calls)})
        return self.canary(step, calls[0] if len(calls) == 1 else f"{len(calls)} calls")

    def prove(self, trial: Canary, consumer: Loaded | None = None) -> Proof:
        first = self._lab.run(trial)
        provider = self._provider_in(first)
        bindings = [
            SeenBinding(binding.consumer.path, binding.symbol.name, provider)
            for binding in self._interposer.bindings
            if binding.consumer is consumer
        ]
        suspects = [provider, *([consumer.path] if consumer else [])]
        control = self._working_control(trial) if first.failed else self.control(trial)
        proof = self._lab.prove(trial, control, suspects=suspects, bindings=bindings)
        if self.stands_in:
            program = self._interposer.provider.path
            proof = replace(
                proof, experiments=tuple(_renamed(e, provider, program) for e in proof.experiments)
            )
        if proof.verdict == "confirmed" and not self._is_own_fault(first):
            return replace(proof, verdict="suspected", caveat=self._not_started(first))
        return proof

    def contract(self, calls: Sequence[str]) -> Contract:
        """Try every call. One that ends the process is set aside, and a new process goes on from there."""
        breaks: list[Break] = []
        kept: list[str] = []
        left = list(calls)
        while left:
            outcome = self._lab.run(self.calling(left))
            begun = [stage for stage in outcome.stages if stage in left]
            if gap := self._gap(outcome, begun):
                return Contract(tuple(breaks), tuple(kept), gap)
            wrong = outcome.facts.get("wrong", {})
            breaks += [Break(call, "wrong-value", detail) for call, detail in wrong.items()]
            ended = outcome.kind not in ("passed", "wrong-value") and outcome.stage in left
            if ended:
                breaks.append(Break(begun[-1], outcome.kind, f"{begun[-1]}: {outcome.detail}"))
            kept += [call for call in begun[: len(begun) - ended] if call not in wrong]
            left = left[left.index(begun[-1]) + 1 :] if ended else []
            if left and outcome.kind == "timeout":
                return Contract(tuple(breaks), tuple(kept), f"{begun[-1]} never returned")
        return Contract(tuple(breaks), tuple(kept))

    def _gap(self, outcome: Outcome, begun: Sequence[str]) -> str:
        """Why this run says nothing about the provider. Empty if it does."""
        if outcome.kind == "unavailable":
            return outcome.detail
        if not begun:
            return f"a canary cannot start with {self._interposer.name} loaded: {outcome.detail}"
        provider = self._provider_in(outcome)
        for function, file in outcome.facts["providers"].items():
            if file != provider:
                return f"the canary took {function} from {file}, and not from {self._interposer.name}"
        return "" if outcome.stage == "exit" or self._is_own_fault(outcome) else self._not_started(outcome)

    def _provider_in(self, outcome: Outcome) -> str:
        return str(outcome.facts.get("copy", self._interposer.provider.path))

    def _is_own_fault(self, outcome: Outcome) -> bool:
        """A program's function may fail in a copy only for want of its constructors or its fixed address."""
        if not self.stands_in:
            return True
        if outcome.crash and outcome.crash.address:
            address = int(outcome.crash.address, 16)
            through_special = address - (address >> 63 << 64) in _SPECIAL_ADDRESSES
            # A null pointer that a constructor would have set gives the low addresses too.
            return through_special and (address >> 63 == 1 or not self._interposer.may_forward)
        return outcome.kind == "wrong-value" and "pie" in self._interposer.provider.elf.flags

    def _not_started(self, outcome: Outcome) -> str:
        return (
            f"{self._interposer.name} is never started, and its functions failed apart from it "
            f"({outcome.detail}); `envaudit run` can settle it"
        )


def _renamed(experiment: Experiment, copy: str, program: str) -> Experiment:
    """The copy is gone by the time that anyone reads its frames, and has the program's layout."""
    if not (crash := experiment.crash):
        return experiment
    frames = tuple(replace(f, library=program) if f.library == copy else f for f in crash.frames)
    return replace(experiment, crash=replace(crash, frames=frames))


def _without_leak_check(scenario: Scenario) -> Scenario:
    """A sanitizer would fail the canary at its exit, for what Python never frees."""
    return scenario.setting(LSAN_OPTIONS="detect_leaks=0")
