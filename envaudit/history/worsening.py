"""Whether a fault that two reports share now breaks more.

A linkage finding's key names the library at fault, and so stays the same however many files that breaks.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace

from ..audit.merge import targets_of
from ..audit.names import family, is_tagged_module
from ..report.records import Evidence, Finding, Report
from ..report.status import TARGETS
from ..report.words import counted, listed
from .coverage import covers, would_have_found
from .dropped_symbols import with_undefined_symbols

# Saved findings name no more files than this, nor more symbols for each. What is left out may be anything.
_FILES_NAMED, _SYMBOLS_EACH = 100, 3
_LIBRARY_OR_MANIFEST = re.compile(r"\.so(\.|$)|\.(icd|json|conf|cache|preload)$")


@dataclass(frozen=True, slots=True)
class Worsening:
    part: Finding
    """The finding without the broken files for which nothing has changed."""
    summary: str
    """Such as "it now also breaks solver"."""


def worsening(
    before: Finding, after: Finding, old: Report, new: Report, arrived: Collection[str] = ()
) -> Worsening | None:
    """What `after`, of the new report, breaks beyond `before`. None if the old one may have had that too."""
    if not all(f.probe == "linkage" and replace(f, waiver=None).is_fault for f in (before, after)):
        return None
    if len(before.culprits) >= _FILES_NAMED or before.broken_file_count:
        return _by_count(before, after, old, new)
    now = broken_files(after)
    was = _still_broken(before, after)
    fresh = [
        path
        for path, symbols in now.items()
        if path not in was and _worked(path, symbols, old) and _was_checked(path, after, old, new, arrived)
    ]
    worse = {
        path: sorted(now[path] - symbols)
        for path, symbols in was.items()
        if 0 < len(symbols) < _SYMBOLS_EACH and symbols < now[path]
    }
    if not fresh and not worse:
        return None
    parts = []
    if fresh:
        parts.append(f"it now also breaks {listed(dict.fromkeys(map(os.path.basename, fresh)), 3)}")
    for path in list(worse)[:2]:
        parts.append(f"{os.path.basename(path)} now also lacks {listed(worse[path], 2)}")
    unchanged = now.keys() - {*fresh, *worse}
    return Worsening(_without(after, unchanged), "; ".join(parts))


def broken_files(finding: Finding) -> dict[str, set[str]]:
    """The files that it breaks, each with the symbols that it is known to lack."""
    found: dict[str, set[str]] = {}
    edges = [edge for edge in finding.evidence if edge.bad]
    for edge in edges:
        if edge.source:
            symbols = found.setdefault(edge.source, set())
            if edge.kind == "binding" and edge.name:
                symbols.add(edge.name)
    # A program or a module that fails through a library has no edge of its own.
    for path in (culprit.path for culprit in finding.culprits):
        name = os.path.basename(path)
        is_user = is_tagged_module(name) or not _LIBRARY_OR_MANIFEST.search(name)
        if is_user and all(edge.target != path for edge in edges):
            found.setdefault(path, set())
    return found


def with_first_examined(finding: Finding, unseen: Collection[str]) -> Finding:
    """The finding, with those of its broken files marked that no earlier hook had examined."""
    paths = [path for path in broken_files(finding) if path in unseen and path not in finding.first_examined]
    notes = [Evidence("note", f"{path} had not been examined before", name=path) for path in paths]
    return replace(
        finding, first_examined=(*finding.first_examined, *paths), evidence=(*finding.evidence, *notes)
    )


def _still_broken(before: Finding, after: Finding) -> dict[str, set[str]]:
    """The files that were broken and still are, by their present paths, with the symbols that they lacked.

    A file that has gone is matched with at most one new file, as an upgrade or a move would replace it.
    """
    was, now = broken_files(before), broken_files(after)
    owners = {c.path: c.package.name for f in (before, after) for c in f.culprits if c.package}
    lacks = {**was, **now}
    found = {path: symbols for path, symbols in was.items() if path in now}
    gone = [path for path in was if path not in now]
    identities: tuple[Callable[[str], Hashable], ...] = (
        os.path.basename,
        lambda path: re.sub(r"[-_.\d]+", "", family(path)),
        lambda path: (owners.get(path, path), frozenset(lacks[path])),
    )
    for identity in identities:
        for path in list(gone):
            candidates = (new for new in now if new not in found and identity(new) == identity(path))
            if replacement := next(candidates, None):
                found[replacement] = was[path]
                gone.remove(path)
    return found


def _worked(path: str, symbols: set[str], old: Report) -> bool:
    """False if the old report shows that the file could not load, or already lacked these symbols."""
    fatal = (f for f in old.findings if f.probe == "linkage" and f.id != "linkage.missing-symbol")
    if any(path in broken_files(f) for f in fatal if replace(f, waiver=None).is_fault):
        return False
    item = with_undefined_symbols(old.inventory).get(path)
    return not (item and symbols and symbols <= set(item.undefined))


def _was_checked(path: str, finding: Finding, old: Report, new: Report, arrived: Collection[str]) -> bool:
    if path in finding.first_examined:
        return False
    unread = (file for gap in old.not_checked if gap.probe == TARGETS for file in gap.files)
    if any(_holds(file, path) for file in unread):
        return False
    around = [target for target in targets_of(finding) if target and _holds(target, path)]
    # A finding does not say in which of its targets each file is broken.
    targets = [max(around, key=len)] if around else _all_targets(finding, new)
    alone = replace(finding, culprits=tuple(c for c in finding.culprits if c.path == path))
    return all(would_have_found(old, replace(alone, target=target), new, arrived) for target in targets)


def _all_targets(finding: Finding, report: Report) -> Iterable[str | None]:
    """Its targets, and the host if that was scanned: `other_targets` cannot name the host."""
    return targets_of(finding) | ({None} if report.scope.with_host else set())


def _holds(place: str, path: str) -> bool:
    """Whether the path is or lies in `place`. False for "/", which as a target means the system's folders."""
    return place.startswith("/") and f"{path}/".startswith(f"{place}/")


def _by_count(before: Finding, after: Finding, old: Report, new: Report) -> Worsening | None:
    """Compare the numbers of broken files. Those of the hooks cover only one batch, and are not compared."""
    was = before.broken_file_count or len(broken_files(before))
    if "hook" in (old.command, new.command) or after.broken_file_count <= was:
        return None
    if not all(covers(old, target) for target in _all_targets(after, new)):
        return None
    return Worsening(after, f"it now breaks {counted(after.broken_file_count - was, 'more file')}")


def _without(finding: Finding, paths: set[str]) -> Finding:
    """The finding less these files, except those through which the remaining ones fail."""
    if not any(edge.bad and edge.source not in paths for edge in finding.evidence):
        paths = paths - {edge.source for edge in finding.evidence}
    return replace(
        finding,
        culprits=tuple(culprit for culprit in finding.culprits if culprit.path not in paths),
        evidence=tuple(edge for edge in finding.evidence if edge.source not in paths),
    )
