"""What a person reads first, and what is folded away. Text, Markdown and HTML all follow it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Literal, NamedTuple

from ...lazy import dataclass
from .. import phrases
from ..commands import named_targets, remedy_command
from ..fix import fix_tables
from ..records import Finding, Remedy, Report, Table
from ..records.finding import CHANGE_NOTE
from ..sections import command_tables, comparison_tables, fleet_tables, triage_tables
from ..status import UNFINISHED, blockers, is_clean, obstacles, unfinished
from ..words import counted, listed
from . import Style, details

MOST_FIXES = 3
_MOST_FRAMES, _LONGEST_LABEL = 8, 44
_FOLDER_OF_A_LIBRARY = re.compile(r"(?<![^\s(])/(?:[^\s/:]+/)+(?=[^\s/]+\.so\b)")
Tone = Literal["error", "warning", "good", "info"]


@dataclass(frozen=True, slots=True)
class Outline:
    """The parts that follow the verdict, in their order."""

    opening: list[Table]
    findings: list[Finding]
    closing: list[Table]
    folded_findings: list[Finding]
    folded_tables: list[Table]


def outline(report: Report, style: Style) -> Outline:
    # `run` and `triage` report only leads to one failure, so even a slight one is part of the answer.
    with_notes = style.unfolded or bool(report.run or report.triage)
    findings: list[Finding] = []
    folded_findings: list[Finding] = []
    for finding in report.findings:
        wanted = finding.verdict != "cleared" and (with_notes or finding.severity != "info")
        (findings if wanted or style.verbose else folded_findings).append(finding)
    opening = list(fleet_tables(report.fleet)) if report.fleet else []
    closing = [*triage_tables(report), *fix_tables(report, None if style.verbose else MOST_FIXES)]
    folded: list[Table] = []
    if report.comparison:
        # Beside new faults, each of which names its own cause, the list of all changes is only background.
        brief = bool(findings) and not style.unfolded
        closing += comparison_tables(report.comparison, brief=brief)
    else:
        (closing if style.unfolded else folded).extend(report.tables)
    if run := report.run:
        # A conclusion that only repeats a finding's title is left out. The verdict carries any doubt.
        repeated = any(finding.key in run.explained_by for finding in findings)
        facts, *others = command_tables(replace(run, conclusion="") if repeated else run)
        (closing if repeated else opening).append(facts)
        for table in others:
            if style.verbose:
                closing.append(table)
            elif table.id != "run.frames":
                folded.append(table)
            else:
                closing.append(shortened(table, _MOST_FRAMES))
    return Outline(opening, findings, closing, folded_findings, folded)


def shortened(table: Table, most: int) -> Table:
    if len(table.rows) <= most + 1:
        return table
    note = f"{len(table.rows) - most} more rows are shown with --verbose. {table.note}"
    return replace(table, rows=table.rows[:most], note=note.strip())


def tone(report: Report) -> Tone:
    faults = {finding.severity for finding in report.findings if finding.is_fault}
    failed = report.run and (report.run.status or report.run.crash)
    if "error" in faults or failed or (report.fix and report.fix.state == "rolled-back"):
        return "error"
    if faults or obstacles(report):
        return "warning"
    return "good" if is_clean(report) else "info"


def subject(report: Report) -> str:
    """What was examined, such as "/opt/app on Fedora Linux 43". Empty where the verdict says it."""
    if report.run or report.fleet or not report.scope.probes:
        return ""
    root = report.scope.root
    system = report.host.distribution if root == "/" else f"the root {root}"
    return " on ".join(filter(None, [listed(named_targets(report), 2), system]))


def explanation(report: Report, finding: Finding) -> list[tuple[str, str]]:
    """The finding's sentences under their labels, without a target that the verdict has named."""
    named = subject(report) and not report.scope.with_host and named_targets(report) == [finding.target]
    change = [("When", fact.text) for fact in finding.evidence if fact.name == CHANGE_NOTE]
    return [*details.explanation(replace(finding, target=None) if named else finding), *change]


def proof(finding: Finding) -> list[tuple[str, str]]:
    """A mark and a line for the first failure, one for the other failures, and for two runs that worked."""
    marked = [(phrases.experiment_mark(experiment), experiment) for experiment in finding.experiments]
    failed = [experiment for mark, experiment in marked if mark == "✗"]
    passed = [experiment for mark, experiment in marked if mark == "✓"]
    lines = []
    for experiment in [*failed[:1], *passed[:2]] or finding.experiments[:1]:
        label = experiment.label
        label = _without_folders(label) if len(label) > _LONGEST_LABEL else label
        result = _without_folders(phrases.experiment_result(experiment))
        lines.append((phrases.experiment_mark(experiment), f"{label}: {result}"))
    if others := list(dict.fromkeys(experiment.label for experiment in failed[1:])):
        more = f"; and {len(others) - 3} more" if others[3:] else ""
        lines.insert(1, ("✗", _without_folders(f"also {'; '.join(others[:3])}{more}")))
    return list(dict.fromkeys(lines))


def _without_folders(text: str) -> str:
    return _FOLDER_OF_A_LIBRARY.sub("", text)


def is_reproduced(finding: Finding) -> bool:
    """Whether a run failed. If none did, the evidence has to stand for the proof."""
    return any(phrases.experiment_mark(experiment) == "✗" for experiment in finding.experiments)


