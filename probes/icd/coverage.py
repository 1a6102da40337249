"""What a report says of a stack apart from its faults: the inventory, and what was and was not checked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from envaudit import Checked, Item, NotChecked, Outcome
from envaudit.toolkit import GapKind, Result, counted, listed

from .api import ABSENT
from .canaries import VendorSurvey, as_configured
from .facts import Facts, Stack
from .rules import has_no_device


def of_loader(facts: Facts) -> Iterator[Result]:
    stack, losers = facts.stack, facts.other_loaders
    api, name, maker = stack.api, stack.target.name, stack.discovery.maker
    found = counted(len(stack.vendors), api.noun) if stack.vendors else f"no {api.noun}"
    if facts.unmodelled:
        yield NotChecked(api.name, f"no library could be looked up: {facts.unmodelled}", name)
    elif not stack.loader:
        waiting = f", so {found} could not be tried" if stack.vendors else ""
        kind = "partial" if stack.vendors else api.gap_if_absent
        yield NotChecked(api.name, f"no {api.title} loader is installed{waiting}", name, kind)
    else:
        yield Item(api.name, "library", api.soname, name, stack.loader, state=maker, losers=losers)
        loader = f"{stack.loader} ({maker})" if maker else stack.loader
        wins = f"wins over {counted(len(losers), 'other loader')} and " if losers else ""
        yield Checked(api.name, f"{loader} {wins}finds {found}", name)


def of_configuration(stack: Stack, as_is: Outcome) -> Iterator[Result]:
    if has_no_device(as_is):
        reason = f"{stack.api.title} offers no device, so nothing was run on one"
        yield NotChecked(stack.api.name, reason, stack.target.name, "no-hardware")


def of_survey(survey: VendorSurvey) -> Iterator[Result]:
    audit, stack = survey.audit, survey.stack
    probe, name = stack.api.name, stack.target.name
    limits = listed(limit.description for limit in stack.target.scenario.limits)
    passed: dict[str, list[str]] = defaultdict(list)
    untried: dict[tuple[str, GapKind], list[str]] = defaultdict(list)
    for member in survey.members:
        outcome, layer = survey.outcome(member), member.entry.layer
        version = outcome.facts.get(f"version of {member.label}")
        state = "dropped" if member.lost else "layer" if layer else ""
        yield Item(
            probe, "driver", member.name, name, member.path or member.entry.manifest, version, state=state
        )
        if member.lost or member not in survey.alone:
            continue
        if outcome.kind == "unavailable":
            untried[outcome.detail, outcome.gap].append(member.label)
        elif layer and outcome.passed and not outcome.devices:
            untried["a layer needs a device to work on", "no-hardware"].append(member.label)
        elif limits and has_no_device(outcome) and (member.gpu or not member.needs_gpu):
            # A driver that runs short of memory or threads often just lists no device.
            untried[f"no device was offered under {limits}, which may be why", "partial"].append(member.label)
        else:
            yield Item(probe, "canary", f"{member.name} alone", name, state=outcome.kind)
            yield from (NotChecked(probe, str(reason), name) for reason in outcome.facts.get("skipped", ()))
            if absent := outcome.facts.get(ABSENT):
                yield NotChecked(probe, f"{member.label} ran on no device: {absent}", name, "no-hardware")
            yield from (Item(probe, "device", device, name) for device in outcome.devices if not layer)
            if outcome.passed:
                passed["works as a layer" if layer else outcome.detail].append(member.label)
    if survey.lists_only or survey.only_started:
        devices = audit.lab.run(as_configured(audit, stack)).devices
        yield Checked(probe, f"as configured: kernel ran on {listed(devices)}", name)
    for detail, labels in passed.items():
        yield Checked(probe, f"{listed(labels)}: {detail}", name)
    for (reason, kind), labels in untried.items():
        yield NotChecked(probe, f"{listed(labels)} not run: {reason}", name, kind)
    yield from _together(survey)


def _together(survey: VendorSurvey) -> Iterator[Result]:
    audit, probe, name = survey.audit, survey.stack.api.name, survey.stack.target.name
    yield from (NotChecked(probe, f"{survey.noun}s together: {gap}", name) for gap in survey.gaps)
    working = [each for each in survey.working if survey.alone[each].devices or not each.entry.layer]
    if len(working) > 1 and not survey.conflicts and not survey.gaps:
        pairs = ", and every ordered pair" if audit.options.thorough else ""
        both = survey.working[::-1][:2] in survey.passed
        pairs += " (the other as far as listing devices)" if survey.lists_only and both else ""
        if survey.partly:
            pairs += f" ({listed(each.label for each in survey.partly)} as far as listing devices)"
        orders = "both orders" if both else "the loader's order"
        yield Checked(probe, f"{counted(len(working), survey.noun)} together, in {orders}{pairs}", name)
