"""Keeping the libraries under audit out of envaudit's own processes.

Python's modules load libz, libffi, libcrypto and others, and would take them from the user's
`LD_LIBRARY_PATH`. So the command starts itself again without the loader's variables, and then puts them back
in `os.environ`, where the audit finds them. This runs before any such module is imported.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Container

_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT")
# What else envaudit's own interpreter may need in order to start.
_PYTHON_VARIABLES = ("PYTHONHOME", "LANG", "LC_ALL", "LC_CTYPE")
_SAVED = "ENVAUDIT_SAVED_"
"""The prefix under which the user's loader variables cross the restart."""
# The parts of the standard library that envaudit uses and that need a shared library.
_SELF_TEST = """
for name in ("zlib", "_bz2", "_lzma", "_ctypes", "_sqlite3", "_hashlib", "pyexpat"):
    try:
        __import__(name)
    except ModuleNotFoundError:
        pass
"""
_WANTED_LIBRARY = r"([^\s:/]+): (?:cannot open shared object file|version \S+ not found)"


def isolate() -> None:
    """Restart this process without the user's loader variables, if there are any. Call it before any work."""
    _put_pythonpath_last()
    if _was_restarted(os.environ):
        restored = _restored(dict(os.environ))
        os.environ.clear()
        os.environ.update(restored)
    elif any(map(os.environ.get, _LOADER_VARIABLES)):
        env = {
            _SAVED + n if n in _LOADER_VARIABLES else n: value for n, value in _initial_environment().items()
        }
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env | _own_loader_variables())


def user_environment() -> dict[str, str]:
    """The variables as the user gave them. `os.environ` can differ: in the C locale, Python adds LC_CTYPE."""
    env = _initial_environment()
    return _restored(env) if _was_restarted(env) else env


def own_environment() -> dict[str, str]:
    """The variables for a helper process that runs envaudit's own interpreter."""
    return _python_variables() | _own_loader_variables()


def variables_in(block: bytes) -> dict[str, str]:
    """The variables in the text of /proc/PID/environ."""
    pairs = (entry.partition("=") for entry in os.fsdecode(block).split("\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def _initial_environment() -> dict[str, str]:
    try:
        with open("/proc/self/environ", "rb") as file:
            return variables_in(file.read())
    except OSError:
        return dict(os.environ)


def _was_restarted(names: Container[str]) -> bool:
    return any(_SAVED + name in names for name in _LOADER_VARIABLES)


def _restored(env: dict[str, str]) -> dict[str, str]:
    return {name.removeprefix(_SAVED): value for name, value in env.items() if name not in _LOADER_VARIABLES}


def _python_variables() -> dict[str, str]:
    # Under `python -E`, this interpreter has started without PYTHONHOME, which may well be wrong.
    ignored = "PYTHONHOME" if sys.flags.ignore_environment else None
    return {name: os.environ[name] for name in _PYTHON_VARIABLES if name in os.environ and name != ignored}


@functools.cache
def _own_loader_variables() -> dict[str, str]:
    """The least that the interpreter needs of the user's library path. Usually that is nothing.

    A Python from a cluster's module system finds its own libraries only there. Those files are preloaded by
    name, so that the rest of their folders stays out of reach.
    """
    env = _initial_environment()
    if _was_restarted(env):
        return {name: env[name] for name in _LOADER_VARIABLES if name in env}
    if not (path := env.get("LD_LIBRARY_PATH")):
        return {}
    folders = [os.path.realpath(entry) for entry in re.split("[:;]", path)]
    needed = [file for file in _mapped_libpython() if os.path.dirname(file) in folders]
    while True:
        variables = {"LD_PRELOAD": ":".join(needed)} if needed else {}
        if (complaint := _self_test(variables)) is None:
            return variables
        copies = [f"{folder}/{name}" for name in re.findall(_WANTED_LIBRARY, complaint) for folder in folders]
        copy = next(filter(os.path.isfile, copies), None)
        if copy is None or copy in needed:
            break
        needed.append(copy)
    whole_path = {"LD_LIBRARY_PATH": ":".join(folders)}
    return whole_path if _self_test(whole_path) is None else variables


def _mapped_libpython() -> list[str]:
    """Without the user's path, the loader could give the interpreter another build's libpython."""
    try:
        with open("/proc/self/maps", "rb") as file:
            return re.findall(r"(?m) (/.*/libpython3[^/\n]*)$", os.fsdecode(file.read()))[:1]
    except OSError:
        return []


def _self_test(variables: dict[str, str]) -> str | None:
    """The error if the interpreter cannot load its native modules with these variables, or else None."""
    import subprocess

    done = subprocess.run(
        [sys.executable, "-S", "-c", _SELF_TEST],
        env=_python_variables() | variables,
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    return os.fsdecode(done.stderr) if done.returncode else None


def _put_pythonpath_last() -> None:
    """So that an old Typer there hides nothing, unless that is the way in which envaudit is installed."""
    value = os.environ.get("PYTHONPATH")
    entries = {os.path.abspath(entry) for entry in value.split(":")} if value else set()
    if os.path.dirname(os.path.dirname(os.path.abspath(__file__))) not in entries:
        sys.path.sort(key=lambda entry: entry in entries)
