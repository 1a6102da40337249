"""The report for a bug tracker: the cause and the versions that matter, with the rest folded away."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from .. import phrases
from ..commands import command_line
from ..records import Cell, Experiment, Finding, Report, Table
from ..status import summary
from ..words import listed, printable
from . import Style, details, outline

# Without --verbose: the findings in full, the entries of a list, and the rows of a table.
_FINDINGS, _FEW, _ROWS = 8, 6, 20
# An underscore inside a word is no emphasis, and file names are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|(?<!\w)#")
_BLOCK_START = re.compile(r"^(\d*)([-+=.)])")


def render(report: Report, style: Style) -> str:
    return "\n\n".join(filter(None, _blocks(report, style))) + "\n"


def _blocks(report: Report, style: Style) -> Iterator[str]:
    parts, verbose = outline.outline(report, style), style.verbose
    yield f"## envaudit: {_text(summary(report))}"
    yield _text(details.origin(report))
    yield from (_table(table, verbose) for table in parts.opening)
    full = parts.findings if verbose else parts.findings[:_FINDINGS]
    for finding in full:
        yield from _finding(report, finding, style)
    yield _titles("Also found", parts.findings[len(full) :])
    yield from (_table(table, verbose) for table in parts.closing)
    yield from _sections(outline.hindrances(report, style), verbose)
    yield _groups({name: [_text("; ".join(texts))] for name, texts in outline.what_works(report).items()})
    yield "\n".join(_group("Note", [_text(note)], verbose) for note in report.notes)
    if line := command_line(report, full):
        yield f"To reproduce:\n\n{_fenced([line], 'sh')}"
    rest = [
        _titles("Notes", [finding for finding in parts.folded_findings if finding.verdict != "cleared"]),
        *(_table(table, verbose) for table in (details.stack_table(report), *parts.folded_tables)),
        *_sections(outline.coverage(report, parts), verbose),
    ]
    yield _folded("The stack, and what was checked", rest, verbose)


def _titles(heading: str, findings: Sequence[Finding]) -> str:
    lines = [f"{details.status(f)}: {_text(f.title)} ({_code(f.id)})" for f in findings]
    return f"### {heading}\n\n{_list(lines, False, _ROWS)}" if lines else ""


def _finding(report: Report, finding: Finding, style: Style) -> Iterator[str]:
    verbose = style.verbose
    yield f"### {_text(finding.title)}"
    yield f"**{details.status(finding)}** · {_code(finding.key)}"
    seen = list(map(_text, outline.seen(finding)))
    shown = 0 if outline.is_reproduced(finding) else _FEW
    fixes = [
        f"{fix.state}: {_text(fix.text)}" + (fix.command and f": {_code(fix.command)}")
        for fix in outline.fixes(report, finding, style)
    ]
    owners = [phrases.culprit_owner(culprit) for culprit in finding.culprits if culprit.package]
    answer = {
        **{label: [_text(text)] for label, text in outline.explanation(report, finding)},
        "Proof": [f"{mark} {_text(line)}" for mark, line in outline.proof(finding)],
        "Seen": seen[:shown],
        "Fix": fixes if verbose else fixes[: outline.MOST_FIXES],
        "Versions": [_text(listed(dict.fromkeys(owners), _FEW))] if owners else [],
    }
    yield _groups(answer)
    rows = [
        (Cell(e.label), Cell(f"{phrases.experiment_mark(e)} {phrases.experiment_result(e)}"))
        for e in finding.experiments
    ]
    failed = [experiment for experiment in finding.experiments if experiment.failures]
    files = [f"{_code(c.path)} ({_text(phrases.culprit_owner(c))})" for c in finding.culprits]
    evidence = [
        _table(Table("proof", "", ("Experiment", "Result"), tuple(rows)), verbose),
        *(_fenced(_last_words(experiment, verbose)) for experiment in (failed if verbose else failed[:1])),
        _groups({"Seen": seen[shown:], "Files": files}, verbose),
    ]
    yield _folded("Evidence", evidence, verbose)


def _folded(title: str, blocks: Sequence[str], unfolded: bool) -> str:
    body = "\n\n".join(filter(None, blocks))
    start = "<details open>" if unfolded else "<details>"
    return body and f"{start}<summary>{title}</summary>\n\n{body}\n\n</details>"


def _last_words(experiment: Experiment, verbose: bool) -> list[str]:
    frames = phrases.backtrace(experiment.crash)
    lines = [f"#{number} {frame}" for number, frame in enumerate(frames)]
    output = experiment.output.strip().splitlines()
    return [*output, *lines] if verbose else [*output[-3:], *lines[:_FEW]]


def _sections(sections: Mapping[str, Mapping[str, Sequence[str]]], verbose: bool) -> Iterator[str]:
    for title, groups in sections.items():
        escaped = {name: list(map(_text, lines)) for name, lines in groups.items()}
        yield f"### {title}\n\n{_groups(escaped, verbose)}"


def _groups(groups: Mapping[str, Sequence[str]], verbose: bool = True) -> str:
    """A list of labels, each with its lines, which are Markdown already."""
    return "\n".join(_group(_text(label), lines, verbose) for label, lines in groups.items() if lines)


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
    table = table if verbose else outline.shortened(table, _ROWS)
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
