"""The process in which a file is really loaded."""

from __future__ import annotations

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from ...data import read_table
from ...elf import ElfError
from ...host import python
from ...host.root import Root
from ...linker import Failure, Linker
from ...scenario import Open, Scenario
from ..target import Target
from .hosts import Hosts
from .modules import in_interpreter, is_module
from .sources import opens_libraries

# Each round loads one more level of dependencies by hand, and real packages need two or three.
_ROUNDS = 8
# Most probes ask for the same scenarios. Each scan has its own `Linker`, and they go with it.
_KNOWN: WeakKeyDictionary[Linker, dict[Target, dict[str, Scenario]]] = WeakKeyDictionary()


class Loading:
    """The scenarios of one target's files."""

    def __init__(self, linker: Linker, target: Target) -> None:
        self._linker, self._target = linker, target
        self._hosts = Hosts(linker)
        self._preloads: dict[tuple[Scenario, str], tuple[Open, ...]] = {}
        self._known = _KNOWN.setdefault(linker, {}).setdefault(target, {})

    def scenario(self, path: str) -> Scenario:
        """A program's own process; an interpreter that imports an extension module, after whatever its
        packages load first; a plugin's host; or an ordinary program. A library is then the last open."""
        if path not in self._known:
            self._known[path] = self._scenario(path)
        return self._known[path]

    def _scenario(self, path: str) -> Scenario:
        target, start = self._target, self._target.scenario
        if target.kind == "python":
            return self._import(start, target.site_packages, path)
        if target.kind == "library":
            return self._hosts.hosting(replace(start, opens=()), path) or start
        if target.kind != "folder":
            return start
        elf = self._linker.readable(path)
        if elf and elf.kind != "library":
            return self._hosts.wrapping(start, path) or replace(start, executable=path)
        environment = python.around(start.root, path, start.env)
        if environment and is_module(self._linker, environment, path):
            return self._import(in_interpreter(start, environment), environment.sites, path)
        return (elf and self._hosts.hosting(start, path)) or start.opening(path)

    def _import(self, start: Scenario, installed: Sequence[str], module: str) -> Scenario:
        sites = (*filter(None, start.env.entries("PYTHONPATH")), *installed)
        importer = importer_for(self._linker, sites)
        package, elf = importer.package_of(module), self._linker.readable(module)
        rows = read_table(__file__, "preloads.toml")["package"]
        before = start
        for row in rows:
            supplies = elf and any(fnmatch.filter(elf.needed, p) for p in row["supplies"])
            if row["name"] == package or supplies:
                if (start, row["name"]) not in self._preloads:
                    self._preloads[start, row["name"]] = self._opens_of(row, start, sites)
                for step in self._preloads[start, row["name"]]:
                    if step.name == module:
                        return before.opening(step)
                    before = before.opening(step)
        if any(row["name"] == package for row in rows):
            return before.opening(module)
        if folders := self._searched_by(package, sites):
            found = self._with_fallback(before, Open(module), folders)
            before = replace(found, opens=found.opens[:-1])
        return self._inferred(importer, before, module)

    def _searched_by(self, package: str, sites: Sequence[str]) -> list[str]:
        """The folders of other wheels in which a package looks for a library before it imports a module."""
        for row in read_table(__file__, "preloads.toml")["finder"]:
            for path in self._find(sites, row["file"])[:1] if package in row["names"] else ():
                if row["mentions"] in (self._linker.root.read_text(path, _SOURCE_LIMIT) or ""):
                    return [folder for pattern in row["folders"] for folder in self._find(sites, pattern)]
        return []

    def _opens_of(self, row: dict[str, Any], start: Scenario, sites: Sequence[str]) -> tuple[Open, ...]:
        """What the package of a table row opens in this interpreter."""
        all_global = bool(start.env.get(row.get("global_if", "")))
        fallback = [folder for pattern in row.get("fallback", ()) for folder in self._find(sites, pattern)]
        scenario = start
        first = row["first"] if "first_if" in row and self._find(sites, row["first_if"]) else ()
        for entry in [*({"file": pattern, "global": True} for pattern in first), *row["opens"]]:
            for path in self._find(sites, entry["file"])[:1]:
                request = Open(path, lazy=all_global, global_scope=all_global or entry.get("global", False))
                scenario = self._with_fallback(scenario, request, fallback)
        return scenario.opens

    def _with_fallback(self, before: Scenario, request: Open, folders: Sequence[str]) -> Scenario:
        found: list[str] = []
        for _ in range(_ROUNDS):
            failures = self._linker.load(before.opening(*found, request)).opened[-1].failures
            names = [failure.name for failure in failures if failure.kind == "missing-library"]
            paths = [f"{folder}/{name}" for name in names for folder in folders]
            if not (more := [p for p in dict.fromkeys(paths) if p not in found and before.root.is_file(p)]):
                break
            found[:0] = more
        return before.opening(*found, request)

    def _inferred(self, importer: Importer, before: Scenario, module: str) -> Scenario:
        """The import of a module, after what the Python code around it loads if it cannot load alone."""
        if not self._linker.load(before.opening(module)).opened[-1].failures:
            return before.opening(module)
        earlier: list[Open] = []
        request = Open(module, lazy=importer.imports_lazily(module))
        for _ in range(_ROUNDS):
            opened = self._linker.load(before.opening(*earlier, request)).opened[len(before.opens) :]
            failures = [failure for each in opened for failure in each.failures]
            if not (more := [o for o in importer.suppliers(module, failures, before) if o not in earlier]):
                break
            earlier[:0] = more
        return before.opening(*earlier, request)

    def _find(self, sites: Sequence[str], pattern: str) -> list[str]:
        return [path for site in sites for path in self._linker.root.glob(f"{glob.escape(site)}/{pattern}")]


