"""Two OpenMP runtimes in one process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from envaudit import Audit, Checked, Component, Finding, Item, NotChecked, Probe, Target
from envaudit.toolkit import Result, counted, stable

from . import canaries, remedies, rules
from .facts import MASK, Clash, Facts, gather


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        facts = audit.facts(gather, target)
        yield from facts.gaps
        for clash in facts.clashes:
            yield _settled(audit, target, clash)
        if not facts.is_blind:
            yield from _coverage(audit, target, facts)


def components(audit: Audit, target: Target) -> Iterator[Component]:
    """One runtime of an environment. Whether they agree with one another is this probe's own question."""
    for elf in audit.facts(gather, target).compatible[-1:] if target.kind == "python" else ():
        yield Component("openmp", f"OpenMP ({stable(elf.path)})", canaries.region_in_each([elf]), (elf.path,))


def _settled(audit: Audit, target: Target, clash: Clash) -> Finding:
    linker, lab = audit.linker, audit.lab
    trial = canaries.trial(linker, clash)
    found = audit.settle(
        rules.suspicion(target, clash, remedies.for_clash(linker, clash)),
        trial,
        providers=[obj.path for use in clash.uses for obj in use.providers],
        controls=[canaries.alone(linker, clash.process, use.runtime) for use in clash.uses],
    )
    first_use = canaries.regions(linker, clash.process, clash.uses[:1])
    if found.verdict == "confirmed" and clash.may_start_itself and lab.run(first_use).failed:
        found = rules.strikes_by_itself(found)
    if clash.is_duplicate and (value := clash.process.scenario.env.get(MASK)) is not None:
        masked = canaries.regions(linker, clash.process, clash.uses, mask=value)
        found = rules.with_mask(found, value, lab.run(masked))
    return rules.concluded(found, clash)


def _coverage(audit: Audit, target: Target, facts: Facts) -> Iterator[Result]:
    count = len(facts.runtimes)
    summary = counted(count, "OpenMP runtime") if count else "no OpenMP runtime"
    if target.kind != "folder":
        for elf in facts.runtimes:
            yield Item("openmp", "library", elf.soname or os.path.basename(elf.path), target.name, elf.path)
        if len(facts.compatible) > 1 and not facts.clashes and not audit.lab.closed_because:
            outcome = audit.lab.run(canaries.together(target, facts.compatible))
            if outcome.passed:
                summary += ", which run parallel regions side by side"
            else:
                yield NotChecked("openmp", f"{summary} together: {outcome.detail}", target.name, outcome.gap)
    if (value := target.scenario.env.get(MASK)) is not None:
        summary += f"; {MASK}={value} is set, which hides a second runtime"
    yield Checked("openmp", summary, target.name, relevant=bool(count))


PROBE = Probe(
    "openmp",
    "Two OpenMP runtimes in one process",
    examine,
    Path(__file__).with_name("pages"),
    components,
    gather=gather,
    libraries=("libgomp*", "libomp*", "libiomp*"),
)
