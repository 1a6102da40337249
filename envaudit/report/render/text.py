"""The report for a person at a terminal: the verdict, then each cause with its proof and its fixes."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence

from .. import phrases
from ..commands import fix_command
from ..records import Experiment, Finding, Report, Table
from ..status import summary
from ..words import printable
from . import Style, details, outline
from .page import NARROWEST, Page, Span, width_of

_MARKS = {
    "error": ("✗", "bold red"),
    "warning": ("!", "bold yellow"),
    "info": ("i", "bold cyan"),
    "good": ("✓", "bold green"),
}
_RESULT_STYLES = {"✓": "green", "✗": "red"}
_CELL_STYLES = {"good": "green", "bad": "red", "none": ""}
# How many entries of a list are shown without --verbose: in a finding, and of a probe's coverage.
_FEWEST, _FEW = 3, 6
# The lines for what works, which keep a healthy report within 20, and the width that a pipe is laid out for.
_OVERVIEW_LINES, _PIPE_WIDTH = 15, 110
_INDENT, _NAME_WIDTH = " " * 9, 8
_BETWEEN_SENTENCES = re.compile(r"(?<=[\w)]\.) ")


def render(report: Report, style: Style) -> str:
    page, parts = Page(style), outline.outline(report, style)
    mark, colour = _MARKS[outline.tone(report)]
    subject = outline.subject(report)
    page.line((f"{mark} {summary(report)}", colour), (subject and f" · {subject}", "dim"), wrap=False)
    for table in parts.opening:
        _table(page, table)
    for finding in parts.findings:
        _finding(page, report, finding, style)
    for table in parts.closing:
        _table(page, table)
    sections = outline.hindrances(report, style, tracebacks=style.verbose)
    if style.unfolded:
        sections |= outline.coverage(report, parts)
    else:
        _overview(page, report, style.width or _PIPE_WIDTH)
    for title, groups in sections.items():
        _groups(page, title, groups, style.verbose)
    page.gap()
    for note in report.notes:
        page.line(note, lead=(("Note  ", "bold"),))
    if not style.unfolded and (rest := outline.left_out(report, parts)):
        page.line((f"--verbose shows {rest}.", "dim"))
    return page.text().rstrip("\n") + "\n"


def _overview(page: Page, report: Report, width: int) -> None:
    """Write what works, in a line or a few for each probe."""
    works = outline.what_works(report)
    column = max([_NAME_WIDTH, *map(len, works)])
    indent = " " * len(f"  {'':<{column}} ✓ ")
    room = max(width - len(indent), NARROWEST)
    rows = {name: _packed(texts, room) for name, texts in works.items()}
    on_devices = {item.probe for item in report.inventory if item.kind == "device"}
    while sum(map(len, rows.values())) > max(_OVERVIEW_LINES - len(report.notes), len(rows)):
        # What ran on a device is the last to be cut.
        name = max(rows, key=lambda name: (len(rows[name]) > 1, name not in on_devices, len(rows[name])))
        longest = rows[name]
        longest[-2:] = [f"{longest[-2]} ..."]
    noted = {finding.probe for finding in report.findings if finding.verdict != "cleared"}
    page.gap()
    for name, (first, *others) in rows.items():
        mark = (" ", "") if name == "devices" else _MARKS["info" if name in noted else "good"]
        page.line(first, lead=((f"  {name:<{column}} ", "cyan"), mark, " "))
        for line in others:
            page.line(line, lead=(indent,))


def _packed(texts: Sequence[str], width: int) -> list[str]:
    """The texts in lines that leave room for closing dots. A text is broken only if it is too long alone."""
    width -= len(" ...")
    lines: list[str] = []
    for text in map(printable, texts):
        if lines and len(f"{lines[-1]}; {text}") <= width:
            lines[-1] += f"; {text}"
        else:
            lines += textwrap.wrap(text, width, break_on_hyphens=False) or [""]
    return lines


def _finding(page: Page, report: Report, finding: Finding, style: Style) -> None:
    mark, colour = _MARKS[finding.severity]
    status = f"{mark} {details.status(finding)}"
    most = None if style.verbose else _FEWEST
    if finding.waiver:
        status, colour = f"{_MARKS['info'][0]} {details.status(finding)}", "dim"
    page.gap()
    if len(f"{status}   {finding.title}   {finding.id}") <= (style.width or _PIPE_WIDTH):
        page.line((finding.title, "bold"), "   ", (finding.id, "dim"), lead=((status, colour), "   "))
    else:
        page.line((finding.id, "dim"), lead=((status, colour), "   "))
        page.line((finding.title, "bold"), lead=("  ",))
    if finding.waiver and not style.verbose:
        _field(page, "Waiver", [phrases.waiver_line(finding)])
        return
    for label, text in outline.explanation(report, finding):
        # A pipe is not wrapped, so each sentence gets a line.
        _field(page, label, _BETWEEN_SENTENCES.split(text) if label == "Why" and not style.width else [text])
    if style.verbose:
        _experiments(page, finding.experiments)
    else:
        for number, (sign, line) in enumerate(outline.proof(finding)):
            page.line(line, lead=(_label("Proof", number), _signed(sign), " "))
    if style.verbose or not outline.is_reproduced(finding):
        _field(page, "Seen", outline.seen(finding), most)
    fixes = outline.fixes(report, finding, style)
    for number, fix in enumerate(fixes if style.verbose else fixes[: outline.MOST_FIXES]):
        page.line(fix.text, lead=(_label("Fix", number), _signed(f"{fix.state:<10}")))
        if fix.command:
            page.line((fix.command, "cyan"), lead=(_INDENT, "    "), wrap=False)
    if line := fix_command(report, finding):
        page.line((line, "cyan"), lead=(_label("Apply", 0),), wrap=False)
    _field(page, "Files", [f"{c.path}  ({phrases.culprit_owner(c)})" for c in finding.culprits], most)
    # A packager who accepts a fault needs its key for the waiver.
    if style.verbose or (report.command == "check" and finding.is_fault):
        page.line(finding.key, lead=(_label("Key", 0),), wrap=False)


def _experiments(page: Page, experiments: Sequence[Experiment]) -> None:
    for number, experiment in enumerate(experiments):
        lead = (_label("Proof", number), _signed(phrases.experiment_mark(experiment)), " ")
        page.line(f"{experiment.label}: {phrases.experiment_result(experiment)}", lead=lead)
        for depth, frame in enumerate(phrases.backtrace(experiment.crash)):
            page.line((frame, "dim"), lead=(_INDENT, f"    #{depth:<2} "))
        for line in experiment.output.splitlines():
            page.line((line, "dim"), lead=(_INDENT, "    | "))


def _signed(text: str) -> Span:
    """Text in the colour of the mark that it starts with."""
    return text, _RESULT_STYLES.get(text[0], "dim")


def _label(name: str, line: int) -> Span:
    return f"  {name if line == 0 else '':<7}", "bold"


def _field(page: Page, name: str, lines: Sequence[str], most: int | None = None) -> None:
    for number, line in enumerate(_few(list(filter(None, lines)), most)):
        page.line(line, lead=(_label(name, number),))


def _few(lines: Sequence[str], most: int | None) -> Sequence[str]:
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most} more"]


def _table(page: Page, table: Table) -> None:
    grid = [[(name, "bold") for name in table.columns]] if any(table.columns) else []
    grid += [[(cell.text, _CELL_STYLES[cell.mark]) for cell in row] for row in table.rows]
    widths: dict[int, int] = {}
    for row in grid:
        for column, (text, _) in enumerate(row):
            widths[column] = max(widths.get(column, 0), width_of(text))
    page.gap()
    page.line((table.title, "bold"))
    copied = {cell.text for row in table.rows for cell in row if cell.code}
    for row in filter(None, grid):
        padded = [(text + " " * (widths[n] + 2 - width_of(text)), s) for n, (text, s) in enumerate(row)]
        page.line(row[-1], lead=("  ", *padded[:-1]), wrap=row[-1][0] not in copied)
    if table.note:
        page.line((table.note, "dim"), lead=("  ",))


def _groups(page: Page, title: str, groups: Mapping[str, Sequence[str]], verbose: bool) -> None:
    page.gap()
    page.line((title, "bold"))
    for probe, lines in groups.items():
        for number, line in enumerate(_few(lines, None if verbose else _FEW)):
            page.line(line, lead=((f"  {probe if number == 0 else '':<9} ", "cyan"),))
