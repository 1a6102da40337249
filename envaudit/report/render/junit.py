"""The report as JUnit XML: a suite for each probe, and a test case for each result.

It follows the schema of Jenkins's xUnit plugin. A blocked check, or a probe that failed, is an error.
"""

from __future__ import annotations

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..records import Finding, Report, Table
from ..sections import all_tables
from ..status import blockers, failing, summary
from ..words import printable
from . import Style, details


def render(report: Report, style: Style) -> str:
    suites: dict[str, list[Element]] = {}
    for probe, case in _cases(report, style):
        case.set("classname", printable(f"envaudit.{probe}"))
        suites.setdefault(probe, []).append(case)
    top = Element("testsuites", name=printable(f"envaudit {report.command}"), time=f"{report.seconds:.3f}")
    for probe, cases in suites.items():
        suite = SubElement(top, "testsuite", {"name": printable(probe), **_counts(cases)})
        suite.set("skipped", str(_count(cases, "skipped")))
        suite.extend(cases)
    top.attrib.update(_counts(top.findall("*/testcase")))
    indent(top)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(top, encoding="unicode")}\n'


def _cases(report: Report, style: Style) -> Iterator[tuple[str, Element]]:
    failed = {finding.key for finding in failing(report, style.fail_on)}
    if run := report.run:
        outcome = "failure" if run.status else ""
        case = _case("the command", outcome, f"The command {run.summary}", printable(run.conclusion))
        yield report.command, case
    for gap in blockers(report):
        name = _about(f"could not be checked: {gap.reason}", gap.target)
        yield gap.probe, _case(name, "error", summary(report))
    for host in report.fleet.failed if report.fleet else ():
        yield report.command, _case(f"a report from {host.host}", "error", host.reason)
    for finding in report.findings:
        yield finding.probe, _finding(finding, finding.key in failed)
    for done in report.checked:
        yield done.probe, _case(_about(done.summary, done.target))
    for gap in (gap for gap in report.not_checked if gap.kind != "blocked"):
        yield gap.probe, _case(_about(f"not checked: {gap.reason}", gap.target), "skipped", gap.reason)
    for failure in report.failures:
        traceback = "\n".join(map(printable, failure.traceback.splitlines()))
        yield failure.probe, _case("the probe ran", "error", failure.message, traceback)
    for table in all_tables(report):
        yield report.command, _case(table.title, "system-out", text=_table(table))
    for note in report.notes:
        yield report.command, _case(f"note: {note}")


def _finding(finding: Finding, failed: bool) -> Element:
    """A finding's test case. One that is waived or unsettled is skipped: it neither passed nor failed."""
    text = f"{printable(finding.title)}\n{details.status(finding)}\n{details.plain_text(finding)}"
    if failed:
        case = _case(finding.key, "failure", finding.title, text)
        case[0].set("type", printable(finding.id))
        return case
    if finding.waiver:
        return _case(finding.key, "skipped", f"waived: {finding.waiver.reason}", text)
    if finding.verdict == "suspected":
        return _case(finding.key, "skipped", f"suspected: {finding.title}", text)
    return _case(finding.key, "system-out", text=text)


def _case(name: str, child: str = "", message: str = "", text: str = "") -> Element:
    case = Element("testcase", name=printable(name))
    if child:
        SubElement(case, child, {"message": printable(message)} if message else {}).text = text
    return case


def _about(text: str, target: str | None) -> str:
    return f"{text} [{target}]" if target and target not in text else text


def _table(table: Table) -> str:
    rows = [table.columns, *([cell.text for cell in row] for row in table.rows), [table.note]]
    return "\n".join(" | ".join(map(printable, row)) for row in rows if any(row))


def _counts(cases: list[Element]) -> dict[str, str]:
    numbers = {"tests": len(cases), "failures": _count(cases, "failure"), "errors": _count(cases, "error")}
    return {name: str(number) for name, number in numbers.items()}


def _count(cases: list[Element], child: str) -> int:
    return sum(case.find(child) is not None for case in cases)
