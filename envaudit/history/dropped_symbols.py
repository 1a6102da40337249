"""Symbols that a library's dependency has dropped.

One scan cannot tell such a symbol from one that the library's host program is meant to supply, since neither
names its provider. Two scans can: the library is the same as before, and the symbol used to be there.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ..audit.findings import advice, finding
from ..audit.merge import merge
from ..audit.probe_names import MISSING_SYMBOL
from ..elf import ElfError
from ..host.packages import Owners
from ..linker import Linker, Loaded
from ..report.records import Culprit, Evidence, Finding, Item
from ..report.words import listed
from ..scenario import Scenario

_SYMBOLS_NAMED = 5
# The broken files of one finding share their cause, and the hook has little time.
_FILES_TRACED = 5


def with_undefined_symbols(items: Iterable[Item]) -> dict[str, Item]:
    """The libraries with symbols that nothing they load defines, by path."""
    return {item.name: item for item in items if item.undefined}


def dropped_symbols(
    linker: Linker, good: Iterable[Item], bad: Iterable[Item], since: float, unchanged: Callable[[str], bool]
) -> Iterator[Finding]:
    """A finding for each `unchanged` file with symbols undefined in the inventory `bad` and not in `good`.

    The blame goes to a dependency that has changed `since` that time. If none has, there is no finding.
    """
    before, owners = with_undefined_symbols(good), Owners(linker.root)
    for path, item in with_undefined_symbols(bad).items():
        known = before[path].undefined if path in before else ()
        symbols = [name for name in item.undefined if name not in known]
        if not symbols or not unchanged(path):
            continue
        if suspects := _changed_dependencies(Scenario(linker.root), linker, path, symbols[0], since):
            yield replace(_finding(path, symbols, suspects, owners), target=item.target)


def _finding(path: str, symbols: Sequence[str], suspects: Sequence[Loaded], owners: Owners) -> Finding:
    name, provider = os.path.basename(path), suspects[0]
    cause = f"{name} is unchanged, and what it loads used to supply this."
    if len(suspects) > 1:
        cause += f" Of its dependencies, {listed(obj.name for obj in suspects)} have changed."
    found = finding(
        MISSING_SYMBOL,
        os.path.basename(provider.name),
        "error",
        "predicted",
        f"{name} is broken: {provider.name} no longer defines {listed(symbols, 3)}",
        cause=cause,
        evidence=(
            Evidence("binding", f"{path}: undefined symbol: {symbol}", path, provider.path, symbol, bad=True)
            for symbol in symbols[:_SYMBOLS_NAMED]
        ),
        remedies=[advice(f"Rebuild {name} against the new {provider.name}, or go back to the old one")],
    )
    files = [provider.path, path, *(obj.path for obj in suspects[1:])]
    return replace(found, culprits=tuple(Culprit(*owned) for owned in owners.of(files).items()))


def with_dropped(findings: Sequence[Finding], dropped: Iterable[Finding]) -> tuple[Finding, ...]:
    """The findings and the dropped symbols. One that already tells of such a symbol becomes an error."""
    result = list(findings)
    for extra in dropped:
        alike = [index for index, other in enumerate(result) if undefined_in(other) & undefined_in(extra)]
        for index in alike:
            result[index] = replace(result[index], severity="error")
        if not alike:
            result.append(extra)
    return tuple(merge(result))


def undefined_in(fault: Finding) -> set[tuple[str | None, str | None]]:
    """The (file, symbol) pairs of a finding about missing symbols."""
    edges = (evidence for evidence in fault.evidence if evidence.bad and fault.id == MISSING_SYMBOL)
    return {(evidence.source, evidence.name) for evidence in edges}


def former_suppliers(start: Scenario, linker: Linker, fault: Finding, since: float) -> set[str]:
    """The changed libraries that may have had the symbols for which a finding names no library."""
    edges = (e for e in fault.evidence if e.bad and fault.id == MISSING_SYMBOL and e.target is None)
    wanted = {edge.source: edge.name for edge in edges if edge.source and edge.name}
    found: set[str] = set()
    for path, symbol in list(wanted.items())[:_FILES_TRACED]:
        suspects = {
            o.path: _name_similarity(o, symbol)
            for o in _changed_dependencies(start, linker, path, symbol, since)
        }
        # glibc's symbols have versions, and a version names its library.
        alike = [file for file, similarity in suspects.items() if similarity > 0]
        found.update(alike or (file for file, similarity in suspects.items() if similarity == 0))
    return found


def _changed_dependencies(
    start: Scenario, linker: Linker, path: str, symbol: str, since: float
) -> list[Loaded]:
    """The file's dependencies that changed `since` then, the likeliest to have had the symbol first."""
    if (elf := linker.readable(path)) is None:
        return []
    if elf.kind == "program":
        group = linker.load(replace(start, executable=path), elf.machine).objects
    else:
        opened = linker.load(start.opening(path), elf.machine).opened
        group = opened[-1].group if opened else ()
    changed = [
        obj for obj in group[1:] if (status := linker.root.stat(obj.path)) and status.st_ctime >= since
    ]
    direct = [obj for obj in changed if obj in group[0].needs.values()]
    # Every file links to glibc, whose update must not hide that of a library further down.
    nearest = changed if all(map(_is_glibc, direct)) else direct
    return sorted(nearest, key=lambda obj: -_name_similarity(obj, symbol))


def _name_similarity(library: Loaded, symbol: str) -> float:
    """The share of its exports that begin as the symbol does. Negative for glibc, which has every prefix."""
    try:
        names = library.elf.exports
    except ElfError:
        return 0
    prefix = symbol[:8] if symbol.startswith("_Z") else symbol[:3]
    share = sum(name.startswith(prefix) for name in names) / (len(names) + 1)
    return share - 1 if _is_glibc(library) else share


def _is_glibc(library: Loaded) -> bool:
    return any(name.startswith("GLIBC_") for name in library.elf.versions_defined)
