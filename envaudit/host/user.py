"""Who asked for the scan, and the accounts of a root."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
from collections.abc import Mapping
from pathlib import Path

from ..lazy import dataclass
from .root import Root


@dataclass(frozen=True, slots=True)
class User:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


SUPERUSER = User("root", 0, 0, (), "/root")


def is_real_root() -> bool:
    """Whether this process is root, and not merely root in an ordinary user's namespace."""
    if os.geteuid():
        return False
    try:
        return Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]
    except OSError:
        return True


def invoking_user(env: Mapping[str, str]) -> User | None:
    """The ordinary user for whom root runs this through sudo, pkexec or doas. Otherwise None."""
    if os.geteuid() != 0:
        return None
    uid = _number(env.get("SUDO_UID") or env.get("PKEXEC_UID"))
    if uid is None and "DOAS_USER" in env:
        uid = next((entry.pw_uid for entry in pwd.getpwall() if entry.pw_name == env["DOAS_USER"]), None)
    if not uid:
        return None
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        # No account, as in a container. Its canaries still must not run as root.
        gid = _number(env.get("SUDO_GID")) or uid
        return User(env.get("SUDO_USER", str(uid)), uid, gid, (gid,), "/")
    return _user_of(entry)


def current_user(env: Mapping[str, str]) -> User:
    """The user that this process runs as."""
    uid = os.geteuid()
    try:
        entry = pwd.getpwuid(uid)
        name, home = entry.pw_name, entry.pw_dir
    except KeyError:
        name, home = str(uid), ""
    return User(name, uid, os.getegid(), tuple(os.getgroups()), env.get("HOME") or home)


def accounts(root: Root) -> list[User]:
    """Those in the root's /etc/passwd."""
    groups = _entries(root, "/etc/group", 4)
    return [
        User(name, int(uid), int(gid), tuple(int(g[2]) for g in groups if name in g[3].split(",")), home)
        for name, _, uid, gid, _, home, _ in _entries(root, "/etc/passwd", 7)
        if gid.isdecimal()
    ]


def account(root: Root, name: str) -> User | None:
    """The user of this name or id. On the running system, it may also come from a directory service."""
    uid = _number(name)
    if root.live:
        with contextlib.suppress(KeyError):
            return _user_of(pwd.getpwnam(name) if uid is None else pwd.getpwuid(uid))
    return next((user for user in accounts(root) if name == user.name or uid == user.uid), None)


def group_id(root: Root, name: str) -> int | None:
    if root.live:
        with contextlib.suppress(KeyError):
            return grp.getgrnam(name).gr_gid
    return next((int(each[2]) for each in _entries(root, "/etc/group", 4) if each[0] == name), _number(name))


def group_name(root: Root, gid: int) -> str:
    """Its name in the root's /etc/group, or else its number."""
    return next((each[0] for each in _entries(root, "/etc/group", 4) if int(each[2]) == gid), str(gid))


def _user_of(entry: pwd.struct_passwd) -> User:
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def _entries(root: Root, path: str, width: int) -> list[list[str]]:
    rows = (line.split(":") for line in (root.read_text(path) or "").splitlines())
    return [row for row in rows if len(row) == width and _number(row[2]) is not None]


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) <= 10 and int(text) < 2**32 - 1 else None
