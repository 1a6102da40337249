"""The known causes of the failure in a log or a backtrace."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..audit.pages import RulePage
from ..report.records import Change, Crash, Evidence, Finding, Remedy, Report
from ..report.records.report import Suspicion, Triage
from ..report.stamp import new_report
from .reading import plain_text
from .search import Hit, hits
from .table import Cause, Reading, Signature, causes
from .weighing import HINT, Level

_MOST_LINES = 6
_MOST_CONTEXTS = 3
_WEAK = "This is a weak lead: such lines also come with other faults, or with none."
_NONE = "no known cause; `envaudit run -- COMMAND` diagnoses a failure that can be repeated on this machine"


@dataclass
class Match:
    """A known cause that a log points to."""

    cause: Cause
    best: list[Hit]
    """The first of the hits that weigh most, from the one that ended the program if there is one."""
    places: list[tuple[int, int]] = field(default_factory=list)
    """The line of each hit that weighs most."""
    signatures: set[Signature] = field(default_factory=set)
    lines: dict[str, int] = field(default_factory=dict)
    """Each distinct line that matched, with the number of its first occurrence."""
    variables: tuple[str, ...] = ()
    """Those of the cause's variables that are set here, or that the log names."""
    upheld: bool = False
    """Whether the log goes on to a failure that this cause brings on."""

    @property
    def closeness(self) -> Literal["specific", "general", "hint"]:
        weight = self.best[0].weight
        return "specific" if weight > 2 else "general" if weight == 2 or self.upheld else "hint"

    @property
    def details(self) -> list[Reading]:
        """What the lines mean, in their own names and numbers."""
        text = "\n".join(hit.context for hit in self.best)
        return [reading for detail in self.cause.details if (reading := detail.read(text))]

    def finding(self) -> Finding:
        cause, details = self.cause, self.details
        fixes = [*(detail.fix for detail in details if detail.fix), *cause.fixes]
        lines = sorted((number, text) for text, number in self.lines.items())
        unsets = [Remedy(f"Unset {name}", (Change("unset-variable", name),)) for name in self.variables]
        doubt = [_WEAK] if self.closeness == "hint" else []
        return Finding(
            id=cause.id,
            key=f"{cause.id}:log",
            probe=cause.probes[0],
            severity="info" if doubt else cause.severity,
            verdict="suspected",
            title=cause.title,
            cause=" ".join([*doubt, *(detail.says for detail in details), cause.cause]),
            caveat=f"a log proves nothing; `{cause.scan}` settles it on the machine where it failed"
            if cause.rules
            else "a log proves nothing, and no scan tests for this",
            evidence=(
                *(Evidence("log", f"line {number}: {text}") for number, text in lines),
                *(
                    Evidence("variable", f"{name} is set here, or named in the log", name=name)
                    for name in self.variables
                ),
            ),
            remedies=(*unsets, *(Remedy(fix, (Change("advice", fix),)) for fix in fixes)),
        )


def match_log(raw: bytes) -> list[Match]:
    """The causes that a log points to, the likeliest first."""
    found: dict[Cause, Match] = {}
    for hit in hits(plain_text(raw), causes(), _MOST_LINES):
        match = found.setdefault(hit.cause, Match(hit.cause, [hit]))
        if hit.rank > match.best[0].rank:
            match.best, match.places = [hit], []
        if hit.rank == match.best[0].rank:
            match.places.append(hit.place)
            if hit.fatal and not match.best[0].fatal:
                match.best = [hit]
            elif hit not in match.best and len(match.best) < _MOST_CONTEXTS:
                match.best.append(hit)
        # A later signature still gets to show its line, so that the one which decided the rank is there.
        if len(match.lines) < _MOST_LINES or hit.signature not in match.signatures:
            for number, text in hit.lines:
                match.lines.setdefault(text, number)
        match.signatures.add(hit.signature)
    # Loose words are for logs in which no message is known.
    known = [m for m in found.values() if not all(signature.beside for signature in m.signatures)]
    matches = known if any(match.best[0].weight > HINT for match in known) else list(found.values())
    for match in [match for match in matches if any(_outlived(match, other) for other in matches)]:
        match.best = [replace(hit, weight=HINT, level=Level.WARNING) for hit in match.best]
    for match in matches:
        match.variables = tuple(
            name for name in match.cause.unset if name in os.environ or name.encode() in raw
        )
    return _roots_first(sorted(matches, key=_likelihood, reverse=True))


