"""Python environments, recognised from their files. No interpreter is asked."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from ..lazy import dataclass
from . import pth
from .packages import conda
from .root import Root

_INTERPRETER = re.compile(r"python(\d(?:\.\d+)?t?)?")
_STDLIB = re.compile(r"python(\d\.\d+t?)")
_LIBRARIES = ("lib", "lib64")


@dataclass(frozen=True, slots=True)
class PythonEnvironment:
    prefix: str
    interpreter: str
    """As the user starts it. A venv's is a link, which must not be resolved: its place selects the venv."""
    version: str
    """Such as "3.11", or "3.13t" for a free-threaded build."""
    sites: tuple[str, ...]
    """The folders of installed packages, in the order of `sys.path`."""
    standard_modules: str | None
    """Its `lib-dynload`. None for a venv, which borrows that of another installation."""


def is_venv(root: Root, folder: str) -> bool:
    return root.is_file(f"{folder}/pyvenv.cfg")


def is_conda(root: Root, folder: str) -> bool:
    return conda.is_prefix(root, folder)


def in_prefix(root: Root, prefix: str, env: Mapping[str, str]) -> PythonEnvironment | None:
    """The environment of a venv or conda prefix. None if it has no interpreter that exists."""
    names = sorted(filter(_INTERPRETER.fullmatch, root.listdir(f"{prefix}/bin")), key=len)
    found = (of_interpreter(root, f"{prefix}/bin/{name}", env) for name in names)
    return next(filter(None, found), None)


def of_interpreter(root: Root, interpreter: str, env: Mapping[str, str]) -> PythonEnvironment | None:
    """The environment that this program starts in. None if it is no Python."""
    real = root.realpath(interpreter)
    named = _INTERPRETER.fullmatch(os.path.basename(real)) or _INTERPRETER.fullmatch(
        os.path.basename(interpreter)
    )
    if not named or not root.is_file(real):
        return None
    prefix = os.path.dirname(os.path.dirname(interpreter))
    settings = venv_settings(root, prefix) if is_venv(root, prefix) else None
    # A venv made with --copies leads to its base only through this setting.
    programs = (
        root.realpath(settings.get("home", "/"))
        if settings and real.startswith(f"{prefix}/")
        else os.path.dirname(real)
    )
    base = (settings or {}).get("base-prefix") or os.path.dirname(programs)
    if settings is None:
        prefix = base
    version = named[1] if "." in (named[1] or "") else _version_in(root, prefix)
    if version is None:
        return None
    # The only interpreter of a free-threaded installation is also called python3.14.
    if _has_standard_library(root, base, f"{version}t") and not _has_standard_library(root, base, version):
        version += "t"
    own = _sites(root, prefix, version)
    shared = [*_user_site(version, env), *_sites(root, base, version)]
    if settings is not None:
        inherits = settings.get("include-system-site-packages", "true").lower() == "true"
        shared = own + shared if inherits else own
    for site in shared:
        shared += [added for added in pth.added_sites(root, site) if added not in shared]
    dynload = (f"{prefix}/{library}/python{version}/lib-dynload" for library in _LIBRARIES)
    standard = next(filter(root.is_dir, dynload), None) if settings is None else None
    return PythonEnvironment(prefix or "/", interpreter, version, _distinct(root, shared), standard)


def around(root: Root, path: str, env: Mapping[str, str]) -> PythonEnvironment | None:
    """The environment whose interpreter imports from this folder or file."""
    found = re.match(
        r"(.*?)/lib(?:64)?/python(\d(?:\.\d+t?)?)/(?:site-packages|dist-packages|lib-dynload)(/|$)", path
    )
    if not found:
        return None
    prefix, version = found[1], found[2]
    candidates = [f"{prefix}/bin/python{version}"]
    if is_venv(root, prefix):
        candidates.append(f"{prefix}/bin/python")
    elif prefix in ("", "/usr/local") or prefix.endswith("/.local"):
        candidates.append(f"/usr/bin/python{version}")
    return next(filter(None, (of_interpreter(root, candidate, env) for candidate in candidates)), None)


def added_paths(root: Root, environment: PythonEnvironment) -> Iterator[str]:
    """The folders that `.pth` files put on `sys.path`, as editable installs do."""
    return (folder for site in environment.sites for folder in pth.added_folders(root, site))


def venv_settings(root: Root, prefix: str) -> dict[str, str]:
    """The keys and values in its `pyvenv.cfg`."""
    lines = (root.read_text(f"{prefix}/pyvenv.cfg", 1 << 16) or "").splitlines()
    return {key.strip().lower(): value.strip() for key, _, value in (line.partition("=") for line in lines)}


def _has_standard_library(root: Root, prefix: str, version: str) -> bool:
    """`os.py` is the landmark by which Python itself finds it. A link to another version's does not count."""
    folders = (f"{prefix}/{library}/python{version}" for library in _LIBRARIES)
    return any(root.is_file(f"{folder}/os.py") and not root.readlink(folder) for folder in folders)


def _version_in(root: Root, prefix: str) -> str | None:
    folders = (f"{prefix}/{library}" for library in _LIBRARIES)
    names = (
        name for folder in folders for name in root.listdir(folder) if not root.readlink(f"{folder}/{name}")
    )
    versions = [found[1] for name in names if (found := _STDLIB.fullmatch(name))]
    return max(versions, key=lambda version: (len(version), version), default=None)


def _sites(root: Root, prefix: str, version: str) -> list[str]:
    # Fedora and Debian both send pip's installs for the system's Python to /usr/local.
    prefixes = ("/usr/local", "/usr") if prefix == "/usr" else (prefix,)
    folders = [
        f"{each}/{library}/python{version}/{kind}-packages"
        for each in prefixes
        for library in _LIBRARIES
        for kind in ("site", "dist")
    ]
    debian = f"/usr/lib/python{version[0]}/dist-packages"
    if prefix == "/usr" and root.is_dir(debian):
        # Debian's Python reads no site-packages. The one in /usr/local is another Python's.
        return [f for f in folders if f.endswith("dist-packages")] + [debian]
    return folders


def _user_site(version: str, env: Mapping[str, str]) -> list[str]:
    base = env.get("PYTHONUSERBASE") or (env.get("HOME") and f"{env['HOME']}/.local")
    return [f"{base}/lib/python{version}/site-packages"] if base and not env.get("PYTHONNOUSERSITE") else []


def _distinct(root: Root, folders: list[str]) -> tuple[str, ...]:
    first: dict[str, str] = {}
    for folder in filter(root.is_dir, folders):
        first.setdefault(root.realpath(folder), folder)
    return tuple(first.values())
