"""The packages with native code that a target's interpreter can import, its ggml, and the machine's GPUs."""

from __future__ import annotations

import fnmatch
import math
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from envaudit import Reader, Target
from envaudit.toolkit import (
    Build,
    ElfError,
    Root,
    current_user,
    dataclass,
    ggml_builds,
    gpus,
    kfd,
    may_open,
    python,
    read_table,
)

# How many of a package's extension modules are offered to the driver, which stops at the first that works.
_MODULES_OFFERED = 3
# A package whose import loads this share of its extension modules has reached its native code.
_SHARE_LOADED = 0.25
_TESTS = {"test", "tests", "testing"}


@dataclass(frozen=True, slots=True)
class Workload:
    """One package to import, or one framework to give a job."""

    package: str
    file: str
    """Its `__init__.py`, or the extension module that is all there is of it."""
    framework: str = ""
    """The framework's name for people. Empty for a package that is only imported."""
    parts: tuple[str, ...] = ()
    selectors: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    """Extension modules to import, if the package loads fewer than `enough` by itself."""
    enough: int = 0
    public: bool = True
    """Users import it. Otherwise it is an inner part of a package that may well do without it."""

    def holds(self, path: str) -> bool:
        return path.startswith(self.file.removesuffix("__init__.py"))

    def stands_for(self, package: str) -> bool:
        return package == self.package or any(fnmatch.fnmatchcase(package, part) for part in self.parts)


@dataclass(frozen=True, slots=True)
class Facts:
    workloads: tuple[Workload, ...] = ()
    has_gpu: bool = False
    has_nvidia: bool = False
    amd_gpus: int = 0
    """How many the user may open."""
    builds: tuple[Build, ...] = ()
    """Those of ggml."""
    rendering: tuple[str, ...] = ()
    """The vendors of the GPUs whose render nodes the user may open."""
    hiding: tuple[str, ...] = ()
    """The real folders of the packages from `pip --user` that hide the environment's own."""


@dataclass(frozen=True, slots=True)
class _Place:
    """Where a file lies among the packages."""

    package: str
    main_file: str
    module: str
    """The dotted name by which the file would be imported."""


def gather(reader: Reader, target: Target) -> Facts:
    root, user = reader.root, current_user(target.scenario.env)
    workloads, builds = _packages(reader, target), ggml_builds(reader, target)
    if not (workloads or builds):
        return Facts()
    has_nvidia = bool(root.glob("/dev/nvidia[0-9]*")) or root.exists("/dev/dxg")
    on_bus = gpus(root)
    has_gpu = has_nvidia or bool(on_bus) or root.is_dir("/dev/dri")
    rendering = (gpu.vendor for gpu in on_bus if gpu.render_node and may_open(root, gpu.render_node, user))
    amd_gpus, hiding = _amd_gpus(root, target), tuple(_hiding(root, target))
    return Facts(tuple(workloads), has_gpu, has_nvidia, amd_gpus, tuple(builds), tuple(rendering), hiding)


def _hiding(root: Root, target: Target) -> Iterator[str]:
    interpreter, env = target.scenario.executable or "/", target.scenario.env
    usual = python.of_interpreter(root, interpreter, env)
    alone = python.of_interpreter(root, interpreter, {**env, "PYTHONNOUSERSITE": "1"})
    for index, site in enumerate(usual.sites if usual else ()):
        if usual and alone and site not in alone.sites:
            behind = {name for later in usual.sites[index + 1 :] for name in root.listdir(later)}
            yield from (root.realpath(f"{site}/{name}") for name in root.listdir(site) if name in behind)


def _packages(reader: Reader, target: Target) -> list[Workload]:
    root, scenario = reader.root, target.scenario
    whole = target.kind == "python" and target.name not in target.files
    environment = python.of_interpreter(root, scenario.executable or "/", scenario.env)
    if not environment or not (whole or target.failed_in is not None):
        return []
    folders = _import_folders(root, target, environment)
    workloads = list(_workloads(reader, folders, (*target.files, *target.by_hand)))
    return workloads if whole else _involved(root, folders, workloads, target.failed_in or ())


def _import_folders(root: Root, target: Target, environment: python.PythonEnvironment) -> list[str]:
    """The interpreter's path, and the folders around the packages that an editable install's finder adds."""
    scenario = target.scenario
    chosen = (os.path.join(scenario.cwd, entry) for entry in scenario.env.entries("PYTHONPATH"))
    on_path = (*chosen, *target.site_packages, *python.added_paths(root, environment))
    folders = list(map(os.path.normpath, on_path))
    for path in target.files if target.kind == "python" else ():
        if not any(path.startswith(f"{folder}/") for folder in folders):
            packages = [
                parent for parent in PurePosixPath(path).parents if root.is_file(f"{parent}/__init__.py")
            ]
            folders += [str(package.parent) for package in packages[-1:]]
    return folders


