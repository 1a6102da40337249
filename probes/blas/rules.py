"""The finding for an ILP64 library that captures calls."""

from __future__ import annotations

import os
from collections.abc import Sequence

from envaudit import Evidence, Finding, Remedy, new_finding
from envaudit.toolkit import listed, stable

from .facts import Capture, Facts

_ARRIVALS = {"preload": "is preloaded", "opened": "is opened first"}


def ilp64_capture(facts: Facts, captures: Sequence[Capture], remedies: Sequence[Remedy]) -> Finding:
    """One finding for all the captures of one library. The first of them heads it."""
    first, inventory = captures[0], facts.inventory
    wide, name = first.wide, os.path.basename(first.wide.path)
    by_consumer = {capture.consumer.path: capture for capture in captures}
    by_other_package = (
        wide.role == "opened" and wide.batch is not first.consumer.batch and not inventory.single
    )
    avoidable = by_other_package or first.internal or wide.path in inventory.named
    if first.found_as:
        setting = wide.place.setting if wide.place else "its path"
        how = f"is found under the name {first.found_as}, through {setting}"
    else:
        narrow = os.path.basename(first.narrow or "")
        how = f"{_ARRIVALS.get(wide.role, 'is loaded first')}, and exports the same names as {narrow}"
    consumers = listed(map(os.path.basename, by_consumer), 1)
    return new_finding(
        "blas.ilp64-capture",
        stable(wide.elf.soname or wide.path),
        "warning" if avoidable else "error",
        "predicted" if first.callable else "suspected",
        f"{name}, a BLAS with 64-bit integers, takes the 32-bit calls of {consumers}",
        target=inventory.target,
        cause=f"{name} {how}. It reads 8 bytes for each 4-byte integer, so a call is right, silently wrong "
        "or a crash according to what lies next in memory.",
        caveat="" if first.callable else "the canary can call none of the routines that are captured",
        files=[wide.path, first.narrow, *by_consumer],
        evidence=map(_binding, by_consumer.values()),
        remedies=remedies,
    )


def _binding(capture: Capture) -> Evidence:
    consumer, wide = capture.consumer.path, capture.wide.path
    text = f"{os.path.basename(consumer)} takes {listed(capture.symbols, 3)} from {os.path.basename(wide)}"
    return Evidence("binding", text, consumer, wide, capture.symbols[0], bad=True)
