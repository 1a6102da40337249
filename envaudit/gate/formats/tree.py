"""A build root: what `make install DESTDIR=...` or `%install` leaves."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from ...host.packages.metadata import PackageInfo
from ..store import BadArchiveError, Member, Store


def read(folder: str, store: Store) -> tuple[PackageInfo, list[Member]]:
    top = os.path.realpath(folder)
    if top == "/":
        raise BadArchiveError("the running system is no build root; `envaudit scan --all` examines it")
    entries = list(_entries(top))
    if not entries:
        raise BadArchiveError("the folder holds no files")
    store.expect(sum(info.st_size for _, info in entries))
    members = []
    for path, info in entries:
        if stat.S_ISLNK(info.st_mode):
            members.append(store.link(path.removeprefix(top), os.readlink(path)))
        elif stat.S_ISREG(info.st_mode):
            with open(path, "rb") as file:
                members.append(store.file(path.removeprefix(top), file, info.st_size, info.st_mode))
    return PackageInfo(os.path.basename(top), "", "tree"), members


def _entries(top: str) -> Iterator[tuple[str, os.stat_result]]:
    pending = [top]
    while pending:
        for entry in sorted(os.scandir(pending.pop()), key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            else:
                yield entry.path, entry.stat(follow_symlinks=False)
