"""What all package managers share: a package's metadata, and finding files in lists of paths."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import field
from typing import Literal, Protocol

from ...lazy import dataclass
from ...report.records import Package
from ..root import Root

Manager = Literal["rpm", "dpkg", "pacman", "conda", "pip", "tree"]
"""A "tree" is a build root, which declares nothing."""
# Up to this many names, searching a list for each is cheaper than splitting it into lines.
_FEW = 24


@dataclass(frozen=True, slots=True)
class Relation:
    """A name with perhaps a range of versions, as in Requires, Provides and Obsoletes."""

    name: str
    operator: str = ""
    """Any of the characters `<=>`. A wheel's range is all in `version`."""
    version: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, self.operator, self.version]))


@dataclass(frozen=True, slots=True)
class Dependency:
    choices: tuple[Relation, ...]
    """Any one of them will do."""
    weak: bool = False
    """Recommended, suggested, or part of an extra."""

    def __str__(self) -> str:
        return " or ".join(map(str, self.choices))


@dataclass(frozen=True, slots=True)
class Digest:
    algorithm: str
    """One of hashlib's, or "link"."""
    value: str


@dataclass(frozen=True, slots=True, eq=False)
class PackageInfo:
    name: str
    version: str
    manager: Manager
    architecture: str = ""
    """Empty if it suits every one."""
    provides: tuple[Relation, ...] = ()
    requires: tuple[Dependency, ...] = ()
    obsoletes: tuple[Relation, ...] = ()
    """The packages that installing it removes."""
    breaks: tuple[Relation, ...] = ()
    """The packages that have to be upgraded or removed first."""
    takes_over: tuple[Relation, ...] = ()
    """The packages whose files it may overwrite: dpkg's Replaces."""
    scripts: str = ""
    """The text of its scriptlets, which are never run."""
    settings: Mapping[str, Digest | None] = field(default_factory=dict)
    """The files in which local edits outlive an upgrade, each with its digest as shipped."""
    listed: Callable[[], list[str]] = list
    """Reads its file list, which includes files that it owns but does not ship."""
    shipped: Callable[[], Mapping[str, Digest]] = dict
    """Reads what an RPM's header says of each file that it ships. A link's digest is its target."""
    tags: frozenset[str] = frozenset()
    """The interpreters that a wheel is built for, such as "cp312". Empty if any will do."""

    @property
    def as_owner(self) -> Package | None:
        """As a report names the owner of a file. None for a build root."""
        return None if self.manager == "tree" else Package(self.name, self.version, self.manager)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def bare_name(requirement: str) -> str:
    """The name without its range of versions: "numpy" for "numpy >=1.26"."""
    return re.split(r"[\s<>=!~]", requirement, maxsplit=1)[0]


def by_name(requirements: Iterable[str]) -> tuple[Dependency, ...]:
    """Dependencies on the packages that pacman's or conda's requirements name, in any version."""
    return tuple(Dependency((Relation(bare_name(requirement)),)) for requirement in requirements)


class Wanted:
    """The files of one batch, by real path.

    A database may spell a folder differently (`/lib` for `/usr/lib`), so files are matched by name first,
    and only then is the listed folder resolved.
    """

    def __init__(self, root: Root, paths: Iterable[str]) -> None:
        self._root = root
        self.paths = frozenset(paths)
        self.names = frozenset(map(os.path.basename, self.paths))
        self._marks: Collection[str] = self.names
        if len(self.names) > 2:
            # One search stands for all the libraries, which are few among a package's files.
            self._marks = {".so" if ".so" in name else name for name in self.names}

    def match(self, listed: str) -> str | None:
        """The wanted file that an absolute path in a database stands for."""
        if listed.rpartition("/")[2] not in self.names:
            return None
        path = self._root.entry(listed)
        return path if path in self.paths else None

    def may_be_in(self, text: str) -> bool:
        """False only if the text surely names none of the files."""
        return len(self._marks) > _FEW or any(mark in text for mark in self._marks)

    def lines_of(self, text: str) -> list[str]:
        """The lines of a table of comma-separated values whose first field may be one of the files."""
        lines = self._likely_lines(text)
        return [
            line for line in lines if '"' in line or line.partition(",")[0].rpartition("/")[2] in self.names
        ]

    def in_lines(self, text: str, folder: str = "") -> Iterator[str]:
        """The wanted files in a list with one path a line, each relative to `folder`."""
        named = [line for line in self._likely_lines(text) if line.rpartition("/")[2] in self.names]
        return filter(None, (self.match(folder + line) for line in named))

    def _likely_lines(self, text: str) -> list[str]:
        if len(self._marks) > _FEW or "" in self._marks:
            return text.split("\n")
        return [line for mark in self._marks if mark in text for line in lines_with(mark, text)]


def lines_with(mark: str, text: str) -> Iterator[str]:
    """The lines that hold the mark. Where few do, this is much faster than splitting the text."""
    end = 0
    while (at := text.find(mark, end)) >= 0:
        end = text.find("\n", at + 1)
        end = len(text) if end < 0 else end
        yield text[text.rfind("\n", 0, at) + 1 : end]


class Database(Protocol):
    def owners(self, wanted: Wanted) -> dict[str, Package]:
        """The owner of each wanted file that this database knows."""
