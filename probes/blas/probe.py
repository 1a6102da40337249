"""A BLAS with 64-bit integers (ILP64) that takes the calls of code with 32-bit ones (LP64)."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.audit.findings import finding, remedy
from envaudit.audit.inventory import Inventory, inventory_of
from envaudit.audit.names import stable
from envaudit.audit.probe import Result
from envaudit.audit.targets.by_hand import is_opened_globally
from envaudit.canary.lab import side_by_side
from envaudit.canary.proof import Proof
from envaudit.canary.spec import Canary
from envaudit.elf import ElfError, ElfFile
from envaudit.linker import Linker, Loaded, Process
from envaudit.report.records import Change, Checked, Evidence, Finding, Item, Open, Remedy, Step
from envaudit.report.words import counted, listed
from envaudit.scenario import Environment

from ..numeric.cures import variable_remedies
from .captures import Bits, Capture, captures
from .widths import CALLABLE, MKL_VARIABLE, alone, measured, suggested

NAME, RULE = "blas", "blas.ilp64-capture"
# One BLAS serves dozens of modules, and a few of them show the fault as well as all.
_MOST_PROCESSES = 24


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        yield from _examine(audit, inventory_of(audit, target))


def _examine(audit: Audit, files: Inventory) -> Iterator[Result]:
    yield from files.gaps(NAME)
    if files.is_blind:
        return
    target, providers = files.target, files.exporting(*CALLABLE)

    def measure(elf: ElfFile) -> int | None:
        idle = target.kind == "folder" and files.users(elf.path) == [elf.path]
        held = None if idle or audit.lab.closed_because else files.loaded(elf.path)
        return measured(audit, *held) if held else None

    known = {
        elf.path: width
        for elf, width in zip(providers, side_by_side(measure, providers), strict=True)
        if width
    }
    bits = _widths(known, target.scenario.env)
    for elf in providers if target.kind != "folder" else ():
        state = f"{bits(elf)}-bit integers"
        yield Item(
            NAME, "library", elf.soname or os.path.basename(elf.path), target.name, elf.path, state=state
        )
    wide = [elf for elf in providers if bits(elf) == 64]
    by_culprit: dict[str, list[Capture]] = {}
    for process in _processes(files, wide, providers) if wide else ():
        for capture in captures(audit.linker, process, bits):
            by_culprit.setdefault(capture.wide.path, []).append(capture)
    for found in by_culprit.values():
        yield _judged(audit, files, found, known, bits)
    summary = counted(len(providers), "BLAS library", "BLAS libraries") if providers else "no BLAS"
    yield Checked(
        NAME, f"{summary} with plain names" + f", {len(wide)} of them ILP64" * bool(providers), target.name
    )


def _widths(known: dict[str, int], env: Environment) -> Bits:
    cache: dict[str, int | None] = dict(known)

    def bits(elf: ElfFile) -> int | None:
        if elf.path not in cache:
            try:
                is_blas = any(map(elf.defines, elf.mentioned(CALLABLE)))
            except ElfError:
                is_blas = False
            cache[elf.path] = suggested(elf, env) if is_blas else None
        return cache[elf.path]

    return bits


def _processes(files: Inventory, wide: Sequence[ElfFile], providers: Sequence[ElfFile]) -> Iterator[Process]:
    yield files.process()
    if files.single:
        return
    users = {elf.path: files.users(elf.path) for elf in providers}
    # Modules come first, since they are what users import, and libraries only what those bring.
    callers = sorted(
        {root for roots in users.values() for root in roots},
        key=lambda root: (".cpython-" not in root, files.files[root].size),
    )
    for elf in wide:
        yield from map(files.process, users[elf.path])
        others = [root for root in callers if root not in users[elf.path]][:_MOST_PROCESSES]
        if elf.path in files.always:
            yield from map(files.process, others)
        elif files.target.kind == "python" and is_opened_globally(files.linker.root, elf.path):
            for scenario in map(files.scenario, others):
                opens = (Open(elf.path, global_scope=True), *scenario.opens)
                yield files.linker.load(replace(scenario, opens=opens))


def _call(
    linker: Linker, process: Process, consumer: Loaded, symbol: str, bits: Bits, label: str, **more: int
) -> Canary:
    """The consumer's way to a routine: the global scope, then the group with which it was loaded."""
    route = {"symbol": symbol}
    if consumer.batch.open:
        route["library"] = consumer.batch.group[0].opened_as
    scenario = standin.holding(linker, process, [obj for obj in process.objects if bits(obj.elf)], [consumer])
    return Canary(scenario, (Step("blas", {"routes": [route], **more}),), label)


