"""The user's compile caches as candidates: finding their entries, and the ones that cause a failure."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...canary.caches import compile_caches, files_of
from ...canary.minimise import minimise
from ...files import checksum
from ...host.root import Root
from ...host.user import current_user, invoking_user
from ...report.records import Change, Setting
from ...scenario import Cache, CacheEntry, Scenario
from ..builds import package_folders, torch_build
from ..target import Target
from .candidates import Candidate
from .search import Absent, Attempt, Found, search

Row = Mapping[str, Any]
MOST_BYTES, MOST_ENTRIES = 256 << 20, 2000
"""What is copied or examined of one cache."""
_MOST_LISTED = 50_000
# Enough to find one entry among `MOST_ENTRIES` by halving.
_MOST_NARROWING_RUNS = 24
_SET_ASIDE = re.compile(r"\.disabled(-\d+)?$")


def rows_for(libraries: Iterable[str] | None = None, target: Target | None = None) -> list[Row]:
    """The caches that a process with these libraries or this target's packages may use. None is any."""
    if libraries is None:
        return list(compile_caches().values())
    names = [os.path.basename(path) for path in libraries]
    sites = package_folders(target) if target else []
    installed = {name for site in sites if target for name in target.scenario.root.listdir(site)}
    return [
        row
        for row in compile_caches().values()
        if installed.intersection(row.get("used_by", ()))
        or any(fnmatch.filter(names, pattern) for pattern in row["libraries"])
    ]


def caches_of(
    scenario: Scenario,
    rows: Iterable[Row],
    target: Target | None,
    leads: str = "",
    sources: Collection[str] = (),
) -> list[Cache]:
    """These caches as the scenario's process finds them, unless it has turned them off.

    Each holds as many entries as the limits allow: those that the text `leads` names, and then the newest.
    `sources` are the folders of the process's Python files.
    """
    if not scenario.root.live:
        return []
    values = _values(scenario, target)
    caches = []
    for row in rows:
        switches = (item for item in row.get("variables", {}).items() if "{private}" not in item[1])
        if not any(scenario.env.get(name) == value for name, value in switches):
            listed = itertools.chain(_entries(scenario, row, values), _beside(scenario, row, sources))
            caches.append(_bounded(scenario.root, row, itertools.islice(listed, _MOST_LISTED), leads))
    return caches


def is_named(entry: CacheEntry, text: str) -> bool:
    """Whether the text has the entry's path, in the cache or in a copy."""
    return entry.path in text or f"/{entry.name}/" in text


def of_caches(caches: Iterable[Cache]) -> list[Candidate]:
    """One for each cache that has entries, which takes them all away."""
    return [_candidate(cache, "") for cache in caches if cache.entries]


def search_caches(caches: Sequence[Cache], run: Callable[[Absent], Attempt], leads: str) -> Found:
    """The entries without which it works. `run` is as for `search`. Those that `leads` names go first."""
    if not (pool := of_caches(caches)):
        return Found()
    cures = []
    for cure in search(pool, run).cures:
        emptied = [cache for cache in caches if _candidate(cache, "") in cure]
        entries = {_candidate(cache, entry.path): entry for cache in emptied for entry in cache.entries}
        named = tuple(candidate for candidate, entry in entries.items() if is_named(entry, leads))
        start = next((each for each in (named, tuple(entries)) if each and run(each).works), None)
        cures += [_narrowed(start, run)] if start else []
    return Found(tuple(cures))


class _OutOfRunsError(Exception):
    pass


def _narrowed(cure: Absent, run: Callable[[Absent], Attempt]) -> Absent:
    """The smallest part of a cure that is seen to work within a fixed number of runs."""
    working, runs = [cure], itertools.count(1)

    def works(absent: Absent) -> bool:
        if next(runs) > _MOST_NARROWING_RUNS:
            raise _OutOfRunsError
        if passed := run(absent).works:
            working.append(absent)
        return passed

    with contextlib.suppress(_OutOfRunsError):
        minimise(cure, works)
    return working[-1]


