"""From an interposer to findings: its contract is tried, and then its real consumers."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence

from envaudit.audit.context import Audit
from envaudit.audit.probe import Result
from envaudit.audit.target import Target
from envaudit.canary.lab import side_by_side
from envaudit.canary.spec import Canary
from envaudit.kernels.fenv import CALLS, function_of
from envaudit.linker import Binding, Loaded, opens_of
from envaudit.report.records import Checked, NotChecked, Open, Step
from envaudit.report.words import counted

from .findings import Drive, Rules
from .stacks import drivable
from .supply import Interposer, is_captured, is_fenv, is_glibc
from .trials import Contract, Trials
from .wording import functions_of

_NVIDIA_DEVICES = ("/dev/nvidia[0-9]*", "/dev/dxg")


class Judge:
    def __init__(self, audit: Audit, target: Target, interposer: Interposer, own: Collection[str]) -> None:
        self._audit, self._target, self._interposer = audit, target, interposer
        self._trials = Trials(audit.lab, audit.linker, interposer)
        self._rules = Rules(audit, target, interposer, own, self._trials)

    def results(self) -> Iterator[Result]:
        interposer = self._interposer
        if variables := self._variables():
            yield self._rules.lands_in_variable(variables)
        calls = self._calls()
        known = set(map(function_of, calls))
        untested = [b for b in interposer.captured if b.symbol.name not in known and b not in variables]
        if untested:
            yield self._gap(f"there is no canary for {functions_of(untested)}, from {interposer.name}")
        if calls:
            yield from self._tried(calls)

    def _tried(self, calls: Sequence[str]) -> Iterator[Result]:
        interposer = self._interposer
        if refusal := self._refusal():
            contract, drives = Contract(gap=refusal), []
        else:
            contract, drives = self._trials.contract(calls), side_by_side(self._drive, self._to_drive())
        failed = [drive for drive in drives if drive.proof.verdict == "confirmed"]
        cleared = [drive for drive in drives if drive.proof.verdict == "cleared"]
        if failed:
            yield (fault := self._rules.consumer_fails(failed, contract))
            # A compiler that is only installed must not hide a crash in what the target does load.
            if fault.severity != "error" and contract.breaks:
                yield self._rules.contract_broken(contract, cleared)
        elif contract.breaks:
            yield self._rules.contract_broken(contract, cleared)
        elif contract.gap:
            yield self._rules.untried(contract.gap)
        elif contract.kept:
            summary = f"{interposer.name} is ahead of libm; {counted(len(contract.kept), 'call')} to it"
            yield Checked("fenv", f"{summary} acted as glibc's do", self._target.name)
        if cleared and not failed:
            yield self._rules.consumers_pass(cleared)
        for drive in drives:
            if drive.proof.verdict == "suspected":
                yield self._gap(f"{drive.label} with {interposer.name}: {drive.proof.caveat}")
        if contract.gap:
            yield self._gap(f"whether {interposer.name} acts as glibc's libm does: {contract.gap}")

    def _gap(self, reason: str) -> NotChecked:
        return NotChecked("fenv", reason, self._target.name)

    def _calls(self) -> list[str]:
        """A name such as `gamma` or `y1` may be meant for something else, so math that nobody takes for
        libm's is left alone."""
        interposer = self._interposer
        single = self._target.hosts_stacks
        names = {b.symbol.name for b in interposer.bindings if single or is_captured(b)}
        names |= {name for name in interposer.ahead if interposer.preloaded or (single and is_fenv(name))}
        code = {name for name in names if interposer.provider.elf.exports[name][0].kind != "object"}
        return [call for call in CALLS if function_of(call) in code]

    def _variables(self) -> list[Binding]:
        """The calls that land in data, which happens when a library has a global such as `y1`."""
        return [b for b in self._interposer.captured if b.definition and b.definition.kind == "object"]

    def _refusal(self) -> str | None:
        machine = self._interposer.provider.elf.machine
        if self._audit.lab.closed_because:
            return self._audit.lab.closed_because
        if machine != os.uname().machine:
            return f"code for {machine} is not run here"
        if self._trials.stands_in and not self._target.hosts_stacks:
            return f"a program's own functions are tried only when it is named: scan {self._interposer.name}"
        return None

    def _to_drive(self) -> list[tuple[Loaded, str, Canary]]:
        process, planned = self._interposer.process, []
        for consumer in dict.fromkeys(binding.consumer for binding in self._interposer.bindings):
            if not (known := drivable(consumer.elf)):
                continue
            step = Step(known.driver, {"library": consumer.path})
            planned.append(
                (consumer, known.label, self._trials.canary(step, known.label, self._parts(consumer)))
            )
            driver = process.find("libcuda.so.1") if known.driver == "ptxjit" else None
            if driver and any(map(self._audit.root.glob, _NVIDIA_DEVICES)):
                step, label = Step("cuda", {"library": driver.path}), "the CUDA driver"
                planned.append((consumer, label, self._trials.canary(step, label, gpu=True)))
        return planned

    def _parts(self, consumer: Loaded) -> list[Open]:
        """What it needs and opens, by path, since the target's RPATH may be what finds them."""
        process = self._interposer.process
        later = (process.find(e.open.name) for e in opens_of(self._audit.linker, consumer, process.scenario))
        parts = (*consumer.needs.values(), *later)
        return [Open(obj.path, lazy=True) for obj in parts if obj and not is_glibc(obj.elf)]

    def _drive(self, planned: tuple[Loaded, str, Canary]) -> Drive:
        consumer, label, trial = planned
        return Drive(consumer, label, trial, self._trials.prove(trial, consumer))
