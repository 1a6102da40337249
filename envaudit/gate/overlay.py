"""A root with files laid over it and files taken from it. The root itself is never written."""

from __future__ import annotations

import errno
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
class _Layers:
    base: Root
    upper: Path
    whiteouts: Path
    changes: dict[str, dict[str, bool]] = field(default_factory=dict)
    """For each folder: the names that differ from the base's, and whether each is there now."""
    folders: set[str] = field(default_factory=set)
    """Those that `upper` has."""

    @functools.cached_property
    def has_overlayfs(self) -> bool:
        """Whether this machine's bubblewrap can mount an overlay."""
        bwrap = shutil.which("bwrap") or shutil.which("bwrap", path=os.defpath)
        usage = subprocess.run([bwrap, "--help"], capture_output=True, check=False).stdout if bwrap else b""
        return b"--ro-overlay" in usage


class Overlay(Root):
    """What is added lies in a private tree, under paths whose folders hold no links."""

    def __init__(self, base: Root, folder: Path) -> None:
        super().__init__(base.folder)
        self._base = base
        self._layers = _Layers(base, folder / "added", folder / "removed")
        self._layers.upper.mkdir(parents=True)
        self._upper = str(self._layers.upper)
        self._own: set[str] = set()
        """The paths for which only the private tree counts, whether or not it has them."""
        self._cut_off: tuple[str, ...] = ()
        """Links to folders that are gone, through which the root must no longer be reached."""

    @property
    def live(self) -> bool:
        return False

    def locate(self, real_path: str) -> str:
        own = real_path in self._own or real_path.startswith(self._cut_off)
        return self._upper + real_path if own else self._base.locate(real_path)

    def listdir(self, path: str) -> list[str]:
        """New names come last. Their real place in `readdir` order is up to the file system."""
        real = self.realpath(path)
        changes = self._layers.changes.get(real, {})
        old = [name for name in super().listdir(path) if name not in changes]
        return old + [name for name, present in changes.items() if present]

    def mounts(self) -> list[str]:
        return _mounts(self._layers)

    def entry(self, path: str) -> str:
        """The path with its folder resolved. Raises `OSError` for a link loop."""
        folder, name = os.path.split(path)
        self.host_path(folder)
        return os.path.join(self.realpath(folder), name)

    def remove(self, path: str) -> None:
        """Take a file or a link away. Folders stay."""
        real = self.entry(path)
        if (mode := self._mode(real)) is not None and not stat.S_ISDIR(mode):
            self._claim(real, present=False)

    def add(self, path: str, *, content: Path | None = None, link: str | None = None) -> str | None:
        """Lay a file or a link, and give its real path. None if a folder is in its way, and stays."""
        real = self.entry(path)
        if stat.S_ISDIR(self._mode(real) or 0):
            return None
        self._make_folder(os.path.dirname(real))
        self._claim(real, present=True)
        if content is not None:
            os.link(content, self._upper + real)
        elif link is not None:
            os.symlink(link, self._upper + real)
            self._forget_links()
        return real

    def _mode(self, real: str) -> int | None:
        try:
            return os.lstat(self.locate(real)).st_mode
        except (OSError, ValueError):
            return None

    def _make_folder(self, real: str) -> None:
        """Each step is known to be a folder before the next is made, so no link is ever followed."""
        missing = []
        while real != "/" and real not in self._layers.folders:
            missing.append(real)
            real = os.path.dirname(real)
        for folder in reversed(missing):
            if (mode := self._mode(folder)) is None:
                if folder in self._own:
                    self._cut_off += (folder + "/",)
                self._claim(folder, present=True)
            elif not stat.S_ISDIR(mode):
                raise NotADirectoryError(errno.ENOTDIR, f"{folder} is not a folder")
            os.mkdir(self._upper + folder)
            os.chmod(self._upper + folder, 0o755)
            self._layers.folders.add(folder)

    def _claim(self, real: str, *, present: bool) -> None:
        mode = self._mode(real)
        if mode is not None and real in self._own:
            os.unlink(self._upper + real)
        elif stat.S_ISLNK(mode or 0) and self._base.is_dir(real):
            self._cut_off += (real + "/",)
        self._own.add(real)
        self._layers.changes.setdefault(os.path.dirname(real), {})[os.path.basename(real)] = present
        if stat.S_ISLNK(mode or 0):
            self._forget_links()

    def _forget_links(self) -> None:
        self._resolved = {"/": "/"}


def _mounts(layers: _Layers) -> list[str]:
    """The overlay as arguments for bubblewrap."""
    touched = {str(above) for folder in layers.changes for above in (folder, *Path(folder).parents)}
    # The sandbox builds its top folder entry by entry, so new entries can simply be added there.
    new = [
        name for name in layers.changes.get("/", {}) if not os.path.lexists(layers.base.locate(f"/{name}"))
    ]
    added = (word for name in new for word in _entry(f"{layers.upper}/{name}", f"/{name}"))
    return [*layers.base.mounts(), *added, *_below(layers, "/", touched)]


def _below(layers: _Layers, folder: str, touched: set[str]) -> Iterator[str]:
    changes = layers.changes.get(folder, {})
    for name in sorted(layers.base.listdir(folder)):
        if (path := os.path.join(folder, name)) in touched and name not in changes:
            yield from _merged(layers, path, touched)


def _merged(layers: _Layers, folder: str, touched: set[str]) -> Iterator[str]:
    """A folder that is mounted as the base has it, and that has changes in it or below it."""
    changes, old, new = layers.changes.get(folder, {}), layers.base.locate(folder), f"{layers.upper}{folder}"
    names = layers.base.listdir(folder)
    in_place = all(_is_file(f"{old}/{name}") and _is_file(f"{new}/{name}") for name in changes)
    if not in_place and len(names) > _MOST_BINDS and layers.has_overlayfs:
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
    if os.path.islink(source):
        return "--symlink", os.readlink(source), path
    return "--ro-bind-try", source, path


def _is_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _whiteouts(layers: _Layers, top: str) -> str:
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
