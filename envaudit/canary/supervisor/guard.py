"""Keeping root from running a file that another user can write.

No reading of manifests can tell all that a driver will open. So a seccomp filter stops the canary at each
executable mapping of a file, and the tracer looks at that file before any of it runs. Where Python may
import packages, each file that it opens is looked at too.
"""

from __future__ import annotations

import errno
import grp
import os
import pwd
import stat
import struct

from . import calls, procfs, system

NO_FILTER = "seccomp filters are not available"
_AT_EXECFN = 31
_PATH_MAX = 4096
_MAX_LINKS = 40
_PYTHON_CODE = (".py", ".pyc", ".pth", ".zip", ".egg")


def install(watch_opens: bool) -> None:
    """Install the seccomp filter in the child, before exec. Raises `OSError` if that cannot be done."""
    if not calls.stop_at([calls.MAPPING, calls.OPENING] if watch_opens else [calls.MAPPING]):
        raise OSError(errno.ENOSYS, NO_FILTER)


def objection_at(tid: int, event: int, own_code: str) -> str:
    """Why the thread must not go on from this ptrace stop. Empty if it may."""
    paths = (path for path in _about_to_run(tid, event) if not path.startswith(f"{own_code}/"))
    return next(filter(None, (objection(path) for path in paths if os.path.isfile(path))), "")


def _about_to_run(tid: int, event: int) -> list[str]:
    if event == system.EVENT_EXEC:
        # The two differ for a script: the kernel runs its interpreter.
        auxv = procfs.read(tid, "auxv")
        vector = dict(struct.iter_unpack("QQ", auxv[: len(auxv) // 16 * 16]))
        return [os.fsdecode(procfs.link(tid, "exe")), _path_at(tid, vector.get(_AT_EXECFN, 0))]
    kind, arguments = calls.stopped_call(tid) if event == system.EVENT_SECCOMP else (None, [])
    if kind == calls.MAPPING:
        return [os.fsdecode(calls.mapped_file(tid, arguments))]
    if kind == calls.OPENING and (path := _path_at(tid, arguments[1])).endswith(_PYTHON_CODE):
        return [path]
    return []


def _path_at(tid: int, address: int) -> str:
    path = procfs.memory(tid, address, _PATH_MAX).partition(b"\0")[0]
    return os.fsdecode(path if path.startswith(b"/") else os.path.join(procfs.link(tid, "cwd"), path))


def objection(path: str) -> str:
    """Why root must not run this file, or files from this folder. Empty if it may."""
    if not (weak := _weak_spot(path)):
        return ""
    what = "it" if weak == path else weak
    return f"root does not run {path}, because another user can write {what}; scan as that user"


def _weak_spot(path: str) -> str | None:
    """The first thing on the way to the file, links included, that a user other than root can change."""
    folder, parts, links = "/", path.split("/")[::-1], 0
    while parts:
        here = os.path.normpath(os.path.join(folder, parts.pop()))
        try:
            found = os.lstat(here)
            target = os.readlink(here) if stat.S_ISLNK(found.st_mode) else None
        except (OSError, ValueError):
            return None
        # In a sticky folder such as /tmp, nobody can replace what root owns.
        passing_through = bool(parts) and bool(found.st_mode & stat.S_ISVTX)
        open_to_others = found.st_uid or (target is None and not passing_through and _others_may(found, 0o2))
        if open_to_others and _reachable(folder):
            return here
        if target is None:
            folder = here
        elif (links := links + 1) <= _MAX_LINKS:
            folder = "/" if target.startswith("/") else folder
            parts += target.split("/")[::-1]
    return None


def _reachable(folder: str) -> bool:
    """Whether other users can get into the folder. An archive unpacked under /root keeps foreign owners."""
    found = os.stat(folder)
    passable = bool(found.st_uid) or _others_may(found, 0o1)
    return passable and (folder == "/" or _reachable(os.path.dirname(folder)))


def _others_may(found: os.stat_result, permission: int) -> bool:
    return bool(
        found.st_mode & permission or (found.st_mode & permission << 3 and _has_members(found.st_gid))
    )


def _has_members(gid: int) -> bool:
    """Whether anyone but root is in the group. Debian's /usr/local belongs to an empty one."""
    try:
        listed = set(grp.getgrgid(gid).gr_mem) - {"root"}
    except KeyError:
        return True
    # Fedora gives root's group to system accounts such as `halt` and `operator`.
    return bool(listed) or (gid != 0 and any(user.pw_gid == gid and user.pw_uid for user in pwd.getpwall()))
