"""Asking the MPI library which it is, and starting two ranks."""

from __future__ import annotations

from dataclasses import replace

from envaudit import Canary, Step, Trial
from envaudit.toolkit import python_alone, unlisted

from .facts import Facts


def identify(facts: Facts) -> Canary:
    return _canary(facts, f"{facts.user}'s MPI library alone", {})


def two_ranks(facts: Facts, launcher: str) -> Canary:
    return _canary(facts, f"two ranks from {launcher}", {"launcher": launcher})


def trial(facts: Facts, launcher: str) -> Trial:
    """MPI is tuned through countless variables, so the cause search may try all. The launcher stays."""
    variables = tuple(name for name in unlisted(facts.scenario.env) if name != "PATH")
    return replace(Trial.of(two_ranks(facts, launcher), identify(facts)), variables=variables)


def loading(facts: Facts) -> Trial:
    alone = python_alone(facts.scenario)
    return replace(Trial.of(identify(facts), alone), variables=tuple(unlisted(facts.scenario.env)))


def _canary(facts: Facts, label: str, arguments: dict[str, str | None]) -> Canary:
    step = Step("mpi", arguments if facts.is_mpi4py else {**arguments, "library": facts.library})
    return Canary(facts.scenario, (step,), label, site=facts.is_mpi4py)
