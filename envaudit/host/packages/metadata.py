"""A package's metadata, whether it is installed or about to be, in the terms that all managers share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ...report.records import Package

Manager = Literal["rpm", "dpkg", "pacman", "conda", "pip", "tree"]
"""A "tree" is a build root, which declares nothing."""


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


@dataclass(frozen=True, eq=False)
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
