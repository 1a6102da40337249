"""Canaries that start parallel regions by the same ways as the target's libraries."""

from __future__ import annotations

import os
from collections.abc import Sequence

from envaudit import Canary, Scenario, Step, Target, Trial
from envaudit.toolkit import ElfFile, Linker, Loaded, Process, standin

from .facts import (
    GNU_FORK,
    MASK,
    THREAD_NUMBER,
    Clash,
    Use,
    direct_use,
    remaining_clash,
    runtimes_in,
    uses_in,
)

_MOST_REGIONS = 8


def trial(linker: Linker, clash: Clash) -> Trial:
    """The regions that clash. After a change they are those that still do, or else any of the process's."""

    def build(scenario: Scenario) -> Canary | None:
        if scenario == clash.process.scenario:
            return regions(linker, clash.process, clash.uses)
        if (process := linker.reload(clash.process, scenario)) is None:
            return None
        remaining = remaining_clash(clash, process)
        uses = remaining.uses if remaining else uses_in(process)[:_MOST_REGIONS]
        return regions(linker, process, uses) if uses else None

    return Trial(clash.process.scenario, build)


def regions(linker: Linker, process: Process, uses: Sequence[Use], mask: str | None = None) -> Canary:
    """A region for each use, with KMP_DUPLICATE_LIB_OK unset or at the value `mask`."""
    consumers = [use.consumer for use in uses if use.consumer]
    scenario = standin.holding(linker, process, runtimes_in(process), consumers)
    label = ", then ".join(os.path.basename((use.consumer or use.runtime).path) for use in uses)
    # Bound at once, so that each slot holds its function and no stub.
    return Canary(scenario.setting(LD_BIND_NOW="1", **{MASK: mask}), (_step(uses),), label)


def alone(linker: Linker, process: Process, runtime: Loaded) -> Canary:
    """A control: one runtime through its own handle, under the trial's variables.

    No process of the target is like it, so it is not among the canaries that a remedy has to keep working.
    """
    scenario = standin.alone(linker, process, runtime).setting(LD_BIND_NOW="1", **{MASK: None})
    label = f"{os.path.basename(runtime.path)} alone"
    return Canary(scenario, (_step([direct_use(runtime)]),), label)


def together(target: Target, runtimes: Sequence[ElfFile]) -> Canary:
    label = f"{len(runtimes)} OpenMP runtimes together"
    return Canary(standin.bare(target.scenario), (region_in_each(runtimes),), label)


def region_in_each(runtimes: Sequence[ElfFile]) -> Step:
    routes = ({"symbol": GNU_FORK, "library": elf.path, "direct": True} for elf in runtimes)
    return Step("openmp", {"regions": [{"fork": route} for route in routes]})


def _step(uses: Sequence[Use]) -> Step:
    routes = [{"fork": _route(use, use.symbol)} for use in uses]
    for use, region in zip(uses, routes, strict=True):
        if use.numbered_by:
            region["number"] = _route(use, THREAD_NUMBER)
    return Step("openmp", {"regions": routes})


def _route(use: Use, symbol: str) -> dict[str, object]:
    """The way by which the use reaches a function, in the form that kernels/bound.py takes."""
    if use.consumer is None:
        return {"symbol": symbol, "library": use.runtime.opened_as, "direct": True}
    if use.consumer.role == "program":
        return {"symbol": symbol}
    slots = use.consumer.elf.slots(symbol)
    return {"symbol": symbol, "library": use.consumer.opened_as, **({"slot": min(slots)} if slots else {})}
