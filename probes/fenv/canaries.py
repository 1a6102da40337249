"""Canaries that look symbols up in the order of the target, with controls that have glibc's libm first."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from envaudit import Audit, Canary, Change, Experiment, Open, Outcome, Scenario, Step, Trial
from envaudit.kernels.fenv import SPECIAL
from envaudit.toolkit import (
    AT_EXIT,
    Loaded,
    OutcomeKind,
    Proof,
    SeenBinding,
    dataclass,
    side_by_side,
    standin,
    telling_frame,
)

from .facts import Interposer, driver_for

# What a read through FE_NOMASK_ENV (-2) or FE_DFL_ENV (-1) touches, as the address wraps round.
_MARKER_ADDRESSES = range(-2, 64)
_NVIDIA_DEVICES = ("/dev/nvidia[0-9]*", "/dev/dxg")


class Work(NamedTuple):
    """What a canary does, whichever library is first in its scope."""

    label: str
    step: Step
    opens: tuple[Open, ...] = ()
    gpu: bool = False
    in_julia: bool = False
    """The step is for the target's own Julia, and not for a stand-in."""


class Break(NamedTuple):
    """One call that does not act as glibc's does."""

    call: str
    kind: OutcomeKind
    detail: str


@dataclass(frozen=True, slots=True)
class Contract:
    """How an interposer's functions compare with glibc's, call by call."""

    breaks: Sequence[Break] = ()
    kept: Sequence[str] = ()
    gap: str = ""
    """Why the remaining calls could not be tried."""


class ConsumerRun(NamedTuple):
    """A real consumer at work with the interposer ahead of libm."""

    consumer: Loaded
    work: Work
    proof: Proof

    @property
    def crashed_in(self) -> str | None:
        """The library in which its trial crashed, if it did."""
        crash = self.proof.outcome.crash if self.proof.outcome else None
        frame = telling_frame(crash) if crash else None
        return frame.library if frame else None


