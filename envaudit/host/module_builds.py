"""What akmods and DKMS have done about a module for one kernel, and what they will do."""

from __future__ import annotations

import fnmatch
import os
import re
from typing import Literal

from ..lazy import dataclass
from .boot import version_key
from .kernel import MODULE_FOLDERS
from .root import Root

_DKMS_TREE, _AKMODS_SOURCES, _AKMODS_LOGS = "/var/lib/dkms", "/usr/src/akmods", "/var/cache/akmods"
_UNITS = "/etc/systemd/system"
# The most telling kind of line comes first. make's own "Error 2" only says that something above it failed.
_CAUSES = (
    r"No space left on device|Killed signal terminated|internal compiler error",
    r"error: (?!Bad exit status)|ERROR: (?!Kernel configuration is invalid)",
    r"(?<!pahole): (command )?not found",
    r"\*\*\* (?!\[)|[Ff]ailed|Error ",
)
_AKMODS_PREFIX = re.compile(r"^\d{4}/\d\d/\d\d [\d:]+ \w+: ")
_LONGEST_CAUSE = 300


@dataclass(frozen=True, slots=True)
class Source:
    """A module's source, as it is registered with the tool that builds it."""

    tool: Literal["akmods", "dkms"]
    name: str
    version: str
    """Empty if it is not known."""


@dataclass(frozen=True, slots=True)
class Build:
    """Why a kernel lacks the module of a source."""

    source: Source
    kernel: str
    state: Literal["no-headers", "running", "failed", "not-run"]
    at_boot: bool
    """The tool's service runs at each boot, and builds what is missing."""
    log: str | None = None
    """That of the failed build."""
    cause: str | None = None
    """The line of that log which says why. None if the log cannot be read."""

    @property
    def mends_itself(self) -> bool:
        return self.at_boot and self.state in ("running", "not-run")


def sources(root: Root, pattern: str) -> list[Source]:
    """Those of the modules whose names match a shell pattern, the newest first."""
    found = []
    for link in root.glob(f"{_AKMODS_SOURCES}/{pattern}-kmod.latest"):
        version = re.search(r"-kmod-([^-]+)-[^-]+\.src\.rpm$", root.realpath(link))
        name = os.path.basename(link).removesuffix("-kmod.latest")
        found.append(Source("akmods", name, version[1] if version else ""))
    for name in fnmatch.filter(root.listdir(_DKMS_TREE), pattern):
        # A removed package may leave its folder, with a link to a source that is gone.
        versions = (v for v in root.listdir(f"{_DKMS_TREE}/{name}") if not v.startswith("kernel-"))
        found += (Source("dkms", name, v) for v in versions if root.exists(f"{_DKMS_TREE}/{name}/{v}/source"))
    return sorted(found, key=lambda source: version_key(source.version), reverse=True)


def has_headers(root: Root, release: str) -> bool:
    folders = (f"/usr/src/kernels/{release}", *(f"{folder}/{release}/build" for folder in MODULE_FOLDERS))
    return any(root.exists(f"{folder}/{name}") for folder in folders for name in ("Makefile", "include"))


def build_of(root: Root, source: Source, release: str) -> Build:
    """The state of a build whose module is not installed for that kernel."""
    at_boot = _runs_at_boot(root, source)
    if not has_headers(root, release):
        return Build(source, release, "no-headers", at_boot)
    if any(
        (root.read_text(path, 32) or "").strip() == source.tool for path in root.glob("/proc/[0-9]*/comm")
    ):
        return Build(source, release, "running", at_boot)
    if (log := _failed_log(root, source, release)) is None:
        return Build(source, release, "not-run", at_boot)
    text = root.read_text(log)
    return Build(source, release, "failed", at_boot, log, None if text is None else _cause_in(text))


def _runs_at_boot(root: Root, source: Source) -> bool:
    unit = f"{source.tool}.service"
    wanted = unit in root.listdir(f"{_UNITS}/multi-user.target.wants")
    if not wanted or root.readlink(f"{_UNITS}/{unit}") == "/dev/null":
        return False
    if source.tool == "akmods":
        return True
    config = root.read_text(f"{_DKMS_TREE}/{source.name}/{source.version}/source/dkms.conf") or ""
    return bool(re.search(r"(?m)^\s*AUTOINSTALL=\W?[Yy]", config)) and not root.exists(
        "/etc/dkms/no-autoinstall"
    )


def _failed_log(root: Root, source: Source, release: str) -> str | None:
    if source.tool == "akmods":
        # The log of an earlier version does not keep akmods from trying this one.
        folder, start = f"{_AKMODS_LOGS}/{source.name}", f"{source.version}-" if source.version else ""
        names = (n for n in root.listdir(folder) if n.startswith(start))
        logs = [f"{folder}/{name}" for name in names if name.endswith(f"-for-{release}.failed.log")]
        return max(logs, key=version_key, default=None)
    # DKMS has one build folder for all kernels, and moves the log away when a build succeeds.
    log = f"{_DKMS_TREE}/{source.name}/{source.version}/build/make.log"
    start_of_log = root.read_text(log, 512)
    if start_of_log is None:
        return log if root.exists(log) else None
    return log if f" for kernel {release} " in start_of_log else None


def _cause_in(log: str) -> str:
    lines = [_AKMODS_PREFIX.sub("", line).strip() for line in log.splitlines() if line.strip()]
    telling = (line for pattern in map(re.compile, _CAUSES) for line in lines if pattern.search(line))
    return next(telling, lines[-1] if lines else "")[:_LONGEST_CAUSE]
