"""What a report says of a stack apart from its faults: the inventory, and what was and was not checked."""

from __future__ import annotations

from collections.abc import Iterator

from envaudit.audit.probe import Result
from envaudit.report.records import Checked, GapKind, Item, NotChecked
from envaudit.report.words import counted, listed

from .bench import Bench
from .stack import Stack


def loader_coverage(stack: Stack) -> Iterator[Result]:
    api, name, linker = stack.api, stack.target.name, stack.audit.linker
    if unmodelled := linker.load(stack.target.scenario).unmodelled:
        yield NotChecked(api.name, f"no library could be looked up: {unmodelled}", name)
    elif not stack.loader:
        waiting = f", so {counted(len(stack.vendors), api.noun)} could not be tried" if stack.vendors else ""
        yield NotChecked(api.name, f"no {api.title} loader is installed{waiting}", name)
    else:
        losers = tuple(p for p in linker.copies(api.soname, stack.target.scenario) if p != stack.loader)
        yield Item(
            api.name, "library", api.soname, name, stack.loader, state=stack.discovery.maker, losers=losers
        )
        maker = f" ({stack.discovery.maker})" if stack.discovery.maker else ""
        wins = f"wins over {counted(len(losers), 'other loader')} and " if losers else ""
        found = counted(len(stack.vendors), api.noun) if stack.vendors else f"no {api.noun}"
        yield Checked(api.name, f"{stack.loader}{maker} {wins}finds {found}", name)


def bench_coverage(bench: Bench) -> Iterator[Result]:
    probe, name = bench.stack.api.name, bench.stack.target.name
    results: dict[str, list[str]] = {}
    untried: dict[tuple[str, GapKind], list[str]] = {}
    for member in bench.members:
        outcome = bench.alone(member)
        version = outcome.facts.get(f"version of {member.label}")
        state = "dropped" if member.lost else "layer" if member.entry.layer else ""
        yield Item(
            probe, "driver", member.name, name, member.path or member.entry.manifest, version, state=state
        )
        if member.lost or member not in bench.survey.alone:
            continue
        if outcome.kind == "unavailable":
            untried.setdefault((outcome.detail, outcome.gap), []).append(member.label)
            continue
        if member.entry.layer and outcome.passed and not outcome.devices:
            untried.setdefault(("a layer needs a device to work on", "no-hardware"), []).append(member.label)
            continue
        yield Item(probe, "canary", f"{member.name} alone", name, state=outcome.kind)
        yield from (NotChecked(probe, str(reason), name) for reason in outcome.facts.get("skipped", ()))
        if outcome.passed:
            results.setdefault("works as a layer" if member.entry.layer else outcome.detail, []).append(
                member.label
            )
        if not member.entry.layer:
            yield from (Item(probe, "device", device, name) for device in outcome.devices)
    if bench.brief:
        devices = bench.lab.run(bench.stack.as_configured()).devices
        yield Checked(probe, f"as configured: kernel ran on {listed(devices)}", name)
    for detail, labels in results.items():
        yield Checked(probe, f"{listed(labels)}: {detail}", name)
    for (reason, kind), labels in untried.items():
        yield NotChecked(probe, f"{listed(labels)} not run: {reason}", name, kind)
    yield from (NotChecked(probe, f"{bench.noun}s together: {gap}", name) for gap in bench.survey.gaps)
    working = [each for each in bench.survey.working if bench.alone(each).devices or not each.entry.layer]
    if len(working) > 1 and not bench.survey.conflicts and not bench.survey.gaps:
        pairs = ", and every ordered pair" if bench.stack.audit.options.thorough else ""
        pairs += " (the other as far as listing devices)" if bench.brief else ""
        yield Checked(probe, f"{counted(len(working), bench.noun)} together, in both orders{pairs}", name)
