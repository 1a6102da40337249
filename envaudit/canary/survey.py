"""Which components can share a process: each alone, all together in both orders, and the least that fails."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Generic, TypeVar

from .lab import Lab, hung_on_gpu, side_by_side
from .minimise import minimise
from .proof import Proof, experiment
from .spec import Canary, Outcome

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Conflict(Generic[T]):
    members: tuple[T, ...]
    """In an order that fails. Without any one of them the rest pass, unless it hung on a GPU."""
    proof: Proof
    reverse: Outcome | None
    """How the opposite order ended. None after a hang on a GPU."""


class Survey(Generic[T]):
    """Tries combinations of members that each pass alone. With no conflict, that takes two more runs.

    A member that fails alone takes part as far as it works, if it passes once `cut_short` has taken work out
    of its canary. Starting a driver is enough for some conflicts, and programs start all that they find.

    A member is also cut short when it is alone, if it has done its whole work in the canary that `works_in`
    gives. That lasts until some combination fails.
    """

    def __init__(
        self,
        lab: Lab,
        members: Iterable[T],
        canary_of: Callable[[tuple[T, ...]], Canary],
        *,
        count_devices: bool = True,
        cut_short: Callable[[Canary, T], Canary] = lambda canary, _: canary,
        works_in: Callable[[T], Canary | None] = lambda _: None,
    ) -> None:
        self._count_devices = count_devices
        self._lab = lab
        self._canary_of = canary_of
        self._cut_short = cut_short
        self.only_started: set[T] = set()
        """The members whose outcome alone is that of a canary which was cut short."""
        candidates = tuple(members)
        outcomes = side_by_side(lambda member: self._alone(member, works_in(member)), candidates)
        self.alone: dict[T, Outcome] = dict(zip(candidates, outcomes, strict=True))
        self._sort_members()
        self.conflicts: list[Conflict[T]] = []
        self.passed: set[tuple[T, T]] = set()
        """The ordered pairs that were seen to work in one process."""
        self.gaps: list[str] = []
        """Why some combinations could not be tried."""

    def canary(self, members: Sequence[T]) -> Canary:
        """The members in one process, where each has to keep the devices that it has alone."""
        canary, devices = self._canary_of(tuple(members)), list[str]()
        for member in members:
            if member in self.partly:
                canary = self._cut_short(canary, member)
            else:
                devices += self.alone[member].devices
        return replace(canary, expects=tuple(devices) if self._count_devices else ())

    def _alone(self, member: T, elsewhere: Canary | None) -> Outcome:
        whole = self._canary_of((member,))
        if elsewhere and elsewhere != whole and (worked := self._lab.run(elsewhere, needed=False)).passed:
            started = self._lab.run(self._cut_short(whole, member))
            if started.passed and set(started.devices) <= set(worked.devices):
                self.only_started.add(member)
                return started
        return self._lab.run(whole)

    def _finish_alone(self) -> None:
        """A failure in company is no conflict if the member fails alone, so now each does its whole work."""
        members, self.only_started = list(self.only_started), set()
        outcomes = self._lab.run_all(self._canary_of((member,)) for member in members)
        self.alone |= {m: run for m, run in zip(members, outcomes, strict=True) if run.kind != "unavailable"}
        self._sort_members()

    def _sort_members(self) -> None:
        self.partly = tuple(filter(self._works_partly, self.alone))
        self.working = tuple(each for each, run in self.alone.items() if run.passed or each in self.partly)

    def _works_partly(self, member: T) -> bool:
        whole, outcome = self._canary_of((member,)), self.alone[member]
        if not outcome.failed or hung_on_gpu(whole, outcome):
            return False
        shorter = self._cut_short(whole, member)
        return shorter != whole and self._lab.run(shorter).passed

    def explore(
        self,
        *,
        likely: Iterable[tuple[T, T]] = (),
        sure: Iterable[tuple[T, T]] = (),
        every_pair: bool = False,
    ) -> None:
        """Go on until each pair has passed in both orders or is part of a conflict.

        The `likely` pairs go first, since a conflict that is known beforehand need not be minimised. Those
        that are `sure` to fail may well do so as they start, and are first tried only that far.
        """
        self.conflicts += filter(None, side_by_side(self._conflict_at_start, filter(self._is_open, sure)))
        self._try_all(likely)
        unsettled = list(itertools.combinations(self.working, 2))
        while unsettled := [pair for pair in unsettled if not self._settled(pair)]:
            group = self.peaceful(unsettled[0], [*itertools.chain(*unsettled), *self.working])
            known = len(self.conflicts), self.working
            self._try_all([group, group[::-1]])
            if (len(self.conflicts), self.working) == known:
                unsettled = [pair for pair in unsettled if not set(pair) <= set(group)]
        if every_pair:
            self._try_all(itertools.permutations(self.working, 2))

    def try_given_order(self) -> None:
        """Try the members together as they were given. Unless that passes, `explore` them."""
        self._try_all([self.working] if len(self.working) > 1 else [])
        if not self.passed:
            self.explore()

    def peaceful(
        self, kept: Iterable[T], wanted: Iterable[T], apart_from: Conflict[T] | None = None
    ) -> tuple[T, ...]:
        """`kept` and as many of `wanted` as can join without completing a conflict, in the members' order."""
        group = set(kept)
        others = [set(conflict.members) for conflict in self.conflicts if conflict is not apart_from]
        for member in wanted:
            if not any(member in other and other <= group | {member} for other in others):
                group.add(member)
        return tuple(member for member in self.working if member in group)

    def _settled(self, pair: tuple[T, T]) -> bool:
        return not self._is_open(pair) or {pair, (pair[1], pair[0])} <= self.passed

    def _is_open(self, members: Sequence[T]) -> bool:
        """Whether nothing is known yet that would make these members fail."""
        return set(members) <= set(self.working) and not self._holds_conflict(members)

    def _holds_conflict(self, members: Sequence[T]) -> bool:
        return any(set(conflict.members) <= set(members) for conflict in self.conflicts)

    def _try_all(self, orders: Iterable[tuple[T, ...]]) -> None:
        fresh = list(filter(self._is_open, dict.fromkeys(orders)))
        if self.only_started and any(run.failed for run in self._lab.run_all(map(self.canary, fresh))):
            self._finish_alone()
            fresh = list(filter(self._is_open, fresh))
        pairs: dict[frozenset[T], tuple[T, ...]] = {}
        for order, outcome in zip(fresh, self._lab.run_all(map(self.canary, fresh)), strict=True):
            if outcome.passed and not outcome.blind_spot:
                self.passed.update(itertools.combinations(order, 2))
            elif not outcome.failed:
                if (gap := outcome.blind_spot or outcome.detail) not in self.gaps:
                    self.gaps.append(gap)
            elif len(order) == 2:
                pairs.setdefault(frozenset(order), order)
            elif not self._holds_conflict(order):
                self.conflicts.append(self._conflict(order))
        # No pair can explain the failure of another, so they need not wait for each other.
        self.conflicts += side_by_side(self._conflict, pairs.values())

    def _conflict(self, order: tuple[T, ...]) -> Conflict[T]:
        hung = hung_on_gpu(self.canary(order), self._lab.run(self.canary(order)))
        members = order if hung else minimise(order, lambda part: self._lab.run(self.canary(part)).failed)
        if hung or hung_on_gpu(self.canary(members), self._lab.run(self.canary(members))):
            controls = [self.canary([member]) for member in members]
            return Conflict(members, self._lab.prove(self.canary(members), *controls), None)
        return self._proved(members, self.canary)

    def _conflict_at_start(self, pair: tuple[T, ...]) -> Conflict[T] | None:
        def starting(members: Sequence[T]) -> Canary:
            return reduce(self._cut_short, self.only_started.intersection(members), self.canary(members))

        trial = starting(pair)
        if trial.gpu or trial == self.canary(pair) or not self._lab.run(trial).failed:
            return None
        return self._proved(pair, starting)

    def _proved(self, members: tuple[T, ...], canary_of: Callable[[Sequence[T]], Canary]) -> Conflict[T]:
        controls = [canary_of(rest) for rest in itertools.combinations(members, len(members) - 1)]
        backwards = canary_of(members[::-1])
        side_by_side(self._lab.run, [backwards, *controls])
        proof, reverse = self._lab.prove(canary_of(members), *controls), self._lab.run(backwards)
        if reverse.passed:
            # Only the whole work shows that this order is safe.
            reverse = self._lab.run(backwards := self.canary(members[::-1]))
        shown = experiment(backwards.label, "trial" if reverse.failed else "control", [reverse])
        return Conflict(members, replace(proof, experiments=(*proof.experiments, shown)), reverse)
