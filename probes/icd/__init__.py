"""What the GPU APIs have in common: a loader that opens vendors, which manifests or their names lead it to.

This is no probe. Each API's probe describes its loader in an `Api`, and adds the rules that are its own.
The course is the same for all: as configured, each vendor alone, the vendors together, then the layers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from envaudit import Audit, Canary, Checked, Component, Finding, Reader, Remedy, Target
from envaudit.toolkit import (
    Conflict,
    ConflictCase,
    Plugin,
    Proof,
    Result,
    explain_conflict,
    hung_on_gpu,
    remedy_of,
    side_by_side,
    where_it_is_set,
)

from . import canaries, coverage, remedies, rules
from .api import Api, BadSetting
from .canaries import VendorSurvey, as_configured, with_only
from .facts import Facts, Stack, processes_of
from .facts.vendors import Vendor

_GPU_STAYS_OUT = "a GPU that may have been hidden on purpose is not started"

F = TypeVar("F", bound=Facts)
Gather = Callable[[Reader, Target], F | None]
OwnRules = Callable[[F, VendorSurvey], Iterable[Result]]
Explain = Callable[[F, VendorSurvey, Vendor, Finding], Finding]
"""Gives the finding that a vendor fails or is dropped its cause, where the API's probe knows that."""


def examine(
    api: Api,
    gather: Gather[F],
    audit: Audit,
    own_rules: OwnRules[F] | None = None,
    explain: Explain[F] | None = None,
) -> Iterator[Result]:
    chosen: list[F] = []
    for target in (each for named in audit.targets for each in processes_of(audit, api, named)):
        facts = audit.facts(gather, target)
        on_host = [each.stack.view for each in chosen if each.stack.target.kind == "host"]
        if facts is None:
            if target.hosts_stacks:
                yield Checked(api.name, f"it does not use {api.title}", target.name, relevant=False)
        # An interpreter that would load the very files that the host does has nothing to add.
        elif target.kind == "python" and facts.stack.view in on_host:
            summary = f"it gets the same {api.title} as the host"
            yield Checked(api.name, summary, target.name, relevant=facts.needed, implied=True)
        else:
            chosen.append(facts)
    examined = side_by_side(lambda facts: list(_examine(audit, facts, own_rules, explain)), chosen)
    for facts, results in zip(chosen, examined, strict=True):
        yield from (_for_launcher(audit, facts.stack.target, result) for result in results)


def _for_launcher(audit: Audit, process: Target, result: Result) -> Result:
    """Only this probe knows with which variables a folder's launcher starts the process."""
    if not isinstance(result, Finding):
        return result
    named = next(target for target in audit.targets if target.name == process.name)
    cures = (where_it_is_set(audit, named, process.scenario, remedy) for remedy in result.remedies)
    return replace(result, remedies=tuple(cures))


def components(gather: Gather[Facts], audit: Audit, target: Target) -> list[Component]:
    facts = audit.facts(gather, target)
    if not (facts and facts.stack.loader):
        return []
    works_in = canaries.with_every_kernel(audit, facts.stack)
    return [replace(canaries.component(facts.stack, each), works_in=works_in) for each in facts.stack.usable]


def plugins(gather: Gather[Facts], audit: Audit, target: Target) -> Iterable[Plugin]:
    facts = audit.facts(gather, target)
    return remedies.plugins(facts.stack) if facts else ()


