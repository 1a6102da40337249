"""The plan of `envaudit fix`, as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .phrases import OBJECTIONS
from .records import Cell, Report, Table
from .records.fix import FileChange, ManualStep, Offer
from .words import listed, shell_word

_VIA = {
    "machine": "manifests",
    "activation": "activation script",
    "launcher": "launcher",
    "environment": "environment file",
    "interpreter": ".pth file",
    "cache": "cache",
}
_TITLES = {
    "planned": "The plan; nothing has been changed",
    "applied": "Changed; `envaudit undo` takes it back",
    "rolled-back": "Tried, and taken back",
    "undone": "What the fix did, which is now taken back",
}
# The verb for a plan, the verb for what a fix did, and the rest.
_ACTIONS = {
    "make-folder": ("make", "made", "the folder {path}"),
    "create": ("create", "created", "{path}"),
    "link": ("link", "linked", "{path}"),
    "replace": ("rewrite", "rewrote", "{path}, keeping the old one as {aside}"),
    "move": ("rename", "renamed", "{path} to {aside}"),
    "divert": ("have", "had", "dpkg install {path} as {aside}"),
}


def fix_tables(report: Report, most: int | None = None) -> Iterator[Table]:
    """The tables for the report's `fix`, in the order in which they are shown. None if it has no `fix`.

    `most` limits the remedies of each finding.
    """
    if not (fix := report.fix):
        return
    if updates := [step for step in fix.manual if step.update]:
        yield _manual(
            "fix-updates", "Try an update first (manual): it may make a workaround needless", updates
        )
    for key in dict.fromkeys(offer.finding for offer in fix.offers):
        yield _offers(
            key, [offer for offer in fix.offers if offer.finding == key], most, fix.state == "applied"
        )
    offered = {offer.summary for offer in fix.offers}
    telling = [step for step in fix.manual if step.command or step.takes_along or step.summary not in offered]
    if others := [step for step in telling if not step.update]:
        yield _manual("fix-manual", "Manual steps, which envaudit does not carry out", others)
    if fix.changes:
        waiting = report.command == "undo" and fix.state == "planned"
        planned = fix.state == "planned" and not waiting
        rows = tuple((cell,) for change in fix.changes for cell in _change(change, planned))
        yield Table("fix-changes", "What the last fix did" if waiting else _TITLES[fix.state], (), rows)
    if fix.use and fix.state != "rolled-back":
        title = "It holds only for programs that are started this way"
        yield Table("fix-use", title, (), tuple((Cell(command, code=True),) for command in fix.use))
    if fix.problems:
        title = "Left as they are" if fix.state == "undone" else "Why it was taken back"
        yield Table("fix-problems", title, (), tuple((Cell(text, "bad"),) for text in fix.problems))


def _offers(key: str, offers: Sequence[Offer], most: int | None, applied: bool) -> Table:
    best = sorted(offers, key=lambda offer: (not offer.chosen, not offer.tested))[:most]
    rows = []
    for offer in sorted(best, key=lambda offer: offer.number):
        devices = f"leaves {listed(offer.devices)}" if offer.devices else ""
        # Only the reach of what envaudit can carry out has been checked.
        free = "loses nothing" if offer.tested and offer.via else ""
        details = "; ".join(filter(None, [offer.cost or free, devices]))
        rows.append(
            (
                Cell(f"{offer.number} chosen", "good") if offer.chosen else Cell(str(offer.number)),
                _trial(offer),
                Cell(listed(_VIA[via] for via in offer.via) or "manual"),
                Cell(offer.summary + (f" ({details})" if details else "")),
            )
        )
    more = f"--verbose shows {len(offers) - len(best)} more." if len(offers) > len(best) else ""
    note = f"{_note(key, offers, applied)} {more}".strip()
    return Table(
        f"fix-remedies:{key}", f"Remedies for {key}", ("N", "Trial", "By", "Remedy"), tuple(rows), note
    )


def _trial(offer: Offer) -> Cell:
    if offer.objection == "breaks":
        return Cell("harmful", "bad")
    return Cell("tested", "good") if offer.tested else Cell("untested")


def _note(key: str, offers: Sequence[Offer], applied: bool) -> str:
    """How to pick another remedy or, if none was chosen, why not."""
    if any(offer.chosen for offer in offers):
        first = "After `envaudit undo`, " if applied else ""
        return f"{first}--finding KEY --remedy N picks another." if len(offers) > 1 else ""
    reasons = [f"{offer.number}, as {OBJECTIONS[offer.objection]}" for offer in offers if offer.objection]
    command = f"--finding {shell_word(key)} --remedy N"
    return f"Not automatic: {'; '.join(reasons)}. {command} takes one all the same." if reasons else ""


def _manual(name: str, title: str, steps: Sequence[ManualStep]) -> Table:
    rows: dict[tuple[str, str], list[Cell]] = {}
    for step in steps:
        cells = [Cell(step.summary)]
        cells += [Cell(f"    {step.command}", code=True)] if step.command else []
        cells += (
            [Cell(f"    with it would go {listed(step.takes_along, 20)}", "bad")] if step.takes_along else []
        )
        rows.setdefault((step.summary, step.command), cells)
    return Table(name, title, (), tuple((cell,) for cells in rows.values() for cell in cells))


def _change(change: FileChange, planned: bool) -> Iterator[Cell]:
    to_do, done, rest = _ACTIONS[change.action]
    yield Cell(f"{to_do if planned else done} {rest.format(path=change.path, aside=change.aside)}", code=True)
    for line in change.lines if planned else ():
        yield Cell(f"    {line}", "bad" if line.startswith("- ") else "good", code=True)
