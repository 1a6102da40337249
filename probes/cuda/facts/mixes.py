"""Facts about libraries of different CUDA releases in one process, or in one environment."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from envaudit import Reader, Scenario
from envaudit.toolkit import Failure, Linker, Loaded, Overwrite, Root, copy_loaded, dataclass, pip, supplies

from . import libraries, releases
from .libraries import Stack, Use, copies_of, yields_to_wheel


@dataclass(frozen=True, slots=True)
class Copy:
    """A library as it is loaded, with its version if a name or a package tells."""

    loaded: Loaded
    version: str | None

    @property
    def soname(self) -> str:
        return self.loaded.elf.soname or self.loaded.name

    def __str__(self) -> str:
        return f"{os.path.basename(self.loaded.name)} {self.version or ''}".strip()


@dataclass(frozen=True, slots=True)
class MissingSymbols:
    """A library that lacks what is asked of it, in the first process in which it does."""

    family: libraries.Family
    provider: Copy
    scenario: Scenario
    failures: list[Failure]
    good: list[str]
    """The copies that have all of it."""


@dataclass(frozen=True, slots=True)
class MixedParts:
    use: Use
    first: Copy
    differing: list[Copy]
    """The parts from another folder than the first, and not of the same release."""
    foreign: str
    """The name of the first part that does not lie beside the main library."""
    good: str
    """The real path of that name beside the main library."""


@dataclass(frozen=True, slots=True)
class Shadowed:
    """An older copy from outside takes the place of the environment's own."""

    use: Use
    winner: Copy
    own: list[str]
    own_version: str


@dataclass(frozen=True, slots=True)
class Mixes:
    missing: list[MissingSymbols]
    parts: list[MixedParts]
    shadowed: list[Shadowed]
    overwrites: list[Overwrite]
    required: set[str]
    """Where files are overwritten: the wheels that other packages ask for, in an extra or not."""


def mixes_in(reader: Reader, stack: Stack) -> Mixes:
    overwrites = overwrites_among(reader.root, stack.wheels)
    others = [each for each in stack.packages if each not in stack.wheels] if overwrites else []
    required = {choice.name for each in others for need in each.requirements() for choice in need.choices}
    found = Mixes(list(_missing_symbols(reader, stack)), [], [], overwrites, required)
    broken = {each.family for each in found.missing}
    whole = [(use, list(_parts_of(reader.linker, use))) for use in stack.uses if use.family not in broken]
    # Asked for together, the owners cost one query of the package database.
    reader.owners.of(obj.path for _, parts in whole for obj in parts)
    for use, parts in whole:
        # cuDNN's main library only passes calls on, and takes all its parts from another release alike.
        working = parts if use.family.floor and parts else [use.loaded, *parts]
        copies = [Copy(obj, libraries.version_of(obj.path, reader.owners)) for obj in working]
        if mixed := _mixed_parts(reader, use, copies):
            found.parts.append(mixed)
        elif shadowed := _shadowed(reader, stack, use, copies[0]):
            found.shadowed.append(shadowed)
    return found


def _missing_symbols(reader: Reader, stack: Stack) -> Iterator[MissingSymbols]:
    seen = set()
    for scenario in stack.processes:
        process, by_provider = reader.linker.load(scenario), defaultdict(list)
        nvidias = (obj for obj in process.attempted if libraries.family_of(obj.elf.soname))
        members = [o for o in nvidias if not yields_to_wheel(reader.root, stack.target, o, stack.folders)]
        for failure in process.failures:
            if provider := _provider(failure, members):
                by_provider[provider].append(failure)
        for obj, failures in by_provider.items():
            if obj.path not in seen and (family := libraries.family_of(obj.elf.soname)):
                seen.add(obj.path)
                copy = Copy(obj, libraries.version_of(obj.path, reader.owners))
                others = copies_of(reader.linker, stack, copy.soname, scenario)
                good = [elf.path for elf in others if supplies(elf, failures)]
                yield MissingSymbols(family, copy, scenario, failures, good)


def _provider(failure: Failure, members: Sequence[Loaded]) -> Loaded | None:
    """The NVIDIA library that should have had the symbol. NCCL's have no version that would name it."""
    if failure.kind not in ("missing-symbol", "missing-version") or failure.requester is None:
        return None
    if failure.path:
        return next((obj for obj in members if obj.path == failure.path), None)
    needed = {obj.path for obj in failure.requester.needs.values()}
    for obj in members:
        family = libraries.family_of(obj.elf.soname)
        if family and obj.path in needed and failure.name.startswith(family.symbols):
            return obj
    return None


def _parts_of(linker: Linker, use: Use) -> Iterator[Loaded]:
    # Parts are asked for by the whole version first, which only a toolkit's file names have.
    suffixes = dict.fromkeys((libraries.suffix_of(use.path), libraries.suffix_of(use.name)))
    for part in use.family.parts:
        names = [f"{part}.so.{suffix}" for suffix in suffixes]
        linked = [name for name in names if name in use.loaded.elf.needed]
        copies = (copy_loaded(linker, use.scenario, name, use.path) for name in linked or names)
        if obj := next(filter(None, copies), None):
            yield obj


def _mixed_parts(reader: Reader, use: Use, copies: list[Copy]) -> MixedParts | None:
    def outside(folder: str) -> list[Copy]:
        return [copy for copy in copies if os.path.dirname(copy.loaded.path) != folder]

    first, home = copies[0], os.path.dirname(use.path)
    release, elsewhere = releases.parse(first.version)[:3], outside(os.path.dirname(first.loaded.path))
    differing = [copy for copy in elsewhere if not release or releases.parse(copy.version)[:3] != release]
    if not (differing and use.family.canary):
        return None
    foreign = outside(home)[0].loaded.name
    return MixedParts(use, first, differing, foreign, reader.root.realpath(f"{home}/{foreign}"))


def _shadowed(reader: Reader, stack: Stack, use: Use, winner: Copy) -> Shadowed | None:
    paths = (f"{folder}/{os.path.basename(winner.soname)}" for folder in stack.folders)
    own = list(dict.fromkeys(elf.path for elf in map(reader.linker.readable, paths) if elf))
    if not (own and stack.target.kind == "python" and use.chosen) or winner.loaded.path in own:
        return None
    version = libraries.version_of(own[0], reader.owners)
    if winner.version and version and releases.parse(winner.version)[:2] < releases.parse(version)[:2]:
        return Shadowed(use, winner, own, version)
    return None


def overwrites_among(root: Root, wheels: list[pip.Distribution]) -> list[Overwrite]:
    """The libraries that wheels for different CUDA releases have both written."""
    return [each for each in pip.overwrites(root, wheels) if libraries.stem_of(each.path)]
