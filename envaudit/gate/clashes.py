"""Packages that claim the same path, or that rule each other out."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..audit.findings import finding
from ..audit.probe_names import LINKAGE
from ..elf.header import ELF_MAGIC
from ..host.packages.dpkg import Dpkg
from ..host.packages.metadata import Digest, PackageInfo
from ..host.packages.rpm import HeaderError
from ..report.records import Evidence, Finding, NotChecked
from ..report.words import listed
from .dependencies import Dependencies
from .staging import Stage, destination, refers_to, rule_each_other_out
from .store import Member

_SHOWN, _CHUNK = 10, 1 << 20
_REFUSING = ("rpm", "dpkg")

_Clash = tuple[PackageInfo, PackageInfo, str]
"""The new package whose copy is in place, the other package, and the real path."""


def clashes(stage: Stage, dependencies: Dependencies) -> Iterator[Finding | NotChecked]:
    for package, conflicting in stage.transaction.left_out.items():
        reason = f"{package} conflicts with {conflicting}, and is left out: check it apart"
        yield NotChecked(LINKAGE, reason, kind="blocked")
    pairs: dict[tuple[PackageInfo, PackageInfo], list[str]] = {}
    for new, other, path in (*_among_the_new(stage), *_with_the_installed(stage)):
        # One package for two architectures is upgraded as one, and dpkg lets Replaces settle a shared path.
        same_package = new.name == other.name and new.manager != "tree"
        if not same_package and not any(
            refers_to(a, a.takes_over, b) for a, b in ((new, other), (other, new))
        ):
            pairs.setdefault((new, other), []).append(path)
    for (new, other), paths in pairs.items():
        paths.sort()
        if why := _why_allowed(stage, dependencies, new, other):
            what = f"{new} and {other} both have {listed(paths, 2)}"
            yield NotChecked("package", f"{what}, and only the copy in {new.name} is judged: {why}")
        else:
            yield _finding(new, other, paths)


def _among_the_new(stage: Stage) -> Iterator[_Clash]:
    for path, claims in stage.transaction.shipped_by.items():
        new, member = claims[-1]
        for other, copy in claims[:-1]:
            if other is not new and _differ(new, member, _digest(copy), _start(copy)):
                yield new, other, path


def _with_the_installed(stage: Stage) -> Iterator[_Clash]:
    done, root = stage.transaction, stage.before.root
    taken = {path for path in done.shipped_by if root.exists(path) or root.readlink(path) is not None}
    names, dpkg = set(map(os.path.basename, taken)), Dpkg(root)
    staying = (p for manager in done.installed for p in done.afterwards(manager) if p not in done.replaces)
    for old in staying if taken else ():
        with contextlib.suppress(HeaderError, OSError, ValueError):
            # Few packages have any of these names, and only their paths are worth resolving.
            paths = [path for path in old.listed() if path.rpartition("/")[2] in names]
            real = {p: entry for p in paths if (entry := root.entry(destination(dpkg, p, old))) in taken}
            shipped = old.shipped() if real else {}
            for path, entry in real.items():
                new, member = done.shipped_by[entry][-1]
                # dpkg hands an obsolete conffile over, and rpm ignores a file that is owned but not shipped.
                contested = path in shipped if old.manager == "rpm" else path not in old.settings
                if new.manager == old.manager and contested and not root.is_dir(entry):
                    present = Member(entry, Path(root.host_path(entry)), root.readlink(entry))
                    if _differ(new, member, shipped.get(path) or _digest(present), _start(present)):
                        yield new, old, entry


def _differ(new: PackageInfo, member: Member, other: Digest, other_start: bytes) -> bool:
    """Whether two copies conflict. For dpkg even equal ones do; for rpm a 32-bit and a 64-bit one do not."""
    if new.manager == "dpkg":
        return True
    starts = {_start(member), other_start}
    multilib = new.manager == "rpm" and len(starts) == 2 and all(s.startswith(ELF_MAGIC) for s in starts)
    return not multilib and _digest(member, other.algorithm) != other


def _digest(member: Member, algorithm: str = "sha256") -> Digest:
    if member.link is not None or member.content is None:
        return Digest("link", member.link or "")
    state = hashlib.new("sha256" if algorithm == "link" else algorithm, usedforsecurity=False)
    with open(member.content, "rb") as file:
        while chunk := file.read(_CHUNK):
            state.update(chunk)
    return Digest(state.name, state.hexdigest())


def _start(member: Member) -> bytes:
    """The first bytes, up to an ELF file's class."""
    if member.link is not None or member.content is None:
        return b""
    with contextlib.suppress(OSError), open(member.content, "rb") as file:
        return file.read(5)
    return b""


def _why_allowed(
    stage: Stage, dependencies: Dependencies, new: PackageInfo, other: PackageInfo
) -> str | None:
    """Why the shared path is no mistake that the package manager would refuse."""
    if new.manager != other.manager or new.manager not in _REFUSING:
        return "the one that is installed last overwrites the other"
    if rule_each_other_out(new, other):
        return f"they are declared to conflict, so {other.name} has to be upgraded or removed"
    if "dpkg-divert" in new.scripts or "dpkg-divert" in other.scripts:
        return "a scriptlet may divert the other"
    if other not in stage.transaction.replaces and (reason := dependencies.must_move_too(other)):
        return f"{other.name} has to change too, since {reason}"
    return None


def _finding(new: PackageInfo, other: PackageInfo, paths: list[str]) -> Finding:
    return finding(
        "package.file-conflict",
        "+".join(sorted((new.name, other.name))),
        "error",
        "predicted",
        f"{new} cannot be installed beside {other}: both have {listed(paths, 2)}",
        cause=f"{new.manager} refuses to overwrite another package's file. "
        f"The rest is judged with the copy in {new.name}.",
        files=paths[:_SHOWN],
        evidence=[Evidence("note", f"{path} is also in {other}") for path in paths[:_SHOWN]],
    )
