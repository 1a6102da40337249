"""The CUDA runtime against the driver and the GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envaudit.audit.findings import advice
from envaudit.audit.probe import Result
from envaudit.canary.spec import Canary
from envaudit.elf import ElfError, ElfFile, fatbin
from envaudit.report.records import Checked, Evidence, Severity, Step
from envaudit.report.words import listed
from envaudit.scenario import Scenario

from . import libraries, releases
from .driver import Driver
from .driver_check import DriverCheck
from .machine import Gpu
from .redirect import redirections
from .stack import DRIVER, Stack
from .suspicion import Suspicion
from .trials import Bench, Trial

_INSUFFICIENT_DRIVER = 35


@dataclass(frozen=True, slots=True)
class Runtime:
    path: str
    major: int
    chosen: bool
    static: bool = False
    """It is linked into the target at `path`, so no canary can load it."""


def too_new(runtime: Runtime, driver: Driver, supported: releases.Version, severity: Severity) -> Suspicion:
    floor = releases.driver_floor(runtime.major)
    need = f"driver {floor} or newer" if floor else "a newer driver"
    return Suspicion(
        "cuda.driver-too-old",
        f"cuda{runtime.major}",
        f"The driver is too old for the CUDA {runtime.major} runtime (error 35)",
        f"CUDA {runtime.major} needs {need}. {driver.label} supports CUDA {releases.dotted(supported)}.",
        severity,
        files=(runtime.path, driver.path),
        evidence=(Evidence("load", f"its {DRIVER} is too old", runtime.path, driver.path, DRIVER, bad=True),),
        remedies=(advice(f"Install {need}"), advice(f"Use a build for CUDA {supported[0]}")),
        codes=(_INSUFFICIENT_DRIVER,),
    )


def dropped_gpus(runtime: Runtime, gpus: Sequence[Gpu], severity: Severity) -> Suspicion | None:
    oldest = releases.oldest_sm(runtime.major)
    if not oldest or not gpus or any(gpu.sm is None or gpu.sm >= oldest for gpu in gpus):
        return None
    names = listed(dict.fromkeys(f"{gpu.name} (sm_{gpu.sm})" for gpu in gpus))
    return Suspicion(
        "cuda.gpu-unsupported",
        f"cuda{runtime.major}",
        f"CUDA {runtime.major} no longer supports {names}",
        f"Its compilers and libraries begin at sm_{oldest}.",
        severity,
        files=(runtime.path,),
        remedies=(advice("Use a build for an older CUDA release"),),
    )


def runtimes_of(bench: Bench, stack: Stack) -> list[Runtime]:
    majors = ((use, releases.parse(libraries.suffix_of(use.name))) for use in stack.of("cudart"))
    found = [Runtime(use.path, version[0], use.chosen) for use, version in majors if version]
    if not found and stack.target.kind in ("program", "library"):
        elf = bench.audit.linker.readable(stack.target.files[0])
        if elf and (major := _static_major(elf)):
            found.append(Runtime(elf.path, major, chosen=True, static=True))
    return found


def _static_major(elf: ElfFile) -> int | None:
    """nvcc links the runtime of its own release statically, unless it is told otherwise."""
    with contextlib.suppress(ElfError):
        first = next(fatbin.read_fatbins(elf), None)
        if first and DRIVER not in elf.needed and elf.contains(b"cudaDriverGetVersion"):
            isa = max((code.isa for code in first.codes if code.isa), default=None)
            branch = releases.first_branch_with_ptx(isa) if isa else None
            release = fatbin.toolkit_release(elf, first) or (branch.cuda if branch else None)
            return release[0] if release else None
    return None


def check(bench: Bench, stack: Stack, driver: DriverCheck) -> Iterator[Result]:
    runtimes, winner = runtimes_of(bench, stack), driver.lookup.winner
    supported = driver.cuda_version if runtimes else ()
    fitting = [runtime for runtime in runtimes if not supported or runtime.major <= supported[0]]
    for runtime in runtimes:
        # A toolkit that merely lies on a machine matters only if it is all that its GPU has.
        alone = not fitting and (driver.expects_gpu or stack.target.kind != "host")
        if winner and runtime not in fitting:
            suspicion = too_new(runtime, winner, supported, "error" if runtime.chosen or alone else "info")
            yield _settle(bench, driver, runtime, suspicion, fitting)
        elif dropped := dropped_gpus(runtime, driver.gpus, "warning" if len(runtimes) == 1 else "info"):
            yield dropped.finding(bench.target)
        elif supported:
            summary = f"the CUDA {runtime.major} runtime suits a driver for CUDA {releases.dotted(supported)}"
            yield Checked("cuda", summary, bench.target.name)


def _settle(
    bench: Bench, driver: DriverCheck, runtime: Runtime, suspicion: Suspicion, fitting: Sequence[Runtime]
) -> Result:
    lookup, linker = driver.lookup, bench.audit.linker
    branches = ((other, releases.branch_of(other.version)) for other in lookup.others)
    newer = [other.path for other, branch in branches if branch and branch.cuda[0] >= runtime.major]
    if runtime.static:
        return suspicion.finding(bench.target)

    def canary(scenario: Scenario, which: Runtime = runtime) -> Canary:
        step, label = Step("cudart", {"library": which.path}), f"the CUDA {which.major} runtime"
        return bench.with_driver(scenario, label, step, gpu=driver.may_have_gpu)

    # Another copy helps only if the kernel module accepts it, which no file tells.
    copies = redirections(linker, lookup.scenario, DRIVER, lookup.asker, newer)
    older = (canary(lookup.scenario, other) for other in fitting)
    control = next((each for each in older if bench.audit.lab.run(each).passed), driver.version_canary)
    trial = Trial(lookup.scenario, canary, control)
    cures = [remedy for remedy in bench.tested(copies, trial) if remedy.tested]
    return bench.settle(replace(suspicion, remedies=(*cures, *suspicion.remedies)), trial)
