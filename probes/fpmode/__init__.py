"""Libraries that change the floating-point state, and correct code that raises SIGFPE once traps are on."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from envaudit import Audit, Checked, Item, NotChecked, Probe
from envaudit.toolkit import Result, counted, family, listed, side_by_side

from . import canaries, remedies, rules
from .facts import MACHINES, Enabler, Facts, gather


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        facts = audit.facts(gather, target)
        yield from facts.inventory.gaps("fpmode")
        if facts.inventory.is_blind:
            continue
        yield from _state_on_load(audit, facts)
        if target.kind == "host":
            yield from _compilers(audit, facts)
        for enabler in facts.enablers:
            if enabler.built_by_clang:
                tests = canaries.try_compilers(audit.lab, facts.compilers)
                yield from rules.spurious_sigfpe(target, enabler, tests, audit.lab.closed_because)
            yield from _traps_on_load(audit, facts, enabler)


def _state_on_load(audit: Audit, facts: Facts) -> Iterator[Result]:
    inventory, closed = facts.inventory, audit.lab.closed_because
    target, candidates = inventory.target, [] if closed else list(facts.worth_loading)
    batches = list(_by_package(audit, candidates).values()) if target.kind == "folder" else [candidates]
    states = canaries.States()
    side_by_side(lambda batch: states.read(audit.lab, inventory, batch), batches)
    tried = set(candidates) - states.gaps.keys()
    untried = [path for path in facts.writes if path not in tried and path not in states.changes]
    likely = [path for path in untried if any(write.certainty != "possible" for write in facts.writes[path])]
    for subject, paths in _by_package(audit, [*sorted(states.changes), *likely]).items():
        if seen := [path for path in paths if path in states.changes]:
            proof = canaries.prove_change(audit.lab, inventory, seen)
            offers = remedies.for_change(audit, inventory, seen, tried=True)
            yield rules.change_seen(facts, subject, seen, states.changes[seen[0]], proof, offers)
        else:
            offers = remedies.for_change(audit, inventory, paths, tried=False)
            yield rules.change_read(facts, subject, paths, closed or states.gaps[paths[0]], offers)
    libraries = [elf for elf in inventory.files.values() if elf.kind == "library"]
    if foreign := sorted({elf.machine for elf in libraries} - {*MACHINES, "amdgpu", "cuda"}):
        yield NotChecked(
            "fpmode", f"the initialisers of {listed(foreign)} libraries are not read", target.name
        )
    if lost := tuple(sorted(states.gaps.keys() - states.present - set(likely))):
        reason = f"the state after loading {listed(map(os.path.basename, lost), 2)}: {states.gaps[lost[0]]}"
        yield NotChecked("fpmode", reason, target.name, files=lost)
    summary = f"the initialisers of {counted(len(libraries), 'library', 'libraries')}"
    yield Checked(
        "fpmode", f"{summary}, and the state after loading {len(tried):,}" if tried else summary, target.name
    )


def _by_package(audit: Audit, paths: Sequence[str]) -> dict[str, list[str]]:
    """One build flag is one cause, however many of a package's files it went into."""
    groups: dict[str, list[str]] = {}
    for path, owner in audit.owners.of(paths).items() if paths else ():
        _, inside, below = path.rpartition("-packages/")
        unowned = below.partition("/")[0] if inside and "/" in below else family(path)
        groups.setdefault(owner.name if owner else unowned, []).append(path)
    return groups


def _compilers(audit: Audit, facts: Facts) -> Iterator[Result]:
    if facts.compilers and (reason := audit.lab.closed_because):
        labels = listed(compiler.label for compiler in facts.compilers)
        yield NotChecked("fpmode", f"traps in the code of {labels}: {reason}", kind="excluded")
    tests = canaries.try_compilers(audit.lab, facts.compilers)
    for test in tests:
        label, outcome = test.compiler.label, test.outcome
        if test.proof:
            yield rules.compiler_traps(test, test.proof)
        if test.proof or outcome.passed:
            yield Item("fpmode", "canary", f"traps with {label}", path=test.compiler.path, state=outcome.kind)
        else:
            yield NotChecked("fpmode", f"traps in the code of {label}: {outcome.detail}", kind=outcome.gap)
    if quiet := [test.compiler.label for test in tests if test.outcome.passed]:
        yield Checked("fpmode", f"no spurious trap in the code of {listed(quiet)}")


def _traps_on_load(audit: Audit, facts: Facts, enabler: Enabler) -> Iterator[Result]:
    inventory, name = facts.inventory, os.path.basename(enabler.path)
    culprits, gap = canaries.trapping_libraries(audit.lab, inventory, enabler)
    for culprit in culprits:
        trial, control = (canaries.loading_with_traps(inventory, culprit, on=on) for on in (True, False))
        offers = remedies.for_trapping_library(audit, culprit, control)
        yield rules.traps_on_load(facts, enabler, culprit, audit.lab.prove(trial, control), offers)
    if gap:
        yield NotChecked("fpmode", f"whether what {name} loads traps: {gap}", inventory.target.name)
    elif enabler.libraries:
        count = counted(len(enabler.libraries), "library", "libraries")
        yield Checked("fpmode", f"{count} of {name}, loaded with traps on", inventory.target.name)


PROBE = Probe(
    "fpmode",
    "Libraries that change the floating-point state, and compilers whose code raises SIGFPE",
    examine,
    Path(__file__).with_name("pages"),
    gather=gather,
    signals=("SIGFPE",),
)
