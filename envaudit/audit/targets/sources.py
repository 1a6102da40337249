"""The text of a Python package, which is read and never run."""

from __future__ import annotations

import functools
import re

from ...host.root import Root

SOURCE_LIMIT = 1 << 20
_CALLS = ("CDLL(", "PyDLL(", "LoadLibrary(", "load_library(", "dlopen(")
OPENS_LIBRARIES = re.compile(rf"\b(?:{'|'.join(map(re.escape, _CALLS))})")
_MOST_FOLDERS = 300


def opens_libraries(text: str) -> bool:
    """Whether `OPENS_LIBRARIES` is found in the text. A plain search rules most out ten times as fast."""
    return any(call in text for call in _CALLS) and bool(OPENS_LIBRARIES.search(text))


@functools.lru_cache(4)
def sources_of(root: Root, package: str) -> list[str]:
    """The texts of a package's Python files. Each scan has its own `Root`, and so reads them afresh."""
    texts, folders = list[str](), [package]
    for folder in folders:
        names = root.listdir(folder)
        texts += (root.read_text(f"{folder}/{n}", SOURCE_LIMIT) or "" for n in names if n.endswith(".py"))
        if len(folders) < _MOST_FOLDERS:
            folders += (f"{folder}/{n}" for n in names if root.is_file(f"{folder}/{n}/__init__.py"))
    return texts
