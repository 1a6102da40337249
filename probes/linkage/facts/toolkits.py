"""Packages that are built for a release of CUDA or ROCm whose libraries are not installed."""

from __future__ import annotations

import fnmatch
import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from envaudit import Package, Reader
from envaudit.toolkit import dataclass, frameworks, normalize_name, package_folders, read_table

if TYPE_CHECKING:
    from .faults import Symptom

_Row = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolkitGap:
    user: Package
    toolkit: str
    release: str
    """The major release that the user is built for."""
    installed: dict[str, str]
    """The path of the runtime of each release that is here."""
    requirements: dict[str, str]
    """For each missing library that has one, the package that supplies it, for the user's own manager."""
    unsupplied: tuple[str, ...]
    """The other missing libraries."""
    unsearched: str | None = None
    """The folder of packages, if the loader would not look among the wheels in it."""
    renamed: str | None = None
    """The user's name for another release, of which the machine has all the libraries."""
    framework: tuple[Package, str] | None = None
    """The package that the user extends and its main library, if that has loaded the other release."""

    @property
    def others(self) -> list[str]:
        """The installed releases, unless the user's own is among them."""
        return [] if self.release in self.installed else list(self.installed)


def toolkit_lacked(symptoms: Iterable[Symptom]) -> str | None:
    """The toolkit of which these symptoms miss a library that has no copy anywhere."""
    names = [each.name for each in symptoms if each.rule == "missing-library" and not each.good]
    return next((kit["name"] for kit in _toolkits() for name in names if _library(kit, name)), None)


def toolkit_gap(reader: Reader, symptoms: Sequence[Symptom], user: Package, name: str) -> ToolkitGap | None:
    """What the user lacks of this toolkit. None if nothing tells which release it is built for."""
    kit, first = next(each for each in _toolkits() if each["name"] == name), symptoms[0]
    if not (release := _release(kit, symptoms, user)):
        return None
    rows = {each.name: _library(kit, each.name) for each in symptoms}
    supplied = {name: _requirement(kit, row, name, release, user) for name, row in rows.items() if row}
    runtimes = {number: _copy(reader, first, soname) for number, soname in kit["runtime"].items()}
    installed = {number: path for number, path in runtimes.items() if path}
    parts = [row["names"] for row in rows.values() if row and "names" in row]
    whole = (n for n in installed if all(n in names and _copy(reader, first, names[n]) for names in parts))
    other = next((number for number in whole if number != release), None)
    patterns = [each for each in kit.get("renamed", ()) if each.format(release) == normalize_name(user.name)]
    return ToolkitGap(
        user,
        name,
        release,
        installed,
        requirements={name: package for name, package in supplied.items() if package},
        unsupplied=tuple(name for name in rows if not supplied.get(name)),
        unsearched=_unsearched(first) if user.manager == "pip" else None,
        renamed=patterns[0].format(other) if patterns and other else None,
        framework=_framework(reader, first, user, [p for n, p in installed.items() if n != release]),
    )


def _toolkits() -> list[_Row]:
    return list(read_table(__file__, "toolkits.toml")["toolkit"])


def _library(kit: _Row, name: str) -> _Row | None:
    for row in kit["libraries"]:
        if name in row.get("names", {}).values() or fnmatch.fnmatchcase(name, row.get("apart", "")):
            return dict(row)
    return None


def _release(kit: _Row, symptoms: Sequence[Symptom], user: Package) -> str | None:
    """The one release that has all the libraries which the failing files name, or that the user names."""
    possible = set(kit["runtime"])
    for name in {name for each in symptoms if each.requester for name in each.requester.elf.needed}:
        if names := (_library(kit, name) or {}).get("names"):
            possible &= {release for release, soname in names.items() if soname == name}
    if len(possible) > 1:
        words = f"{user.name} {user.version}"
        possible = {release for release in possible if f"cu{release}" in words or f"cuda{release}" in words}
    return possible.pop() if len(possible) == 1 else None


def _requirement(kit: _Row, row: _Row, soname: str, release: str, user: Package) -> str:
    """The package that supplies the library, in the releases that have this SONAME. Empty if none does."""
    if "wheel" not in row:
        return ""
    versions = f"=={soname.partition('.so.')[2].partition('.')[0]}.*"
    if user.manager == "conda":
        return f"{row['conda']}{versions}"
    name = (
        f"{row['wheel']}-cu{release}" if "apart" in row else kit["wheel_names"][release].format(row["wheel"])
    )
    return f"{name}{versions}"


def _copy(reader: Reader, symptom: Symptom, soname: str) -> str | None:
    """A copy that the process has, that the loader knows of, or that lies in one of NVIDIA's wheels."""
    folders = map(glob.escape, package_folders(symptom.case.target))
    in_wheels = (path for folder in folders for path in reader.root.glob(f"{folder}/nvidia/*/lib/{soname}"))
    return next(iter((*reader.linker.copies(soname, symptom.case.scenario), *in_wheels)), None)


def _unsearched(symptom: Symptom) -> str | None:
    search = symptom.failures[0].search
    folders = (os.path.normpath(attempt.place.folder) for attempt in (search.attempts if search else ()))
    if any(fnmatch.fnmatchcase(folder, "*-packages/nvidia/*/lib") for folder in folders):
        return None
    return symptom.case.target.site_packages[0]


def _framework(
    reader: Reader, symptom: Symptom, user: Package, runtimes: Iterable[str]
) -> tuple[Package, str] | None:
    process = symptom.case.process
    if not any(map(process.find, runtimes)):
        return None
    for core in filter(None, (process.find(row["core"]) for row in frameworks().values())):
        if (owner := reader.owners.of([core.path])[core.path]) and owner != user:
            return owner, core.path
    return None
