"""From all that the probes find in the overlay to what the packages are answerable for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence

from ..host.packages import Owners
from ..report.records import Evidence, Finding, GapKind, NotChecked
from ..report.words import listed
from .dependencies import Dependencies, Excuse
from .regressions import Regression, broken_consumers
from .staging import Stage

INSTALLED = "installed files"
"""The name of the target that holds the files which the packages break."""
_NAMED = 8
_MANIFESTS = (".icd", ".json")


def unavoidable(
    stage: Stage, dependencies: Dependencies, found: Sequence[Regression]
) -> tuple[list[Regression], list[NotChecked]]:
    """Less those in packages that would be upgraded in the same transaction, such as a sibling's."""
    owners = Owners(stage.before.root).of({each.requester for each in found})
    reasons = {
        old.package: reason
        for olds in stage.transaction.installed.values()
        for old in olds
        if old.package in owners.values() and (reason := dependencies.must_move_too(old))
    }
    gaps = [
        NotChecked(
            "linkage", f"{package.name} has to change too, since {reason}: give its new version as well"
        )
        for package, reason in reasons.items()
        if package
    ]
    return [each for each in found if owners[each.requester] not in reasons], gaps


class Sieve:
    def __init__(self, stage: Stage, dependencies: Dependencies, regressions: Sequence[Regression]) -> None:
        self._stage, self._dependencies = stage, dependencies
        self._by_library: dict[str, list[Regression]] = {}
        self._libraries: dict[tuple[str | None, str | None], str] = {}
        for each in regressions:
            self._by_library.setdefault(each.library, []).append(each)
            self._libraries[each.requester, each.failure.name] = each.library
        self._excused: dict[tuple[str, str, str, GapKind], tuple[list[str], list[str]]] = {}

    def sift(self, findings: Iterable[Finding], earlier: Iterable[Finding]) -> Iterator[Finding | NotChecked]:
        """`earlier` are the findings in the root as it is now."""
        old = {finding.key: finding for finding in earlier if finding.verdict != "cleared"}
        untold = dict(self._by_library)
        # A confirmed one comes first, and so is the one that speaks for its library.
        for finding in sorted(findings, key=lambda finding: finding.verdict != "confirmed"):
            libraries = [self._libraries.get((edge.source, edge.name)) for edge in _bad(finding)]
            if not any(libraries):
                if self._is_new(finding, old.get(finding.key)) and not self._is_excused(finding):
                    yield finding
            elif group := [each for name in libraries if name for each in untold.pop(name, ())]:
                yield broken_consumers(group, finding)
        yield from map(broken_consumers, untold.values())
        for (probe, parcel, why, kind), lists in self._excused.items():
            names, sources = (listed(dict.fromkeys(each), _NAMED) for each in lists)
            yield NotChecked(probe, f"{names} may come from {sources} ({why})", parcel, kind)

    def _is_new(self, finding: Finding, old: Finding | None) -> bool:
        """A fault in a package's own file counts even if the installed version has it too."""
        added = self._stage.transaction.added
        own = [culprit.path for culprit in finding.culprits if culprit.path in added]
        if any(edge.source in added for edge in _bad(finding)) or any(p.endswith(_MANIFESTS) for p in own):
            return True
        if finding.target == INSTALLED:
            return False
        if finding.verdict == "cleared":
            return bool(own)
        return old is None or (finding.is_fault and not old.is_fault)

    def _is_excused(self, finding: Finding) -> bool:
        """Only if a dependency may mend every part of it."""
        excuses = [self._excuse(finding, edge) for edge in _bad(finding)]
        if not excuses or not all(excuses):
            return False
        for parcel, name, excuse in filter(None, excuses):
            names, sources = self._excused.setdefault(
                (finding.probe, parcel, excuse.why, excuse.gap), ([], [])
            )
            names.append(name)
            sources.extend(excuse.sources)
        return True

    def _excuse(self, finding: Finding, edge: Evidence) -> tuple[str, str, Excuse] | None:
        added, source, name = self._stage.transaction.added, edge.source or "", edge.name or ""
        if (parcel := added.get(source)) is None or not name:
            return None
        elf = self._stage.after.linker.readable(source)
        if edge.kind != "binding" and edge.target is None:
            reason = self._dependencies.may_supply_library(parcel, elf, name)
        elif finding.probe in ("fenv", "fpmode") or edge.target in added or elf is None:
            reason = None
        else:
            reason = self._dependencies.may_supply_symbol(parcel, elf)
        return (str(parcel), os.path.basename(name), reason) if reason else None


def _bad(finding: Finding) -> list[Evidence]:
    return [edge for edge in finding.evidence if edge.bad and edge.source]
