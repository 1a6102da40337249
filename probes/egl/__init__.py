"""EGL: libglvnd and its vendors."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from envaudit import Finding, Probe

from .. import icd
from ..icd.api import REFUSED
from ..icd.canaries import VendorSurvey, as_configured, changes_that_give_a_device
from ..icd.facts.mesa import mixed_releases
from ..icd.facts.vendors import Vendor
from ..icd.remedies import reinstalling
from ..icd.rules.mesa import device_trial, explained_by_mix
from . import rules
from .facts import API, EglFacts, gather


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
        trial = device_trial(survey, vendor)
        if (canary := trial.canary) and (outcome := audit.lab.run(canary)).failed:
            audit.trials[canary] = trial
            cure = reinstalling(audit, renderer) if renderer else None
            proof = survey.prove_alone(vendor, canary)
            yield _explain(
                facts, survey, vendor, rules.no_display(stack, vendor, renderer, outcome, proof, cure)
            )


def _explain(facts: EglFacts, survey: VendorSurvey, vendor: Vendor, broken: Finding) -> Finding:
    renderer = facts.renderers.get(vendor)
    mix = mixed_releases(survey.audit, vendor.path, renderer) if vendor.path and renderer else None
    return explained_by_mix(survey, vendor, broken, mix) if mix else broken


PROBE = Probe(
    name="egl",
    summary="EGL vendors, alone and together",
    examine=partial(icd.examine, API, gather, own_rules=_refusals, explain=_explain),
    pages=Path(__file__).with_name("pages"),
    components=partial(icd.components, gather),
    plugins=partial(icd.plugins, gather),
    gather=gather,
    libraries=("libEGL*",),
    early=True,
)
