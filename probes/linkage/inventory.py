"""Which copy of each library a target gets, so that two scans can be compared."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from envaudit.audit.cause.copies import Copies
from envaudit.linker import Loaded, Process
from envaudit.report.records import Item

from .causes import Symptom


def items(target: str | None, copies: Copies, loaded: Iterable[tuple[Loaded, Process]]) -> Iterator[Item]:
    """Where files of one target get different copies of a library, the first stands for them."""
    seen = set()
    for obj, process in loaded:
        name = obj.elf.soname or os.path.basename(obj.path)
        if name not in seen:
            seen.add(name)
            losers = tuple(
                c.elf.path for c in copies.of(name, process, obj.loaded_by) if c.elf is not obj.elf
            )
            version = os.path.basename(obj.path).partition(".so.")[2] or None
            yield Item("linkage", "library", name, target, obj.path, version, losers=losers)


def loose_ends(target: str | None, symptoms: Iterable[Symptom]) -> Iterator[Item]:
    """With these, a later scan can tell a symbol that a dependency has dropped from an unknown host's."""
    undefined: dict[str, set[str]] = {}
    for failure in (failure for symptom in symptoms for failure in symptom.failures):
        if failure.requester:
            undefined.setdefault(failure.requester.path, set()).add(failure.name)
    for path, names in undefined.items():
        # With a `path`, the scan would look up the package of each, and a system has hundreds of plugins.
        yield Item("linkage", "library", path, target, undefined=tuple(sorted(names)))
