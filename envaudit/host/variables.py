"""The variables that affect loading or the GPU stack. No other ever goes into a report.

The same table says which of them a search for a cause may take away.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from ..data import read_table

# A wide pattern such as CUDA_* must not sweep a credential into a report that gets pasted in public.
_SECRET = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|LICEN[CS]E|AUTH|COOKIE|(^|_)(API)?KEY(_|$)", re.IGNORECASE
)
_LIST = re.compile(r"PATH$|_DIRS$|FILENAMES$|_FILES$|_LAYERS$|^LD_(PRELOAD|AUDIT)$|^GLIBC_TUNABLES$")


def relevant(env: Mapping[str, str]) -> dict[str, str]:
    """Those of `env` that matter, sorted by name."""
    return {name: env[name] for name in sorted(env) if _is_in("group", name) and not _SECRET.search(name)}


def unlisted(env: Mapping[str, str]) -> list[str]:
    """The names of the other variables that a canary may do without. Their values go into no report."""
    names = (name for name in sorted(env) if name.isidentifier() and may_change_in_canary(name))
    return [
        name for name in names if not (_is_in("group", name) or _is_in("guard", name) or _SECRET.search(name))
    ]


def is_list(name: str) -> bool:
    """Whether the variable holds entries that are parted by colons."""
    return bool(_LIST.search(name))


def why_kept(name: str) -> str | None:
    """Why this variable is never taken away. None if it may be."""
    rows = (row for row in _rows("kept") if any(fnmatch.fnmatchcase(name, each) for each in row["names"]))
    return next((str(row["reason"]) for row in rows), None)


def selects_drivers(name: str) -> bool:
    """Whether the variable tells an ICD loader which drivers or layers to open."""
    return _is_in("selector", name)


def is_stack_folder(name: str) -> bool:
    """Whether the variable is known to name a folder that the stack reads, and so holds no user's results."""
    return _is_in("folder", name)


def may_change_in_canary(name: str) -> bool:
    """A canary is built for certain drivers, and must not come to start others."""
    return not why_kept(name) and not selects_drivers(name)


def _rows(table: str) -> list[dict[str, Any]]:
    return list(read_table(__file__, "variables.toml")[table])


def _is_in(table: str, name: str) -> bool:
    names, prefixes, patterns = _sorted_by_form(table)
    return name in names or name.startswith(prefixes) or any(fnmatch.fnmatchcase(name, p) for p in patterns)


@cache
def _sorted_by_form(table: str) -> tuple[set[str], tuple[str, ...], set[str]]:
    """The table's plain names, prefixes and other patterns. One expression for all is slow to compile."""
    entries = {name for row in _rows(table) for name in row["names"]}
    names = set(filter(str.isidentifier, entries))
    prefixed = {entry for entry in entries if entry.endswith("*") and entry[:-1].isidentifier()}
    return names, tuple(entry[:-1] for entry in prefixed), entries - names - prefixed
