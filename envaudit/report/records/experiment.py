"""What was run in a child process, and how it ended."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import field
from typing import Any, Literal

from ...lazy import dataclass

OutcomeKind = Literal["passed", "wrong-value", "error", "exit", "signal", "timeout", "unavailable"]
Role = Literal["trial", "control", "remedy"]


@dataclass(frozen=True, slots=True)
class Open:
    """One `dlopen` call. The defaults are `RTLD_NOW | RTLD_LOCAL`."""

    name: str
    lazy: bool = False
    global_scope: bool = False
    deepbind: bool = False
    by: str | None = None
    """The loaded file that makes the call, whose RPATH and RUNPATH apply. None is the executable."""


@dataclass(frozen=True, slots=True)
class FolderFile:
    name: str
    content: str
    source: str | None = None
    """The manifest on the machine that this file stands for."""


@dataclass(frozen=True, slots=True)
class Folder:
    """A private folder of manifests, which a process finds through an environment variable."""

    variable: str
    files: tuple[FolderFile, ...]
    """In load order."""
    as_list: bool = False
    """The variable lists the files with colons. Otherwise it names the folder, with a final slash, and
    the contents are dealt out to the names so that `readdir` yields them in this order."""


@dataclass(frozen=True, slots=True)
class Step:
    """One piece of work in a canary process: a driver, and the JSON arguments for its `run`."""

    driver: str
    """A module of `envaudit.kernels`, or the absolute path of a driver file."""
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.driver, json.dumps(self.arguments, sort_keys=True)))


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that it takes to run a canary again."""

    interpreter: str
    variables: Mapping[str, str] = field(default_factory=dict)
    """Only those that affect loading or the GPU stack."""
    folders: tuple[Folder, ...] = ()
    opens: tuple[Open, ...] = ()
    steps: tuple[Step, ...] = ()
    site: bool = False
    """The interpreter may import its packages."""
    cwd: str = "/"
    patience: float = 1.0
    """A multiple of the time limit."""
    expects: tuple[str, ...] = ()
    """The devices that it failed by losing."""
    libpython: str | None = None
    """The library with which an interpreter at a fixed address starts again as a position-independent one."""
    caches: Mapping[str, int] = field(default_factory=dict)
    """The user's compile caches of which it had a copy, each with the number of entries in that."""


@dataclass(frozen=True, slots=True)
class Frame:
    library: str | None
    """The real path of the mapped file; None for code that has no file."""
    symbol: str | None = None
    """Demangled."""
    offset: int = 0
    """From the symbol's start, or the address within the library if there is no symbol."""
    guess: bool = False
    """Found by scanning the stack, not by unwinding it."""
    location: str | None = None
    """`file:line`, where the library has debug information."""
    package: str | None = None


@dataclass(frozen=True, slots=True)
class Crash:
    signal: str
    si_code: int | None = None
    code_name: str | None = None
    """Such as `SEGV_MAPERR` or `FPE_FLTINV`."""
    address: str | None = None
    """The fault address, in hexadecimal."""
    frames: tuple[Frame, ...] = ()
    """Innermost first. Empty where the process could not be inspected."""
    instruction: str = ""
    """For SIGILL on x86-64: the code at the fault address, in hexadecimal."""


@dataclass(frozen=True, slots=True)
class Experiment:
    label: str
    role: Role
    outcome: OutcomeKind
    """How it ended.

    passed: the work was done, the values were right, and the process exited cleanly.
    wrong-value: a result was wrong, or a device was missing.
    error: a library returned an error, or would not load.
    exit: something called `exit` before the work was done, even with status 0.
    signal: it crashed.
    timeout: it hung, or printed more than 256 MiB.
    unavailable: it could not be tried, which is neither a pass nor a failure.
    """
    detail: str = ""
    """One line for people, such as "kernel ran" or "SIGSEGV in fesetenv (libopenlibm.so.3)"."""
    stage: str | None = None
    runs: int = 1
    failures: int = 0
    crash: Crash | None = None
    output: str = ""
    """The end of what a failed process printed."""
    recipe: Recipe | None = None
    intermittent: bool = False
    """It failed, and then passed in another run or never failed twice in the same way."""
