"""Building a process: start-up (elf/rtld.c), dependencies (elf/dl-deps.c) and `dlopen` (elf/dl-open.c)."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..elf import ElfError, ElfFile, Segment, VersionNeed
from ..elf.header import PT_LOAD, round_up
from ..scenario import Open
from .binding import look_up, relocation_order, scope_at_load
from .loader import Loader, release_of
from .process import Process
from .records import Batch, Failure, FailureKind, Loaded, Opened, Role, Search
from .search import Searcher


def start(process: Process, searcher: Searcher, program: ElfFile | None, preloads: Iterable[str]) -> None:
    batch = Batch(None, lazy=not process.scenario.env.get("LD_BIND_NOW"))
    mapper = _Mapper(process, searcher, batch)
    first: list[Loaded | None] = []
    if program:
        process.program = mapper.add(mapper.describe(program.path, program, program.path, "program"))
        first.append(process.program)
    loader = searcher.loader
    mapper.add(mapper.describe(loader.elf.soname or loader.path, loader.elf, loader.path, "loader"))
    first += [mapper.map(name, process.program, "preload") for name in preloads]
    process.ignored, mapper.failures = tuple(mapper.failures), []
    if not program:
        first.append(mapper.map("libc.so.6", None, "needed"))
    mapper.map_dependencies(first)
    process.objects, process.global_scope, process.batches = batch.new, batch.group, (batch,)
    process.start_failures = (
        *mapper.failures,
        *_foreign_libc(process, loader),
        *_refusals(process, searcher, batch, complete=not mapper.failures),
    )


def open_library(process: Process, searcher: Searcher, request: Open) -> None:
    lazy = request.lazy and not process.scenario.env.get("LD_BIND_NOW")
    batch = Batch(request, lazy, process.global_scope)
    before = process.names.copy(), process.identities.copy()
    mapper = _Mapper(process, searcher, batch)
    library = mapper.map(request.name, mapper.caller(request.by), "opened")
    mapper.map_dependencies([library])
    failures = (*mapper.failures, *_refusals(process, searcher, batch, complete=not mapper.failures))
    if all(failure.deferred for failure in failures):
        process.objects += batch.new
        process.batches += (batch,)
        if request.global_scope:
            process.global_scope = tuple(dict.fromkeys(process.global_scope + batch.group))
    else:
        library = None
        process.names, process.identities = before
    process.opened += (Opened(request, library, failures, batch.group),)


class _Mapper:
    """Maps the objects of one batch into a process."""

    def __init__(self, process: Process, searcher: Searcher, batch: Batch) -> None:
        self._process, self._searcher, self._batch = process, searcher, batch
        self._new: list[Loaded] = []
        self.failures: list[Failure] = []

    def caller(self, path: str | None) -> Loaded | None:
        """The object that calls `dlopen`. A file that is not loaded still lends its search path."""
        if path is None:
            return self._process.program
        if loaded := self._process.find(path):
            return loaded
        elf = self._searcher.judge(path)[2]
        return self.describe(path, elf, path, "opened") if elf else self._process.program

    def map(self, name: str, requester: Loaded | None, role: Role) -> Loaded | None:
        names = self._process.names
        if "$" in name and (role == "needed" or "/" in name):
            origin = os.path.dirname(requester.opened_as) if requester else None
            name = self._searcher.expand(name, origin) or name
        if loaded := names.get(name):
            return loaded
        search = self._searcher.find(name, requester)
        if search.elf is None:
            self.failures.append(self._not_found(search, requester))
            return None
        loaded = self._process.identities.get(search.elf.source.identity)
        if loaded is None:
            path = search.attempts[-1].path or name
            loaded = self.add(self.describe(name, search.elf, path, role, requester, search))
        names[name] = loaded
        return loaded

    def add(self, loaded: Loaded) -> Loaded:
        """Enter a new object in the process's tables."""
        self._new.append(loaded)
        self._process.identities[loaded.elf.source.identity] = loaded
        self._process.names.setdefault(loaded.opened_as, loaded)
        if loaded.elf.soname:
            self._process.names.setdefault(loaded.elf.soname, loaded)
        return loaded

    def map_dependencies(self, first: Iterable[Loaded | None]) -> None:
        """Breadth first. Objects of earlier batches join the group with the dependencies that they have."""
        batch = self._batch
        queue = list(dict.fromkeys(filter(None, first)))
        seen, filters = set(queue), []
        for position, obj in enumerate(queue):
            if obj.batch is batch:
                for name in obj.elf.needed:
                    if needed := self.map(name, obj, "needed"):
                        obj.needs[name] = needed
            for name, required in obj.elf.filters:
                if filtee := self._filtee(obj, name, required):
                    filters.append((obj, filtee))
                    if filtee not in seen:
                        seen.add(filtee)
                        queue.insert(position + 1, filtee)
            for needed in obj.needs.values():
                if needed not in seen:
                    seen.add(needed)
                    queue.append(needed)
        # A filtee supplies symbols in its filter's place, so it goes in front.
        for obj, filtee in filters:
            if queue.index(filtee) > queue.index(obj):
                queue.remove(filtee)
                queue.insert(queue.index(obj), filtee)
        batch.group = tuple(queue)
        outside_group = [obj for obj in self._new if obj not in seen]
        batch.new = tuple([obj for obj in queue if obj.batch is batch] + outside_group)

    def _filtee(self, obj: Loaded, name: str, required: bool) -> Loaded | None:
        if obj.batch is not self._batch:
            return obj.needs.get(name)
        known = len(self.failures)
        if filtee := self.map(name, obj, "needed"):
            obj.needs[name] = filtee
        elif not required:
            del self.failures[known:]
        return filtee

    def describe(
        self,
        name: str,
        elf: ElfFile,
        opened_as: str,
        role: Role,
        requester: Loaded | None = None,
        search: Search | None = None,
    ) -> Loaded:
        # A library inherits from the one that needs it, but not from the one that calls dlopen.
        parent = self._process.program if role == "opened" else requester
        rpaths = parent.rpaths if parent else ()
        if elf.rpath:
            rpaths = self._searcher.own_places(elf, opened_as) + rpaths
        return Loaded(name, elf, opened_as, role, requester, search, self._batch, rpaths)

    def _not_found(self, search: Search, requester: Loaded | None) -> Failure:
        name = search.name
        for attempt in reversed(search.attempts):
            if attempt.path and attempt.result in ("bad-file", "wrong-class"):
                message = f"{attempt.path}: {attempt.detail}"
                path = self._process.scenario.root.realpath(attempt.path)
                return Failure(attempt.result, requester, name, message, path, search=search)
        errors = (attempt.detail for attempt in search.attempts if attempt.result == "unreadable")
        reason = next(errors, "No such file or directory")
        message = f"{name}: cannot open shared object file: {reason}"
        return Failure("missing-library", requester, name, message, search=search)


