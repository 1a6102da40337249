"""Initialisers that change the floating-point state, files that turn traps on, and the compilers at hand."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from envaudit import Reader, Scenario, Target
from envaudit.toolkit import (
    ElfError,
    ElfFile,
    Functions,
    Inventory,
    dataclass,
    dependencies_first,
    inventory_of,
    read_table,
    relocation_order,
)

Effect = Literal["flush-to-zero", "x87 precision", "rounding", "traps", "state"]
Certainty = Literal["certain", "likely", "possible"]
MACHINES = ("x86_64", "x32", "i386", "aarch64")
SETTERS = ("feenableexcept", "fesetround", "fesetenv", "feupdateenv", "fesetmode", "fedisableexcept")

_MEMORY_2 = rb"[\x10-\x17\x50-\x57\x90-\x97]"
_LDMXCSR = re.compile(rb"\xae(?:(?<=\x0f\xae)|(?<=\xc5\xf8\xae))" + _MEMORY_2)
# 0x8040 as an operand, 0x9fc0, an `or` of 0x8000 or 0x40, 0x8000 `or`ed into a high byte, or in a local.
_FLUSH_BITS = re.compile(
    rb"[\x40\xc0][\x80\x9f]\0\0|(?:\x0d|\x81(?:[\xc8-\xcf]|\x4c\x24.|\x4d.))\0\x80\0\0"
    rb"|\x83(?:[\xc8-\xcf]|\x4c\x24.|\x4d.)\x40|\x80[\xcc-\xcf]\x80|\xc7\x45.\0\x80\0\0",
    re.DOTALL,
)
# fnstcw, then fldcw. A conversion to an integer does that too, but loads the old word again.
_X87 = re.compile(rb"\xd9[\x7c\x7d].{4,40}?\xd9[\x6c\x6d]", re.DOTALL)
_FLDCW = re.compile(rb"\xd9[\x6c\x6d]")
_CLEARS_PRECISION = re.compile(rb"\xff\xfc|\x80[\xe4-\xe7]\xfc")
_DIRECTED_ROUNDING = re.compile(rb"\xbf\0[\x04\x08\x0c]\0\0")
# aarch64: msr fpcr, xN; after a mov or an orr of bit 24.
_MSR_FPCR = re.compile(rb"[\x00-\x1f]\x44\x1b\xd5")
_FZ_BIT = re.compile(rb"[\x00-\x1f]\x20\xa0[\x52\xd2]|.[\x00-\x03](?:\x08\x32|\x68\xb2)", re.DOTALL)
_REACH = 48
# crtfastmath.o and crtprec*.o make their write within so many bytes, which leave no room for a condition.
_START_FILE = 32
# Calls are followed this far, in small files and in those that import a setter. Others make thousands.
_DEPTH, _MOST_FUNCTIONS, _FEW, _SMALL = 3, 32, 8, 1 << 20
# Larger files take long to load, and are tried for importing a setter only under --thorough.
_LARGEST_TRIED = 16 << 20
# gfortran calls this from main when it is given -ffpe-trap.
_FORTRAN_TRAPS = "_gfortran_set_fpe"
_CLANG = re.compile(rb"clang version ([0-9]{1,3})\.[ -~]{0,12}?(?=[ \0(-]|$)")
_BUILD_RECORDS, _MOST_READ = (".comment", ".GCC.command.line", ".debug_str"), 1 << 20


@dataclass(frozen=True, slots=True)
class Write:
    effect: Effect
    certainty: Certainty
    """Certain for a start file of the compiler's; only possible where it may well put the state back."""
    address: int
    how: str


@dataclass(frozen=True, slots=True)
class Compiler:
    name: str
    label: str
    path: str
    flags: tuple[str, ...]
    passing: str
    """What goes before a flag for the host compiler."""
    scenario: Scenario


@dataclass(frozen=True, slots=True)
class Enabler:
    """A file that turns traps on."""

    path: str
    sure: bool
    """It is the user's own code or does so as it loads. Others may import the function for a debug option."""
    built_by_clang: Mapping[str, str]
    """The files that run under its traps and record no safe flag, each with its "clang version 15.0.6"."""
    libraries: tuple[str, ...]
    """What may be loaded under its traps, each after its dependencies."""
    start_order: tuple[str, ...]
    """The files that a single process starts with, in the order of their initialisers."""


@dataclass(frozen=True, slots=True)
class Facts:
    inventory: Inventory
    writes: Mapping[str, tuple[Write, ...]]
    """By real path, for the libraries that have any."""
    worth_loading: tuple[str, ...]
    """The libraries to read the state around. Only a trial sees a write through a pointer or another file."""
    enablers: tuple[Enabler, ...]
    compilers: tuple[Compiler, ...]


