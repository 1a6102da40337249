"""Opening the folder of a change, so that root follows no link that another user could plant.

Every change then names its file relative to the open folder, and never follows that last name.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from ..files import note_read
from ..host.user import is_real_root

_MAX_LINKS = 40
_TEXT_LIMIT = 1 << 20


class PlantedLinkError(OSError):
    def __init__(self, name: str) -> None:
        super().__init__(
            errno.ELOOP, f"{name} is a link that another user controls, which root does not follow"
        )


@contextlib.contextmanager
def open_folder(path: str) -> Iterator[int]:
    """A descriptor of the folder. For root, raises `PlantedLinkError` at another user's link."""
    descriptor = _open(path, os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_text(path: str) -> str | None:
    """A script or manifest, decoded as file names are. None if there is none."""
    content = read_bytes(path)
    return None if content is None else os.fsdecode(content)


def read_bytes(path: str) -> bytes | None:
    """The contents of a small file. None if there is none."""
    try:
        descriptor = _open(path, os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        info = os.fstat(descriptor)
        if not stat.S_ISREG(info.st_mode) or info.st_size > _TEXT_LIMIT:
            raise OSError(errno.EINVAL, "not a small text file", path)
        note_read(info)
        return os.read(descriptor, _TEXT_LIMIT)
    finally:
        os.close(descriptor)


def may_change(path: str) -> bool:
    """Whether this user can make, replace or rename this file, with any folders that it lacks."""
    folder = os.path.dirname(path)
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    try:
        with open_folder(folder) as descriptor:
            info = os.fstat(descriptor)
    except OSError:
        return False
    owner = os.lstat(path).st_uid if os.path.lexists(path) else os.geteuid()
    guarded = info.st_mode & stat.S_ISVTX and os.geteuid() not in (0, owner, info.st_uid)
    return not guarded and os.access(folder, os.W_OK | os.X_OK)


def only_root_controls(path: str) -> bool:
    """Whether no other user can change what this path leads to, or what is in it."""
    with _walk(path) as (folder, name, safe):
        return safe and not _shared(os.stat(name, dir_fd=folder, follow_symlinks=False))


def _open(path: str, flags: int) -> int:
    if not is_real_root():
        return os.open(path, os.O_RDONLY | flags)
    with _walk(path) as (folder, name, _):
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | flags, dir_fd=folder)


@contextlib.contextmanager
def _walk(path: str) -> Iterator[tuple[int, str, bool]]:
    """The open folder and the name that a path leads to, and whether only root could have put it there."""
    parts, safe, links = _parts(path), True, 0
    with contextlib.ExitStack() as stack:

        def enter(name: str, parent: int | None) -> int:
            descriptor = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            stack.callback(os.close, descriptor)
            return descriptor

        top = folder = enter("/", None)
        while True:
            name = parts.pop()
            around, entry = os.fstat(folder), os.stat(name, dir_fd=folder, follow_symlinks=False)
            is_link = stat.S_ISLNK(entry.st_mode)
            # In a sticky folder such as /tmp, others can add entries but cannot replace root's.
            sticky = around.st_uid == 0 and bool(around.st_mode & stat.S_ISVTX)
            own = entry.st_uid == 0 and not (is_link and entry.st_nlink > 1)
            safe = safe and (not _shared(around) or (sticky and own))
            if is_link:
                if not safe:
                    raise PlantedLinkError(name)
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                target = os.readlink(name, dir_fd=folder)
                folder = top if os.path.isabs(target) else folder
                parts += _parts(target)
            elif parts:
                folder = enter(name, folder)
            else:
                yield folder, name, safe
                return


def _parts(path: str) -> list[str]:
    """The last first."""
    return list(filter(None, path.split("/")))[::-1] or ["."]


def _shared(info: os.stat_result) -> bool:
    """Whether a user other than root may write to it."""
    by_group = info.st_mode & stat.S_IWGRP and info.st_gid != 0
    return bool(info.st_uid != 0 or by_group or info.st_mode & stat.S_IWOTH)
