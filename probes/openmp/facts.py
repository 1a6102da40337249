"""A target's OpenMP runtimes, who calls each, and the processes in which two of them clash."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal

from envaudit import NotChecked, Reader, Target
from envaudit.toolkit import (
    ElfError,
    ElfFile,
    Inventory,
    Loaded,
    Process,
    Severity,
    dataclass,
    exports_any,
    imported_by,
    inventory_of,
    is_named_in_source,
    is_tagged_module,
    stable,
)

MASK = "KMP_DUPLICATE_LIB_OK"
GNU_FORK, KMP_FORK, THREAD_NUMBER = "GOMP_parallel", "__kmpc_fork_call", "omp_get_thread_num"
_FORKS = (KMP_FORK, GNU_FORK)
_ENTRIES = (*_FORKS, "omp_get_max_threads")
_RUNTIME_NAME = re.compile(r"lib(g|i|nv|cray|arm)?omp(?![a-z])")
_SEVERITIES = ("error", "warning", "info")
_MOST_USERS = 4


@dataclass(frozen=True, slots=True)
class Use:
    """A call that starts a runtime."""

    runtime: Loaded
    symbol: str
    consumer: Loaded | None = None
    """None where the runtime is reached through a handle of its own."""
    numbered_by: Loaded | None = None
    """The runtime that answers the consumer's `omp_get_thread_num`."""

    @property
    def is_split(self) -> bool:
        return self.symbol in _FORKS and self.numbered_by not in (None, self.runtime)

    @property
    def providers(self) -> list[Loaded]:
        return [self.runtime, self.numbered_by] if self.numbered_by else [self.runtime]


@dataclass(frozen=True, slots=True)
class Clash:
    """One use that is split between two runtimes, or two uses that start a runtime each."""

    process: Process
    uses: tuple[Use, ...]
    severity: Severity
    condition: Literal["none", "opens both", "handle", "both packages", "unopened"] = "none"
    """What it takes for the fault to strike, beyond the ordinary start."""
    unopened: str = ""
    """For that condition: the file that no code is seen to open."""

    @property
    def is_duplicate(self) -> bool:
        return len(self.uses) > 1

    @property
    def runtimes(self) -> list[Loaded]:
        return list(dict.fromkeys(provider for use in self.uses for provider in use.providers))

    @property
    def subject(self) -> str:
        return "+".join(sorted(stable(obj.elf.soname or obj.path) for obj in self.runtimes))

    @property
    def may_start_itself(self) -> bool:
        """Whether the first use may start the second runtime too, since runtimes bind to each other."""
        first, last = self.uses[0], self.uses[-1]
        return bool(first.consumer) and not last.consumer and last.runtime.role != "opened"


@dataclass(frozen=True, slots=True)
class Facts:
    runtimes: tuple[ElfFile, ...]
    compatible: tuple[ElfFile, ...]
    """Runtimes that ought to get on in one process: every libgomp, and then one of LLVM's or Intel's."""
    clashes: tuple[Clash, ...]
    """The gravest of each kind, for each pair of runtimes."""
    gaps: tuple[NotChecked, ...]
    is_blind: bool


def gather(reader: Reader, target: Target) -> Facts:
    inventory = inventory_of(reader, target)
    runtimes = [elf for elf in inventory.files.values() if _is_runtime(elf)]
    bare = [elf for elf in runtimes if is_bare(elf) and elf.defines(GNU_FORK)]
    bare.sort(key=lambda elf: elf.path)
    compatible = (*itertools.filterfalse(_is_exclusive, bare), *list(filter(_is_exclusive, bare))[:1])
    found = _clashes_in_target(inventory, runtimes) if len(runtimes) > 1 else ()
    gravest: dict[tuple[bool, str], Clash] = {}
    for clash in sorted(found, key=lambda clash: _SEVERITIES.index(clash.severity)):
        gravest.setdefault((clash.is_duplicate, clash.subject), clash)
    gaps = tuple(inventory.gaps("openmp"))
    return Facts(tuple(runtimes), compatible, tuple(gravest.values()), gaps, inventory.is_blind)


def is_bare(runtime: ElfFile) -> bool:
    """Whether it is a runtime and nothing else, as opposed to a library with one linked in."""
    return any(_RUNTIME_NAME.match(name) for name in (runtime.soname or "", os.path.basename(runtime.path)))


def runtimes_in(process: Process) -> list[Loaded]:
    return [obj for obj in process.objects if _is_runtime(obj.elf)]


def direct_use(runtime: Loaded) -> Use:
    return Use(runtime, GNU_FORK if runtime.elf.defines(GNU_FORK) else KMP_FORK)


def uses_in(process: Process) -> list[Use]:
    """In load order. Where two runtimes export the same names, the first in scope takes every call."""
    runtimes, found = runtimes_in(process), []
    for obj in process.objects:
        if obj in runtimes and (obj.role == "opened" or not is_bare(obj.elf)):
            found.append(direct_use(obj))
        elif obj not in runtimes and (use := _use_by(process, obj, runtimes)):
            found.append(use)
    return found


