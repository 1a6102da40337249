"""Trying the driver that a process gets, and naming the layer at fault."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from envaudit.audit.probe import Result
from envaudit.canary.spec import Canary, Outcome
from envaudit.host.isolation import in_job
from envaudit.report.records import Checked, GapKind, NotChecked, Severity, Step
from envaudit.scenario import Scenario

from . import driver_rules as rules
from . import kernel_rules, releases, visibility
from .driver import Driver, Lookup, describe
from .failures import unexplained
from .machine import Gpu, Machine, ModuleFiles, module_files
from .redirect import redirections
from .stack import DRIVER, Stack, opened
from .suspicion import Suspicion
from .trials import Bench, Trial

_NO_GPU = "no NVIDIA GPU"
# What cuInit says where there is no GPU: not initialised, no device, a system call failed, unknown.
_NOTHING_THERE = (3, 100, 304, 999)


class DriverCheck:
    def __init__(self, bench: Bench, stack: Stack, machine: Machine, lookup: Lookup) -> None:
        self._bench, self._stack, self._machine, self.lookup = bench, stack, machine, lookup
        self._audit, self._env = bench.audit, lookup.scenario.env
        on_wsl = machine.wsl and any(d and d.kind == "wsl" for d in (lookup.winner, *lookup.others))
        # A job sees all of its node's GPUs in /sys, even if the scheduler gave it none.
        self._unallocated = in_job(self._env) and not self._env.get(visibility.VARIABLE)
        self.expects_gpu = (machine.expects_gpu or on_wsl) and not self._unallocated

    @cached_property
    def outcome(self) -> Outcome:
        """Of the kernel on each GPU."""
        if self.lookup.winner is None:
            return Outcome("unavailable", f"no {DRIVER} is installed")
        return self._audit.lab.run(self.kernel_canary)

    @cached_property
    def cuda_version(self) -> releases.Version:
        """The newest CUDA that the driver supports. Empty if that is not known."""
        winner = self.lookup.winner
        if winner is None or winner.kind == "stub":
            return ()
        if branch := releases.branch_of(winner.version):
            return branch.cuda
        number = self._audit.lab.run(self.version_canary).facts.get("cuda.version")
        return (number // 1000, number % 1000 // 10) if number else ()

    @cached_property
    def gpus(self) -> tuple[Gpu, ...]:
        """Those that the process can use: as the driver lists them, or else as the bus does."""
        if seen := self.outcome.facts.get("cuda.gpus"):
            return tuple(Gpu(str(index), gpu["name"], "nvidia", gpu["sm"]) for index, gpu in enumerate(seen))
        return self._machine.gpus if self.expects_gpu and self.lookup.winner else ()

    @property
    def may_have_gpu(self) -> bool:
        return self._machine.may_have_gpu or "cuda.gpus" in self.outcome.facts

    @property
    def kernel_canary(self) -> Canary:
        return self._canary(self.lookup.scenario, launch=True)

    @property
    def version_canary(self) -> Canary:
        return self._canary(self.lookup.scenario, launch=False)

    def results(self) -> Iterator[Result]:
        winner = self.lookup.winner
        if winner is None:
            yield from self._without_driver()
            return
        suspicions = list(self._suspicions(winner))
        for suspicion in suspicions:
            yield self._settle(suspicion)
        yield from self._rest(winner, any(suspicion.explains(self.outcome) for suspicion in suspicions))
        if not suspicions:
            yield from self._unversioned_stub()

    def _rest(self, winner: Driver, explained: bool) -> Iterator[Result]:
        outcome = self.outcome
        if outcome.passed:
            yield Checked("cuda", f"{winner.label}: {outcome.detail}", self._bench.target.name)
            yield from map(self._gap, outcome.facts.get("cuda.skipped", ()))
        elif not self._has_gpu and (explained or not outcome.failed or outcome.code in _NOTHING_THERE):
            yield self._gap(f"{self._why_no_gpu()}, so no kernel was run", "no-hardware")
        elif explained or not outcome.failed:
            yield self._gap(f"no kernel was run: {outcome.detail}", outcome.gap)
        else:
            yield unexplained(self._bench, self._trial(), "driver", "the CUDA driver", winner.path)

    @property
    def _has_gpu(self) -> bool:
        """By the machine's files, or because the driver has spoken to one."""
        return self.expects_gpu or "cuda.gpus" in self.outcome.facts or self.outcome.code in rules.REFUSALS

    def _suspicions(self, winner: Driver) -> Iterator[Suspicion]:
        machine, lookup, code = self._machine, self.lookup, self.outcome.code
        if found := rules.stub(lookup, winner, code):
            yield found
            return
        if self._has_gpu or (machine.loaded and machine.has_own_module):
            on_wsl = rules.shadowed_on_wsl(lookup, winner, machine)
            if found := on_wsl or rules.compat(lookup, winner, machine, code):
                yield found
            elif rules.differs(winner, machine, code):
                yield rules.mismatch(lookup, winner, machine, self._disk)
        # Once the driver has listed a GPU, the layers below it are sound.
        if self.expects_gpu and "cuda.gpus" not in self.outcome.facts:
            yield from self._kernel_suspicions()

    def _kernel_suspicions(self) -> Iterator[Suspicion]:
        machine = self._machine
        if found := self._module_absent():
            yield found
            return
        if not (machine.wsl or machine.tegra) and self._audit.root.is_dir("/dev"):
            yield from kernel_rules.device_nodes(machine)
        if (value := self._env.get(visibility.VARIABLE)) is not None:
            reason = visibility.why_none_visible(value, machine)
            if reason or self.outcome.code in visibility.CODES:
                yield visibility.devices_hidden(value, reason)

    def _module_absent(self) -> Suspicion | None:
        machine = self._machine
        absent = machine.has_own_module and not machine.served
        wanted = self.lookup.winner.version if self.lookup.winner else None
        return kernel_rules.module_absent(machine, self._disk, wanted) if absent else None

    def _settle(self, suspicion: Suspicion) -> Result:
        target = self._bench.target
        if suspicion.subject == DRIVER:
            suspicion = self._with_redirections(suspicion)
        if suspicion.rule == "cuda.stub-driver":
            launch = self.expects_gpu and self.outcome.failed
            trial = replace(self._trial(launch=launch), simpler=self._bench.bare(self.lookup.scenario))
            return self._bench.settle(suspicion, trial)
        # The GPU that a canary reaches is this machine's, whatever another root's /sys says.
        if not self._audit.root.live:
            return suspicion.finding(target)
        if suspicion.rule == "cuda.devices-hidden":
            # Testing the remedy would open the very GPUs that the user has hidden.
            found = self._bench.settle(replace(suspicion, remedies=()), self._trial())
            return replace(found, remedies=suspicion.remedies)
        return self._bench.settle(suspicion, self._trial())

    def _without_driver(self) -> Iterator[Result]:
        lookup, machine, stack = self.lookup, self._machine, self._stack
        if not self.expects_gpu:
            reason = self._why_no_gpu()
            yield self._gap(f"{reason}, so no kernel was run" if stack.wants_cuda else reason, "no-hardware")
            return
        if (found := self._module_absent()) and (self._disk.path or self._disk.other_kernels):
            yield found.finding(self._bench.target)
        # A desktop may use the GPU for graphics alone, and many wheels bring CUDA unasked.
        severity: Severity = "warning" if stack.wants_cuda and machine.served else "info"
        needed = stack.wants_cuda and stack.target.kind in ("program", "library", "process")
        if needed or lookup.damaged or (machine.served and rules.better_copies(lookup, machine)):
            severity = "error"
        suspicion = self._with_redirections(rules.missing(lookup, machine, severity))
        trial = replace(self._trial(), simpler=self._bench.bare(lookup.scenario))
        yield self._bench.settle(suspicion, trial)
        yield self._gap(f"no kernel was run: no {DRIVER} can be loaded")

    def _unversioned_stub(self) -> Iterator[Result]:
        linker, scenario = self._audit.linker, self.lookup.scenario
        found = opened(linker, scenario, "libcuda.so")
        if (
            found
            and found.place
            and found.place.source == "LD_LIBRARY_PATH"
            and describe(found.elf).kind == "stub"
        ):
            suspicion = rules.unversioned_stub(self.lookup, found.path, found.place.entry)
            good = [self.lookup.winner.path] if self.lookup.winner else []
            step = Step("cuda", {"library": "libcuda.so", "until": "version"})
            trial = Trial(scenario, lambda s: self._bench.canary(s, "libcuda.so", step), self.version_canary)
            remedies = redirections(linker, scenario, "libcuda.so", None, good)
            yield self._bench.settle(replace(suspicion, remedies=tuple(remedies)), trial)

    def _with_redirections(self, suspicion: Suspicion) -> Suspicion:
        lookup = self.lookup
        good = rules.better_copies(lookup, self._machine)
        found = redirections(self._audit.linker, lookup.scenario, DRIVER, lookup.asker, good)
        return replace(suspicion, remedies=(*found, *suspicion.remedies))

    def _trial(self, *, launch: bool = True) -> Trial:
        return Trial(self.lookup.scenario, lambda s: self._canary(s, launch=launch), self.version_canary)

    def _canary(self, scenario: Scenario, *, launch: bool) -> Canary:
        label = self.lookup.winner.label if self.lookup.winner else DRIVER
        if not launch:
            step = Step("cuda", {"until": "version"})
            return self._bench.with_driver(scenario, f"{label}, asked for its version", step)
        step = Step("cuda", {"need_device": True} if self.expects_gpu and self._audit.root.live else {})
        return self._bench.with_driver(scenario, f"a kernel through {label}", step, gpu=True)

    @cached_property
    def _disk(self) -> ModuleFiles:
        root, machine = self._audit.root, self._machine
        if not (machine.kernel and machine.has_own_module):
            return ModuleFiles()
        return self._audit.once("cuda.module-files", lambda: module_files(root, machine.kernel or ""))

    def _why_no_gpu(self) -> str:
        machine = self._machine
        if self._unallocated and machine.may_have_gpu:
            return "this job was given no NVIDIA GPU"
        if machine.container and (machine.gpus or machine.loaded):
            return "this container was given no NVIDIA GPU"
        if machine.tegra and self.outcome.kind == "unavailable":
            return self.outcome.detail
        return "Windows gives WSL no NVIDIA GPU" if machine.wsl else _NO_GPU

    def _gap(self, reason: str, kind: GapKind = "partial") -> NotChecked:
        return NotChecked("cuda", reason, self._bench.target.name, kind)
