"""Gives the findings of a report that the first release saved the fields that they lack.

That release kept some facts only in the sentences of its notes. No other code may read those sentences.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_OTHER_TARGET = re.compile(r"also in (.+)", re.DOTALL)
_BROKEN_FILES = re.compile(r"it breaks ([0-9][0-9,]{0,12}) files in all")
_FIRST_EXAMINED = re.compile(r"(.+) had not been examined before", re.DOTALL)


def migrate(document: dict[str, Any]) -> dict[str, Any]:
    """Complete a report's JSON in place, and return it. What is damaged is left for the decoder to refuse."""
    for finding in _findings(document):
        notes = _notes(finding)
        counts = (int(count.replace(",", "")) for count in _captured(_BROKEN_FILES, notes))
        finding.setdefault("other_targets", _captured(_OTHER_TARGET, notes))
        finding.setdefault("broken_file_count", sum(counts))
        finding.setdefault("first_examined", _captured(_FIRST_EXAMINED, notes))
    return document


def _findings(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Every finding, including those in the sections that `diff`, `report` and `fix` add."""
    pending: list[Any] = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict) and "key" in value and isinstance(value.get("evidence"), list):
            yield value
        elif isinstance(value, dict):
            pending += value.values()


def _notes(finding: dict[str, Any]) -> list[str]:
    notes = (each for each in finding["evidence"] if isinstance(each, dict) and each.get("kind") == "note")
    return [note["text"] for note in notes if isinstance(note.get("text"), str)]


def _captured(pattern: re.Pattern[str], notes: list[str]) -> list[str]:
    return [match[1] for note in notes if (match := pattern.fullmatch(note))]
