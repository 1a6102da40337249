"""A target's Julia, and what the linker model predicts for its start and for its artifacts."""

from __future__ import annotations

from dataclasses import replace

from envaudit import Reader, Scenario, Target
from envaudit.toolkit import Artifacts, Failure, Linker, dataclass, driver_vendor, julia


@dataclass(frozen=True, slots=True)
class Refusal:
    """One reason for which the loader refuses libraries of the artifacts."""

    failure: Failure
    scenario: Scenario
    """Julia's process, up to the open of the first of them."""
    by_variable: bool
    """That one loads without the user's `LD_LIBRARY_PATH` and `LD_PRELOAD`."""
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Facts:
    install: julia.Install
    start_failures: tuple[Failure, ...]
    damaged: tuple[str, ...]
    """The install's own libraries that cannot be read, the system image among them."""
    loadable: int
    """How many libraries of the artifacts the loader accepts."""
    refusals: tuple[Refusal, ...]


def gather(reader: Reader, target: Target) -> Facts | None:
    """None for a target that is not Julia."""
    linker, start = reader.linker, replace(target.scenario, opens=())
    if (install := julia.of_program(reader.root, start.executable)) is None:
        return None
    process, root = linker.load(start), reader.root
    own = (f"{install.private}/{name}" for name in sorted(root.listdir(install.private)) if ".so" in name)
    damaged = tuple(dict.fromkeys(root.realpath(path) for path in own if _is_damaged(linker, path)))
    if fatal := tuple(failure for failure in process.start_failures if not failure.deferred):
        return Facts(install, fatal, damaged, 0, ())
    artifacts = Artifacts(linker, install, start)
    machine = linker.elf(install.program).machine
    loadable = 0
    refusals: dict[object, Refusal] = {}
    for path in (each for each in artifacts.libraries if _is_library_for(linker, each, machine)):
        scenario = artifacts.scenario(path)
        if (failure := _first_failure(linker, scenario)) is None:
            loadable += 1
        elif not (failure.kind == "missing-library" and driver_vendor(failure.name)):
            key = failure.rule, failure.path or failure.name
            if key not in refusals:
                clean = scenario.setting(LD_LIBRARY_PATH=None, LD_PRELOAD=None)
                refusals[key] = Refusal(failure, scenario, _first_failure(linker, clean) is None)
            refusals[key] = replace(refusals[key], libraries=(*refusals[key].libraries, path))
    return Facts(install, (), damaged, loadable, tuple(refusals.values()))


def _is_library_for(linker: Linker, path: str, machine: str) -> bool:
    """Whether it is a library of this architecture, or a damaged one. A depot may serve several."""
    if elf := linker.readable(path):
        return elf.kind == "library" and elf.machine == machine
    return _is_damaged(linker, path)


def _is_damaged(linker: Linker, path: str) -> bool:
    """Whether an ELF file was emptied or cannot be read. A linker script is neither."""
    return not linker.readable(path) and linker.root.read_text(path, 4) in ("", "\x7fELF")


def _first_failure(linker: Linker, scenario: Scenario) -> Failure | None:
    return next((failure for failure in linker.load(scenario).failures if not failure.deferred), None)
