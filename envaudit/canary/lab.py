"""Experiments: running canaries once each, side by side, and judging trials against controls."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

from ..report.records import Experiment, Remedy, Verdict
from ..report.words import listed
from .proof import (
    Proof,
    doubt_about_bindings,
    doubt_about_failure,
    doubt_about_pass,
    doubt_about_providers,
    experiment,
    is_intermittent,
)
from .spec import LOST_DEVICE, Canary, Outcome, SeenBinding

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

# How often a failure that did not repeat is run in all, so that the finding can give its counts.
INTERMITTENT_RUNS = 5
# Threads only wait for the runner, which has its own limit on processes.
_WAITERS = 32


class CanaryRunner(Protocol):
    @property
    def notes(self) -> Iterable[str]: ...

    def run(self, canary: Canary) -> Outcome: ...

    def cancel(self) -> None: ...


class Onlooker:
    """Is told of each run, from any thread."""

    def canary_began(self, label: str) -> None:
        """It runs, or waits for its turn."""

    def canary_ended(self, label: str, outcome: Outcome | None) -> None:
        """A rerun of the user's command has no outcome."""


class NoRunner:
    """Stands where a runner would, where the user's options let nothing run."""

    notes = ()

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def run(self, canary: Canary) -> Outcome:
        return Outcome("unavailable", self.reason, gap="excluded")

    def cancel(self) -> None:
        """Nothing is running."""


class FailedTrial(NamedTuple):
    canary: Canary
    outcome: Outcome
    predicted: bool
    """The failure also follows from the files alone."""


