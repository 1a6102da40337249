"""From a suspicion to a finding: the trial, its control and the test of each remedy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.audit.target import Target
from envaudit.canary.lab import hung_on_gpu
from envaudit.canary.proof import Proof, experiment
from envaudit.canary.spec import Canary, Outcome
from envaudit.report.records import Finding, Remedy, Step
from envaudit.scenario import Open, Scenario

from .driver import asker_in
from .stack import DRIVER
from .suspicion import Suspicion


@dataclass(frozen=True, slots=True)
class Trial:
    """Work that can be done in a scenario, and again in whatever a remedy makes of that scenario."""

    scenario: Scenario
    build: Callable[[Scenario], Canary]
    simpler: Canary
    """The control, for when no remedy gives a nearer one."""

    @property
    def canary(self) -> Canary:
        return self.build(self.scenario)

    def after(self, remedy: Remedy) -> Canary:
        return replace(self.build(self.scenario.changed(remedy.changes)), label=remedy.summary)


@dataclass(frozen=True, slots=True)
class Bench:
    """Builds and judges the canaries of one target."""

    audit: Audit
    target: Target

    def canary(
        self,
        scenario: Scenario,
        label: str,
        *steps: Step,
        opens: Iterable[Open | str] = (),
        gpu: bool = False,
    ) -> Canary:
        """A canary in the scenario's bare stand-in, which makes these opens and none of the scenario's."""
        return Canary(standin.bare(scenario).opening(*opens), steps, label, gpu=gpu)

    def with_driver(self, scenario: Scenario, label: str, step: Step, *, gpu: bool = False) -> Canary:
        """A canary whose step gets the scenario's libcuda, and its own `library` as the scenario has it."""
        linker = self.audit.linker
        names = [step.arguments["library"]] if "library" in step.arguments else []
        process = linker.load(scenario.opening(Open(DRIVER, by=asker_in(linker, scenario)), *names))
        return Canary(standin.prepared_for(linker, process, DRIVER, *names), (step,), label, gpu=gpu)

    def bare(self, scenario: Scenario) -> Canary:
        return self.canary(scenario, "the bare canary")

    def settle(self, suspicion: Suspicion, trial: Trial, suspects: Collection[str] = ()) -> Finding:
        lab, canary = self.audit.lab, trial.canary
        outcome = lab.run(canary)
        if outcome.failed and not suspicion.explains(outcome):
            caveat = "its trial failed in another way"
            shown = (experiment(canary.label, "trial", [outcome]),)
            return suspicion.finding(self.target, Proof(suspicion.verdict, caveat, shown))
        remedies = list(suspicion.remedies)
        if outcome.failed and not hung_on_gpu(canary, outcome):
            remedies = self.tested(remedies, trial)
        cure = next((remedy for remedy in remedies if remedy.tested), None)
        control = trial.after(cure) if cure else trial.simpler
        proof = lab.prove(canary, control, suspects=suspects, otherwise=suspicion.verdict)
        return suspicion.finding(self.target, proof, remedies)

    def tested(
        self, remedies: Iterable[Remedy], trial: Trial, cured: Callable[[Outcome], bool] | None = None
    ) -> list[Remedy]:
        """Without those that fail their trial."""
        lab = self.audit.lab
        tried = (lab.try_remedy(r, trial.after(r), cured=cured) if r.automatic else r for r in remedies)
        return [remedy for remedy in tried if remedy]