def remaining_clash(before: Clash, after: Process) -> Clash | None:
    """What is left to report in a changed process. An idle runtime counts only if it was the complaint."""
    remaining = (each for each in _clashes_in(after) if each.severity != "info" or before.severity == "info")
    return next(remaining, None)


def _is_runtime(elf: ElfFile) -> bool:
    return elf.kind == "library" and exports_any(elf, _FORKS)


def _is_exclusive(runtime: ElfFile) -> bool:
    """LLVM's and Intel's runtimes, which share their code, refuse to start beside one another."""
    return runtime.defines(KMP_FORK) and runtime.defines("kmp_set_blocktime")


def _use_by(process: Process, obj: Loaded, runtimes: Collection[Loaded]) -> Use | None:
    try:
        bound = {
            name: process.provider(obj, name) for name in imported_by(obj.elf, (*_ENTRIES, THREAD_NUMBER))
        }
    except ElfError:
        return None
    providers = {name: provider for name, provider in bound.items() if provider and provider in runtimes}
    symbol = next((name for name in _ENTRIES if name in providers), None)
    return Use(providers[symbol], symbol, obj, providers.get(THREAD_NUMBER)) if symbol else None


def _clashes_in(process: Process, guessed: Collection[str] = ()) -> Iterator[Clash]:
    """`guessed` holds the files that the process is only thought to open."""
    uses = uses_in(process)
    if split := next((use for use in uses if use.is_split), None):
        yield Clash(process, (split,), "warning")
    exclusive = [obj for obj in runtimes_in(process) if _is_exclusive(obj.elf)]
    first_uses = {use.runtime: use for use in reversed(uses)}
    started = [first_uses[obj] for obj in exclusive if obj in first_uses]
    idle = [direct_use(obj) for obj in exclusive if obj not in first_uses]
    pair = (*started, *idle)[:2]
    if len(started) > 1 and any(use.runtime.path in guessed for use in pair):
        yield Clash(process, pair, "warning", "opens both")
    elif len(started) > 1:
        yield Clash(process, pair, "error")
    elif len(pair) > 1:
        uses_handles = (
            process.program and "dlsym" in process.program.elf.imports and not process.scenario.opens
        )
        yield Clash(process, pair, "warning" if uses_handles or not started else "info", "handle")


def _clashes_in_target(inventory: Inventory, runtimes: Collection[ElfFile]) -> Iterator[Clash]:
    yield from _clashes_in(inventory.process(), inventory.named)
    if inventory.single:
        return
    users = {elf: inventory.users(elf.path) for elf in sorted(runtimes, key=lambda elf: elf.path)}
    for root in dict.fromkeys(root for roots in users.values() for root in roots):
        held = [elf for elf in users if elf.path in inventory.always or root in users[elf]]
        if len(held) > 1 and any(elf.defines(KMP_FORK) for elf in held):
            yield from _clashes_in(inventory.process(root))
    exclusive = list(filter(_is_exclusive, users))
    if inventory.target.name != "/" and len(exclusive) > 1:
        starters = [_starters(inventory, elf, users[elf]) for elf in exclusive]
        for ones, others in itertools.combinations(starters, 2):
            for roots in itertools.islice(itertools.product(ones, others), _MOST_USERS):
                yield from _clashes_between(inventory, roots)


def _starters(inventory: Inventory, runtime: ElfFile, users: list[str]) -> list[str]:
    """A few libraries that start this runtime when they are loaded alone: the smallest of those in use."""
    libraries = [root for root in users if inventory.files[root].kind == "library"]
    libraries.sort(key=lambda root: (not _is_used(inventory, root), inventory.files[root].size))

    def starts(root: str) -> bool:
        return any(use.runtime.path == runtime.path for use in uses_in(inventory.process(root)))

    return list(itertools.islice(filter(starts, libraries), _MOST_USERS))


def _is_used(inventory: Inventory, root: str) -> bool:
    path = inventory.roots[root]
    is_module = (
        path in inventory.target.files if inventory.target.kind == "python" else is_tagged_module(path)
    )
    return bool(is_module) or is_named_in_source(inventory.linker.root, path)


def _clashes_between(inventory: Inventory, roots: tuple[str, str]) -> Iterator[Clash]:
    """Any two packages may be imported together, in either order. Libraries that nothing opens only might."""
    unopened = [root for root in roots if not _is_used(inventory, root)]
    for first, second in itertools.permutations(map(inventory.scenario, roots)):
        both = first.opening(*(request for request in second.opens if request not in first.opens))
        for clash in _clashes_in(inventory.linker.load(both)):
            if unopened:
                yield replace(clash, severity="info", condition="unopened", unopened=unopened[0])
            elif clash.severity == "error":
                yield replace(clash, severity="warning", condition="both packages")
            else:
                yield clash
