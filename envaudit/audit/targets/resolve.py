"""Turning the options of a scan into targets."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...elf import ElfError
from ...elf.header import ELF_MAGIC, ET_CORE, ET_REL
from ...errors import AuditError
from ...host import julia, process, python
from ...host.orphans import orphan_behind
from ...host.root import Image, Root
from ...linker import Linker
from ...report.records import NotChecked
from ...report.status import TARGETS
from ...report.words import listed
from ...scenario import Environment, Scenario
from ..options import Options
from ..probe_names import PYTHON
from ..target import Target
from .files import binaries_in, elf_type, installed_folders
from .image import environments_of, programs_of, start_in, why_it_cannot_start
from .julia import julia_target, julias_in
from .modules import in_interpreter, is_module, python_target
from .running import process_target
from .unowned import Search
from .wrapper import NotPlainError, find_program, follow, follow_command, tidy

_WRAPPER_DEPTH = 8
_TOP_FOLDERS = ("/usr", "/bin", "/lib", "/etc", "/opt", "/sys")
_SPECIAL = {
    stat.S_IFIFO: "a FIFO",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a device",
    stat.S_IFBLK: "a device",
}

Outcome = Target | NotChecked


class UnusableError(AuditError):
    """A target exists, but is nothing that can be examined."""


class DamagedError(UnusableError):
    """A target is an ELF file that cannot be read, such as one that was cut short."""

    def __init__(self, error: ElfError) -> None:
        super().__init__(str(error))
        self.path = error.path


def open_root(options: Options, env: Mapping[str, str]) -> contextlib.AbstractContextManager[Root]:
    """As `root_for`, but `--root` may also name an image, which stays unpacked for the context."""
    if options.root != "/" and options.pid is None:
        # Imported late, so that a scan of this machine does not pay for the archive readers.
        from ... import image

        if found := image.locate(options.root):
            return image.unpacked(*found, env, options.max_bytes)
    return contextlib.nullcontext(root_for(options))


def root_for(options: Options) -> Root:
    """The root of a scan: `--root`, the one that the process of `--pid` sees, or this machine's."""
    if options.root == "/":
        return Root() if options.pid is None else process.root_of(options.pid)
    if options.pid is not None:
        raise AuditError("--pid cannot be combined with --root: a process brings its own root")
    if not os.path.isdir(options.root):
        exists = os.path.lexists(options.root)
        problem = "not a folder, and this command takes no image" if exists else "no such folder or image"
        raise AuditError(f"--root {options.root}: {problem}")
    if not os.access(options.root, os.R_OK | os.X_OK):
        raise AuditError(f"--root {options.root}: permission denied")
    return Root(options.root)


def resolve(
    options: Options, root: Root, env: Mapping[str, str], linker: Linker
) -> tuple[tuple[Target, ...], tuple[NotChecked, ...]]:
    """The targets, and what was asked for but cannot be examined.

    Raises `AuditError` for a target that does not exist, and when no named target is of any use.
    """
    start, unread = _start(root, env)
    outcomes: list[Outcome] = [*unread]
    unusable: list[str] = []
    damaged: list[Target] = []
    for path in dict.fromkeys(_locate(name, start) for name in options.targets):
        try:
            outcomes += _named(linker, path, start)
        except UnusableError as error:
            unusable.append(str(error))
            outcomes.append(_blocked(str(error), path))
            if isinstance(error, DamagedError):
                # It is judged as a damaged file in a folder is.
                damaged.append(Target("folder", path, start, (root.realpath(error.path),)))
    if options.pid is not None:
        outcomes.append(process_target(root, linker, options.pid))
    elif options.unit is not None or options.jupyter is not None:
        outcomes += _launched(linker, options, start)
    elif not options.targets:
        outcomes.append(Target("host", None, start))
        outcomes += _of_image(linker, root.image, start) if root.image else _active(linker, start)
        if not (root.live or root.image) and not any(map(root.is_dir, _TOP_FOLDERS)):
            reason = f"{root.name} is no root file system: it has none of {listed(_TOP_FOLDERS, 9)}"
            outcomes.append(NotChecked(TARGETS, reason, kind="blocked"))
    outcomes += [gap for each in outcomes if isinstance(each, Target) and (gap := _unmodelled(linker, each))]
    if PYTHON in options.skip or (options.only and PYTHON not in options.only):
        outcomes += list(_unjudged_orphans(root, outcomes))
    if options.all:
        search = Search.for_unowned(root, env)
        outcomes += _folder("/", installed_folders(linker, search), start, search=search)
    if unusable and len(unusable) == len(outcomes):
        raise AuditError("\n".join(unusable))
    return (
        tuple(dict.fromkeys(outcome for outcome in (*outcomes, *damaged) if isinstance(outcome, Target))),
        tuple(outcome for outcome in outcomes if isinstance(outcome, NotChecked)),
    )