def _candidate(cache: Cache, path: str) -> Candidate:
    return Candidate(Setting("cache", path, cache.label), Change("move-aside", path, cache.label))


def _values(scenario: Scenario, target: Target | None) -> dict[str, str]:
    """What the table's patterns may name, as patterns. A variable that is empty counts as unset."""
    env = {name: value for name, value in scenario.env.items() if value}
    user = invoking_user(env)
    values = {"TMPDIR": "/tmp", "HOME": current_user(env).home, **env}
    # In the order of Python's getpass.getuser.
    values["USER"] = env.get("LOGNAME") or env.get("USER") or current_user(env).name
    values |= {"HOME": user.home, "USER": user.name} if user else {}
    return {name: glob.escape(value) for name, value in values.items()} | {"torch": _torch_folder(target)}


def _torch_folder(target: Target | None) -> str:
    """A pattern for the folder in which the target's PyTorch builds its extensions."""
    if not (target and (build := torch_build(target))):
        return "py*"
    python = re.search(r"/python(\d)\.(\d+t?)/", build.site)
    toolkit = f"cu{glob.escape(build.cuda.replace('.', ''))}" if build.cuda else "cpu"
    # A build for ROCm has "rocm" and its release there, or in older releases "cpu".
    toolkit = "[rc][op]*" if build.hip else toolkit
    return f"py{python[1] + python[2] if python else '*'}_{toolkit}"


def _entries(scenario: Scenario, row: Row, values: Mapping[str, str]) -> Iterator[CacheEntry]:
    root = scenario.root
    folders: list[str] = []
    for choices in row["folders"]:
        usable = (each for each in choices if values.keys() >= set(re.findall(r"{(\w+)}", each)))
        pattern = os.path.join(glob.escape(scenario.cwd), next(usable).format_map(values))
        folders += map(root.realpath, root.glob(pattern))
    for folder, pattern in itertools.product(dict.fromkeys(folders), row["entries"]):
        for name in _matching(root, folder, pattern.split("/")):
            path = os.path.join(folder, name)
            if "marks" not in row or any(root.exists(f"{path}/{mark}") for mark in row["marks"]):
                yield CacheEntry(path, name)


def _beside(scenario: Scenario, row: Row, sources: Collection[str]) -> Iterator[CacheEntry]:
    """The entries that numba keeps beside source files, under the names that it gives them in a folder."""
    for source in sources if "beside_sources" in row and not scenario.env.get(row["redirect"]) else ():
        # numba's own naming, in which the hash guards nothing.
        mark = checksum(os.fsencode(source), "sha1")
        folder = scenario.root.realpath(f"{source}/__pycache__")
        for name in _matching(scenario.root, folder, [row["beside_sources"]]):
            yield CacheEntry(f"{folder}/{name}", f"{os.path.basename(source)}_{mark}/{name}")


def _matching(root: Root, folder: str, parts: Sequence[str]) -> Iterator[str]:
    """The relative paths whose parts match these expressions in turn."""
    for name in sorted(root.listdir(folder)):
        if re.fullmatch(parts[0], name) and not _SET_ASIDE.search(name):
            below = _matching(root, f"{folder}/{name}", parts[1:]) if parts[1:] else None
            yield from [name] if below is None else (f"{name}/{rest}" for rest in below)


def _bounded(root: Root, row: Row, entries: Iterable[CacheEntry], leads: str) -> Cache:
    dated = [(not is_named(e, leads), -info.st_mtime, e) for e in entries if (info := root.stat(e.path))]
    kept: dict[str, CacheEntry] = {}
    room, omitted = MOST_BYTES, max(len(dated) - MOST_ENTRIES, 0)
    for *_, entry in sorted(dated)[:MOST_ENTRIES]:
        size = sum(info.st_size for info in map(root.stat, files_of(entry.path)) if info)
        if size > room or entry.name in kept:
            omitted += 1
        else:
            kept[entry.name], room = entry, room - size
    return Cache(row["id"], f"the cache of {row['name']}", tuple(kept.values()), omitted)
