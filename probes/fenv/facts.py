"""Which file supplies each of libm's functions to each consumer, as the linker model predicts it."""

from __future__ import annotations

import fnmatch
import functools
import glob
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import field, replace

from envaudit import Open, Reader, Scenario, Target
from envaudit.kernels.fenv import CALLS, function_of
from envaudit.toolkit import (
    PF_X,
    PT_LOAD,
    Binding,
    ElfError,
    ElfFile,
    Functions,
    Linker,
    Loaded,
    Loading,
    Process,
    dataclass,
    julia,
    look_up,
    pointed_at,
    read_table,
    with_later_opens,
)

LIBM = "libm.so.6"
# Where wheels keep NVIDIA's libraries, which their packages open by path.
_IN_WHEELS = ("nvidia/*/lib", "torch/lib")
# The low byte of each marker: FE_DFL_ENV and FE_DFL_MODE are -1, and FE_NOMASK_ENV is -2.
_LOW_BYTES = {"FE_DFL_ENV": b"\xff", "FE_DFL_MODE": b"\xff", "FE_NOMASK_ENV": b"\xfe"}
# mov $value,%rdi (or %rax, on its way there); or $-1,%rdi; push $value, pop %rdi.
_LOADS = rb"\x48\xc7[\xc7\xc0]%b\xff\xff\xff|\x48\x83\xcf%b|\x6a%b\x5f"
# Compilers put a few other instructions between that load and the call.
_REACH = 40
_CHUNK = 8 << 20


@dataclass(frozen=True, slots=True)
class Interposer:
    """A file that is not glibc's, and that wins some of libm's functions in one process of a target."""

    target: Target
    process: Process
    provider: Loaded
    libm: str
    """The real path of glibc's own."""
    bindings: tuple[Binding, ...]
    """What other files take from it."""
    ahead: frozenset[str]
    """What it would also supply to any library that the process opens."""
    loaded: frozenset[str] = frozenset()
    """The files that the target is known to load. The rest of the process it only could open."""
    used: frozenset[Loaded] = frozenset()
    """The consumers that the target loads, or whose names it holds as one that opens them does."""
    markers: Mapping[tuple[Loaded, str], bool | None] = field(default_factory=dict)
    """For a consumer and a call such as `fesetenv(FE_DFL_ENV)`, the answer of `passes_marker`."""

    @property
    def name(self) -> str:
        return os.path.basename(self.provider.opened_as)

    @property
    def preloaded(self) -> bool:
        """Whether every program gets it: as a preload, or under libm's own name."""
        return self.provider.role == "preload" or self.provider.name == LIBM

    @property
    def in_julia(self) -> bool:
        """Whether the process is Julia's, in which a script may open any library that it can reach."""
        scenario = self.process.scenario
        return julia.of_program(scenario.root, scenario.executable) is not None

    @property
    def by_julias_launcher(self) -> bool:
        opener = self.provider.loaded_by
        return self.provider.role == "opened" and bool(opener and name_of(opener).startswith("libjulia."))

    @property
    def may_forward(self) -> bool:
        """Whether it can hand calls on to glibc, as sanitizers and profilers do."""
        return not {"dlsym", "dlvsym"}.isdisjoint(self.provider.elf.imports)

    @property
    def variables(self) -> list[Binding]:
        """The calls that land in data, which happens when a library has a global such as `y1`."""
        return [b for b in self.bindings if is_captured(b) and b.definition and b.definition.kind == "object"]

    @property
    def calls(self) -> list[str]:
        """The canary's calls that bear on it. A `gamma` or `y1` that nobody takes for libm's is left out."""
        single = self.target.hosts_stacks
        names = {b.symbol.name for b in self.bindings if single or is_captured(b)}
        names |= {name for name in self.ahead if self.preloaded or (single and is_fenv(name))}
        code = {name for name in names if self.provider.elf.exports[name][0].kind != "object"}
        return [call for call in CALLS if function_of(call) in code]

    @property
    def untestable(self) -> list[Binding]:
        """The captured functions that the canary has no call for."""
        known, variables = set(map(function_of, CALLS)), self.variables
        return [
            b for b in self.bindings if is_captured(b) and b.symbol.name not in known and b not in variables
        ]

    def is_hazard(self, binding: Binding) -> bool:
        """Whether the consumer may hand it a marker that only glibc is sure to understand."""
        seen = [self.markers[binding.consumer, call] for call in _marker_calls(binding)]
        return any(seen) or (None in seen and is_captured(binding))


