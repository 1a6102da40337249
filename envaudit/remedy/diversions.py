"""dpkg's diversions, which make an update install a disabled manifest under its disabled name."""

from __future__ import annotations

import errno
import os
import subprocess

from ..host.packages.dpkg import DIVERSIONS, Dpkg
from ..host.root import Root

_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def needed(root: Root, path: str) -> bool:
    """Whether a file that dpkg owns has to be diverted. A conffile and a diverted file cannot be."""
    dpkg = Dpkg(root)
    return not dpkg.is_conffile(path) and path not in dpkg.diversions


def database(root: Root) -> str:
    return root.host_path(DIVERSIONS)


def add(root: str, path: str, aside: str) -> None:
    _divert(root, "--add", path, aside)


def remove(root: str, path: str, aside: str) -> None:
    diversion = Dpkg(Root(root)).diversions.get(path)
    if diversion and diversion.destination == aside:
        _divert(root, "--remove", path, aside)


def _divert(root: str, action: str, path: str, aside: str) -> None:
    command = ["dpkg-divert", "--admindir", os.path.dirname(database(Root(root))), "--local", "--no-rename"]
    done = subprocess.run(
        [*command, "--divert", aside, action, path],
        env={"PATH": _PATH, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        raise OSError(errno.EIO, " ".join(os.fsdecode(done.stderr).split()) or "dpkg-divert failed")
