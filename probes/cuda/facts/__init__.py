"""What the files say of NVIDIA's stack, for one target."""

from __future__ import annotations

from dataclasses import replace

from envaudit import Reader, Target
from envaudit.toolkit import ElfFile, current_user, dataclass, invoking_user

from . import boot, code, copies, libraries, mixes
from .container import host_machine, hosted
from .driver import Lookup, lookups_of
from .libraries import Stack, copies_of, stack_of
from .machine import Machine, ModuleFiles, module_files, read_machine


@dataclass(frozen=True, slots=True)
class Facts:
    stack: Stack
    machine: Machine
    disk: ModuleFiles
    """Empty where the loaded module serves the GPU and matches the driver's library."""
    lookups: tuple[Lookup, ...]
    """One for each libcuda that the target's processes get. The first is the main one."""
    runtimes: list[code.Runtime]
    compilers: list[code.Compiler]
    gpu_code: dict[str, list[ElfFile]]
    architectures: list[str]
    """Those for which the program or library itself holds GPU code."""
    mixes: mixes.Mixes
    versions: dict[str, str | None]
    """Of the main libraries in use, by their real paths."""
    losers: dict[str, tuple[str, ...]]
    """The other copies of each of those."""
    toolkits: dict[str, str | None]
    """The version of each, by its folder."""
    default_toolkit: str
    preloads: dict[str, str]
    """The name by which each file is preloaded, by its real path."""
    installed: str | None
    """The release of the driver's libraries in the system's own folders. None in a container."""
    next_boot: boot.NextBoot | None
    fabric_manager: copies.FabricManager | None
    copies: copies.Copies | None
    """Only for the host."""


def gather(reader: Reader, target: Target) -> Facts | None:
    """None for a named target that does not use CUDA, or whose loading cannot be modelled."""
    root, linker, process = reader.root, reader.linker, reader.linker.load(target.scenario)
    stack = stack_of(reader, target)
    if target.kind != "host" and (process.unmodelled or not stack.wants_cuda):
        return None
    user = invoking_user(reader.env) or current_user(reader.env)
    if reader.host:
        machine = host_machine(reader.host)
        lookups = tuple(hosted(linker, each, machine) for each in lookups_of(linker, stack, machine))
    else:
        machine = reader.once("cuda.machine", lambda: read_machine(root, user))
        lookups = lookups_of(linker, stack, machine)
    # Asked for together, the owners cost one query of the package database.
    reader.owners.of(use.path for use in stack.uses)
    every = {use.path: copies_of(linker, stack, use.name, use.scenario) for use in stack.uses}
    homes = libraries.toolkits(root, reader.env if root.live else {})
    has_driver = machine.may_have_gpu and not machine.container
    system = reader.once("cuda.system-libraries", lambda: copies.system_libraries(root)) if has_driver else []
    installed = copies.installed_version(system)
    fabric = reader.once("cuda.fabric", lambda: copies.fabric_manager(reader, machine)) if installed else None
    return Facts(
        stack=stack,
        machine=machine,
        disk=_module_on_disk(reader, machine, lookups, installed),
        lookups=lookups,
        runtimes=code.runtimes_of(linker, stack),
        compilers=code.compilers_of(reader, stack),
        gpu_code=code.files_with_code(linker, stack),
        architectures=code.own_architectures(linker, target),
        mixes=mixes.mixes_in(reader, stack),
        versions={use.path: libraries.version_of(use.path, reader.owners) for use in stack.uses},
        losers={path: tuple(e.path for e in found if e.path != path) for path, found in every.items()},
        toolkits={home: libraries.toolkit_version(root, home) for home in homes},
        default_toolkit=root.realpath("/usr/local/cuda"),
        preloads={obj.path: obj.name for obj in process.objects if obj.role == "preload"},
        installed=installed,
        next_boot=reader.once("cuda.next-boot", lambda: boot.next_boot(root, machine, installed)),
        fabric_manager=fabric,
        copies=copies.copies(reader, user, system) if has_driver and target.kind == "host" else None,
    )


def _module_on_disk(
    reader: Reader, machine: Machine, lookups: tuple[Lookup, ...], installed: str | None
) -> ModuleFiles:
    release, winners = machine.kernel, (each.winner for each in lookups)
    matches = all(each.version == machine.module_version for each in winners if each)
    if not (release and machine.has_own_module and machine.may_have_gpu) or (machine.served and matches):
        return ModuleFiles()
    disk = reader.once("cuda.module-files", lambda: module_files(reader.root, release))
    if not disk.kernel_installed or (disk.path and disk.version in (installed, None)):
        return disk
    return replace(disk, rebuild=boot.rebuild(reader.root, release, installed))
