"""The probe `llvm`: which LLVMs compile 128-bit integers for GPUs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from envaudit import Audit, Cell, Checked, Component, Item, NotChecked, Probe, Table, Target
from envaudit.toolkit import GapKind, Lab, Proof, Result, inventory_of, listed, side_by_side

from . import remedies, rules
from .canaries import Results, canary, compile_all, prove
from .facts import CASES, Case, Llvm, gather, in_use


def examine(audit: Audit) -> Iterator[Result]:
    tried: dict[str, tuple[Llvm, Results]] = {}
    for target in audit.targets:
        facts = audit.facts(gather, target)
        yield from facts.gaps
        if not facts.llvms and not facts.is_blind:
            yield Checked("llvm", "no LLVM is in reach", target.name, relevant=False)
        if closed := [os.path.basename(llvm.elf.path) for llvm in facts.llvms if llvm.scenario is None]:
            yield NotChecked("llvm", f"the LLVM inside {listed(closed, 4)} has no API to call", target.name)
        with_api = [llvm for llvm in facts.llvms if llvm.scenario]
        for llvm, results in side_by_side(lambda each: (each, compile_all(audit.lab, each)), with_api):
            yield from _report(audit.lab, target, replace(llvm, version=results.version), results)
            if results.passed or results.failed:
                tried[llvm.elf.path] = llvm, results
    if tried:
        yield _table(tried)


def components(audit: Audit, target: Target) -> Iterator[Component]:
    """The LLVMs of a Python environment. Those of the host come with the drivers that load them."""
    divisions = [case for case in CASES if case.name == "division"]
    for llvm in in_use(inventory_of(audit, target)) if target.kind == "python" else ():
        if llvm.scenario and not llvm.scenario.opens:
            yield Component(
                llvm.subject, llvm.name, canary(llvm, divisions, "-64").steps[0], (llvm.elf.path,)
            )


def _report(lab: Lab, target: Target, llvm: Llvm, results: Results) -> Iterator[Result]:
    # The version is left out, since a static scan does not learn it and its report must compare equal.
    yield Item("llvm", "library", llvm.subject, target.name, llvm.elf.path)
    if results.gap:
        kind: GapKind = "excluded" if lab.closed_because else "partial"
        yield NotChecked("llvm", f"{llvm.name}: {results.gap}", target.name, kind, (llvm.elf.path,))
    elif results.failed:
        yield Checked("llvm", f"the 128-bit cases with {llvm.name}", target.name)
    else:
        yield Checked("llvm", f"{llvm.name} compiles every 128-bit case", target.name)
    if failed := list(results.failed):
        used = [case for case in failed if case.back_end in llvm.used_for]
        # One repeated defect confirms the finding. The others are repeated only where they raise an alarm.
        proof = prove(lab, llvm, results, repeated=used or failed[:1])
        cases = used or failed
        tested = [lab.try_remedy(way, canary(llvm, cases, "-around")) for way in remedies.workarounds(cases)]
        yield rules.int128_defect(target, llvm, cases, proof, tested)
    elif lab.closed_because and (cases := rules.expected_to_fail(llvm)):
        proof = Proof("suspected", f"judged by its release, and not tried: {lab.closed_because}")
        yield rules.int128_defect(target, llvm, cases, proof, remedies.workarounds(cases))


def _table(tried: Mapping[str, tuple[Llvm, Results]]) -> Table:
    names, rows = [llvm.name for llvm, _ in tried.values()], []
    for path, (llvm, results) in tried.items():
        name = llvm.name if names.count(llvm.name) == 1 else path
        rows.append((Cell(name), Cell(results.version or ""), *(_cell(results, case) for case in CASES)))
    columns = ("", "Version", *(f"{case.back_end} {case.column}" for case in CASES))
    note = '"ok": code was generated, and not run. The same cases with 64 bits pass.'
    return Table("llvm.int128", "128-bit integers in GPU code", columns, tuple(rows), note)


def _cell(results: Results, case: Case) -> Cell:
    if case in results.passed:
        return Cell("ok", "good")
    if case not in results.failed:
        return Cell("not built" if case.back_end in results.absent else "not tried")
    _, outcome = results.failed[case]
    if outcome.crash:
        return Cell("abort" if outcome.crash.signal == "SIGABRT" else outcome.crash.signal, "bad")
    return Cell({"timeout": "hang", "wrong-value": "no code"}.get(outcome.kind, "error"), "bad")


PROBE = Probe(
    "llvm",
    "Which LLVMs compile 128-bit integers for GPUs",
    examine,
    Path(__file__).with_name("pages"),
    components,
    gather=gather,
    libraries=("libLLVM*",),
)
