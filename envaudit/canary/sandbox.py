"""Running a canary inside a foreign root, under bubblewrap."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..host.root import Root
from .pool import NotRunError
from .spec import Canary

# The sandbox has its own of these.
_REPLACED = frozenset({"dev", "proc", "sys", "tmp"})
_GPU_DEVICES = ("dri", "kfd", "dxg", "nvidia*")
# No variable comes from the host, but every login has these: PoCL and gcc seek the linker on the PATH.
_LOGIN = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/tmp"}


def enclose(
    root: Root,
    argv: list[str],
    env: Mapping[str, str],
    canary: Canary,
    writable: Path,
    readable: Iterable[str],
) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `argv` in the root, with no network and no privileges."""
    if not (bwrap := shutil.which("bwrap") or shutil.which("bwrap", path=os.defpath)):
        raise NotRunError("canaries in another root need bubblewrap (bwrap), which is not installed")
    command = [bwrap, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", *_mounts(root)]
    command += ["--dev", "/dev", "--proc", "/proc", "--ro-bind-try", "/sys", "/sys", "--tmpfs", "/tmp"]
    for device in (path for pattern in _GPU_DEVICES if canary.gpu for path in Path("/dev").glob(pattern)):
        command += ["--dev-bind", str(device), str(device)]
    command += ["--bind", str(writable), str(writable)]
    for path in readable:
        command += ["--ro-bind", path, path]
    cwd = canary.scenario.cwd
    command += ["--chdir", cwd if root.is_dir(cwd) and cwd.split("/")[1] not in _REPLACED else "/"]
    # What steers a loader must not reach bubblewrap itself. The rest stays off the command line.
    inner = {name for name in env if name.startswith("LD_") or name in ("GLIBC_TUNABLES", "GCONV_PATH")}
    for name in sorted(inner):
        command += ["--setenv", name, env[name]]
    return [*command, "--", *argv], _LOGIN | {name: value for name, value in env.items() if name not in inner}


def _mounts(root: Root) -> list[str]:
    """bubblewrap's options for the root, bound entry by entry: a read-only tree can get no mount points."""
    mounts = root.mounts()
    if mounts[:1] != ["--ro-bind"] or mounts[2] != "/":
        return mounts
    entries = []
    for path in sorted(Path(mounts[1]).iterdir()):
        if path.name not in _REPLACED:
            how = ["--symlink", os.readlink(path)] if path.is_symlink() else ["--ro-bind", str(path)]
            entries += [*how, f"/{path.name}"]
    return entries + mounts[3:]