@dataclass(frozen=True, slots=True)
class Facts:
    libm: str | None
    """The real path of glibc's. None if no process could be modelled."""
    file_count: int
    interposers: tuple[Interposer, ...]
    """One for each different use of a provider."""
    bindings: tuple[Binding, ...]
    """Every libm function that does not come from glibc."""
    gaps: tuple[str, ...]


def gather(reader: Reader, target: Target) -> Facts:
    return _Search(reader.linker, target).facts()


def is_captured(binding: Binding) -> bool:
    """Whether the consumer was linked against glibc's function, and not against the provider's."""
    return (binding.symbol.version or "").startswith("GLIBC_")


def is_fenv(function: str) -> bool:
    return function.startswith("fe")


def name_of(obj: Loaded) -> str:
    return obj.elf.soname or os.path.basename(obj.path)


def driver_for(consumer: Loaded) -> Mapping[str, str] | None:
    """The row of consumers.toml with the `driver` and `label` for a library that a canary can put to work."""
    rows = (row for row in read_table(__file__, "consumers.toml")["library"] if "driver" in row)
    return next((row for row in rows if fnmatch.fnmatchcase(name_of(consumer), row["library"])), None)


def passes_marker(elf: ElfFile, call: str) -> bool | None:
    """Whether the file's code makes a call such as `fesetenv(FE_DFL_ENV)`. None if there is no telling."""
    if elf.machine != "x86_64":
        return None
    function, _, argument = call.rstrip(")").partition("(")
    loads, slots = re.compile(_LOADS % ((_LOW_BYTES[argument],) * 3)), elf.slots(function)
    code = (segment for segment in elf.header.segments if segment.type == PT_LOAD and segment.flags & PF_X)
    with elf.source.open() as reader:
        functions = Functions(reader, elf.header)
        for segment in code if slots else ():
            for start in range(0, segment.file_size, _CHUNK):
                size = min(_CHUNK + 2 * _REACH, segment.file_size - start)
                data = reader.read(segment.offset + start, size)
                for end in (load.end() for load in loads.finditer(data)):
                    calls = functions.calls(segment.address + start + end, data[end : end + _REACH])
                    if any(through_slot and to in slots for _, to, through_slot in calls):
                        return True
    return False


