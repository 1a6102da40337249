"""The cause search for the findings of a scan: what cures each failed trial, and what that says of it."""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...canary.lab import hung_on_gpu, side_by_side
from ...canary.minimise import minimise
from ...canary.proof import got_past
from ...canary.spec import LOST_DEVICE, Canary, Outcome
from ...host import variables
from ...host.limits import Limit
from ...lazy import dataclass
from ...report.records import Change, Culprit, Evidence, Finding, NotChecked, Remedy
from ...report.records.finding import CauseKind
from ...report.words import listed
from ..context import Audit
from ..findings import refusal_evidence, remedy, with_proof
from ..target import Target
from ..trial import Trial
from .caches import search_caches
from .candidates import Candidate, names_of, of_shell, of_variables, remedy_of
from .copies import Swap, redirections, swaps
from .search import Absent, Attempt, search

log = logging.getLogger(__name__)

# Each other copy costs up to three canaries.
_MOST_COPIES = 4
_REMOVALS = ("unset-variable", "remove-entry")
_ARTICLE = re.compile(r"^(The|An?) ")


@dataclass(frozen=True, slots=True)
class Cause:
    kind: CauseKind
    names: tuple[str, ...]
    """What is to blame, in words that follow "because of"."""
    explanation: str
    cures: tuple[Remedy, ...]
    """Each is enough by itself, and is tested unless another failure lies behind this one."""
    files: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Diagnosis:
    finding: Finding
    trial: Trial | None = None
    """The one that failed, if it may be run again."""
    cause: Cause | None = None
    """What the search found, where that replaces the cause that the rule gave."""
    symptom: str = ""
    """With a cause: what fails, in words that blame nothing."""


def diagnose(audit: Audit, finding: Finding, *, modelled: bool = False) -> Diagnosis | NotChecked:
    """Search for the cause of a finding whose trial failed. Any other finding is passed on as it is.

    A `modelled` finding has been through the linker model's own search. A failure that a resource limit
    may have caused, and that nothing else explains, says nothing of the machine and so becomes a gap.
    """
    proved = audit.lab.failed_trial(finding.experiments)
    if proved is None or hung_on_gpu(proved.canary, proved.outcome):
        return Diagnosis(finding)
    trial = audit.trials.get(proved.canary) or Trial.of(proved.canary)
    target = next((each for each in audit.targets if each.name == finding.target), audit.targets[0])
    failure = _Failure(audit, target, trial, proved.canary, proved.outcome)
    limits = target.scenario.limits if _may_be_a_limit(proved.outcome) and not proved.predicted else ()
    cause = failure.limit(limits)
    settled = cause or modelled or any(map(removes_cause, finding.remedies))
    if not (settled or audit.lab.passes_by_chance(proved.canary) or finding.severity == "info"):
        cause = (
            failure.cache()
            or failure.setting()
            or failure.shell()
            or (None if trial.in_python else failure.copy(finding))
        )
    log.debug("cause of %s: %s", finding.key, listed(cause.names) if cause else "nothing new")
    if cause:
        return _explained(failure, finding, cause)
    cured = any(each.tested and not each.loses for each in finding.remedies)
    if (fixed := [limit.description for limit in limits if limit.rlimit is None]) and not cured:
        reason = (
            f"{proved.canary.label} fails under {listed(fixed)}, which may be why: {proved.outcome.detail}"
        )
        blocks = finding.severity != "info"
        return NotChecked(finding.probe, reason, finding.target, "blocked" if blocks else "partial")
    if any(removes_cause(each) and _only_removes(each) for each in finding.remedies):
        finding = replace(finding, cause_kind="setting")
    return Diagnosis(finding, None if modelled else trial)


def removes_cause(cure: Remedy) -> bool:
    """Whether it is tested and takes the cause away. Giving up a driver, or LD_BIND_NOW, only avoids it."""
    kinds = (*_REMOVALS, "prepend-entry", "raise-limit", "move-aside")
    causal = all(c.kind in kinds and not variables.selects_drivers(c.subject) for c in cure.changes)
    return cure.tested and bool(cure.changes) and causal


def headline(names: Sequence[str], symptom: str) -> str:
    """A title that puts the cause first."""
    return f"Because of {listed(names)}, {_ARTICLE.sub(lambda article: article[0].lower(), symptom)}"


def _removal(settings: Absent) -> Remedy:
    return remedy_of(*(each.off for each in settings))


def _only_removes(cure: Remedy) -> bool:
    return all(change.kind in _REMOVALS for change in cure.changes)


def _may_be_a_limit(outcome: Outcome) -> bool:
    """Running short of a resource ends a process or loses it a device. It does not change a result."""
    return outcome.kind != "wrong-value" or outcome.stage == LOST_DEVICE