def seen(finding: Finding) -> list[str]:
    """The evidence, each line once, and the faulty edges first."""
    facts = (fact for fact in finding.evidence if fact.name != CHANGE_NOTE)
    return list(dict.fromkeys(fact.text for fact in sorted(facts, key=lambda fact: not fact.bad)))


class ShownFix(NamedTuple):
    state: Literal["✓ tested", "untested", "✗ harmful"]
    text: str
    command: str


def fixes(report: Report, finding: Finding, style: Style) -> list[ShownFix]:
    """The finding's remedies, each once and the best first. None where the tables of `fix` offer them."""
    if report.fix and any(offer.finding == finding.key for offer in report.fix.offers):
        return []
    numbered = enumerate(finding.remedies, 1)
    shown: list[ShownFix] = []
    said: set[object] = set()
    for number, remedy in sorted(numbered, key=lambda n: (n[1].objection == "breaks", not n[1].tested)):
        command = remedy_command(report, finding, number, style.only)
        changes = frozenset((change.kind, change.subject, change.value) for change in remedy.changes)
        marks = set(filter(None, [remedy.summary, changes, command]))
        if said & marks or _unsets_nothing(remedy, finding, report):
            continue
        said |= marks
        text = details.remedy_line(remedy).removesuffix(f": {command}")
        fix = ShownFix("✓ tested" if remedy.tested else "untested", text, command)
        shown.append(fix._replace(state="✗ harmful") if remedy.objection == "breaks" else fix)
    return shown


def _unsets_nothing(remedy: Remedy, finding: Finding, report: Report) -> bool:
    """Whether it only unsets variables that neither the user nor the finding's process is known to have."""
    known = {*report.host.variables, *(fact.name for fact in finding.evidence)}
    known.update(name for run in finding.experiments if run.recipe for name in run.recipe.variables)
    idle = [change.kind == "unset-variable" and change.subject not in known for change in remedy.changes]
    return bool(idle) and all(idle) and not remedy.tested


def what_works(report: Report) -> dict[str, list[str]]:
    """The devices that were found and what each probe checked, for a report with no error and no warning."""
    if report.command not in ("scan", "check") or report.fleet or not is_clean(report):
        return {}
    relevant = [done for done in report.checked if done.relevant] or report.checked
    groups: dict[str, list[str]] = {}
    probes = {done.probe for done in relevant}
    if devices := [item.name for item in report.inventory if item.kind == "device" and item.probe in probes]:
        groups["devices"] = devices
    # What the user's own packages did comes first.
    for done in sorted(relevant, key=lambda done: not done.subject):
        text = done.summary.removeprefix(done.subject).lstrip(": ")
        groups.setdefault(done.subject or done.probe, []).append(_without_folders(text))
    return {name: list(dict.fromkeys(lines)) for name, lines in groups.items()}


def coverage(report: Report, parts: Outline) -> dict[str, dict[str, list[str]]]:
    """Under each heading that has any, the lines of each probe."""
    cleared = [finding for finding in parts.folded_findings if finding.verdict == "cleared"]
    sections = {
        "Checked": phrases.checked(report, cleared),
        "Not checked": phrases.not_checked(report),
        "Not relevant": phrases.not_relevant(report),
    }
    return {title: groups for title, groups in sections.items() if groups}


def hindrances(report: Report, style: Style, *, tracebacks: bool = False) -> dict[str, dict[str, list[str]]]:
    """The same for what kept the audit from being done, which is never folded away."""
    failures = {f.probe: f.traceback.splitlines() if tracebacks else [f.message] for f in report.failures}
    # The verdict gives the first obstacle. A gap of `run` itself means that it could not watch the command.
    untold = blockers(report) if len(obstacles(report)) > 1 else []
    untold += [gap for gap in report.not_checked if gap.probe == "run"]
    if report.command == "check":
        # A gate's log has to show what to mend or to waive.
        held_up = {gap.probe for gap in blockers(report)}
        untold += [gap for gap in report.not_checked if gap.probe in held_up]
    untold = [*unfinished(report), *(gap for gap in untold if gap.subject != UNFINISHED)]
    gaps = replace(report, not_checked=() if style.unfolded else tuple(untold))
    sections = {
        f"{counted(len(failures), 'probe')} failed, which is a defect to report": failures,
        "Could not be checked": phrases.not_checked(gaps),
    }
    return {title: groups for title, groups in sections.items() if groups}


def left_out(report: Report, parts: Outline) -> str:
    """What is folded away, such as "2 notes (llvm), 1 table and what was not checked (rocm)"."""
    notes = [finding.probe for finding in parts.folded_findings if finding.verdict != "cleared"]
    tables = [table for table in parts.folded_tables if table.id != "run.libraries"]
    gaps = dict.fromkeys(gap.probe for gap in report.not_checked)
    libraries = report.run.libraries if report.run else ()
    names = [
        f"{counted(len(notes), 'note')} ({', '.join(dict.fromkeys(notes))})" if notes else "",
        "all the evidence" if parts.findings else "",
        counted(len(libraries), "loaded library", "loaded libraries") if libraries else "",
        counted(len(tables), "table") if tables else "",
        f"what was not checked ({', '.join(gaps)})" if gaps else "",
    ]
    return listed(filter(None, names))
