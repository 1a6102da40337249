"""Two OpenMP runtimes in one process."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.audit.inventory import Inventory, inventory_of
from envaudit.audit.names import stable
from envaudit.audit.probe import Component, Result
from envaudit.audit.target import Target
from envaudit.canary.spec import Canary
from envaudit.elf import ElfFile
from envaudit.report.records import Checked, Item, NotChecked, Step
from envaudit.report.words import counted

from .cases import Case, in_target
from .judge import MASK, RANKS, judged, subject_of
from .uses import GNU_FORK, KMP_FORK, is_bare, is_exclusive

NAME = "openmp"


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        files = inventory_of(audit, target)
        yield from files.gaps(NAME)
        if files.is_blind:
            continue
        runtimes = {elf.path: elf for elf in files.exporting(GNU_FORK, KMP_FORK) if elf.kind == "library"}
        if target.kind != "folder":
            for path, elf in runtimes.items():
                yield Item(NAME, "library", elf.soname or os.path.basename(path), target.name, path)
        cases: dict[tuple[str, str], Case] = {}
        for case in sorted(in_target(files, runtimes), key=lambda case: RANKS.index(case.severity)):
            cases.setdefault((case.rule, subject_of(case)), case)
        for case in cases.values():
            yield judged(audit, target, case, runtimes)
        yield from _coverage(audit, files, [] if cases else list(runtimes.values()), len(runtimes))


def components(audit: Audit, target: Target) -> Iterator[Component]:
    """One runtime of an environment. Whether they agree with one another is this probe's own question."""
    found = inventory_of(audit, target).exporting(GNU_FORK) if target.kind == "python" else []
    for elf in sorted(filter(is_bare, found), key=lambda elf: (not is_exclusive(elf), elf.path))[:1]:
        yield Component(NAME, f"OpenMP ({stable(elf.path)})", _in_each([elf]), (elf.path,))


def _in_each(runtimes: Sequence[ElfFile]) -> Step:
    routes = ({"symbol": GNU_FORK, "library": elf.path, "direct": True} for elf in runtimes)
    return Step("openmp", {"regions": [{"fork": route} for route in routes]})


def _coverage(audit: Audit, files: Inventory, peaceful: list[ElfFile], count: int) -> Iterator[Result]:
    """Copies of libgomp get on with each other, and with one other runtime. That is tried too."""
    target = files.target
    summary = counted(count, "OpenMP runtime") if count else "no OpenMP runtime"
    bare = [elf for elf in peaceful if is_bare(elf) and elf.defines(GNU_FORK)]
    bare = [elf for elf in bare if not is_exclusive(elf)] + [elf for elf in bare if is_exclusive(elf)][:1]
    if len(bare) > 1 and target.kind != "folder" and not audit.lab.closed_because:
        scenario = standin.bare(target.scenario)
        outcome = audit.lab.run(Canary(scenario, (_in_each(bare),), f"{len(bare)} OpenMP runtimes together"))
        if not outcome.passed:
            yield NotChecked(NAME, f"{summary} together: {outcome.detail}", target.name, outcome.gap)
        summary += ", which run parallel regions side by side" * outcome.passed
    if (value := target.scenario.env.get(MASK)) is not None:
        summary += f"; {MASK}={value} is set, which hides a second runtime"
    yield Checked(NAME, summary, target.name)
