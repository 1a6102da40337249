"""The report for a bug tracker: the proof, the stack's versions, and the command that reproduces it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .. import phrases
from ..records import Cell, Experiment, Finding, Report, Table
from ..sections import closing_tables, opening_tables
from ..status import summary
from ..words import printable
from . import Style, details
from .details import command_line

# Without --verbose: the findings in full, the entries of a list, and the rows of a table.
_FINDINGS, _FEW, _ROWS = 8, 6, 20
# An underscore inside a word is no emphasis, and file names are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|(?<!\w)#")
_BLOCK_START = re.compile(r"^(\d*)([-+=.)])")


def render(report: Report, style: Style) -> str:
    return "\n\n".join(filter(None, _blocks(report, style.verbose))) + "\n"


def _blocks(report: Report, verbose: bool) -> Iterator[str]:
    yield f"## envaudit: {_text(summary(report))}"
    yield _text(details.origin(report))
    for table in opening_tables(report):
        yield _table(table, verbose)
    # A confirmed oddity is worth its proof where there is nothing worse.
    full = [f for f in report.findings if f.severity != "info"]
    full = full or [f for f in report.findings if f.verdict == "confirmed"]
    full = list(report.findings) if verbose else full[:_FINDINGS]
    for finding in full:
        yield from _finding(finding, verbose)
    if others := [f for f in report.findings if f not in full and f.verdict != "cleared"]:
        yield "### Also found"
        yield _list(
            [f"{details.status(f)}: {_text(f.title)} ({_code(f.id)})" for f in others], verbose, _ROWS
        )
    if line := command_line(report, full):
        yield f"### To reproduce\n\n{_fenced([line], 'sh')}"
    aside = {f.probe for f in others} - {f.probe for f in full}
    for table in (*closing_tables(report), details.stack_table(report)):
        if table.id.partition(".")[0] not in aside:
            yield _table(table, verbose)
    yield from _coverage(report, verbose)


def _finding(finding: Finding, verbose: bool) -> Iterator[str]:
    yield f"### {_text(finding.title)}"
    yield f"**{details.status(finding)}** · {_code(finding.key)}"
    rows = [
        (Cell(e.label), Cell(f"{phrases.experiment_mark(e)} {phrases.experiment_result(e)}"))
        for e in finding.experiments
    ]
    yield _table(Table("proof", "", ("Experiment", "Result"), tuple(rows)), verbose)
    failed = [e for e in finding.experiments if e.failures]
    for experiment in failed if verbose else failed[:1]:
        yield _fenced(_last_words(experiment, verbose))
    fixes = [
        f"{'tested' if r.tested else 'untested'}: {_text(details.remedy_line(r))}" for r in finding.remedies
    ]
    groups = {
        **{label: [_text(text)] for label, text in details.explanation(finding)},
        "Seen": [_text(evidence.text) for evidence in finding.evidence],
        "Files": [f"{_code(c.path)} ({_text(phrases.culprit_owner(c))})" for c in finding.culprits],
        "Fix": fixes,
    }
    yield "\n".join(_group(label, lines, verbose) for label, lines in groups.items() if lines)


def _last_words(experiment: Experiment, verbose: bool) -> list[str]:
    frames = phrases.backtrace(experiment.crash)
    lines = [f"#{number} {frame}" for number, frame in enumerate(frames)]
    output = experiment.output.strip().splitlines()
    return [*output, *lines] if verbose else [*output[-3:], *lines[:_FEW]]


def _coverage(report: Report, verbose: bool) -> Iterator[str]:
    sections = {
        "Checked": phrases.checked(report),
        "Not checked": phrases.not_checked(report),
        "Probes that failed": {failure.probe: [failure.message] for failure in report.failures},
    }
    if not verbose and sections.pop("Checked"):
        yield f"Checked: {_text(', '.join(dict.fromkeys(done.probe for done in report.checked)))}."
    for title, groups in sections.items():
        if groups:
            yield f"### {title}"
            yield "\n".join(_group(_text(p), list(map(_text, lines)), verbose) for p, lines in groups.items())
    yield "\n".join(_group("Note", [_text(note)], verbose) for note in report.notes)


def _group(label: str, lines: Sequence[str], verbose: bool) -> str:
    if len(lines) == 1:
        return f"- **{label}:** {lines[0]}"
    return f"- **{label}:**\n{_list(lines, verbose, _FEW, '  ')}"


def _list(lines: Sequence[str], verbose: bool, most: int, indent: str = "") -> str:
    if not verbose and len(lines) > most + 1:
        lines = [*lines[:most], f"and {len(lines) - most} more"]
    return "\n".join(f"{indent}- {line}" for line in lines)


def _table(table: Table, verbose: bool) -> str:
    if not table.rows and not table.note:
        return ""
    if not verbose and len(table.rows) > _ROWS + 1:
        note = f"{len(table.rows) - _ROWS} more rows are shown with --verbose. {table.note}"
        table = replace(table, rows=table.rows[:_ROWS], note=note)
    grid = [list(map(_text, table.columns)), *([_cell(cell) for cell in row] for row in table.rows)]
    width = max(map(len, grid))
    grid.insert(1, ["---"] * width)
    lines = [f"| {' | '.join(row + [''] * (width - len(row)))} |" for row in grid] if table.rows else []
    parts = [table.title and f"### {_text(table.title)}", "\n".join(lines), _text(table.note)]
    return "\n\n".join(filter(None, parts))


def _cell(cell: Cell) -> str:
    text = _text(cell.text)
    return f"**{text}**" if text and cell.mark == "bad" else text


def _text(text: str) -> str:
    """Text that no Markdown reader takes for markup."""
    escaped = _SPECIAL.sub(r"\\\g<0>", printable(text).strip())
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return escaped if re.match(r"\d+\.\S", escaped) else _BLOCK_START.sub(r"\1\\\2", escaped)


def _code(text: str) -> str:
    text = printable(text)
    ticks = _longer_than_any_run(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _fenced(lines: Sequence[str], language: str = "text") -> str:
    body = "\n".join(map(printable, lines))
    fence = _longer_than_any_run(body, 3)
    return f"{fence}{language}\n{body}\n{fence}" if body else ""


def _longer_than_any_run(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
