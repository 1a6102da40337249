"""Calls with 32-bit integers: straight into a BLAS to measure it, and as a consumer makes them."""

from __future__ import annotations

import os

from envaudit import Audit, Canary, Scenario, Step, Trial
from envaudit.toolkit import ElfFile, Linker, Loaded, Process, exports_any, side_by_side, standin

from .facts import CALLABLE, Capture, Facts

# Larger files are frameworks with a BLAS linked in, which take seconds to load.
_LARGEST_MEASURED = 128 << 20


def measure_widths(audit: Audit, facts: Facts) -> dict[str, int]:
    """32 or 64, by real path, for each BLAS that could be called."""
    inventory = facts.inventory

    def measure(elf: ElfFile) -> int | None:
        unused = inventory.target.kind == "folder" and inventory.users(elf.path) == [elf.path]
        if unused or elf.kind == "program" or elf.size > _LARGEST_MEASURED or audit.lab.closed_because:
            return None
        if (held := inventory.loaded(elf.path)) is None:
            return None
        canary = _alone(audit.linker, *held, f"the integers of {os.path.basename(elf.path)}", measure=True)
        return next(iter(audit.lab.run(canary).facts.get("blas.bits", {}).values()), None)

    widths = zip(facts.libraries, side_by_side(measure, facts.libraries), strict=True)
    return {elf.path: width for elf, width in widths if width}


def trial(linker: Linker, capture: Capture, *, zeros: bool = False) -> Trial:
    """The consumer's call, with other data in the four bytes after each integer, or with `zeros` there."""
    symbol = capture.callable
    label = f"{symbol} with {'zeros' if zeros else 'other data'} after the integer"

    def build(scenario: Scenario) -> Canary | None:
        process = linker.reload(capture.process, scenario)
        consumer = process and process.find(capture.consumer.path)
        if not symbol or not process or not consumer:
            return None
        # The consumer looks in the global scope, and then in the group with which it was opened.
        group = {"library": consumer.batch.group[0].opened_as} if consumer.batch.open else {}
        step = Step("blas", {"routes": [{"symbol": symbol, **group}], "after": 0 if zeros else -1})
        providers = [obj for obj in process.objects if exports_any(obj.elf, CALLABLE)]
        return Canary(standin.holding(linker, process, providers, [consumer]), (step,), label)

    return Trial(capture.process.scenario, build)


def controls(linker: Linker, capture: Capture) -> list[Canary]:
    """The trial's call with zeros, which suit either width, and its very data in the LP64 library."""
    found = [trial(linker, capture, zeros=True).canary]
    if narrow := capture.narrow and capture.process.find(capture.narrow):
        label = f"other data, {os.path.basename(narrow.path)} alone"
        found.append(_alone(linker, capture.process, narrow, label))
    return list(filter(None, found))


def _alone(linker: Linker, process: Process, library: Loaded, label: str, *, measure: bool = False) -> Canary:
    symbol = next(filter(library.elf.defines, CALLABLE))
    route = {"symbol": symbol, "library": library.opened_as, "direct": True}
    step = Step("blas", {"routes": [route], "measure": measure})
    return Canary(standin.alone(linker, process, library), (step,), label)
