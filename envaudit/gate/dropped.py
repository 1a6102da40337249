"""What an update would stop supporting: the vendors that it registers, modules opened by name, and GPUs."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..audit.findings import finding
from ..audit.names import family, without_hash
from ..data import read_table
from ..elf import ElfError
from ..elf.bundle import bundles
from ..elf.fatbin import Code, read_fatbins
from ..host.packages.metadata import PackageInfo
from ..linker import later
from ..linker.later import named_libraries
from ..report.records import Evidence, Finding, NotChecked
from ..report.words import listed
from ..scenario import Scenario
from .dependencies import Dependencies, PossibleSource
from .staging import Side, Stage

_SHOWN = 10
# rocBLAS, hipBLASLt and MIOpen keep their kernels in files that are named for the GPU. Tensile needs an
# index for each GPU as well.
_KERNEL_FILE = re.compile(
    r"(gfx[0-9]{1,2}[0-9][0-9a-f]|gfx[0-9-]+-generic).*\.(?:co|hsaco|kdb|(dat|yaml)(?:\.zlib)?)$"
)
# Source: "AMDGPU Generic Processors" in https://llvm.org/docs/AMDGPUUsage.html
_GENERIC = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9(4[0-2]|50)",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx12-generic": "gfx120.",
    "amdgcnspirv": "gfx.*",
}


class _Vendor(NamedTuple):
    manifest: str
    library: str
    machine: str | None
    """None if the library is not there."""

    def replaces(self, old: _Vendor) -> bool:
        """Whether this is the old vendor: it keeps its manifest's name or its library's family."""
        names = os.path.basename(self.manifest), os.path.basename(old.manifest)
        alike = names[0] == names[1] or family(self.library) == family(old.library)
        return alike and self.machine in (None, old.machine)


def dropped_vendors(stage: Stage, dependencies: Dependencies) -> Iterator[Finding | NotChecked]:
    """A result for each package that takes manifests away. The probes judge only those that stay."""
    removed = stage.transaction.removed
    lost: dict[PackageInfo, dict[_Vendor, str]] = {}
    for row in read_table(later.__file__, "later.toml")["manifests"]:
        old = [each for each in _vendors(stage.before, row) if each.machine and each.manifest in removed]
        new = list(_vendors(stage.after, row)) if old else []
        for vendor in old:
            if not stage.after.root.exists(vendor.manifest) and not any(n.replaces(vendor) for n in new):
                lost.setdefault(removed[vendor.manifest], {})[vendor] = row["purpose"]
    for package, vendors in lost.items():
        names = listed(dict.fromkeys(os.path.basename(vendor.manifest) for vendor in vendors), 4)
        if possible := dependencies.may_supply_files(package, [vendor.manifest for vendor in vendors]):
            yield _maybe_moved(package, names, possible)
            continue
        drivers = listed(dict.fromkeys(os.path.basename(vendor.library) for vendor in vendors), 3)
        is_dropped = package in stage.transaction.dropped
        yield finding(
            "package.dropped-vendor",
            package.name,
            "warning",
            "predicted",
            f"{package} {'would go, and ' if is_dropped else ''}would no longer register {drivers}",
            cause=f"The installed version has {names}. Without a manifest, no loader finds the driver.",
            files=(vendor.manifest for vendor in vendors),
            evidence=(
                Evidence("note", f"{v.manifest} names {v.library} {role}") for v, role in vendors.items()
            ),
        )


def _vendors(side: Side, row: Mapping[str, Any]) -> Iterator[_Vendor]:
    start = Scenario(side.root)
    for library, manifest in sorted(named_libraries(row, "/", start), key=str):
        path = library if "/" in library else side.linker.locate(library, start)
        elf = side.linker.readable(path) if path else None
        if manifest:
            yield _Vendor(side.root.entry(manifest), library, elf.machine if elf else None)


def dropped_modules(stage: Stage, dependencies: Dependencies) -> Iterator[Finding | NotChecked]:
    """A result for each package that loses files which are opened by name, and to which nothing links."""
    done = stage.transaction
    # A module may move to another package, or with its folder to another prefix.
    shipped = set(map(_module_name, done.added))
    lost: dict[PackageInfo, dict[str, str]] = {}
    for row in read_table(__file__, "modules.toml")["modules"]:
        for path in (path for name in row["names"] for path in fnmatch.filter(done.removed, f"*/{name}")):
            is_gone = stage.before.root.exists(path) and not stage.after.root.exists(path)
            if is_gone and _module_name(path) not in shipped and done.removed[path] not in done.dropped:
                lost.setdefault(done.removed[path], {})[path] = row["purpose"]
    for package, purposes in lost.items():
        paths = sorted(purposes)
        names = listed(map(os.path.basename, paths), 3)
        if possible := dependencies.may_supply_files(package, paths):
            yield _maybe_moved(package, names, possible)
            continue
        yield finding(
            "package.dropped-module",
            package.name,
            "warning",
            "predicted",
            f"{package} would no longer have {names}",
            cause="Such a file is opened by its name at run time, so no dependency shows that it is gone.",
            files=paths[:_SHOWN],
            evidence=(Evidence("note", f"{path} is {purposes[path]}") for path in paths[:_SHOWN]),
        )


def _module_name(path: str) -> tuple[str, str]:
    folder, name = os.path.split(path)
    return os.path.basename(folder), name.partition(".so.")[0].removesuffix(".so")


def _maybe_moved(package: PackageInfo, names: str, possible: PossibleSource) -> NotChecked:
    reason = f"it no longer has {names}, which may come from {listed(possible.sources, 4)} ({possible.why})"
    return NotChecked("package", reason, str(package), subject=package.name)


@dataclass
class _GpuCode:
    """The GPU code of one library, or of one folder of kernels."""

    path: str
    is_folder: bool = False
    amd: set[str] = field(default_factory=set)
    nvidia: set[Code] = field(default_factory=set)

    def lacks(self, old: _GpuCode) -> list[str]:
        patterns = [_GENERIC.get(target, re.escape(target)) for target in self.amd]
        amd = (t for t in old.amd - self.amd if not any(re.fullmatch(pattern, t) for pattern in patterns))
        unserved = {old.sm for old in old.nvidia if not any(code.suits(old.sm) for code in self.nvidia)}
        return [*sorted(amd), *(f"sm_{sm}" for sm in sorted(unserved))]


def dropped_targets(
    stage: Stage, dependencies: Dependencies, package: PackageInfo
) -> Iterator[Finding | NotChecked]:
    """A finding for the GPUs for which the installed version has code, and the new one has none."""
    changes = stage.transaction
    own = [path for path, owner in changes.added.items() if owner is package]
    taken = [path for path, owner in changes.removed.items() if owner is package]
    try:
        old = {name: b for name, b in _gpu_code(stage.before, [*own, *taken]).items() if b.amd or b.nvidia}
        # The code may have moved to another of the new packages.
        new = _gpu_code(stage.after, changes.added) if old else {}
    except ElfError as error:
        reason = f"its GPU targets cannot be compared: {error}"
        yield NotChecked("package", reason, str(package), subject=package.name)
        return
    # A folder of kernels that is gone may have moved to any other, or to a new dependency.
    anywhere = {target for built in new.values() if built.is_folder for target in built.amd}
    may_have_moved = any(built.is_folder for built in old.values()) and dependencies.newly_required(package)
    lost: dict[str, list[str]] = {}
    for name, built in old.items():
        is_gone = built.is_folder and not may_have_moved
        now = new.get(name) or (_GpuCode(built.path, amd=anywhere) if is_gone else built)
        if targets := now.lacks(built):
            lost[now.path] = list(dict.fromkeys([*lost.get(now.path, ()), *targets]))
    if lost:
        every = dict.fromkeys(target for targets in lost.values() for target in targets)
        yield finding(
            "package.dropped-gpu-target",
            package.name,
            "warning",
            "predicted",
            f"{package} would drop support for {listed(every, 6)}",
            cause="The installed version has code for these GPUs. The new one lacks what they need to run.",
            files=lost,
            evidence=[Evidence("note", f"{path} loses {listed(targets)}") for path, targets in lost.items()],
        )


def _gpu_code(side: Side, paths: Iterable[str]) -> dict[str, _GpuCode]:
    """The GPU code in these files, by a name that has no version in it."""
    found: dict[str, _GpuCode] = {}
    for path in sorted(paths):
        folder, name = os.path.split(path)
        if side.root.readlink(path) is not None or not (info := side.root.stat(path)):
            continue
        if kernel := _KERNEL_FILE.search(name):
            if not kernel[2] or name.startswith("TensileLibrary"):
                key = re.sub(r"[\d.]+", "", folder) + ("/index" if kernel[2] else "")
                found.setdefault(key, _GpuCode(folder, is_folder=True)).amd.add(kernel[1])
        elif (".so" in name or info.st_mode & 0o111) and (elf := side.linker.readable(path)):
            # The key lacks the version, the Python tag, and the hash that auditwheel adds.
            built = found.setdefault(without_hash(name).partition(".")[0], _GpuCode(path))
            built.amd.update(target.partition(":")[0] for bundle in bundles(elf) for target in bundle.targets)
            built.nvidia.update(code for fatbin in read_fatbins(elf) for code in fatbin.codes)
    return found