class _Search:
    """Goes through the processes of one target, reading each file's tables and code once."""

    def __init__(self, linker: Linker, target: Target) -> None:
        self._linker, self._target = linker, target
        self._gaps: dict[str, None] = {}
        self._offered = functools.cache(_offered)
        self._passes_marker = functools.cache(passes_marker)

    def facts(self) -> Facts:
        libm_path, files = None, set(self._target.files)
        interposers: list[Interposer] = []
        bindings: list[Binding] = []
        uses: set[object] = set()
        for scenario, whole in self._scenarios():
            process = self._linker.load(scenario)
            libm = self._libm(process)
            gap = _why_unmodelled(process)
            if gap or not libm:
                self._gaps |= {gap or "glibc's libm is not installed": None} if whole else {}
                continue
            libm_path = libm_path or libm.path
            try:
                process, loaded = self._with_later_libraries(process, libm, whole=whole)
                files.update(obj.path for obj in process.objects)
                for interposer in map(self._with_markers, self._interposers(process, libm)):
                    bindings += interposer.bindings
                    if new_uses := _uses(interposer) - uses:
                        uses |= new_uses
                        interposers.append(_with_use(interposer, loaded))
            except ElfError as error:
                self._gaps[str(error)] = None
        return Facts(libm_path, len(files), tuple(interposers), tuple(bindings), tuple(self._gaps))

    def _scenarios(self) -> Iterator[tuple[Scenario, bool]]:
        """Each process, and whether it is the target as a whole, which may open the GPU stacks."""
        target, loading = self._target, Loading(self._linker, self._target)
        if target.kind in ("program", "library"):
            yield loading.scenario(target.files[0]), True
        elif target.pid is not None:
            yield _with_plain_compilers(self._as_running(target.pid)), True
        elif target.kind != "folder":
            yield _with_plain_compilers(target.scenario), True
        if target.kind == "folder" or (target.kind == "python" and not self._is_settled(target.scenario)):
            yield from ((loading.scenario(path), False) for path in target.files)

    def _as_running(self, pid: int) -> Scenario:
        """The target's scenario, with `RTLD_GLOBAL` on each provider that has captured another's calls.

        The flags of a `dlopen` leave no trace in /proc, but their effect does, in the consumers' GOTs.
        """
        scenario = self._target.scenario
        process = self._linker.load(scenario)
        libm = self._libm(process)
        if libm is None or any(obj.path == libm.path for obj in process.global_scope):
            return scenario
        local = [obj for obj in process.objects if obj not in process.global_scope]
        try:
            found = [obj for obj in local if _is_called(pid, process, obj, self._offered(obj.elf, libm))]
        except (OSError, ElfError) as error:
            self._gaps[f"whether a library that it has opened takes libm's place: {error}"] = None
            return scenario
        opens = (Open(obj.path, lazy=True, global_scope=True) for obj in found)
        return replace(scenario, opens=(*opens, *scenario.opens))

    def _is_settled(self, start: Scenario) -> bool:
        """Whether glibc's libm is in the global scope with no rival ahead: no open can then matter."""
        process = self._linker.load(start)
        libm = self._libm(process)
        try:
            return not libm or (bool(process.find(libm.path)) and not any(self._interposers(process, libm)))
        except ElfError:
            return True

    def _with_later_libraries(
        self, process: Process, libm: ElfFile, *, whole: bool
    ) -> tuple[Process, frozenset[str]]:
        """The process with what it opens later or could open, and the files that it is sure to load."""
        # What is opened later costs much to model, and only a rival that is there first can capture it.
        rival = any(self._interposers(process, libm))
        if rival or (whole and not self._is_settled(replace(process.scenario, opens=()))):
            process = self._linker.load(with_later_opens(self._linker, process.scenario))
        loaded = frozenset(obj.path for obj in process.objects)
        if whole and (rival or self._target.kind == "host"):
            scenario = process.scenario.opening(*_gpu_libraries(self._linker, self._target, process))
            process = self._linker.load(with_later_opens(self._linker, scenario))
        return process, loaded

    def _libm(self, process: Process) -> ElfFile | None:
        """glibc's own. None where the process has no glibc, or that has no libm."""
        if (loader := process.loader) is None:
            return None
        folders = (os.path.dirname(loader.elf.path), *loader.folders)
        files = filter(None, (self._linker.readable(f"{folder}/{LIBM}") for folder in folders))
        return next((elf for elf in files if elf.machine == loader.machine and _is_glibc(elf)), None)

    def _interposers(self, process: Process, libm: ElfFile) -> Iterator[Interposer]:
        for provider in _ahead_of_libm(process, libm):
            if not (offered := self._offered(provider.elf, libm)):
                continue
            wanted = (
                process.binding(consumer, name)
                for consumer in process.objects
                if consumer is not provider
                for name in sorted(offered & consumer.elf.imports.keys())
                if name in consumer.elf.referenced
            )
            bindings = tuple(binding for binding in wanted if binding.provider is provider)
            winners = {name: look_up(process.global_scope, name, None, newest=True) for name in offered}
            ahead = frozenset(name for name, found in winners.items() if found and found[0] is provider)
            if bindings or ahead:
                yield Interposer(self._target, process, provider, libm.path, bindings, ahead)

    def _with_markers(self, interposer: Interposer) -> Interposer:
        calls = ((b.consumer, call) for b in interposer.bindings for call in _marker_calls(b))
        return replace(interposer, markers={(obj, c): self._passes_marker(obj.elf, c) for obj, c in calls})


def _with_plain_compilers(scenario: Scenario) -> Scenario:
    """The scenario without `RTLD_DEEPBIND` on NVIDIA's compilers. For a Julia it is only an assumption."""
    patterns = [
        row["library"] for row in read_table(__file__, "consumers.toml")["library"] if "driver" in row
    ]
    compilers = re.compile("|".join(fnmatch.translate(f"*/{pattern}*") for pattern in patterns))
    opens = (replace(each, deepbind=False) if compilers.match(each.name) else each for each in scenario.opens)
    return replace(scenario, opens=tuple(opens))


def _is_glibc(elf: ElfFile) -> bool:
    """Only glibc's own parts have its versions and also use its private interface."""
    private = "GLIBC_PRIVATE" in (*elf.versions_defined, *(need.version for need in elf.versions_needed))
    return private and any(version.startswith("GLIBC_") for version in elf.versions_defined)


