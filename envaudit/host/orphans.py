"""Python environments whose packages were installed for a Python that no longer runs them.

Everything is read through the root, and no interpreter is asked.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from ..lazy import dataclass
from . import python
from .packages.pip import Distribution, distributions
from .root import Root

# On an image-based system, /usr/local is a link to /var/usrlocal.
SHARED_SITE = re.compile(r"(/usr/local|/var/usrlocal|.*/\.local)/lib(?:64)?/python(3\.\d+t?)")
"""The folder above the packages of `sudo pip` or `pip --user`, with its prefix and its version."""

_SHEBANG = re.compile(r"#! ?((?:/usr(?:/local)?)?/bin/python(3\.\d+))\s")
_VERSIONED = re.compile(r"python(\d\.\d+t?)")
_MODULE = re.compile(r"(\w+)(\.[\w-]+)?\.(py|so)")
_SYSTEM_PYTHONS = ("/usr/local/bin/python3", "/usr/bin/python3")
_SEEDS = frozenset({"pip", "setuptools", "wheel"})
# The prefixes of other Pythons that read a user's packages: below the home, unless they are absolute.
_OTHER_PYTHONS = (
    *("/usr", "/usr/local", "/opt/*", "/opt/*/envs/*"),
    *("*", "*/envs/*", ".conda/envs/*", ".pyenv/versions/*", ".local/share/uv/python/*"),
)


@dataclass(frozen=True, slots=True)
class Orphan:
    kind: Literal["venv", "user", "system", "scripts"]
    prefix: str
    """The venv, a user's `.local`, `/usr/local`, or the folder of the scripts."""
    made_for: str
    """Such as "3.11". Empty if nothing in a venv tells."""
    sites: tuple[str, ...]
    """The folders that hold its packages."""
    packages: tuple[Distribution, ...]
    """Those that can no longer be imported."""
    python: str
    """The interpreter to make it again with. Empty if the system has none."""
    now: str
    """The version of that interpreter."""
    gone: str = ""
    """The interpreter or standard library without which a venv does not even start."""
    unrecorded: tuple[str, ...] = ()
    """The lost modules that pip has no record of, as `make install` leaves them; or the scripts."""

    @property
    def path(self) -> str:
        """What its user knows it by."""
        return self.prefix if self.kind in ("venv", "scripts") else self.sites[0]


def orphan_at(root: Root, folder: str) -> Orphan | None:
    """The orphan in a venv, or in a folder that `SHARED_SITE` matches. None for a sound one, or any other."""
    if shared := SHARED_SITE.fullmatch(folder):
        return _shared_site(root, shared[1], shared[2])
    return _venv(root, folder) if python.is_venv(root, folder) else None


def orphan_behind(root: Root, path: str) -> str | None:
    """The folder for `orphan_at`, if this is an orphan or one of its commands."""
    for name in dict.fromkeys((path, root.realpath(path))):
        prefix = name.rpartition("/bin/")[0]
        above_site = os.path.dirname(name) if name.endswith("-packages") else ""
        for folder in filter(None, (name, prefix, above_site)):
            if orphan_at(root, folder):
                return folder
        for folder in root.glob(f"{glob.escape(prefix)}/lib*/python3.*") if prefix else ():
            orphan = orphan_at(root, folder)
            if orphan and name in _scripts(orphan.packages):
                return folder
    return None


def orphaned_scripts(root: Root, folder: str) -> Iterator[Orphan]:
    """An orphan for each lost Python that scripts in this folder name. pip's go with their packages."""
    scripts: dict[tuple[str, str], list[str]] = {}
    for name in sorted(root.listdir(folder)):
        path = f"{folder}/{name}"
        status = None if root.readlink(path) else root.stat(path)
        named = status and status.st_mode & 0o111 and _SHEBANG.match(root.read_text(path, 64) or "")
        if named and not root.is_file(named[1]) and not orphan_behind(root, path):
            scripts.setdefault((named[1], named[2]), []).append(name)
    for (interpreter, version), names in scripts.items():
        successor, now = _first_python(root, _SYSTEM_PYTHONS)
        yield Orphan("scripts", folder, version, (), (), successor, now, interpreter, tuple(names))


def _venv(root: Root, prefix: str) -> Orphan | None:
    settings = python.venv_settings(root, prefix)
    # Without this key, Python does not take the folder for a venv. One of Windows has a drive letter in it.
    if not os.path.isabs(home := settings.get("home", "")):
        return None
    name = (
        "python3" if {"python", "python3"} & set(root.listdir(f"{prefix}/bin")) == {"python3"} else "python"
    )
    interpreter = f"{prefix}/bin/{name}"
    stated = re.match(r"\d\.\d+", settings.get("version") or settings.get("version_info", ""))
    filled = [v for v in _versions_in(root, prefix) if _installed(root, prefix, v)]
    gone = _missing_part(root, interpreter, home, stated[0] if stated else "")
    runs = "" if gone else _version_of(root, interpreter)
    # Making a venv again over the old one leaves the packages behind, and updates pyvenv.cfg.
    made_for = filled[-1] if filled else stated[0] if stated else ""
    if not gone and (not runs or runs in filled or not filled):
        return None
    candidates = [f"{home}/python3", *_SYSTEM_PYTHONS]
    if gone and made_for:
        # With another Python of the old version, the packages can stay.
        candidates[:0] = [f"{folder}/python{made_for}" for folder in (home, "/usr/local/bin", "/usr/bin")]
    successor, now = _first_python(root, candidates)
    if not gone and now != runs:
        successor, now = root.realpath(interpreter), runs
    sites = _sites(root, prefix, made_for)
    return Orphan("venv", prefix, made_for, sites, _installed(root, prefix, made_for), successor, now, gone)


