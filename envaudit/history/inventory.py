"""How the stacks of two reports differ."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..report.records import Difference, Item, PackageChange, Report
from ..report.records.report import DifferenceKind
from .coverage import covers

_SYSTEM = ("distribution", "kernel", "architecture")


def item_differences(old: Report, new: Report) -> Iterator[Difference]:
    """The differences where both scans looked, with one for a library that several probes list."""
    before, after = _items(old, new), _items(new, old)
    differences = (_difference(before.get(key), after.get(key), old, new) for key in {**before, **after})
    unique = {(each.kind, each.subject, each.target): each for each in differences if each}
    order = ("vanished", "winner", "state", "version", "appeared")
    return iter(sorted(unique.values(), key=lambda each: (order.index(each.kind), each.subject)))


def system_differences(old: Report, new: Report) -> Iterator[Difference]:
    for name in _SYSTEM:
        if (before := getattr(old.host, name)) != (after := getattr(new.host, name)):
            yield Difference("system", name, before, after)


def variable_differences(old: Report, new: Report) -> Iterator[Difference]:
    before, after = old.host.variables, new.host.variables
    for name in sorted({*before, *after}):
        if before.get(name) != after.get(name):
            yield Difference("variable", name, before.get(name), after.get(name))


def _items(report: Report, other: Report) -> dict[tuple[str, str, str, str | None], Item]:
    probes = set(other.scope.probes) - {failure.probe for failure in (*report.failures, *other.failures)}
    return {
        (item.probe, item.kind, item.name, item.target): item
        for item in report.inventory
        if item.probe in probes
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
        return Difference("appeared", _name(item), None, _describe(item), item.target)
    return Difference("vanished", _name(item), _describe(item), None, item.target)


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