def gather(reader: Reader, target: Target) -> Facts:
    inventory = inventory_of(reader, target)
    libraries = [elf for elf in inventory.files.values() if elf.kind == "library"]
    writes = {elf.path: found for elf in libraries if (found := writes_on_load(elf))}
    loadable = [] if reader.options.static else libraries
    to_load = (elf.path for elf in loadable if elf.path in writes or _may_write(reader, inventory, elf))
    enablers = tuple(_enablers(reader, inventory, writes)) if target.kind != "host" else ()
    compilers = _compilers(target.scenario) if target.kind == "host" or enablers else ()
    return Facts(inventory, writes, tuple(to_load), enablers, compilers)


def compiler_table() -> dict[str, Any]:
    return read_table(__file__, "compilers.toml")


def with_dependencies(inventory: Inventory, paths: Sequence[str]) -> list[str]:
    """These libraries and all that they need, apart from glibc, each after its dependencies."""
    held = filter(None, map(inventory.loaded, paths))
    return [obj.path for obj in dependencies_first(library for _, library in held)]


def _may_write(reader: Reader, inventory: Inventory, elf: ElfFile) -> bool:
    """Whether to load a library in whose initialisers no write is seen."""
    target, loader = inventory.target, reader.linker.loader()
    if loader is None or elf.machine != loader.machine or target.kind == "folder":
        return False
    held = inventory.loaded(elf.path) if elf.path in inventory.always else None
    if held and (inventory.single or "preload" in (held[1].role, held[1].chain[0].role)):
        return bool(dependencies_first([held[1]])) and elf.path not in inventory.named
    if target.kind == "host":
        return False
    if target.name in target.files or reader.options.thorough:
        return True
    return elf.size < _LARGEST_TRIED and bool(elf.mentioned(SETTERS[:2]))


def _enablers(
    reader: Reader, inventory: Inventory, writes: Mapping[str, Sequence[Write]]
) -> Iterator[Enabler]:
    target, importing = inventory.target, inventory.importing("feenableexcept", _FORTRAN_TRAPS)
    importers = [elf.path for elf in importing if not elf.defines(_FORTRAN_TRAPS)]
    if not importers:
        return
    on_load = {path for path in importers if any(write.effect == "traps" for write in writes.get(path, ()))}
    named = {
        reader.root.realpath(path)
        for path in target.files[:1]
        if inventory.single or target.name in target.files
    }
    owners = (
        reader.owners.of(inventory.files if inventory.single else importers) if target.name != "/" else {}
    )
    own = named | {path for path, owner in owners.items() if owner is None and path not in inventory.named}

    def enabler(path: str, sure: bool, built: Sequence[str], loaded: Sequence[str]) -> Enabler:
        marks = {each: mark for each in built if (mark := _clang_mark(inventory.files[each]))}
        libraries = tuple(each for each in with_dependencies(inventory, loaded) if each != path)
        held = inventory.loaded(path)
        order = relocation_order(held[0].batches[0]) if held and held[0].batches else ()
        return Enabler(path, sure, marks, libraries, tuple(obj.path for obj in order))

    if inventory.single:
        for path in [path for path in importers if path in own or path in on_load][:1]:
            yield enabler(path, True, sorted(own), list(inventory.files))
        return
    for path in filter(inventory.roots.__contains__, importers):
        sure = path in named or path in on_load or (target.kind == "folder" and path in own)
        yield enabler(path, sure, [path], [path] if sure else [])


def _clang_mark(elf: ElfFile) -> str:
    """Such as "clang version 15.0.6". Empty for another compiler, or where a safe flag is on record."""
    try:
        sections = filter(None, map(elf.section, _BUILD_RECORDS))
        texts = [elf.read(section.offset, min(section.size, _MOST_READ)) for section in sections]
    except ElfError:
        return ""
    mark = _CLANG.search(texts[0]) if texts else None
    safe = any(flag.encode() in text for text in texts for flag in compiler_table()["safe"])
    return mark[0].decode() if mark and not safe else ""


def _compilers(scenario: Scenario) -> tuple[Compiler, ...]:
    """Each compiler once, under the first and shortest name that leads to it."""
    root, env = scenario.root, scenario.env
    plain = Scenario(root, env=env, cwd=scenario.cwd).setting(LD_PRELOAD=None)
    found: dict[str, Compiler] = {}
    names: set[str] = set()
    for row in compiler_table()["compiler"]:
        for path in _programs(scenario, row):
            name, real = os.path.basename(path), root.realpath(path)
            # ccache stands behind every compiler's name.
            identity = name if os.path.basename(real) in ("ccache", "sccache", "distcc") else real
            if name not in names and identity not in found:
                chosen = plain.setting(**{k: v for k, v in row.get("variables", {}).items() if k not in env})
                flags, passing = tuple(row["flags"]), row.get("passing", "")
                found[identity] = Compiler(name, row.get("label", name), path, flags, passing, chosen)
            names.add(name)
    return tuple(found.values())


