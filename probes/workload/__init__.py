"""The probe `workload`: do what the user of a Python environment or of llama.cpp does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from envaudit import Audit, Finding, NotChecked, Probe, Target
from envaudit.toolkit import Build, Result, counted, side_by_side, standin

from . import canaries, coverage, remedies, rules
from .canaries import Run
from .facts import Facts, gather


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        facts = audit.facts(gather, target)
        for build in facts.builds:
            yield from _of_ggml(audit, facts, target, build)
        if not facts.workloads:
            continue
        if reason := audit.lab.closed_because:
            packages = counted(len(facts.workloads), "native package")
            yield NotChecked("workload", f"importing {packages}: {reason}", target.name, "excluded")
        else:
            scenario = standin.bare(target.scenario)
            runs = side_by_side(partial(canaries.run, audit, facts, scenario), facts.workloads)
            groups = rules.by_origin([run for run in runs if run.outcome.failed])
            yield from side_by_side(partial(_settled, audit, facts, target), groups)
            yield from coverage.of_runs(audit, facts, target, runs)


def _of_ggml(audit: Audit, facts: Facts, target: Target, build: Build) -> Iterator[Result]:
    if reason := audit.lab.closed_because:
        yield NotChecked("workload", f"{build.label}'s job: {reason}", target.name, "excluded")
        return
    runs = list(canaries.ggml_runs(audit, facts, target.scenario, build))
    # Ollama ships a back end for each release of CUDA, and needs only one that works.
    has_gpu = any(run.outcome.passed and run.backend.name != "cpu" for run in runs)
    for run in runs:
        if run.outcome.failed and (run.backend.name == "cpu" or not has_gpu):
            yield audit.settle(rules.ggml_fails(target, run), run.trial)
    yield from coverage.of_ggml(audit, facts, target, build, runs)


def _settled(audit: Audit, facts: Facts, target: Target, group: tuple[Run, Sequence[Run]]) -> Finding:
    run, followers = group
    suspicion = rules.fails(audit.owners, target, run, followers)
    trial = replace(run.trial, in_python=suspicion.cause_kind == "files")
    involved = [audit.root.realpath(culprit.path) for culprit in suspicion.culprits]
    hiding = [folder for folder in facts.hiding if any(path.startswith(f"{folder}/") for path in involved)]
    if hiding and (cures := audit.tested([remedies.without_user_site()], trial)) and cures[0].tested:
        suspicion = rules.hidden_by_users_copy(suspicion, hiding, cures[0])
    return audit.settle(suspicion, trial)


PROBE = Probe(
    "workload",
    "a Python environment's native packages are imported, and its frameworks and llama.cpp do a small job",
    examine,
    Path(__file__).with_name("pages"),
    gather=gather,
    symptoms=True,
    early=True,
)
