"""The report as one HTML file, with no script and nothing to fetch, in light and dark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from .. import phrases
from ..records import Cell, Experiment, Finding, Remedy, Report, Table
from ..sections import closing_tables, opening_tables
from ..status import is_clean, summary
from . import Style, details
from .html_graph import load_graph
from .html_tags import Markup, tag
from .rerun import command_line

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_RESULT_CLASSES = {"✓": "good", "✗": "bad", "–": "dim"}
# Entries of a list that are shown before the rest is folded away.
_FEW = 6


def render(report: Report, style: Style) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"envaudit: {summary(report)}"),
        tag("style", Markup(Path(__file__).with_name("html.css").read_text(encoding="utf-8"))),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *_body(report, style)), lang='en')}\n"


def _body(report: Report, style: Style) -> Iterator[Markup]:
    yield _header(report)
    yield from map(_table, opening_tables(report))
    shown = [finding for finding in report.findings if style.verbose or finding.verdict != "cleared"]
    if len(shown) > 2:
        links = (tag("a", _badge(f), f.title, href=f"#finding-{n}") for n, f in enumerate(shown))
        yield tag("nav", *links, aria_label="Findings")
    for number, finding in enumerate(shown):
        yield _finding(finding, number, unfolded=style.verbose or finding.severity != "info")
    yield from map(_table, closing_tables(report))
    yield from _coverage(report, [finding for finding in report.findings if finding not in shown])
    if (stack := details.stack_table(report)).rows:
        yield _table(stack)
    if line := command_line(report, [finding for finding in shown if finding.severity != "info"]):
        yield tag("section", tag("h2", "To reproduce"), tag("pre", line, class_="command"))


def _header(report: Report) -> Markup:
    faults = {finding.severity for finding in report.findings if finding.is_fault}
    tone = "error" if "error" in faults else "warning" if faults else "good" if is_clean(report) else "info"
    where = " · ".join(filter(None, [details.origin(report), report.host.name, report.created]))
    notes = (tag("p", note, class_="note") for note in report.notes)
    return tag("header", tag("h1", summary(report)), tag("p", where, class_="dim"), *notes, class_=tone)


def _tone(finding: Finding) -> str:
    return "info" if finding.waiver else "good" if finding.verdict == "cleared" else finding.severity


def _badge(finding: Finding) -> Markup:
    return tag("span", details.status(finding), class_=f"badge {_tone(finding)}")


def _finding(finding: Finding, number: int, *, unfolded: bool) -> Markup:
    files = [
        tag("span", tag("code", c.path), " ", tag("span", phrases.culprit_owner(c), class_="dim"))
        for c in finding.culprits
    ]
    facts: dict[str, Sequence[str]] = {
        **{label: [text] for label, text in details.explanation(finding)},
        "Seen": [evidence.text for evidence in finding.evidence],
        "Files": files,
        "Fix": [_remedy(remedy) for remedy in finding.remedies],
        "Key": [tag("code", finding.key)],
    }
    return tag(
        "details",
        tag("summary", _badge(finding), tag("h2", finding.title)),
        _experiments(finding.experiments),
        load_graph(finding.evidence),
        _definitions(facts),
        id=f"finding-{number}",
        class_=f"finding {_tone(finding)}",
        open="" if unfolded else None,
    )


def _remedy(remedy: Remedy) -> Markup:
    state = tag("span", "✓ tested", class_="good") if remedy.tested else tag("span", "untested", class_="dim")
    return tag("span", state, " ", details.remedy_line(remedy))


def _experiments(experiments: Sequence[Experiment]) -> Markup:
    rows = []
    for experiment in experiments:
        mark = phrases.experiment_mark(experiment)
        result = tag("span", f"{mark} {phrases.experiment_result(experiment)}", class_=_RESULT_CLASSES[mark])
        frames = experiment.crash.frames if experiment.crash else ()
        trace = _folded(
            "Backtrace", [f"#{n:<2} {phrases.frame_line(frame)}" for n, frame in enumerate(frames)]
        )
        output = _folded("Output", experiment.output.splitlines())
        role = tag("td", experiment.role, class_="dim")
        rows.append(tag("tr", role, tag("td", experiment.label), tag("td", result, trace, output)))
    return tag("div", tag("table", *rows), class_="scroll proof") if rows else Markup()


def _folded(title: str, lines: Sequence[str]) -> Markup:
    if not lines:
        return Markup()
    parts = (part for line in lines for part in (line, Markup("\n")))
    return tag("details", tag("summary", title), tag("pre", *parts))


def _definitions(groups: Mapping[str, Sequence[str]]) -> Markup:
    entries = []
    for label, lines in groups.items():
        if lines:
            shown = [tag("p", line) for line in lines]
            if len(shown) > _FEW + 1:
                shown[_FEW:] = [tag("details", tag("summary", f"{len(shown) - _FEW} more"), *shown[_FEW:])]
            entries += [tag("dt", label), tag("dd", *shown)]
    return tag("dl", *entries)


def _table(table: Table) -> Markup:
    head = tag("tr", *(tag("th", name, scope="col") for name in table.columns)) if any(table.columns) else ""
    rows = (tag("tr", *map(_cell, row)) for row in table.rows)
    grid = tag("div", tag("table", head, *rows), class_="scroll grid") if table.rows else ""
    return tag("section", tag("h2", table.title), grid, table.note and tag("p", table.note, class_="dim"))


def _cell(cell: Cell) -> Markup:
    content = tag("code", cell.text) if cell.code else cell.text
    return tag("td", content, class_=None if cell.mark == "none" else cell.mark)


def _coverage(report: Report, cleared: Iterable[Finding]) -> Iterator[Markup]:
    sections = {
        "Probes that failed": {failure.probe: [failure.message] for failure in report.failures},
        "Checked": phrases.checked(report, cleared),
        "Not checked": phrases.not_checked(report),
    }
    for title, groups in sections.items():
        if groups:
            yield tag("section", tag("h2", title), _definitions(groups))
