"""A private working folder that stands in for the user's, so that a canary cannot write there by accident.

The stand-in for /home/ann/job is TOP/home/ann/job, which keeps the meaning of `..`. It holds real folders,
copies of data files and links to ELF files. A user's folder can be huge, so it gets only the nearest entries
and the paths that are known to be wanted. `missed` tells afterwards whether that was enough.

Reproducers carry this file, so it needs only Python 3.8.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import stat
from collections.abc import Iterable, Mapping

# In these, an empty entry means the working folder.
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "PYTHONPATH", "PATH", "LIBRARY_PATH", "CPATH")
# They name what is only read, and so can point straight into the user's folder.
_OTHER_INPUTS = re.compile(
    r"LD_(PRELOAD|AUDIT)|PYTHON(HOME|USERBASE)|GCONV_PATH|XDG_(DATA|CONFIG)_DIRS"
    r"|OCL_ICD_(VENDORS|FILENAMES)|OPENCL_(VENDOR_PATH|LAYERS|LAYER_PATH)"
    r"|VK_\w*(ICD_FILENAMES|DRIVER_FILES|LAYER_PATH)|__EGL_\w+_(FILENAMES|DIRS)|LIB(GL|VA)_DRIVERS_PATH"
    r"|(CUDA|ROCM|HIP|HIP_CLANG|LLVM)_(HOME|PATH|ROOT)|(HIP_)?DEVICE_LIB_PATH|TRITON_\w+_PATH|MKLROOT"
)
# ld.so also splits these at other characters.
_SEPARATORS = {"LD_PRELOAD": "[: ]", "LD_LIBRARY_PATH": "[:;]"}
_TRIED = re.compile(r"trying file=(.+)")
_OPENED_BY_PATH = re.compile(r"\tfile=(.*/.*) \[\d+\];  (?:needed|dynamically loaded) by ")
_WORD = re.compile(r"[^\s'\"`:,;()\[\]<>=]+")
_SCRIPTS = (".py", ".pyc", ".pth", ".zip", ".egg")

_NEAREST_ENTRIES, _WANTED_ENTRIES = 100, 1000
_SMALL_FILE, _LARGEST_FILE = 64 << 10, 64 << 20
MOST_ATTEMPTS = 6
"""How often a canary is started, each time with the files that it missed before."""


def variables_for(env: Mapping[str, str], cwd: str, top: str) -> dict[str, str]:
    """The variables as a process in the stand-in needs them: with search paths that count from `cwd`."""
    changed = {**env, "PWD": top + cwd} if "PWD" in env else dict(env)
    for name, value in env.items():
        separators = _SEPARATORS.get(name, ":")
        # A list has no way to quote a separator. Such entries stay relative, and the stand-in serves them.
        quotable = not re.search(separators, cwd) and "$" not in cwd
        if value and quotable and (name in _SEARCH_PATHS or _OTHER_INPUTS.fullmatch(name)):
            entries = re.split(separators, value)
            absolute = [os.path.join(cwd, e) if _is_relative_path(name, e, cwd) else e for e in entries]
            changed[name] = value if absolute == entries else ":".join(absolute)
    return changed


def _is_relative_path(variable: str, entry: str, cwd: str) -> bool:
    if entry.startswith(("/", "$ORIGIN", "${ORIGIN}")):
        return False
    # Elsewhere, a bare name is that of a library or a manifest, which is sought in other places.
    is_folder = bool(entry) and os.path.isdir(os.path.join(cwd, entry))
    return variable in _SEARCH_PATHS or "/" in entry or is_folder


def named_in(env: Mapping[str, str], cwd: str) -> list[str]:
    """The files and folders that any variable names by a relative path."""
    # "/" is the working folder of a scenario that has none, and there USER=root would name /root.
    if cwd == "/":
        return []
    entries = {entry for value in env.values() for entry in value.split(":") if entry[:1] not in ("", "/")}
    return sorted(filter(os.path.exists, (os.path.join(cwd, entry) for entry in entries)))


def enter(top: str, cwd: str, wanted: Iterable[str]) -> None:
    """Make the stand-in for `cwd`, with the `wanted` paths of the user's, and change into it."""
    _mirror(top, cwd, _LARGEST_FILE)
    for path in wanted:
        _mirror(top, path, _LARGEST_FILE)
        if os.path.isdir(path):
            _mirror_tree(top, path, _WANTED_ENTRIES)
        elif ".so" in os.path.basename(path):
            # A library brings its neighbours, since it will look for them through $ORIGIN.
            _mirror_tree(top, os.path.dirname(path), _WANTED_ENTRIES)
    _mirror_tree(top, cwd, _NEAREST_ENTRIES)
    os.makedirs(top + cwd, exist_ok=True)
    os.chdir(top + cwd)


