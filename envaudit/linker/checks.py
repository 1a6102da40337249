"""Why the loader would refuse objects that it has found and mapped."""

from __future__ import annotations

from collections.abc import Iterator
from os.path import dirname
from typing import TYPE_CHECKING

from ..elf import ElfError, VersionNeed
from .loader import Loader, release_of
from .records import Batch, Failure, FailureKind, Loaded
from .tls import first_without_room

if TYPE_CHECKING:
    from .process import Process
    from .search import Searcher


def refusals(process: Process, searcher: Searcher, batch: Batch, *, complete: bool) -> list[Failure]:
    """Why the loader would refuse a batch. Symbols count only in a `complete` one, which lacks no file."""
    failures: list[Failure] = []
    no_stack = _refuses_executable_stack(process, searcher, batch)
    level = searcher.cpu.level if "isa-level" in searcher.loader.features else None
    for obj in batch.new:
        try:
            if no_stack and obj.elf.wants_executable_stack:
                failures.append(
                    _refused("execstack", obj, "cannot enable executable stack as shared object requires")
                )
            if level and obj.elf.x86_level > level and obj.role != "loader":
                failures.append(_refused("isa-level", obj, "CPU ISA level is lower than required"))
            if batch.open and "noopen" in obj.elf.flags:
                failures.append(_refused("bad-file", obj, "shared object cannot be dlopen()ed"))
            if any(process.gap_finder.gaps(obj)):
                failures += _unmet(process, searcher, obj, complete)
        except ElfError as error:
            # The damaged table may be that of a dependency.
            bad = next((other for other in batch.group if other.path == error.path), obj)
            failure = Failure("bad-file", bad.loaded_by, bad.name, str(error), error.path, search=bad.search)
            failures += [failure] if failure not in failures else []
    if batch.open and all(failure.deferred for failure in failures) and complete:
        failures += _static_tls(process, searcher, batch)
    return failures


def foreign_libc(process: Process, loader: Loader) -> list[Failure]:
    """Detect a libc of another release than the loader. They share private structures, and neither checks."""
    libc = process.names.get("libc.so.6")
    if not libc or not loader.states_version or dirname(libc.path) == dirname(loader.elf.path):
        return []
    try:
        release = release_of(libc.elf)
    except ElfError:
        return []
    if release in (None, loader.version):
        return []
    own, loaders = (".".join(map(str, version or ())) for version in (release, loader.version))
    return [_refused("foreign-libc", libc, f"it is glibc {own}, and the loader is glibc {loaders}")]


def _refuses_executable_stack(process: Process, searcher: Searcher, batch: Batch) -> bool:
    """Whether the loader refuses to make the stack executable, as after start-up since glibc 2.41."""
    if "fixed-stack" not in searcher.loader.features:
        return False
    mode = process.tunables.get("glibc.rtld.execstack", "1")
    if batch.open is None:
        return mode == "0"
    return mode != "2" and not any(obj.elf.wants_executable_stack for obj in process.batches[0].new)


def _static_tls(process: Process, searcher: Searcher, batch: Batch) -> list[Failure]:
    try:
        short = first_without_room([*process.batches, batch], searcher.loader, process.tunables)
    except ElfError as error:
        return [Failure("bad-file", None, error.path, str(error), error.path)]
    if short is None or short[0].elf.tls is None:
        return []
    need = f"it needs {short[0].elf.tls.memory_size} bytes, and {short[1]} are left"
    return [_refused("static-tls", short[0], f"cannot allocate memory in static TLS block ({need})")]


def _refused(kind: FailureKind, obj: Loaded, reason: str) -> Failure:
    return Failure(kind, obj.loaded_by, obj.name, f"{obj.opened_as}: {reason}", obj.path, search=obj.search)


def _unmet(process: Process, searcher: Searcher, obj: Loaded, complete: bool) -> Iterator[Failure]:
    absent = set()
    for need in process.gap_finder.gaps(obj).versions:
        provider = obj.needs.get(need.library) or process.names.get(need.library)
        if provider and (problem := _version_problem(searcher, obj, need, provider)):
            absent.add(need.version)
            message = f"{provider.opened_as}: {problem} (required by {obj.opened_as})"
            yield Failure(
                "missing-version", obj, need.library, message, provider.path, need.version, provider.search
            )
    lazy = obj.batch.lazy and "now" not in obj.elf.flags
    for symbol, call, _ in process.unresolved(obj) if complete else ():
        if symbol.version not in absent:
            version = f", version {symbol.version}" if symbol.version else ""
            message = f"{obj.opened_as}: undefined symbol: {symbol.name}{version}"
            owner = obj.needs.get(symbol.library or "")
            path, search = (owner.path, owner.search) if owner else (None, None)
            yield Failure(
                "missing-symbol", obj, symbol.name, message, path, symbol.version, search, lazy and call
            )


def _version_problem(searcher: Searcher, obj: Loaded, need: VersionNeed, provider: Loaded) -> str:
    """elf/dl-version.c. A library that defines no versions at all only earns a warning."""
    elf = provider.elf
    if elf.version_names:
        return "" if need.weak or need.version in elf.version_names else f"version `{need.version}' not found"
    # With no version table whatever, a lookup that reaches it tripped an assertion until 2.41.
    if not elf.versions_needed and searcher.loader.version < (2, 41):
        symbols = (reference.symbol for reference in obj.elf.references)
        if any(s.version == need.version and elf.defines(s.name) for s in symbols):
            return f"no version information available for `{need.version}'"
    return ""
