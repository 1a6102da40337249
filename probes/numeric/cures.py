"""Remedies that several subjects have in common."""

from __future__ import annotations

from collections.abc import Iterator

from envaudit.audit.findings import remedy
from envaudit.report.records import Change, Remedy
from envaudit.scenario import Environment

_LOADER_LISTS = ("LD_PRELOAD", "LD_LIBRARY_PATH")


def variable_remedies(env: Environment, prefixes: tuple[str, ...] = ()) -> Iterator[Remedy]:
    """Untested: leaving out each entry of the loader's lists, and each variable with such a name."""
    for name in sorted(name for name in env if name.startswith(prefixes)):
        yield remedy(f"Unset {name}", Change("unset-variable", name))
    for name in _LOADER_LISTS:
        for entry in dict.fromkeys(filter(None, env.entries(name))):
            yield remedy(f"Remove {entry} from {name}", Change("remove-entry", name, entry))
