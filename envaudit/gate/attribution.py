"""Which of the probes' findings in the overlay the new packages have caused."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence

from ..host.packages import Owners
from ..report.records import Evidence, Finding, GapKind, NotChecked
from ..report.words import listed
from .dependencies import Dependencies, PossibleSource
from .regressions import Regression, broken_consumers
from .staging import Stage

INSTALLED = "installed files"
"""The name of the target that holds the files which the packages break."""
_NAMED = 8
_MANIFESTS = (".icd", ".json")


def unavoidable(
    stage: Stage, dependencies: Dependencies, found: Sequence[Regression]
) -> tuple[list[Regression], list[NotChecked]]:
    """The regressions that remain, and a gap for each package that the same transaction would upgrade."""
    owners = Owners(stage.before.root).of({each.requester for each in found})
    reasons = {
        old.as_owner: reason
        for olds in stage.transaction.installed.values()
        for old in olds
        if old.as_owner in owners.values() and (reason := dependencies.must_move_too(old))
    }
    gaps = [
        NotChecked(
            "linkage", f"{package.name} has to change too, since {reason}: give its new version as well"
        )
        for package, reason in reasons.items()
        if package
    ]
    return [each for each in found if owners[each.requester] not in reasons], gaps


class Attribution:
    def __init__(self, stage: Stage, dependencies: Dependencies, regressions: Sequence[Regression]) -> None:
        self._stage, self._dependencies = stage, dependencies
        self._by_library: dict[str, list[Regression]] = {}
        self._libraries: dict[tuple[str | None, str | None], str] = {}
        for each in regressions:
            self._by_library.setdefault(each.library, []).append(each)
            self._libraries[each.requester, each.failure.name] = each.library
        self._deferred: dict[tuple[str, str, str, GapKind], tuple[list[str], list[str]]] = {}

    def results(
        self, findings: Iterable[Finding], earlier: Iterable[Finding]
    ) -> Iterator[Finding | NotChecked]:
        """The findings that the packages cause, and gaps for those that a dependency may mend.

        `earlier` are the findings in the root as it is now.
        """
        old = {finding.key: finding for finding in earlier if finding.verdict != "cleared"}
        unreported = dict(self._by_library)
        # A confirmed one comes first, and so is the one that speaks for its library.
        for finding in sorted(findings, key=lambda finding: finding.verdict != "confirmed"):
            libraries = [self._libraries.get((edge.source, edge.name)) for edge in _bad(finding)]
            if not any(libraries):
                if self._is_new(finding, old.get(finding.key)) and not self._is_deferred(finding):
                    yield finding
            elif group := [each for name in libraries if name for each in unreported.pop(name, ())]:
                yield broken_consumers(group, finding)
        yield from map(broken_consumers, unreported.values())
        for (probe, package, why, kind), lists in self._deferred.items():
            names, sources = (listed(dict.fromkeys(each), _NAMED) for each in lists)
            yield NotChecked(probe, f"{names} may come from {sources} ({why})", package, kind)

    def _is_new(self, finding: Finding, old: Finding | None) -> bool:
        """Whether the packages bring it. A fault in their own files counts even if the old ones had it."""
        added = self._stage.transaction.added
        own = [culprit.path for culprit in finding.culprits if culprit.path in added]
        if any(edge.source in added for edge in _bad(finding)) or any(p.endswith(_MANIFESTS) for p in own):
            return True
        if finding.target == INSTALLED:
            return False
        if finding.verdict == "cleared":
            return bool(own)
        return old is None or (finding.is_fault and not old.is_fault)

    def _is_deferred(self, finding: Finding) -> bool:
        """Whether a dependency may mend every part of it. If so, it is recorded for a gap."""
        possible_sources = [self._possible_source(finding, edge) for edge in _bad(finding)]
        if not possible_sources or not all(possible_sources):
            return False
        for package, name, possible in filter(None, possible_sources):
            names, sources = self._deferred.setdefault(
                (finding.probe, package, possible.why, possible.gap), ([], [])
            )
            names.append(name)
            sources.extend(possible.sources)
        return True

    def _possible_source(self, finding: Finding, edge: Evidence) -> tuple[str, str, PossibleSource] | None:
        added, source, name = self._stage.transaction.added, edge.source or "", edge.name or ""
        if (package := added.get(source)) is None or not name:
            return None
        elf = self._stage.after.linker.readable(source)
        if edge.kind != "binding" and edge.target is None:
            reason = self._dependencies.may_supply_library(package, elf, name)
        elif finding.probe in ("fenv", "fpmode") or edge.target in added or elf is None:
            reason = None
        else:
            reason = self._dependencies.may_supply_symbol(package, elf)
        return (str(package), os.path.basename(name), reason) if reason else None


def _bad(finding: Finding) -> list[Evidence]:
    return [edge for edge in finding.evidence if edge.bad and edge.source]
