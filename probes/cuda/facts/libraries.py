"""NVIDIA's libraries: their families, their versions, and where toolkits keep them."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from envaudit.audit.names import without_hash
from envaudit.data import read_table
from envaudit.elf import ElfError, ElfFile
from envaudit.host.packages import Owners
from envaudit.host.root import Root

from . import releases

_SONAME = re.compile(r"(lib\w+)\.so\.(\d[\d.]*)")


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    label: str
    stem: str
    symbols: tuple[str, ...]
    parts: tuple[str, ...] = ()
    canary: str | None = None
    kernels: bool = False
    floor: bool = False


def table() -> dict[str, Any]:
    return read_table(__file__, "libraries.toml")


@functools.cache
def families() -> tuple[Family, ...]:
    def fields(row: Mapping[str, Any]) -> dict[str, Any]:
        return {k: tuple(v) if isinstance(v, list) else v for k, v in row.items() if k != "source"}

    return tuple(Family(**fields(row)) for row in table()["family"])


def stem_of(name: str | None) -> str | None:
    """The part before ".so" of a SONAME or file name. None if no version follows."""
    match = _SONAME.fullmatch(without_hash(os.path.basename(name or "")))
    return match[1] if match else None


def family_of(name: str | None) -> Family | None:
    """The family whose main library, or one of whose parts, has this name."""
    stem = stem_of(name)
    return next((family for family in families() if stem == family.stem or stem in family.parts), None)


def is_main(name: str | None) -> bool:
    family = family_of(name)
    return family is not None and family.stem == stem_of(name)


def suffix_of(name: str | None) -> str:
    """What follows ".so."."""
    return os.path.basename(name or "").partition(".so.")[2]


def version_of(path: str, owners: Owners | None = None) -> str | None:
    """The version in the file's name, as a toolkit has it, or else that of the wheel that owns it."""
    if (suffix := suffix_of(path)).count(".") >= 2:
        return suffix
    package = owners.of([path])[path] if owners else None
    if package and package.name.lower().startswith("nvidia"):
        return releases.dotted(releases.parse(package.version)) or None
    return None


def main_libraries(root: Root, folders: Iterable[str]) -> list[str]:
    """One path for each main library in these folders: the shortest, which is its SONAME."""
    by_file: dict[str, str] = {}
    for folder in folders:
        for name in sorted(filter(is_main, root.listdir(folder)), key=lambda name: (len(name), name)):
            by_file.setdefault(root.realpath(f"{folder}/{name}"), f"{folder}/{name}")
    return list(by_file.values())


def search_data(elf: ElfFile, pattern: bytes) -> str | None:
    """The first group of the first match in the file's read-only data."""
    with contextlib.suppress(ElfError):
        for chunk in elf.read_only_data(overlap=64):
            if match := re.search(pattern, chunk):
                return match[1].decode()
    return None


def toolkits(root: Root, env: Mapping[str, str]) -> list[str]:
    """The real path of each toolkit."""
    places = table()["toolkits"]
    homes = [env[name] for name in places["variables"] if os.path.isabs(env.get(name, ""))]
    homes += [home for pattern in places["homes"] for home in root.glob(pattern)]
    return list(dict.fromkeys(root.realpath(home) for home in homes if root.is_dir(home)))


def toolkit_version(root: Root, home: str) -> str | None:
    """None for a folder that holds no toolkit."""
    try:
        return str(json.loads(root.read_text(f"{home}/version.json", 1 << 20) or "")["cuda"]["version"])
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    found = main_libraries(root, toolkit_folders(root, [home]))
    runtimes = (root.realpath(path) for path in found if stem_of(path) == "libcudart")
    from_name = releases.dotted(releases.parse(os.path.basename(home).removeprefix("cuda-")))
    versions = (version_of(path) or from_name or suffix_of(path) for path in runtimes)
    return next(versions, from_name or None)


def below(root: Root, homes: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The distinct folders that match any of the patterns in any of the homes."""
    found = (path for home in homes for each in patterns for path in root.glob(f"{glob.escape(home)}/{each}"))
    return list(dict.fromkeys(map(root.realpath, found)))


def toolkit_folders(root: Root, homes: Iterable[str]) -> list[str]:
    return below(root, homes, table()["toolkits"]["folders"])
