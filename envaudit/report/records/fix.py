"""What `envaudit fix` plans or did, and what `envaudit undo` took back."""

from __future__ import annotations

from typing import Literal

from ...lazy import dataclass
from .remedy import Objection

Via = Literal["machine", "activation", "launcher", "environment", "interpreter", "cache"]
"""How a remedy is put in place: in the manifests, by one of three kinds of script, by a `.pth` file, or in
a compile cache."""
Action = Literal["make-folder", "create", "link", "replace", "move", "divert"]


@dataclass(frozen=True, slots=True)
class Offer:
    """One remedy of a finding, and how it would be carried out here."""

    finding: str
    """The key."""
    number: int
    """Its place among the finding's remedies, from 1, for `--remedy`."""
    summary: str
    tested: bool = False
    cost: str = ""
    devices: tuple[str, ...] = ()
    via: tuple[Via, ...] = ()
    """Empty if it is manual."""
    chosen: bool = False
    objection: Objection | None = None
    """Why it is carried out only for a user who names it."""


@dataclass(frozen=True, slots=True)
class FileChange:
    action: Action
    path: str
    aside: str = ""
    """Where the file that is there now goes."""
    lines: tuple[str, ...] = ()
    """The lines that it gains and loses, each after `+` or `-`, or a link's target after `->`."""


@dataclass(frozen=True, slots=True)
class ManualStep:
    finding: str
    summary: str
    command: str = ""
    """For a POSIX shell. Empty where no command can do it."""
    number: int | None = None
    """The remedy that it belongs to."""
    update: bool = False
    """A package update, which is better than any workaround."""
    takes_along: tuple[str, ...] = ()
    """The packages that cannot stay without one that is removed."""


@dataclass(frozen=True, slots=True)
class Fix:
    state: Literal["nothing", "planned", "applied", "rolled-back", "undone"]
    """With nothing, there is no fault or no automatic remedy. With rolled-back, the check after the change
    failed."""
    offers: tuple[Offer, ...] = ()
    changes: tuple[FileChange, ...] = ()
    use: tuple[str, ...] = ()
    """The commands that bring its scripts into effect. Empty if it holds for every program."""
    manual: tuple[ManualStep, ...] = ()
    problems: tuple[str, ...] = ()
    """Why it was rolled back, or which files an undo left alone."""
