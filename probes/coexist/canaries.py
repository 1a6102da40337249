"""The two surveys: of the probes' components, and of a program's own libraries."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from envaudit import Audit, Canary, Component, Step, Target, stand_in
from envaudit.toolkit import Survey, replica, together, without_failing_opens

from .facts import Hazard


def survey_components(
    audit: Audit, target: Target, components: Sequence[Component], likely: Sequence[Hazard]
) -> Survey[Component]:
    canary_of = partial(together, stand_in(audit, target))
    survey = Survey[Component](
        audit.lab, components, canary_of, cut_short=_only_starting, works_in=lambda each: each.works_in
    )
    # The cap keeps the runs of a healthy machine linear in its components.
    first = [hazard.pair for hazard in likely][: len(components)]
    sure = [hazard.pair for hazard in likely[: len(components)] if hazard.strong]
    survey.explore(likely=first, sure=sure, every_pair=audit.options.thorough)
    return survey


def _only_starting(canary: Canary, component: Component) -> Canary:
    steps = ((component.start or step) if step == component.step else step for step in canary.steps)
    return replace(canary, steps=tuple(steps))


def survey_start_up(audit: Audit, target: Target) -> Survey[Component] | None:
    """The survey of a program's libraries, if they fail together before `main`."""
    if target.kind != "program" or audit.lab.closed_because:
        return None
    whole = without_failing_opens(audit.linker, replica(audit.linker, target.scenario))
    if (
        len(whole.opens) < 2
        or not audit.lab.run(Canary(whole, label=f"the libraries of {target.name}")).failed
    ):
        return None
    libraries = []
    for opened in audit.linker.load(whole).opened:
        library, label = opened.group[0], os.path.basename(opened.open.name)
        name = (library.elf.soname or os.path.basename(library.path)).partition(".so")[0]
        libraries.append(Component(name, label, Step("load", asdict(opened.open)), (library.path,)))
    survey = Survey[Component](audit.lab, libraries, partial(together, replace(whole, opens=())))
    survey.explore()
    return survey
