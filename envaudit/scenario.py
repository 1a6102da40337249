"""The scenario: one process, described well enough to predict it or to run it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import NamedTuple

from .host.limits import Limit
from .host.root import Root
from .lazy import dataclass
from .report.records import Change, Folder, Open

__all__ = ["Cache", "CacheEntry", "Environment", "Open", "Scenario", "split_list"]

# ld.so also splits these two at other characters (elf/rtld.c, elf/dl-load.c).
_SEPARATORS = {"LD_PRELOAD": "[: ]", "LD_LIBRARY_PATH": "[:;]"}


def split_list(variable: str, value: str) -> list[str]:
    """The entries of a list variable, empty ones included."""
    return re.split(_SEPARATORS.get(variable, ":"), value) if value else []


class Environment(Mapping[str, str]):
    """Environment variables as a value, so that a scenario can be hashed and compared."""

    __slots__ = ("_hash", "_values")

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self._values = dict(values or {})
        self._hash = hash(frozenset(self._values.items()))

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Environment) else other)

    def __repr__(self) -> str:
        # Never the values: an environment holds secrets, and a repr ends up in tracebacks.
        return f"Environment({len(self)} variables)"

    def entries(self, variable: str) -> list[str]:
        return split_list(variable, self._values.get(variable, ""))

    def updated(self, changes: Mapping[str, str | None]) -> Environment:
        """A copy with these variables set, or unset where the value is None."""
        return Environment({k: v for k, v in {**self._values, **changes}.items() if v is not None})


class CacheEntry(NamedTuple):
    """A file or folder of a compile cache, which its owner builds again when it is gone."""

    path: str
    name: str
    """Its path within a copy of the cache."""


@dataclass(frozen=True, slots=True)
class Cache:
    """One of the user's compile caches."""

    id: str
    """Its row of `canary/caches.toml`."""
    label: str
    entries: tuple[CacheEntry, ...]
    omitted: int = 0
    """How many more entries it has, which were past a limit."""


@dataclass(frozen=True, slots=True)
class Scenario:
    root: Root
    executable: str | None = None
    """None stands for any ordinary program of this root: no RPATH, and nothing loaded but libc."""
    env: Environment = field(default_factory=Environment)
    opens: tuple[Open, ...] = ()
    """What it opens after start-up, in order."""
    folders: tuple[Folder, ...] = ()
    """Private manifest folders, in place of those on the machine."""
    cwd: str = "/"
    limits: tuple[Limit, ...] = ()
    """The resource limits that are low enough to matter."""
    first_opens: tuple[Open, ...] = ()
    """What a `.pth` file makes the interpreter open before `opens`. An ordinary program opens none."""
    caches: tuple[Cache, ...] = ()
    """The compile caches of which it gets a private copy. The others are empty or off."""

    @property
    def all_opens(self) -> tuple[Open, ...]:
        return self.first_opens + self.opens if self.executable else self.opens

    def opening(self, *opens: Open | str) -> Scenario:
        """The same process, which then also opens these."""
        more = tuple(Open(item) if isinstance(item, str) else item for item in opens)
        return replace(self, opens=self.opens + more)

    def setting(self, **variables: str | None) -> Scenario:
        return replace(self, env=self.env.updated(variables))

    def with_folder(self, folder: Folder) -> Scenario:
        others = tuple(old for old in self.folders if old.variable != folder.variable)
        return replace(self, folders=(*others, folder))

    def changed(self, changes: Iterable[Change]) -> Scenario:
        """The scenario after a remedy. Manifest changes act on the private folders that stand for them."""
        scenario = self
        for change in changes:
            if change.is_variable:
                scenario = scenario.setting(**{change.subject: _value_after(change, scenario.env)})
            elif change.kind == "raise-limit":
                limits = (
                    replace(each, raised=True) if each.name == change.subject else each
                    for each in scenario.limits
                )
                scenario = replace(scenario, limits=tuple(limits))
            elif change.kind == "load-first":
                first = Open(change.subject, global_scope=change.value == "global")
                scenario = replace(scenario, first_opens=tuple(dict.fromkeys((first, *scenario.first_opens))))
            elif change.is_cache:
                scenario = replace(scenario, caches=tuple(_cache_after(change, c) for c in scenario.caches))
            elif change.is_manifest:
                folders = tuple(_folder_after(change, folder) for folder in scenario.folders)
                scenario = replace(scenario, folders=folders)
        return scenario


def _value_after(change: Change, env: Environment) -> str | None:
    if change.kind == "set-variable":
        return change.value
    if change.kind == "unset-variable":
        return None
    others = [entry for entry in env.entries(change.subject) if entry != change.value]
    return ":".join([change.value, *others] if change.kind == "prepend-entry" else others) or None


def _cache_after(change: Change, cache: Cache) -> Cache:
    if change.value != cache.label:
        return cache
    return replace(cache, entries=tuple(e for e in cache.entries if change.subject not in ("", e.path)))


def _folder_after(change: Change, folder: Folder) -> Folder:
    if change.kind == "disable-manifest":
        files = [file for file in folder.files if file.source != change.subject]
    else:
        files = [replace(f, content=change.value) if f.source == change.subject else f for f in folder.files]
    return replace(folder, files=tuple(files))
