"""A BLAS with 64-bit integers (ILP64) that takes the calls of code with 32-bit ones (LP64)."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from envaudit import Audit, Checked, Item, Probe
from envaudit.toolkit import Result, counted

from . import canaries, remedies, rules
from .facts import Facts, Widths, captures_in_target, gather


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        facts = audit.facts(gather, target)
        yield from facts.inventory.gaps("blas")
        if facts.inventory.is_blind:
            continue
        widths = Widths(target.scenario.env, canaries.measure_widths(audit, facts))
        for captures in captures_in_target(facts, widths):
            first = captures[0]
            offers = remedies.for_capture(audit.linker, first, widths)
            yield audit.settle(
                rules.ilp64_capture(facts, captures, offers),
                canaries.trial(audit.linker, first),
                providers=[first.wide.path],
                controls=canaries.controls(audit.linker, first),
            )
        yield from _coverage(facts, widths)


def _coverage(facts: Facts, widths: Widths) -> Iterator[Result]:
    target, libraries = facts.inventory.target, facts.libraries
    for elf in libraries if target.kind != "folder" else ():
        name = elf.soname or os.path.basename(elf.path)
        yield Item("blas", "library", name, target.name, elf.path, state=f"{widths.of(elf)}-bit integers")
    wide = sum(widths.of(elf) == 64 for elf in libraries)
    count = counted(len(libraries), "BLAS library", "BLAS libraries")
    summary = f"{count} with plain names, {wide} of them ILP64" if libraries else "no BLAS with plain names"
    yield Checked("blas", summary, target.name, relevant=bool(libraries))


PROBE = Probe(
    "blas",
    "A BLAS with 64-bit integers that captures 32-bit calls",
    examine,
    Path(__file__).with_name("pages"),
    gather=gather,
    libraries=("lib*blas*", "libmkl*", "libblis*", "liblapack*"),
)