def _outlived(match: Match, later: Match) -> bool:
    """Whether the program got over this error, since it went on to die of something else."""
    hit, end = match.best[0], later.best[0]
    if hit.fatal or not end.fatal or max(match.places) >= end.place:
        return False
    if later.cause.id in match.cause.explains or end.signature.beside or end.doubtful:
        return False
    if end.weight == HINT and later.cause.catch_all:
        return False
    return not later.cause.graphical and (match.cause.graphical or match.cause.severity == "warning")


def _roots_first(matches: list[Match]) -> list[Match]:
    """Move each cause before the first one that it explains, even if its own line is only a warning."""
    ordered: list[Match] = []
    for match in matches:
        explained = [n for n, other in enumerate(ordered) if other.cause.id in match.cause.explains]
        if explained and match.best[0].signature.strength > HINT and not match.best[0].doubtful:
            match.upheld = ordered[explained[0]].closeness != "hint"
            ordered.insert(explained[0], match)
        else:
            ordered.append(match)
    return ordered


def _likelihood(match: Match) -> tuple[int, ...]:
    best = match.best[0]
    # The first error brings on the others, whereas of the warnings the last is nearest to the failure.
    place = [-part for part in min(match.places)] if best.level is Level.ERROR else max(match.places)
    # The rest decides between two causes for one line.
    return *best.rank, *place, not match.cause.catch_all, len(best.lines)


def known_causes(output: str, crash: Crash | None = None) -> list[Match]:
    """The known causes that the end of a failed command's output, and its crash if any, point to."""
    lines = [output, *_as_backtrace(crash)] if crash else [output]
    return match_log("\n".join(lines).encode(errors="replace"))


def _as_backtrace(crash: Crash) -> Iterable[str]:
    yield f"Program received signal {crash.signal}, {crash.code_name or ''}"
    for number, frame in enumerate(frame for frame in crash.frames if not frame.guess):
        yield f"#{number} in {frame.symbol or '??'} () from {frame.library or '??'}"


def triage_report(log: str, matches: Sequence[Match]) -> Report:
    findings = tuple(match.finding() for match in matches)
    suspicions = (Suspicion(f.key, m.closeness, m.cause.scan) for f, m in zip(findings, matches, strict=True))
    triage = Triage(log, tuple(suspicions))
    return replace(new_report("triage"), findings=findings, triage=triage, notes=() if matches else (_NONE,))


def cause_pages() -> dict[str, RulePage]:
    """The page of each known cause, for `envaudit explain`. It is made from the cause's row."""
    return {cause.id: RulePage(cause.id, _markdown(cause)) for cause in sorted(causes(), key=lambda c: c.id)}


def _markdown(cause: Cause) -> str:
    symptoms = []
    for signature in cause.signatures:
        where = " in the stack of a crash" if signature.in_crash else ""
        where += "".join(f", in a line with the likes of `{group[0].text}`" for group in signature.beside)
        where += "".join(f", near the likes of `{group[0].text}`" for group in signature.near)
        symptoms.append("- " + ", ".join(f"`{phrase.text}`" for phrase in signature.any) + where)
    proof = "A log only raises the suspicion, and no rule of `envaudit scan` tests for this."
    if cause.rules:
        rules = ", ".join(f"`{rule}`" for rule in cause.rules)
        proof = f"A log only raises the suspicion. `{cause.scan}` settles it, and reports it as {rules}."
    sections = {
        "Symptom": "A log holds one of these. `{a|b}` is a choice, `%` a number, `~` and `*` any text.\n\n"
        + "\n".join(symptoms),
        "Cause": cause.cause,
        "How it is proved": proof,
        "Fixes": "\n".join(
            [*(f"- Unset {name}, if it is set" for name in cause.unset), *(f"- {fix}" for fix in cause.fixes)]
        ),
        "Sources": "\n".join(dict.fromkeys(f"- {signature.source}" for signature in cause.signatures)),
    }
    return f"# {cause.title}\n" + "".join(f"\n## {name}\n\n{text}\n" for name, text in sections.items())
