"""The changes that let components share a process. Each is tested, and is None if the conflict remains."""

from __future__ import annotations

import os
from dataclasses import replace

from envaudit import Component, Remedy, Step
from envaudit.toolkit import ConflictCase, Explanation, advice, keeping_all, leaving_one_out


def for_conflict(case: ConflictCase[Component], explanation: Explanation) -> list[Remedy | None]:
    return [
        _reorder(case),
        _deepbind(case),
        *keeping_all(case, explanation, "the programs that use them"),
        *leaving_one_out(case, lambda member: advice(f"Keep {member.label} out of the process")),
    ]


def _reorder(case: ConflictCase[Component]) -> Remedy | None:
    if not (case.conflict.reverse and case.conflict.reverse.passed):
        return None
    order = case.members[::-1]
    summary = f"Change the load order: {', then '.join(member.label for member in order)}"
    return case.tried(advice(summary), [case.survey.canary(order)])


def _deepbind(case: ConflictCase[Component]) -> Remedy | None:
    """Not for a vendor, whose flags its loader chooses."""
    last, canary = case.members[-1], case.canary
    if not (case.may_run_again and last.files) or last.surveyed_by:
        return None
    summary = f"Open {os.path.basename(last.files[0])} with RTLD_DEEPBIND"
    if last.site:
        summary += ": call sys.setdlopenflags(os.RTLD_NOW | os.RTLD_DEEPBIND) around its import"
    opening = Step("load", {"name": last.files[0], "deepbind": True})
    return case.tried(advice(summary), [replace(canary, steps=(*canary.steps[:-1], opening, last.step))])
