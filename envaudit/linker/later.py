"""What a process will open later: from `.note.dlopen`, from ICD manifests, and from a table of GPU stacks."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from ..data import read_table
from ..elf import ElfError, ElfFile
from ..lazy import dataclass
from ..scenario import Open, Scenario
from .model import Linker
from .records import Loaded

# https://systemd.io/ELF_DLOPEN_METADATA/
_DLOPEN_NOTE = ("FDO", 0x407C0C0A)
# Libraries that open libraries that open libraries: a loader, its vendor, the vendor's compiler.
_DEPTH = 5
_LONGEST_NAME = 255


@dataclass(frozen=True, slots=True)
class Later:
    open: Open
    """Its `by` is the library that makes the call."""
    source: Literal["note", "manifest", "table"]
    purpose: str
    """Completes "X opens Y ...": "to compile kernels"."""
    required: bool = False
    manifest: str | None = None
    driver: bool = False
    """It is one of the opener's drivers, of which that needs one."""
    optional: bool = False
    """Few users need it."""


def later_opens(linker: Linker, scenario: Scenario) -> tuple[Later, ...]:
    """What the scenario's libraries are known to open, and what those open in turn, installed or not."""
    found: dict[tuple[str | None, str], Later] = {}
    for _ in range(_DEPTH):
        objects = linker.load(scenario).objects
        edges = {(e.open.by, e.open.name): e for obj in objects for e in opens_of(linker, obj, scenario)}
        if not (new := {key: edge for key, edge in edges.items() if key not in found}):
            break
        found |= new
        scenario = scenario.opening(*(edge.open for edge in new.values()))
    return tuple(found.values())


def with_later_opens(linker: Linker, scenario: Scenario) -> Scenario:
    """The scenario once it has also made those of its later opens that succeed."""
    opens = [edge.open for edge in later_opens(linker, scenario)]
    results = linker.load(scenario.opening(*opens)).opened[len(scenario.opens) :]
    return scenario.opening(*(result.open for result in results if result.object))


def opens_of(linker: Linker, obj: Loaded, scenario: Scenario) -> Iterator[Later]:
    """What this one object is known to open."""
    yield from _noted(linker, obj, scenario)
    edges, loaders = _rows(obj.elf.soname or os.path.basename(obj.path))
    for row in edges:
        if any(map(scenario.env.get, row.get("unless", ()))):
            continue
        choice = re.split(r"[:;]", scenario.env.get(row.get("chosen_by", ""), ""))[0]
        if "chosen_by" in row and not choice.isalnum():
            continue
        for pattern in row["opens"]:
            own = _spelled_out(obj.elf, pattern) if row.get("spelled_out") else None
            if name := own or _name(linker, obj, pattern.replace("{choice}", choice)):
                request = Open(
                    name, lazy=row.get("lazy", False), global_scope=row.get("global", False), by=obj.path
                )
                required, driver, optional = (
                    row.get(key, False) for key in ("required", "drivers", "optional")
                )
                yield Later(request, "table", row["purpose"], required, driver=driver, optional=optional)
    for row in loaders:
        for name, manifest in named_libraries(row, obj.path, scenario):
            request = Open(name, lazy=True, by=obj.path)
            yield Later(request, "manifest", row["purpose"], manifest=manifest, driver=True)


@functools.lru_cache(4096)
def _rows(soname: str) -> tuple[list[Mapping[str, Any]], ...]:
    table = read_table(__file__, "later.toml")
    kinds = (table["edge"], table["manifests"])
    return tuple([row for row in rows if fnmatch.fnmatchcase(soname, row["library"])] for rows in kinds)


@functools.lru_cache(64)
def _spelled_out(elf: ElfFile, pattern: str) -> str | None:
    """The first string in the file's read-only data that matches the shell pattern."""
    start = re.escape(re.split(r"[*?\[]", pattern)[0].encode())
    with contextlib.suppress(ElfError):
        for chunk in elf.read_only_data(overlap=_LONGEST_NAME):
            names = map(os.fsdecode, re.findall(b"(%s[\\w.]*)\0" % start, chunk))
            for name in fnmatch.filter(names, pattern):
                return name
    return None


def _name(linker: Linker, obj: Loaded, pattern: str) -> str | None:
    folder, file = os.path.split(obj.path)
    version = file.partition(".so.")[2]
    name = pattern.format(version=version, major=version.partition(".")[0])
    if name.startswith("./"):
        return os.path.normpath(folder + name[1:])
    if not set(pattern) & set("*["):
        return name
    matches = fnmatch.filter(linker.root.listdir(folder), name) or linker.cached(name, obj.elf.machine)
    # A SONAME, not the longer name of the file behind it.
    return max(
        matches, key=lambda match: (-match.count("."), [*map(int, re.findall(r"\d+", match))]), default=None
    )


def _noted(linker: Linker, obj: Loaded, scenario: Scenario) -> Iterator[Later]:
    for note in obj.elf.notes:
        if (note.owner, note.type) == _DLOPEN_NOTE:
            for names, feature, required in parse_dlopen_note(note.data):
                # The names are alternatives, best first.
                name = next((name for name in names if linker.locate(name, scenario, obj.path)), names[0])
                yield Later(Open(name, by=obj.path), "note", f"for {feature or 'a feature'}", required)


def parse_dlopen_note(data: bytes) -> list[tuple[list[str], str, bool]]:
    """Each entry's SONAMEs, its feature, and whether it is required. Malformed entries are left out."""
    try:
        entries = json.loads(data.partition(b"\0")[0])
    except (ValueError, RecursionError):
        return []
    found = []
    for entry in entries if isinstance(entries, list) else ():
        names = entry.get("soname") if isinstance(entry, dict) else None
        if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
            found.append((names, str(entry.get("feature", "")), entry.get("priority") == "required"))
    return found


# The libraries that ICD manifests name. Each loader's quirks are the business of its own probe.

_LARGEST_MANIFEST = 1 << 20


def named_libraries(
    row: Mapping[str, Any], loader_path: str, scenario: Scenario
) -> Iterator[tuple[str, str | None]]:
    """Each library with its manifest, for one `[[manifests]]` row of later.toml."""
    root, suffix = scenario.root, row["suffix"]
    for folder in scenario.folders:
        if folder.variable in row["variables"]:
            for file in folder.files:
                if name := _library(file.source or file.name, file.content):
                    yield name, file.source
            return
    for place in _places(row, loader_path, scenario):
        if root.is_dir(place):
            paths = [os.path.join(place, name) for name in root.listdir(place) if name.endswith(suffix)]
        elif place.endswith(suffix):
            paths = [os.path.join(row["folders"][-1], place)]
        else:
            paths = []
            if suffix == ".icd" and ".so" in place:
                yield place, None
        for path in paths:
            if name := _library(path, root.read_text(path, _LARGEST_MANIFEST) or ""):
                yield name, path


def _places(row: Mapping[str, Any], loader_path: str, scenario: Scenario) -> list[str]:
    for variable in row["variables"]:
        if entries := list(filter(None, scenario.env.entries(variable))):
            return entries
    if "own_folder" in row:
        own = os.path.normpath(os.path.join(os.path.dirname(loader_path), row["own_folder"]))
        if scenario.root.is_dir(own):
            return [own]
    return list(row["folders"])


def _library(path: str, text: str) -> str | None:
    if not path.endswith(".json"):
        return text.partition("\n")[0].strip() or None
    try:
        name = json.loads(text)["ICD"]["library_path"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    if not isinstance(name, str):
        return None
    return os.path.join(os.path.dirname(path), name) if "/" in name else name
