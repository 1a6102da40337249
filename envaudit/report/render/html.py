"""The report as one HTML file, with no script and nothing to fetch, in light and dark."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

from rich.cells import cell_len

from ...lazy import dataclass
from .. import phrases
from ..commands import command_line, named_targets
from ..records import Cell, Evidence, Experiment, Finding, Report, Table
from ..status import summary
from ..words import counted, listed, printable
from . import Style, details, outline

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_RESULT_CLASSES = {"✓": "good", "✗": "bad"}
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
    parts = outline.outline(report, style)
    yield _header(report)
    yield from map(_table, parts.opening)
    if len(parts.findings) > 2:
        links = (tag("a", _badge(f), f.title, href=f"#finding-{n}") for n, f in enumerate(parts.findings))
        yield tag("nav", *links, aria_label="Findings")
    for number, finding in enumerate(parts.findings):
        yield _finding(report, finding, style, number)
    yield from map(_table, parts.closing)
    yield from _sections(outline.hindrances(report, style))
    if works := outline.what_works(report):
        overview = {name: ["; ".join(lines)] for name, lines in works.items()}
        yield from _sections({"What was found, and what ran": overview})
    if not works and (line := command_line(report, parts.findings)):
        yield tag("section", tag("h2", "To reproduce"), tag("pre", line, class_="command"))
    notes = [_finding(report, f, style, None) for f in parts.folded_findings if f.verdict != "cleared"]
    tables = [table for table in (details.stack_table(report), *parts.folded_tables) if table.rows]
    rest = [
        (counted(len(notes), "note"), notes),
        *((table.title, _grid(table)) for table in tables),
        *((title, [_definitions(groups)]) for title, groups in outline.coverage(report, parts).items()),
    ]
    for title, content in rest:
        if content:
            heading = tag("summary", tag("h2", title))
            yield tag("details", heading, *content, class_="rest", open="" if style.unfolded else None)


def _header(report: Report) -> Markup:
    targets = listed(named_targets(report), 2)
    where = " · ".join(filter(None, [targets, details.origin(report), report.host.name, report.created]))
    notes = (tag("p", note, class_="note") for note in report.notes)
    verdict = tag("h1", summary(report))
    return tag("header", verdict, tag("p", where, class_="dim"), *notes, class_=outline.tone(report))


def _tone(finding: Finding) -> str:
    return "info" if finding.waiver else "good" if finding.verdict == "cleared" else finding.severity


def _badge(finding: Finding) -> Markup:
    return tag("span", details.status(finding), class_=f"badge {_tone(finding)}")


def _finding(report: Report, finding: Finding, style: Style, number: int | None) -> Markup:
    """A finding's card. One with no number is folded."""
    files = [
        tag("span", tag("code", c.path), " ", tag("span", phrases.culprit_owner(c), class_="dim"))
        for c in finding.culprits
    ]
    seen = outline.seen(finding)
    shown = 0 if outline.is_reproduced(finding) else _FEW
    fixes = list(map(_fix, outline.fixes(report, finding, style)))
    answer: dict[str, Sequence[str]] = {
        **{label: [text] for label, text in outline.explanation(report, finding)},
        "Proof": [tag("span", _signed(mark), " ", line) for mark, line in outline.proof(finding)],
        "Seen": seen[:shown],
        "Fix": fixes[: outline.MOST_FIXES],
    }
    rest: dict[str, Sequence[str]] = {
        "Seen": seen[shown:],
        "Files": files,
        "Other fixes": fixes[outline.MOST_FIXES :],
        "Key": [tag("code", finding.key)],
    }
    evidence = (load_graph(finding.evidence), _experiments(finding.experiments), _definitions(rest))
    unfolded = "" if style.verbose else None
    return tag(
        "details",
        tag("summary", _badge(finding), tag("h2", finding.title)),
        _definitions(answer),
        tag("details", tag("summary", "Evidence"), *evidence, class_="evidence", open=unfolded),
        id=None if number is None else f"finding-{number}",
        class_=f"finding {_tone(finding)}",
        open=None if number is None else "",
    )


def _fix(fix: outline.ShownFix) -> Markup:
    command = fix.command and tag("code", fix.command, class_="paste")
    return tag("span", _signed(fix.state), " ", fix.text, command)


def _signed(text: str) -> Markup:
    """Text in the colour of the mark that it starts with."""
    return tag("span", text, class_=_RESULT_CLASSES.get(text[0], "dim"))


def _experiments(experiments: Sequence[Experiment]) -> Markup:
    rows = []
    for experiment in experiments:
        mark = phrases.experiment_mark(experiment)
        result = _signed(f"{mark} {phrases.experiment_result(experiment)}")
        frames = phrases.backtrace(experiment.crash)
        trace = _folded("Backtrace", [f"#{n:<2} {frame}" for n, frame in enumerate(frames)])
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
    return tag("section", tag("h2", table.title), *_grid(table))


