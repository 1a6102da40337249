"""Exported symbols that belong to libm, libstdc++ or LLVM, and so capture other libraries' calls."""

from __future__ import annotations

import contextlib
import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..audit.findings import finding
from ..data import read_table
from ..elf import ElfError, ElfFile
from ..host.packages.metadata import PackageInfo
from ..report.records import Evidence, Finding, Severity
from ..report.words import counted, listed
from ..scenario import Scenario
from .staging import Stage

Family = dict[str, Any]
# With this many of libm's functions, a library is meant to take its place.
_WHOLE_LIBRARY = 150
_VICTIMS = 3


def captures(stage: Stage, package: PackageInfo, files: Sequence[ElfFile]) -> Iterator[Finding]:
    table = read_table(__file__, "exports.toml")
    files = [elf for elf in files if not _matches([_name(elf)], table["intended"])]
    linked = {name for elf in files if elf.kind == "program" for name in elf.needed}
    for elf in files:
        taken: set[str] = set()
        # A plugin comes after the libraries of its host, so only what is linked can come before them.
        early = elf.kind == "program" or elf.path in stage.after.public or _name(elf) in linked
        for family in table["family"]:
            with contextlib.suppress(ElfError):
                if names := sorted(_captured(stage, elf, family, early) - taken):
                    taken.update(names)
                    yield _finding(stage, elf, family, names, _severity(family, package, elf, names, early))


def _name(elf: ElfFile) -> str:
    return elf.soname or os.path.basename(elf.path)


def _matches(names: Iterable[str], patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _captured(stage: Stage, elf: ElfFile, family: Family, early: bool) -> set[str]:
    if _matches(elf.needed, family.get("unless_needs", ())):
        return set()
    if elf.kind == "program" and not family.get("in_programs"):
        return set()
    names = set(filter(re.compile(family["names"]).fullmatch, elf.exports))
    if (early or names) and (original := _original(stage, family)):
        meant = re.compile(family.get("except", "")).fullmatch
        names.update(name for name in elf.exports if name in original.exports and not meant(name))
    # Weak definitions are templates and inline functions, which every C++ library carries.
    return {
        name
        for name in names
        for symbol in elf.exports[name]
        if symbol.kind in ("function", "ifunc", "notype")
        and (name not in ("_init", "_fini") and not (symbol.weak and name.startswith("_Z")))
        and (symbol.version is None or symbol.version.startswith(tuple(family["versions"])))
    }


def _original(stage: Stage, family: Family) -> ElfFile | None:
    linker = stage.after.linker
    path = linker.locate(family["like"], Scenario(linker.root)) if "like" in family else None
    return linker.readable(path) if path else None


def _severity(
    family: Family, package: PackageInfo, elf: ElfFile, names: Sequence[str], early: bool
) -> Severity:
    # Julia opened its private copy with RTLD_GLOBAL. Python has libm before it imports anything.
    serious = early or (family["severity"] == "error" and package.manager != "pip")
    whole = family["owner"] == "libm" and len(names) >= _WHOLE_LIBRARY
    # A tracer looks each function up again, and passes the call on.
    forwards = "dlsym" in elf.imports and len(names) * 2 >= len(elf.exports)
    severity: Severity = family["severity"] if serious and not whole and not forwards else "info"
    return severity


def _finding(stage: Stage, elf: ElfFile, family: Family, names: list[str], severity: Severity) -> Finding:
    name, owner = _name(elf), family["owner"]
    what = listed(names) if len(names) <= 2 and len(names[0]) < 30 else counted(len(names), family["title"])
    where = "in this program" if elf.kind == "program" else f"wherever it is loaded before {owner}"
    victims = list(itertools.islice(_callers(stage, elf, names), _VICTIMS if severity != "info" else 0))
    return finding(
        f"package.{family['rule']}",
        re.sub(r"([.-][\w-]*)?\.so.*", "", name) if "cpython" in name else name.partition(".so")[0],
        severity,
        "predicted",
        f"{name} exports {what}, and would capture calls that are meant for {owner}",
        cause=f"The first definition wins, so other libraries bind to it {where}. {family['harm']}",
        files=[elf.path],
        evidence=[Evidence("note", f"{elf.path} defines {listed(names, 8)}"), *victims],
    )


def _callers(stage: Stage, provider: ElfFile, names: Sequence[str]) -> Iterator[Evidence]:
    """Installed libraries whose calls it would take."""
    for path in sorted(stage.after.public - stage.binaries.keys()):
        with contextlib.suppress(ElfError):
            elf = stage.after.linker.elf(path)
            if elf.machine == provider.machine and (name := next(filter(elf.imports.get, names), None)):
                text = f"{_name(elf)} is installed and calls {name}"
                yield Evidence("binding", text, path, provider.path, name, bad=True)