def missed(top: str, cwd: str, loader_log: str, *clues: str) -> list[str]:
    """The user's paths that a finished canary sought in the stand-in, and that were not there.

    `loader_log` is ld.so's under `LD_DEBUG=files,libs`, and any word of `clues` may be a file's name.
    """
    libraries = {*_TRIED.findall(loader_log), *_OPENED_BY_PATH.findall(loader_log)}
    found = set()
    for name in libraries.union(*(_possible_paths(clue, cwd) for clue in clues)):
        stand_in = os.path.join(top + cwd, name)
        if not stand_in.startswith(top + "/") or os.path.exists(stand_in):
            continue
        original = stand_in[len(top) :]
        if os.path.isfile(original):
            found.add(original)
        elif name in libraries and name.startswith(top):
            # ld.so does not look again in an absolute folder that it has found to be absent.
            folder = os.path.dirname(original)
            if os.path.isdir(folder) and not os.path.isdir(top + folder):
                found.add(folder)
    return sorted(found)


def _possible_paths(text: str, cwd: str) -> list[str]:
    """The words that may name a file. LLVM holds so many that a look for each takes most of a second."""
    try:
        return _words_below(text, frozenset(os.listdir(cwd)))
    except OSError:
        return _WORD.findall(text)


@functools.lru_cache(16)
def _words_below(text: str, entries: frozenset[str]) -> list[str]:
    starts = {"", ".", "..", *map(str.casefold, entries)}
    return [word for word in _WORD.findall(text) if word.partition("/")[0].casefold() in starts]


def _mirror_tree(top: str, start: str, most_entries: int) -> None:
    """Breadth first, without hidden entries, which hold credentials and version control."""
    folders = [start] if start != "/" else []
    for folder in folders:
        try:
            with os.scandir(folder) as listing:
                visible = (entry for entry in listing if not entry.name.startswith((".", "envaudit-")))
                entries = list(itertools.islice(visible, most_entries))
        except OSError:
            continue
        real_folder = os.path.realpath(folder)
        for entry in entries:
            with contextlib.suppress(OSError):
                _mirror_entry(top, os.path.join(real_folder, entry.name), _SMALL_FILE)
                if entry.is_dir(follow_symlinks=False) and not os.path.ismount(entry.path):
                    folders.append(entry.path)
        most_entries -= len(entries)
        if not most_entries:
            return


def _mirror(top: str, path: str, largest: int) -> None:
    """Mirror each part of an absolute path, as far as it exists."""
    folder = "/"
    with contextlib.suppress(OSError):
        for part in filter(None, path.split("/")):
            here = os.path.normpath(os.path.join(folder, part))
            _mirror_entry(top, here, largest)
            folder = os.path.realpath(here)


def _mirror_entry(top: str, path: str, largest: int) -> None:
    """`path` lies in a real folder that is mirrored already. A data file over `largest` bytes is left out."""
    info, stand_in = os.lstat(path), top + path
    if stat.S_ISLNK(info.st_mode):
        target = os.path.realpath(path)
        if not os.path.lexists(stand_in):
            os.symlink(target if target == os.devnull else top + target, stand_in)
        # A loop of links resolves to a path that still holds one.
        if os.path.exists(target):
            _mirror(top, target, largest)
    elif os.path.lexists(stand_in):
        return
    elif stat.S_ISDIR(info.st_mode):
        os.mkdir(stand_in)
    elif stat.S_ISREG(info.st_mode):
        _mirror_file(path, stand_in, info, largest)


def _mirror_file(path: str, stand_in: str, info: os.stat_result, largest: int) -> None:
    with open(path, "rb") as original:
        start = original.read(4)
        # Root's guard judges code by who can write the file, and a copy would hide that.
        guarded = not os.geteuid() and (start.startswith(b"#!") or path.endswith(_SCRIPTS))
        if start == b"\x7fELF" or guarded:
            os.symlink(path, stand_in)
        elif info.st_size <= largest:
            with open(stand_in, "xb") as copy:
                os.fchmod(copy.fileno(), info.st_mode & 0o700 | stat.S_IRUSR)
                copy.write(start + original.read(info.st_size))