class Canaries:
    """The experiments on one interposer."""

    def __init__(self, audit: Audit, interposer: Interposer) -> None:
        self._audit, self.interposer, self._provider = audit, interposer, interposer.provider
        self._start = standin.bare(interposer.process.scenario)
        # A program is never started, so a copy of its functions takes its place.
        self._copied = self._provider.role == "program" and not self._start.executable

    def calling(self, calls: Sequence[str]) -> Work:
        label = calls[0] if len(calls) == 1 else f"{len(calls)} calls"
        return Work(label, Step("fenv", {"libm": self.interposer.libm, "calls": list(calls)}))

    def showing(self, broken: Break) -> Work:
        """The work that proves one break: in Julia itself, if that is a crash on a marker."""
        function, _, marker = broken.call.rstrip(")").partition("(")
        if self.interposer.in_julia and marker and broken.kind == "signal":
            step = Step("fenv_marker", {"function": function, "marker": SPECIAL[marker][0]})
            return Work(broken.call, step, in_julia=True)
        return self.calling([broken.call])

    def trial(self, work: Work) -> Trial:
        return Trial(self.interposer.process.scenario, lambda scenario: self._canary(work, scenario))

    def control(self, work: Work) -> Canary:
        """The same work with glibc's libm first."""
        change = Change("prepend-entry", "LD_PRELOAD", self.interposer.libm)
        # No preload comes before an interpreter's own exports.
        plain = replace(self._start, executable=None).opening(*work.opens)
        scenario = plain if self._provider.role == "program" else self._canary(work).scenario
        return Canary(
            scenario.changed([change]), (work.step,), f"{work.label} with glibc's libm first", work.gpu
        )

    def prove(self, work: Work, consumer: Loaded | None = None) -> Proof:
        lab, trial, control = self._audit.lab, self._canary(work), self.control(work)
        first = lab.run(trial)
        if first.failed and (outcome := lab.run(control)).failed and not outcome.stages:
            # A whole math library may not start behind libm, since it calls its IFUNCs too early.
            change = Change("remove-entry", "LD_PRELOAD", self._provider.name)
            without = replace(self._start, executable=None).changed([change]).opening(*work.opens)
            control = control.on(without, f"{work.label} without {self.interposer.name}")
        provider = self._provider_in(first)
        taken = (each for each in self.interposer.bindings if each.consumer is consumer)
        bindings = [SeenBinding(each.consumer.path, each.symbol.name, provider) for each in taken]
        suspects = [provider, consumer.path] if consumer else [provider]
        proof = lab.prove(trial, control, suspects=suspects, bindings=bindings)
        proof = replace(proof, experiments=tuple(self._renamed(e, provider) for e in proof.experiments))
        if proof.verdict == "confirmed" and (doubt := self._doubt_about_copy(first)):
            return replace(proof, verdict="suspected", caveat=doubt)
        return proof

    def contract(self) -> Contract:
        """Try every call. One that ends the process is set aside, and a new process goes on from there."""
        breaks: list[Break] = []
        kept: list[str] = []
        left, gap = self.interposer.calls, self._refusal()
        while left and not gap:
            outcome = self._audit.lab.run(self._canary(self.calling(left)))
            begun = [stage for stage in outcome.stages if stage in left]
            if gap := self._gap(outcome, begun):
                break
            wrong = outcome.facts.get("wrong", {})
            breaks += [Break(call, "wrong-value", detail) for call, detail in wrong.items()]
            if outcome.kind in ("passed", "wrong-value") or outcome.stage not in left:
                left = []
            else:
                fatal = begun.pop()
                breaks.append(Break(fatal, outcome.kind, f"{fatal}: {outcome.detail}"))
                left = left[left.index(fatal) + 1 :]
                gap = f"{fatal} never returned" if left and outcome.kind == "timeout" else ""
            kept += [call for call in begun if call not in wrong]
        return Contract(breaks, kept, gap)

    def consumer_runs(self) -> list[ConsumerRun]:
        """Put each consumer that has a driver to work, and the CUDA driver too where there is a GPU."""
        process, planned = self.interposer.process, []
        for consumer in dict.fromkeys(binding.consumer for binding in self.interposer.bindings):
            if self._refusal() or not (row := driver_for(consumer)):
                continue
            later = [each.name for each in process.scenario.opens if each.by == consumer.path]
            pins = standin.prepared_for(self._audit.linker, process, consumer.path, *later).opens
            step = Step(row["driver"], {"library": consumer.path})
            planned.append((consumer, Work(row["label"], step, pins, in_julia=self.interposer.in_julia)))
            cuda = process.find("libcuda.so.1") if row["driver"] == "ptxjit" else None
            if cuda and any(map(self._audit.root.glob, _NVIDIA_DEVICES)):
                planned.append(
                    (consumer, Work("the CUDA driver", Step("cuda", {"library": cuda.path}), gpu=True))
                )
        return side_by_side(lambda plan: ConsumerRun(*plan, self.prove(plan[1], plan[0])), planned)

    def _canary(self, work: Work, changed: Scenario | None = None) -> Canary:
        """The work in the order of lookup of the interposer's process, or of a changed one."""
        label = f"{work.label} with {self.interposer.name}"
        if work.in_julia:
            own = replace(changed or self.interposer.process.scenario, opens=work.opens)
            return Canary(own, (work.step,), label, watch_bindings="library" in work.step.arguments)
        linker, steps = self._audit.linker, [work.step]
        process = linker.load(changed) if changed else self.interposer.process
        provider = process.find(self._provider.path)
        scenario = (
            standin.preloading(linker, process, provider) if provider else standin.bare(process.scenario)
        )
        if provider and self.interposer.by_julias_launcher:
            # The launcher puts all that the provider needs ahead of libm too.
            needed = [obj.opened_as for obj in reversed(standin.dependencies_first([provider]))]
            preloads = dict.fromkeys([*scenario.env.entries("LD_PRELOAD"), *needed])
            scenario = scenario.setting(LD_PRELOAD=":".join(path for path in preloads if " " not in path))
        if self._copied:
            arguments = {"program": self._provider.path, "functions": sorted(self.interposer.ahead)}
            steps.insert(0, Step("program_functions", arguments))
        # A sanitizer would fail the canary at its exit, for what Python never frees.
        scenario = scenario.setting(LSAN_OPTIONS="detect_leaks=0").opening(*work.opens)
        return Canary(scenario, tuple(steps), label, work.gpu, watch_bindings=work.step.driver != "fenv")

    def _refusal(self) -> str:
        """Why nothing can be tried. Empty if it can."""
        if reason := self._audit.lab.closed_because:
            return reason
        if self._provider.elf.machine != os.uname().machine:
            return f"code for {self._provider.elf.machine} is not run here"
        if self._copied and not self.interposer.target.hosts_stacks:
            return f"a program's own functions are tried only when it is named: scan {self.interposer.name}"
        return ""

    def _gap(self, outcome: Outcome, begun: Sequence[str]) -> str:
        """Why this run says nothing about the interposer. Empty if it does."""
        if outcome.kind == "unavailable":
            return outcome.detail
        if not begun:
            return f"a canary cannot start with {self.interposer.name} loaded: {outcome.detail}"
        for function, file in outcome.facts["providers"].items():
            if file != self._provider_in(outcome):
                return f"the canary took {function} from {file}, and not from {self.interposer.name}"
        return "" if outcome.stage == AT_EXIT else self._doubt_about_copy(outcome)

    def _provider_in(self, outcome: Outcome) -> str:
        return str(outcome.facts.get("copy", self._provider.path))

    def _doubt_about_copy(self, outcome: Outcome) -> str:
        """A program's function may fail in a copy only for want of its constructors or its fixed address."""
        if outcome.crash and outcome.crash.address:
            address = int.from_bytes(int(outcome.crash.address, 16).to_bytes(8, "big"), "big", signed=True)
            # A null pointer that a constructor would have set gives the low addresses too.
            own_fault = address in _MARKER_ADDRESSES and (address < 0 or not self.interposer.may_forward)
        else:
            own_fault = outcome.kind == "wrong-value" and "pie" in self._provider.elf.flags
        if own_fault or not self._copied:
            return ""
        return (
            f"{self.interposer.name} is never started, and its functions failed apart from it "
            f"({outcome.detail}); `envaudit run` can settle it"
        )

    def _renamed(self, experiment: Experiment, copy: str) -> Experiment:
        """A program's copy is gone by the time that anyone reads its frames, and has the same layout."""
        if not (crash := experiment.crash):
            return experiment
        frames = tuple(
            replace(f, library=self._provider.path) if f.library == copy else f for f in crash.frames
        )
        return replace(experiment, crash=replace(crash, frames=frames))