def _grid(table: Table) -> list[Markup]:
    head = tag("tr", *(tag("th", name, scope="col") for name in table.columns)) if any(table.columns) else ""
    rows = (tag("tr", *map(_cell, row)) for row in table.rows)
    grid = [tag("div", tag("table", head, *rows), class_="scroll grid")] if table.rows else []
    return [*grid, tag("p", table.note, class_="dim")] if table.note else grid


def _cell(cell: Cell) -> Markup:
    content = tag("code", cell.text) if cell.code else cell.text
    return tag("td", content, class_=None if cell.mark == "none" else cell.mark)


def _sections(sections: Mapping[str, Mapping[str, Sequence[str]]]) -> Iterator[Markup]:
    for title, groups in sections.items():
        yield tag("section", tag("h2", title), _definitions(groups))


# Building HTML and SVG in which all that is not a tag is text.

_VOID = ("link", "meta")
_ENDS_LINE = ("dd", "details", "head", "header", "nav", "section", "style", "tr")


class Markup(str):
    """Finished HTML. Any other string is escaped when it goes into a tag."""

    __slots__ = ()


def tag(element: str, /, *children: str, **attributes: str | float | None) -> Markup:
    """An element. In attribute names `_` stands for `-`, a final one is dropped, and None omits one."""
    pairs = ((name.rstrip("_").replace("_", "-"), value) for name, value in attributes.items())
    start = element + "".join(f' {name}="{_text(str(value))}"' for name, value in pairs if value is not None)
    if element in _VOID:
        return Markup(f"<{start}>\n")
    content = "".join(child if isinstance(child, Markup) else _text(child) for child in children)
    return Markup(f"<{start}>{content}</{element}>" + ("\n" if element in _ENDS_LINE else ""))


def _text(text: str) -> str:
    return escape(printable(text))


# A finding's load graph as SVG: a tree of who loads whom, with bindings as arrows at its side. Each file has
# a row of its own and each arrow a lane, so nothing overlaps, whatever the graph's shape.

_MOST_EDGES, _LONGEST_LABEL = 14, 44
# In pixels. The font is monospaced, so a label's width follows from its length.
_CHARACTER, _ROW, _BOX, _INDENT, _LANE, _PAD = 7.9, 44, 28, 34, 16, 10


@dataclass(frozen=True, slots=True)
class _Node:
    path: str
    missing: bool = False
    """Nothing supplies what was asked for, and `path` says what that is."""

    @property
    def label(self) -> str:
        return _shortened(self.path if self.missing else os.path.basename(self.path) or self.path)


@dataclass(frozen=True, slots=True)
class _Edge:
    source: _Node
    target: _Node
    loads: bool
    bad: bool
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Box:
    label: str
    left: float
    middle: float

    @property
    def right(self) -> float:
        return self.left + _width(self.label) + 2 * _PAD


def load_graph(evidence: Sequence[Evidence]) -> Markup:
    """Empty for a finding that names no edge."""
    every = _edges(evidence)
    if not every:
        return Markup()
    kept = set(sorted(every, key=lambda edge: not edge.bad)[:_MOST_EDGES])
    edges = [edge for edge in every if edge in kept]
    depths, branches = _tree(edges)
    boxes = _boxes(depths)
    arrows = [edge for edge in edges if edge not in branches]
    first_lane = max(box.right for box in boxes.values()) + 2 * _LANE
    captions = _captions(arrows)
    captions_at = first_lane + len(arrows) * _LANE
    width = captions_at + max((_width(text) for text, _ in captions.values()), default=0) + _PAD
    blamed = {edge.target for edge in edges if edge.bad}
    shapes = [
        *(_branch(edge, boxes) for edge in sorted(branches, key=lambda edge: edge.bad)),
        *(_arrow(edge, boxes, first_lane + lane * _LANE) for lane, edge in enumerate(arrows)),
        *(_node(node, box, node in blamed) for node, box in boxes.items()),
        *(
            tag("text", text, x=round(captions_at), y=boxes[node].middle + 10, class_="bad" if bad else "dim")
            for node, (text, bad) in captions.items()
        ),
    ]
    svg = tag(
        "svg", *shapes, width=round(width), height=len(boxes) * _ROW, role="img", aria_label="Load graph"
    )
    legend = "Lines on the left: what loads what. " if branches else ""
    legend += "Arrows on the right: where a reference leads. " if arrows else ""
    legend += "✗ marks the fault. " if blamed else ""
    legend += f"{len(every) - len(edges)} more edges are not drawn." if len(every) > len(edges) else ""
    return tag("figure", tag("div", svg, class_="scroll"), tag("figcaption", legend.strip()))


