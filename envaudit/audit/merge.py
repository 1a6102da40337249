"""One cause gives one finding, however many targets it breaks and however many probes see it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..report.records import Evidence, Finding
from ..report.status import importance


def merge(findings: Iterable[Finding], general: Collection[str] = ()) -> list[Finding]:
    """The findings with unique keys, most important first. `general` names the probes that give way."""
    by_key: dict[str, Finding] = {}
    for finding in sorted(findings, key=importance):
        first = by_key.get(finding.key)
        by_key[finding.key] = _with_target(first, finding) if first else finding

    def precedence(finding: Finding) -> tuple[int, ...]:
        """Sorts first the best proved finding, then the one with most bad edges, then one with a cure."""
        cures = any(remedy.tested and not remedy.loses for remedy in finding.remedies)
        proof = not finding.is_fault, finding.verdict != "confirmed"
        return *proof, -len(_bad_edges(finding)), not cures, finding.probe in general

    kept: list[tuple[Finding, set[tuple[str, str]]]] = []
    for finding in sorted(by_key.values(), key=precedence):
        edges = _bad_edges(finding)
        for index, (other, other_edges) in enumerate(kept):
            if edges and edges <= other_edges and other.probe != finding.probe:
                kept[index] = _with_other_probe(other, finding), other_edges
                break
        else:
            kept.append((finding, edges))
    return sorted((finding for finding, _ in kept), key=lambda f: (importance(f), f.key))


def targets_of(finding: Finding) -> set[str | None]:
    """The names of all the targets in which it was found. None stands for the host."""
    return {finding.target, *finding.other_targets}


def _bad_edges(finding: Finding) -> set[tuple[str, str]]:
    """The (importer, supplier or missing name) pairs that the finding marks as bad."""
    if finding.verdict == "cleared":
        return set()
    return {(e.source, e.target or e.name or "") for e in finding.evidence if e.bad and e.source}


def _with_target(first: Finding, other: Finding) -> Finding:
    """`first`, extended by a finding with the same key from another target."""
    if first.is_fault != other.is_fault or (first.verdict == "cleared") != (other.verdict == "cleared"):
        return first
    names = dict.fromkeys([*first.other_targets, other.target, *other.other_targets])
    targets = tuple(name for name in names if name and name != first.target)
    notes = [Evidence("note", f"also in {name}") for name in targets]
    return replace(_joined(first, other, notes), other_targets=targets)


def _with_other_probe(first: Finding, other: Finding) -> Finding:
    """`first`, extended by another probe's finding of the same fault."""
    joined = _joined(first, other, [Evidence("note", f"{other.title} ({other.id})")])
    known = {remedy.changes or remedy.summary for remedy in first.remedies}
    more = tuple(remedy for remedy in other.remedies if (remedy.changes or remedy.summary) not in known)
    if _bad_edges(other) < _bad_edges(first):
        # Giving up one of its victims does nothing for the rest.
        more = tuple(remedy for remedy in more if not remedy.loses)
    return replace(
        joined,
        severity=min(first, other, key=importance).severity,
        experiments=first.experiments + tuple(e for e in other.experiments if e.role == "trial"),
        remedies=tuple(sorted(first.remedies + more, key=lambda remedy: remedy.hides_gpu)),
    )


def _joined(first: Finding, other: Finding, notes: list[Evidence]) -> Finding:
    edges = _bad_edges(first)
    fresh = [e for e in other.evidence if e.bad and (e.source, e.target or e.name or "") not in edges]
    return replace(
        first,
        culprits=tuple(dict.fromkeys(first.culprits + other.culprits)),
        evidence=tuple(dict.fromkeys([*first.evidence, *notes, *fresh])),
    )