def _programs(scenario: Scenario, row: Mapping[str, Any]) -> Iterator[str]:
    """The executable files that match a row of compilers.toml."""
    root, env, pattern = scenario.root, scenario.env, re.compile(row["names"])
    on_path = filter(os.path.isabs, env.get("PATH", "/usr/local/bin:/usr/bin:/bin").split(":"))
    # Conda's compilers are named in CC, with the machine's triple in front.
    chosen = os.path.basename(env.get("CC", ""))
    aliases = {chosen: chosen.rpartition("gnu-")[2]}
    for folder in dict.fromkeys([*on_path, *row.get("folders", ())]):
        names = (name for name in root.listdir(folder) if pattern.fullmatch(aliases.get(name, name)))
        for name in sorted(names, key=lambda name: (name == "cc", len(name), name)):
            info = root.stat(path := f"{folder}/{name}")
            if info and info.st_mode & 0o111 and root.is_file(path):
                yield path


def writes_on_load(elf: ElfFile) -> tuple[Write, ...]:
    """What a library's initialisers do to the state. Empty for a program, or a machine not in `MACHINES`.

    It needs no symbols and disassembles nothing: the few instructions that write the control registers are
    searched for between the function boundaries of the unwind table.
    """
    if elf.kind != "library" or elf.machine not in MACHINES:
        return ()
    try:
        entries = elf.initialisers
        with elf.source.open() as reader:
            return tuple(dict.fromkeys(_writes(elf, Functions(reader, elf.header), entries)))
    except ElfError:
        return ()


def _writes(elf: ElfFile, functions: Functions, entries: tuple[int, ...]) -> Iterator[Write]:
    direct = _writes_aarch64 if elf.machine == "aarch64" else _writes_x86
    depths = dict.fromkeys(entries, 0)
    pending, calls = list(depths), []
    own_entries = sum(map(functions.starts_at, entries))
    small = own_entries <= _FEW and elf.size <= _SMALL
    can_follow = elf.machine == "x86_64" and own_entries
    setters = elf.mentioned(SETTERS if small else SETTERS[:2]) if can_follow else frozenset()
    follow = can_follow and (small or setters)
    most = len(entries) + _MOST_FUNCTIONS
    for address in pending:
        body = functions.body(address)
        yield from direct(address, body, depths[address] == 0)
        # The C runtime's own entries, _init and frame_dummy, have no unwind record and call nothing.
        if not (follow and functions.starts_at(address)):
            continue
        for at, to, is_slot in functions.calls(address, body, slots=bool(setters)):
            if is_slot:
                calls.append((to, address, body[max(at - _REACH, 0) : at]))
            elif to not in depths and depths[address] < _DEPTH and len(depths) < most:
                depths[to] = depths[address] + 1
                pending.append(to)
    if calls and setters:
        slots = {slot: name for name in elf.mentioned(SETTERS) for slot in elf.slots(name)}
        yield from _writes_by_calls(calls, slots)


def _certainty(entry: bool, offset: int) -> Certainty:
    return "certain" if entry and offset < _START_FILE else "likely"


def _writes_x86(address: int, body: bytes, entry: bool) -> Iterator[Write]:
    if loads := [found.start() for found in _LDMXCSR.finditer(body)]:
        # Only the last write lasts. One that puts a saved value back has no constant before it.
        start = max([loads[-1] - _REACH, 0, *loads[-2:-1]])
        if _FLUSH_BITS.search(body, start, loads[-1]):
            yield Write("flush-to-zero", _certainty(entry, loads[-1]), address, "sets FTZ or DAZ in MXCSR")
        else:
            yield Write("state", "possible", address, "writes MXCSR")
    if (found := _X87.search(body)) and len(_FLDCW.findall(body)) == 1:
        certainty = _certainty(entry, found.end())
        if _CLEARS_PRECISION.search(found[0]):
            yield Write("x87 precision", certainty, address, "lowers the x87 precision")
        elif certainty == "certain":
            yield Write("state", "possible", address, "writes the x87 control word")


def _writes_aarch64(address: int, body: bytes, entry: bool) -> Iterator[Write]:
    if writes := [found.start() for found in _MSR_FPCR.finditer(body) if found.start() % 4 == 0]:
        before = range(max([writes[-1] - _REACH, 0, *writes[-2:-1]]), writes[-1], 4)
        if any(_FZ_BIT.match(body, at) for at in before):
            yield Write("flush-to-zero", _certainty(entry, writes[-1]), address, "sets FZ in FPCR")
        else:
            yield Write("state", "possible", address, "writes FPCR")


def _writes_by_calls(calls: list[tuple[int, int, bytes]], slots: Mapping[int, str]) -> Iterator[Write]:
    made = [(slots[slot], address, before) for slot, address, before in calls if slot in slots]
    for name, address, before in made:
        lasting = len(made) == 1 or {other for other, _, _ in made} == set(SETTERS[:2])
        if lasting and name == "feenableexcept":
            yield Write("traps", "likely", address, "calls feenableexcept")
        elif lasting and name == "fesetround" and _DIRECTED_ROUNDING.search(before):
            yield Write("rounding", "likely", address, "calls fesetround")
        else:
            yield Write("state", "possible", address, f"calls {name}")
