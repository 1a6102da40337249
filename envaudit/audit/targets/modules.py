"""The extension modules that an interpreter can import."""

from __future__ import annotations

import fnmatch
import os
import sys
from collections.abc import Iterator
from dataclasses import replace

from ...data import read_table
from ...elf import ElfError, ElfFile
from ...host.load_first import first_opens
from ...host.pth import mapped_packages
from ...host.python import PythonEnvironment, added_paths
from ...host.root import Root
from ...linker import Linker
from ...scenario import Scenario
from ..names import module_name
from ..target import Target
from .by_hand import opened_by_hand

_MANY_STANDARD = 5


def in_interpreter(start: Scenario, environment: PythonEnvironment) -> Scenario:
    """`start` as the process of this environment's interpreter."""
    opens = first_opens(start.root, environment.sites)
    return replace(start, executable=environment.interpreter, first_opens=opens)


def python_target(linker: Linker, name: str, environment: PythonEnvironment, start: Scenario) -> Target:
    scenario = in_interpreter(start, environment)
    found = {path: is_module(linker, environment, path) for path in _shared_objects(environment, scenario)}
    modules = tuple(path for path in found if found[path])
    others = [path for path in found if not found[path]]
    by_hand = opened_by_hand(linker, environment.sites, modules, others)
    return Target("python", name, scenario, modules, environment.prefix, environment.sites, by_hand=by_hand)


def _shared_objects(environment: PythonEnvironment, scenario: Scenario) -> list[str]:
    """All on the interpreter's path, less those in packages that an earlier folder hides."""
    root = scenario.root
    chosen = [os.path.join(scenario.cwd, entry) for entry in scenario.env.entries("PYTHONPATH") if entry]
    installed = [*filter(None, [environment.standard_modules]), *environment.sites]
    taken: set[str] = set()
    seen: set[str] = set()
    files: list[str] = []
    for folder in map(os.path.normpath, (*chosen, *installed, *added_paths(root, environment))):
        for name in sorted(set(root.listdir(folder)) - taken):
            path = f"{folder}/{name}"
            regular = name.isidentifier() and root.is_file(f"{path}/__init__.py")
            if regular:
                taken.add(name)
            # Any folder can be a namespace package, but a source tree on the path is not searched for them.
            if regular or name.endswith(".so") or (folder in installed and not _holds_a_python(root, path)):
                files += _candidates(root, path, seen)
    for site in environment.sites:
        files += (file for path in mapped_packages(root, site) for file in _candidates(root, path, seen))
    return files


def _holds_a_python(root: Root, folder: str) -> bool:
    """Whether the folder holds standard modules, as a tool that freezes applications carries them."""
    names = (name.partition(".")[0] for name in root.listdir(folder) if name.endswith(".so"))
    return len(sys.stdlib_module_names.intersection(names)) >= _MANY_STANDARD


def is_module(linker: Linker, environment: PythonEnvironment, path: str) -> bool:
    """Whether this interpreter would import the file, or load it as a framework's extension. Other `.so`
    files are plain libraries."""
    if not (module := module_name(path)):
        return False
    if module.version:
        return module.version == environment.version.replace(".", "")
    try:
        elf = linker.elf(path)
        return bool(module.tag) or elf.defines(f"PyInit_{module.name}") or _extends_framework(elf)
    except ElfError:
        return False


def _extends_framework(elf: ElfFile) -> bool:
    """Whether a library with no entry point is a framework's extension, as torchvision's operators are."""
    patterns = (p for row in read_table(__file__, "preloads.toml")["package"] for p in row["supplies"])
    return not elf.soname and any(fnmatch.filter(elf.needed, pattern) for pattern in patterns)


def _candidates(root: Root, start: str, seen: set[str]) -> Iterator[str]:
    pending = [start]
    while pending:
        path = pending.pop()
        name = os.path.basename(path)
        if name.endswith(".so") or ".so." in name:
            if root.is_file(path):
                yield path
        elif name.isidentifier() and name != "__pycache__" and (real := root.realpath(path)) not in seen:
            seen.add(real)
            entries = [entry for entry in root.listdir(path) if ".so" in entry or "." not in entry]
            pending += [f"{path}/{entry}" for entry in sorted(entries, reverse=True)]
