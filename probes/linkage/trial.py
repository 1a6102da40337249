"""The load canary of a case, and the verdict that it gives on a fault."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.canary.proof import Proof
from envaudit.canary.spec import Canary
from envaudit.linker import Failure, Linker
from envaudit.report.records import Step
from envaudit.scenario import Open, Scenario

from .cases import Case

_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


def canary_for(linker: Linker, case: Case, label: str, **arguments: Any) -> Canary | None:
    """None where no canary can stand for the case. `arguments` are for the driver `linkage`."""
    scenario, process = case.scenario, case.predict(linker)
    loader = process.loader
    # A folder may hold any file under the name of a loader, and only the machine's own is ever run.
    if (
        loader is None
        or (standard := linker.loader(loader.machine)) is None
        or standard.elf is not loader.elf
    ):
        return None
    if case.starts:
        return _traced(scenario, loader.path, scenario.executable or "/bin/sh", label, arguments)
    if standard is not linker.loader():
        return None
    scenario = standin.binding_at_once(standin.replica(linker, scenario))
    steps = (Step("linkage", arguments),) if "captures" in arguments else ()
    return Canary(scenario, steps, label, watch_bindings=bool(steps))


def _traced(scenario: Scenario, loader: str, program: str, label: str, arguments: dict[str, Any]) -> Canary:
    """The variables go to the loader under test alone, since they may well break the canary's interpreter."""
    variables = {name: scenario.env[name] for name in _LOADER_VARIABLES if name in scenario.env}
    plain = replace(scenario.setting(**dict.fromkeys(variables)), executable=None, opens=())
    step = Step(
        "linkage", {"trace": [loader, scenario.root.realpath(program)], "variables": variables, **arguments}
    )
    return Canary(plain, (step,), label, watch_bindings="captures" in arguments)


def words_of(failures: Sequence[Failure]) -> list[str]:
    """One of these is in the loader's message if it fails as predicted."""
    words = (
        failure.version or "" if failure.kind == "missing-version" else os.path.basename(failure.name)
        for failure in failures
    )
    return list(dict.fromkeys(words))


def prove(audit: Audit, case: Case, failures: Sequence[Failure], control: Canary | None) -> Proof:
    """`control` is the nearest scenario that is known to work. Without one, the bare process serves."""
    if reason := audit.lab.closed_because:
        return Proof("predicted", f"not tried: {reason}")
    words = words_of(failures)
    trial = canary_for(audit.linker, case, f"{case.label} as it is", about=words)
    if trial is None or any(failure.kind == "missing-interpreter" for failure in failures):
        return Proof("predicted", "not tried: no canary can load it on this machine")
    if case.starts and failures[0].kind in ("isa-level", "execstack"):
        # The loader makes these checks only when it is about to run the program.
        if failures[0].path == case.scenario.root.realpath(case.name) or failures[0].kind == "execstack":
            return Proof("predicted", "not tried: only starting the program would show it")
        trial = Canary(
            replace(case.scenario, executable=None, opens=(Open(failures[0].path or ""),)), (), trial.label
        )
    outcome = audit.lab.run(trial, needed=False)
    if outcome.kind == "unavailable":
        return Proof("predicted", f"not tried: {outcome.detail}")
    if outcome.passed and failures[0].kind == "foreign-libc":
        return _prove_mismatch(audit, case, failures[0])
    if outcome.passed and not case.starts and trial.scenario.executable is None:
        return Proof("predicted", "the canary loaded it, but its interpreter brings libraries of its own")
    # A library that is cut short is mapped all the same, and the process dies of SIGBUS.
    truncated = outcome.kind == "signal" and failures[0].kind == "bad-file"
    if (
        outcome.failed
        and not truncated
        and not any(word in outcome.detail + outcome.output for word in words)
    ):
        return Proof("predicted", f"the canary met another fault first: {outcome.detail}")
    suspects = {failure.requester.path for failure in failures if failure.requester and not case.starts}
    control = control or Canary(_bare(trial.scenario), (), "the bare canary")
    return audit.lab.prove(trial, control, suspects=suspects, otherwise="predicted")


def _prove_mismatch(audit: Audit, case: Case, failure: Failure) -> Proof:
    """The trace mode runs none of libc's code, so the canary's interpreter is started with that libc."""
    bare = replace(_bare(case.scenario), executable=None)
    trial = Canary(bare.setting(LD_PRELOAD=failure.path), (), "the bare canary with that libc")
    outcome = audit.lab.run(trial)
    if outcome.passed:
        return Proof("suspected", "the canary ran with this pair, but it does not use all of libc")
    if outcome.kind != "signal":
        return Proof("predicted", "not tried: only starting the program would show it")
    return audit.lab.prove(trial, Canary(bare, (), "the bare canary"), otherwise="predicted")


def _bare(scenario: Scenario) -> Scenario:
    return replace(scenario.setting(**dict.fromkeys(_LOADER_VARIABLES)), opens=())
