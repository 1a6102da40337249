"""The report as a whole, with the parts that each command adds to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from ...lazy import dataclass
from .experiment import Crash
from .finding import Culprit, Finding, Package, Waiver
from .fix import Fix

# What a scan saw, apart from faults: the parts of the stack, and tables of results.


ItemKind = Literal["library", "driver", "device", "canary"]


@dataclass(frozen=True, slots=True)
class Item:
    """One part of the stack. Its probe, kind, name and target identify it from one scan to the next."""

    probe: str
    kind: ItemKind
    name: str
    """A SONAME, a vendor, a kernel module, a device or a canary's label."""
    target: str | None = None
    path: str | None = None
    """The real path of the copy that wins."""
    version: str | None = None
    build_id: str | None = None
    package: Package | None = None
    state: str = ""
    """A canary's outcome, or a few words such as "no device"."""
    losers: tuple[str, ...] = ()
    """The other copies, which are installed but not loaded."""
    undefined: tuple[str, ...] = ()
    """Symbols that nothing it loads defines, which its host program may supply. Its name is then its path."""
    glibc: str | None = None
    """For a library that the machine puts into containers: the oldest glibc that can load it."""


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    mark: Literal["good", "bad", "none"] = "none"
    code: bool = False
    """It is there to be copied, and so is never wrapped."""


@dataclass(frozen=True, slots=True)
class Table:
    """Results that read best as a grid, such as the coexistence matrix. Every format can draw one."""

    id: str
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    note: str = ""


# What `envaudit run` saw of the user's own command.


@dataclass(frozen=True, slots=True)
class Setting:
    """One part of the environment that a rerun can do without."""

    kind: Literal["variable", "entry", "manifest", "cache"]
    subject: str
    """The variable, or the path of the manifest or of the cache's entry. Empty for a whole cache."""
    value: str = ""
    """The variable's value if reports record it, the entry of a list, or the cache's name."""


@dataclass(frozen=True, slots=True)
class Bisection:
    result: Literal["found", "not-environment", "unsettled"]
    """With not-environment, it fails in the same way without all the settings that were tried. With
    unsettled, the reruns could not decide, as when the failure comes and goes."""
    summary: str
    causes: tuple[Setting, ...] = ()
    """It fails with these, and not once any one of them is taken away."""
    candidates: int = 0
    runs: int = 0


@dataclass(frozen=True, slots=True)
class FailedLoad:
    """A library that a process tried to open with `dlopen`, and could not."""

    program: str
    library: str
    error: str
    """The loader's own message."""
    mattered: bool = False
    """False for a look at an optional library, after which the process went on unharmed."""


@dataclass(frozen=True, slots=True)
class CommandRun:
    argv: tuple[str, ...]
    status: int
    """As a shell gives it: 128+n for a signal."""
    summary: str
    """How it ended, in words that follow "The command"."""
    program: str | None = None
    """The program that failed, which may be a child of the command."""
    crash: Crash | None = None
    meaning: str = ""
    """What the fault is, in words, such as the kind of floating-point exception."""
    loader_error: str = ""
    """The dynamic loader's message with which the process ended."""
    libraries: tuple[Culprit, ...] = ()
    """What the failed program had loaded when it ended."""
    conclusion: str = ""
    """The cause, in words."""
    explained_by: tuple[str, ...] = ()
    """The keys of the findings that explain the failure."""
    bisection: Bisection | None = None
    certain: bool = False
    """The first of those findings is the cause beyond doubt, and not just the probable one."""
    failed_loads: tuple[FailedLoad, ...] = ()
    suspects: tuple[Setting, ...] = ()
    """With no cause found: the settings that could be one, which `--bisect` would try."""
    options: tuple[str, ...] = ()
    """The options with which `envaudit fix --run` comes to the same findings."""


# What `envaudit triage` made of a log.


@dataclass(frozen=True, slots=True)
class Suspicion:
    key: str
    """Of its finding."""
    match: Literal["specific", "general", "hint"]
    """How closely the lines that matched point to this cause."""
    scan: str
    """The command that settles it."""
    verified: Literal["not-run", "faults", "no-fault", "not-checked"] = "not-run"
    """What that scan gave on this machine, under `--verify`."""
    faults: tuple[str, ...] = ()
    """The keys of the faults that it found."""


@dataclass(frozen=True, slots=True)
class Triage:
    log: str
    suspicions: tuple[Suspicion, ...] = ()
    """The likeliest first. Empty for no known cause."""


# What `envaudit diff` and `envaudit report` make of several reports.

DifferenceKind = Literal[
    "winner", "version", "state", "vanished", "appeared", "variable", "system", "finding"
]


@dataclass(frozen=True, slots=True)
class PackageChange:
    name: str
    manager: str
    old: str | None = None
    """None for a package that was installed."""
    new: str | None = None
    """None for one that was removed."""


NoUndo = Literal["release-upgrade", "unavailable", "no-tool"]