def _explained(failure: _Failure, finding: Finding, cause: Cause) -> Diagnosis:
    cure = cause.cures[0]
    if control := failure.trial.after(cure.changes, f"{failure.canary.label}, with the fix"):
        proof = failure.audit.lab.prove(failure.canary, control)
        # A rule that withheld its verdict although its control passed doubts that the canary is faithful.
        controlled = any(each.role == "control" and each.outcome == "passed" for each in finding.experiments)
        if proof.verdict == "confirmed" and (finding.verdict == "confirmed" or not controlled):
            finding = with_proof(finding, proof)
    known = {culprit.path for culprit in finding.culprits}
    if finding.cause_kind == "files" and known & set(cause.files):
        # The rule has named the file, and the search how the process came by it. Its package is sound.
        useful = (r for r in finding.remedies if all(c.kind != "reinstall-package" for c in r.changes))
        remedies = (*cause.cures, *useful)
        return Diagnosis(replace(finding, remedies=remedies, cause_kind=cause.kind), failure.trial)
    blames_nothing = finding.cause_kind == "unknown"
    symptom = finding.title if blames_nothing else f"{failure.canary.label} fails"
    # What was offered for another cause is kept only if it was seen to work.
    others = tuple(each for each in finding.remedies if each.tested)
    evidence = (each for each in finding.evidence if blames_nothing or not each.bad)
    finding = replace(
        finding,
        title=headline(cause.names, symptom),
        cause=cause.explanation,
        cause_kind=cause.kind,
        culprits=(*(Culprit(path) for path in cause.files if path not in known), *finding.culprits),
        evidence=tuple(dict.fromkeys([*cause.evidence, *evidence])),
        remedies=(*cause.cures, *others),
    )
    return Diagnosis(finding, failure.trial, cause, symptom if blames_nothing else "")


