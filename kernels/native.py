"""Opening libraries and starting programs, for drivers."""

from __future__ import annotations

import ctypes
import os
from typing import Sequence

from .reply import CallError

_RTLD_DI_LINKMAP, _RTLD_DI_SERINFO, _RTLD_DI_SERINFOSIZE = 2, 4, 5

# ctypes.CDLL always adds RTLD_NOW, so dlopen is called directly. Looking a function up clears dlerror,
# so all are looked up now.
_process = ctypes.CDLL(None)
_dlopen, _dlerror, _dlinfo = _process.dlopen, _process.dlerror, _process.dlinfo
_dlopen.argtypes, _dlopen.restype = [ctypes.c_char_p, ctypes.c_int], ctypes.c_void_p
_dlinfo.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
_dlerror.restype = ctypes.c_char_p

LOADER_LOG: dict[str, str] = {}
"""The variables that make ld.so keep its log. `run_program` passes them on; other children run without."""

FOLDERS = {"cwd": "", "stand_in": ""}
"""The user's working folder, and the top of the private tree in which this process works instead."""


class ProgramKilledError(CallError):
    """The program under test was ended by a signal. Left uncaught, that becomes the canary's own crash."""

    def __init__(self, name: str, signal: int) -> None:
        super().__init__(f"{name} was ended by signal {signal}")
        self.signal = signal


class _SearchEntry(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("flags", ctypes.c_uint))


class _SearchList(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("count", ctypes.c_uint), ("first", _SearchEntry))


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_size_t), ("name", ctypes.c_char_p))


def load(
    name: str,
    *,
    lazy: bool = False,
    global_scope: bool = False,
    deepbind: bool = False,
    by: str | None = None,
) -> ctypes.CDLL:
    """`dlopen`, as the loaded file `by` (or else the executable) would call it. Raises `CallError`."""
    flags = os.RTLD_LAZY if lazy else os.RTLD_NOW
    flags |= (os.RTLD_GLOBAL if global_scope else 0) | (os.RTLD_DEEPBIND if deepbind else 0)
    for candidate in _candidates(name, by):
        handle = _dlopen(os.fsencode(candidate), flags)
        if handle:
            return ctypes.CDLL(candidate, handle=handle)
        error = os.fsdecode(_dlerror() or b"") or f"{name}: cannot be opened"
        if not error.startswith(f"{candidate}: wrong ELF class"):
            break
    raise CallError(error)


def run_program(argv: Sequence[str], variables: dict[str, str] | None = None) -> tuple[int, str]:
    """Run a program under test, and give its exit status and standard output.

    What it loads and binds counts as the canary's own. Raises `ProgramKilledError` if a signal ends it, and
    `OSError` if it cannot be started. Start mere tools, such as a compiler, with `subprocess`.
    """
    import subprocess  # It brings native modules, which most canaries are better without.

    env = {**os.environ, **LOADER_LOG, **(variables or {})}
    done = subprocess.run(argv, env=env, stdout=subprocess.PIPE, check=False)
    if done.returncode < 0:
        raise ProgramKilledError(os.path.basename(argv[0]), -done.returncode)
    return done.returncode, done.stdout.decode(errors="replace")


def user_path(path: str) -> str:
    """The path that the user's process would reach by this one. It is for reading only."""
    top = FOLDERS["stand_in"]
    if top and path.startswith(f"{top}/"):
        return path[len(top) :]
    return os.path.join(FOLDERS["cwd"], path)


def _candidates(name: str, by: str | None) -> list[str]:
    """ld.so searches the RPATH and RUNPATH of whoever calls dlopen. That is ctypes, so it is done here."""
    if "/" in name and not name.startswith("$"):
        return [user_path(name)]
    by = user_path(by) if by and "/" in by else by
    caller = _dlopen(os.fsencode(by) if by else None, os.RTLD_LAZY | os.RTLD_NOLOAD)
    if not caller:
        return [name]
    if "/" in name:
        origin = _origin(caller)
        return [name.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)]
    own, plain = _search_list(caller), _search_list(_dlopen(b"libc.so.6", os.RTLD_LAZY | os.RTLD_NOLOAD))
    # What the lists end with alike is left to ld.so, since its cache comes before the default folders.
    while own and plain and own[-1] == plain[-1]:
        del own[-1], plain[-1]
    found = [
        path for path in (user_path(os.path.join(folder, name)) for folder in own) if os.path.isfile(path)
    ]
    if found and _dlopen(os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD):
        return [name]
    return [*found, name]


def _origin(handle: int) -> str:
    link = ctypes.POINTER(_LinkMap)()
    _dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link))
    return os.path.dirname(os.fsdecode(link.contents.name) or os.path.realpath("/proc/self/exe"))


def _search_list(handle: int | None) -> list[str]:
    head = _SearchList()
    if not handle or _dlinfo(handle, _RTLD_DI_SERINFOSIZE, ctypes.byref(head)):
        return []
    space = ctypes.create_string_buffer(bytes(head), head.size + ctypes.sizeof(head))
    if _dlinfo(handle, _RTLD_DI_SERINFO, space):
        return []
    entries = (_SearchEntry * head.count).from_buffer(space, _SearchList.first.offset)
    return [os.fsdecode(entry.name) for entry in entries]