def _workloads(reader: Reader, folders: Sequence[str], files: Sequence[str]) -> Iterator[Workload]:
    """The frameworks in the order of their table, and then the other packages by name."""
    root = reader.root
    packages: dict[str, dict[str, _Place]] = {}
    for path in files:
        if place := _place(root, folders, path):
            packages.setdefault(place.package, {})[path] = place
    for row in read_table(__file__, "frameworks.toml")["framework"]:
        name, parts, selectors = row["package"], tuple(row.get("parts", ())), tuple(row.get("selectors", ()))
        main_files = list(filter(root.is_file, (f"{folder}/{name}/__init__.py" for folder in folders)))
        framework = Workload(name, next(iter(main_files), ""), row["label"], parts, selectors)
        covered = list(filter(framework.stands_for, packages))
        # A copy with no native code, such as a source tree on PYTHONPATH, may hide the installed one.
        if main_files and (covered or len(set(main_files)) > 1):
            packages = {package: places for package, places in packages.items() if package not in covered}
            yield framework
    for name, places in sorted(packages.items()):
        main_file = next(iter(places.values())).main_file
        if main_file not in places:
            modules = _modules_to_try(reader, places)
            enough = math.ceil(len(places) * _SHARE_LOADED)
            yield Workload(name, main_file, modules=modules, enough=enough, public=_is_public(name))
        elif _has_entry_point(reader, main_file, name):
            yield Workload(name, main_file, public=_is_public(name))


def _involved(
    root: Root, folders: Sequence[str], loaded: Sequence[Workload], failed_in: Sequence[str]
) -> list[Workload]:
    """Of what a failed process had loaded: that in whose code it failed, or else its frameworks."""
    places = filter(None, (_place(root, folders, path) for path in failed_in))
    innermost = {place.package: place.module for place in places}
    if not innermost:
        return [workload for workload in loaded if workload.framework]
    involved = []
    for workload in loaded:
        module = innermost.get(workload.package, "")
        if module and not workload.framework and not module.endswith(".__main__"):
            # The module in which it failed may be one that the package leaves for later.
            involved.append(replace(workload, modules=(module,), enough=sys.maxsize))
        elif any(map(workload.stands_for, innermost)):
            involved.append(workload)
    return involved


def _place(root: Root, folders: Sequence[str], path: str) -> _Place | None:
    """None for a file that no import leads to. A namespace, such as `google`, is not yet a package."""
    spellings = (spelling for folder in folders for spelling in (folder, root.realpath(folder)))
    top = max((folder for folder in spellings if path.startswith(f"{folder}/")), key=len, default=None)
    if top is None:
        return None
    *names, file = os.path.relpath(path, top).split("/")
    if not all(name.isidentifier() for name in names):
        return None
    module = ".".join([*names, file.partition(".")[0]]).removesuffix(".__init__")
    for depth in range(1, len(names) + 1):
        if root.is_file(main_file := os.path.join(top, *names[:depth], "__init__.py")):
            return _Place(".".join(names[:depth]), main_file, module)
    return _Place(module, path, module)


def _modules_to_try(reader: Reader, places: dict[str, _Place]) -> tuple[str, ...]:
    """One extension module from each of the subpackages that have most, the public ones first."""
    subpackages: dict[str, str] = {}
    sizes: Counter[str] = Counter()
    for path, place in places.items():
        inner = place.module.removeprefix(f"{place.package}.").split(".")
        in_package = reader.root.is_file(f"{os.path.dirname(path)}/__init__.py")
        if in_package and _TESTS.isdisjoint(inner):
            subpackages.setdefault(inner[0], path)
            sizes[inner[0]] += 1
    ranked = sorted(subpackages, key=lambda name: (name.startswith("_"), -sizes[name], len(name)))
    offered = [subpackages[name] for name in ranked[:_MODULES_OFFERED]]
    return tuple(places[p].module for p in offered if _has_entry_point(reader, p, places[p].module))


def _has_entry_point(reader: Reader, path: str, module: str) -> bool:
    """Whether Python can import the file. Packages also give a module's name to their plain libraries."""
    try:
        return reader.linker.elf(path).defines(f"PyInit_{module.rpartition('.')[2]}")
    except ElfError:
        return False


def _is_public(package: str) -> bool:
    return all(name[0].isalpha() for name in package.split(".")) and not package.endswith("__mypyc")


def _amd_gpus(root: Root, target: Target) -> int:
    masks = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    user = current_user(target.scenario.env)
    if any(target.scenario.env.get(name) in ("", "-1") for name in masks) or not may_open(
        root, "/dev/kfd", user
    ):
        return 0
    return sum(may_open(root, node.render_node, user) for node in kfd.nodes(root) if node.render_node)