# Why the loader would refuse objects that it has found and mapped.


def _refusals(process: Process, searcher: Searcher, batch: Batch, *, complete: bool) -> list[Failure]:
    """Why the loader would refuse a batch. Symbols count only in a `complete` one, which lacks no file."""
    failures: list[Failure] = []
    no_stack = _refuses_executable_stack(process, searcher, batch)
    for obj in batch.new:
        try:
            if no_stack and obj.elf.wants_executable_stack:
                reason = "cannot enable executable stack as shared object requires"
                failures.append(_refused("execstack", obj, reason))
            if obj.elf not in searcher.well_built:
                failures += _unsuitable(searcher, obj)
            if any(process.gap_finder.gaps(obj)):
                failures += _unmet(process, searcher, obj, complete)
        except ElfError as error:
            # The damaged table may be that of a dependency.
            bad = next((other for other in batch.group if other.path == error.path), obj)
            failure = Failure("bad-file", bad.loaded_by, bad.name, str(error), error.path, search=bad.search)
            if failure not in failures:
                failures.append(failure)
    if batch.open and all(failure.deferred for failure in failures) and complete:
        failures += _static_tls(process, searcher, batch)
    return failures


def _unsuitable(searcher: Searcher, obj: Loaded) -> list[Failure]:
    """The refusals that follow from how the file was built. One with no flaw is noted, for the next time."""
    elf, features, level = obj.elf, searcher.loader.features, searcher.cpu.level
    flaws: list[tuple[FailureKind, str, bool]] = []
    if level and "isa-level" in features and elf.x86_level > level:
        flaws.append(("isa-level", "CPU ISA level is lower than required", obj.role != "loader"))
    if "noopen" in elf.flags:
        flaws.append(("bad-file", "shared object cannot be dlopen()ed", bool(obj.batch.open)))
    if reason := _misalignment(elf, searcher):
        # The kernel maps the program and the loader.
        flaws.append(("page-size", reason, bool(obj.search)))
    if "relr" in features and _lacks_relr_version(elf):
        flaws.append(("packed-relocations", "DT_RELR without GLIBC_ABI_DT_RELR dependency", True))
    if not flaws:
        searcher.well_built.add(elf)
    return [_refused(kind, obj, reason) for kind, reason, applies in flaws if applies]


def _misalignment(elf: ElfFile, searcher: Searcher) -> str:
    """The loader's complaint about segments that do not suit the page size, or nothing (elf/dl-load.c)."""
    page = searcher.cpu.page_size
    segments = [segment for segment in elf.header.segments if segment.type == PT_LOAD]
    if searcher.loader.version < (2, 35) and any(segment.align % page for segment in segments):
        return f"ELF load command alignment not page-aligned (pages have {page} bytes here)"
    if any((segment.address - segment.offset) % page for segment in segments):
        return f"ELF load command address/offset not page-aligned (pages have {page} bytes here)"
    return ""


def _lacks_relr_version(elf: ElfFile) -> bool:
    """Whether it packs its relocations, and its version needs on glibc do not say so (elf/dl-version.c)."""
    if not (elf.packs_relocations and any(name.startswith("libc.so.") for name in elf.needed)):
        return False
    versions = {need.version for need in elf.versions_needed}
    return bool(versions) and "GLIBC_ABI_DT_RELR" not in versions


