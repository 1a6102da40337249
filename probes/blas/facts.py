"""A target's BLAS libraries, and the calls with 32-bit integers that are bound to one with 64-bit ones."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from envaudit import Open, Reader, Target
from envaudit.toolkit import (
    ElfError,
    ElfFile,
    Inventory,
    Linker,
    Loaded,
    Process,
    dataclass,
    exports_any,
    inventory_of,
    is_opened_globally,
)

CALLABLE = ("ddot_", "cblas_ddot", "dlacpy_")
"""The routines that the canary can call. A library with suffixed or prefixed names clashes with nothing."""
MKL_VARIABLE = "MKL_INTERFACE_LAYER"
_ROUTINE = re.compile(r"cblas_[sdczi][a-z0-9_]+|LAPACKE_[sdcz]\w+|(?:[sdcz]|i[sdcz])[a-z0-9]{2,6}_")
_WIDE_NAME = re.compile(r"ilp64|(blas|lapack|lapacke|blis|armpl)[a-z]?_?(int)?64")
# The names that distributions keep for the interface with 32-bit integers.
_NARROW_NAMES = ("libblas.so.3", "libcblas.so.3", "liblapack.so.3", "liblapacke.so.3")
# One BLAS serves dozens of modules, and a few of them show the fault as well as all.
_MOST_PROCESSES = 24


@dataclass(frozen=True, slots=True)
class Facts:
    inventory: Inventory
    libraries: tuple[ElfFile, ...]
    """The files that export a routine of `CALLABLE`."""


@dataclass(frozen=True, slots=True)
class Capture:
    """The routines that one consumer was built to take from an LP64 BLAS, and takes from an ILP64 one."""

    process: Process
    consumer: Loaded
    symbols: tuple[str, ...]
    wide: Loaded
    narrow: str | None
    """The library that the calls were meant for, if it is to be had."""
    found_as: str | None
    """The narrow library's name, if the search for that name came to the wide one."""
    internal: bool
    """The consumer is itself a BLAS."""

    @property
    def callable(self) -> str | None:
        """A routine that the canary can call and that leads to the wide library. Captured ones come first."""
        ranked = sorted(CALLABLE, key=lambda symbol: symbol not in self.symbols)
        return next(
            (name for name in ranked if self.process.provider(self.consumer, name) is self.wide), None
        )


class Widths:
    """The width of each BLAS's integers: as measured (by real path), or else as its file suggests."""

    def __init__(self, env: Mapping[str, str], measured: Mapping[str, int]) -> None:
        self.measured, self._env = measured, env
        self._known: dict[str, int | None] = dict(measured)

    def of(self, elf: ElfFile) -> int | None:
        """32 or 64, and None for a file that is no BLAS."""
        if is_mkl_dispatcher(elf):
            return 64 if "ILP64" in self._env.get(MKL_VARIABLE, "").upper() else 32
        if elf.path not in self._known:
            self._known[elf.path] = _suggested_width(elf) if exports_any(elf, CALLABLE) else None
        return self._known[elf.path]


def gather(reader: Reader, target: Target) -> Facts:
    inventory = inventory_of(reader, target)
    return Facts(inventory, tuple(inventory.exporting(*CALLABLE)))


def is_mkl_dispatcher(elf: ElfFile) -> bool:
    return "mkl_rt" in f"{elf.soname} {os.path.basename(elf.path)}"


def captures_in_target(facts: Facts, widths: Widths) -> list[list[Capture]]:
    """The captures of each ILP64 library. A BLAS's calls to its own routines tell least, and come last."""
    by_library: dict[str, list[Capture]] = {}
    for process in _processes(facts, [elf for elf in facts.libraries if widths.of(elf) == 64]):
        for capture in captures_in(facts.inventory.linker, process, widths):
            by_library.setdefault(capture.wide.path, []).append(capture)
    return [sorted(captures, key=lambda capture: capture.internal) for captures in by_library.values()]


def captures_in(linker: Linker, process: Process, widths: Widths) -> Iterator[Capture]:
    consumers = [obj for obj in process.objects if widths.of(obj.elf) != 64]
    for consumer in consumers if len(consumers) < len(process.objects) else ():
        with contextlib.suppress(ElfError):
            yield from _captures_of(linker, process, consumer, widths)


def _suggested_width(elf: ElfFile) -> int:
    if _WIDE_NAME.search(f"{elf.soname} {os.path.basename(elf.path)}"):
        return 64
    with contextlib.suppress(ElfError):
        # openblas_get_config returns this word in a build with INTERFACE64=1.
        if elf.defines("openblas_get_config") and elf.contains(b"USE64BITINT"):
            return 64
    return 32


def _processes(facts: Facts, wide: list[ElfFile]) -> Iterator[Process]:
    """The processes in which one of these ILP64 libraries may meet a caller."""
    inventory = facts.inventory
    if wide:
        yield inventory.process()
    if not wide or inventory.single:
        return
    users = {elf.path: inventory.users(elf.path) for elf in facts.libraries}
    # Modules come first, since they are what users import, and libraries only what those bring.
    callers = sorted(
        {root for roots in users.values() for root in roots},
        key=lambda root: (".cpython-" not in root, inventory.files[root].size),
    )
    for elf in wide:
        yield from map(inventory.process, users[elf.path])
        others = [root for root in callers if root not in users[elf.path]][:_MOST_PROCESSES]
        if elf.path in inventory.always:
            yield from map(inventory.process, others)
        elif inventory.target.kind == "python" and is_opened_globally(inventory.linker.root, elf.path):
            for scenario in map(inventory.scenario, others):
                opens = (Open(elf.path, global_scope=True), *scenario.opens)
                yield inventory.linker.load(replace(scenario, opens=opens))


def _captures_of(linker: Linker, process: Process, consumer: Loaded, widths: Widths) -> Iterator[Capture]:
    taken: dict[Loaded, list[str]] = {}
    for name in sorted(filter(_ROUTINE.fullmatch, consumer.elf.referenced)):
        provider = process.provider(consumer, name)
        if provider and widths.of(provider.elf) == 64:
            taken.setdefault(provider, []).append(name)
    internal = widths.of(consumer.elf) is not None
    for wide, symbols in taken.items():
        asked, meant = _linked_against(consumer, symbols[0], widths)
        if meant and widths.of(meant.elf) == 32:
            yield Capture(process, consumer, tuple(symbols), wide, meant.path, None, internal)
        elif meant:
            copies = filter(None, map(linker.readable, linker.copies(asked, process.scenario)))
            narrow = next((elf.path for elf in copies if widths.of(elf) == 32), None)
            by_variable = meant.place and meant.place.source == "LD_LIBRARY_PATH" and not consumer.rpaths
            if asked in _NARROW_NAMES or (narrow and by_variable and "64" not in asked):
                yield Capture(process, consumer, tuple(symbols), wide, narrow, asked, internal)


def _linked_against(consumer: Loaded, symbol: str, widths: Widths) -> tuple[str, Loaded | None]:
    """The nearest library in its own dependencies that has the symbol, and the name that leads to it.

    Where one level holds both widths, the calls are taken to be narrow, which is what plain names mean.
    """
    level, seen = [("", consumer)], {consumer}
    while level:
        having = [(name, obj) for name, obj in level if widths.of(obj.elf) and obj.elf.defines(symbol)]
        if having:
            name, obj = min(having, key=lambda pair: widths.of(pair[1].elf) or 0)
            return os.path.basename(name), obj
        level = [pair for _, obj in level for pair in obj.needs.items() if pair[1] not in seen]
        seen.update(obj for _, obj in level)
    return "", None
