"""Where envaudit keeps its own files, and keeping other users out of them."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import stat
from collections.abc import Mapping
from pathlib import Path

from ..errors import AuditError

SYSTEM = Path("/var/lib/envaudit")
HOOK_VARIABLE = "ENVAUDIT_HOOK_HISTORY"
_RECORDS = ("journal", "reports", "gpu")


def state_folder(env: Mapping[str, str]) -> Path:
    """This host's folder, since the nodes of a cluster share homes. It may not exist yet."""
    return _base(env) / _host()


def hook_folder(env: Mapping[str, str]) -> Path:
    """Where the package managers' hooks keep their history."""
    return Path(os.path.abspath(env.get(HOOK_VARIABLE) or SYSTEM / "hooks"))


def mode_for(folder: Path) -> int:
    """The mode of a folder of the state, or of a missing one above it.

    The launchers and vendor folders of root's fixes serve every user, so the way to them stays open.
    """
    return 0o755 if (SYSTEM / _host()).is_relative_to(folder) else 0o700


def make_folder(folder: Path) -> None:
    """Make a private folder, with the missing ones above it."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode_for(folder), exist_ok=True)


def close_folder(folder: Path) -> None:
    """Take away other users' access to a folder of this user's. A link is not followed."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            info = os.fstat(descriptor)
            mode = stat.S_IMODE(info.st_mode)
            if info.st_uid == os.geteuid() and mode & 0o777 & ~mode_for(folder):
                os.fchmod(descriptor, mode & mode_for(folder))
        finally:
            os.close(descriptor)


def close_state(env: Mapping[str, str]) -> None:
    """Make the existing state private, however it came to be open."""
    with contextlib.suppress(AuditError):
        folder = state_folder(env)
        for part in (folder.parent, folder, *(folder / name for name in _RECORDS), SYSTEM / "hooks"):
            close_folder(part)


def _host() -> str:
    return re.sub(r"[^\w.-]", "_", os.uname().nodename).strip(".") or "localhost"


def _base(env: Mapping[str, str]) -> Path:
    # The XDG specification has a relative path ignored.
    if os.path.isabs(chosen := env.get("XDG_STATE_HOME", "")):
        return Path(chosen, "envaudit")
    if os.geteuid() == 0:
        return SYSTEM
    if not os.path.isabs(home := env.get("HOME", "")):
        try:
            home = pwd.getpwuid(os.geteuid()).pw_dir
        except KeyError:
            raise AuditError("there is no home folder to keep state in: set XDG_STATE_HOME") from None
    return Path(home, ".local/state/envaudit")
