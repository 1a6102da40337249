"""What the runner is given, and what it gives back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

from ..lazy import dataclass
from ..report.records import Crash, Frame, GapKind, OutcomeKind, Recipe, Step
from ..scenario import Scenario

AT_EXIT = "exit"
"""The stage at which a canary fails that had done its work."""
LOST_DEVICE = "count devices"
"""The stage at which a canary fails that passed without a device it `expects`."""
# A crash is named after the first frame outside these, since they only carry out an abort or a copy.
_MESSENGERS = ("libc.so", "libc-2.", "libpthread", "ld-linux", "ld64.so", "libgcc_s.", "libstdc++.")


@dataclass(frozen=True, slots=True)
class Canary:
    """A fresh process that makes the scenario's opens and then carries out the steps, in order.

    The scenario's executable is a Python interpreter, or None for a plain one of the runner's choice. It may
    also be the real path of a Julia, whose steps name the drivers in `kernels/julia`.
    """

    scenario: Scenario
    steps: tuple[Step, ...] = ()
    label: str = field(default="", compare=False)
    gpu: bool = False
    """It may touch a GPU: it runs alone, after a note on disk, and never under `--no-gpu`."""
    watch_bindings: bool = False
    """Record what the real loader binds, in `Outcome.bindings`."""
    site: bool = False
    """Let the interpreter find its packages (site-packages, `PYTHONPATH`), for steps that import them."""
    patience: float = 1.0
    """A multiple of the time limit, for steps that are known to be slow."""
    expects: tuple[str, ...] = field(default=(), compare=False)
    """Devices that worked in another run. A pass without one of them is a wrong value."""
    prepares: bool = False
    """With `gpu`: it starts before its turn, and touches no GPU until a driver calls `reply.await_gpu`."""

    def on(self, scenario: Scenario, label: str) -> Canary:
        """The same work in another scenario."""
        return replace(self, scenario=scenario, label=label)


@dataclass(frozen=True, slots=True)
class SeenBinding:
    """A binding that the real loader made. Both files are real paths."""

    consumer: str
    symbol: str
    provider: str


@dataclass(frozen=True, slots=True)
class Outcome:
    kind: OutcomeKind
    detail: str = ""
    """One line for people: what worked, what went wrong, or why it was unavailable."""
    stages: tuple[str, ...] = ()
    """Every stage that was begun, in order."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What the drivers reported, up to the moment the process ended."""
    code: int | None = None
    """The driver's error code, or the status of an early exit."""
    crash: Crash | None = None
    mapped: frozenset[str] = frozenset()
    """The real paths of the files that the process had mapped at any stage."""
    bindings: tuple[SeenBinding, ...] = ()
    output: str = ""
    """The end of its standard output and error."""
    seconds: float = 0.0
    recipe: Recipe | None = None
    gap: GapKind = "partial"
    """For an unavailable outcome, the kind of gap that it leaves in the report."""
    blind_spot: str = ""
    """Why a pass does not speak for ordinary programs, whose place the canary's interpreter takes."""
    hung_in: tuple[Frame, ...] = ()
    """After a timeout, the stack of the main thread."""

    @classmethod
    def blocked(cls, reason: str) -> Outcome:
        """The outcome of a canary that should have run, and was kept from it."""
        return cls("unavailable", reason, gap="blocked")

    @property
    def passed(self) -> bool:
        return self.kind == "passed"

    @property
    def failed(self) -> bool:
        return self.kind not in ("passed", "unavailable")

    @property
    def stage(self) -> str | None:
        return self.stages[-1] if self.stages else None

    @property
    def devices(self) -> tuple[str, ...]:
        """The names of the devices on which the work succeeded."""
        return tuple(dict.fromkeys(device["name"] for device in self.facts.get("devices", ())))

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(d["name"] for d in self.facts.get("devices", ()) if d["gpu"]))

    @property
    def manner(self) -> tuple[object, ...]:
        """Equal for two runs that ended in the same way, at the same stage."""
        return self.kind, self.stage, self.code, self.crash.signal if self.crash else None

    def fails_like(self, other: Outcome) -> bool:
        return self.failed and self.manner == other.manner

    def got_as_far_as(self, failure: Outcome) -> bool:
        """Whether it did the work in which the other failed. Finding no device before that is no cure."""
        begun = [stage for stage in failure.stages if stage not in (AT_EXIT, LOST_DEVICE)]
        # The name of a stage may hold the path of a copy that has since been replaced.
        return not begun or begun[-1] in self.stages or len(self.stages) >= len(begun)


def telling_frame(crash: Crash) -> Frame | None:
    """The frame that a crash is named after."""
    for frame in crash.frames:
        if not os.path.basename(frame.library or "").startswith(_MESSENGERS):
            return frame
    return crash.frames[0] if crash.frames else None


def flags_for(site: bool) -> list[str]:
    """Unless it has to import its packages, Python heeds no `PYTHON*` variable and no `.pth` file."""
    return ["-B"] if site else ["-B", "-I", "-S"]
