"""Choosing one remedy for each fault, so that they all hold together."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from ..audit.context import Audit
from ..audit.reach import affected, trial_of
from ..report.records import Change
from .routes import Route


def choose(audit: Audit, offered: Mapping[str, Sequence[Route]], asked: Mapping[str, int]) -> list[Route]:
    """At most one of the routes `offered` for each finding's key. `asked` holds the user's numbers.

    A fault gets none if each of its remedies has an objection, or does not fit those of the other faults.
    """
    chosen: list[Route] = []
    for key in sorted(offered, key=lambda key: key not in asked):
        if key in asked:
            named = (route for route in offered[key] if route.number == asked[key])
            candidates = sorted(named, key=lambda route: bool(route.objection))
        else:
            candidates = sorted(filter(_may_be_default, offered[key]), key=_rank)
        free = (route for route in candidates if _adds_nothing(route, chosen))
        fitting = (route for route in candidates if all(_hold_together(audit, route, r) for r in chosen))
        if route := next(itertools.chain(free, fitting), None):
            chosen.append(route)
    # A vendor that had to go for a later fault may have cured an earlier one too.
    for index, route in enumerate(chosen):
        others = chosen[:index] + chosen[index + 1 :]
        if route.finding.key not in asked:
            free = (r for r in offered[route.finding.key] if _may_be_default(r) and _adds_nothing(r, others))
            chosen[index] = next(free, route)
    return chosen


def _may_be_default(route: Route) -> bool:
    finding = route.finding
    # A vendor that one program merely loses is not taken from all the others.
    too_wide = finding.severity != "error" and finding.target and "machine" in route.via
    if route.objection or (too_wide and any(change.kind == "disable-manifest" for change in route.manifests)):
        return False
    # What was predicted from the files alone is checked in the same way afterwards.
    return route.remedy.tested or finding.verdict == "predicted"


def _rank(route: Route) -> tuple[bool, ...]:
    """A sort key: the best route first. Equal ones stay in their order, which is the narrowest first."""
    finding, remedy = route.finding, route.remedy
    own_setting = all(change.kind in ("unset-variable", "remove-entry") for change in remedy.changes)
    needs_script = finding.severity == "error" and not route.is_ordinary and not own_setting
    # No script reaches all of a machine's programs, so there a vendor is a fair price for curing them.
    leaves_programs_broken = needs_script and finding.target is None
    takes_from_all = bool(remedy.loses) and "machine" in route.via
    return not remedy.tested, leaves_programs_broken, takes_from_all, bool(remedy.loses), needs_script


def _adds_nothing(route: Route, chosen: Sequence[Route]) -> bool:
    """Whether the chosen routes already make all its changes, in the same places."""
    places = {*route.scripts, *route.sites}
    alike = (r for r in chosen if places <= {*r.scripts, *r.sites} and bool(r.private) == bool(route.private))
    return set(route.remedy.changes) <= {change for other in alike for change in other.remedy.changes}


def _hold_together(audit: Audit, one: Route, other: Route) -> bool:
    """Whether neither undoes the other, a device is left, and both trials pass with both changes."""
    pairs = itertools.product(one.remedy.changes, other.remedy.changes)
    meet = _reaches(audit, one, other) or _reaches(audit, other, one)
    if meet and any(_contradict(a, b) for a, b in pairs):
        return False
    trials = [trial_of(audit, route.remedy) for route in (one, other)]
    if one.manifests and other.manifests and one.finding.probe == other.finding.probe:
        # Each keeps a device, or a GPU, that the other gives up.
        for left in ([set(t[1].devices) for t in trials if t], [set(t[1].gpus) for t in trials if t]):
            if len(left) == 2 and all(left) and not left[0] & left[1]:
                return False
    for trial, route, beside in zip(trials, (one, other), (other, one), strict=True):
        changes = beside.remedy.changes if beside.sites else beside.variables
        if trial and changes and _reaches(audit, beside, route):
            canary = trial[0].on(trial[0].scenario.changed(changes), "two remedies together")
            if audit.lab.run(canary).failed:
                return False
    return True


def _reaches(audit: Audit, route: Route, other: Route) -> bool:
    """Whether the changes of one hold where the other's fault shows."""
    return any(route.reaches(audit, target) for target in affected(audit, other.finding))


def _contradict(one: Change, other: Change) -> bool:
    if one.subject != other.subject or one == other:
        return False
    if one.kind == other.kind == "load-first":
        return one.value != other.value
    if one.kind.endswith("-entry") and other.kind.endswith("-entry"):
        return one.value == other.value and one.kind != other.kind
    return {one.kind, other.kind} != {"unset-variable", "remove-entry"}