def _examine(
    audit: Audit, facts: F, own_rules: OwnRules[F] | None, explain: Explain[F] | None
) -> Iterator[Result]:
    stack, lab = facts.stack, audit.lab
    yield from coverage.of_loader(facts)
    if fault := _fault_of_loader(audit, facts):
        yield fault
        return
    vendors = VendorSurvey(audit, stack)
    surveys, findings = [vendors], _faults_of_members(facts, vendors, explain)
    own = list(own_rules(facts, vendors)) if own_rules else []
    severities = {each.severity for each in (*findings, *own) if isinstance(each, Finding)}
    explained = bool(severities - {"info"})
    # That a manifest is stale does not say why the loader finds no other.
    only_stale = facts.has_only_stale(stack) and "error" not in severities
    settings = stack.discovery.bad_settings
    if selection := _stale_selection(facts, vendors, findings) if only_stale else None:
        findings, unset = [selection], {change.subject for change in facts.stale_selectors()}
        settings = tuple(setting for setting in settings if setting.variable not in unset)
    if stack.layers:
        surveys.append(VendorSurvey(audit, stack, below=vendors.compatible))
        findings += _faults_of_members(facts, surveys[1], None)
    configured = as_configured(audit, stack)
    as_is = lab.run(configured) if stack.loader else None
    if as_is and as_is.failed and not findings:
        proof = lab.prove(configured, vendors.only(vendors.compatible))
        findings.append(rules.loader_broken(stack, as_is, proof, all_tried=not lab.stopped_because))
    yield from findings
    yield from (_bad_setting(facts, vendors, setting) for setting in settings)
    cause_is_open = not explained or (only_stale and not selection)
    if as_is and cause_is_open and (rules.has_no_device(as_is) or lab.closed_because):
        yield from _settings_that_leave_no_device(audit, facts)
    if as_is and not explained:
        yield from coverage.of_configuration(stack, as_is)
    for survey in surveys:
        yield from coverage.of_survey(survey)
    yield from own


def _fault_of_loader(audit: Audit, facts: Facts) -> Finding | None:
    """A failure after which no vendor is tried: each would fail with the loader, or the GPU has hung."""
    stack, lab = facts.stack, audit.lab
    if not stack.loader:
        return None
    configured, no_vendor = as_configured(audit, stack), with_only(audit, stack, ())
    no_loader = Canary(configured.scenario, label=f"without {stack.api.title}")
    if facts.loader_failure and not lab.run(no_vendor).passed:
        proof = lab.prove(no_vendor, no_loader, otherwise="predicted")
        return rules.loader_unloadable(stack, facts.loader_failure, proof)
    as_is = lab.run(configured)
    if hung_on_gpu(configured, as_is) and len(stack.vendors) > 1:
        return rules.loader_broken(stack, as_is, lab.prove(configured, no_vendor))
    if as_is.failed and lab.run(no_vendor).failed:
        return rules.loader_broken(stack, lab.run(no_vendor), lab.prove(no_vendor, no_loader))
    return None


def _faults_of_members(facts: F, survey: VendorSurvey, explain: Explain[F] | None) -> list[Finding]:
    thorough = survey.audit.options.thorough
    if facts.needed or thorough:
        survey.explore(every_pair=thorough)
    else:
        survey.try_given_order()
    alone = side_by_side(partial(_fault_alone, facts, survey, explain), survey.members)
    return [*filter(None, alone), *side_by_side(partial(_conflict, survey), survey.conflicts)]


def _fault_alone(
    facts: F, survey: VendorSurvey, explain: Explain[F] | None, vendor: Vendor
) -> Finding | None:
    flaw, repairs = vendor.entry.flaw, facts.repairs[vendor]
    if survey.outcome(vendor).failed:
        survey.audit.trials[survey.only([vendor])] = survey.trial(vendor)
    # What the files explain comes first: some loaders fail outright on a manifest that others skip.
    if survey.is_broken(vendor) and not (vendor.failure or (flaw and flaw.certain)):
        proof = survey.prove_alone(vendor, survey.only([vendor]))
        broken = rules.vendor_broken(survey, vendor, proof, remedies.for_broken(survey, vendor))
        return explain(facts, survey, vendor, broken) if explain else broken
    if loss := canaries.prove_dropped(survey, vendor, repairs):
        cures = remedies.for_dropped(facts, survey, vendor)
        dropped = rules.vendor_dropped(facts, survey, vendor, loss, cures)
        return explain(facts, survey, vendor, dropped) if explain else dropped
    return None


