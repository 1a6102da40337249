"""What declared dependencies would change: a fault that one of them may mend is not checked."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..elf import ElfFile
from ..host.packages.metadata import Dependency, PackageInfo, Relation
from ..report.records import GapKind
from ..scenario import Scenario
from .staging import Stage
from .versions import satisfies

# What rpmbuild generates: libm.so.6()(64bit), libm.so.6(GLIBC_2.29)(64bit), libmpi.so.40()(64bit)(openmpi).
_SONAME = re.compile(r"([^()/]+\.so[^()]*)(?:\(([^()]*)\))?(?:\(64bit\))?(\(.+\))?")
_DOCUMENTS = re.compile(r"-(docs?|man|examples)$")


class PossibleSource(NamedTuple):
    sources: tuple[str, ...]
    """Where the missing part may come from."""
    why: str
    """Why that could not be looked at."""
    gap: GapKind = "partial"
    """It is "blocked" where nothing ties the sources to the missing part, so that the check is no pass."""


class _Offers:
    """The names that a set of packages provides."""

    def __init__(self, packages: Iterable[PackageInfo]) -> None:
        self.versions: dict[str, list[tuple[str, PackageInfo]]] = {}
        for package in packages:
            for offer in (Relation(package.name, "=", package.version), *package.provides):
                self.versions.setdefault(offer.name, []).append((offer.version, package))

    def meet(self, dependency: Dependency, asker: PackageInfo) -> bool:
        return any(
            satisfies(version, wanted, asker.manager)
            for wanted in dependency.choices
            for version, package in self.versions.get(wanted.name, ())
            if not _is_other_architecture(wanted, package, asker)
        )


class Dependencies:
    def __init__(self, stage: Stage) -> None:
        self._stage, done = stage, stage.transaction
        self._before = {manager: _Offers(packages) for manager, packages in done.installed.items()}
        self._after = {manager: _Offers(done.afterwards(manager)) for manager in done.installed}
        self.unmet = functools.cache(self._unmet)

    def may_supply_library(
        self, package: PackageInfo, elf: ElfFile | None, name: str
    ) -> PossibleSource | None:
        """Why a library that a new file needs may well be there after a real installation."""
        stage, name = self._stage, os.path.basename(name)
        for other in stage.transaction.replaces:
            if self._is_set_up_by_script(other, name):
                return _scriptlet(other)
        if any(match[3] for _, match in _sonames(package.requires) if match[1] == name):
            return PossibleSource(("an environment module",), "none is loaded")
        if any(os.path.basename(path) == name for path in stage.transaction.removed):
            return None
        if name in self._shipped and package.manager != "pip":
            return None
        exact = [d for d, match in _sonames(self.unmet(package)) if match[1] == name]
        if exact or any(match[1] == name for _, match in _sonames(package.requires)):
            return _declared(exact[:1])
        named = self._named(package)
        if named_alike := [d for d in named if any(_is_named_after(each.name, name) for each in d.choices)]:
            return _declared(named_alike)
        if self._is_plugin(elf) or package.manager == "pip":
            # Neither a plugin's host nor a wheel is named after the libraries that it brings.
            possible = [d for d in named if not _DOCUMENTS.search(d.choices[0].name)]
        else:
            possible = [d for d in named if not d.weak and _has_soversion_of(d.choices[0].name, name)]
        return _declared(possible, "blocked")

    def may_supply_symbol(self, package: PackageInfo, elf: ElfFile) -> PossibleSource | None:
        """The same for a symbol or a symbol version, which takes a newer library or a plugin's host."""
        exact = [d for d, match in _sonames(self.unmet(package)) if self._lacks(elf, match[1], match[2])]
        offers, unknown = self._after[package.manager], not self._stage.transaction.installed[package.manager]
        newer = [
            dependency
            for dependency in self._named(package)
            for wanted in dependency.choices
            if wanted.version and not dependency.weak and (unknown or wanted.name in offers.versions)
        ]
        return _declared(exact or newer or (self._named(package) if self._is_plugin(elf) else []))

    def may_supply_files(self, package: PackageInfo, paths: Sequence[str]) -> PossibleSource | None:
        """Why files that the installed version has, and the new one lacks, may be there all the same."""
        if all(os.path.basename(path) in package.scripts for path in paths):
            return _scriptlet(package)
        olds = self._stage.transaction.replaces[package]
        known = {wanted.name for old in olds for dependency in old.requires for wanted in dependency.choices}
        return _declared([d for d in self._named(package) if not d.weak and d.choices[0].name not in known])

    def must_move_too(self, old: PackageInfo) -> str | None:
        """Why the package manager would not leave this installed package as it is."""
        before, after = self._before[old.manager], self._after[old.manager]
        for new in self._stage.transaction.replaces:
            for wanted in new.breaks if new.manager == old.manager else ():
                if wanted.name == old.name and satisfies(old.version, wanted, old.manager):
                    return f"{new.name} rules out {wanted}"
        for dependency in old.requires:
            pinned = not dependency.weak and any(wanted.operator == "=" for wanted in dependency.choices)
            if pinned and before.meet(dependency, old) and not after.meet(dependency, old):
                return f"it requires {dependency}"
        return None

    def _unmet(self, package: PackageInfo) -> list[Dependency]:
        offers, root = self._after[package.manager], self._stage.after.root
        return [
            dependency
            for dependency in package.requires
            if not offers.meet(dependency, package)
            and not any(
                wanted.name.startswith("/") and root.exists(wanted.name) for wanted in dependency.choices
            )
        ]

    def _named(self, package: PackageInfo) -> list[Dependency]:
        """The unmet dependencies that do not say which library they bring."""
        names = ((dependency, dependency.choices[0].name) for dependency in self.unmet(package))
        return [d for d, name in names if not name.startswith("/") and not _SONAME.fullmatch(name)]

    def _lacks(self, elf: ElfFile, library: str, version: str | None) -> bool:
        """Whether the copy of a library that is installed, and that stays, is too old for this file."""
        linker = self._stage.after.linker
        path = linker.locate(library, Scenario(linker.root)) if version and library in elf.needed else None
        found = linker.readable(path) if path and path not in self._stage.transaction.added else None
        return found is not None and version not in found.version_names

    def _is_plugin(self, elf: ElfFile | None) -> bool:
        return elf is not None and elf.kind == "library" and elf.path not in self._stage.after.public

    @functools.cached_property
    def _shipped(self) -> set[str]:
        return {os.path.basename(path) for path in self._stage.transaction.added}

    def _is_set_up_by_script(self, package: PackageInfo, name: str) -> bool:
        if "alternatives" in package.scripts and name in package.scripts:
            return True
        links = fnmatch.filter(package.listed(), f"*/{name}")
        return bool(links and package.scripts and name not in self._shipped) or (
            "ld.so.conf" in package.scripts and name in self._shipped
        )


