"""The process in which a file is really loaded."""

from __future__ import annotations

import fnmatch
import glob
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...data import read_table
from ...host import python
from ...linker import Linker
from ...scenario import Open, Scenario
from ..target import Target
from .hosts import Hosts
from .imports import Importer, importer_for
from .modules import in_interpreter, is_module

# Each round loads one more level of dependencies by hand, and real packages need two or three.
_ROUNDS = 8


class Loading:
    """The scenarios of one target's files."""

    def __init__(self, linker: Linker, target: Target) -> None:
        self._linker, self._target = linker, target
        self._hosts = Hosts(linker)
        self._preloads: dict[tuple[Scenario, str], tuple[Open, ...]] = {}

    def scenario(self, path: str) -> Scenario:
        """A program's own process; an interpreter that imports an extension module, after whatever its
        packages load first; a plugin's host; or an ordinary program. A library is then the last open."""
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
            if row["name"] == package or (
                elf and any(fnmatch.filter(elf.needed, p) for p in row["supplies"])
            ):
                if (start, row["name"]) not in self._preloads:
                    self._preloads[start, row["name"]] = self._opens_of(row, start, sites)
                for step in self._preloads[start, row["name"]]:
                    if step.name == module:
                        return before.opening(step)
                    before = before.opening(step)
        if any(row["name"] == package for row in rows):
            return before.opening(module)
        return self._inferred(importer, before, module)

    def _opens_of(self, row: dict[str, Any], start: Scenario, sites: Sequence[str]) -> tuple[Open, ...]:
        """What the package of a table row opens in this interpreter."""
        all_global = bool(start.env.get(row.get("global_if", "")))
        fallback = [folder for pattern in row.get("fallback", ()) for folder in self._find(sites, pattern)]
        scenario = start
        for entry in row["opens"]:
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
        """A module that cannot load alone may count on what the Python code around it has loaded."""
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
