"""Facts about the user-space driver: every libcuda, and the one that a process gets."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Literal

from envaudit import Scenario
from envaudit.toolkit import ElfFile, Linker, Loaded, copy_loaded, dataclass, in_job, is_stub

from . import libraries, releases
from .libraries import DRIVER, Stack
from .machine import Machine

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
FORCE_JIT, DISABLE_JIT = "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"
JIT_VARIABLES = (FORCE_JIT, DISABLE_JIT)


@dataclass(frozen=True, slots=True)
class Driver:
    path: str
    """Empty for the one that a container gets from its host."""
    kind: Literal["native", "compat", "stub", "wsl", "host"]
    version: str | None = None

    @property
    def label(self) -> str:
        if self.kind == "host":
            return f"the host's driver {self.version}"
        return "the stub libcuda" if self.kind == "stub" else f"libcuda {self.version or 'at ' + self.path}"

    def supports(self, cuda_major: int) -> bool:
        branch = releases.branch_of(self.version)
        return branch is not None and branch.cuda[0] >= cuda_major


@dataclass(frozen=True, slots=True)
class Lookup:
    """One process's search for the driver."""

    scenario: Scenario
    asker: str | None
    """The library or program that asks for it."""
    winner: Driver | None
    loaded: Loaded | None
    others: tuple[Driver, ...]
    better: tuple[str, ...]
    """Those of the others that could serve this machine's GPU, best first."""
    damaged: tuple[str, str] | None
    """The file at which the search ends without a winner, and what is wrong with it."""
    unversioned_stub: tuple[str, str] | None
    """The stub that the name libcuda.so leads to, and the entry of `LD_LIBRARY_PATH` that has it."""
    unallocated: bool
    """The process is part of a job that was given no GPU."""
    expects_gpu: bool
    hosted: bool = False
    """The process is in a container that is not running, so its driver cannot be tried."""

    @property
    def setting(self) -> str:
        """What makes the winner win."""
        if self.loaded and self.loaded.role == "preload":
            return "a preload"
        return self.loaded.place.setting if self.loaded and self.loaded.place else "the default folders"


def jit_variables(scenario: Scenario) -> tuple[str, ...]:
    """Those of `JIT_VARIABLES` that are switched on."""
    return tuple(name for name in JIT_VARIABLES if scenario.env.get(name) == "1")


def lookups_of(linker: Linker, stack: Stack, machine: Machine) -> tuple[Lookup, ...]:
    """One for each libcuda that the target's processes get, which is nearly always the same."""
    target = stack.target
    scenarios: dict[str | None, Scenario] = {}
    for scenario in stack.processes if stack.processes and target.kind != "host" else [target.scenario]:
        found = copy_loaded(linker, scenario, DRIVER, asker_in(linker, scenario))
        scenarios.setdefault(found.path if found else None, scenario)
    # Once one process has found a driver, another that finds none by itself is of no account.
    if len(scenarios) > 1:
        scenarios.pop(None, None)
    return tuple(_look_up(linker, scenario, target.prefix, machine) for scenario in scenarios.values())


def asker_in(linker: Linker, scenario: Scenario) -> str | None:
    """The file whose search paths count: one that links the driver, or else the runtime."""
    objects = linker.load(scenario).attempted
    askers = [obj.path for obj in objects if DRIVER in obj.elf.needed]
    askers += [obj.path for obj in objects if libraries.stem_of(obj.elf.soname) == "libcudart"]
    return next(iter(askers), None)


def _look_up(linker: Linker, scenario: Scenario, prefix: str | None, machine: Machine) -> Lookup:
    asker, loader = asker_in(linker, scenario), linker.load(scenario).loader
    loaded = copy_loaded(linker, scenario, DRIVER, asker)
    elf = loaded.elf if loaded else None if loader else _in_default_folder(linker)
    winner = _describe(elf) if elf else None
    copies = (each for each in _copies(linker, scenario, prefix) if not (elf and each.path == elf.path))
    others = tuple(_describe(each) for each in copies if not loader or each.machine == loader.machine)
    if winner and _is_mounted_compat(winner, others, machine):
        winner = replace(winner, kind="compat")
    on_wsl = machine.wsl and any(each and each.kind == "wsl" for each in (winner, *others))
    # A job sees all of its node's GPUs in /sys, even if the scheduler gave it none.
    unallocated = in_job(scenario.env) and not scenario.env.get(VISIBLE_DEVICES)
    return Lookup(
        scenario=scenario,
        asker=asker,
        winner=winner,
        loaded=loaded,
        others=others,
        better=_serving(others, machine),
        damaged=None if winner else _damaged(linker, scenario),
        unversioned_stub=_unversioned_stub(linker, scenario),
        unallocated=unallocated,
        expects_gpu=(machine.expects_gpu or on_wsl) and not unallocated,
    )


