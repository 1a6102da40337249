"""Choosing the Python that stands in for any ordinary program."""

from __future__ import annotations

import os
import re
import sys

from ..elf import ElfError, ElfFile
from ..host.root import Root
from .pool import NotRunError

_CANDIDATES = ("/usr/bin/python3", "/usr/bin/python3.*", "/usr/local/bin/python3", "/opt/conda/bin/python3")
OLDEST_MINOR = 8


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


def _has_ctypes(root: Root, path: str) -> bool:
    real = root.realpath(path)
    name = re.fullmatch(r"python3\.(\d+)", os.path.basename(real))
    if not name or int(name[1]) < OLDEST_MINOR:
        return False
    prefix = os.path.dirname(os.path.dirname(real)).rstrip("/")
    return any(root.is_file(f"{prefix}/{lib}/{name[0]}/ctypes/__init__.py") for lib in ("lib", "lib64"))


def _is_plain(root: Root, path: str) -> bool:
    try:
        elf = ElfFile(path, root.host_path(path))
    except (ElfError, OSError):
        return False
    return not elf.rpath and not elf.runpath
