"""A program's own libraries, which can fail together before `main`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict, replace

from envaudit.audit import standin
from envaudit.audit.components import together
from envaudit.audit.context import Audit
from envaudit.audit.probe import Component
from envaudit.audit.target import Target
from envaudit.canary.spec import Canary
from envaudit.canary.survey import Survey
from envaudit.linker import Loaded
from envaudit.report.records import Finding, Step

from .findings import conflicts


def startup_conflicts(audit: Audit, target: Target) -> Iterator[Finding]:
    if target.kind != "program" or audit.lab.closed_because:
        return
    whole = standin.without_failing_opens(audit.linker, standin.replica(audit.linker, target.scenario))
    plain, opens = replace(whole, opens=()), whole.opens
    if len(opens) < 2 or not audit.lab.run(Canary(whole, label=f"the libraries of {target.name}")).failed:
        return
    libraries = [
        Component(
            _name(opened.group[0]),
            os.path.basename(opened.open.name),
            Step("load", asdict(opened.open)),
            (opened.group[0].path,),
        )
        for opened in audit.linker.load(whole).opened
    ]
    survey = Survey(audit.lab, libraries, lambda members: together(plain, members))
    survey.explore()
    # ld.so runs constructors in an order of its own, so only what fails both ways is sure to strike.
    sure = all(conflict.reverse and conflict.reverse.failed for conflict in survey.conflicts)
    yield from conflicts(audit, target, survey, "error" if sure else "warning")


def _name(library: Loaded) -> str:
    return (library.elf.soname or os.path.basename(library.path)).partition(".so")[0]