def _is_mounted_compat(winner: Driver, others: tuple[Driver, ...], machine: Machine) -> bool:
    """NVIDIA's container toolkit may mount the image's compatibility driver into the system's folder."""
    in_the_image = any(other.kind == "compat" and other.version == winner.version for other in others)
    return machine.container and in_the_image and winner.version not in (None, machine.module_version)


def _in_default_folder(linker: Linker) -> ElfFile | None:
    """The driver of a tree that has no loader to model, such as one saved for a support case."""
    folders = libraries.below(linker.root, [""], libraries.table()["drivers"]["defaults"])
    found = (linker.readable(f"{folder}/{DRIVER}") for folder in folders)
    return next((elf for elf in found if elf and elf.bits == 64), None)


def _describe(elf: ElfFile) -> Driver:
    if elf.path.startswith("/usr/lib/wsl/"):
        return Driver(elf.path, "wsl")
    version: str | None = libraries.suffix_of(elf.path)
    if not re.fullmatch(releases.DRIVER_VERSION, version or ""):
        if is_stub(elf):
            return Driver(elf.path, "stub")
        version = libraries.search_data(elf, rf"Version ({releases.DRIVER_VERSION})\. Copyright".encode())
    folders = os.path.dirname(elf.path).split("/")[-2:]
    compat = any(re.fullmatch(r"(cuda-)?compat(-[\d.-]+)?", folder) for folder in folders)
    return Driver(elf.path, "compat" if compat else "native", version)


def _copies(linker: Linker, scenario: Scenario, prefix: str | None) -> list[ElfFile]:
    root, places = linker.root, libraries.table()["drivers"]
    paths = list(linker.copies(DRIVER, scenario))
    homes = [*libraries.toolkits(root, scenario.env), *filter(None, [prefix])]
    folders = [os.path.dirname(path) for path in paths]
    folders += libraries.below(root, [""], places["folders"] + places["defaults"])
    folders += libraries.below(root, homes, places["in_toolkits"])
    for folder in dict.fromkeys(folders):
        paths += [f"{folder}/{n}" for n in sorted(root.listdir(folder)) if n.startswith("libcuda.so")]
    return list({elf.path: elf for elf in map(linker.readable, paths) if elf}.values())


def _serving(drivers: tuple[Driver, ...], machine: Machine) -> tuple[str, ...]:
    usable = [driver for driver in drivers if driver.kind != "stub"]
    if machine.wsl and any(driver.kind == "wsl" for driver in usable):
        usable = [driver for driver in usable if driver.kind == "wsl"]
    elif machine.module_version:
        usable = [driver for driver in usable if driver.version in (machine.module_version, None)]
    return tuple(driver.path for driver in sorted(usable, key=lambda driver: driver.kind == "compat"))


def _damaged(linker: Linker, scenario: Scenario) -> tuple[str, str] | None:
    for attempt in linker.load(scenario).candidates(DRIVER):
        if attempt.path and attempt.result == "bad-file":
            return attempt.path, attempt.detail
        if attempt.path and linker.root.readlink(attempt.path) and not linker.root.exists(attempt.path):
            return attempt.path, f"a link to {linker.root.readlink(attempt.path)}, which does not exist"
    return None


def _unversioned_stub(linker: Linker, scenario: Scenario) -> tuple[str, str] | None:
    found = copy_loaded(linker, scenario, "libcuda.so")
    if found and found.place and found.place.source == "LD_LIBRARY_PATH" and is_stub(found.elf):
        return found.path, found.place.entry
    return None
