"""What is wrong in the user's compile caches: shared objects, bitcode, metadata and locks."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from envaudit import Open, Reader, Scenario, Target
from envaudit.toolkit import (
    Cache,
    CacheEntry,
    Failure,
    Root,
    bitcode,
    caches_of,
    dataclass,
    files_of,
    package_folders,
    rows_for,
)

Row = Mapping[str, Any]
# A build that is still going has written something within this many seconds.
_LONGEST_BUILD_STEP = 3600


class BadFile(NamedTuple):
    entry: CacheEntry
    path: str
    fault: Literal["damaged", "stale", "metadata", "locked"]
    failure: Failure | None = None
    """The loader's, for a shared object."""
    is_used: bool = True
    """Nothing says that the entry is another environment's, or that it would be built again."""


@dataclass(frozen=True, slots=True)
class Contents:
    """One cache with native files."""

    cache: Cache
    redirect: str
    examined: int
    bad: tuple[BadFile, ...]
    unreadable: tuple[str, ...]


def gather(reader: Reader, target: Target) -> tuple[Contents, ...]:
    """The caches that the target may use. For the host, those are all."""
    if not (reader.root.live and target.hosts_stacks):
        return ()
    if target.kind == "host":
        rows = rows_for()
    else:
        rows = rows_for((obj.path for obj in reader.linker.load(target.scenario).objects), target)
    return tuple(filter(None, (contents_of(reader, target, row) for row in rows if row.get("native"))))


def contents_of(reader: Reader, target: Target, row: Row) -> Contents | None:
    """None for a cache that is off or empty."""
    cache = next((each for each in caches_of(target.scenario, [row], target) if each.entries), None)
    if cache is None:
        return None
    endings = (".so", row.get("metadata", ".so"), row.get("bitcode", ".so"))
    files = {
        path: entry for entry in cache.entries for path in files_of(entry.path) if path.endswith(endings)
    }
    paths = (*(entry.path for entry in cache.entries), *files)
    unreadable = tuple(dict.fromkeys(path for path in paths if not os.access(path, os.R_OK)))
    readable = {path: entry for path, entry in files.items() if path not in unreadable}
    owner, bad = _owner(target, row), list(_abandoned_locks(reader, target, row, cache))
    for path, entry in readable.items():
        if path.endswith(".bc"):
            bad += [BadFile(entry, path, "damaged")] if _is_cut_short(reader.root, path) else []
        elif not path.endswith(".so"):
            bad += [] if _is_json(reader.root.read_text(path)) else [BadFile(entry, path, "metadata")]
        elif failure := next(_failures(reader, owner, target, path), None):
            is_damaged, is_used = failure.kind == "bad-file", _is_used(reader, target, row, path, failure)
            bad.append(BadFile(entry, path, "damaged" if is_damaged else "stale", failure, is_used))
    return Contents(cache, row["redirect"], len(readable), tuple(bad), unreadable)


def _is_cut_short(root: Root, path: str) -> bool:
    try:
        return bitcode.is_cut_short(root.read_bytes(path, bitcode.HEAD), os.path.getsize(path))
    except OSError:
        # It has gone since it was listed.
        return False


def _is_json(text: str | None) -> bool:
    """A file that has gone since it was listed is no fault."""
    try:
        json.loads("{}" if text is None else text)
    except (ValueError, RecursionError):
        return False
    return True


def _abandoned_locks(reader: Reader, target: Target, row: Row, cache: Cache) -> Iterator[BadFile]:
    """Those of builds that were killed. Later releases leave the file too, and lock it with flock."""
    root, lock = reader.root, row.get("lock")
    for entry in cache.entries:
        if lock and root.exists(path := f"{entry.path}/{lock['file']}"):
            newest = max((info.st_mtime for info in map(root.stat, files_of(entry.path)) if info), default=0)
            sources = (root.read_text(f"{site}/{lock['module']}") for site in package_folders(target))
            if time.time() - newest > _LONGEST_BUILD_STEP and lock["text"] in next(filter(None, sources), ""):
                yield BadFile(entry, path, "locked")


def _owner(target: Target, row: Row) -> Scenario | None:
    """The process when it opens a cached file. None where it is not known what that has loaded by then."""
    files = _package_files(target, row)
    return target.scenario.opening(*(Open(path, global_scope=True) for path in files)) if files else None


def _package_files(target: Target, row: Row) -> list[str]:
    paths = (f"{site}/{name}" for site in package_folders(target) for name in row.get("after", ()))
    return list(filter(target.scenario.root.exists, paths))


def _failures(reader: Reader, owner: Scenario | None, target: Target, path: str) -> Iterator[Failure]:
    """The file's own. A library or symbol that it lacks counts only if all that the owner loads is known."""
    *earlier, opened = reader.linker.load((owner or target.scenario).opening(path)).opened
    is_known = owner is not None and not any(each.failures for each in earlier)
    real = reader.root.realpath(path)
    for failure in opened.failures:
        if failure.kind == "bad-file":
            is_own = failure.path == real
        else:
            is_own = failure.requester is not None and failure.requester.path == real
        if is_own and (is_known or failure.kind not in ("missing-library", "missing-symbol")):
            yield failure


def _is_used(reader: Reader, target: Target, row: Row, path: str, failure: Failure) -> bool:
    """One cache serves all the user's environments, so a sound file may well be for another."""
    if files := _package_files(target, row):
        # ninja builds it again if the command names another PyTorch, or if this one's files are newer.
        commands = reader.root.read_text(f"{os.path.dirname(path)}/build.ninja") or ""
        built, installed = reader.root.stat(path), reader.root.stat(files[-1])
        is_current = bool(built and installed and built.st_mtime >= installed.st_mtime)
        return is_current and os.path.dirname(files[-1]) in commands
    if failure.kind == "bad-file":
        return True
    # An entry's key says nothing of the C library, and the machines of a cluster share their homes.
    return os.path.basename(failure.path or "").startswith(("libc.so", "libm.so", "libc-2.", "libm-2."))
