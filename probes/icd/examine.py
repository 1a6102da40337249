"""The course of a scan of one API: as configured, each vendor alone, together, then the layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from envaudit.audit.context import Audit
from envaudit.audit.probe import Result
from envaudit.canary.lab import hung_on_gpu, side_by_side
from envaudit.canary.spec import Canary, Outcome
from envaudit.report.records import Checked, Finding, NotChecked

from .api import REFUSED, Api
from .bench import Bench
from .coverage import bench_coverage, loader_coverage
from .deviceless import deviceless
from .dropped import dropped
from .failing import broken, conflict, loader_broken, loader_unloadable
from .settings import bad_setting
from .stack import Stack, stack_of
from .vendors import Vendor

OwnRules = Callable[[Bench], Iterable[Result]]


def examine(audit: Audit, api: Api, own_rules: OwnRules | None = None) -> Iterator[Result]:
    stacks: list[Stack] = []
    for target in audit.targets:
        stack = stack_of(audit, api, target)
        if stack is None:
            if target.hosts_stacks:
                yield Checked(api.name, f"it does not use {api.title}", target.name)
        # An interpreter that would load the very files that the host does has nothing to add.
        elif target.kind != "python" or not any(
            s.target.kind == "host" and s.view == stack.view for s in stacks
        ):
            stacks.append(stack)
    for results in side_by_side(lambda stack: list(_examine(stack, own_rules)), stacks):
        yield from results


def _examine(stack: Stack, own_rules: OwnRules | None) -> Iterator[Result]:
    lab, configured = stack.audit.lab, stack.as_configured()
    yield from loader_coverage(stack)
    if unloadable := loader_unloadable(stack):
        yield unloadable
        return
    as_is = lab.run(configured) if stack.loader else None
    if as_is and as_is.failed:
        if hung_on_gpu(configured, as_is) and len(stack.vendors) > 1:
            yield loader_broken(stack, configured, stack.canary(()))
            return
        if lab.run(bare := stack.canary(())).failed:
            yield loader_broken(stack, bare, Canary(stack.scenario, label=f"without {stack.api.title}"))
            return
    benches = [Bench(stack)]
    findings = _findings(benches[0])
    own = list(own_rules(benches[0])) if own_rules else []
    explained = any(isinstance(each, Finding) and each.severity != "info" for each in (*findings, *own))
    if stack.layers:
        benches.append(Bench(stack, below=benches[0].peaceful()))
        findings += _findings(benches[1])
    if as_is and as_is.failed and not findings:
        findings.append(loader_broken(stack, configured, benches[0].canary(benches[0].peaceful())))
    yield from findings
    yield from (bad_setting(stack, setting) for setting in stack.discovery.bad_settings)
    if as_is and not explained:
        yield from _without_device(stack, as_is)
    for bench in benches:
        yield from bench_coverage(bench)
    yield from own


def _without_device(stack: Stack, as_is: Outcome) -> Iterator[Result]:
    """A canary that found nothing to work on has passed, and has shown nothing."""
    # A device that is busy or takes no source code is there, and is listed as not checked already.
    empty = as_is.passed and not as_is.devices and ("skipped" not in as_is.facts or REFUSED in as_is.facts)
    if (empty or stack.audit.lab.closed_because) and (found := deviceless(stack)):
        yield found
    if empty:
        reason = f"{stack.api.title} offers no device, so nothing was run on one"
        yield NotChecked(stack.api.name, reason, stack.target.name, "no-hardware")


def _findings(bench: Bench) -> list[Finding]:
    bench.survey.explore(every_pair=bench.stack.audit.options.thorough)
    alone = side_by_side(lambda vendor: _fault_of(bench, vendor), bench.members)
    return [*filter(None, alone), *side_by_side(partial(conflict, bench), bench.survey.conflicts)]


def _fault_of(bench: Bench, vendor: Vendor) -> Finding | None:
    """What the files explain comes first: some loaders fail outright on a manifest that others skip."""
    flaw = vendor.entry.flaw
    explained = vendor.failure or (flaw and flaw.certain)
    return broken(bench, vendor) if bench.is_broken(vendor) and not explained else dropped(bench, vendor)
