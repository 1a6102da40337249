"""The report for a person at a terminal: what breaks, the proof, the cause, the fix."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from .. import phrases
from ..records import Experiment, Finding, Remedy, Report, Table
from ..sections import closing_tables, opening_tables
from ..status import is_clean, obstacles, summary
from ..words import counted, printable
from . import Style
from .details import explanation, status

_MARKS = {"error": ("✗", "bold red"), "warning": ("!", "bold yellow"), "info": ("i", "cyan")}
_RESULT_STYLES = {"✓": "green", "✗": "red", "–": "dim"}
_CELL_STYLES = {"good": "green", "bad": "red", "none": ""}
# How many entries of a list are shown without --verbose.
_FEW = 6
_LABEL_WIDTH = 44


def render(report: Report, style: Style) -> str:
    page = Page(style)
    if report.run or obstacles(report):
        page.line((summary(report) + ".", "bold"), wrap=False)
    for table in opening_tables(report):
        _table(page, table)
    shown = [finding for finding in report.findings if style.verbose or finding.verdict != "cleared"]
    for finding in shown:
        _finding(page, finding, style.verbose, report.command)
    for table in closing_tables(report):
        _table(page, table)
    _coverage(page, report, style.verbose)
    page.gap()
    for note in report.notes:
        page.line(note, lead=(("Note  ", "bold"),))
    page.gap()
    faulty = any(finding.is_fault for finding in report.findings)
    page.line((summary(report) + ".", "bold red" if faulty else "bold green" if is_clean(report) else "bold"))
    if not style.verbose and any(finding.severity == "info" for finding in report.findings):
        page.line(("--verbose shows every finding in full; `envaudit explain ID` describes a rule.", "dim"))
    return page.text()


def _finding(page: Page, finding: Finding, verbose: bool, command: str) -> None:
    mark, colour = _MARKS[finding.severity]
    page.gap()
    page.line(
        (finding.title, "bold"),
        "   ",
        (finding.id, "dim"),
        lead=((f"{mark} {status(finding)}", colour), "   "),
    )
    if finding.severity == "info" and not verbose:
        _in_brief(page, finding)
        return
    page.gap()
    _experiments(page, finding.experiments, verbose)
    page.gap()
    for label, text in explanation(finding):
        _field(page, label, [text])
    _field(page, "Seen", [evidence.text for evidence in finding.evidence], verbose)
    _field(page, "Files", [f"{c.path}  ({phrases.culprit_owner(c)})" for c in finding.culprits], verbose)
    _remedies(page, finding.remedies)
    # A packager who accepts a fault needs its key for the waiver.
    if verbose or (command == "check" and finding.is_fault):
        page.line(finding.key, lead=(_label("Key", 0),), wrap=False)
    if command == "scan" and finding.is_fault and any(r.tested and r.automatic for r in finding.remedies):
        _field(page, "Next", ["`envaudit fix` with the same arguments shows the exact changes"])


def _in_brief(page: Page, finding: Finding) -> None:
    """Write a note in a few lines, with one proof or else the cause. A healthy machine has several."""
    failed = [experiment for experiment in finding.experiments if experiment.failures]
    _experiments(page, failed[:1], verbose=False)
    for label, text in explanation(finding):
        if not (failed and label == "Why"):
            _field(page, label, [text])
    _remedies(page, [remedy for remedy in finding.remedies if remedy.tested or not failed][:1])


def _experiments(page: Page, experiments: Sequence[Experiment], verbose: bool) -> None:
    width = min(max((len(experiment.label) for experiment in experiments), default=0), _LABEL_WIDTH)
    for experiment in experiments:
        mark = phrases.experiment_mark(experiment)
        lead = (f"    {experiment.label:<{width}}   ", (mark + " ", _RESULT_STYLES[mark]))
        page.line(phrases.experiment_result(experiment), lead=lead)
        if verbose:
            for number, frame in enumerate(phrases.backtrace(experiment.crash)):
                page.line((frame, "dim"), lead=(f"        #{number:<2} ",))
            for line in experiment.output.splitlines():
                page.line((line, "dim"), lead=("        | ",))


def _remedies(page: Page, remedies: Sequence[Remedy]) -> None:
    for number, remedy in enumerate(remedies):
        state: Span = ("✓ tested  ", "green") if remedy.tested else ("untested  ", "dim")
        if remedy.objection == "breaks":
            state = ("✗ harmful ", "red")
        cost = phrases.remedy_cost(remedy)
        page.line(remedy.summary, (f" ({cost})" if cost else "", "dim"), lead=(_label("Fix", number), state))


def _label(name: str, line: int) -> Span:
    return f"  {name if line == 0 else '':<7}", "bold"


def _field(page: Page, name: str, lines: Sequence[str], verbose: bool = True) -> None:
    for number, line in enumerate(_few(list(filter(None, lines)), verbose)):
        page.line(line, lead=(_label(name, number),))


def _few(lines: Sequence[str], verbose: bool) -> Sequence[str]:
    if verbose or len(lines) <= _FEW + 1:
        return lines
    return [*lines[:_FEW], f"and {len(lines) - _FEW} more (--verbose lists them)"]


def _table(page: Page, table: Table) -> None:
    grid = [[(name, "bold") for name in table.columns]] if any(table.columns) else []
    grid += [[(cell.text, _CELL_STYLES[cell.mark]) for cell in row] for row in table.rows]
    widths: dict[int, int] = {}
    for row in grid:
        for column, (text, _) in enumerate(row):
            widths[column] = max(widths.get(column, 0), cell_len(printable(text)))
    page.gap()
    page.line((table.title, "bold"))
    copied = {cell.text for row in table.rows for cell in row if cell.code}
    for row in filter(None, grid):
        padded = [
            (text + " " * (widths[n] + 2 - cell_len(printable(text))), s) for n, (text, s) in enumerate(row)
        ]
        page.line(row[-1], lead=("  ", *padded[:-1]), wrap=row[-1][0] not in copied)
    if table.note:
        page.line((table.note, "dim"), lead=("  ",))


def _coverage(page: Page, report: Report, verbose: bool) -> None:
    checked = phrases.checked(report, (f for f in report.findings if f.verdict == "cleared" and not verbose))
    gaps = phrases.not_checked(report)
    failures = {f.probe: f.traceback.splitlines() if verbose else [f.message] for f in report.failures}
    _groups(page, "Checked", checked, verbose)
    _groups(page, "Not checked", gaps, verbose)
    _groups(page, f"{counted(len(failures), 'probe')} failed, which is a defect to report", failures, verbose)


def _groups(page: Page, title: str, groups: Mapping[str, Sequence[str]], verbose: bool) -> None:
    if groups:
        page.gap()
        page.line((title, "bold"))
    for probe, lines in groups.items():
        for number, line in enumerate(_few(lines, verbose)):
            page.line(line, lead=((f"  {probe if number == 0 else '':<8} ", "cyan"),))


# Lines of styled text for a terminal or a pipe. All text passes through `printable` here.

Span = str | tuple[str, str]
"""Text, or text and its Rich style. Never markup."""
_NARROWEST = 30


class Page:
    def __init__(self, style: Style) -> None:
        self._width = style.width
        self._buffer = io.StringIO()
        self._console = Console(
            file=self._buffer,
            force_terminal=style.colour,
            color_system="standard" if style.colour else None,
            no_color=not style.colour,
            soft_wrap=True,
        )
        self._after_gap = True

    def line(self, *body: Span, lead: tuple[Span, ...] = (), wrap: bool = True) -> None:
        """Write a line. When it wraps, the body stays clear of the lead."""
        head, text = _text(lead), _text(body)
        room = max(self._width - head.cell_len, _NARROWEST) if self._width and wrap else None
        for part in text.wrap(self._console, room) if room else [text]:
            whole = head + part
            whole.rstrip()
            self._console.print(whole)
            head = Text(" " * head.cell_len)
        self._after_gap = False

    def gap(self) -> None:
        if not self._after_gap:
            self._console.print()
        self._after_gap = True

    def text(self) -> str:
        return self._buffer.getvalue()


def _text(spans: tuple[Span, ...]) -> Text:
    pairs = [(span, "") if isinstance(span, str) else span for span in spans]
    return Text.assemble(*((printable(text), style) for text, style in pairs))