def _conflict(survey: VendorSurvey, conflict: Conflict[Vendor]) -> Finding:
    audit, stack = survey.audit, survey.stack
    case = ConflictCase(audit, survey, conflict)
    explanation = explain_conflict(case)
    # A run that has lost a device ends well, so it is held to the devices that the members have alone.
    as_is = audit.lab.run(as_configured(audit, stack, expects=case.canary.expects))
    proof = survey.for_target(conflict.proof, case.members)
    cures = remedies.for_conflict(stack, case, explanation)
    return rules.vendor_conflict(stack, case, explanation, as_is, proof, cures)


def _bad_setting(facts: Facts, survey: VendorSurvey, setting: BadSetting) -> Finding:
    audit, stack = survey.audit, facts.stack
    hidden, cure = stack.revealed_by([setting.repair]), remedy_of(setting.repair)
    # Vendors that someone may have hidden on purpose are not started.
    if not (hidden and stack.loader) or setting.maybe_deliberate:
        return rules.bad_setting(stack, setting, hidden, "info", Proof("predicted"), cure)
    control = as_configured(audit, stack.changed(cure.changes))
    proof = canaries.prove_hidden(audit, stack, control, cure.summary, "predicted")
    severity = rules.severity_of_loss(facts, survey, hidden, audit.lab.run(control))
    return rules.bad_setting(stack, setting, hidden, severity, proof, audit.lab.try_remedy(cure, control))


def _stale_selection(facts: Facts, survey: VendorSurvey, drops: Iterable[Finding]) -> Finding | None:
    """For variables that select only stale vendors, and hide one with a device. It stands for the `drops`."""
    audit, stack, changes = survey.audit, facts.stack, facts.stale_selectors()
    if not (stack.loader and changes and (hidden := stack.revealed_by(changes))):
        return None
    cure, control = remedy_of(*changes), canaries.after(audit, stack, changes)
    outcome = audit.lab.run(control) if control else None
    if control and outcome and outcome.passed and outcome.devices:
        proof = canaries.prove_hidden(audit, stack, control, cure.summary, "predicted")
        cure = _tried_if_whole(audit, stack, cure, control)
    else:
        unrun = outcome is None or outcome.kind == "unavailable"
        if not rules.offers_device([vendor for vendor in hidden if vendor.gpu or unrun], None):
            return None
        why_not = audit.lab.closed_because or (outcome.detail if outcome and unrun else _GPU_STAYS_OUT)
        proof = Proof("predicted", f"not tried: {why_not}")
    repairs = [each for drop in drops for each in drop.remedies if each.changes[0].kind == "write-manifest"]
    return rules.stale_selection(facts, survey, hidden, proof, cure, repairs)


def _tried_if_whole(audit: Audit, stack: Stack, cure: Remedy, control: Canary) -> Remedy:
    """Where the GPU's drivers had to stay out, what was run is not what the remedy gives."""
    whole = control.scenario == as_configured(audit, stack.changed(cure.changes)).scenario
    return (audit.lab.try_remedy(cure, control) if whole else None) or cure


def _settings_that_leave_no_device(audit: Audit, facts: Facts) -> Iterator[Finding]:
    """The settings that nobody makes in order to hide a device are tried before those that choose one."""
    stack = facts.stack
    search = partial(canaries.changes_that_give_a_device, audit, stack)
    changes = search(selectors=False) or search(selectors=True)
    if changes and (control := canaries.after(audit, stack, changes)):
        cure = remedy_of(*changes)
        proof = canaries.prove_hidden(audit, stack, control, cure.summary, "suspected")
        tried = _tried_if_whole(audit, stack, cure, control)
        yield rules.no_device(facts, stack.revealed_by(changes), proof, tried)
    elif changes := canaries.changes_that_reveal_an_untried_vendor(audit, stack):
        why_not = audit.lab.closed_because or _GPU_STAYS_OUT
        proof = Proof("suspected", f"not tried: {why_not}")
        yield rules.no_device(facts, stack.revealed_by(changes), proof, remedy_of(*changes))
