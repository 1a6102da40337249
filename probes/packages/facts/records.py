"""The native packages of a target, and the files that their records claim."""

from __future__ import annotations

import os

from envaudit import Package, Reader, Target
from envaudit.toolkit import (
    Distribution,
    ElfFile,
    dataclass,
    distributions_of,
    inventory_of,
    is_tagged_module,
    package_folders,
    pip,
)


@dataclass(frozen=True, slots=True)
class Installed:
    target: Target
    distributions: dict[str, Distribution]
    """All that the interpreter sees, by name."""
    native: dict[Distribution, list[str]]
    """Those with native code, each with its files. For a process, only those that it has loaded."""
    files: list[ElfFile]
    """The libraries and modules that the target may load, or that the process has."""

    def module_name(self, path: str) -> str:
        """The name by which a native file is imported. For a plain library, that of its package."""
        root = self.target.scenario.root
        folders = (root.realpath(folder) + "/" for folder in package_folders(self.target))
        inside = next((path.removeprefix(each) for each in folders if path.startswith(each)), "")
        if not inside:
            # An editable install lies outside, and its packages are told by their `__init__.py`.
            top = os.path.dirname(path)
            while top != "/" and root.is_file(f"{top}/__init__.py"):
                top = os.path.dirname(top)
            inside = os.path.relpath(path, top)
        dotted = inside.partition(".")[0].replace("/", ".")
        return dotted if is_tagged_module(path) else dotted.partition(".")[0]


@dataclass(frozen=True, slots=True)
class Clash:
    """Wheels that have written the same native files."""

    packages: dict[Package, str]
    """Each with its `RECORD`. The one with most native code comes first: it tends to hold the others."""
    files: dict[str, Package | None]
    """Each with the package whose contents it now has."""


@dataclass(frozen=True, slots=True)
class Loss:
    """A wheel whose extension modules are all gone."""

    package: Package
    record: str
    modules: list[str]


def installed_in(reader: Reader, target: Target) -> Installed:
    distributions = distributions_of(target)
    native = {
        each: [reader.root.realpath(file.path) for file in each.native_files()]
        for each in distributions.values()
    }
    if target.kind == "python" and target.name not in target.files:
        files = list(inventory_of(reader, target).files.values())
        return Installed(target, distributions, {each: own for each, own in native.items() if own}, files)
    paths = set(target.files if distributions or target.observed else ())
    loaded = {each: own for each, own in native.items() if paths.intersection(own)}
    return Installed(
        target, distributions, loaded, list(filter(None, map(reader.linker.readable, sorted(paths))))
    )


def clashes_in(reader: Reader, installed: Installed) -> list[Clash]:
    groups: dict[tuple[Distribution, ...], dict[str, Package | None]] = {}
    for found in pip.overwrites(reader.root, installed.native):
        # The probe `cuda` knows which of NVIDIA's wheels to keep.
        if not all(wheel.name.startswith("nvidia-") for wheel in found.claimants):
            groups.setdefault(found.claimants, {})[found.path] = (
                found.survivor.package() if found.survivor else None
            )
    clashes = []
    for wheels, files in groups.items():
        ordered = sorted(wheels, key=_native_size, reverse=True)
        clashes.append(Clash({wheel.package(): _record(wheel) for wheel in ordered}, files))
    return clashes


def losses_in(reader: Reader, installed: Installed) -> list[Loss]:
    losses = []
    for wheel, files in installed.native.items():
        modules = list(filter(is_tagged_module, files))
        # A conda package may keep the record of the wheel that it was made from, with other file names.
        if modules and not any(map(reader.root.exists, modules)):
            owner = reader.owners.of([wheel.metadata_path])[wheel.metadata_path]
            if owner and owner.manager == "pip":
                losses.append(Loss(owner, _record(wheel), modules))
    return losses


def _record(wheel: Distribution) -> str:
    return f"{wheel.folder}/RECORD"


def _native_size(wheel: Distribution) -> int:
    return sum(int(file.size) for file in wheel.native_files() if file.size.isdecimal())