def _offered(elf: ElfFile, libm: ElfFile) -> frozenset[str]:
    """libm's functions that a file other than glibc's exports. Programs were meant to replace `matherr`."""
    names = () if _is_glibc(elf) else elf.exports.among(libm.exports) - {"matherr"}
    return frozenset(name for name in names if libm.exports[name][0].kind in ("function", "ifunc"))


def _ahead_of_libm(process: Process, libm: ElfFile) -> list[Loaded]:
    """The objects that some lookup reaches before libm. No other needs its symbol table read."""
    scopes = (process.scope(batch.new[0]) for batch in process.batches if batch.new)
    ahead = (itertools.takewhile(lambda obj: obj.path != libm.path, scope) for scope in scopes)
    return list(dict.fromkeys(itertools.chain.from_iterable(ahead)))


def _why_unmodelled(process: Process) -> str:
    failures = [each for each in process.failures if not each.deferred and each.kind != "missing-symbol"]
    return process.unmodelled or (f"it cannot be loaded: {failures[0].message}" if failures else "")


def _marker_calls(binding: Binding) -> list[str]:
    return [call for call in CALLS if call.startswith(f"{binding.symbol.name}(")]


def _uses(interposer: Interposer) -> set[object]:
    """What could make its verdict differ from that on the same provider in another process."""
    uses: set[object] = {interposer.provider.path}
    for binding in interposer.bindings:
        driven = binding.consumer.path if driver_for(binding.consumer) else None
        uses.add((interposer.provider.path, binding.symbol, interposer.is_hazard(binding), driven))
    return uses


def _with_use(interposer: Interposer, loaded: frozenset[str]) -> Interposer:
    """The interposer with `loaded` and `used`. Only consumers that can come to harm are looked for."""
    files = [obj.elf for obj in interposer.process.objects if obj.path in loaded and not _is_glibc(obj.elf)]

    def is_used(consumer: Loaded) -> bool:
        if (
            interposer.preloaded
            or (interposer.in_julia and driver_for(consumer))
            or consumer.path in loaded
            or consumer.path.startswith(f"{interposer.target.prefix}/")
        ):
            return True
        stem = name_of(consumer).partition(".so")[0]
        names = [f"{stem}.so", "libcuda.so"] if consumer.loaded_by or "ptxjit" in stem else [f"{stem}.so"]
        return any(elf.contains(name.encode()) for elf in files for name in names)

    at_risk = {b.consumer for b in interposer.bindings if driver_for(b.consumer) or interposer.is_hazard(b)}
    return replace(interposer, loaded=loaded, used=frozenset(filter(is_used, at_risk)))


def _is_called(pid: int, process: Process, provider: Loaded, names: frozenset[str]) -> bool:
    """Whether a running library has bound one of these functions to the provider, against the model."""
    for consumer in process.objects if names else ():
        elf = consumer.elf
        wanted = [
            name for name in names & elf.imports.keys() if process.provider(consumer, name) is not provider
        ]
        first = next((segment for segment in elf.header.segments if segment.type == PT_LOAD), None)
        if wanted and first:
            offsets = [slot - first.address + first.offset for name in wanted for slot in elf.slots(name)]
            if provider.path in pointed_at(pid, elf.path, offsets):
                return True
    return False


def _gpu_libraries(linker: Linker, target: Target, process: Process) -> Iterator[str]:
    """The paths of the libraries of consumers.toml that the process could open, and has not."""
    scenario, root = process.scenario, linker.root
    places = (attempt.place for attempt in process.candidates("libcuda.so.1"))
    folders = [place.folder for place in places if place.source not in ("cache", "default")]
    for site, pattern in itertools.product(target.site_packages, _IN_WHEELS):
        folders += root.glob(f"{glob.escape(site)}/{pattern}")
    if install := julia.of_program(root, scenario.executable):
        folders += julia.artifact_folders(root, install, scenario.env)
    installed = [(folder, name) for folder in dict.fromkeys(folders) for name in sorted(root.listdir(folder))]
    for row in read_table(__file__, "consumers.toml")["library"]:
        if "driver" in row or row.get("everywhere") or target.kind == "host":
            own = [(folder, name) for folder, name in installed if fnmatch.fnmatchcase(name, row["library"])]
            paths = [linker.locate(name, scenario) or f"{folder}/{name}" for folder, name in own]
            paths += [linker.locate(name, scenario) or "" for name in linker.cached(row["library"])]
            yield from (path for path in dict.fromkeys(paths) if path and not process.find(path))
