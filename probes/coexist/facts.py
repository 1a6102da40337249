"""What a target brings to a process, and the pairs of components that the files mark as likely to fail."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from envaudit import Component, Open, Reader, Scenario, Target
from envaudit.toolkit import ElfError, ElfFile, Linker, dataclass, with_later_opens

# A library that holds either of these and exports it has a whole LLVM or clang for others to capture.
_LLVM, _CLANG = "_ZN4llvm13StringMapImpl", "_ZN5clang17DiagnosticsEngine"
# clang registers this option as it loads, in whichever LLVM it is linked to.
_CLANG_OPTION = b"limited-coverage-experimental"
# The standard library's own unique symbols are in most C++ libraries, and are the same in all.
_STANDARD = ("_ZNSt", "_ZNKSt", "_ZZNSt", "_ZZNKSt", "_ZSt", "_ZGVNSt", "_ZGVZNSt", "_ZGVZNKSt")


@dataclass(frozen=True, slots=True)
class Facts:
    unmodelled: str | None
    """Why no library can be looked up for this target."""
    loaded: frozenset[str]
    """The real paths of what it loads as it starts."""
    own_folders: tuple[str, ...]
    """Where its own packages lie: real paths with a final slash."""


def gather(reader: Reader, target: Target) -> Facts:
    process = reader.linker.load(target.scenario)
    folders = [*target.site_packages, *filter(None, target.scenario.env.entries("PYTHONPATH"))]
    if target.prefix and target.prefix not in ("/usr", "/"):
        folders.append(target.prefix)
    loaded = frozenset(obj.path for obj in process.objects if obj.role != "loader")
    return Facts(process.unmodelled, loaded, tuple(f"{reader.root.realpath(each)}/" for each in folders))


def brought_by_target(reader: Reader, facts: Facts, components: Sequence[Component]) -> set[Component]:
    """Those whose main library the target loads, or has among its own packages."""
    mains = {each: reader.root.realpath(each.files[0]) for each in components if each.files}
    return {
        each for each, path in mains.items() if path in facts.loaded or path.startswith(facts.own_folders)
    }


@dataclass(frozen=True, slots=True)
class Hazard:
    pair: tuple[Component, Component]
    """In the order that would fail."""
    reason: str
    files: tuple[str, str]
    strong: bool
    """Such pairs have failed wherever they were tried. The others often pass."""


class _Side:
    """What one component adds to a process."""

    def __init__(self, linker: Linker, scenario: Scenario, component: Component) -> None:
        self.component = component
        opening = scenario.opening(*(Open(path, lazy=True) for path in component.files[:1]))
        process, before = linker.load(with_later_opens(linker, opening)), linker.load(scenario)
        present = {obj.path for obj in before.objects}
        self.files = {obj.path: obj.elf for obj in process.objects if obj.path not in present}
        self.global_files = [obj.elf for obj in process.global_scope if obj.path in self.files]
        self.sonames = {elf.soname: elf for elf in self.files.values() if elf.soname}

    @cached_property
    def clangs(self) -> dict[str, ElfFile]:
        """By the shared LLVM that each is linked to."""
        return {
            name: elf
            for elf in self.files.values()
            for name in elf.needed
            if name.startswith("libLLVM") and elf.contains(_CLANG_OPTION)
        }

    def without(self, other: _Side) -> list[ElfFile]:
        return [elf for path, elf in self.files.items() if path not in other.files]


def hazards(linker: Linker, scenario: Scenario, components: Sequence[Component]) -> list[Hazard]:
    """At most one for each pair, the strongest first. Only a trial settles them."""
    sides = [_Side(linker, scenario, component) for component in components]
    found: dict[frozenset[Component], Hazard] = {}
    for rule in (_two_clangs, _captured_llvm, _shared_soname, _unique_symbols):
        for first, then in itertools.permutations(sides, 2):
            pair = first.component, then.component
            # Vendors of one loader meet in that loader's own probe.
            if frozenset(pair) in found or (
                pair[0].surveyed_by and pair[0].surveyed_by == pair[1].surveyed_by
            ):
                continue
            try:
                for reason, one, other in itertools.islice(rule(first, then), 1):
                    strong = rule in (_two_clangs, _captured_llvm)
                    found[frozenset(pair)] = Hazard(pair, reason, (one.path, other.path), strong)
            except ElfError:
                continue
    return list(found.values())


Signs = Iterator[tuple[str, ElfFile, ElfFile]]


def _two_clangs(first: _Side, then: _Side) -> Signs:
    for llvm, one in first.clangs.items():
        if (other := then.clangs.get(llvm)) and other.soname != one.soname:
            yield f"{_name(one)} and {_name(other)} each register clang's options in {llvm}.", one, other


def _captured_llvm(first: _Side, then: _Side) -> Signs:
    compilers = [e for e in first.global_files if (e.soname or "").startswith(("libLLVM", "libclang-cpp"))]
    for one in compilers:
        for other in then.without(first):
            if "symbolic" not in other.flags and one.exports.among(_capturable(other)):
                yield (
                    f"{_name(one)} becomes global, and can capture the LLVM calls of {_name(other)}.",
                    one,
                    other,
                )


@lru_cache(256)
def _capturable(elf: ElfFile) -> list[str]:
    """The LLVM and clang functions that it calls by bare name."""
    return elf.unversioned_references((_LLVM, _CLANG))


def _shared_soname(first: _Side, then: _Side) -> Signs:
    for soname, one in first.sonames.items():
        other = then.sonames.get(soname)
        if other and other.path != one.path and (one.build_id is None or one.build_id != other.build_id):
            yield f"Each has its own {soname}, and a process holds only one.", one, other


def _unique_symbols(first: _Side, then: _Side) -> Signs:
    for one, other in itertools.product(first.without(then), then.without(first)):
        if shared := [
            name for name in one.unique_names & other.unique_names if not name.startswith(_STANDARD)
        ]:
            yield f"{_name(one)} and {_name(other)} share the unique symbol {min(shared)}.", one, other


def _name(elf: ElfFile) -> str:
    return os.path.basename(elf.path)
