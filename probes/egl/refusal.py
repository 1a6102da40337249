"""The rule `egl.vendor-broken`, for a vendor that will initialise no display.

A refusal alone is no fault: Mesa lists the GPUs that it has no driver for, and lists its software device
even where the package with the software renderer was left out, as in many container images.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from envaudit.audit.findings import finding
from envaudit.canary.spec import Canary
from envaudit.report.records import Evidence, Finding

from ..icd.api import REFUSED
from ..icd.bench import Bench
from ..icd.dropped import reinstalling
from ..icd.environment import settings_of, variable_cure
from ..icd.stack import Stack
from ..icd.strings import all_built_in
from ..icd.vendors import Vendor

_RENDERER = "swrast_dri.so"


def refusals(bench: Bench) -> Iterator[Finding]:
    """While one vendor serves programs, the refusals of the others harm none."""
    stack = bench.stack
    if stack.loader and REFUSED in bench.lab.run(stack.as_configured()).facts:
        refusing = (vendor for vendor in bench.survey.working if REFUSED in bench.alone(vendor).facts)
        yield from filter(None, (_refusal(bench, vendor) for vendor in refusing))


def _refusal(bench: Bench, vendor: Vendor) -> Finding | None:
    stack, lab = bench.stack, bench.lab
    trial = _insisting(bench.canary([vendor]))
    outcome = lab.run(trial)
    if not outcome.failed:
        return None
    renderer = _software_renderer(stack, vendor) if outcome.facts.get(REFUSED) == "software" else None
    cure = variable_cure(lab, trial)
    if cure and cure.devices:
        control = trial.on(trial.scenario.changed(cure.changes), cure.summary)
        cause, renderer = f"It works without {settings_of(cure)}.", None
    elif renderer:
        control, cure = bench.canary(()), reinstalling(bench, renderer)
        cause = f"Its software renderer, {renderer}, is installed and needs no GPU, but does not start."
    else:
        return None
    said = [line for line in outcome.output.splitlines() if line.startswith("libEGL")]
    return finding(
        "egl.vendor-broken",
        vendor.name,
        "error",
        bench.for_target(lab.prove(trial, control), [vendor]),
        f"EGL programs fail: {vendor.label} can initialise no display",
        target=stack.target,
        cause=cause,
        established=False,
        files=[*vendor.files, renderer],
        evidence=[Evidence("log", f"it printed: {said[0][:300]}")] if said else [],
        remedies=[cure],
    )


def _insisting(canary: Canary) -> Canary:
    steps = (replace(step, arguments={**step.arguments, "need_display": True}) for step in canary.steps)
    return replace(canary, steps=tuple(steps))


def _software_renderer(stack: Stack, vendor: Vendor) -> str | None:
    """Where Mesa looks for it. From 24.2 on it is part of a library that the vendor links."""
    linker, scenario = stack.audit.linker, stack.target.scenario
    usual = all_built_in(linker.readable(vendor.path or ""), "/dri")
    folders = [*scenario.env.entries("LIBGL_DRIVERS_PATH"), *":".join(usual).split(":")]
    paths = [os.path.join(scenario.cwd, folder, _RENDERER) for folder in folders if folder]
    linked = [path for path in vendor.loads if os.path.basename(path).startswith("libgallium")]
    return next(filter(linker.root.is_file, linked + paths), None)