def _edges(evidence: Sequence[Evidence]) -> list[_Edge]:
    """One edge for each pair of files and kind, with all the names that go along it."""
    names: dict[tuple[_Node, _Node, bool, bool], list[str]] = {}
    for fact in evidence:
        if fact.source and (fact.target or fact.name):
            loads = fact.kind != "binding"
            absent = _Node(f"{fact.name} (not loaded)" if loads else "no definition", missing=True)
            target = _Node(fact.target) if fact.target else absent
            names.setdefault((_Node(fact.source), target, loads, fact.bad), []).append(fact.name or "")
    return [_Edge(*ends, tuple(dict.fromkeys(filter(None, along)))) for ends, along in names.items()]


def _tree(edges: Sequence[_Edge]) -> tuple[dict[_Node, int], list[_Edge]]:
    """The depth of each node, in drawing order, and the edges that form the tree."""
    depths: dict[_Node, int] = {}
    branches: list[_Edge] = []

    def visit(node: _Node, depth: int) -> None:
        depths[node] = depth
        for edge in edges:
            if edge.loads and edge.source == node and edge.target not in depths:
                branches.append(edge)
                visit(edge.target, depth + 1)

    loaded = {edge.target for edge in edges if edge.loads}
    nodes = [edge.source for edge in edges] + [edge.target for edge in edges]
    for node in sorted(nodes, key=loaded.__contains__):
        if node not in depths:
            visit(node, 0)
    return depths, branches


def _boxes(depths: dict[_Node, int]) -> dict[_Node, _Box]:
    labels = [node.label for node in depths]
    return {
        # Two copies of one library differ only in their folders.
        node: _Box(
            _shortened(node.path, 64) if labels.count(node.label) > 1 else node.label,
            2 + depth * _INDENT,
            row * _ROW + _ROW / 2,
        )
        for row, (node, depth) in enumerate(depths.items())
    }


def _captions(arrows: Sequence[_Edge]) -> dict[_Node, tuple[str, bool]]:
    """What each file asks for, to be written in its row."""
    captions = {}
    for source in dict.fromkeys(edge.source for edge in arrows):
        own = [edge for edge in arrows if edge.source == source]
        bad = [edge for edge in own if edge.bad]
        first, *others = dict.fromkeys(name for edge in bad or own for name in edge.names) or [""]
        more = f" and {len(others)} more" if others else ""
        captions[source] = f"{'✗ ' if bad else ''}{_shortened(first, 48)}{more}", bool(bad)
    return captions


def _branch(edge: _Edge, boxes: dict[_Node, _Box]) -> Markup:
    parent, child = boxes[edge.source], boxes[edge.target]
    x, y = parent.left + 10, child.middle
    parts = [tag("path", d=f"M{x} {parent.middle + _BOX / 2}V{y}H{child.left - 7}"), _head(child.left, y, -7)]
    if edge.bad:
        parts.append(tag("text", "✗", x=x + 4, y=y - 6, class_="bad"))
    return _edge_group(edge, *parts)


def _arrow(edge: _Edge, boxes: dict[_Node, _Box], lane: float) -> Markup:
    """A binding's arrow. It leaves below a box's middle and arrives above it, so no two share a line."""
    source, target = boxes[edge.source], boxes[edge.target]
    leaves, arrives = source.middle + 6, target.middle - 6
    line = f"M{source.right:.0f} {leaves}H{lane:.0f}V{arrives}H{target.right + 7:.0f}"
    return _edge_group(edge, tag("path", d=line), _head(target.right, arrives, 8))


def _head(x: float, y: float, back: int) -> Markup:
    return tag("polygon", points=f"{x:.0f},{y} {x + back:.0f},{y - 4} {x + back:.0f},{y + 4}")


def _edge_group(edge: _Edge, *parts: Markup) -> Markup:
    title = tag("title", listed(edge.names, 12))
    return tag("g", title, *parts, class_="edge bad" if edge.bad else "edge")


def _node(node: _Node, box: _Box, blamed: bool) -> Markup:
    top = box.middle - _BOX / 2
    frame = tag("rect", x=box.left, y=top, width=round(box.right - box.left), height=_BOX, rx=6)
    label = tag("text", box.label, x=box.left + _PAD, y=box.middle + 4.5)
    classes = f"node{' blamed' if blamed else ''}{' missing' if node.missing else ''}"
    return tag("g", tag("title", node.path), frame, label, class_=classes)


def _shortened(text: str, most: int = _LONGEST_LABEL) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _width(text: str) -> float:
    return cell_len(text) * _CHARACTER
