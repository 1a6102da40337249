"""One thing that a scan examines."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from ..host.launch import Launch
from ..lazy import dataclass
from ..scenario import Open, Scenario


@dataclass(frozen=True, slots=True)
class Target:
    kind: Literal["host", "program", "library", "folder", "python", "process"]
    name: str | None
    """Its absolute path, "pid N", "unit NAME" or "kernel NAME", as reports show it. None for the host."""
    scenario: Scenario
    """How its process starts. The executable is the program or the interpreter; for the host, a folder and
    a library it is None, and a library is among the opens, as is what a running process has opened."""
    files: tuple[str, ...] = ()
    """The files to examine: the program or library itself, a folder's programs and libraries, the extension
    modules of a Python environment, or what a process has mapped. Empty for the host."""
    prefix: str | None = None
    """The folder of a venv or conda environment."""
    site_packages: tuple[str, ...] = ()
    pid: int | None = None
    by_hand: tuple[str, ...] = ()
    """The libraries that a Python environment's packages open through ctypes or cffi."""
    refused: Scenario | None = None
    """For a process that was watched: the opens that it made, up to one that the loader refused."""
    observed: tuple[Open, ...] = ()
    """For a process that was watched and crashed: the opens that succeeded, each with its caller."""
    command: str | None = None
    """For a process that was watched: the program that the user started, which may be a wrapper."""
    environments: tuple[str, ...] = ()
    """For a folder: the venvs, conda prefixes, Julia installs and pip's `lib/pythonX.Y` that lie in it."""
    failed_in: tuple[str, ...] | None = None
    """For a process that was watched and failed: the packages' files in its traceback or crash."""
    launch: Launch | None = field(default=None, compare=False)
    """For a service or a notebook kernel: how it is started."""

    @property
    def hosts_stacks(self) -> bool:
        """Whether it is one process, in which the machine's GPU stacks can be looked up and tried."""
        return self.kind != "folder"