def _is_other_architecture(wanted: Relation, package: PackageInfo, asker: PackageInfo) -> bool:
    """Debian's library packages have one name for all architectures."""
    architectures = {package.architecture, asker.architecture} - {""}
    return asker.manager == "dpkg" and wanted.name.startswith(("lib", "zlib")) and len(architectures) > 1


def _sonames(dependencies: Iterable[Dependency]) -> list[tuple[Dependency, re.Match[str]]]:
    matches = ((dependency, _SONAME.fullmatch(dependency.choices[0].name)) for dependency in dependencies)
    return [(dependency, match) for dependency, match in matches if match]


def _is_named_after(package: str, library: str) -> bool:
    """As libfoo1, foo-libs and zlib1g are after libfoo.so.1 and libz.so.1."""
    stem = re.sub(r"[^a-z].*", "", library.lower().removeprefix("lib"))
    words = re.findall("[a-z]+", package.lower())
    return bool({stem, f"lib{stem}", f"{stem}lib"} & set(words)) and not _DOCUMENTS.search(package)


def _has_soversion_of(package: str, library: str) -> bool:
    """A package of several libraries bears their common version: libssl3 has libcrypto.so.3."""
    version = library.partition(".so.")[2]
    return bool(version and re.fullmatch(rf"lib.*(?<![\d.]){re.escape(version)}(t64)?", package))


def _scriptlet(package: PackageInfo) -> PossibleSource:
    return PossibleSource((f"what a scriptlet of {package.name} sets up",), "scriptlets are not run")


def _declared(dependencies: Sequence[Dependency], gap: GapKind = "partial") -> PossibleSource | None:
    names = tuple(str(dependency.choices[0]) for dependency in dependencies)
    return PossibleSource(names, "declared, but not installed", gap) if names else None
