"""The libraries that a Python package opens through ctypes or cffi, as far as its source text shows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from ...elf import ElfError
from ...host.root import Root
from ...linker import Linker
from ..names import family, stem
from .sources import opens_libraries, sources_of

_SOURCE_LIMIT = 1 << 18
_MOST_LEVELS = 4


def opened_by_hand(
    linker: Linker, sites: Sequence[str], modules: Sequence[str], others: Sequence[str]
) -> tuple[str, ...]:
    """Those of `others` whose package opens libraries and names them, less what they load by themselves."""
    packages: dict[str | None, list[str]] = {}
    for path in others:
        packages.setdefault(_package(sites, path), []).append(path)
    compiled = {None, *(_package(sites, module) for module in modules)}
    chosen = ((folder, paths) for folder, paths in packages.items() if folder and folder not in compiled)
    return tuple(path for folder, paths in chosen for path in _entries(linker, folder, paths))


def is_named_in_source(root: Root, library: str) -> bool:
    """Whether the Python code in the folders around this library names it, and so may open it."""
    return bool(_sources_naming(root, library))


def is_opened_globally(root: Root, library: str) -> bool:
    """Whether the Python code that names this library also uses `RTLD_GLOBAL`."""
    return any("RTLD_GLOBAL" in text for text in _sources_naming(root, library))


def _sources_naming(root: Root, library: str) -> list[str]:
    name = family(library).removeprefix("lib")
    return [text for text in _sources_around(root, library) if name in text]


def _sources_around(root: Root, library: str) -> Iterator[str]:
    folder = os.path.dirname(library)
    for _ in range(_MOST_LEVELS):
        # auditwheel puts the libraries of the package `name` into `name.libs`.
        folder = folder.removesuffix(".libs").rstrip("/")
        names = root.listdir(folder)
        top = folder.endswith("-packages") or any(name.endswith(".dist-info") for name in names)
        if top and folder != os.path.dirname(library):
            return
        for name in (name for name in names if name.endswith(".py")):
            yield root.read_text(f"{folder}/{name}", _SOURCE_LIMIT) or ""
        if top:
            return
        folder = os.path.dirname(folder)


def _package(sites: Sequence[str], path: str) -> str | None:
    site = next((site for site in sites if path.startswith(f"{site}/")), None)
    top, below, _ = path[len(site or "") + 1 :].partition("/")
    return f"{site}/{top}" if site and below else None


def _entries(linker: Linker, package: str, paths: list[str]) -> Iterator[str]:
    texts, loader = sources_of(linker.root, package), linker.loader()
    if not loader or not any(map(opens_libraries, texts)):
        return
    needed = {name for elf in filter(None, map(linker.readable, paths)) for name in elf.needed}
    for path in paths:
        name = re.escape(stem(path).removeprefix("lib").lstrip("_"))
        named = re.compile(rf"[\"'/](lib)?_?{name}[\"'.{{%]")
        wanted = os.path.basename(path) not in needed and _could_suit(linker, path, loader.machine)
        if wanted and any(map(named.search, texts)):
            yield path


def _could_suit(linker: Linker, path: str, machine: str) -> bool:
    """Whether the file is a glibc library for this machine, or too damaged to tell."""
    # Packages carry builds for other processors and systems too.
    try:
        elf = linker.elf(path)
    except ElfError:
        return linker.root.read_text(path, 4) in ("", "\x7fELF")
    return elf.machine == machine and elf.kind == "library" and "libc.so.6" in elf.needed
