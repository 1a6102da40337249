"""The canaries and trials of the driver and of the libraries above it."""

from __future__ import annotations

import os
from collections.abc import Iterable

from envaudit import Audit, Canary, Open, Outcome, Scenario, Step, Trial
from envaudit.toolkit import Linker, copy_loaded, dataclass, standin

from .facts import releases
from .facts.code import Compiler, Runtime, Unrunnable
from .facts.driver import JIT_VARIABLES, VISIBLE_DEVICES, Lookup, asker_in, jit_variables
from .facts.hardware import States
from .facts.libraries import DRIVER, Use
from .facts.machine import Gpu, Machine
from .facts.mixes import MissingSymbols, Shadowed


@dataclass(frozen=True, slots=True)
class DriverState:
    """What the canaries show of the driver that a process gets."""

    lookup: Lookup
    outcome: Outcome
    """Of the kernel on each GPU."""
    gpus: tuple[Gpu, ...]
    """Those that the process can use: as the driver lists them, or else as the bus does."""
    cuda: releases.Version
    """The newest CUDA that it supports. Empty if that is not known."""

    def shares(self, failure: Outcome) -> bool:
        """Whether a library crashed inside this driver, whose own kernel fails too."""
        frames, winner = failure.crash.frames if failure.crash else (), self.lookup.winner
        return self.outcome.failed and any(winner and frame.library == winner.path for frame in frames)

    def has_lost_one(self, machine: Machine) -> bool:
        """Whether the module has left a GPU unbound, or the driver lists fewer than this process is given."""
        if not (self.lookup.winner and self.lookup.expects_gpu):
            return False
        if not machine.container and any(gpu.driver is None for gpu in machine.gpus):
            return True
        listed = self.outcome.facts.get("cuda.gpus")
        if listed is None or machine.mig_instances or VISIBLE_DEVICES in self.lookup.scenario.env:
            return False
        return len(listed) < len(set(machine.gpu_nodes) - set(machine.closed_nodes))


def ask_nvml(audit: Audit, lookup: Lookup) -> States:
    """Empty where NVML is not installed, or may not be run."""
    scenario = standin.bare(lookup.scenario)
    if not (audit.root.live and audit.linker.locate("libnvidia-ml.so.1", scenario)):
        return []
    canary = Canary(scenario, (Step("nvml"),), "NVML, asked for the state of each GPU", gpu=True)
    return list(audit.lab.run(canary, needed=False).facts.get("nvml.gpus", ()))


