"""What was checked, what could not be, and which copy of each library a target gets."""

from __future__ import annotations

import os
from collections.abc import Iterator

from envaudit.audit.target import Target
from envaudit.report.records import Checked, Item, NotChecked
from envaudit.report.words import counted, listed

from .facts import Facts

_NOUNS = {
    ("program", "programs"): ("start", "program"),
    ("extension module", "extension modules"): ("module",),
    ("library", "libraries"): ("library", "plugin"),
    ("compute library", "compute libraries"): ("stack", "later"),
}


def inventory(target: Target, facts: Facts) -> Iterator[Item]:
    for name, (path, losers) in facts.libraries.items():
        version = os.path.basename(path).partition(".so.")[2] or None
        yield Item("linkage", "library", name, target.name, path, version, losers=losers)
    # With these, a later scan can tell a symbol that a dependency has dropped from an unknown host's.
    for path, names in facts.undefined.items():
        # With a `path`, the scan would look up the package of each, and a system has hundreds of plugins.
        yield Item("linkage", "library", path, target.name, undefined=tuple(sorted(names)))


def checked(target: Target, facts: Facts) -> Iterator[Checked | NotChecked]:
    parts = []
    for noun, kinds in _NOUNS.items():
        if files := {name for kind, name in facts.predicted if name and kind in kinds}:
            parts.append(counted(len(files), *noun))
    if facts.predicted and (parts or not facts.unknown):
        what = listed(parts) if parts else "the start of any program"
        yield Checked("linkage", f"libraries, versions and symbols for {what}", target.name)
    for reason, paths in facts.unknown.items():
        names = list(dict.fromkeys(paths))
        examples = listed(dict.fromkeys(map(os.path.basename, names)), 3)
        some = f"{counted(len(names), 'file')} {reason}: {examples}"
        what = some if examples else f"the start of any program, {reason}"
        yield NotChecked("linkage", what, target.name, files=tuple(filter(None, names)))
    if facts.replaced and facts.replaced.error:
        yield NotChecked("linkage", facts.replaced.error, target.name)
