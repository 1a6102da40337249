"""Running a workload: first with the GPUs hidden, and then on the GPU that its build is for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from envaudit import Audit, Canary, Change, Outcome, Scenario, Step, Trial
from envaudit.toolkit import Backend, Build, dataclass, python_alone, standin, unlisted

from .facts import Facts, Workload

# A framework maps gigabytes of libraries and runs compilers, and `torch.compile` runs several.
_PATIENCE, _THOROUGH_PATIENCE = 2.0, 6.0
# For each of ggml's back ends: its name for people, and the vendors whose GPUs it has to find.
_BACKENDS = {
    "cuda": ("CUDA", ("nvidia",)),
    "hip": ("HIP", ("amd",)),
    "sycl": ("SYCL", ("intel",)),
    "vulkan": ("Vulkan", ("nvidia", "amd", "intel")),
    "opencl": ("OpenCL", ()),
    "musa": ("MUSA", ()),
}
_RENDERERS = {"nvidia": "an NVIDIA GPU", "amd": "an AMD GPU", "intel": "an Intel GPU"}
_CUDA_ERROR_NO_DEVICE = 100


@dataclass(frozen=True, slots=True)
class Gpu:
    """The GPU that workloads are given."""

    vendor: str
    """"nvidia", "amd", or "other" for whatever an OpenCL vendor offers."""
    name: str
    index: int = 0
    """Among those that the process sees."""
    count: int = 1
    """How many of this vendor's the process sees."""


@dataclass(frozen=True, slots=True)
class Run:
    """The last canary of a workload, with its outcome."""

    workload: Workload
    canary: Canary
    outcome: Outcome
    control: Canary
    gpu: Gpu | None = None
    """The one that it was given."""

    @property
    def failure(self) -> dict[str, Any]:
        """What the driver knows of the exception that ended it. Empty after a crash."""
        return dict(self.outcome.facts.get("workload.failure", {}))

    @property
    def build(self) -> str | None:
        """The vendor that it is built for: "" for none, and None if it has no such builds."""
        return self.outcome.facts.get("workload.build")

    @property
    def is_importing(self) -> bool:
        """Whether it ended before its package's import had."""
        return (self.outcome.stage or "import ").startswith("import ")

    @property
    def trial(self) -> Trial:
        """Any variable can break a package, so the cause search may also try those that no table lists."""
        variables = (*unlisted(self.canary.scenario.env), *self.workload.selectors)
        return replace(Trial.of(self.canary, self.control), variables=variables)


@dataclass(frozen=True, slots=True)
class GgmlRun:
    """The job of one build of ggml, with one of its back ends."""

    backend: Backend
    name: str
    """Such as "llama.cpp with CUDA"."""
    trial: Trial
    outcome: Outcome
    gpu: Gpu | None
    """The one that the back end has to find."""


def run(audit: Audit, facts: Facts, scenario: Scenario, workload: Workload) -> Run:
    """The run on the GPU if there is one to make, and otherwise that without."""
    thorough = audit.options.thorough
    alone = python_alone(scenario)
    # The slow parts of a job are done once, on the GPU if it gets one.
    first = _canary(scenario, workload, None, thorough and not (facts.has_nvidia or facts.amd_gpus))
    done = Run(workload, first, audit.lab.run(first), alone)
    if gpu := _gpu_for(audit, facts, scenario, done):
        # The frameworks start CUDA at its first use, so their imports need no turn on the GPU.
        prepares = bool(workload.framework) and done.outcome.passed and gpu.vendor == "nvidia"
        second = replace(_canary(scenario, workload, gpu, thorough), gpu=facts.has_gpu, prepares=prepares)
        return Run(workload, second, audit.lab.run(second), first if done.outcome.passed else alone, gpu)
    whole = _canary(scenario, workload, None, thorough)
    return Run(workload, whole, audit.lab.run(whole), alone) if done.outcome.passed else done


def _gpu_for(audit: Audit, facts: Facts, scenario: Scenario, done: Run) -> Gpu | None:
    """The GPU that a workload is built for, or has asked for in its run without one."""
    needs_gpu = done.outcome.gap == "no-hardware"
    if not (needs_gpu or (done.outcome.passed and done.build)):
        return None
    usable = usable_gpus(audit, facts, scenario)
    if done.build == "any":
        usable = [*usable, Gpu("other", "an OpenCL device")]
    return next((each for each in usable if needs_gpu or done.build in (each.vendor, "any")), None)


