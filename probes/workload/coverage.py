"""What the workloads have shown to work, and what they leave open."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from envaudit import Audit, Checked, Item, NotChecked, Target
from envaudit.toolkit import Build, Result, counted, listed, standin

from .canaries import GgmlRun, Run, try_driver
from .facts import Facts
from .rules import label


def of_runs(audit: Audit, facts: Facts, target: Target, runs: Sequence[Run]) -> Iterator[Result]:
    untried: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        if run.outcome.kind == "unavailable":
            untried.setdefault((run.outcome.gap, run.outcome.detail), []).append(run)
        elif run.workload.framework:
            yield Item(
                "workload", "canary", f"{run.workload.framework}'s job", target.name, state=run.outcome.kind
            )
            yield from _of_framework(audit, facts, target, run) if run.outcome.passed else ()
    if imported := sum(run.outcome.passed or not run.is_importing for run in runs):
        subject = counted(imported, "native package")
        yield Checked("workload", f"{subject} imported", target.name, subject=subject)
    for (_, reason), alike in untried.items():
        labels = listed((run.canary.label for run in alike), 3)
        yield NotChecked("workload", f"{labels}: {reason}", target.name, alike[0].outcome.gap)
    if count := max((run.gpu.count for run in runs if run.gpu and run.gpu.count > 1), default=0):
        reason = f"the jobs ran on one of {count} GPUs: the others, and traffic between them, are left out"
        yield NotChecked("workload", reason, target.name)


def of_ggml(
    audit: Audit, facts: Facts, target: Target, build: Build, runs: Sequence[GgmlRun]
) -> Iterator[Result]:
    on_gpu = [run for run in runs if run.backend.name != "cpu"]
    is_unused = not build.gpu and (facts.has_nvidia or facts.amd_gpus)
    remark = "; it is a CPU build, and leaves the GPU unused" if is_unused else ""
    for run in runs:
        if run.outcome.passed:
            yield Checked(
                "workload", f"{run.name}: {run.outcome.detail}{remark}", target.name, subject=run.name
            )
        if run.outcome.kind == "unavailable":
            yield NotChecked("workload", f"{run.name}: {run.outcome.detail}", target.name, run.outcome.gap)
        else:
            yield Item("workload", "canary", run.name, target.name, state=run.outcome.kind)
    if build.gpu and not on_gpu:
        yield _not_on_gpu(audit, facts, target, build.label, any(each.name == "cuda" for each in build.gpu))


def _of_framework(audit: Audit, facts: Facts, target: Target, run: Run) -> Iterator[Result]:
    name, summary = label(run), run.outcome.detail
    if run.build == "" and (facts.has_nvidia or facts.amd_gpus):
        summary += "; it is a CPU build, and leaves the GPU unused"
    yield Checked("workload", f"{name}: {summary}", target.name, subject=name)
    for reason in run.outcome.facts.get("workload.skipped", ()):
        yield NotChecked("workload", f"{name}, {reason}", target.name)
    if run.build and not run.gpu:
        yield _not_on_gpu(audit, facts, target, name, run.build == "nvidia")


def _not_on_gpu(audit: Audit, facts: Facts, target: Target, name: str, for_nvidia: bool) -> NotChecked:
    what = f"{name} on a GPU"
    if audit.options.no_gpu:
        return NotChecked("workload", f"{what}: --no-gpu was given", target.name, "excluded")
    if for_nvidia and facts.has_nvidia:
        driver = try_driver(audit, standin.bare(target.scenario))
        return NotChecked("workload", f"{what}: {driver.detail}", target.name, driver.gap)
    return NotChecked("workload", f"{what}: there is none that it is built for", target.name, "no-hardware")
