"""Which LLVMs compile 128-bit integers for GPUs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from envaudit.audit.context import Audit
from envaudit.audit.findings import finding, remedy
from envaudit.audit.inventory import inventory_of
from envaudit.audit.probe import Component, Result
from envaudit.audit.target import Target
from envaudit.canary.lab import Lab, side_by_side
from envaudit.canary.proof import Proof, experiment
from envaudit.elf.llvm import llvm_version
from envaudit.report.records import Cell, Change, Checked, Evidence, Finding, Item, NotChecked, Remedy, Table
from envaudit.report.words import listed

from .discover import BACK_ENDS, Llvm, discover, in_use
from .trials import Case, Results, canary, cases, compile_all, controls, ending, fatal_error, stages

NAME, RULE = "llvm", "llvm.int128-defect"


def examine(audit: Audit) -> Iterator[Result]:
    rows: dict[str, tuple[Cell, ...]] = {}
    for target in audit.targets:
        files = inventory_of(audit, target)
        yield from files.gaps(NAME)
        found = discover(audit, files)
        if not found and not files.is_blind:
            yield Checked(NAME, "no LLVM is in reach", target.name)
        if closed := [os.path.basename(llvm.elf.path) for llvm in found if llvm.scenario is None]:
            yield NotChecked(NAME, f"the LLVM inside {listed(closed, 4)} has no API to call", target.name)
        callable_ones = [llvm for llvm in found if llvm.scenario]
        all_results = side_by_side(lambda llvm: compile_all(audit.lab, llvm), callable_ones)
        for llvm, results in zip(callable_ones, all_results, strict=True):
            if not results.version and not audit.lab.closed_because:
                results.version = llvm_version(llvm.elf)
            yield from _report(audit.lab, target, llvm, results)
            if results.passed or results.failed:
                rows[llvm.elf.path] = _row(audit.lab, llvm, results)
    if rows:
        columns = ("", "Version", *(f"{end} {case['column']}" for end in BACK_ENDS for case in cases()))
        note = '"ok": code was generated, and not run. The same cases with 64 bits pass.'
        names = [row[0] for row in rows.values()]
        told_apart = (
            row if names.count(row[0]) == 1 else (Cell(path), *row[1:]) for path, row in rows.items()
        )
        yield Table("llvm.int128", "128-bit integers in GPU code", columns, tuple(told_apart), note)


def components(audit: Audit, target: Target) -> Iterator[Component]:
    """The LLVMs of a Python environment. Those of the host come with the drivers that load them."""
    if target.kind == "python":
        for llvm in in_use(inventory_of(audit, target)):
            if llvm.scenario and not llvm.scenario.opens:
                step = llvm.step([f"{back_end} division-64" for back_end in BACK_ENDS])
                yield Component(llvm.subject, llvm.name, step, (llvm.elf.path,))


def _report(lab: Lab, target: Target, llvm: Llvm, results: Results) -> Iterator[Result]:
    # The version is left out, since a static scan does not learn it and its report must compare equal.
    yield Item(NAME, "library", llvm.subject, target.name, llvm.elf.path)
    if results.gap:
        yield NotChecked(
            NAME,
            f"{llvm.name}: {results.gap}",
            target.name,
            "excluded" if lab.closed_because else "partial",
            (llvm.elf.path,),
        )
    elif not results.failed:
        yield Checked(NAME, f"{llvm.name} compiles every 128-bit case", target.name)
    else:
        yield Checked(NAME, f"the 128-bit cases with {llvm.name}", target.name)
    if results.failed:
        yield _confirmed(lab, target, llvm, results)
    elif lab.closed_because and llvm.used_for:
        yield from _by_release(lab, target, llvm)


def _row(lab: Lab, llvm: Llvm, results: Results) -> tuple[Cell, ...]:
    def cell(stage: str) -> Cell:
        if stage in results.failed:
            return Cell(ending(lab.run(results.failed[stage])), "bad")
        if stage in results.passed:
            return Cell("ok", "good")
        return Cell("not built" if stage.split()[0] in results.absent else "not tried")

    return (Cell(llvm.name), Cell(results.version or ""), *map(cell, stages()))


def _case(stage: str) -> Case:
    return next(case for case in cases() if case["name"] == stage.split()[1])


def _confirmed(lab: Lab, target: Target, llvm: Llvm, results: Results) -> Finding:
    used = [stage for stage in results.failed if stage.split()[0] in llvm.used_for]
    # One repeated defect confirms the finding. The others are repeated only where they raise an alarm.
    repeated = used or list(results.failed)[:1]
    trials = {
        s: replace(c, label=f"{_case(s)['what']} for {s.split()[0]}") for s, c in results.failed.items()
    }
    proofs = side_by_side(lambda stage: lab.prove(trials[stage], controls(llvm)), repeated)
    proof = min(proofs, key=lambda proof: proof.verdict != "confirmed")
    records = [e for e in proof.experiments if e.role == "control"]
    for stage, trial in trials.items():
        record = experiment(
            trial.label, "trial", lab.repeat(trial) if stage in repeated else [lab.run(trial)]
        )
        records.append(replace(record, detail=fatal_error(lab.run(trial)) or record.detail))
    failed = used or list(results.failed)
    ways_round = canary(llvm, [f"{stage}-around" for stage in failed], "")
    advice = dict.fromkeys(_case(stage)["around"] for stage in failed)
    tested = [lab.try_remedy(remedy(line, Change("advice", line)), ways_round) for line in advice]
    return _finding(target, llvm, results.version, failed, replace(proof, experiments=tuple(records)), tested)


def _by_release(lab: Lab, target: Target, llvm: Llvm) -> Iterator[Finding]:
    """With nothing run, the release is a hint. Vendors carry patches, so it is no more than that."""
    version = llvm_version(llvm.elf) or ""
    if major := re.match(r"\d+", version):
        pairs = [(stage, _case(stage)["passes"].get(stage.split()[0])) for stage in stages()]
        known = [s for s, first in pairs if s.split()[0] in llvm.used_for and first and int(major[0]) < first]
        if known:
            lines = dict.fromkeys(_case(stage)["around"] for stage in known)
            proof = Proof("suspected", f"judged by its release, and not tried: {lab.closed_because}")
            yield _finding(
                target, llvm, version, known, proof, [remedy(a, Change("advice", a)) for a in lines]
            )


def _finding(
    target: Target,
    llvm: Llvm,
    version: str | None,
    failed: list[str],
    proof: Proof,
    ways: list[Remedy | None],
) -> Finding:
    back_ends = listed(dict.fromkeys(stage.split()[0] for stage in failed))
    causes = "; ".join(dict.fromkeys(_case(stage)["cause"] for stage in failed))
    alarming = any(stage.split()[0] in llvm.used_for for stage in failed)
    return finding(
        RULE,
        llvm.subject,
        "warning" if alarming else "info",
        proof,
        f"LLVM {version or ''} ({llvm.name}) fails on 128-bit integers in {back_ends} code".replace(
            "  ", " "
        ),
        target=target,
        cause=f"Defects of the code generator, not of the installation: {causes}.",
        files=[llvm.elf.path],
        evidence=[Evidence("note", llvm.user)] if alarming else [],
        remedies=[_newer_release(failed), *ways],
    )


def _newer_release(failed: list[str]) -> Remedy | None:
    firsts = {stage: _case(stage)["passes"].get(stage.split()[0]) for stage in failed}
    known = {stage: first for stage, first in firsts.items() if first}
    if not known:
        return None
    each = listed(f"{stage} from {first}" for stage, first in known.items())
    sentence = f"Use LLVM {max(known.values())} or newer, which is known to pass {each}"
    if rest := [stage for stage in failed if stage not in known]:
        sentence += f"; no release is known to pass {listed(rest)}"
    return remedy(sentence, Change("advice", sentence))