@dataclass(frozen=True, slots=True)
class _Failure:
    """One failed trial. Each method that gives a `Cause` tries one kind of candidate."""

    audit: Audit
    target: Target
    trial: Trial
    canary: Canary
    outcome: Outcome

    def limit(self, limits: Sequence[Limit]) -> Cause | None:
        """The soft limits without which it works."""
        raisable = [limit for limit in limits if limit.rlimit is not None]
        singly = [[limit] for limit in raisable]
        for group in [*singly, raisable] if len(raisable) > 1 else singly:
            line = "; ".join(limit.command for limit in group)
            changes = [Change("raise-limit", limit.name, limit.command) for limit in group]
            if cures := self._tested([remedy(f"Raise the limit: {line}", *changes)]):
                names = tuple(limit.description for limit in group)
                return Cause("limit", names, f"It works without {listed(names)}.", cures)
        return None

    def cache(self) -> Cause | None:
        """The entries of the user's compile caches without which it works, if it ran with copies of those."""
        found = search_caches(self.trial.scenario.caches, self._attempt, self.outcome.output)
        if not (cures := self._tested([_removal(cure) for cure in found.cures])):
            return None
        names = tuple(dict.fromkeys(each.setting.value for each in found.causes))
        files = tuple(each.setting.subject for each in found.causes)
        return Cause("files", names, f"It works without {listed(files, 3)}.", cures, files)

    def setting(self) -> Cause | None:
        """The variables, path entries and preloads without which it works.

        The two kinds of variables are tried apart, since doing without both may break a process anew. Each
        run of a workload is slow, so those that the failure speaks of are tried before all others.
        """
        own, others = self.target.scenario.env, self.trial.variables
        known = [name for name in variables.relevant(own) if variables.may_change_in_canary(name)]
        if self.trial.in_python:
            groups = [[*(name for name in known if name.startswith("PYTHON")), *others]]
        else:
            leads = self._leads([*known, *others]) if others else []
            groups = [leads[:1], leads, known, list(others)]
        obstacle: Candidate | None = None
        for pool in filter(None, map(self._pool, groups)):
            # Once a setting is known to stand in the way, only a whole cure is worth another search.
            if obstacle and not self._attempt(tuple(dict.fromkeys([obstacle, *pool]))).works:
                continue
            found = search(pool, self._attempt)
            if cures := self._tested([_removal(cure) for cure in found.cures]):
                ways = " or without ".join(map(names_of, found.cures))
                return self._cause_among(found.causes, f"It works without {ways}.", cures)
            if others and not obstacle:
                obstacle = next(filter(self._stands_in_the_way, found.needed), None)
        return self._obstacle(obstacle) if obstacle else None

    def shell(self) -> Cause | None:
        """For a service or a kernel: the variables and entries of the user's shell with which it works."""
        shell = self.target.launch.shell if self.target.launch else None
        pool = tuple(of_shell(self.target.scenario, shell or {}))
        if not (pool and self._attempt(pool).works):
            return None
        needed = minimise(pool, lambda added: self._attempt(added).works)
        cures = self._tested([_removal(needed)])
        return self._cause_among(needed, "", cures) if cures else None

    def _leads(self, names: Sequence[str]) -> list[str]:
        """The variables whose value or first word the failure's text has, as "NCCL error" for NCCL_DEBUG.

        The one with the greatest share of its words in the text comes first. The message counts double.
        """
        message, output = (
            set(re.findall(r"[a-z]{3,}", text.lower()))
            for text in (f"{self.canary.label} {self.outcome.detail}", self.outcome.output)
        )
        words = {name: name.lower().split("_") for name in names}
        output |= message

        def weight(name: str) -> float:
            return sum((word in message) + (word in output) for word in words[name]) / len(words[name])

        env = self.target.scenario.env
        spoken_of = (name for name in words if output & {words[name][0], env.get(name, "").lower()})
        return sorted(spoken_of, key=weight, reverse=True)

    def _pool(self, names: Sequence[str]) -> list[Candidate]:
        scenario, own = self.trial.scenario, self.target.scenario.env
        return [
            candidate
            for candidate in of_variables(scenario, names, sorted(self.outcome.mapped))
            # What a probe has added to make its canary is not the user's setting.
            if candidate.setting.kind != "entry" or candidate.off.value in own.entries(candidate.off.subject)
        ]

    def _without(self, absent: Absent) -> Outcome:
        canary = self.trial.after((each.off for each in absent), f"without {names_of(absent)}")
        return self.audit.lab.run(canary, needed=False) if canary else Outcome("unavailable")

    def _attempt(self, absent: Absent) -> Attempt:
        outcome = self._without(absent)
        # What fails at a step often hangs there in some runs, and that is no other failure to search for.
        hangs = "timeout" in (outcome.kind, self.outcome.kind)
        alike = hangs and outcome.failed and outcome.stage == self.outcome.stage
        manner = (self.outcome if alike else outcome).manner
        return Attempt(self.trial.is_cured(self.audit.lab, outcome), manner, bool(outcome.crash))

    def _stands_in_the_way(self, candidate: Candidate) -> bool:
        """Whether without the setting the work gets past this failure, and meets another."""
        after = self._without((candidate,))
        return after.failed and got_past(after, self.outcome)

    def _obstacle(self, candidate: Candidate) -> Cause:
        after = self._without((candidate,))
        explanation = (
            f"Without {candidate.name} it gets past that, and meets another fault at the step "
            f"'{after.stage}': {after.detail.rstrip('.')}."
        )
        return self._cause_among((candidate,), explanation, (_removal((candidate,)),))

    def _cause_among(self, causes: Absent, explanation: str, cures: tuple[Remedy, ...]) -> Cause:
        files = tuple(path for each in causes for path in each.files)
        if files:
            explanation += f" That brings {listed(files, 3)} into the process."
        evidence = (*(each.evidence for each in causes), *self._call_into(files))
        return Cause("setting", tuple(each.name for each in causes), explanation, cures, files, evidence)

    def copy(self, finding: Finding) -> Cause | None:
        """A library in whose place another copy works."""
        linker, scenario = self.audit.linker, self.trial.scenario
        frames = self.outcome.crash.frames if self.outcome.crash and finding.cause_kind == "unknown" else ()
        involved = [*(culprit.path for culprit in finding.culprits), *sorted(self.outcome.mapped)]
        crashed_in = [frame.library for frame in frames if frame.library]
        for swap in swaps(linker, self.target, scenario, involved, crashed_in)[:_MOST_COPIES]:
            if cures := self._tested(redirections(linker, scenario, swap.name, [swap.good])):
                return self._cause_of(swap, cures)
        return None

    def _cause_of(self, swap: Swap, cures: tuple[Remedy, ...]) -> Cause:
        if swap.bad:
            name = f"an unsuitable {swap.name} ({swap.bad})"
            explanation = f"It works with {swap.good} in its place."
        else:
            name = f"{swap.name}, which is on no search path"
            explanation = f"It works once the loader finds {swap.good}."
        files = tuple(filter(None, (swap.bad, swap.good)))
        kind: CauseKind = "setting" if _only_removes(cures[0]) else "files"
        if swap.refusal is None:
            return Cause(kind, (name,), explanation, cures, files, tuple(self._call_into(files)))
        explanation = f"The loader refuses it: {swap.refusal.message}. {explanation}"
        return Cause(kind, (name,), explanation, cures, files, (refusal_evidence(swap.refusal),))

    def _tested(self, remedies: Sequence[Remedy]) -> tuple[Remedy, ...]:
        results = side_by_side(lambda each: self.trial.test(self.audit.lab, each), remedies)
        return tuple(result for result in results if result and result.tested)

    def _call_into(self, files: Sequence[str]) -> Iterator[Evidence]:
        """The call by which a crashed thread entered one of these files."""
        frames = self.outcome.crash.frames if self.outcome.crash else ()
        for inner, outer in itertools.pairwise(frames):
            if inner.library in files and outer.library and outer.library not in files:
                text = f"{os.path.basename(outer.library)} calls {inner.symbol or 'code'} in {inner.library}"
                yield Evidence("binding", text, outer.library, inner.library, inner.symbol, bad=True)
                return