def unowned_software(start: Scenario, env: Mapping[str, str]) -> list[Outcome]:
    """The part of `--all` that lies in /usr/local, /opt and the homes: a target "/", and its gaps.

    `env` holds the user's variables, which tell whose home counts.
    """
    search = Search.for_unowned(start.root, env)
    found = _folder("/", search.places, start, search=search)
    # That there is no such software is no obstacle.
    return [each for each in found if isinstance(each, Target) or each.kind != "blocked" or each.files]


def _unjudged_orphans(root: Root, outcomes: list[Outcome]) -> Iterator[NotChecked]:
    """A gap for each target that is an orphaned environment, in which the other probes see nothing."""
    for target in (each for each in outcomes if isinstance(each, Target)):
        if target.name and orphan_behind(root, target.name):
            yield _blocked(f"{target.name} has lost its Python; the probe `python` says more", target.name)


def _start(root: Root, env: Mapping[str, str]) -> tuple[Scenario, list[NotChecked]]:
    """How an ordinary program starts, and what could not be read of that."""
    if root.image:
        return start_in(root, root.image)
    return Scenario(root, env=Environment(env), cwd=_cwd()) if root.live else Scenario(root), []


def _of_image(linker: Linker, image: Image, start: Scenario) -> Iterator[Outcome]:
    """The programs of the image's command, and each of its Python environments once."""
    if image.command and (reason := why_it_cannot_start(image.command[0], start)):
        yield _blocked(f"the image's entry point {image.command[0]} {reason}", image.command[0])
    prefixes: set[str] = set()
    for path in dict.fromkeys([*programs_of(image, start), *environments_of(start)]):
        try:
            outcomes = _named(linker, path, start)
        except UnusableError as error:
            outcomes = [_blocked(str(error), path)]
        for outcome in outcomes:
            if isinstance(outcome, NotChecked) and start.root.read_text(path, 2) == "#!":
                # Most entry points are scripts that prepare something, and then start their arguments.
                yield NotChecked(TARGETS, f"what the script {path} starts; name that program", files=(path,))
            elif isinstance(outcome, NotChecked) or outcome.kind != "python":
                yield outcome
            elif outcome.prefix not in prefixes:
                prefixes.add(outcome.prefix or "")
                yield outcome


def _launched(linker: Linker, options: Options, outside: Scenario) -> Iterator[Outcome]:
    """The target for a service or a kernel. It has no files if its program is not known."""
    # Imported late, so that other scans do not pay for the readers of units and kernels.
    from .launched import launch_of, scenario_of

    launch = launch_of(options, outside)
    assert launch
    name, start = launch.label, scenario_of(launch, outside)
    yield from (NotChecked(TARGETS, reason, name) for reason in launch.gaps)
    try:
        inner = follow_command(launch.argv, start)
        found = _named(linker, inner.executable or "", replace(inner, executable=None))[0]
    except (NotPlainError, UnusableError) as error:
        found = _blocked(f"what it starts is not known ({error}); use --pid while it runs", name)
    if isinstance(found, NotChecked):
        # That it cannot start is a finding, which says more.
        yield replace(found, target=name, kind="partial" if launch.obstacles else found.kind)
        found = Target("folder", name, start)
    yield replace(found, name=name, launch=launch)


