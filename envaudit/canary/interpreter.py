"""Choosing the Python that stands in for any ordinary program."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

from ..elf import ElfError, ElfFile
from ..elf.header import ET_EXEC
from ..host.root import Root
from ..linker import Linker
from ..scenario import Scenario
from .pool import NotRunError

_CANDIDATES = ("/usr/bin/python3", "/usr/bin/python3.*", "/usr/local/bin/python3", "/opt/conda/bin/python3")
OLDEST_MINOR = 8
_SYSTEM = ("cache", "default")


class Python(NamedTuple):
    interpreter: str
    libpython: str | None = None
    """The library with which it starts again as a position-independent program (kernels/pie.py)."""


def plain_interpreter(root: Root) -> str:
    """The path of a Python for canaries, preferably with no RPATH, which changes what libraries get."""
    usable = [path for pattern in _CANDIDATES for path in root.glob(pattern) if _has_ctypes(root, path)]
    if plain := next((path for path in usable if _is_plain(root, path)), None):
        return plain
    if root.live:
        return sys.executable
    if not usable:
        raise NotRunError("this root cannot run a canary: it has no Python 3.8 or newer with ctypes")
    return usable[0]


def position_independent(root: Root, plain: str, *, own_will_do: bool) -> Python:
    """The plain interpreter as a position-independent program, or else envaudit's own if that is one.

    Where neither can be had, it is the plain interpreter as it is.
    """
    elf = _read(root, plain)
    if not elf or elf.header.type != ET_EXEC:
        return Python(plain)
    folder, name = os.path.split(root.realpath(plain))
    libpython = f"{os.path.dirname(folder)}/lib/x86_64-linux-gnu/lib{name}.so.1.0"
    library = _read(root, libpython)
    if library and library.machine == elf.machine:
        return Python(plain, libpython)
    # Unlike an RPATH, a RUNPATH does not pass on to the libraries that a canary opens.
    own = _read(root, sys.executable) if own_will_do and root.live else None
    return Python(sys.executable if own and own.header.type != ET_EXEC and not own.rpath else plain)


def starts_with_system_code(linker: Linker, python: Python, scenario: Scenario) -> bool:
    """Whether the interpreter takes all its libraries from the system's folders, and has no preload."""
    start = Scenario(scenario.root, python.interpreter, scenario.env, cwd=scenario.cwd)
    process = linker.load(start.opening(*filter(None, [python.libpython])))
    if process.unmodelled or process.failures or "LD_AUDIT" in scenario.env:
        return False
    return all(
        obj.role != "preload" and (obj.role != "needed" or (obj.place and obj.place.source in _SYSTEM))
        for obj in process.objects
    )


def _has_ctypes(root: Root, path: str) -> bool:
    real = root.realpath(path)
    name = re.fullmatch(r"python3\.(\d+)", os.path.basename(real))
    if not name or int(name[1]) < OLDEST_MINOR:
        return False
    prefix = os.path.dirname(os.path.dirname(real)).rstrip("/")
    return any(root.is_file(f"{prefix}/{lib}/{name[0]}/ctypes/__init__.py") for lib in ("lib", "lib64"))


def _is_plain(root: Root, path: str) -> bool:
    elf = _read(root, path)
    return elf is not None and not elf.rpath and not elf.runpath


def _read(root: Root, path: str) -> ElfFile | None:
    try:
        return ElfFile(path, root.host_path(path))
    except (ElfError, OSError):
        return None
