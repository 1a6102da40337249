"""What the model predicts: searches, loaded objects, failures and bindings."""

from __future__ import annotations

import os
from dataclasses import field
from typing import Literal, NamedTuple

from ..elf import ElfFile, Symbol
from ..lazy import dataclass
from ..scenario import Open

Source = Literal["path", "rpath", "LD_LIBRARY_PATH", "runpath", "cache", "default"]
Result = Literal["found", "absent", "wrong-class", "unreadable", "excluded", "bad-file", "hidden"]
Role = Literal["program", "loader", "preload", "needed", "opened"]
FailureKind = Literal[
    "missing-library",
    "missing-version",
    "missing-symbol",
    "missing-interpreter",
    "bad-file",
    "wrong-class",
    "execstack",
    "static-tls",
    "isa-level",
    "foreign-libc",
    "page-size",
    "packed-relocations",
]


class Place(NamedTuple):
    """Somewhere that the loader looks, and the setting that sends it there."""

    source: Source
    folder: str = ""
    """With tokens expanded. For the cache, the cache file."""
    entry: str = ""
    """As it is written in the variable or the tag, such as `$ORIGIN/../lib`."""
    owner: str | None = None
    """The file whose RPATH or RUNPATH it is."""

    @property
    def setting(self) -> str:
        """For people: "the RPATH of python3.9", "LD_LIBRARY_PATH"."""
        if self.owner:
            return f"the {self.source.upper()} of {os.path.basename(self.owner)}"
        names = {"path": "its path", "cache": "the linker cache", "default": "the default folders"}
        return names.get(self.source, self.source)


class Attempt(NamedTuple):
    """One candidate. "bad-file" ends the search; "hidden" is a good copy that comes after the end."""

    place: Place
    path: str | None
    """As the loader would write it. None where the cache has no entry."""
    result: Result
    detail: str = ""


class Search(NamedTuple):
    name: str
    attempts: tuple[Attempt, ...]
    """In order. Folders for hardware capabilities appear only where they exist."""
    elf: ElfFile | None
    """The file that was found, which is that of the last attempt."""


@dataclass(eq=False, slots=True)
class Batch:
    """Objects that are loaded together, at start-up or by one `dlopen`, and so share a scope."""

    open: Open | None
    lazy: bool
    outer: tuple[Loaded, ...] = ()
    """The global scope at the time."""
    group: tuple[Loaded, ...] = ()
    """The first object and all that it needs, breadth first, whenever they were loaded."""
    new: tuple[Loaded, ...] = ()


@dataclass(eq=False, slots=True, repr=False)
class Loaded:
    """One object in a process. It does not change once its process is built."""

    name: str
    """What was asked for."""
    elf: ElfFile
    opened_as: str
    """The path by which the loader knows it, links unresolved. Its folder is `$ORIGIN`."""
    role: Role
    loaded_by: Loaded | None
    search: Search | None
    """None for the program and the loader, which the kernel maps."""
    batch: Batch
    rpaths: tuple[Place, ...] = ()
    """Its own RPATH, then those that it inherits."""
    needs: dict[str, Loaded] = field(default_factory=dict)
    """What each of its dependencies resolved to. Missing ones are absent."""

    def __repr__(self) -> str:
        return f"Loaded({self.path!r})"

    @property
    def path(self) -> str:
        """The real path."""
        return self.elf.path

    @property
    def place(self) -> Place | None:
        """Where it was found."""
        return self.search.attempts[-1].place if self.search else None

    @property
    def chain(self) -> tuple[Loaded, ...]:
        """Who loaded whom, from the first object down to this one."""
        chain = [self]
        while chain[-1].loaded_by:
            chain.append(chain[-1].loaded_by)
        return tuple(reversed(chain))


@dataclass(frozen=True, slots=True)
class Failure:
    kind: FailureKind
    requester: Loaded | None
    """Who needs the library, version or symbol. None is the unnamed ordinary program."""
    name: str
    """The library as it was asked for; for "missing-symbol", the symbol."""
    message: str
    """Close to the loader's own words."""
    path: str | None = None
    """The real path of the file that is refused, or that ought to have the version or symbol."""
    version: str | None = None
    search: Search | None = None
    deferred: bool = False
    """A lazily bound function: loading succeeds, and the process dies at the first call."""

    @property
    def rule(self) -> str:
        """The linkage rule that it falls under, so that a scan, a diff and a check give it one key."""
        if self.kind in ("wrong-class", "missing-interpreter"):
            return "missing-library"
        if self.kind == "foreign-libc":
            return "missing-version"
        if self.kind in ("page-size", "packed-relocations"):
            return "unsuitable-build"
        return "damaged-library" if self.kind == "bad-file" else self.kind


@dataclass(frozen=True, slots=True)
class Opened:
    open: Open
    object: Loaded | None
    """None if it failed, and was rolled back."""
    failures: tuple[Failure, ...]
    """With an object, only deferred ones."""
    group: tuple[Loaded, ...]
    """The library and all that it needs, breadth first. After a failure, as far as they were found."""


class Binding(NamedTuple):
    consumer: Loaded
    symbol: Symbol
    """The reference, with the version that it asks for."""
    provider: Loaded | None
    definition: Symbol | None
