"""ROCm's libraries on disk: the folders that hold them, and the release that each belongs to."""

from __future__ import annotations

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from envaudit.audit.context import Audit
from envaudit.audit.target import Target
from envaudit.data import read_table
from envaudit.host.packages.pip import normalize_name


@dataclass(frozen=True, slots=True)
class Installation:
    folder: str
    """A real path."""
    names: tuple[str, ...]
    """Of its ROCm libraries and the links to them."""

    def paths(self, role: str) -> list[str]:
        return [f"{self.folder}/{name}" for name in self.names if role_of(name) == role]


def role_of(path: str) -> str | None:
    """Such as "hip" or "rocblas". None for a file that is no library of ROCm."""
    match = _roles().match(os.path.basename(path))
    return match.lastgroup if match and ".so" in match.string else None


@functools.cache
def _roles() -> re.Pattern[str]:
    patterns = read_table(__file__, "libraries.toml")["roles"]["patterns"]
    return re.compile("|".join(f"(?P<{role}>{fnmatch.translate(name)})" for role, name in patterns.items()))


def installations(audit: Audit, target: Target) -> tuple[Installation, ...]:
    """The target's own first, then those that its variables name, then the machine's."""
    folders = dict.fromkeys(map(audit.root.realpath, _folders(audit, target)))
    found = (audit.once(("rocm.folder", f), functools.partial(_installation, audit, f)) for f in folders)
    return tuple(filter(None, found))


def _folders(audit: Audit, target: Target) -> Iterator[str]:
    root, env = audit.root, target.scenario.env
    layouts = read_table(__file__, "libraries.toml")["layout"]
    for site in target.site_packages:
        for pattern in (pattern for row in layouts for pattern in row.get("in_site", ())):
            yield from root.glob(f"{glob.escape(site)}/{pattern}")
    if target.kind != "python":
        yield from (os.path.dirname(path) for path in target.files if role_of(path))
    prefixes = (target.prefix, env.get("ROCM_PATH"), env.get("HIP_PATH"))
    yield from (f"{prefix}/lib" for prefix in prefixes if prefix)
    yield from (os.path.join(target.scenario.cwd, entry) for entry in env.entries("LD_LIBRARY_PATH"))
    yield from audit.linker.configured_folders
    for pattern in (pattern for row in layouts for pattern in row.get("folders", ())):
        yield from root.glob(pattern)


def _installation(audit: Audit, folder: str) -> Installation | None:
    names = tuple(sorted(filter(role_of, audit.root.listdir(folder))))
    return Installation(folder, names) if names else None


def prefix_of(folder: str) -> str:
    """What a folder of libraries is part of: /opt/rocm-6.2.0, or /usr in Fedora's and Debian's layouts."""
    return re.sub(r"(/hip)?/lib(64)?(/[^/]+-linux-gnu|/rocm/gfx\w+/lib)?$", "", folder) or "/usr"


def release_of(audit: Audit, path: str) -> str | None:
    """The ROCm release of a library (a real path), such as "6.2". None if nothing says."""
    name = os.path.basename(path)
    # AMD ends its file names in the release: libhsa-runtime64.so.1.14.60204 is from 6.2.4.
    if build := re.search(r"\.so\.\d+\.\d+\.([4-9])0(\d)0\d$", name):
        return f"{build[1]}.{build[2]}"
    if role_of(name) in ("hip", "hiprtc") and (own := re.search(r"\.so\.(\d+\.\d+)\.", name)):
        return own[1]
    stated = audit.root.read_text(f"{prefix_of(os.path.dirname(path))}/.info/version", 64)
    if not stated and (package := audit.owners.of([path])[path]):
        # A wheel of another project bears its own version, and ROCm's after a plus sign.
        of_rocm = package.manager != "pip" or normalize_name(package.name).startswith("rocm-sdk")
        stated = package.version if of_rocm else package.version.partition("+rocm")[2]
    version = re.match(r"(?:\d+:)?(\d+\.\d+)", stated or "")
    return version[1] if version else None
