"""OpenCL: the ICD loaders and their vendors."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from envaudit import Finding, Probe

from .. import caches, icd
from ..icd.canaries import VendorSurvey, as_configured
from ..icd.facts.vendors import Vendor
from ..icd.rules import severity_of_loss
from . import canaries, remedies, rules
from .facts import OpenclFacts, gather
from .facts.loaders import API


def _own_rules(facts: OpenclFacts, survey: VendorSurvey) -> Iterator[Finding]:
    audit, stack, lab = survey.audit, facts.stack, survey.audit.lab
    builds = (vendor for vendor in stack.usable if vendor.family == "pocl")
    pocl = next((vendor for vendor in builds if lab.closed_because or survey.outcome(vendor).devices), None)
    if pocl and (cache := facts.closed_cache):
        trial, control = canaries.with_users_cache(audit, stack, pocl, cache)
        if not lab.run(trial).passed:
            proof = lab.prove(trial, control, otherwise="predicted")
            # The control's private folder stands for the new one, so that nothing is left there.
            cure = lab.try_remedy(remedies.other_cache(cache), control)
            yield rules.cache_unusable(
                stack, pocl, cache, severity_of_loss(facts, survey, [pocl]), proof, cure
            )
    if pocl and "caches" not in audit.options.skip:
        yield from caches.bad_entries(audit, stack.target, "pocl")
    for disagreement in facts.disagreements:
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(remedies.for_disagreement, audit, disagreement)
            proof = canaries.prove_disagreement(audit, disagreement)
        seeing = lab.run(as_configured(audit, disagreement.seeing))
        severity = severity_of_loss(facts, survey, disagreement.missed, seeing)
        yield rules.loaders_disagree(disagreement, severity, proof, pending.result())
    for pair in facts.known_pairs:
        # A conflict that the survey has proved has a finding of its own.
        groups = (set(conflict.members) for conflict in survey.conflicts)
        if not any(group & set(pair.one) and group & set(pair.other) for group in groups):
            proof = canaries.prove_known_pair(survey, pair)
            if pair.affected or proof.verdict != "cleared":
                yield rules.known_conflict(stack, pair, proof, remedies.for_known_pair(pair))


def _explain(facts: OpenclFacts, survey: VendorSurvey, vendor: Vendor, broken: Finding) -> Finding:
    lacking = rules.lacking_for_link(survey.outcome(vendor)) if vendor.family == "pocl" else []
    if not lacking:
        return broken
    cure = remedies.for_link(survey, vendor, lacking, facts.system_linker)
    return rules.cannot_link(broken, vendor, lacking, facts.system_linker, cure)


PROBE = Probe(
    name="opencl",
    summary="OpenCL loaders and vendors, alone and together",
    examine=partial(icd.examine, API, gather, own_rules=_own_rules, explain=_explain),
    pages=Path(__file__).with_name("pages"),
    components=partial(icd.components, gather),
    plugins=partial(icd.plugins, gather),
    gather=gather,
    libraries=("libOpenCL*",),
    early=True,
)
