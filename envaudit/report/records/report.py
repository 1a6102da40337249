"""The report as a whole."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .command import CommandRun
from .finding import Finding
from .fix import Fix
from .history import Comparison, Fleet
from .inventory import Item, Table
from .triage import Triage

SCHEMA_VERSION = 1
GapKind = Literal["blocked", "partial", "no-hardware", "excluded"]


@dataclass(frozen=True, slots=True)
class Checked:
    probe: str
    summary: str
    target: str | None = None


@dataclass(frozen=True, slots=True)
class NotChecked:
    probe: str
    reason: str
    target: str | None = None
    kind: GapKind = "partial"
    """Why there is a gap.

    blocked: a named target or an installed driver could not be tried, which gives status 2.
    partial: a part is beyond envaudit's reach, or is not installed.
    no-hardware: the machine lacks the device.
    excluded: the user's options leave it out.
    """
    files: tuple[str, ...] = ()
    """The files and folders that were not examined, where they are known."""


@dataclass(frozen=True, slots=True)
class ProbeFailure:
    """A probe raised. That is a defect of the probe, not of the machine."""

    probe: str
    message: str
    traceback: str = ""


@dataclass(frozen=True, slots=True)
class Host:
    name: str = ""
    distribution: str = ""
    kernel: str = ""
    architecture: str = ""
    user: str = ""
    home: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Only those that affect loading or the GPU stack."""


@dataclass(frozen=True, slots=True)
class Scope:
    """What a scan was asked to look at."""

    targets: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    root: str = "/"
    pid: int | None = None
    all: bool = False
    static: bool = False
    no_gpu: bool = False
    thorough: bool = False
    execute: bool = False
    with_host: bool = True
    """The host's own stacks were a target, as they are when none is named."""
    first_look: tuple[str, ...] = ()
    """Only from the hooks: the keys of findings in files that none of their earlier scans had examined."""


@dataclass(frozen=True, slots=True)
class Report:
    schema_version: int = SCHEMA_VERSION
    findings: tuple[Finding, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()
    checked: tuple[Checked, ...] = ()
    failures: tuple[ProbeFailure, ...] = ()
    notes: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    inventory: tuple[Item, ...] = ()
    command: str = "scan"
    version: str = ""
    """Of envaudit."""
    created: str = ""
    """ISO 8601, in UTC."""
    seconds: float = 0.0
    host: Host = field(default_factory=Host)
    scope: Scope = field(default_factory=Scope)
    run: CommandRun | None = None
    """Only from `envaudit run`."""
    triage: Triage | None = None
    comparison: Comparison | None = None
    """Only from `envaudit diff`."""
    fleet: Fleet | None = None
    """Only from `envaudit report`, for several reports."""
    fix: Fix | None = None
