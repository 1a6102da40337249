"""A finding: what breaks, the proof, the cause and the fixes."""

from __future__ import annotations

from typing import Literal

from ...lazy import dataclass
from .experiment import Experiment
from .remedy import Remedy

Severity = Literal["error", "warning", "info"]
Verdict = Literal["confirmed", "predicted", "suspected", "cleared"]
CauseKind = Literal["files", "setting", "limit", "unknown"]
CHANGE_NOTE = "(change)"
"""The `name` of the note in which `diff` tells the change behind a finding."""


@dataclass(frozen=True, slots=True)
class Package:
    name: str
    version: str
    manager: str
    """rpm, dpkg, pacman, conda or pip."""


@dataclass(frozen=True, slots=True)
class Culprit:
    path: str
    package: Package | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    """One fact behind a finding. With a `source` it is also an edge of the load graph."""

    kind: Literal["load", "binding", "manifest", "variable", "log", "note"]
    text: str
    source: str | None = None
    """The file that asks for a library or a symbol."""
    target: str | None = None
    """The file that supplies it. None if nothing does."""
    name: str | None = None
    """The library, symbol or variable in question."""
    bad: bool = False
    """This edge is the fault."""


@dataclass(frozen=True, slots=True)
class Waiver:
    reason: str
    expires: str | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    id: str
    """The rule, such as "opencl.vendor-conflict"."""
    key: str
    """The rule and its subject. It is the same across releases, roots and home folders."""
    probe: str
    severity: Severity
    verdict: Verdict
    title: str
    """What breaks. Like every sentence of a report, its wording may change."""
    cause: str = ""
    """Why it happens, or "cause not established"."""
    caveat: str = ""
    """Why the verdict is no firmer."""
    target: str | None = None
    """The program, library or environment in which it was found. None for the host."""
    culprits: tuple[Culprit, ...] = ()
    """The files on both sides of the fault, by their real paths."""
    evidence: tuple[Evidence, ...] = ()
    experiments: tuple[Experiment, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    waiver: Waiver | None = None
    cause_kind: CauseKind = "unknown"
    """Where the cause lies: in what is installed, in a variable of the process, or in a resource limit."""
    explains: tuple[str, ...] = ()
    """The keys of the findings that were merged into this one, because they have the same cause."""
    variant: str = ""
    """Which of its rule's cases this is, such as "no-entry-point". Empty for a rule with one case."""
    other_targets: tuple[str, ...] = ()
    """The targets besides `target` in which it was found."""
    broken_file_count: int = 0
    """How many files it breaks, where those are more than `culprits` lists. Otherwise 0."""
    first_examined: tuple[str, ...] = ()
    """The broken files that no earlier hook had examined, and that may have been broken for long."""

    @property
    def is_fault(self) -> bool:
        """Whether it is an error or warning that is established and not waived."""
        return self.severity != "info" and self.verdict in ("confirmed", "predicted") and not self.waiver
