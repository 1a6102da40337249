"""Verdicts from outcomes: the rules of evidence, with no process handling."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence

from ..lazy import dataclass
from ..report.records import Experiment, Role, Verdict
from .spec import Outcome, SeenBinding


@dataclass(frozen=True, slots=True)
class Proof:
    verdict: Verdict
    caveat: str = ""
    experiments: tuple[Experiment, ...] = ()
    outcome: Outcome | None = None
    """The trial's first run."""


def experiment(label: str, role: Role, runs: Sequence[Outcome]) -> Experiment:
    """The record of one canary's runs. It shows the first crash, or else the first failure."""
    failed = [run for run in runs if run.failed]
    shown = ([run for run in runs if run.kind == "signal"] or failed or runs)[0]
    return Experiment(
        label=label,
        role=role,
        outcome=shown.kind,
        detail=shown.detail,
        stage=shown.stage if failed else None,
        runs=0 if shown.kind == "unavailable" else len(runs),
        failures=len(failed),
        crash=shown.crash,
        output=shown.output if failed else "",
        recipe=shown.recipe,
        intermittent=is_intermittent(runs),
    )


def is_intermittent(runs: Sequence[Outcome]) -> bool:
    """Whether a canary that failed was run again, and either passed or never failed twice in the same way.

    One fault may end in several ways: a launcher hangs in its own clean-up, or a bad heap aborts or faults.
    """
    if len(runs) < 2 or not runs[0].failed:
        return False
    return not all(run.failed for run in runs) or len({run.manner for run in runs}) == len(runs)


def got_past(control: Outcome, trial: Outcome) -> bool:
    """Whether the control finished the stage in which the trial failed."""
    return control.passed or trial.stage in control.stages[:-1]


def doubt_about_failure(runs: Sequence[Outcome], control: Outcome, *, hung_on_gpu: bool = False) -> str:
    """Why a failed trial is not proof. Empty if it is."""
    first = runs[0]
    if len(runs) == 1:
        why = "a hang on a GPU is never repeated" if hung_on_gpu else "it could not be run again"
        return f"{why}, so it was seen only once"
    if is_intermittent(runs):
        alike = sum(run.fails_like(first) for run in runs)
        return f"intermittent: it failed this way in {alike} of {len(runs)} runs"
    if all(got_past(control, run) for run in runs):
        return ""
    if control.kind == "unavailable":
        return f"the control could not be run: {control.detail}"
    if control.fails_like(first):
        return "the control fails in the same way, so the failure is not attributed"
    return f"the control failed before it got that far: {control.detail}"


def doubt_about_pass(trial: Outcome, suspects: Collection[str]) -> str:
    """Why a passed trial does not clear its suspects. Empty if it does."""
    if absent := sorted(os.path.basename(path) for path in set(suspects) - trial.mapped):
        return f"the trial passed, but never loaded {', '.join(absent)}"
    return trial.blind_spot


def doubt_about_bindings(trial: Outcome, predicted: Collection[SeenBinding]) -> str:
    """Why the canary does not stand for the target. Empty if it bound the suspect symbols alike."""
    seen = {(binding.consumer, binding.symbol): binding.provider for binding in trial.bindings}
    for binding in predicted:
        # Lazy binding leaves a symbol unbound until its first call, which is no disagreement.
        provider = seen.get((binding.consumer, binding.symbol), binding.provider)
        if provider != binding.provider:
            return f"the canary bound {binding.symbol} to {provider}, the target to {binding.provider}"
    if predicted and not set(predicted) & set(trial.bindings):
        return "the canary never made the suspect bindings"
    return ""


def doubt_about_providers(trial: Outcome, predicted: Sequence[str]) -> str:
    """Why the canary does not stand for the target. Empty if its calls reached these files, in this order."""
    seen = trial.facts.get("providers", ()) if predicted else ()
    for path, expected in zip(seen, predicted, strict=False):
        if path != expected:
            return f"the canary called {path}, the target {expected}"
    return "the canary failed before it made the suspect call" if predicted and not seen else ""