# What the Python code around an extension module loads before it, as far as its text shows.

_IMPORT = re.compile(r"\n[ \t]*(?:import|from)[ \t]+([A-Za-z_]\w*)")
_WORD = re.compile(r"\w+")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_SOURCE_LIMIT = 1 << 18
_IMPORT_DEPTH = 3
_FOLDER_DEPTH = 4


class _Code:
    """What the Python files directly in one folder do. Most folders are asked only what they import."""

    def __init__(self, root: Root, folder: str) -> None:
        names = (name for name in root.listdir(folder) if name.endswith(".py"))
        self._texts = {name[:-3]: root.read_text(f"{folder}/{name}", _SOURCE_LIMIT) or "" for name in names}

    @functools.cached_property
    def imports(self) -> set[str]:
        return {name for text in self._texts.values() for name in _IMPORT.findall(f"\n{text}")}

    @functools.cached_property
    def opens_libraries(self) -> bool:
        return any(map(opens_libraries, self._texts.values()))

    @functools.cached_property
    def opens_globally(self) -> bool:
        return any("RTLD_GLOBAL" in text for text in self._texts.values())

    @functools.cached_property
    def imports_lazily(self) -> bool:
        return any("setdlopenflags" in text and "RTLD_LAZY" in text for text in self._texts.values())

    @functools.cached_property
    def mentions(self) -> set[str]:
        """The words of `__init__.py`, which runs before any module below it, and of the files that it names.

        SWIG imports its modules through those.
        """
        own = set(_WORD.findall(self._texts.get("__init__", "")))
        return own.union(*(_WORD.findall(text) for name, text in self._texts.items() if name in own))


