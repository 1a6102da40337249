"""The known causes of the failure in a log or a backtrace, and checking them against this machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..audit import registry
from ..audit.merge import merge
from ..audit.options import Options
from ..audit.pages import RulePage
from ..audit.probe_names import LINKAGE
from ..audit.scanner import Progress, scan
from ..errors import AuditError
from ..report.records import Change, Crash, Evidence, Finding, Remedy, Report
from ..report.records.report import Suspicion, Triage
from ..report.stamp import new_report
from .reading import plain_text
from .search import hits
from .table import Cause, Signature, causes

_MOST_LINES = 6
# The file that the loader was working on, at the start of its message.
_NAMED = re.compile(
    r"(?<!\S)(\.{0,2}/[^\s:]+): (?:error while loading|symbol lookup error|undefined symbol|\S+: version )"
)
_MOST_NAMED = 4
_NONE = "no known cause; `envaudit run -- COMMAND` diagnoses a failure that can be repeated on this machine"


@dataclass
class Match:
    """A known cause that a log points to."""

    cause: Cause
    signatures: set[Signature] = field(default_factory=set)
    lines: dict[str, int] = field(default_factory=dict)
    """Each distinct line that matched, with the number of its first occurrence."""
    variables: tuple[str, ...] = ()
    """Those of the cause's variables that are set here, or that the log names."""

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
        unsets = [Remedy(f"Unset {name}", (Change("unset-variable", name),)) for name in self.variables]
        return Finding(
            id=cause.id,
            key=f"{cause.id}:log",
            probe=cause.probes[0],
            severity=cause.severity,
            verdict="suspected",
            title=cause.title,
            cause=cause.cause,
            caveat=f"a log proves nothing; `{self.scan}` settles it on the machine where it failed",
            evidence=(
                *(Evidence("log", f"line {number}: {text}") for number, text in lines),
                *(
                    Evidence("variable", f"{name} is set here, or named in the log", name=name)
                    for name in self.variables
                ),
            ),
            remedies=(*unsets, *(Remedy(fix, (Change("advice", fix),)) for fix in cause.fixes)),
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
    for match in found.values():
        match.variables = tuple(
            name for name in match.cause.unset if name in os.environ or name.encode() in raw
        )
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


def triage_report(log: str, matches: Sequence[Match]) -> Report:
    findings = tuple(match.finding() for match in matches)
    suspicions = (Suspicion(f.key, m.closeness, m.scan) for f, m in zip(findings, matches, strict=True))
    triage = Triage(log, tuple(suspicions))
    return replace(new_report("triage"), findings=findings, triage=triage, notes=() if matches else (_NONE,))


def verified_report(
    log: str, matches: Sequence[Match], options: Options, progress: Progress | None
) -> Report:
    """Run the scans that settle the matches. Their findings come first; a match stays suspected."""
    registry.check_names([*options.only, *options.skip], registry.installed())
    report = triage_report(log, matches)
    wanted = dict.fromkeys(probe for match in matches for probe in match.cause.probes)
    probes = tuple(p for p in wanted if p not in options.skip and p in (options.only or wanted))
    if not probes or not report.triage:
        return report
    options = replace(options, only=probes)
    scanned = scan(options, progress=progress)
    for named in _scans_of_named_files(matches, options):
        scanned = replace(
            scanned,
            findings=tuple(merge(scanned.findings + named.findings)),
            checked=scanned.checked + named.checked,
            failures=scanned.failures + named.failures,
        )
    pairs = zip(report.triage.suspicions, matches, strict=True)
    return replace(
        scanned,
        command="triage",
        findings=scanned.findings + report.findings,
        triage=Triage(log, tuple(_settled(suspicion, match, scanned) for suspicion, match in pairs)),
    )


def _scans_of_named_files(matches: Sequence[Match], options: Options) -> Iterator[Report]:
    """A static scan of each file that the log names. They are never loaded: the log may be a stranger's."""
    if options.targets or options.root != "/" or LINKAGE not in options.only:
        return
    paths = dict.fromkeys(path for match in matches for line in match.lines for path in _NAMED.findall(line))
    for path in list(filter(os.path.isfile, paths))[:_MOST_NAMED]:
        try:
            yield scan(replace(options, targets=(path,), only=(LINKAGE,), static=True))
        except AuditError:
            # The same name may be any kind of file on this machine.
            continue


def _settled(suspicion: Suspicion, match: Match, scanned: Report) -> Suspicion:
    probes = match.cause.probes
    if faults := tuple(f.key for f in scanned.findings if f.is_fault and f.probe in probes):
        return replace(suspicion, verified="faults", faults=faults)
    looked = [done for done in scanned.stated if done.probe == probes[0]]
    gaps = {gap.probe for gap in scanned.not_checked} | {failure.probe for failure in scanned.failures}
    # A clean host says nothing about a program or an environment that was never scanned.
    settled = any(done.target or not match.cause.target for done in looked) and probes[0] not in gaps
    return replace(suspicion, verified="no-fault" if settled else "not-checked")


def cause_pages() -> dict[str, RulePage]:
    """The page of each known cause, for `envaudit explain`. It is made from the cause's row."""
    return {cause.id: RulePage(cause.id, _markdown(cause)) for cause in sorted(causes(), key=lambda c: c.id)}


def _markdown(cause: Cause) -> str:
    symptoms = []
    for signature in cause.signatures:
        where = " in the stack of a crash" if signature.in_crash else ""
        beside = "".join(f", near the likes of `{group[0].text}`" for group in signature.near)
        symptoms.append("- " + ", ".join(f"`{phrase.text}`" for phrase in signature.any) + where + beside)
    sections = {
        "Symptom": "A log holds one of these. `{a|b}` is a choice, `%` a number, `~` and `*` any text.\n\n"
        + "\n".join(symptoms),
        "Cause": cause.cause,
        "How it is proved": f"A log only raises the suspicion. `{Match(cause).scan}` settles it, and "
        "`envaudit triage --verify` runs that scan.",
        "Fixes": "\n".join(
            [*(f"- Unset {name}, if it is set" for name in cause.unset), *(f"- {fix}" for fix in cause.fixes)]
        ),
        "Sources": "\n".join(dict.fromkeys(f"- {signature.source}" for signature in cause.signatures)),
    }
    return f"# {cause.title}\n" + "".join(f"\n## {name}\n\n{text}\n" for name, text in sections.items())
