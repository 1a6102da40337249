"""Reading a saved report, whatever has happened to it on the way."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

from ..errors import AuditError
from ..report.codec import ShapeError, decode
from ..report.records import SCHEMA_VERSION, Report
from .migration import migrate

SIZE_LIMIT = 256 << 20
FAILURE_MARK = "scan failed: "
"""What the cluster recipes write, with the reason, in place of a report."""


class ReportError(AuditError):
    """A file is no report that this release can read."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name}: {reason}")
        self.reason = reason


class NewerReportError(ReportError):
    """It is whole, but of a later format."""


def read_report(path: str) -> Report:
    """ "-" is standard input."""
    try:
        if path == "-":
            return parse_report(sys.stdin.buffer.read(SIZE_LIMIT + 1) if sys.stdin else b"", "standard input")
        with open(path, "rb") as file:
            return parse_report(file.read(SIZE_LIMIT + 1), path)
    except OSError as error:
        raise ReportError(path, (error.strerror or "cannot be read").lower()) from error


def parse_report(content: bytes, name: str) -> Report:
    if len(content) > SIZE_LIMIT:
        raise ReportError(name, f"it is larger than {SIZE_LIMIT >> 20} MiB")
    document = _document(_text(content, name), name)
    version = document.get("schema_version")
    if type(version) is not int or version < 1:
        raise ReportError(name, "it is JSON, but no report of envaudit: it has no valid schema_version")
    if version > SCHEMA_VERSION:
        raise NewerReportError(
            name,
            f"its format is version {version}, and this envaudit reads only up to {SCHEMA_VERSION}; "
            "upgrade envaudit",
        )
    # Every field has a default, and a report of nothing but defaults would read as a healthy machine.
    if "findings" not in document:
        raise ReportError(name, "it is damaged: it has no list of findings")
    try:
        return decode(Report, migrate(document))
    except ShapeError as error:
        raise ReportError(name, f"it is damaged: {error}") from error


def _text(content: bytes, name: str) -> str:
    """PowerShell redirects into UTF-16, and Windows editors add a byte order mark."""
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        if error.end == len(content):
            raise ReportError(name, "it is cut short") from error
        raise ReportError(
            name, f"it is not text in {encoding.upper()}, from byte {error.start} on"
        ) from error


def _document(text: str, name: str) -> dict[str, Any]:
    # A report that was copied from a bug tracker keeps its Markdown fence.
    if text.lstrip().startswith("```"):
        text = text.strip().partition("\n")[2].removesuffix("```")
    start = text.lstrip()
    if not start.strip("\0"):
        raise ReportError(name, "it is empty")
    if start.startswith(FAILURE_MARK):
        raise ReportError(name, " ".join(start[:1000].split()))
    if not start.startswith("{"):
        raise ReportError(name, "it is no JSON report; `envaudit scan --format json` writes one")
    try:
        document: dict[str, Any] = json.loads(text)
    except json.JSONDecodeError as error:
        raise ReportError(name, _why_not_json(text, error)) from error
    except (ValueError, RecursionError) as error:
        raise ReportError(name, "it is damaged: a number is too long, or it is nested too deeply") from error
    return document


def _why_not_json(text: str, error: json.JSONDecodeError) -> str:
    if error.msg == "Extra data":
        return f"something else follows the report, from line {error.lineno} on; a file holds one report"
    if error.msg.startswith("Unterminated") or not re.search(r"[,}\]]", text[error.pos :]):
        return f"it is cut short, in line {error.lineno}"
    return f"it is damaged in line {error.lineno}, column {error.colno}: {error.msg}"