def _missing_part(root: Root, interpreter: str, home: str, version: str) -> str:
    """The path without which the venv's interpreter cannot start. Empty if it can."""
    real = root.realpath(interpreter)
    if not root.is_file(real):
        return real
    is_copy = os.path.dirname(real) == root.realpath(os.path.dirname(interpreter))
    if not (is_copy and version) or root.glob(f"{glob.escape(home)}/py*{version}*"):
        return ""
    base = os.path.dirname(home)
    has_library = root.glob(f"{glob.escape(base.rstrip('/'))}/lib*/py*{version}*/os.py*")
    return "" if has_library else os.path.join(base, f"lib/python{version}")


def _shared_site(root: Root, prefix: str, version: str) -> Orphan | None:
    successor, now = _first_python(root, _SYSTEM_PYTHONS)
    if not now or _number(now) <= _number(version):
        return None
    current = python.of_interpreter(root, successor, {"PYTHONUSERBASE": prefix})
    read = current.sites if current else ()
    present = {each.name for site in read for each in distributions(root, site)}
    lost = tuple(each for each in _installed(root, prefix, version) if each.name not in present)
    importable = {name.partition(".")[0] for site in read for name in root.listdir(site)}
    modules = (pair for site in _sites(root, prefix, version) for pair in _unrecorded(root, site))
    unrecorded = {name: site for name, site in modules if name not in importable}
    if not (lost or unrecorded) or _is_still_read(root, prefix, version, lost):
        return None
    sites = tuple(dict.fromkeys([*(os.path.dirname(each.folder) for each in lost), *unrecorded.values()]))
    kind: Literal["user", "system"] = "user" if prefix.endswith("/.local") else "system"
    return Orphan(kind, prefix, version, sites, lost, successor, now, unrecorded=tuple(unrecorded))


def _unrecorded(root: Root, site: str) -> Iterator[tuple[str, str]]:
    """The name of each top-level module that belongs to no distribution, with the site."""
    recorded: set[str] = set()
    for each in distributions(root, site):
        recorded.update(file.path.removeprefix(f"{site}/").partition("/")[0] for file in each.files())
        recorded.update((root.read_text(f"{each.folder}/top_level.txt") or "").split())
        recorded.add(each.name.replace("-", "_"))
    for entry in sorted(set(root.listdir(site)) - recorded):
        name = entry.partition(".")[0]
        is_package = entry.isidentifier() and any(map(_MODULE.fullmatch, root.listdir(f"{site}/{entry}")))
        if (is_package or _MODULE.fullmatch(entry)) and name not in recorded and not name.startswith("_"):
            yield name, site


def _is_still_read(root: Root, prefix: str, version: str, packages: Iterable[Distribution]) -> bool:
    """Whether a Python of this version still imports these packages. Their own commands know best."""
    first_lines = (root.read_text(script, 256) or "" for script in _scripts(packages))
    named = {found[1] for line in first_lines if (found := re.match(r"#!(/\S*/python[\d.t]*)\s", line))}
    if named:
        return any(_version_of(root, interpreter) == version for interpreter in named)
    home = glob.escape(os.path.dirname(prefix))
    others = _OTHER_PYTHONS if prefix.endswith("/.local") else ("/usr", "/usr/local")
    patterns = (f"{os.path.join(home, other)}/lib*/python{version}/os.py" for other in others)
    return any(map(root.glob, patterns))


def _scripts(packages: Iterable[Distribution]) -> Iterator[str]:
    files = (file.path for each in packages for file in each.files())
    return (os.path.normpath(path) for path in files if "/../bin/" in path)


def _first_python(root: Root, candidates: Iterable[str]) -> tuple[str, str]:
    """The first of these interpreters that exists, and its version. Both are empty if none does."""
    versions = ((path, _version_of(root, path)) for path in candidates)
    return next((pair for pair in versions if pair[1]), ("", ""))


def _version_of(root: Root, interpreter: str) -> str:
    """The version that starts. Empty if there is no such file, or if it is another kind of Python."""
    real = root.realpath(interpreter)
    if named := _VERSIONED.fullmatch(os.path.basename(real)):
        return named[1] if root.is_file(real) else ""
    environment = python.of_interpreter(root, real, {})
    return environment.version if environment else ""


def _versions_in(root: Root, prefix: str) -> list[str]:
    names = map(os.path.basename, root.glob(f"{glob.escape(prefix)}/lib*/python*"))
    return sorted({found[1] for name in names if (found := _VERSIONED.fullmatch(name))}, key=_number)


def _sites(root: Root, prefix: str, version: str) -> tuple[str, ...]:
    found = root.glob(f"{glob.escape(prefix)}/lib*/python{version}/*-packages")
    return tuple(dict.fromkeys(map(root.realpath, found)))


def _installed(root: Root, prefix: str, version: str) -> tuple[Distribution, ...]:
    """Its packages for this version, without those that every new environment gets."""
    found = (each for site in _sites(root, prefix, version) for each in distributions(root, site))
    return tuple(each for each in found if each.name not in _SEEDS)


def _number(version: str) -> list[int]:
    return [int(part) for part in version.rstrip("t").split(".")]
