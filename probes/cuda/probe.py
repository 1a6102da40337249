"""The probe `cuda`: each layer of NVIDIA's stack in turn, for each target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from envaudit.audit.context import Audit
from envaudit.audit.probe import Component, Probe, Result
from envaudit.audit.target import Target
from envaudit.canary.lab import side_by_side
from envaudit.host.user import current_user, invoking_user
from envaudit.report.records import Checked, NotChecked, Step
from envaudit.scenario import Scenario

from . import code_check, code_rules, compilers, inventory, machine, runtime
from .driver import Lookup, asker_in, look_up
from .driver_check import DriverCheck
from .mixes import Mixes
from .stack import DRIVER, Stack, opened, stack_of
from .trials import Bench


def examine(audit: Audit) -> Iterator[Result]:
    for results in side_by_side(lambda target: list(_examine_target(audit, target)), audit.targets):
        yield from results


def _examine_target(audit: Audit, target: Target) -> Iterator[Result]:
    if reason := audit.linker.load(target.scenario).unmodelled:
        yield NotChecked("cuda", f"which libraries are loaded: {reason}", target.name)
        if target.kind != "host":
            return
    bench, stack, facts = Bench(audit, target), stack_of(audit, target), _machine(audit)
    if target.kind != "host" and not stack.wants_cuda:
        yield Checked("cuda", "it does not use CUDA", target.name)
        return
    drivers = [DriverCheck(bench, stack, facts, lookup) for lookup in _lookups(audit, stack)]
    main = drivers[0]
    found = compilers.compilers_of(bench, stack)

    def needing_the_driver() -> Iterator[Result]:
        for driver in drivers:
            yield from driver.results()
        yield from runtime.check(bench, stack, main)
        yield from _newer_compilers(bench, main, found)
        yield from Mixes(bench, stack, main).results()
        yield from code_check.check(bench, stack, main)

    work: list[Callable[[], Iterable[Result]]] = [
        needing_the_driver,
        partial(inventory.of_stack, audit, stack),
    ]
    work += [partial(compilers.check, bench, stack, compiler) for compiler in found]
    for results in side_by_side(lambda part: list(part()), work):
        yield from results
    yield from inventory.of_driver(main.lookup, target.name)
    yield from inventory.of_machine(audit, facts, main.gpus)


def _machine(audit: Audit) -> machine.Machine:
    user = invoking_user(audit.env) or current_user(audit.env)
    return audit.once("cuda.machine", lambda: machine.gather(audit.root, user))


def _lookups(audit: Audit, stack: Stack) -> list[Lookup]:
    """One for each libcuda that the target's processes get, which is nearly always the same."""
    linker, target = audit.linker, stack.target
    scenarios: dict[str | None, Scenario] = {}
    for scenario in (target.scenario,) if target.kind == "host" else stack.processes or (target.scenario,):
        found = opened(linker, scenario, DRIVER, asker_in(linker, scenario))
        scenarios.setdefault(found.path if found else None, scenario)
    # Once one process has found a driver, another that finds none by itself is of no account.
    if len(scenarios) > 1:
        scenarios.pop(None, None)
    return [look_up(linker, scenario, target.prefix) for scenario in scenarios.values()]


def _newer_compilers(bench: Bench, driver: DriverCheck, found: list[compilers.Compiler]) -> Iterator[Result]:
    winner = driver.lookup.winner
    for compiler in found if winner and driver.gpus else ():
        release, supported = compilers.release_of(compiler), driver.cuda_version
        if winner and release and release[:1] == supported[:1] and release > supported:
            yield code_rules.compiler_newer(compiler.use.path, release, winner, supported).finding(
                bench.target
            )


def components(audit: Audit, target: Target) -> Iterator[Component]:
    stack = stack_of(audit, target)
    if not target.hosts_stacks or (target.kind != "host" and not stack.wants_cuda):
        return
    lookup = _lookups(audit, stack)[0]
    if lookup.loaded and lookup.winner and lookup.winner.kind != "stub" and _machine(audit).may_have_gpu:
        step = Step("cuda", {"library": lookup.loaded.opened_as})
        yield Component(
            "cuda",
            f"CUDA driver {lookup.winner.version or ''}".strip(),
            step,
            (lookup.winner.path,),
            gpu=True,
        )
    # Two releases of one compiler would share a name, and programs use only one.
    found = compilers.compilers_of(Bench(audit, target), stack)
    for name, compiler in {each.use.family.name: each for each in reversed(found)}.items():
        yield Component(name, compiler.label, compiler.step, (compiler.use.path,))


PROBE = Probe(
    "cuda",
    "NVIDIA's stack: kernel module, driver, runtime, libraries, and the GPU code of a target",
    examine,
    Path(__file__).with_name("rules"),
    components,
    libraries=("libcuda*", "libnvidia-*", "libnvrtc*", "libnvJitLink*", "libcudnn*", "libcublas*"),
)
