"""The files that a target may load, found without predicting every one of its processes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from ..elf import ElfError, ElfFile
from ..linker import Loaded, Process, with_later_opens
from ..report.records import NotChecked
from ..scenario import Open, Scenario
from .context import Reader
from .target import Target
from .targets import Loading
from .targets.files import binaries_in

_LIBRARY_NAME = re.compile(rb"\0([^\0\n%]{0,300}lib[\w+.-]{1,60}\.so[.0-9]{0,12})(?=\0)")
_LARGEST_SEARCHED = 32 << 20
_MOST_NAMED = 32


def inventory_of(reader: Reader, target: Target) -> Inventory:
    """The target's inventory, which is taken once in a scan."""
    return reader.once(("inventory", target), lambda: Inventory(reader, target))


class Inventory:
    """The ELF files of a target, and the processes that load them.

    `files` holds them all by real path. `roots` are those that a process starts from: programs, modules, and
    libraries that are opened by hand.
    """

    def __init__(self, reader: Reader, target: Target) -> None:
        self.target = target
        self.linker = reader.linker
        self._loading = Loading(reader.linker, target)
        self.single = target.kind in ("program", "library", "process")
        """The target is one process."""
        self.files: dict[str, ElfFile] = {}
        self._met_in: dict[str, Scenario] = {}
        self._whole = self._whole_scenario(reader)
        self._take(self._whole)
        self.always = frozenset(self.files)
        """What every process of the target holds."""
        self.named = self.always - {obj.path for obj in self.linker.load(target.scenario).attempted}
        """Those among them that it is only thought to open later."""
        self.roots: dict[str, str] = {}
        """From the real path to the path as it is opened."""
        self._searched: set[tuple[object, ...]] = set()
        self._add_roots(target.files)
        if target.kind == "python" and target.name not in target.files:
            self._add_roots([path for path in self._plain_libraries() if path not in self.files])

    def gaps(self, probe: str) -> list[NotChecked]:
        """Why the inventory may lack what the target loads."""
        process = self.process()
        dynamic = process.program is None or process.program.elf.needed
        reason = f"what it loads is not known: {process.unmodelled}"
        return [NotChecked(probe, reason, self.target.name)] if process.unmodelled and dynamic else []

    @property
    def is_blind(self) -> bool:
        """Whether it is empty only for want of a model, so that finding nothing in it says nothing."""
        return not self.files and bool(self.process().unmodelled)

    def exporting(self, *names: str) -> list[ElfFile]:
        """The files that define any of these symbols."""
        return [elf for elf in self.files.values() if exports_any(elf, names)]

    def importing(self, *names: str) -> list[ElfFile]:
        """The files that import any of these symbols."""
        return [elf for elf in self.files.values() if imported_by(elf, names)]

    def users(self, path: str) -> list[str]:
        """The roots that may need this file, going by names alone. A root counts as its own user."""
        found, pending = {path}, [self.files[path]]
        for elf in pending:
            for user in (u for name in self._names(elf) for u in self._needers.get(name, ())):
                if user.path not in found:
                    found.add(user.path)
                    pending.append(user)
        return sorted(found & self.roots.keys())

    def scenario(self, root: str) -> Scenario:
        """The process in which one of the roots is loaded."""
        return self._whole if self.single else self._loading.scenario(self.roots[root])

    def process(self, root: str | None = None) -> Process:
        """Without a root: the whole of a single process, or what all of the target's start with."""
        return self.linker.load(self._whole if root is None else self.scenario(root))

    def loaded(self, path: str) -> tuple[Process, Loaded] | None:
        """A process that holds the file, even one whose loading is predicted to fail."""
        alone = path in self.roots and path not in self.always
        process = self.linker.load(self.scenario(path) if alone else self._met_in[path])
        for obj in process.attempted:
            self._met_in.setdefault(obj.path, process.scenario)
        return next(((process, obj) for obj in process.attempted if obj.path == path), None)

    def _whole_scenario(self, reader: Reader) -> Scenario:
        scenario = self.target.scenario
        if self.target.kind == "host":
            components = reader.components(self.target)
            scenario = scenario.opening(*(Open(c.files[0], lazy=True) for c in components if c.files))
        elif self.target.kind in ("program", "library"):
            named = self._named_libraries(self.target.files[0])
            groups = self.linker.load(scenario.opening(*named)).opened[len(scenario.opens) :]
            scenario = scenario.opening(*(opened.open for opened in groups if opened.object))
        else:
            return scenario
        return with_later_opens(self.linker, scenario)

    def _named_libraries(self, path: str) -> list[Open]:
        elf = self.linker.readable(path)
        try:
            if not elf or elf.size > _LARGEST_SEARCHED or "dlopen" not in elf.imports:
                return []
            chunks = (b"\0" + chunk for chunk in elf.read_only_data() if b".so" in chunk)
            names = [os.fsdecode(name) for chunk in chunks for name in _LIBRARY_NAME.findall(chunk)]
        except ElfError:
            return []
        by = None if self.target.kind == "program" else elf.path
        return [Open(name, lazy=True, by=by) for name in list(dict.fromkeys(names))[:_MOST_NAMED]]

    def _plain_libraries(self) -> Iterator[str]:
        """Packages open those that no module needs with ctypes."""
        chosen = filter(os.path.isabs, self.target.scenario.env.entries("PYTHONPATH"))
        installed = [folder for folder in chosen if self.linker.root.glob(f"{folder}/*.dist-info")]
        for path in binaries_in(self.linker.root, [*installed, *self.target.site_packages]).files:
            if ".cpython-" not in path and (elf := self.linker.readable(path)) and elf.kind == "library":
                yield path

    def _add_roots(self, paths: Iterable[str]) -> None:
        """A name is searched for once for each search path, which takes far fewer processes than files."""
        for path in paths:
            if (elf := self.linker.readable(path)) is None:
                continue
            self.roots[elf.path], self.files[elf.path] = path, elf
            own_path = elf.rpath + elf.runpath
            way = (own_path, os.path.dirname(path) if own_path else None, elf.machine)
            # What the whole system holds is all there is, so nothing is left to look for.
            if self.single or self.target.name == "/":
                continue
            if fresh := {(name, way) for name in elf.needed} - self._searched:
                self._searched |= fresh
                self._take(self.scenario(elf.path))

    def _take(self, scenario: Scenario) -> None:
        for obj in self.linker.load(scenario).attempted:
            self.files.setdefault(obj.path, obj.elf)
            self._met_in.setdefault(obj.path, scenario)

    def _names(self, elf: ElfFile) -> set[str]:
        """What other files ask for it by, which can be the name of any link to it."""
        names = {elf.soname or "", os.path.basename(elf.path)}
        if scenario := self._met_in.get(elf.path):
            names.update(name for name, obj in self.linker.load(scenario).names.items() if obj.elf is elf)
        return {os.path.basename(name) for name in names}

    @cached_property
    def _needers(self) -> dict[str, list[ElfFile]]:
        needers: dict[str, list[ElfFile]] = {}
        for elf in self.files.values():
            for name in elf.needed:
                needers.setdefault(os.path.basename(name), []).append(elf)
        return needers


def exports_any(elf: ElfFile, names: Iterable[str]) -> bool:
    """Whether the file defines one of these symbols. A damaged one defines none."""
    try:
        return bool(elf.exported_among(names))
    except ElfError:
        return False


def imported_by(elf: ElfFile, names: Iterable[str]) -> set[str]:
    """Those of these symbols that the file imports. A damaged one imports none."""
    try:
        return elf.imported_among(names)
    except ElfError:
        return set()
