"""How two reports differ: in what they checked, in how much a shared fault breaks, and in their stacks.

A finding that the other scan did not check for is neither new nor resolved.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

from ..audit.merge import targets_of
from ..audit.names import family, is_tagged_module
from ..audit.probe_names import LINKAGE, MISSING_SYMBOL, ORPHANED, PYTHON
from ..lazy import dataclass
from ..report.records import Difference, Evidence, Finding, Item, NotChecked, PackageChange, Report
from ..report.records.report import DifferenceKind
from ..report.status import TARGETS, unreliable_probes
from ..report.words import counted, listed
from .dropped_symbols import with_undefined_symbols

# Saved findings name no more files than this, nor more symbols for each. What is left out may be anything.
_FILES_NAMED, _SYMBOLS_EACH = 100, 3
_LIBRARY_OR_MANIFEST = re.compile(r"\.so(\.|$)|\.(icd|json|conf|cache|preload)$")
_SYSTEM = ("distribution", "kernel", "architecture")


def would_have_found(report: Report, finding: Finding, source: Report, arrived: Collection[str] = ()) -> bool:
    """Whether `report` would hold this finding of `source`, had the fault been there.

    `arrived` names the packages that `source` had and `report` did not: a fault of theirs cannot have been.
    """
    if not in_scope(report, finding, source):
        return False
    if any(culprit.package and culprit.package.name in arrived for culprit in finding.culprits):
        return True
    needed_a_run = bool(finding.experiments) and finding.probe != LINKAGE
    gaps = _gaps_of_its_own(report, source, finding)
    if any(_mentions(gap, finding) for gap in gaps):
        return False
    if needed_a_run:
        return not _ran_less(report, source) and (not gaps or _exercised(report, source, finding))
    looked = finding.probe in {done.probe for done in report.stated} | {f.probe for f in report.findings}
    # A fault that is predicted for a GPU cannot be seen without one.
    lacks_device = _probe_items(source, finding, "device") and not _probe_items(report, finding, "device")
    return not gaps or (looked and not lacks_device)


def in_scope(report: Report, finding: Finding, source: Report) -> bool:
    """Whether `report` ran the finding's probe, without a failure, on the finding's target."""
    scope = report.scope
    if finding.probe not in scope.probes or finding.probe in unreliable_probes(report):
        return False
    if any(gap.probe == TARGETS and gap.target == finding.target != "/" for gap in report.not_checked):
        return False
    if finding.target is None and not scope.with_host:
        # The kernel's faults have no target, and are found for any target that uses the GPU.
        return sorted(scope.targets) == sorted(source.scope.targets)
    return covers(report, finding.target)


def covers(report: Report, target: str | None) -> bool:
    return report.scope.with_host if target is None else target in report.scope.targets


def _ran_less(report: Report, source: Report) -> bool:
    mine, theirs = report.scope, source.scope
    runs_nothing = mine.static or (mine.root != "/" and not mine.execute)
    return runs_nothing or (mine.no_gpu and not theirs.no_gpu) or (theirs.thorough and not mine.thorough)


def _gaps_of_its_own(report: Report, source: Report, finding: Finding) -> list[NotChecked]:
    """The gaps of `report` that may have hidden the finding. One that `source` has too cannot have."""
    gaps = [g for g in report.not_checked if g.probe == finding.probe and g.target in (None, finding.target)]
    theirs = [gap for gap in source.not_checked if gap.probe == finding.probe]
    return [gap for gap in gaps if not any(_is_same_gap(gap, other, finding) for other in theirs)]


def _is_same_gap(gap: NotChecked, other: NotChecked, finding: Finding) -> bool:
    """Whether two scans' gaps in one probe leave out the same, as far as the finding is concerned."""
    if "no-hardware" in (gap.kind, other.kind):
        return gap.kind == other.kind
    if gap.files and (gap.kind, gap.files) == (other.kind, other.files) and not _mentions(gap, finding):
        return True
    # No field tells the remaining ones apart. A reworded one counts as another, which is the safe side.
    return gap.reason == other.reason


def _mentions(gap: NotChecked, finding: Finding) -> bool:
    # Reports of the first release give some files only by name.
    return any(c.path in gap.files or os.path.basename(c.path) in gap.files for c in finding.culprits)


def _exercised(report: Report, source: Report, finding: Finding) -> bool:
    """Whether it ran every canary of that probe which ended badly in `source`."""
    ran = {item.name for item in _probe_items(report, finding, "canary") if item.state != "unavailable"}
    canaries = _probe_items(source, finding, "canary")
    failed = {i.name for i in canaries if i.state not in ("passed", "unavailable")}
    return bool(canaries) and (failed or {i.name for i in canaries if i.state == "passed"}) <= ran


def _probe_items(report: Report, finding: Finding, kind: str) -> list[Item]:
    return [item for item in report.inventory if item.kind == kind and item.probe == finding.probe]


@dataclass(frozen=True, slots=True)
class Worsening:
    part: Finding
    """The finding without the broken files for which nothing has changed."""
    summary: str
    """Such as "it now also breaks solver"."""


