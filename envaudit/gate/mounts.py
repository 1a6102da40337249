"""An overlay as arguments for bubblewrap."""

from __future__ import annotations

import functools
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..host.root import Root

# Binding entries one by one always works, but takes time with the square of their number. overlayfs is
# quick, but needs bubblewrap 0.11, and refuses a folder with mounts below it, such as /etc in a container.
_MOST_BINDS = 300


@dataclass
class Layers:
    base: Root
    upper: Path
    whiteouts: Path
    changes: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For each folder: the names that differ from the base's, and whether each is there now."""
    folders: set[str] = field(default_factory=set)
    """Those that `upper` has."""


def overlay_mounts(layers: Layers) -> list[str]:
    touched = {str(above) for folder in layers.changes for above in (folder, *Path(folder).parents)}
    # The sandbox builds its top folder entry by entry, so new entries can simply be added there.
    new = [
        name for name in layers.changes.get("/", {}) if not os.path.lexists(layers.base.locate(f"/{name}"))
    ]
    added = (word for name in new for word in _entry(f"{layers.upper}/{name}", f"/{name}"))
    return [*layers.base.mounts(), *added, *_below(layers, "/", touched)]


def _below(layers: Layers, folder: str, touched: set[str]) -> Iterator[str]:
    changes = layers.changes.get(folder, {})
    for name in sorted(layers.base.listdir(folder)):
        if (path := os.path.join(folder, name)) in touched and name not in changes:
            yield from _merged(layers, path, touched)


def _merged(layers: Layers, folder: str, touched: set[str]) -> Iterator[str]:
    """A folder that is mounted as the base has it, and that has changes in it or below it."""
    changes, old, new = layers.changes.get(folder, {}), layers.base.locate(folder), f"{layers.upper}{folder}"
    names = layers.base.listdir(folder)
    in_place = all(_is_file(f"{old}/{name}") and _is_file(f"{new}/{name}") for name in changes)
    if not in_place and len(names) > _MOST_BINDS and _has_overlay():
        for source in filter(os.path.isdir, (old, _whiteouts(layers, folder), new)):
            yield from ("--overlay-src", source)
        yield from ("--ro-overlay", folder)
        return
    if not in_place:
        yield from ("--tmpfs", folder)
        for name in sorted(set(names) - changes.keys()):
            yield from _entry(f"{old}/{name}", f"{folder}/{name}")
    for name in sorted(name for name, present in changes.items() if present):
        yield from _entry(f"{new}/{name}", f"{folder}/{name}")
    yield from _below(layers, folder, touched)


def _entry(source: str, path: str) -> tuple[str, ...]:
    return (
        ("--symlink", os.readlink(source), path)
        if os.path.islink(source)
        else ("--ro-bind-try", source, path)
    )


def _is_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _whiteouts(layers: Layers, top: str) -> str:
    """A layer that hides what was removed. Anyone may make these devices since Linux 5.8."""
    for folder, changes in layers.changes.items():
        for name in changes if (folder + "/").startswith(top + "/") else ():
            if not changes[name]:
                os.makedirs(f"{layers.whiteouts}{folder}", exist_ok=True)
                try:
                    os.mknod(f"{layers.whiteouts}{folder}/{name}", stat.S_IFCHR, os.makedev(0, 0))
                except FileExistsError:
                    continue
    return f"{layers.whiteouts}{top}"


@functools.cache
def _has_overlay() -> bool:
    bwrap = shutil.which("bwrap") or shutil.which("bwrap", path=os.defpath)
    usage = (
        subprocess.run([bwrap, "--help"], env={}, capture_output=True, check=False).stdout if bwrap else b""
    )
    return b"--ro-overlay" in usage
