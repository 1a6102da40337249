"""Looking a symbol up in a scope (elf/dl-lookup.c), and finding those that nothing supplies."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..elf import ElfFile, Reference, Symbol, VersionNeed
from .records import Batch, Loaded

Wanted = tuple[str | None, Collection[str]]
"""A version, and the names that are asked for in it."""


def scope_at_load(obj: Loaded) -> tuple[Loaded, ...]:
    return ordered_scope(obj, obj.batch.outer)


def ordered_scope(obj: Loaded, outer: tuple[Loaded, ...]) -> tuple[Loaded, ...]:
    batch = obj.batch
    if batch.open and batch.open.deepbind:
        return batch.group + outer
    return ((obj,) if "symbolic" in obj.elf.flags else ()) + outer + batch.group


def look_up(
    scope: Iterable[Loaded],
    name: str,
    version: str | None,
    *,
    newest: bool = False,
    weak_yields: bool = False,
) -> tuple[Loaded, Symbol] | None:
    """The first acceptable definition. With `weak_yields` (LD_DYNAMIC_WEAK) a later strong one beats it."""
    weak = None
    for candidate in scope:
        if definition := candidate.elf.exports.find(name, version, newest=newest):
            if not (weak_yields and definition.weak):
                return candidate, definition
            weak = weak or (candidate, definition)
    return weak


def relocation_order(batch: Batch) -> list[Loaded]:
    """The new objects of a batch, each after those that it needs (elf/dl-sort-maps.c).

    The first object comes last, even where a circle of dependencies leads back to it.
    """
    first = [obj for obj in batch.group[:1] if obj.batch is batch]
    order, unseen = [], set(batch.new).difference(first)
    for start in reversed(batch.group):
        if start not in unseen:
            continue
        unseen.remove(start)
        stack = [(start, iter(start.needs.values()))]
        while stack:
            if needed := next((obj for obj in stack[-1][1] if obj in unseen), None):
                unseen.remove(needed)
                stack.append((needed, iter(needed.needs.values())))
            else:
                order.append(stack.pop()[0])
    return order + first


class Gaps(NamedTuple):
    """What a file needs that its direct dependencies do not give it. Nearly always nothing."""

    versions: tuple[VersionNeed, ...]
    names: tuple[Wanted, ...]


class GapFinder:
    """Checks a file against its direct dependencies once, however many processes load them together."""

    def __init__(self) -> None:
        self._known: dict[tuple[ElfFile, ...], Gaps] = {}

    def gaps(self, obj: Loaded) -> Gaps:
        key = (obj.elf, *[needed.elf for needed in obj.needs.values()])
        if (gaps := self._known.get(key)) is None:
            gaps = self._known[key] = _gaps(obj)
        return gaps

    def unresolved(self, obj: Loaded) -> tuple[Reference, ...]:
        """The references that nothing in the object's scope supplies when it is loaded."""
        wanted = self.gaps(obj).names
        if not wanted:
            return ()
        # A program's own copy of a variable cannot be the original.
        others = dict.fromkeys(scope_at_load(obj))
        scope = [other.elf for other in others if other is not obj or obj.role != "program"]
        left = {(name, version) for version, names in wanted for name in _lacking(scope, names, version)}
        if not left:
            return ()
        # An undefined symbol that no relocation names is never looked up.
        named = obj.elf.references_to({name for name, _ in left})
        references = (r for r in named if (r.symbol.name, r.symbol.version) in left)
        return tuple(r for r in references if not r.symbol.weak and (r.copy or not r.symbol.defined))


def _gaps(obj: Loaded) -> Gaps:
    needs = obj.needs
    versions = tuple(
        need
        for need in obj.elf.versions_needed
        if need.library not in needs or need.version not in needs[need.library].elf.version_names
    )
    # A name without a version is seldom found in a library that has versions, such as libc.
    direct = sorted((needed.elf for needed in needs.values()), key=lambda elf: bool(elf.versions_defined))
    wanted = []
    for version, library, names in obj.elf.required_names():
        owner = needs.get(library or "")
        left = owner.elf.exports.lacking(names, version, expected=True) if owner else names
        if left and (left := _lacking(direct, left, version)):
            wanted.append((version, left))
    return Gaps(versions, tuple(wanted))


def _lacking(files: Sequence[ElfFile], names: Collection[str], version: str | None) -> set[str]:
    # Asking a file for a name that it lacks is the dear part, so what any is known to have goes first.
    left = set(names)
    for elf in files:
        left = left - elf.exports.known(version)
    for elf in files:
        left = left and elf.exports.lacking(left, version)
    return left