def _blocked(reason: str, name: str) -> NotChecked:
    """The gap for a target of which nothing can be examined."""
    return NotChecked(TARGETS, reason, name, "blocked")


def _unmodelled(linker: Linker, target: Target) -> NotChecked | None:
    """The gap for a program whose loader is not glibc's. A static program loads nothing, and leaves none."""
    if target.name is None or target.scenario.executable is None:
        return None
    start = linker.load(target.scenario)
    if start.unmodelled and start.program and start.program.elf.interpreter:
        return _blocked(f"what {target.name} loads is not known: {start.unmodelled}", target.name)
    return None


def _cwd() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"


def _locate(name: str, start: Scenario) -> str:
    """A path in the root. Failing that: the same file named from outside the root, or a command name."""
    root = start.root
    if not name:
        raise AuditError("a target's name is empty")
    if root.exists(path := tidy(start, name)) or (root.readlink(path) and orphan_behind(root, path)):
        return path
    if not root.live and (outside := os.path.abspath(name) + "/").startswith(root.folder + "/"):
        path = tidy(start, outside.removeprefix(root.folder))
    if found := path if root.exists(path) else find_program(name, start):
        return found
    where = "" if root.live else f" in {root.name}"
    if (link := root.readlink(path)) is not None:
        raise AuditError(f"{name}: a link to {link}, which leads to no file{where}")
    try:
        os.stat(root.host_path(path))
    except PermissionError:
        raise AuditError(f"{name}: permission denied") from None
    except (OSError, ValueError):
        pass
    raise AuditError(f"{name}: no such file{' or folder' if '/' in name else ', folder or command'}{where}")


def _named(linker: Linker, path: str, start: Scenario) -> list[Outcome]:
    root = start.root
    if folder := orphan_behind(root, path):
        # Whatever else fails in it fails for that reason.
        return [Target("folder", path, start, environments=(folder,))]
    if not root.is_dir(path):
        return [_file(linker, path, start)]
    return [*julias_in(path, start), *_in_folder(linker, path, start)]


def _in_folder(linker: Linker, path: str, start: Scenario) -> list[Outcome]:
    root = start.root
    if not (python.is_venv(root, path) or python.is_conda(root, path)):
        return list(_folder(path, [path], start))
    if environment := python.in_prefix(root, path, start.env):
        # Conda installs programs too, and they are no less a part of the prefix.
        programs = _folder(f"{path}/bin", [f"{path}/bin"], start) if python.is_conda(root, path) else ()
        return [python_target(linker, path, environment, start), *programs]
    if python.is_venv(root, path):
        raise UnusableError(_unknown_interpreter(path))
    folders = [f"{path}/{name}" for name in ("bin", "sbin", "lib", "libexec")]
    return list(_folder(path, folders, start, prefix=path))


def _active(linker: Linker, start: Scenario) -> Iterator[Outcome]:
    """The target for the active environment. A venv on top of a conda one wins, since its Python runs."""
    variable = next(filter(start.env.get, ("VIRTUAL_ENV", "CONDA_PREFIX")), None)
    if variable is None:
        return
    root, prefix = start.root, tidy(start, start.env[variable])
    if orphan_behind(root, prefix):
        yield from _named(linker, prefix, start)
    elif environment := python.in_prefix(root, prefix, start.env):
        yield python_target(linker, prefix, environment, start)
        yield from julias_in(prefix, start)
    elif python.is_conda(root, prefix):
        yield from _named(linker, prefix, start)
    elif python.is_venv(root, prefix):
        yield _blocked(_unknown_interpreter(prefix), prefix)
    else:
        yield NotChecked(TARGETS, f"{variable} names {prefix}, which is no environment", prefix)


def _unknown_interpreter(prefix: str) -> str:
    return f"{prefix}: the venv's interpreter is not CPython, or its version cannot be told"


