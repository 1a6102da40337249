"""EGL: libglvnd and its vendors."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from envaudit import Finding, Probe, Trial

from .. import icd
from ..icd.api import REFUSED
from ..icd.canaries import VendorSurvey, as_configured, changes_that_give_a_device, with_arguments
from ..icd.remedies import reinstalling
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
        trial = with_arguments(API, survey.only([vendor]), need_display=True)
        if (outcome := audit.lab.run(trial)).failed:
            # A change after which it lists no display at all passes, and cures nothing.
            audit.trials[trial] = Trial.of(trial, cured=lambda later: bool(later.devices))
            cure = reinstalling(audit, renderer) if renderer else None
            yield rules.no_display(stack, vendor, renderer, outcome, survey.prove_alone(vendor, trial), cure)


PROBE = Probe(
    name="egl",
    summary="EGL vendors, alone and together",
    examine=partial(icd.examine, API, gather, _refusals),
    pages=Path(__file__).with_name("pages"),
    components=partial(icd.components, gather),
    plugins=partial(icd.plugins, gather),
    gather=gather,
    libraries=("libEGL*",),
)
