"""The import that shows whether a package works with the one that it is built against."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import IntEnum

from envaudit import Audit, Canary, Finding, Outcome, Package, Step, Target, Trial
from envaudit.toolkit import normalize_name, python_alone, standin

from .facts.requirements import OldNumpyBuilds, Unsuited

# A framework maps gigabytes of libraries.
_PATIENCE = 4.0
# What NumPy 2 prints when the code of NumPy 1's headers asks for its C interface, and what that code replies.
_REFUSALS = ("compiled using NumPy 1.x", "_ARRAY_API not found")


class Harm(IntEnum):
    """What importing a package that was built for NumPy 1 shows, from best to worst."""

    NONE = 0
    UNUSED = 1
    """The import does not load the file."""
    COMPLAINS = 2
    UNTRIED = 3
    FAILS = 4


def harm_by_numpy(audit: Audit, target: Target, found: OldNumpyBuilds, user: Package) -> Harm:
    outcome = audit.lab.run(_importing(target, [found.modules[user]]), needed=False)
    if not outcome.passed:
        return Harm.FAILS if outcome.failed and _names(outcome, "numpy") else Harm.UNTRIED
    if any(refusal in outcome.output for refusal in _REFUSALS):
        return Harm.COMPLAINS
    return Harm.NONE if found.users[user][0] in outcome.mapped else Harm.UNUSED


def fails(audit: Audit, target: Target, pair: Unsuited) -> bool:
    """Whether importing the user fails because of the supplier."""
    outcome = audit.lab.run(_importing(target, pair.modules), needed=False)
    return outcome.failed and _names(outcome, pair.supplier.name)


def settle_import(
    audit: Audit,
    suspicion: Finding,
    target: Target,
    modules: Sequence[str],
    supplier: str,
    suspects: Collection[str] = (),
) -> Finding:
    """Import the modules in the target's interpreter. A failure counts if its message names the supplier."""
    canary = _importing(target, modules)
    trial = Trial.of(canary, python_alone(canary.scenario))
    return audit.settle(suspicion, trial, suspects=suspects, explains=lambda each: _names(each, supplier))


def _importing(target: Target, modules: Sequence[str]) -> Canary:
    steps = tuple(Step("job_import", {"package": module}) for module in modules)
    return Canary(standin.bare(target.scenario), steps, f"import {modules[0]}", site=True, patience=_PATIENCE)


def _names(outcome: Outcome, supplier: str) -> bool:
    # A package may replace NumPy's error by one of its own, or by none.
    refused = supplier == "numpy" and any(refusal in outcome.output for refusal in _REFUSALS)
    return refused or normalize_name(supplier) in normalize_name(outcome.detail)