def _folder(
    name: str, folders: list[str], start: Scenario, prefix: str | None = None, search: Search | None = None
) -> Iterator[Outcome]:
    search = search or Search(start.root)
    found = binaries_in(start.root, folders, search)
    yield from search.gaps(name)
    if found.files or search.environments:
        environments = tuple(search.environments)
        yield Target("folder", name, start, tuple(found.files), prefix, environments=environments)
    elif not found.unreadable:
        yield _blocked(f"{name} holds no program or library", name)
    if found.unreadable:
        first, *more = sorted(found.unreadable)
        reason = f"no permission to read {first}" + (f" and {len(more)} more" if more else "")
        yield NotChecked(TARGETS, reason, name, "partial" if found.files else "blocked", (first, *more))


def _file(linker: Linker, name: str, start: Scenario) -> Outcome:
    """A program or a library, or the program behind a chain of scripts."""
    path, scenario = name, start
    for _ in range(_WRAPPER_DEPTH):
        if julia.is_juliaup_launcher(start.root, path):
            try:
                path = _chosen_by_juliaup(scenario)
            except julia.JuliaupError as error:
                return _blocked(f"which Julia {name} starts is not known: {error}", name)
        header = _header(start.root, path)
        if not header.startswith(b"#!"):
            return _binary(linker, name, path, header, replace(scenario, executable=None))
        try:
            scenario = follow(path, scenario)
        except NotPlainError as error:
            reason = f"{path} is a script that cannot be followed ({error})"
            return _blocked(f"{reason}; name the program behind it, or use --pid or `envaudit run`", name)
        path = scenario.executable or path
    return _blocked(f"{name} is a script that only leads to further scripts", name)


def _chosen_by_juliaup(start: Scenario) -> str:
    command = julia.juliaup_choice(start.root, start.env, start.cwd)
    return find_program(command, start) or command


def _header(root: Root, path: str) -> bytes:
    info = root.stat(path)
    if info and (kind := _SPECIAL.get(stat.S_IFMT(info.st_mode))):
        raise UnusableError(f"{path}: {kind}, not a program, a library or a folder")
    try:
        return root.read_bytes(path, 1024)
    except OSError as error:
        raise UnusableError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None


def _binary(linker: Linker, name: str, path: str, header: bytes, start: Scenario) -> Target:
    if problem := _not_loadable(header):
        raise UnusableError(f"{path}: {problem}")
    try:
        kind = linker.elf(path).kind
    except ElfError as error:
        raise DamagedError(error) from None
    if kind == "other":
        raise UnusableError(f"{path}: an ELF file that cannot be loaded, such as separated debug information")
    if kind != "library":
        if environment := python.of_interpreter(start.root, path, start.env):
            return python_target(linker, name, environment, start)
        if install := julia.of_program(start.root, path):
            return julia_target(name, install, start)
        return Target("program", name, replace(start, executable=path), (path,))
    environment = python.around(start.root, path, start.env)
    if environment and is_module(linker, environment, path):
        scenario = in_interpreter(start, environment)
        return Target("python", name, scenario, (path,), environment.prefix, environment.sites)
    return Target("library", name, start.opening(path), (path,))


def _not_loadable(header: bytes) -> str:
    if header.startswith(ELF_MAGIC):
        kinds = {ET_REL: "an object file, which is not linked yet", ET_CORE: "a core dump, not a program"}
        return kinds.get(elf_type(header), "")
    if not header:
        return "the file is empty"
    if header.startswith((b"\xed\xab\xee\xdb", b"!<arch>\ndebian", b"PK\x03\x04")):
        return "a package or archive, not an ELF file; `envaudit check` reads .rpm, .deb and .whl files"
    if any(word in header for word in (b"GNU ld script", b"GROUP (", b"GROUP(", b"INPUT(", b"INPUT (")):
        return "a linker script, not an ELF file; name the library that it refers to"
    return "not an ELF file or a script"