def _foreign_libc(process: Process, loader: Loader) -> list[Failure]:
    """Detect a libc of another release than the loader. They share private structures, and neither checks."""
    libc = process.names.get("libc.so.6")
    if (
        not libc
        or not loader.states_version
        or os.path.dirname(libc.path) == os.path.dirname(loader.elf.path)
    ):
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
        short = _first_without_room([*process.batches, batch], searcher.loader, process.tunables)
    except ElfError as error:
        return [Failure("bad-file", None, error.path, str(error), error.path)]
    if short is None:
        return []
    owner, block, left = short
    need = f"it needs {block.memory_size} bytes, and {left} are left"
    return [_refused("static-tls", owner, f"cannot allocate memory in static TLS block ({need})")]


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
    """The loader's complaint about a needed version, or nothing (elf/dl-version.c)."""
    # A library that defines no versions at all only earns a warning.
    elf = provider.elf
    if elf.version_names:
        return "" if need.weak or need.version in elf.version_names else f"version `{need.version}' not found"
    # With no version table whatever, a lookup that reaches it tripped an assertion until 2.41.
    if not elf.versions_needed and searcher.loader.version < (2, 41):
        symbols = (reference.symbol for reference in obj.elf.references)
        if any(s.version == need.version and elf.defines(s.name) for s in symbols):
            return f"no version information available for `{need.version}'"
    return ""


# The static TLS block: the room that start-up leaves, and what each `dlopen` takes (elf/dl-tls.c).

_TCB_ALIGNMENT = 64
_OPTIONAL, _NAMESPACES, _PER_NAMESPACE, _SURPLUS = 512, 4, 2 * 144, 1664
# Here the blocks lie below the thread pointer. Elsewhere they follow it.
_DOWNWARD = ("x86_64", "x32", "i386", "s390x")


def _first_without_room(
    batches: Sequence[Batch], loader: Loader, tunables: Mapping[str, str]
) -> tuple[Loaded, Segment, int] | None:
    """The first object whose TLS block does not fit, that block, and the bytes that were left for it."""
    surplus, optional = _reserve(loader, tunables)
    late = [obj.elf.tls for batch in batches[1:] for obj in batch.new if obj.elf.tls]
    small = all(block.align <= _TCB_ALIGNMENT for block in late)
    if small and sum(block.memory_size + block.align for block in late) <= surplus:
        return None
    downward = loader.machine in _DOWNWARD
    early = [obj.elf.tls for obj in batches[0].new if obj.elf.tls]
    alignment = max([_TCB_ALIGNMENT, *(block.align for block in early)])
    used = _start_up_size(early, downward)
    size = round_up(used + surplus, alignment)
    placed = set(batches[0].new)
    for owner, block, required in _requests(batches[1:]):
        if owner in placed:
            continue
        end = _end(used, block, downward)
        if end <= size and block.align <= alignment and (required or end - used <= optional):
            optional -= 0 if required else end - used
            used = end
            placed.add(owner)
        elif required:
            return owner, block, size - used
    return None


def _reserve(loader: Loader, tunables: Mapping[str, str]) -> tuple[int, int]:
    """The bytes kept for later loads, and how many of them may go to those that could do without."""
    if "tls-tunables" not in loader.features:
        return _SURPLUS, _SURPLUS
    optional = _number(tunables.get("glibc.rtld.optional_static_tls"), _OPTIONAL)
    namespaces = _number(tunables.get("glibc.rtld.nns"), _NAMESPACES)
    extra = (namespaces - _NAMESPACES) * _PER_NAMESPACE if 1 <= namespaces <= 16 else 0
    return _SURPLUS + optional - _OPTIONAL + extra, optional


def _requests(batches: Sequence[Batch]) -> Iterator[tuple[Loaded, Segment, bool]]:
    """The static TLS that a batch asks for, counted for the objects that define the variables."""
    for batch in batches:
        for obj in relocation_order(batch):
            if not obj.elf.tls and "static-tls" not in obj.elf.flags:
                continue
            for symbol, required in obj.elf.static_tls_uses:
                found = look_up(scope_at_load(obj), symbol.name, symbol.version) if symbol else None
                owner = found[0] if found else obj
                if owner.elf.tls:
                    yield owner, owner.elf.tls, required


def _start_up_size(blocks: Sequence[Segment], downward: bool) -> int:
    """`_dl_determine_tlsoffset`, which fills the largest gap that alignment has left."""
    used = gap_start = gap_end = 0
    for block in blocks:
        if (end := _end(gap_start, block, downward)) <= gap_end:
            gap_start = end
            continue
        end = _end(used, block, downward)
        if end - block.memory_size - used > gap_end - gap_start:
            gap_start, gap_end = used, end - block.memory_size
        used = end
    return used


def _end(used: int, block: Segment, downward: bool) -> int:
    align = max(block.align, 1)
    if downward:
        skew = -block.address % align
        return round_up(used + block.memory_size - skew, align) + skew
    return round_up(used, align) + block.memory_size


def _number(text: str | None, default: int) -> int:
    try:
        return int(text or "", 0)
    except ValueError:
        return default
