"""The answer of `envaudit why`. Its JSON is an `Answer`, whose fields later releases keep."""

from __future__ import annotations

from typing import Literal

from ..lazy import dataclass
from .records import Package
from .records.report import SCHEMA_VERSION


@dataclass(frozen=True, slots=True)
class Link:
    """One file on the way from the target to whoever asked."""

    path: str
    how: str
    """How it got into the process, such as "needed by app"."""


@dataclass(frozen=True, slots=True)
class Visit:
    """One place in which the loader looks: a folder for a library, a loaded file for a symbol."""

    setting: str
    """What put the place there: "LD_LIBRARY_PATH", "the RUNPATH of app", "needed by app"."""
    path: str | None
    """None where the linker cache has no entry."""
    result: Literal[
        "found",
        "hidden",
        "same",
        "absent",
        "other-version",
        "wrong-class",
        "unreadable",
        "excluded",
        "bad-file",
    ]
    """"hidden" is a good copy after the end of the search, and "same" another way to the winner."""
    entry: str = ""
    """The folder as the setting writes it, where that differs: `$ORIGIN/../lib`."""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Lookup:
    name: str
    """The library, or the symbol as the file has it."""
    provider: str | None
    reason: str
    asked_by: tuple[Link, ...] = ()
    """From the first file of the process down to the one that asks."""
    searched: tuple[Visit, ...] = ()
    """In order, and carried on past the winner."""
    also_asked_by: tuple[str, ...] = ()
    demangled: str | None = None
    version: str | None = None
    """The symbol version that is asked for."""
    used: bool = True
    """False if nothing is known to ask: the lookup is then what `dlopen` or `dlsym` would do."""
    fails: bool = False
    """The target cannot do without it, and nothing supplies it."""


@dataclass(frozen=True, slots=True)
class Loser:
    path: str
    reason: str
    package: Package | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    name: str
    kind: Literal["library", "symbol"]
    target: str | None
    provider: str | None
    """The real path of the winner of the first lookup."""
    package: Package | None
    lookups: tuple[Lookup, ...]
    """One for each different outcome. Overloads, and the modules of an environment, can differ."""
    losers: tuple[Loser, ...]
    schema_version: int = SCHEMA_VERSION
