"""The answer of `envaudit why` as a tree."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence

from ..records import Package
from ..why import Answer, Lookup, Visit
from ..words import counted, listed
from . import Style
from .page import Page, Span

_MARKS = {"found": ("✓", "bold green"), "absent": ("·", "dim"), "same": ("·", "dim")}
_LOST = ("✗", "yellow")
_WORDS = {"found": "wins", "absent": "not there", "hidden": "too late", "same": "the same file"}
_FEW = 5


def render(answer: Answer, style: Style) -> str:
    page = Page(style)
    for number, lookup in enumerate(answer.lookups):
        page.gap()
        _heading(page, lookup, None if number else answer.package)
        _tree(page, answer, lookup, verbose=style.verbose)
    if answer.losers:
        page.gap()
        page.line(("Copies that lost" if answer.provider else "Copies that are not used", "bold"))
    for loser in answer.losers:
        page.line(loser.path, _owner(loser.package), lead=("  ",))
        page.line((loser.reason, "dim"), lead=("      ",))
    return page.text()


def _heading(page: Page, lookup: Lookup, package: Package | None) -> None:
    name = (lookup.demangled or lookup.name) + (f"@{lookup.version}" if lookup.version else "")
    if lookup.provider:
        verb = " comes from " if lookup.used else " would come from "
        page.line((name, "bold"), verb, (lookup.provider, "bold green"), _owner(package))
    else:
        page.line((name, "bold"), (" is supplied by nothing", "bold red" if lookup.fails else "bold"))
    if lookup.demangled:
        page.line((lookup.name, "dim"), lead=("  Name  ",))
    page.line(lookup.reason, lead=("  Why   ",))
    page.gap()


def _tree(page: Page, answer: Answer, lookup: Lookup, *, verbose: bool) -> None:
    indent = "  "
    for depth, link in enumerate(lookup.asked_by):
        branch = "└─ " if depth else ""
        page.line(link.path, (f"  {link.how}", "dim"), lead=(indent + branch,))
        indent += " " * len(branch)
    if lookup.searched:
        verb = "asks" if lookup.used else "would ask"
        branch, who = ("└─ ", "") if lookup.asked_by else ("", "the process ")
        page.line(f"{who}{verb} for {lookup.demangled or lookup.name}; in order:", lead=(indent + branch,))
        indent += " " * len(branch)
    rows = list(_rows(lookup.searched, grouped=answer.kind == "symbol" and not verbose))
    for number, (mark, body) in enumerate(rows, 1):
        page.line(*body, lead=(indent + ("└─ " if number == len(rows) else "├─ "), mark, " "))
    if others := lookup.also_asked_by:
        page.gap()
        shown = others if verbose else map(os.path.basename, others)
        page.line(f"Also asked for by {listed(shown, None if verbose else _FEW)}", lead=("  ",))


def _rows(visits: Sequence[Visit], *, grouped: bool) -> Iterator[tuple[Span, list[Span]]]:
    """The mark and text of each row. With `grouped`, a long run of files without the symbol is one row."""
    for absent, group in itertools.groupby(visits, lambda visit: visit.result == "absent"):
        run = list(group)
        if absent and grouped and len(run) > _FEW:
            names = listed((os.path.basename(visit.path or "") for visit in run), _FEW)
            yield _MARKS["absent"], [(f"not in {counted(len(run), 'file')}: {names}", "dim")]
            continue
        for visit in run:
            setting = visit.setting + (f": {visit.entry}" if visit.entry else "")
            outcome = visit.detail or _WORDS.get(visit.result, visit.result)
            path = (f"{visit.path}  " if visit.path else "", "dim" if absent else "")
            yield _MARKS.get(visit.result, _LOST), [path, (f"[{setting}]", "cyan"), f"  {outcome}"]


def _owner(package: Package | None) -> Span:
    return (f"  ({package.name} {package.version})" if package else "", "dim")
