"""Ranking what matched, and saying it as findings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ..report.records import Change, Crash, Evidence, Finding, Remedy
from .reading import plain_text
from .search import hits
from .table import Cause, Signature, causes

_MOST_LINES = 6


@dataclass
class Match:
    """A known cause that a log points to."""

    cause: Cause
    signatures: set[Signature] = field(default_factory=set)
    lines: dict[str, int] = field(default_factory=dict)
    """Each distinct line that matched, with the number of its first occurrence."""

    @property
    def strength(self) -> int:
        return max(signature.strength for signature in self.signatures)

    @property
    def closeness(self) -> Literal["specific", "general", "hint"]:
        return "specific" if self.strength > 2 else "general" if self.strength == 2 else "hint"

    @property
    def scan(self) -> str:
        """The command that settles it."""
        return f"envaudit scan --only {','.join(self.cause.probes)} {self.cause.target}".rstrip()

    def finding(self) -> Finding:
        cause = self.cause
        lines = sorted((number, text) for text, number in self.lines.items())
        return Finding(
            id=cause.id,
            key=f"{cause.id}:log",
            probe=cause.probes[0],
            severity=cause.severity,
            verdict="suspected",
            title=cause.title,
            cause=cause.cause,
            caveat=f"a log proves nothing; `{self.scan}` settles it on the machine where it failed",
            evidence=tuple(Evidence("log", f"line {number}: {text}") for number, text in lines),
            remedies=tuple(Remedy(fix, (Change("advice", fix),)) for fix in cause.fixes),
        )


def match_log(raw: bytes) -> list[Match]:
    """The causes that a log points to, the likeliest first."""
    found: dict[Cause, Match] = {}
    for hit in hits(plain_text(raw), causes(), _MOST_LINES):
        match = found.setdefault(hit.cause, Match(hit.cause))
        # A later signature still gets to show its line, so that the one which decided the rank is there.
        if len(match.lines) < _MOST_LINES or hit.signature not in match.signatures:
            for number, text in hit.lines:
                match.lines.setdefault(text, number)
        match.signatures.add(hit.signature)
    # Among equals the earliest goes first, since one failure tends to bring on the next.
    return sorted(found.values(), key=lambda m: (-m.strength, -len(m.signatures), min(m.lines.values())))


def known_causes(output: str, crash: Crash | None = None) -> list[Match]:
    """The known causes that the end of a failed command's output, and its crash if any, point to."""
    lines = [output, *_as_backtrace(crash)] if crash else [output]
    return match_log("\n".join(lines).encode(errors="replace"))


def _as_backtrace(crash: Crash) -> Iterable[str]:
    yield f"Program received signal {crash.signal}, {crash.code_name or ''}"
    for number, frame in enumerate(frame for frame in crash.frames if not frame.guess):
        yield f"#{number} in {frame.symbol or '??'} () from {frame.library or '??'}"
