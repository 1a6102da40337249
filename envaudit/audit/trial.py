"""Trials: work that shows a fault, and that can be done again after any change to its scenario."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, replace

from ..canary.lab import Lab
from ..canary.spec import Canary, Outcome
from ..lazy import dataclass
from ..report.records import Change, Remedy
from ..scenario import Scenario


@dataclass(frozen=True, slots=True)
class Trial:
    scenario: Scenario
    """The process that the canaries stand for."""
    build: Callable[[Scenario], Canary | None]
    """The canary for that scenario or for a changed one. None where the work cannot be done in it."""
    control: Canary | None = None
    """The nearest work that should pass, for when no remedy gives a nearer one. None is the bare canary."""
    cured: Callable[[Outcome], bool] | None = None
    """What a pass has to show, apart from getting as far as the failure did."""
    equivalents: Mapping[tuple[Change, ...], Scenario] = field(default_factory=dict, compare=False)
    """For changes that only a person can make, such as a command: a scenario that has their effect."""
    variables: tuple[str, ...] = ()
    """What the cause search may take away, besides the variables that are known to affect the stack."""
    in_python: bool = False
    """It fails in Python code, so the cause search need try no library and no variable of the loader."""

    @classmethod
    def of(
        cls, canary: Canary, control: Canary | None = None, cured: Callable[[Outcome], bool] | None = None
    ) -> Trial:
        """For a canary whose steps stay the same whatever is changed."""
        return cls(canary.scenario, lambda scenario: replace(canary, scenario=scenario), control, cured)

    @property
    def canary(self) -> Canary | None:
        return self.build(self.scenario)

    def after(self, changes: Iterable[Change], label: str) -> Canary | None:
        changes = tuple(changes)
        canary = self.build(self.equivalents.get(changes) or self.scenario.changed(changes))
        return replace(canary, label=label) if canary else None

    def can_test(self, remedy: Remedy) -> bool:
        return remedy.automatic or remedy.changes in self.equivalents

    def is_cured(self, lab: Lab, outcome: Outcome) -> bool:
        """Whether this outcome, of the trial after a change, shows that the failure is gone."""
        if not outcome.passed or (self.cured and not self.cured(outcome)):
            return False
        canary = self.canary
        before = lab.run(canary, needed=False) if canary else outcome
        return not before.failed or outcome.got_as_far_as(before)

    def test(self, lab: Lab, remedy: Remedy) -> Remedy | None:
        """The remedy marked as tested, or None if the failure remains, or as it was if nothing can run."""
        if (canary := self.after(remedy.changes, remedy.summary)) is None:
            return remedy
        # The canary has the changes already, in the form that `build` gave them.
        tried = lab.try_remedy(replace(remedy, changes=()), canary, cured=lambda o: self.is_cured(lab, o))
        return replace(tried, changes=remedy.changes) if tried else None
