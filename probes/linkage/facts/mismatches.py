"""Faults between two packages of a Python environment, where one was built for another copy of the other."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from envaudit import Package, Reader
from envaudit.toolkit import (
    ElfError,
    ElfFile,
    Loaded,
    Root,
    dataclass,
    family,
    frameworks,
    namespace,
    normalize_name,
    pip,
)

if TYPE_CHECKING:
    from .faults import Symptom

# libstdc++'s "Dual ABI": a mangled name has "Ss" for the old std::string, and "cxx11" for the new one.
_OLD_STRING, _NEW_STRING = "Ss", "cxx11"
_PINNED, _LOWEST = re.compile(r"==([\w.*]+)"), re.compile(r"[=>]=([\w.*]+)")


class Builds(NamedTuple):
    """Two builds of one release, by their accelerators."""

    wanted: str
    installed: str


@dataclass(frozen=True, slots=True)
class Mismatch:
    user: Package
    supplier: Package
    path: str
    """The supplier's library that shows it."""
    builds: Builds | None = None
    """None where it takes another release of the supplier, and not another build."""
    other_string_abi: bool = False
    asked_for: str | None = None
    """The release of the supplier that the user's metadata names, unless that is installed."""

    @property
    def kind(self) -> str:
        if self.builds:
            return "other-build"
        return "other-string-abi" if self.other_string_abi else "other-release"


def wanted_build(symptom: Symptom) -> tuple[str, str] | None:
    """The package and its build, if the symptom's requester misses a library that only that build has."""
    if symptom.rule != "missing-library":
        return None
    failures = (f for f in symptom.case.failures if f.requester is symptom.requester)
    missing = {failure.name for failure in failures if failure.kind == "missing-library"}
    for row in frameworks().values():
        for build, libraries in row["libraries"].items():
            if missing.intersection(libraries) and symptom.case.process.find(row["core"]):
                return row["name"], build
    return None


def mismatch_behind(reader: Reader, symptom: Symptom, other_releases: Iterable[ElfFile]) -> Mismatch | None:
    """The two packages, if what the symptom's requester lacks belongs to another one than its own."""
    requester, process = symptom.requester, symptom.case.process
    if requester is None or not symptom.case.target.site_packages:
        return None
    if wanted := wanted_build(symptom):
        return _other_build(reader, symptom, *wanted)
    if symptom.rule == "missing-library" and not symptom.good:
        loaded = (obj.elf for obj in process.objects if family(obj.path) == family(symptom.name))
        return _other_release(reader, requester, [elf.path for elf in (*loaded, *other_releases)])
    if symptom.rule in ("missing-symbol", "missing-version") and symptom.certain:
        # Where a suitable copy exists, the fault lies in the search, and not in either package.
        blamed = [symptom.loaded.path] if symptom.loaded and not symptom.good else []
        return _other_release(reader, requester, filter(lambda path: "-packages/" in path, blamed))
    if symptom.rule != "missing-symbol":
        return None
    missing = [failure.name for failure in symptom.failures]
    try:
        providers = [symptom.loaded] if symptom.loaded else _same_namespaces(requester, missing)
        other_abi = _strings_differ(missing, requester, providers)
    except ElfError:
        return None
    return _other_release(reader, requester, [obj.path for obj in providers], other_abi)


def _other_build(reader: Reader, symptom: Symptom, name: str, wanted: str) -> Mismatch | None:
    row = frameworks()[name]
    core = symptom.case.process.find(row["core"])
    assert core
    files = set(reader.root.listdir(os.path.dirname(core.path)))
    installed = next((build for build, names in row["libraries"].items() if files & set(names)), row["plain"])
    pair = _two_packages(reader, symptom.user, core.path)
    if not pair or installed == wanted:
        return None
    asked_for = _asked_for(reader.root, symptom.user, *pair)
    return Mismatch(*pair, core.path, Builds(wanted, installed), asked_for=asked_for)


def _other_release(
    reader: Reader, requester: Loaded, libraries: Iterable[str], other_abi: bool = False
) -> Mismatch | None:
    for path in libraries:
        if pair := _two_packages(reader, requester.path, path):
            asked_for = _asked_for(reader.root, requester.path, *pair)
            return Mismatch(*pair, path, other_string_abi=other_abi, asked_for=asked_for)
    return None


def _two_packages(reader: Reader, user: str, supplier: str) -> tuple[Package, Package] | None:
    """The owners of the two files, if they are different packages of pip or conda."""
    owners = reader.owners.of([user, supplier])
    first, second = owners[user], owners[supplier]
    if first and second and first != second and {first.manager, second.manager} <= {"pip", "conda"}:
        return first, second
    return None


def _same_namespaces(requester: Loaded, missing: Iterable[str]) -> list[Loaded]:
    """The dependencies from which the requester takes other symbols with the prefixes of the missing."""
    prefixes = set(map(namespace, missing)) - {""}
    names = [name for name in requester.elf.imported_names() if namespace(name) in prefixes]
    return [obj for obj in requester.needs.values() if any(map(obj.elf.defines, names))]


def _strings_differ(missing: list[str], requester: Loaded, providers: list[Loaded]) -> bool:
    """Whether the missing functions take a std::string of the other ABI than their providers export."""
    prefixes = set(map(namespace, missing))

    def has_new_strings(names: Iterable[str]) -> bool:
        return any(_NEW_STRING in name and namespace(name) in prefixes for name in names)

    if any(has_new_strings(obj.elf.exports) for obj in providers):
        takes_old = any(name.startswith("_Z") and _OLD_STRING in name for name in missing)
        return takes_old and not has_new_strings(requester.elf.imported_names())
    return has_new_strings(missing) and any(_OLD_STRING in n for obj in providers for n in obj.elf.exports)


def _asked_for(root: Root, path: str, user: Package, supplier: Package) -> str | None:
    user_name, supplier_name = normalize_name(user.name), normalize_name(supplier.name)
    around = (each for folder in PurePath(path).parents for each in pip.distributions(root, str(folder)))
    distribution = next((each for each in around if each.name == user_name), None)
    relations = [d.choices[0] for d in distribution.requirements() if not d.weak] if distribution else []
    accepted = next((each.version for each in relations if each.name == supplier_name), "")
    # For any other package, a lower bound says nothing of what it was built for.
    is_companion = user_name in frameworks().get(supplier_name, {}).get("companions", ())
    named = (_LOWEST if is_companion else _PINNED).search(accepted)
    return named[1] if named and named[1] != supplier.version.partition("+")[0] else None
