"""Waivers: findings and gaps that `envaudit.toml` accepts, each with a reason and perhaps an expiry."""

from __future__ import annotations

import contextlib
import datetime
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..data import tomllib
from ..errors import AuditError
from ..inputs import read_input
from ..lazy import dataclass
from ..report.records import Finding, NotChecked, Report, Waiver
from ..report.records.report import GAP_KEY
from ..report.status import importance
from .registry import check_names

DEFAULT_FILE = "envaudit.toml"
SIZE_LIMIT = 1 << 20
# The other commands report only a part of what is wrong, so a waiver that they miss may be in use.
_WHOLE_AUDITS = ("scan", "check")
_FIELDS = ("key", "reason", "expires")


@dataclass(frozen=True, slots=True)
class Entry:
    """One `[[waiver]]`."""

    key: str
    """A key, or the part before its colon for all that begin so. `*` stands for any run of characters."""
    reason: str
    expires: datetime.date | None = None
    """The last day on which it holds."""

    def matches(self, key: str) -> bool:
        """Only a waiver that spells out `not-checked.` covers a gap: `*` alone accepts known faults."""
        rule, colon, subject = self.key.partition(":")
        own_rule, _, own_subject = key.partition(":")
        if key.startswith(GAP_KEY) and not rule.lower().startswith(GAP_KEY):
            return False
        return _fits(rule.lower(), own_rule) and (not colon or _fits(subject, own_subject))

    @property
    def waiver(self) -> Waiver:
        return Waiver(self.reason, self.expires.isoformat() if self.expires else None)


def read_waivers(path: str | None = None) -> tuple[Entry, ...]:
    """The waivers in `path`, or else in the current folder's `envaudit.toml`, if it has one."""
    if path is None and not os.path.lexists(DEFAULT_FILE):
        return ()
    # A pipe that the user names is meant. One that happens to lie in the folder would block.
    if path is None and not os.path.isfile(DEFAULT_FILE):
        raise AuditError(f"{DEFAULT_FILE} is not a regular file")
    name = DEFAULT_FILE if path is None else path
    try:
        return parse_waivers(read_input(name, SIZE_LIMIT))
    except OSError as error:
        raise AuditError(f"cannot read {name}: {error.strerror}") from error
    except AuditError as error:
        raise AuditError(f"{name}: {error}") from error


def parse_waivers(content: bytes) -> tuple[Entry, ...]:
    import webencodings

    try:
        text, _ = webencodings.decode(content, "utf-8", errors="strict")
        document = tomllib.loads(re.sub("\r\n?", "\n", text))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AuditError(f"line {line} is not UTF-8; save the file in that encoding") from error
    except (ValueError, RecursionError) as error:
        raise AuditError(f"it is not valid TOML: {error}") from error
    tables = _fields(document, ["waiver"], "section").get("waiver", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise AuditError("each waiver starts with the line [[waiver]], in double brackets")
    entries = []
    for number, table in enumerate(tables, 1):
        try:
            entries.append(_entry(_fields(table, _FIELDS, "field")))
        except AuditError as error:
            raise AuditError(f"waiver {number}: {error}") from error
    return tuple(entries)


def waive(report: Report, entries: Sequence[Entry], today: datetime.date | None = None) -> Report:
    """Mark the findings and gaps that are waived. Notes name the waivers that have expired or are unused."""
    if not entries:
        return report
    today = today or datetime.datetime.now(datetime.timezone.utc).date()
    current = [entry for entry in entries if not entry.expires or entry.expires >= today]
    findings = sorted((_waived(finding, current) for finding in report.findings), key=importance)
    notes = [f"The waiver for {e.key} expired on {e.expires}." for e in entries if e not in current]
    if report.command in _WHOLE_AUDITS:
        notes += filter(None, (_unused(entry, report) for entry in current))
    return replace(
        report,
        findings=tuple(findings),
        not_checked=tuple(_waived_gap(gap, current) for gap in report.not_checked),
        notes=tuple(dict.fromkeys([*report.notes, *notes])),
    )


def _waived(finding: Finding, entries: Sequence[Entry]) -> Finding:
    entry = next((entry for entry in entries if entry.matches(finding.key)), None)
    if entry is None or finding.verdict == "cleared":
        return finding
    return replace(finding, waiver=entry.waiver)


def _waived_gap(gap: NotChecked, entries: Sequence[Entry]) -> NotChecked:
    covering = [next((entry for entry in entries if entry.matches(key)), None) for key in gap.keys]
    return replace(gap, waiver=covering[0].waiver) if covering[0] and all(covering) else gap


def _unused(entry: Entry, report: Report) -> str:
    keys = [finding.key for finding in report.findings if finding.verdict != "cleared"]
    keys += [key for gap in report.not_checked for key in gap.keys]
    if any(map(entry.matches, keys)):
        return ""
    probe = re.split("[.:]", entry.key.lower().removeprefix(GAP_KEY))[0]
    looked = {done.probe for done in report.stated} | {finding.probe for finding in report.findings}
    # A waiver for what was not looked at may well be needed still.
    doubt = "" if any(_fits(probe, name) for name in looked) else f", but nothing was checked by {probe}"
    return f"The waiver for {entry.key} is unused: it matches no finding{doubt}."


def _fits(pattern: str, text: str) -> bool:
    """Only `*` is special, since keys hold brackets and question marks of their own."""
    first, *parts = pattern.split("*")
    if not parts:
        return text == pattern
    at = len(first)
    for part in parts[:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text.startswith(first) and text[at:].endswith(parts[-1])


def _fields(table: dict[str, Any], known: Collection[str], what: str) -> dict[str, Any]:
    fields = {name.lower(): value for name, value in table.items()}
    if len(fields) < len(table):
        raise AuditError(f"a {what} is spelled in two ways that differ only in letter case")
    check_names(fields, known, what)
    return fields


def _entry(fields: dict[str, Any]) -> Entry:
    for name in ("key", "reason"):
        if not isinstance(fields.get(name), str) or not fields[name].strip():
            raise AuditError(f'it needs a {name}, as in {name} = "..."')
    expires = _date(fields["expires"]) if "expires" in fields else None
    return Entry(fields["key"].strip(), " ".join(fields["reason"].split()), expires)


def _date(value: object) -> datetime.date:
    if isinstance(value, datetime.datetime):
        return value.date()
    if isinstance(value, datetime.date):
        return value
    with contextlib.suppress(ValueError):
        return datetime.datetime.strptime(str(value).strip(), "%Y-%m-%d").date()
    raise AuditError(f"expires should be a date such as 2030-01-31 (year, month, day), not {value}")
