"""What several formats say alike about a finding and about the stack."""

from __future__ import annotations

from .. import phrases
from ..records import Cell, Finding, Item, Remedy, Report, Table
from ..words import printable


def status(finding: Finding) -> str:
    return f"{finding.severity} · {finding.verdict}{' · waived' if finding.waiver else ''}"


def explanation(finding: Finding) -> list[tuple[str, str]]:
    """The sentences that a finding has, each under its label."""
    target = None if finding.target == "/" else finding.target
    texts = [target, finding.cause, finding.caveat, phrases.waiver_line(finding)]
    return [(label, text) for label, text in zip(("In", "Why", "But", "Waiver"), texts, strict=True) if text]


def remedy_line(remedy: Remedy) -> str:
    cost = phrases.remedy_cost(remedy)
    return f"{remedy.summary} ({cost})" if cost else remedy.summary


def plain_text(finding: Finding) -> str:
    """All that follows a finding's title, as harmless lines."""
    lines = []
    for experiment in finding.experiments:
        lines.append(
            f"{experiment.role.title()}: {experiment.label}: {phrases.experiment_result(experiment)}"
        )
        frames = phrases.backtrace(experiment.crash)
        lines += [f"  #{number} {frame}" for number, frame in enumerate(frames)]
    lines += [f"{label}: {text}" for label, text in explanation(finding)]
    lines += [f"Seen: {evidence.text}" for evidence in finding.evidence]
    lines += [f"File: {culprit.path} ({phrases.culprit_owner(culprit)})" for culprit in finding.culprits]
    lines += [f"Fix ({'tested' if r.tested else 'untested'}): {remedy_line(r)}" for r in finding.remedies]
    return "\n".join(map(printable, lines))


def origin(report: Report) -> str:
    """Such as "envaudit 0.1.0 scan · Fedora Linux 43 · Linux 6.17.1 · x86_64"."""
    host = report.host
    parts = [f"envaudit {report.version} {report.command}", host.distribution]
    return " · ".join(filter(None, [*parts, host.kernel and f"Linux {host.kernel}", host.architecture]))


def stack_table(report: Report) -> Table:
    """The devices, drivers and libraries that were seen, each once. Of each kind, the culprits come first."""
    order = ("device", "driver", "library")
    blamed = {c.path for finding in report.findings if finding.is_fault for c in finding.culprits}
    items: dict[object, Item] = {}
    for item in report.inventory:
        # Probes that list one file differ in what they know of it.
        key = item.path if item.kind == "library" and item.path else item
        if item.kind in order and (key not in items or (item.version and not items[key].version)):
            items[key] = item
    ranked = sorted(items.values(), key=lambda item: (order.index(item.kind), item.path not in blamed))
    rows = dict.fromkeys(tuple(map(Cell, _stack_row(item))) for item in ranked)
    return Table("stack", "Stack", ("Kind", "Name", "Version", "Package", "State"), tuple(rows))


def _stack_row(item: Item) -> tuple[str, ...]:
    package = f"{item.package.name} {item.package.version}" if item.package else ""
    # With no package to name it, a library is known by its file.
    return item.kind, item.name, item.version or "", package or item.path or "", item.state
