"""From what the probes yielded to a report."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ..elf import ElfError
from ..host.installer import installer_among
from ..host.machine import describe
from ..report.records import (
    Change,
    Checked,
    Culprit,
    Finding,
    Item,
    NotChecked,
    Package,
    ProbeFailure,
    Report,
    Scope,
    Table,
)
from ..report.stamp import new_report
from ..report.status import CANARIES, TARGETS, blockers
from ..report.words import listed
from .cause.diagnosis import Diagnosis
from .cause.layers import with_deleting_layer
from .context import Audit
from .merge import merge, merge_by_cure
from .probe import Result
from .symptoms import explained

T = TypeVar("T")


def assemble(
    audit: Audit,
    results: Sequence[Result | Diagnosis | ProbeFailure],
    probes: Sequence[str],
    general: Collection[str] = (),
    symptoms: Collection[str] = (),
) -> Report:
    findings = merge(merge_by_cure(audit.lab, _of(Diagnosis, results), general, symptoms), general)
    findings = merge(explained(audit, findings, symptoms), general) if symptoms else findings
    findings = [with_deleting_layer(audit.root, finding) for finding in findings]
    items = {(item.probe, item.kind, item.name, item.target): item for item in _of(Item, results)}.values()
    paths = [culprit.path for finding in findings for culprit in finding.culprits]
    paths += [item.path for item in items if item.path]
    owners = audit.owners.of(list(dict.fromkeys(map(audit.root.realpath, paths))))
    report = replace(
        new_report("scan"),
        findings=tuple(_with_packages(finding, audit, owners) for finding in findings),
        not_checked=tuple(
            dict.fromkeys([*audit.passed_over, *_of(NotChecked, results), *_blocked(audit, results)])
        ),
        checked=tuple(dict.fromkeys([*_of(Checked, results), *_implied(audit, results, probes)])),
        failures=tuple(_of(ProbeFailure, results)),
        tables=tuple(dict.fromkeys(_of(Table, results))),
        inventory=tuple(_completed(item, audit, owners) for item in items),
        host=describe(audit.root, audit.env),
        scope=scope_of(audit, probes),
    )
    return replace(report, not_checked=(*_without_loader(audit, report), *report.not_checked))


def _of(kind: type[T], results: Iterable[object]) -> list[T]:
    return [result for result in results if isinstance(result, kind)]


def _implied(audit: Audit, results: Sequence[object], probes: Sequence[str]) -> Iterator[Checked]:
    """An entry for each probe and target of which the probe listed nothing as checked or as not checked."""
    names = dict.fromkeys(target.name for target in audit.targets)
    listings = [each for each in results if isinstance(each, Checked | NotChecked)]
    said = {(each.probe, each.target) for each in listings}
    found = {(each.finding.probe, each.finding.target) for each in _of(Diagnosis, results)}
    # Where the host is no target, a gap that names none holds for all of them.
    excused = {gap.probe for gap in _of(NotChecked, results) if gap.target is None and None not in names}
    excused |= {failure.probe for failure in _of(ProbeFailure, results)}
    unusable = {gap.target for gap in audit.passed_over if gap.kind == "blocked"}
    for probe, name in itertools.product(probes, names):
        if (probe, name) in said or probe in excused or name in unusable:
            continue
        relevant = (probe, name) in found
        summary = "see its findings" if relevant else "it has nothing to examine here"
        yield Checked(probe, summary, name, relevant=relevant, implied=True)


def _blocked(audit: Audit, results: Sequence[object]) -> list[NotChecked]:
    """The gaps for needed canaries that were kept from running, unless a probe has listed such a gap.

    The lab knows of them whatever a probe makes of the outcome, so no probe can pass over one.
    """
    if any(gap.kind == "blocked" for gap in _of(NotChecked, results)):
        return []
    return [
        NotChecked(
            CANARIES, f"{listed(filter(None, labels), 2) or 'a canary'} not run: {reason}", kind="blocked"
        )
        for reason, labels in audit.lab.blocked.items()
    ]


def _without_loader(audit: Audit, report: Report) -> list[NotChecked]:
    """The one obstacle behind the gaps of all probes, where a root's lack of a loader has stopped them."""
    is_explained = any(gap.kind == "blocked" for gap in report.not_checked)
    if report.stated or report.findings or is_explained or not blockers(report):
        return []
    plain = (target.scenario for target in audit.targets if target.scenario.executable is None)
    reasons = dict.fromkeys(audit.linker.load(scenario).unmodelled for scenario in plain)
    return [NotChecked(TARGETS, reason, kind="blocked") for reason in reasons if reason]


def _with_packages(finding: Finding, audit: Audit, owners: Mapping[str, Package | None]) -> Finding:
    known = {audit.root.realpath(culprit.path): culprit.package for culprit in finding.culprits}
    culprits = tuple(Culprit(path, package or owners.get(path)) for path, package in known.items())
    remedies = (
        replace(remedy, changes=tuple(_with_command(audit, change, culprits) for change in remedy.changes))
        for remedy in finding.remedies
    )
    return replace(finding, culprits=culprits, remedies=tuple(remedies))


def _with_command(audit: Audit, change: Change, culprits: Sequence[Culprit]) -> Change:
    """The change, with its command if it is one to a package in the environment of a culprit."""
    action, _, what = change.kind.partition("-")
    installer = (
        installer_among(audit.root, culprits, change.value, change.subject) if what == "package" else None
    )
    return replace(change, command=installer.command(action, change.subject)) if installer else change


def _completed(item: Item, audit: Audit, owners: Mapping[str, Package | None]) -> Item:
    if item.path is None:
        return item
    path = audit.root.realpath(item.path)
    build_id = item.build_id
    if build_id is None:
        # An item's path may be a manifest or a device node.
        with contextlib.suppress(ElfError):
            build_id = audit.linker.elf(path).build_id
    return replace(item, path=path, build_id=build_id, package=item.package or owners.get(path))


def scope_of(audit: Audit, probes: Sequence[str]) -> Scope:
    options = audit.options
    return Scope(
        targets=tuple(dict.fromkeys(target.name for target in audit.targets if target.name)),
        probes=tuple(probes),
        root=audit.root.name,
        host=options.host and os.path.abspath(options.host),
        pid=options.pid,
        unit=options.unit,
        jupyter=options.jupyter,
        all=options.all,
        static=options.static,
        no_gpu=options.no_gpu,
        thorough=options.thorough,
        execute=options.execute,
        with_host=any(target.kind == "host" for target in audit.targets),
    )