def worsening(
    before: Finding, after: Finding, old: Report, new: Report, arrived: Collection[str] = ()
) -> Worsening | None:
    """What `after`, of the new report, breaks beyond `before`. None if the old one may have had that too.

    A linkage finding's key names the library at fault, and so stays the same however many files that breaks.
    """
    if not all(f.probe == LINKAGE and replace(f, waiver=None).is_fault for f in (before, after)):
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
    fatal = (f for f in old.findings if f.probe == LINKAGE and f.id != MISSING_SYMBOL)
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


def item_differences(old: Report, new: Report) -> list[Difference]:
    """The differences where both scans looked, with one for a library that several probes list."""
    before, after = _items(old, new), _items(new, old)
    differences = {key: _difference(before.get(key), after.get(key), old, new) for key in {**before, **after}}
    unique = {(each.kind, each.subject, each.target): each for each in differences.values() if each}
    libraries = {each.subject for (_, kind, *_), each in differences.items() if each and kind == "library"}
    # What the host's stacks load is among the installed files of `--all` too.
    shown = (d for d in unique.values() if d.target != "/" or (d.kind, d.subject, None) not in unique)
    order = ("vanished", "winner", "state", "version", "appeared")
    return sorted(shown, key=lambda each: (order.index(each.kind), each.subject in libraries, each.subject))


def system_differences(old: Report, new: Report) -> Iterator[Difference]:
    for name in _SYSTEM:
        if (before := getattr(old.host, name)) != (after := getattr(new.host, name)):
            yield Difference("system", name, before, after)


def variable_differences(old: Report, new: Report) -> list[Difference]:
    differences = unequal("variable", old.host.variables, new.host.variables)
    return sorted(differences, key=lambda each: each.subject)


def unequal(kind: DifferenceKind, old: Mapping[str, str], new: Mapping[str, str]) -> list[Difference]:
    """A difference for each name whose value is not the same on both sides."""
    names = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return [Difference(kind, name, old.get(name), new.get(name)) for name in names]


def _items(report: Report, other: Report) -> dict[tuple[str, str, str, str | None], Item]:
    probes = set(other.scope.probes) - unreliable_probes(report) - unreliable_probes(other)
    # No other probe looks into an orphaned environment, so it has lost nothing that they list.
    orphans = {name for f in other.findings if f.id == ORPHANED for name in targets_of(f)} - {None, "/"}
    unexamined = orphans - {item.target for item in other.inventory if item.probe != PYTHON}
    return {
        (item.probe, item.kind, item.name, item.target): item
        for item in report.inventory
        if item.probe in probes
        and item.target not in unexamined
        and not item.undefined
        and (covers(other, item.target) or not covers(report, item.target))
    }


def _difference(before: Item | None, after: Item | None, old: Report, new: Report) -> Difference | None:
    same_depth = (old.scope.static, old.scope.no_gpu) == (new.scope.static, new.scope.no_gpu)
    if before and after:
        return _changed(before, after, same_depth=same_depth)
    item = before or after
    # A canary that did not run is a gap, and a driver shows its devices only when it runs.
    if item is None or item.kind == "canary" or (item.kind == "device" and not same_depth):
        return None
    if after:
        return Difference("appeared", _name(item), None, _describe(item), item.target, item_kind=item.kind)
    return Difference("vanished", _name(item), _describe(item), None, item.target, item_kind=item.kind)


def _changed(before: Item, after: Item, *, same_depth: bool) -> Difference | None:
    kind: DifferenceKind
    if _origin(before) != _origin(after):
        kind, sides = "winner", (_describe(before), _describe(after))
    elif same_depth and before.state != after.state:
        kind, sides = "state", (before.state or "no remark", after.state or "no remark")
    elif before.package != after.package or (
        before.version != after.version and (same_depth or before.kind == "library")
    ):
        kind, sides = "version", (_release(before), _release(after))
    elif before.build_id != after.build_id:
        kind, sides = "version", (_build(before), _build(after))
    else:
        return None
    return Difference(kind, _name(after), *sides, after.target, _package_changes(before, after))


def _origin(item: Item) -> tuple[str, str | None]:
    """Its folder and its package, which tell another copy from an upgrade that renames the file."""
    return os.path.dirname(item.path or ""), item.package.name if item.package else None


def _package_changes(before: Item, after: Item) -> tuple[PackageChange, ...]:
    old, new = before.package, after.package
    if old and new and old.name == new.name and old.version != new.version:
        return (PackageChange(new.name, new.manager, old.version, new.version),)
    return ()


def _name(item: Item) -> str:
    return item.name if item.kind == "library" else f"{item.probe} {item.kind} {item.name}"


def _release(item: Item) -> str:
    versions = (item.version, item.package.version if item.package else None)
    return ", ".join(dict.fromkeys(filter(None, versions))) or "?"


def _build(item: Item) -> str:
    return f"build {(item.build_id or '?')[:12]}"


def _describe(item: Item) -> str:
    owner = f"({item.package.name} {item.package.version})" if item.package else item.version
    return " ".join(filter(None, (item.path, owner))) or item.state or "present"


def items_of(report: Report, difference: Difference) -> list[Item]:
    """The report's items that the difference is about."""
    wanted = difference.subject, difference.target
    return [item for item in report.inventory if (_name(item), item.target) == wanted]
