"""Reading a target's fat binaries, and having the driver load one that should not run."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from envaudit.audit.probe import Result
from envaudit.canary.spec import Canary
from envaudit.elf import ElfError, ElfFile
from envaudit.elf.fatbin import read_fatbins
from envaudit.report.records import Checked, Item, NotChecked, Severity, Step
from envaudit.report.words import counted, listed
from envaudit.scenario import Scenario

from . import libraries
from .code_rules import Reach, Unrunnable, architectures, no_code, survey
from .driver_check import DriverCheck
from .machine import Gpu
from .stack import DRIVER, Stack, has_gpu_code, objects_of
from .trials import Bench, Trial

# NVIDIA's libraries for recent GPUs, which frameworks link and use only where they can.
_OPTIONAL = ("libcusparseLt", "libnvshmem", "libcutensor")


def check(bench: Bench, stack: Stack, driver: DriverCheck) -> Iterator[Result]:
    target, groups = bench.target, _groups(bench, stack)
    if not groups:
        return
    yield from _listing(bench)
    gpus = {gpu.sm: gpu for gpu in driver.gpus if gpu.sm}
    if not gpus:
        reason = "the GPU's architecture is not known" if driver.gpus else "there is no NVIDIA GPU to match"
        yield NotChecked(
            "cuda", f"GPU code: {reason}", target.name, "partial" if driver.gpus else "no-hardware"
        )
        return
    reaches = {sm: Reach.of(sm, driver.lookup.winner, target.scenario.env) for sm in gpus}
    good = 0
    for name, files in groups.items():
        try:
            failing = {sm: _unrunnable(files, reach) for sm, reach in reaches.items()}
        except ElfError as error:
            yield NotChecked("cuda", f"GPU code: {error}", target.name, files=(error.path,))
            continue
        sm = max(failing, key=lambda sm: len(failing[sm]))
        good += len(files) - len(failing[sm])
        if failing[sm]:
            # A package may hold one build for each architecture, and a machine a lesser GPU for its display.
            hopeless = all(len(found) == len(files) for found in failing.values())
            severity: Severity = "error" if hopeless and all(gpu.sm for gpu in driver.gpus) else "info"
            yield _settle(bench, driver, name, failing[sm], gpus[sm], reaches[sm], severity)
    if good:
        names = listed(f"sm_{sm}" for sm in gpus)
        yield Checked("cuda", f"GPU code for {names} is in {counted(good, 'file')}", target.name)


def _groups(bench: Bench, stack: Stack) -> dict[str, list[ElfFile]]:
    """The files with GPU code, by what stands or falls together: a program, a package or a folder."""
    target, linker = bench.target, bench.audit.linker
    processes = (linker.load(scenario) for scenario in stack.processes)
    files = {obj.path: obj.elf for process in processes for obj in objects_of(process)}
    named = {linker.root.realpath(path) for path in target.files} if target.kind == "library" else set()
    chosen = {use.path for use in stack.uses if use.chosen and use.family.kernels}
    sites = [linker.root.realpath(site) + "/" for site in target.site_packages]
    groups = defaultdict(list)
    for path, elf in files.items():
        if target.kind == "host" or elf.soname == DRIVER or not has_gpu_code(elf):
            continue
        site = next((site for site in sites if path.startswith(site)), None)
        package = path.removeprefix(site).partition("/")[0].partition(".")[0] if site else None
        stem = os.path.basename(path).partition(".so")[0]
        if path in named or path in chosen or elf.kind != "library":
            groups[stem].append(elf)
        elif package != "nvidia" and not libraries.family_of(elf.soname) and not stem.startswith(_OPTIONAL):
            groups[package or os.path.basename(os.path.dirname(path))].append(elf)
    return groups


def _listing(bench: Bench) -> Iterator[Item]:
    target = bench.target
    if target.kind in ("program", "library") and (elf := bench.audit.linker.readable(target.files[0])):
        try:
            names = architectures(code for fatbin in read_fatbins(elf) for code in fatbin.codes)
        except ElfError:
            return
        if names:
            yield Item("cuda", "library", "GPU code", target.name, elf.path, state=" ".join(names))


def _unrunnable(files: list[ElfFile], reach: Reach) -> list[Unrunnable]:
    return [found for elf in files if (found := survey(elf.path, read_fatbins(elf), reach))]


def _settle(
    bench: Bench,
    driver: DriverCheck,
    name: str,
    files: list[Unrunnable],
    gpu: Gpu,
    reach: Reach,
    severity: Severity,
) -> Result:
    suspicion = no_code(name, files, gpu, reach, driver.lookup.winner, severity)
    if severity == "info" or "cuda.gpus" not in driver.outcome.facts:
        return suspicion.finding(bench.target)
    first = files[0]
    image = {"path": first.path, "offset": first.sample.offset, "size": first.sample.size}
    step, label = Step("cuda", {"image": image, "sm": reach.sm}), f"code from {os.path.basename(first.path)}"

    def canary(scenario: Scenario) -> Canary:
        return bench.with_driver(scenario, label, step, gpu=True)

    control = replace(driver.kernel_canary, label=f"a kernel that suits sm_{reach.sm}")
    return bench.settle(suspicion, Trial(driver.lookup.scenario, canary, control))
