"""The processes of a target in which OpenMP runtimes may clash. Nothing is run here."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from envaudit.audit.inventory import Inventory
from envaudit.audit.names import is_tagged_module
from envaudit.audit.targets.by_hand import is_named_in_source
from envaudit.linker import Process
from envaudit.report.records import Severity
from envaudit.scenario import Scenario

from .uses import KMP_FORK, Use, directly, is_exclusive, uses_in

Rule = Literal["openmp.duplicate-runtime", "openmp.split-runtime"]
_MOST_USERS = 4


@dataclass(frozen=True, slots=True)
class Case:
    rule: Rule
    process: Process
    uses: tuple[Use, ...]
    severity: Severity
    condition: str = ""
    """What it takes for the fault to strike, where that is not the ordinary start."""


def in_process(process: Process, runtimes: Collection[str], guessed: Collection[str] = ()) -> Iterator[Case]:
    uses = uses_in(process, runtimes)
    if split := next((use for use in uses if use.is_split), None):
        yield Case("openmp.split-runtime", process, (split,), "warning")
    loaded = [obj for obj in process.objects if obj.path in runtimes and is_exclusive(obj.elf)]
    started = [
        next(use for use in uses if use.runtime is obj)
        for obj in loaded
        if any(u.runtime is obj for u in uses)
    ]
    if len(started) > 1:
        unsure = any(use.runtime.path in guessed for use in started[:2])
        condition = "It holds the names of both, and fails once it has opened and used both." * unsure
        yield Case(
            "openmp.duplicate-runtime",
            process,
            tuple(started[:2]),
            "warning" if unsure else "error",
            condition,
        )
    elif len(loaded) > 1:
        idle = [directly(obj) for obj in loaded if not started or obj is not started[0].runtime]
        program = process.program
        reachable = not started or (program and "dlsym" in program.elf.imports and not process.scenario.opens)
        condition = (
            "Every call that is bound by name goes to the first, so it takes a call through a handle "
            "(dlsym or ctypes) to start the other."
        )
        pair = (*started, *idle)[:2]
        yield Case("openmp.duplicate-runtime", process, pair, "warning" if reachable else "info", condition)


def in_target(inventory: Inventory, runtimes: Collection[str]) -> Iterator[Case]:
    if len(runtimes) < 2:
        return
    yield from in_process(inventory.process(), runtimes, inventory.named)
    if inventory.single:
        return
    users = {path: inventory.users(path) for path in sorted(runtimes)}
    exclusive = [path for path in users if is_exclusive(inventory.files[path])]
    for root in dict.fromkeys(root for roots in users.values() for root in roots):
        held = [path for path in users if path in inventory.always or root in users[path]]
        if len(held) > 1 and any(inventory.files[path].defines(KMP_FORK) for path in held):
            yield from in_process(inventory.process(root), runtimes)
    if inventory.target.name != "/":
        for pair in itertools.combinations(exclusive, 2):
            yield from _across_packages(
                inventory, runtimes, [_starters(inventory, p, users[p], runtimes) for p in pair]
            )


def _starters(inventory: Inventory, runtime: str, users: list[str], runtimes: Collection[str]) -> list[str]:
    """The roots that start this runtime when they are loaded alone: the smallest, and at least one."""

    def starts(root: str) -> bool:
        if inventory.files[root].kind != "library":
            return False
        return any(use.runtime.path == runtime for use in uses_in(inventory.process(root), runtimes))

    ranked = sorted(users, key=lambda root: (not _is_used(inventory, root), inventory.files[root].size))
    return list(itertools.islice(filter(starts, ranked), _MOST_USERS))


def _is_used(inventory: Inventory, root: str) -> bool:
    path = inventory.roots[root]
    module = path in inventory.target.files if inventory.target.kind == "python" else is_tagged_module(path)
    return bool(module) or is_named_in_source(inventory.linker.root, path)


def _across_packages(
    inventory: Inventory, runtimes: Collection[str], starters: list[list[str]]
) -> Iterator[Case]:
    """Any two packages of an environment may be imported together, in either order. For plain libraries
    in a folder, that is only a possibility."""
    for pair in itertools.islice(itertools.product(*starters), _MOST_USERS):
        idle = [os.path.basename(root) for root in pair if not _is_used(inventory, root)]
        for first, second in (pair, pair[::-1]):
            process = inventory.linker.load(_together(inventory.scenario(first), inventory.scenario(second)))
            for case in in_process(process, runtimes):
                if idle:
                    yield replace(case, severity="info", condition=f"No code was seen to open {idle[0]}.")
                elif case.severity == "error":
                    yield replace(
                        case, severity="warning", condition="It takes both packages in one process."
                    )
                else:
                    yield case


def _together(first: Scenario, second: Scenario) -> Scenario:
    return first.opening(*(request for request in second.opens if request not in first.opens))
