"""The file system under audit. Every path that envaudit inspects goes through a `Root`."""

from __future__ import annotations

import errno
import fnmatch
import os
import stat
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from ..files import note_read
from ..inputs import read_at_most
from ..report.records import Package

# Linux gives up with ELOOP after this many links in one lookup (MAXSYMLINKS).
_MAX_LINKS = 40
TEXT_LIMIT = 16 << 20
# A read of no more than this only tells the kind of a file, and does not make it an input.
_SIGNATURE_SIZE = 64
ContainerRuntime = Literal["oci", "apptainer"]


class Image(NamedTuple):
    """What a container image holds besides its files."""

    runtime: ContainerRuntime
    variables: Mapping[str, str] = MappingProxyType({})
    workdir: str = "/"
    command: tuple[str, ...] = ()
    """The entry point and its default arguments."""
    deleted: Mapping[str, str] = MappingProxyType({})
    """The layer that deleted each file, by its path."""


class Root:
    """A root file system: this machine's, or a tree in a folder.

    Paths are absolute as the tree's own programs would write them. Links resolve as under `chroot`, so
    none leads out of the tree. Resolved paths are remembered: make a new `Root` to see later changes.
    A subclass that lays other files over the tree overrides `locate` and `listdir`.
    """

    def __init__(self, folder: str = "/") -> None:
        self.folder = os.path.realpath(folder)
        self.name = self.folder
        """As `--root` takes it."""
        self.image: Image | None = None
        self._resolved: dict[str, str] = {"/": "/"}
        self.packages: dict[str, Package] = {}
        """The owners of files that a subclass lays over the tree, which no package database knows."""

    def __repr__(self) -> str:
        return f"Root({self.folder!r})"

    @property
    def live(self) -> bool:
        """Whether this is the running system, whose programs can be started as they are."""
        return self.folder == "/"

    @property
    def runtime(self) -> ContainerRuntime:
        """What would start it as a container. A tree that came from no image is taken for an OCI one."""
        return self.image.runtime if self.image else "oci"

    def locate(self, real_path: str) -> str:
        """Where a path whose folders hold no links lies on this machine."""
        return self.folder.rstrip("/") + real_path

    def mounts(self) -> list[str]:
        """The arguments with which bubblewrap makes this tree `/`."""
        return ["--ro-bind", self.folder, "/"]

    def realpath(self, path: str) -> str:
        """The path with every link resolved. A missing part is kept as written, and so is a loop."""
        try:
            return self._resolve(path, [_MAX_LINKS])
        except (OSError, ValueError):
            return path

    def host_path(self, path: str) -> str:
        """The name to hand to the operating system. Raises `OSError` for a link loop."""
        return path if self.live else self.locate(self._resolve(path, [_MAX_LINKS]))

    def stat(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(self.host_path(path))
        except (OSError, ValueError):
            return None

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None

    def is_dir(self, path: str) -> bool:
        return (found := self.stat(path)) is not None and stat.S_ISDIR(found.st_mode)

    def is_file(self, path: str) -> bool:
        return (found := self.stat(path)) is not None and stat.S_ISREG(found.st_mode)

    def entry(self, path: str) -> str:
        """The path with its folder resolved. Its last part may still be a link."""
        folder, name = os.path.split(path)
        return os.path.join(self.realpath(folder), name)

    def readlink(self, path: str) -> str | None:
        """What the last part of the path points to, or None if it is no link."""
        return self._link_at(self.entry(path))

    def listdir(self, path: str) -> list[str]:
        """Names in `readdir` order, which ICD loaders follow. Empty if the folder cannot be read."""
        try:
            return os.listdir(self.host_path(path))
        except (OSError, ValueError):
            return []

    def glob(self, pattern: str) -> list[str]:
        """The existing paths that match a shell pattern, sorted."""
        found = ["/"]
        for part in filter(None, pattern.split("/")):
            if set(part) & set("*?["):
                found = [
                    os.path.join(folder, name)
                    for folder in found
                    for name in fnmatch.filter(self.listdir(folder), part)
                ]
            else:
                found = [os.path.join(folder, part) for folder in found]
        return sorted(filter(self.exists, found))

    def read_bytes(self, path: str, limit: int = TEXT_LIMIT) -> bytes:
        """The first `limit` bytes of a regular file. Raises `OSError` for anything else."""
        host_path = self.host_path(path)
        # Opening a FIFO blocks and opening a device can act on it, so look first.
        info = os.stat(host_path)
        if not stat.S_ISREG(info.st_mode):
            raise OSError(errno.EINVAL, "not a regular file", path)
        if limit > _SIGNATURE_SIZE:
            note_read(info)
        with open(os.open(host_path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return read_at_most(file, limit)

    def read_text(self, path: str, limit: int = TEXT_LIMIT) -> str | None:
        """A regular file's text, decoded as file names are, or None if it cannot be read."""
        try:
            return os.fsdecode(self.read_bytes(path, limit))
        except (OSError, ValueError):
            return None

    def _link_at(self, real_path: str) -> str | None:
        try:
            return os.readlink(self.locate(real_path))
        except (OSError, ValueError):
            return None

    def _resolve(self, path: str, links_left: list[int]) -> str:
        if (known := self._resolved.get(path)) is not None:
            return known
        folder, _, name = path.rpartition("/")
        if folder in self._resolved:
            current, parts = self._resolved[folder], [name]
        else:
            current, parts = "/", path.split("/")
        for part in parts:
            current = self._step(current, part, links_left)
        self._resolved[path] = current
        return current

    def _step(self, folder: str, name: str, links_left: list[int]) -> str:
        if name in ("", "."):
            return folder
        if name == "..":
            return os.path.dirname(folder)
        path = f"{folder.rstrip('/')}/{name}"
        if (known := self._resolved.get(path)) is not None:
            return known
        if (target := self._link_at(path)) is None:
            self._resolved[path] = path
            return path
        links_left[0] -= 1
        if links_left[0] < 0:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        self._resolved[path] = self._resolve(os.path.join(folder, target), links_left)
        return self._resolved[path]
