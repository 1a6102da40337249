"""The probe `fpmode`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from envaudit.audit.context import Audit
from envaudit.audit.inventory import inventory_of
from envaudit.audit.probe import Probe, Result

from . import on_load, traps


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        files = inventory_of(audit, target)
        yield from files.gaps(on_load.NAME)
        if files.is_blind:
            continue
        yield from on_load.examine(audit, files)
        yield from (
            traps.of_compilers(audit, files) if target.kind == "host" else traps.of_target(audit, files)
        )


PROBE = Probe(
    on_load.NAME,
    "Libraries that change the floating-point state, and compilers whose code raises SIGFPE",
    examine,
    Path(__file__).with_name("rules"),
    signals=("SIGFPE",),
)
