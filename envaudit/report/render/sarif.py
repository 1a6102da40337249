"""The report as SARIF 2.1.0. Section numbers are those of the OASIS standard.

A suspected finding has the kind `open`, a cleared one `pass`, and a waived one a suppression. What was not
checked is a notification, and a blocked check makes `executionSuccessful` false.
"""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import quote

from ..codec import encode
from ..records import Finding, Report
from ..sections import all_tables
from ..status import obstacles, summary
from ..words import NO_BYTE, printable
from . import Style, details

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LEVELS = {"error": "error", "warning": "warning", "info": "note"}
_KINDS = {"confirmed": "fail", "predicted": "fail", "suspected": "open", "cleared": "pass"}
Json = dict[str, Any]


def render(report: Report, style: Style) -> str:
    rules = sorted({finding.id for finding in report.findings})
    run = {
        "tool": {"driver": {"name": "envaudit", "version": report.version, "rules": list(map(_rule, rules))}},
        "invocations": [_invocation(report)],
        "results": [_result(finding, rules.index(finding.id)) for finding in report.findings],
        "properties": {
            "command": report.command,
            "tables": encode(list(all_tables(report))),
        },
    }
    return json.dumps(_harmless({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}), indent=1) + "\n"


def _rule(rule: str) -> Json:
    return {
        "id": rule,
        "shortDescription": _message(rule.replace(".", ": ", 1).replace("-", " ")),
        "help": _message(f"`envaudit explain {rule}` describes this rule and its fixes."),
    }


def _result(finding: Finding, rule_index: int) -> Json:
    kind = _KINDS[finding.verdict]
    paths = list(dict.fromkeys(culprit.path for culprit in finding.culprits))
    if not paths and (finding.target or "").startswith("/"):
        paths = [finding.target or ""]
    result: Json = {
        "ruleId": finding.id,
        "ruleIndex": rule_index,
        "kind": kind,
        # Only a failure may have a level (3.27.10).
        "level": _LEVELS[finding.severity] if kind == "fail" else "none",
        "message": _message(f"{printable(finding.title)}\n{details.plain_text(finding)}".strip()),
        # More than one location would mean that each has to be changed (3.27.12).
        "locations": [_location(path) for path in paths[:1]],
        "relatedLocations": [{"id": n, **_location(path)} for n, path in enumerate(paths[1:], 1)],
        "partialFingerprints": {"envauditKey/v1": finding.key},
        # Where one result has this array, all must (3.27.23).
        "suppressions": [],
        "properties": {"probe": finding.probe, "severity": finding.severity, "verdict": finding.verdict},
    }
    if finding.waiver:
        result["suppressions"] = [
            {"kind": "external", "status": "accepted", "justification": finding.waiver.reason}
        ]
    return result


def _location(path: str) -> Json:
    uri = quote(printable(path) if NO_BYTE.search(path) else path.encode(errors="surrogateescape"))
    return {"physicalLocation": {"artifactLocation": {"uri": f"file://{uri}" if path[:1] == "/" else uri}}}


def _invocation(report: Report) -> Json:
    unfinished = bool(obstacles(report) or (report.run and report.run.status))
    notices = [("error", summary(report))] if unfinished else []
    notices += [("error", f"The {f.probe} probe failed: {f.message}") for f in report.failures]
    notices += [
        ("note", f"Not checked ({', '.join(filter(None, [gap.probe, gap.target]))}): {gap.reason}")
        for gap in report.not_checked
    ]
    notices += [("note", note) for note in report.notes]
    return {
        "executionSuccessful": not unfinished,
        "toolExecutionNotifications": [
            {"level": level, "message": _message(printable(text))} for level, text in notices
        ],
    }


def _message(text: str) -> Json:
    """A SARIF message that shows the text as it is."""
    # Braces would be placeholders (3.11.5), and `[text](target)` a link, even in plain text (3.11.6).
    if "](" in text:
        text = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _harmless(value: Any) -> Any:
    """A JSON value with each string made printable: strict readers refuse a lone surrogate."""
    # Viewers also print control characters as they are given.
    if isinstance(value, dict):
        return {name: _harmless(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_harmless, value))
    return "\n".join(map(printable, value.split("\n"))) if isinstance(value, str) else value
