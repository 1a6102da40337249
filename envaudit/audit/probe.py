"""The probe interface."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ..lazy import dataclass
from ..report.records import Change, Checked, Finding, Folder, Item, NotChecked, Step, Table
from .target import Target

if TYPE_CHECKING:
    from ..canary.spec import Canary
    from .context import Audit, Reader

Result = Finding | Checked | NotChecked | Item | Table


@dataclass(frozen=True, slots=True)
class Component:
    """A part of a stack that can share a process with others, with the step that exercises it."""

    name: str
    """Short, and stable across versions and machines, since it goes into keys: "pocl", "triton"."""
    label: str
    """For people: "PoCL 7.1"."""
    step: Step
    files: tuple[str, ...]
    """The libraries that it opens, and its manifest. The first is its main library."""
    folder: Folder | None = None
    """The manifests that select it alone. Folders with the same variable merge when components meet."""
    variables: tuple[tuple[str, str | None], ...] = ()
    """What else selects it alone. None unsets."""
    gpu: bool = False
    site: bool = False
    patience: float = 1.0
    surveyed_by: str | None = None
    """The probe that tries it beside others of its own kind, and reports on those conflicts itself."""
    start: Step | None = None
    """A step that only starts it. With this one it meets the others if its own `step` fails."""
    works_in: Canary | None = None
    """A canary of its own probe in which it does its `step`. If that passes, alone it need only `start`."""


@dataclass(frozen=True, slots=True)
class Plugin:
    """A driver or layer that a manifest brings into a process, and that `run --bisect` can leave out."""

    manifest: str
    library: str
    """The real path."""
    off: Change
    folder: Folder | None = None
    """The private folder that stands for all the manifests, where `off` has to act on one."""


@dataclass(frozen=True, slots=True)
class Probe:
    """One subject. Register it in the entry-point group `envaudit.probes`, under its name."""

    name: str
    summary: str
    examine: Callable[[Audit], Iterable[Result]]
    """Yields what it found, what it checked, what it could not check, and its inventory."""
    pages: Path
    """A folder with one `<rule id>.md` for each rule, which `envaudit explain` shows."""
    components: Callable[[Audit, Target], Iterable[Component]] | None = None
    general: bool = False
    """It sees faults of every subject. Where another probe reports the same one, that wording is kept."""
    plugins: Callable[[Audit, Target], Iterable[Plugin]] | None = None
    gather: Callable[[Reader, Target], object] | None = None
    """Reads the facts of one target, which `examine` gets from `audit.facts(gather, target)`.
    Probes take turns at it, since threads that read side by side only slow each other down."""
    any_failure: bool = False
    """`run` also asks it about a command that failed with no crash and no word from the loader."""
    libraries: tuple[str, ...] = ()
    """Shell patterns. With these or `signals`, `run` asks the probe only about a process that had loaded
    such a library, or died of such a signal."""
    signals: tuple[str, ...] = ()
    symptoms: bool = False
    """It runs workloads, and so finds failures without knowing their causes. Where another probe's finding
    blames the same files or package, the failure becomes a part of that finding and confirms it."""
    early: bool = False
    """Its canaries are long or use a GPU, and its `gather` is quick, so it reads its files first."""
