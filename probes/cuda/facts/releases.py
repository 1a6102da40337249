"""What is known of NVIDIA's releases. A version that the tables do not list is None: unknown, not wrong."""

from __future__ import annotations

import re
from typing import Any

from envaudit.toolkit import dataclass, read_table

Version = tuple[int, ...]
DRIVER_VERSION = r"\d{3,4}\.\d+(?:\.\d+)?"
DRIVER_FILE = re.compile(rf"\.so\.({DRIVER_VERSION})$")
"""The driver's libraries bear its release in their names."""


@dataclass(frozen=True, slots=True)
class Branch:
    """A series of drivers, such as 535."""

    number: int
    cuda: Version
    ptx: Version


def parse(text: str | None) -> Version:
    """The numbers that a version begins with, past any package epoch. Empty if there are none."""
    match = re.match(r"(?:\d+:)?(\d{1,9}(?:\.\d{1,9})*)", text or "")
    return tuple(map(int, match[1].split("."))) if match else ()


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def branch_of(driver: str | None) -> Branch | None:
    return next((branch for branch in _branches() if (branch.number,) == parse(driver)[:1]), None)


def newest_ptx(cuda: Version) -> Version:
    """That which a driver for this CUDA release reads. Empty if the table does not list the release."""
    return next((branch.ptx for branch in _branches() if branch.cuda == cuda), ())


def last_branch_for(sm: int) -> int | None:
    """The last series of drivers that supports this architecture. None if it has not been dropped."""
    rows = _table()["legacy"]["rows"]
    return next((row["branch"] for row in rows if sm <= row["sm"]), None)


def first_branch_with_ptx(isa: Version) -> Branch | None:
    return next((branch for branch in _branches() if branch.ptx >= isa), None)


def driver_floor(cuda_major: int) -> str | None:
    return next((row["driver"] for row in _table()["floor"] if row["cuda"] == cuda_major), None)


def oldest_sm(cuda_major: int) -> int | None:
    rows = _table()["oldest_architecture"]["rows"]
    return next((row["sm"] for row in rows if row["cuda"] == cuda_major), None)


def sm_of_device(pci_id: int) -> int | None:
    rows = _table()["devices"]["rows"]
    return next((row["sm"] for row in rows if row["first"] <= pci_id <= row["last"]), None)


def meaning_of(code: int | None) -> tuple[str, str] | None:
    """The cause behind one of the driver's error codes, and what to do."""
    rows = _table()["errors"]["rows"]
    return next(((row["cause"], row["advice"]) for row in rows if row["code"] == code), None)


def _branches() -> list[Branch]:
    rows = _table()["branches"]["rows"]
    return [Branch(row["branch"], parse(row["cuda"]), parse(row["ptx"])) for row in rows]


def _table() -> dict[str, Any]:
    return read_table(__file__, "releases.toml")
