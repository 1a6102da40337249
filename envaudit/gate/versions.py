"""Whether a version is in a range, by the rules of each package manager."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..host.packages.metadata import Manager, Relation
from ..host.packages.pip import in_range

_RPM_MARKS = {"~": -1, "^": 1}
_Key = Sequence[tuple[int, int, str]]


def satisfies(version: str, wanted: Relation, manager: Manager) -> bool:
    """An empty `version` is that of a name provided without one."""
    if not wanted.version or not version:
        # For rpm that provides every version, for dpkg none.
        return not wanted.version or manager == "rpm"
    if manager == "pip":
        return in_range(version, wanted.version)
    if manager == "conda":
        # Its ranges are Python's, with `|` for a choice, and no operator for a version or a pattern.
        return any(in_range(version, re.sub(r"^(?=\d)", "==", each)) for each in wanted.version.split("|"))
    return "<=>"[compare(version, wanted.version, manager) + 1] in wanted.operator


def compare(first: str, second: str, manager: Manager) -> int:
    """-1, 0 or 1, for two versions of the form `[epoch:]version[-release]`."""
    key = _rpm_key if manager == "rpm" else _dpkg_key
    for left, right in zip(_parts(first), _parts(second), strict=True):
        # rpm compares releases only where both sides give one.
        if (left and right) or manager != "rpm":
            width = 2 * max(len(left), len(right)) + 2
            one, other = ([*key(part), *[(0, 0, "")] * width][:width] for part in (left, right))
            if one != other:
                return -1 if one < other else 1
    return 0


def _parts(text: str) -> tuple[str, str, str]:
    epoch, _, rest = text.partition(":") if re.match(r"\d+:", text) else ("0", "", text)
    version, _, release = rest.rpartition("-") if "-" in rest else (rest, "", "")
    return epoch, version, release


def _rpm_key(text: str) -> _Key:
    """rpmvercmp: `~` sorts before the end, `^` just after it, then letters, then numbers."""
    return [
        (3, *_number(part)) if part.isdigit() else (_RPM_MARKS.get(part, 2), 0, part)
        for part in re.findall(r"[0-9]+|[A-Za-z]+|[~^]", text)
    ]


def _dpkg_key(text: str) -> _Key:
    """Debian Policy 5.6.12: `~` sorts before the end of a run of non-digits, then letters, then the rest."""
    key = []
    for words, digits in re.findall(r"([^0-9]*)([0-9]*)", text):
        key += [(-1 if char == "~" else 1 if char.isalpha() else 2, 0, char) for char in words]
        key.append((0, *_number(digits)))
    return key


def _number(digits: str) -> tuple[int, str]:
    return len(digits := digits.lstrip("0")), digits
