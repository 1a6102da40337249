"""EGL: libglvnd and its vendors."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from envaudit import Finding, Probe, Trial
from envaudit.toolkit import of_variables, remedy_of

from .. import icd
from ..icd.api import REFUSED
from ..icd.canaries import VendorSurvey, as_configured, changes_that_give_a_device, with_arguments
from ..icd.facts.vendors import Vendor
from ..icd.remedies import reinstalling
from . import rules
from .facts import API, DRIVERS_PATH, EglFacts, gather, mixed_releases


def _refusals(facts: EglFacts, survey: VendorSurvey) -> Iterator[Finding]:
    """The vendors that will initialise no display, though they could.

    A refusal alone is no fault: Mesa lists the GPUs that it has no driver for, and lists its software device
    even where the package with the software renderer was left out, as in many container images.
    """
    audit, stack = survey.audit, facts.stack
    # While one vendor serves programs, the refusals of the others harm none.
    if not stack.loader or REFUSED not in audit.lab.run(as_configured(audit, stack)).facts:
        return
    for vendor in survey.working:
        refused = survey.alone[vendor].facts.get(REFUSED)
        renderer = facts.renderers.get(vendor) if refused == "software" else None
        if not (renderer or (refused and changes_that_give_a_device(audit, stack, selectors=False))):
            continue
        trial = with_arguments(API, survey.only([vendor]), need_display=True)
        if (outcome := audit.lab.run(trial)).failed:
            # A change after which it lists no display at all passes, and cures nothing.
            audit.trials[trial] = Trial.of(trial, cured=lambda later: bool(later.devices))
            cure = reinstalling(audit, renderer) if renderer else None
            proof = survey.prove_alone(vendor, trial)
            yield _explain(
                facts, survey, vendor, rules.no_display(stack, vendor, renderer, outcome, proof, cure)
            )


def _explain(facts: EglFacts, survey: VendorSurvey, vendor: Vendor, broken: Finding) -> Finding:
    audit, renderer = survey.audit, facts.renderers.get(vendor)
    if not (renderer and (releases := mixed_releases(audit, vendor, renderer))):
        return broken
    canary = with_arguments(API, survey.only([vendor]), need_display=True)
    trial = Trial.of(canary, cured=lambda later: bool(later.devices))
    settings = of_variables(trial.scenario, {DRIVERS_PATH} & set(trial.scenario.env))
    cures = audit.tested((remedy_of(each.off) for each in settings), trial)
    return rules.mixed_mesa(broken, vendor, audit.root.realpath(renderer), releases, cures)


PROBE = Probe(
    name="egl",
    summary="EGL vendors, alone and together",
    examine=partial(icd.examine, API, gather, own_rules=_refusals, explain=_explain),
    pages=Path(__file__).with_name("pages"),
    components=partial(icd.components, gather),
    plugins=partial(icd.plugins, gather),
    gather=gather,
    libraries=("libEGL*",),
)