def _judged(
    audit: Audit, files: Inventory, found: list[Capture], known: dict[str, int], bits: Bits
) -> Finding:
    # A BLAS's calls to its own routines are captured too, but tell less than those of its users.
    found = sorted(found, key=lambda capture: bits(capture.consumer.elf) is not None)
    first = found[0]
    process, consumer, wide = first.process, first.consumer, first.wide
    name, user = os.path.basename(wide.path), os.path.basename(consumer.path)
    candidates = sorted(CALLABLE, key=lambda symbol: symbol not in first.symbols)
    symbol = next((s for s in candidates if process.provider(consumer, s) is wide), None)
    proof = Proof("suspected", "the canary can call none of the routines that are captured")
    if symbol:
        trial = _call(
            audit.linker, process, consumer, symbol, bits, f"{symbol} with other data after the integer"
        )
        controls = [
            _call(
                audit.linker,
                process,
                consumer,
                symbol,
                bits,
                f"{symbol} with zeros after the integer",
                after=0,
            )
        ]
        if narrow := first.narrow and process.find(first.narrow):
            controls.append(
                alone(audit.linker, process, narrow, f"other data, {os.path.basename(narrow.path)} alone")
            )
        proof = standin.faithful(
            audit.lab.prove(trial, *controls, suspects=[wide.path], otherwise="predicted"), [wide]
        )
    by_package = wide.role == "opened" and wide.batch is not consumer.batch and not files.single
    if first.posing_as:
        setting = wide.place.setting if wide.place else "its path"
        how = f"{name} is found under the name {first.posing_as}, through {setting}"
    else:
        place = {"preload": "is preloaded", "opened": "is opened first"}.get(wide.role, "is loaded first")
        how = f"{name} {place}, and exports the same names as {os.path.basename(first.narrow or '')}"
    consumers = {capture.consumer.path: capture for capture in found}
    return finding(
        RULE,
        stable(wide.elf.soname or wide.path),
        "warning" if by_package or bits(consumer.elf) or wide.path in files.named else "error",
        proof,
        f"{name}, a BLAS with 64-bit integers, takes the 32-bit calls of {user}"
        + f" and {len(consumers) - 1} more" * (len(consumers) > 1),
        target=files.target,
        cause=f"{how}. It reads 8 bytes for each 4-byte integer, so a call is right, silently wrong or a "
        "crash according to what lies next in memory.",
        files=[wide.path, first.narrow, *consumers],
        evidence=[
            Evidence(
                "binding",
                f"{os.path.basename(path)} takes {listed(c.symbols, 3)} from {name}",
                path,
                wide.path,
                c.symbols[0],
                bad=True,
            )
            for path, c in consumers.items()
        ],
        remedies=_remedies(audit, first, symbol, known),
    )


def _remedies(
    audit: Audit, capture: Capture, symbol: str | None, known: dict[str, int]
) -> list[Remedy | None]:
    scenario = capture.process.scenario
    ideas = list(variable_remedies(scenario.env, (MKL_VARIABLE,)))
    if capture.narrow and not {" ", ":"} & set(capture.narrow):
        change = Change("prepend-entry", "LD_PRELOAD", capture.narrow)
        loses = "code that was built for 64-bit integers then gets the 32-bit library"
        ideas.append(remedy(f"Preload {capture.narrow}", change, loses=loses))

    def tried(idea: Remedy) -> Remedy | None:
        after = audit.linker.load(scenario.changed(idea.changes))
        bits = _widths({} if idea.changes[0].subject == MKL_VARIABLE else known, after.scenario.env)
        consumer = after.find(capture.consumer.path)
        broken = len(after.failures) > len(capture.process.failures)
        if not consumer or broken or any(c.consumer is consumer for c in captures(audit.linker, after, bits)):
            return None
        return (
            audit.lab.try_remedy(idea, _call(audit.linker, after, consumer, symbol, bits, ""))
            if symbol
            else idea
        )

    advice = "Use an ILP64 build whose symbols have a suffix (such as dgemm_64_), or one width throughout"
    return [*side_by_side(tried, ideas), remedy(advice, Change("advice", advice))]