class Lab:
    """Runs the canaries of one scan. Equal canaries share one run, whichever probe asks."""

    def __init__(self, runner: CanaryRunner, onlooker: Onlooker | None = None) -> None:
        self.stopped_because = ""
        """Why no further canary is run, once `stop` has been called."""
        self._runner = runner
        self._onlooker = onlooker or Onlooker()
        self._runs: dict[tuple[Canary, int], Future[Outcome]] = {}
        self._blocked: set[tuple[str, str]] = set()
        self._failed_trials: list[FailedTrial] = []
        self._lock = threading.Lock()

    @property
    def closed_because(self) -> str | None:
        """Why every canary would be unavailable, as under `--static`. None if canaries can run."""
        return self._runner.reason if isinstance(self._runner, NoRunner) else None

    @property
    def notes(self) -> tuple[str, ...]:
        """What the report should say about how canaries were run."""
        return tuple(self._runner.notes)

    @property
    def blocked(self) -> dict[str, list[str]]:
        """The labels of the needed canaries that were kept from running, by the reason."""
        labels: dict[str, list[str]] = {}
        with self._lock:
            for reason, label in sorted(self._blocked):
                labels.setdefault(reason, []).append(label)
        return labels

    def stop(self, reason: str) -> None:
        """End the running canaries. They and all later ones are blocked, and earlier outcomes stay."""
        self.stopped_because = reason
        self._runner.cancel()

    def run(self, canary: Canary, *, needed: bool = True) -> Outcome:
        """The canary's outcome. If it is `needed` and is kept from running, the scan is incomplete.

        A canary is not needed if it only adds to a verdict that stands without it.
        """
        outcome = self._attempt(canary, 0)
        return self._noted(canary, outcome) if needed else outcome

    def run_all(self, canaries: Iterable[Canary]) -> list[Outcome]:
        return side_by_side(self.run, canaries)

    def repeat(self, canary: Canary) -> list[Outcome]:
        """One run if it does not fail. Otherwise it is run until it is steady, or known to be intermittent.

        A repeat that could not be run says nothing, and is left out.
        """
        first = self.run(canary)
        if not first.failed or hung_on_gpu(canary, first):
            return [first]
        runs = [first]
        for number in range(1, INTERMITTENT_RUNS):
            if (again := self._noted(canary, self._attempt(canary, number))).kind == "unavailable":
                break
            runs.append(again)
            if not is_intermittent(runs) or hung_on_gpu(canary, again):
                break
        return runs

    def passes_by_chance(self, canary: Canary) -> bool:
        """Whether it has both passed and failed as it is, so that a pass after a change proves nothing."""
        runs = [run for each, run in self.finished() if each == canary]
        return any(run.passed for run in runs) and any(run.failed for run in runs)

    def prove(
        self,
        trial: Canary,
        *controls: Canary,
        suspects: Collection[str] = (),
        bindings: Collection[SeenBinding] = (),
        providers: Sequence[str] = (),
        otherwise: Verdict = "suspected",
    ) -> Proof:
        """Settle a suspicion with a trial and at least one control, all of which must get further.

        A pass clears only if the trial mapped the `suspects` (real paths). Where the canary stands in for
        a target that is not Python, `bindings` are the suspect ones that the model predicts for the target,
        and the trial needs `watch_bindings`. A driver that looks functions up itself reports their files in
        the fact `providers`, which has to agree with `providers` here. `otherwise` is the verdict when no
        trial can settle it: "predicted" for what follows from the files alone.
        """
        if not controls:
            raise ValueError("a trial proves nothing without a control")
        first = self.run(trial, needed=otherwise != "predicted")
        if first.kind == "unavailable":
            return Proof(otherwise, f"not tried: {first.detail}", outcome=first)
        runs = self.repeat(trial)
        records = [experiment(trial.label, "trial", runs)]
        doubts = [doubt_about_bindings(first, bindings), doubt_about_providers(first, providers)]
        if first.passed:
            doubts.append(doubt_about_pass(first, suspects))
        else:
            self._failed_trials.append(FailedTrial(trial, first, otherwise == "predicted"))
            results = self.run_all(controls)
            hung = hung_on_gpu(trial, first)
            doubts += [doubt_about_failure(runs, result, hung_on_gpu=hung) for result in results]
            records[:0] = [
                experiment(c.label, "control", [r]) for c, r in zip(controls, results, strict=True)
            ]
        doubt = next(filter(None, doubts), "")
        settled: Verdict = "cleared" if first.passed else "confirmed"
        verdict = otherwise if doubt else settled
        log.debug("verdict on %s: %s %s", trial.label, verdict, doubt)
        return Proof(verdict, doubt, tuple(records), first)

    def failed_trial(self, experiments: Iterable[Experiment]) -> FailedTrial | None:
        """The first of these experiments that `prove` ran as a trial and saw fail."""
        recipes = [each.recipe for each in experiments if each.role == "trial" and each.failures]
        trials = (
            t for recipe in recipes if recipe for t in self._failed_trials if t.outcome.recipe == recipe
        )
        return next(trials, None)

    def try_remedy(
        self, remedy: Remedy, canary: Canary, *, cured: Callable[[Outcome], bool] | None = None
    ) -> Remedy | None:
        """Make the remedy's changes to the failing canary's scenario, and run it.

        Returns the remedy marked as tested, or None if the fault remains, or the remedy as it was if
        nothing could be run or the canary sometimes passes without it. For a remedy that no `Change` can
        express, such as another load order, pass the canary as it would be afterwards. `cured` asks more of
        the outcome than a pass.
        """
        outcome = self.run(canary.on(canary.scenario.changed(remedy.changes), remedy.summary), needed=False)
        if outcome.kind == "unavailable":
            return remedy
        if not outcome.passed or (cured and not cured(outcome)):
            log.debug("no cure: %s", remedy.summary)
            return None
        if self.passes_by_chance(canary):
            return remedy
        return replace(
            remedy,
            tested=True,
            devices=outcome.devices,
            experiments=(experiment(remedy.summary, "remedy", [outcome]),),
        )

    def finished(self) -> list[tuple[Canary, Outcome]]:
        """Every run so far, repeats included. One that lost a device that it `expects` has failed."""
        with self._lock:
            runs = list(self._runs.items())
        done = [(canary, run.result()) for (canary, _), run in runs if run.done() and not run.exception()]
        return [(canary, _judged(outcome, canary.expects)) for canary, outcome in done]

    def _noted(self, canary: Canary, outcome: Outcome) -> Outcome:
        if outcome.gap == "blocked":
            with self._lock:
                self._blocked.add((outcome.detail, canary.label))
        return outcome

    def _attempt(self, canary: Canary, number: int) -> Outcome:
        fresh: Future[Outcome] = Future()
        with self._lock:
            run = self._runs.setdefault((canary, number), fresh)
        if run is fresh:
            try:
                self._onlooker.canary_began(canary.label)
                log.debug("starting %s: %s", canary.label, canary.steps or canary.scenario.opens)
                outcome = self._runner.run(canary)
                if self.stopped_because and outcome.gap == "blocked":
                    outcome = Outcome.blocked(self.stopped_because)
                self._onlooker.canary_ended(canary.label, outcome)
                log.debug(
                    "%s: %s after %.2f s: %s", canary.label, outcome.kind, outcome.seconds, outcome.detail
                )
                run.set_result(outcome)
            except BaseException as error:
                run.set_exception(error)
        return _judged(run.result(), canary.expects)


def _judged(outcome: Outcome, expected: tuple[str, ...]) -> Outcome:
    lost = [device for device in expected if device not in outcome.devices]
    if outcome.passed and lost:
        detail = f"lost {listed(lost)} without an error"
        recipe = replace(outcome.recipe, expects=tuple(lost)) if outcome.recipe else None
        stages = (*outcome.stages, LOST_DEVICE)
        return replace(outcome, kind="wrong-value", detail=detail, stages=stages, recipe=recipe)
    return outcome


def hung_on_gpu(canary: Canary, outcome: Outcome) -> bool:
    """A GPU hang can take the machine down, so it is never repeated or minimised."""
    return canary.gpu and outcome.kind == "timeout"


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` for work that waits on canaries."""
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(min(len(items), _WAITERS)) as pool:
        return list(pool.map(work, items))