class Importer:
    """Reads a package's sources only when one of its modules cannot load alone."""

    def __init__(self, linker: Linker, sites: Sequence[str]) -> None:
        self._linker, self._root, self._sites = linker, linker.root, sites
        self._read = functools.cache(functools.partial(_Code, self._root))
        self._libraries: dict[str, list[str]] = {}
        # One missing library fails most modules of a package, and they share the answer.
        self._before = functools.cache(lambda parents: list(self._loaded_before(parents)))
        self._folder_of = functools.cache(self._find_package)

    def package_of(self, module: str) -> str:
        """The name of its top-level package. Empty for a module that is in none."""
        folders = self._parents(module)
        return os.path.basename(folders[0]) if folders else ""

    def imports_lazily(self, module: str) -> bool:
        return any(self._read(folder).imports_lazily for folder in self._parents(module))

    def suppliers(self, module: str, failures: Sequence[Failure], start: Scenario) -> list[Open]:
        """The earlier opens that would mend these failures, where there is code that makes them."""
        libraries = {failure.name for failure in failures if failure.kind == "missing-library"}
        symbols = {failure.name for failure in failures if failure.kind == "missing-symbol"}
        found = []
        earlier = self._before(tuple(self._parents(module))) if libraries or symbols else ()
        for path, by_hand, globally in earlier:
            if path == module and not by_hand:
                continue
            names = self._brings(path, by_hand, start)
            exported = self._exported(path, symbols if globally else set())
            if names & libraries or exported:
                found.append(Open(path, global_scope=globally))
                libraries, symbols = libraries - names, symbols - exported
            if not (libraries or symbols):
                break
        return found

    def _loaded_before(self, parents: Sequence[str]) -> Iterator[tuple[str, bool, bool]]:
        """Each file that may be loaded first; whether by ctypes, not by import; and whether globally."""
        own = [self._read(folder) for folder in self._with_subpackages(parents)]
        mentioned = {word for code in own for word in code.mentions}
        for package in self._packages_before(parents):
            codes = [*own, self._read(package)]
            opens, globally = any(c.opens_libraries for c in codes), any(c.opens_globally for c in codes)
            for path in self._files(package):
                name = os.path.basename(path).partition(".")[0]
                if not self._exported(path, {f"PyInit_{name}"}):
                    if opens:
                        yield path, True, globally
                elif package != parents[0] or name in mentioned:
                    yield path, False, globally

    def _brings(self, path: str, by_hand: bool, start: Scenario) -> set[str | None]:
        """The names that are loaded once this file is. If it fails, its own still counts as meant."""
        if not by_hand and (opened := self._linker.load(start.opening(path)).opened[-1]).object:
            return {name for obj in opened.group for name in (obj.name, obj.elf.soname)}
        return {elf.soname} if (elf := self._linker.readable(path)) else set()

    def _exported(self, path: str, symbols: set[str]) -> set[str]:
        try:
            return {symbol for symbol in symbols if self._linker.elf(path).defines(symbol)}
        except ElfError:
            return set()

    def _packages_before(self, parents: Sequence[str]) -> list[str]:
        """Its own package, then those that this imports, nearest first."""
        packages, frontier = list(parents[:1]), self._with_subpackages(parents)
        for _ in range(_IMPORT_DEPTH):
            names = sorted({name for folder in frontier for name in self._read(folder).imports})
            frontier = [folder for folder in map(self._folder_of, names) if folder and folder not in packages]
            packages += frontier
        return packages

    def _find_package(self, name: str) -> str | None:
        return next(filter(self._root.is_dir, (f"{site}/{name}" for site in self._sites)), None)

    def _with_subpackages(self, parents: Sequence[str]) -> list[str]:
        """The folders, and the subpackages that their `__init__.py` names, where the loading code may lie."""
        folders = list(parents)
        for folder in parents:
            named = self._read(folder).mentions
            below = (f"{folder}/{name}" for name in sorted(named.intersection(self._root.listdir(folder))))
            folders += [path for path in below if self._root.is_file(f"{path}/__init__.py")]
        return list(dict.fromkeys(folders))

    def _parents(self, module: str) -> list[str]:
        """The folders of the packages that hold it, outermost first."""
        site = max((site for site in self._sites if module.startswith(f"{site}/")), key=len, default=None)
        parents, folder = [], os.path.dirname(module)
        while folder not in (site, "/") and (site or self._root.is_file(f"{folder}/__init__.py")):
            parents.append(folder)
            folder = os.path.dirname(folder)
        return parents[::-1]

    def _files(self, package: str) -> list[str]:
        """The shared objects in a package, shallowest first."""
        if package not in self._libraries:
            found, level = list[str](), [package]
            for _ in range(_FOLDER_DEPTH):
                entries = [(folder, name) for folder in level for name in sorted(self._root.listdir(folder))]
                found += [f"{folder}/{name}" for folder, name in entries if _LIBRARY.search(name)]
                level = [f"{folder}/{name}" for folder, name in entries if "." not in name[1:]]
            self._libraries[package] = found
        return self._libraries[package]


@functools.lru_cache(4)
def importer_for(linker: Linker, sites: tuple[str, ...]) -> Importer:
    """The `Importer` that the probes of one scan share. Each scan has its own `Linker`."""
    return Importer(linker, sites)
