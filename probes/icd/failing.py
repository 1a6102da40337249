"""The rules for what fails when it runs: `vendor-broken`, `vendor-conflict` and `loader-broken`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from envaudit.audit.findings import finding
from envaudit.canary.spec import Canary, Outcome, telling_frame
from envaudit.canary.survey import Conflict
from envaudit.report.records import Evidence, Finding, Remedy
from envaudit.scenario import Open

from ..conflicts.case import Case
from ..conflicts.cause import NOT_ESTABLISHED, cause_of
from ..conflicts.cures import keeping_all, leaving_one_out
from ..conflicts.wording import verb
from .bench import Bench, disabling, is_silent_loss
from .environment import settings_of, variable_cure
from .stack import Stack
from .vendors import Vendor


def broken(bench: Bench, vendor: Vendor) -> Finding:
    stack, trial, outcome = bench.stack, bench.canary([vendor]), bench.alone(vendor)
    proof = bench.for_target(bench.lab.prove(trial, bench.canary(())), [vendor])
    cure = variable_cure(bench.lab, trial) if proof.verdict == "confirmed" else None
    other_gpus = any(bench.alone(other).gpus for other in bench.survey.working)
    hides_gpu = vendor.gpu and not vendor.entry.layer and not other_gpus
    removals = dict.fromkeys([bench.without(vendor), disabling(vendor)])
    return finding(
        f"{stack.api.name}.vendor-broken",
        vendor.name,
        "warning" if outcome.kind == "wrong-value" else "error",
        proof,
        f"The {stack.api.title} {bench.noun} {vendor.label} {verb(outcome, plural=False)} by itself",
        target=stack.target,
        cause=_cause(outcome, cure),
        established=False,
        files=[*vendor.files, *_intruders(bench, trial, cure)],
        evidence=_evidence(outcome, _intruders(bench, trial, cure)),
        remedies=[
            cure,
            *(
                bench.tried_without(vendor, replace(r, loses=vendor.label, hides_gpu=hides_gpu))
                for r in removals
            ),
        ],
    )


def conflict(bench: Bench, found: Conflict[Vendor]) -> Finding:
    stack = bench.stack
    case = Case(stack.audit, bench.survey, found)
    cause, outcome = cause_of(case), case.outcome
    # A run that has lost a device ends well, so it is held to the devices that the members have alone.
    as_is = bench.lab.run(replace(stack.as_configured(), expects=case.canary.expects))
    # In the other order it only waits for the next reinstall, which may change the order of the folder.
    strikes = (case.in_given_order or case.fails_both_ways) and not as_is.passed
    silent = outcome.kind == "wrong-value" or is_silent_loss(outcome)
    what = (
        "lose one of them"
        if is_silent_loss(outcome)
        else verb(outcome, plural=True).replace("end the program", "exit")
    )
    when = f"{case.labels} are {'both' if len(case.members) == 2 else 'all'} enabled"
    order = (
        [] if strikes else [Evidence("note", "the loader's present order passes; a reinstall can change it")]
    )
    return finding(
        f"{stack.api.name}.vendor-conflict",
        case.subject,
        "error" if strikes and not silent else "warning",
        bench.for_target(found.proof, case.members),
        f"{stack.api.title} programs {'' if strikes else 'can '}{what} when {when}",
        target=stack.target,
        cause=cause.text,
        established=bool(cause.evidence or cause.files),
        files=[*(file for vendor in case.members for file in vendor.files), *cause.files],
        evidence=[*cause.evidence, *order],
        remedies=[
            *keeping_all(case, cause, f"{stack.api.title} programs"),
            *leaving_one_out(case, bench.without),
        ],
    )


def loader_unloadable(stack: Stack) -> Finding | None:
    """Every vendor is lost with it, and none of them is at fault."""
    audit, api = stack.audit, stack.api
    opening = stack.target.scenario.opening(Open(stack.loader or api.soname, lazy=True))
    failures = audit.linker.load(opening).opened[-1].failures
    if not (failure := next((each for each in failures if not each.deferred), None)) or not stack.loader:
        return None
    trial, control = stack.canary(()), Canary(stack.scenario, label=f"without {api.title}")
    if audit.lab.run(trial).passed:
        return None
    requester = failure.requester.path if failure.requester else None
    return finding(
        f"{api.name}.loader-broken",
        api.soname,
        "error",
        audit.lab.prove(trial, control, otherwise="predicted"),
        f"The {api.title} loader cannot be loaded",
        target=stack.target,
        cause=failure.message,
        files=[stack.loader, failure.path],
        evidence=[Evidence("load", failure.message, requester, failure.path, failure.name, bad=True)],
        remedies=[variable_cure(audit.lab, trial) if audit.lab.run(trial).failed else None],
    )


def loader_broken(stack: Stack, trial: Canary, control: Canary) -> Finding:
    """For a failure that no vendor accounts for."""
    lab = stack.audit.lab
    outcome, cure = lab.run(trial), variable_cure(lab, trial)
    if cure and not lab.run(control).passed:
        control = trial.on(trial.scenario.changed(cure.changes), cure.summary)
    return finding(
        f"{stack.api.name}.loader-broken",
        stack.api.soname,
        "error",
        lab.prove(trial, control),
        f"{stack.api.title} {verb(outcome, plural=False)}, and no {stack.api.noun} is to blame",
        target=stack.target,
        cause=_cause(outcome, cure),
        established=False,
        files=[stack.loader],
        evidence=_evidence(outcome, []),
        remedies=[cure],
    )


def _cause(outcome: Outcome, cure: Remedy | None) -> str:
    if cure:
        return f"It works without {settings_of(cure)}."
    return outcome.detail if outcome.kind in ("error", "wrong-value") else NOT_ESTABLISHED


def _intruders(bench: Bench, trial: Canary, cure: Remedy | None) -> list[str]:
    """The files that only the harmful variables bring into the process."""
    if not cure:
        return []
    cured = bench.lab.run(trial.on(trial.scenario.changed(cure.changes), cure.summary))
    return sorted(bench.lab.run(trial).mapped - cured.mapped)


def _evidence(outcome: Outcome, intruders: list[str]) -> Iterator[Evidence]:
    if outcome.stage:
        yield Evidence("note", f"it got as far as the stage “{outcome.stage}”")
    if outcome.kind in ("signal", "exit") and (lines := outcome.output.strip().splitlines()):
        yield Evidence("log", f"it last printed: {lines[-1][:200]}")
    frame = telling_frame(outcome.crash) if outcome.crash else None
    if outcome.crash and frame and frame.library in intruders:
        outer = outcome.crash.frames[outcome.crash.frames.index(frame) :]
        if caller := next((f.library for f in outer if f.library and f.library != frame.library), None):
            text = f"{os.path.basename(caller)} calls {frame.symbol or 'code'} in {frame.library}"
            yield Evidence("binding", text, caller, frame.library, frame.symbol, bad=True)
