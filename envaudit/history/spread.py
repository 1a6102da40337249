"""Whether a fault that two reports share has spread.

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
from .dropped import loose_ends

# Saved findings name no more files than this, nor more symbols for each. What is left out may be anything.
_FILES_NAMED, _SYMBOLS_EACH = 100, 3
_LIBRARY_OR_MANIFEST = re.compile(r"\.so(\.|$)|\.(icd|json|conf|cache|preload)$")


@dataclass(frozen=True, slots=True)
class Spread:
    part: Finding
    """The finding without the victims for which nothing has changed."""
    words: str


def spread(
    before: Finding, after: Finding, old: Report, new: Report, arrived: Collection[str] = ()
) -> Spread | None:
    """What `after`, of the new report, breaks beyond `before`. None if the old one may have had that too."""
    if not all(f.probe == "linkage" and replace(f, waiver=None).is_fault for f in (before, after)):
        return None
    if len(before.culprits) >= _FILES_NAMED or before.broken_file_count:
        return _by_count(before, after, old, new)
    now = victims(after)
    was = _under_new_names(before, after)
    fresh = [path for path in now if path not in was]
    fresh = [p for p in fresh if _was_whole(p, now[p], old) and _was_checked(p, after, old, new, arrived)]
    worse = {
        path: sorted(now[path] - symbols)
        for path, symbols in was.items()
        if 0 < len(symbols) < _SYMBOLS_EACH and symbols < now[path]
    }
    if not fresh and not worse:
        return None
    parts = [f"it now also breaks {listed(dict.fromkeys(map(os.path.basename, fresh)), 3)}"] if fresh else []
    parts += [f"{os.path.basename(p)} now also lacks {listed(names, 2)}" for p, names in worse.items()][:2]
    return Spread(_without(after, now.keys() - {*fresh, *worse}), "; ".join(parts))


def victims(finding: Finding) -> dict[str, set[str]]:
    """The files that it breaks, each with the symbols that it is known to lack."""
    found: dict[str, set[str]] = {}
    edges = [edge for edge in finding.evidence if edge.bad]
    for edge in edges:
        if edge.source:
            found.setdefault(edge.source, set()).update(
                [edge.name] if edge.kind == "binding" and edge.name else []
            )
    # A program or a module that fails through a library has no edge of its own.
    for path in (culprit.path for culprit in finding.culprits):
        name = os.path.basename(path)
        is_user = is_tagged_module(name) or not _LIBRARY_OR_MANIFEST.search(name)
        if is_user and all(edge.target != path for edge in edges):
            found.setdefault(path, set())
    return found


def with_first_looks(finding: Finding, strange: Collection[str]) -> Finding:
    """With a note on each victim that no earlier hook had examined, and that may have long been broken."""
    paths = [path for path in victims(finding) if path in strange and path not in finding.first_examined]
    notes = [Evidence("note", f"{path} had not been examined before", name=path) for path in paths]
    return replace(
        finding, first_examined=(*finding.first_examined, *paths), evidence=(*finding.evidence, *notes)
    )


def _under_new_names(before: Finding, after: Finding) -> dict[str, set[str]]:
    """The old victims that remain, by their present paths. One that has gone stands for at most one heir."""
    was, now = victims(before), victims(after)
    owners = {c.path: c.package.name for f in (before, after) for c in f.culprits if c.package}
    lacks = {**was, **now}
    found = {path: symbols for path, symbols in was.items() if path in now}
    gone = [path for path in was if path not in now]
    likenesses: tuple[Callable[[str], Hashable], ...] = (
        os.path.basename,
        lambda path: re.sub(r"[-_.\d]+", "", family(path)),
        lambda path: (owners.get(path, path), frozenset(lacks[path])),
    )
    for likeness in likenesses:
        for path in list(gone):
            if heir := next((p for p in now if p not in found and likeness(p) == likeness(path)), None):
                found[heir] = was[path]
                gone.remove(path)
    return found


def _was_whole(path: str, symbols: set[str], old: Report) -> bool:
    """The loader stops at a missing library, and a lone library's symbols are left to its unknown host."""
    fatal = (f for f in old.findings if f.probe == "linkage" and f.id != "linkage.missing-symbol")
    if any(path in victims(f) for f in fatal if replace(f, waiver=None).is_fault):
        return False
    loose = loose_ends(old.inventory).get(path)
    return not (loose and symbols and symbols <= set(loose.undefined))


def _was_checked(path: str, finding: Finding, old: Report, new: Report, arrived: Collection[str]) -> bool:
    if path in finding.first_examined:
        return False
    unread = (gap.reason.split() for gap in old.not_checked if gap.probe == TARGETS)
    if any(_holds(word, path) for words in unread for word in words):
        return False
    around = [target for target in targets_of(finding) if target and _holds(target, path)]
    # A finding does not say in which of its targets each victim was met.
    targets = [max(around, key=len)] if around else _all_targets(finding, new)
    alone = replace(finding, culprits=tuple(c for c in finding.culprits if c.path == path))
    return all(would_have_found(old, replace(alone, target=target), new, arrived) for target in targets)


def _all_targets(finding: Finding, report: Report) -> Iterable[str | None]:
    """No note says that a fault was also met on the host."""
    return targets_of(finding) | ({None} if report.scope.with_host else set())


def _holds(place: str, path: str) -> bool:
    """Never true of "/", which as a target stands for the system's folders only."""
    return place.startswith("/") and f"{path}/".startswith(f"{place}/")


def _by_count(before: Finding, after: Finding, old: Report, new: Report) -> Spread | None:
    """The hooks count only the files of one batch."""
    was = before.broken_file_count or len(victims(before))
    alike = "hook" not in (old.command, new.command) and all(covers(old, t) for t in _all_targets(after, new))
    if alike and after.broken_file_count > was:
        return Spread(after, f"it now breaks {counted(after.broken_file_count - was, 'more file')}")
    return None


def _without(finding: Finding, paths: set[str]) -> Finding:
    """An old victim stays if a new one can only be failing through it."""
    if not any(edge.bad and edge.source not in paths for edge in finding.evidence):
        paths = paths - {edge.source for edge in finding.evidence}
    return replace(
        finding,
        culprits=tuple(culprit for culprit in finding.culprits if culprit.path not in paths),
        evidence=tuple(edge for edge in finding.evidence if edge.source not in paths),
    )