def usable_gpus(audit: Audit, facts: Facts, scenario: Scenario) -> list[Gpu]:
    """One GPU of each vendor. NVIDIA's has run the driver's own kernel, so it is not hidden or exclusive."""
    found = []
    if facts.has_nvidia and (outcome := try_driver(audit, scenario)).passed:
        listed, index = outcome.facts["cuda.gpus"], outcome.facts["cuda.usable"][0]
        found.append(Gpu("nvidia", listed[index]["name"], index, len(listed)))
    if facts.amd_gpus and not audit.options.no_gpu:
        found.append(Gpu("amd", "an AMD GPU", count=facts.amd_gpus))
    return found


def try_driver(audit: Audit, scenario: Scenario) -> Outcome:
    """The outcome of the CUDA driver's own kernel. That the driver shows no GPU is no failure here."""
    # With `need_device` it equals the canary of the probe `cuda`, and the two share one turn on the GPU.
    kernel = Canary(scenario, (Step("cuda", {"need_device": True}),), "the CUDA driver's kernel", gpu=True)
    outcome = audit.lab.run(kernel, needed=False)
    if outcome.code == _CUDA_ERROR_NO_DEVICE:
        return Outcome("unavailable", "the driver shows no GPU", gap="no-hardware")
    return outcome


def _canary(scenario: Scenario, workload: Workload, gpu: Gpu | None, thorough: bool) -> Canary:
    arguments: dict[str, Any] = {"gpu": {"vendor": gpu.vendor, "index": gpu.index}} if gpu else {}
    if workload.framework:
        step = Step(f"job_{workload.package}", {"thorough": thorough, **arguments})
        label = f"{workload.framework}'s job"
        patience = _THOROUGH_PATIENCE if thorough else _PATIENCE
    else:
        arguments |= {
            "package": workload.package,
            "modules": list(workload.modules),
            "enough": workload.enough,
        }
        step, label = Step("job_import", arguments), f"import {workload.package}"
        patience = 1.0
    place = f" on {gpu.name}" if gpu else ""
    return Canary(scenario, (step,), label + place, site=True, patience=patience)


def ggml_runs(audit: Audit, facts: Facts, target: Scenario, build: Build) -> Iterator[GgmlRun]:
    """The run on the CPU, and then one for each back end that may have a GPU, until one works."""
    control = None
    if build.cpu:
        yield (on_cpu := _ggml_run(audit, facts, target, build, build.cpu))
        control = on_cpu.trial.canary if on_cpu.outcome.passed else None
    for backend in sorted(build.gpu, key=lambda each: list(_BACKENDS).index(each.name)):
        vendors = _BACKENDS[backend.name][1]
        if backend.name in ("cuda", "hip"):
            usable = usable_gpus(audit, facts, standin.bare(target))
            if not (gpu := next((each for each in usable if each.vendor in vendors), None)):
                continue
        else:
            gpu = next((Gpu("other", _RENDERERS[each]) for each in facts.rendering if each in vendors), None)
        yield (tried := _ggml_run(audit, facts, target, build, [backend], gpu, control))
        if tried.outcome.passed:
            return


def _ggml_run(
    audit: Audit,
    facts: Facts,
    target: Scenario,
    build: Build,
    backends: Sequence[Backend],
    gpu: Gpu | None = None,
    control: Canary | None = None,
) -> GgmlRun:
    first, paths = backends[0], [backend.path for backend in backends]
    on_cpu = first.name == "cpu"
    arguments: dict[str, Any] = {"core": build.core, "backends": paths, "expected": on_cpu or bool(gpu)}
    if not on_cpu:
        arguments["gpu"] = {"vendor": gpu.vendor, "index": gpu.index} if gpu else {"vendor": "other"}
    name = build.label if on_cpu else f"{build.label} with {_BACKENDS[first.name][0]}"

    def canary(scenario: Scenario) -> Canary:
        prepared = standin.prepared_for(audit.linker, audit.linker.load(scenario), build.core, *paths)
        steps = (Step("job_ggml", arguments),)
        return Canary(prepared, steps, name, gpu=facts.has_gpu and not on_cpu, patience=_PATIENCE)

    folders = (Change("prepend-entry", "LD_LIBRARY_PATH", folder) for folder in reversed(first.folders))
    scenario = target.changed(folders).opening(build.core, *paths)
    return GgmlRun(first, name, Trial(scenario, canary, control), audit.lab.run(canary(scenario)), gpu)