@dataclass(frozen=True, slots=True)
class Transaction:
    tool: str
    """dnf, dnf5, apt, pacman, rpm-ostree or bootc."""
    id: str
    """dnf's number, or the deployment. apt and pacman have none, so theirs is the time in their logs."""
    started: str
    """ISO 8601, in UTC."""
    command: str = ""
    packages: tuple[PackageChange, ...] = ()
    undo: str = ""
    """The shell command that takes it back. Empty where none can."""
    no_undo: NoUndo | None = None
    """Why it cannot be taken back.

    release-upgrade: it moved the system to another release.
    unavailable: an old version is neither in the repository lists nor in the cache.
    no-tool: it is in dnf 4's history, and only dnf5 is installed.
    """


@dataclass(frozen=True, slots=True)
class Difference:
    kind: DifferenceKind
    subject: str
    """A finding's key, a variable, or the name of an item of the inventory."""
    old: str | None = None
    """None where it was absent."""
    new: str | None = None
    target: str | None = None
    packages: tuple[PackageChange, ...] = ()
    """The changes behind it."""
    transactions: tuple[str, ...] = ()
    """Their ids."""
    item_kind: ItemKind | None = None
    """Of an item that vanished or appeared. A library does so when it is loaded on only one side."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """The report's own findings are the new ones."""

    since: str
    """When the old report was made."""
    resolved: tuple[Finding, ...] = ()
    persisting: tuple[Finding, ...] = ()
    only_old: tuple[Finding, ...] = ()
    """The new scan did not check for these, so they are not called resolved."""
    only_new: tuple[Finding, ...] = ()
    """The old scan did not check for these, so they are not called new."""
    differences: tuple[Difference, ...] = ()
    transactions: tuple[Transaction, ...] = ()
    """All between the two reports, the oldest first."""


@dataclass(frozen=True, slots=True)
class HostGroup:
    hosts: tuple[str, ...]
    findings: tuple[str, ...] = ()
    """Their keys."""
    summary: str = ""
    differences: tuple[Difference, ...] = ()
    """From the largest group, which is their `old`."""


@dataclass(frozen=True, slots=True)
class FailedHost:
    host: str
    """The name of its file, without the suffix."""
    file: str
    reason: str


@dataclass(frozen=True, slots=True)
class Fleet:
    groups: tuple[HostGroup, ...] = ()
    """The largest first."""
    failed: tuple[FailedHost, ...] = ()


# What every report holds.

SCHEMA_VERSION = 1
GapKind = Literal["blocked", "partial", "no-hardware", "excluded"]


@dataclass(frozen=True, slots=True)
class Checked:
    probe: str
    summary: str
    target: str | None = None
    relevant: bool = True
    """False where the probe looked, and the target holds nothing of its subject."""
    implied: bool = False
    """The probe did not say so itself: the scan lists it, so that no probe is missing for a target."""
    subject: str = ""
    """What the summary begins with, such as "PyTorch 2.11.0", where that has a line of its own."""


GAP_KEY = "not-checked."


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
    subject: str = ""
    """What a waiver calls it, where no files are known: a name without a version."""
    waiver: Waiver | None = None
    """A gap that is waived does not affect the exit status."""

    @property
    def keys(self) -> tuple[str, ...]:
        """One for each file, or else one in all. The gap is waived when each of them is."""
        names = [path.rpartition("/")[2].partition(".so")[0] for path in self.files]
        subjects = names or [self.subject or self.target or "host"]
        return tuple(dict.fromkeys(f"{GAP_KEY}{self.probe}:{subject}" for subject in subjects))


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
    image_tool: str = ""
    """On an image-based system, the program that changes it: rpm-ostree or bootc."""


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
    pending: bool = False
    """Only from `check`: it took the upgrade that the package manager has downloaded."""
    remove: tuple[str, ...] = ()
    """Only from `check`: the installed packages that it took away."""
    host: str | None = None
    """The saved report of the machine against which a container was judged."""
    against: tuple[str, ...] = ()
    """Only from `check`: the older build that it took as installed."""
    unit: str | None = None
    jupyter: str | None = None
    """These two are as the options of those names gave them."""


@dataclass(frozen=True, slots=True)
class Report:
    schema_version: int = SCHEMA_VERSION
    findings: tuple[Finding, ...] = ()
    """The most serious first."""
    not_checked: tuple[NotChecked, ...] = ()
    checked: tuple[Checked, ...] = ()
    failures: tuple[ProbeFailure, ...] = ()
    notes: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    inventory: tuple[Item, ...] = ()
    """The libraries, drivers, devices and canary results that the scan saw."""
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
    """Only from `envaudit triage`."""
    comparison: Comparison | None = None
    """Only from `envaudit diff`."""
    fleet: Fleet | None = None
    """Only from `envaudit report`, for several reports."""
    fix: Fix | None = None
    """Only from `envaudit fix` and `envaudit undo`."""

    @property
    def stated(self) -> list[Checked]:
        """What the probes themselves said that they checked. Nothing else can make a pass."""
        return [done for done in self.checked if not done.implied]