def try_driver(audit: Audit, machine: Machine, lookup: Lookup) -> DriverState:
    if (winner := lookup.winner) is None:
        return DriverState(lookup, Outcome("unavailable", f"no {DRIVER} can be loaded"), (), ())
    outcome = audit.lab.run(kernel(audit.linker, lookup, lookup.scenario))
    listed = enumerate(outcome.facts.get("cuda.gpus", ()))
    gpus = tuple(Gpu(str(index), gpu["name"], "nvidia", gpu["sm"]) for index, gpu in listed)
    branch = releases.branch_of(winner.version)
    cuda = branch.cuda if branch else ()
    if not (branch or lookup.hosted or winner.kind == "stub"):
        asked = audit.lab.run(version(audit.linker, lookup, lookup.scenario), needed=False)
        if number := asked.facts.get("cuda.version"):
            cuda = (number // 1000, number % 1000 // 10)
    return DriverState(lookup, outcome, gpus or (machine.gpus if lookup.expects_gpu else ()), cuda)


def kernel(linker: Linker, lookup: Lookup, scenario: Scenario) -> Canary:
    """Compiles and launches a kernel on each GPU, in the lookup's scenario or in a changed one."""
    needs = {"need_device": True} if lookup.expects_gpu and linker.root.live else {}
    # Forbidding the JIT is a choice that leaves machine code, unless that is forbidden too.
    if jit_variables(scenario) == JIT_VARIABLES:
        needs["need_jit"] = True
    label = f"a kernel through {lookup.winner.label if lookup.winner else DRIVER}"
    return _with_driver(linker, scenario, label, Step("cuda", needs), gpu=True)


def version(linker: Linker, lookup: Lookup, scenario: Scenario) -> Canary:
    """Asks the driver for its version, which touches no GPU."""
    label = f"{lookup.winner.label if lookup.winner else DRIVER}, asked for its version"
    return _with_driver(linker, scenario, label, Step("cuda", {"until": "version"}))


def driver_trial(linker: Linker, lookup: Lookup, *, launch: bool = True, loads: bool = True) -> Trial:
    """The control asks for the version where the library `loads` and answers, and is bare otherwise."""
    build = kernel if launch else version
    control = version(linker, lookup, lookup.scenario) if loads else None
    return Trial(lookup.scenario, lambda scenario: build(linker, lookup, scenario), control)


def unversioned_trial(linker: Linker, lookup: Lookup) -> Trial:
    step = Step("cuda", {"library": "libcuda.so", "until": "version"})
    canary = Canary(standin.bare(lookup.scenario), (step,), "libcuda.so")
    return Trial.of(canary, version(linker, lookup, lookup.scenario))


def runtime_trial(audit: Audit, lookup: Lookup, runtime: Runtime, older: list[Runtime], gpu: bool) -> Trial:
    """The control is the first of the `older` runtimes that works, or else the driver's version."""

    def build(scenario: Scenario, which: Runtime = runtime) -> Canary:
        step = Step("cudart", {"library": which.path})
        return _with_driver(audit.linker, scenario, f"the CUDA {which.major} runtime", step, gpu=gpu)

    controls = (build(lookup.scenario, other) for other in older)
    working = next((each for each in controls if audit.lab.run(each).passed), None)
    return Trial(lookup.scenario, build, working or version(audit.linker, lookup, lookup.scenario))


def compilation(compiler: Compiler, gpus: Iterable[Gpu]) -> Canary:
    """NVRTC compiles for these GPUs, where their architectures are known."""
    use, architectures = compiler.use, sorted({gpu.sm for gpu in gpus if gpu.sm})
    extra: dict[str, object] = {"builtins": compiler.preloaded} if compiler.preloaded else {}
    if architectures and use.family.name == "nvrtc":
        extra["sm"] = architectures
    step = Step(use.family.name, {"library": use.loaded.opened_as, **extra})
    return Canary(standin.bare(use.scenario), (step,), compiler.label)


def code_trial(linker: Linker, lookup: Lookup, file: Unrunnable, sm: int) -> Trial:
    """Has the driver load one unit of the file's own code. The control is the driver's kernel."""
    image = {"path": file.path, "offset": file.sample.offset, "size": file.sample.size}
    step, label = Step("cuda", {"image": image, "sm": sm}), f"code from {os.path.basename(file.path)}"
    control = kernel(linker, lookup, lookup.scenario)
    control = control.on(control.scenario, f"a kernel that suits sm_{sm}")
    return Trial(lookup.scenario, lambda each: _with_driver(linker, each, label, step, gpu=True), control)


def loading_trial(linker: Linker, mix: MissingSymbols) -> Trial | None:
    """Loads the library that asks for the symbols. None where only starting a program would show it."""
    failure, provider = mix.failures[0], mix.provider
    asker = failure.requester
    if asker is None or asker.role == "program" or failure.deferred:
        return None

    def build(scenario: Scenario) -> Canary:
        label, process = f"{os.path.basename(asker.path)} with {provider.soname}", linker.load(scenario)
        if same := [obj for obj in process.attempted if obj.name == asker.name]:
            return Canary(standin.binding_at_once(standin.holding(linker, process, (), same)), label=label)
        return Canary(standin.bare(scenario).opening(asker.opened_as), label=label)

    alone = standin.bare(mix.scenario).opening(provider.loaded.opened_as)
    return Trial(mix.scenario, build, Canary(alone, label=f"{provider.soname} alone"))


def parts_trial(linker: Linker, use: Use, driver: DriverState) -> Trial:
    # Where the driver's own kernel fails, a failure on the GPU would say nothing of the parts.
    on_gpu = use.family.name == "cublas" and driver.outcome.passed

    def build(scenario: Scenario) -> Canary:
        main = copy_loaded(linker, scenario, use.name) or use.loaded
        arguments = {"library": main.opened_as} | ({} if on_gpu else {"until": "version"})
        step = Step(use.family.canary or "", arguments)
        return _with_driver(linker, scenario, f"{use.family.label} with its parts", step, gpu=on_gpu)

    return Trial(use.scenario, build)


def shadowing_trial(mix: Shadowed) -> Trial:
    """Only tests remedies: they have to keep the older copy out of the process."""
    scenario = mix.use.scenario
    opens = (*scenario.opens, Open(mix.winner.soname, by=mix.use.name))
    canary = Canary(standin.bare(scenario).opening(*opens), label=mix.winner.soname)
    return Trial.of(canary, cured=lambda outcome: mix.winner.loaded.path not in outcome.mapped)


def _with_driver(linker: Linker, scenario: Scenario, label: str, step: Step, *, gpu: bool = False) -> Canary:
    """A canary whose step gets the scenario's libcuda, and its own `library` as the scenario has it."""
    names = [step.arguments["library"]] if "library" in step.arguments else []
    process = linker.load(scenario.opening(Open(DRIVER, by=asker_in(linker, scenario)), *names))
    return Canary(standin.prepared_for(linker, process, DRIVER, *names), (step,), label, gpu=gpu)
