"""Finding Triton, and the device bitcode that it links, from files alone."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envaudit.audit.context import Audit
from envaudit.audit.target import Target
from envaudit.audit.targets.wrapper import find_program
from envaudit.elf import bitcode
from envaudit.host import python
from envaudit.host.packages import pip
from envaudit.host.root import Root
from envaudit.scenario import Scenario

LIBDEVICE_VARIABLE = "TRITON_LIBDEVICE_PATH"
_NATIVE_MODULE = re.compile(r"(.*)/triton/_C/libtriton\.[^/]*so")
# The math libraries, by back end. Before 3.0 they lay under third_party.
_BITCODE = {
    "hip": r"triton/(backends/amd/lib|third_party/(hip|rocm)/lib/bitcode)/(ocml|ockl)\.bc",
    "cuda": r"triton/(backends/nvidia|third_party/cuda)/lib/libdevice\.10\.bc",
}


@dataclass(frozen=True, slots=True)
class Install:
    site: str
    """The folder that holds the package."""
    scenario: Scenario | None
    """The interpreter that imports it. None if there is none."""
    version: str | None
    native: str | None

    @property
    def label(self) -> str:
        return f"Triton {self.version}" if self.version else "Triton"

    @property
    def main_file(self) -> str:
        return self.native or f"{self.site}/triton/__init__.py"


@dataclass(frozen=True, slots=True)
class Bitcode:
    path: str
    backend: str
    damage: str
    """Completes "the file ...". Empty if it starts as bitcode does."""
    producer: str | None


def installs(audit: Audit, target: Target) -> list[Install]:
    """The Triton that the target's interpreter imports, or those that lie in a folder."""
    root, start = audit.root, replace(target.scenario, opens=())
    if target.kind == "host":
        return _of_host(audit, start)
    whole_environment = target.kind == "python" and target.name not in target.files
    if whole_environment:
        return _imported(root, start, target.site_packages)
    sites = dict.fromkeys(found[1] for path in target.files if (found := _NATIVE_MODULE.fullmatch(path)))
    if target.kind in ("python", "process") and target.prefix:
        return [_install(root, site, _with_site(start, site, target.site_packages)) for site in sites]
    return [_install(root, site, _interpreter_for(root, site, start)) for site in sites]


def bitcode_files(root: Root, install: Install) -> Iterator[Bitcode]:
    """Those that are there, and those that the wheel's record says should be."""
    listed = [file.path for each in _distributions(root, install.site) for file in each.files()]
    patterns = ("backends/*/lib/*.bc", "third_party/*/lib/*.bc", "third_party/*/lib/bitcode/*.bc")
    present = [p for pattern in patterns for p in root.glob(f"{glob.escape(install.site)}/triton/{pattern}")]
    names = dict.fromkeys(os.path.relpath(p, install.site) for p in (*listed, *present) if p.endswith(".bc"))
    scenario = install.scenario
    override = scenario.env.get(LIBDEVICE_VARIABLE) if scenario else None
    for backend, pattern in _BITCODE.items():
        if scenario and override and backend == "cuda":
            yield _read(root, os.path.join(scenario.cwd, override), backend)
        else:
            yield from (
                _read(root, f"{install.site}/{n}", backend) for n in names if re.fullmatch(pattern, n)
            )


def _read(root: Root, path: str, backend: str) -> Bitcode:
    try:
        head = root.read_bytes(path, bitcode.HEAD)
    except OSError:
        return Bitcode(path, backend, "cannot be read" if root.exists(path) else "is missing", None)
    return Bitcode(path, backend, "" if bitcode.is_bitcode(head) else "is no bitcode", bitcode.producer(head))


def _of_host(audit: Audit, start: Scenario) -> list[Install]:
    """The Triton of plain `python3`, unless an active environment is scanned in its own right."""
    if any(target.kind == "python" for target in audit.targets):
        return []
    for interpreter in filter(None, (find_program("python3", start), "/usr/bin/python3")):
        if found := python.of_interpreter(audit.root, interpreter, start.env):
            return _imported(audit.root, replace(start, executable=found.interpreter), found.sites)
    return []


def _imported(root: Root, scenario: Scenario, sites: tuple[str, ...]) -> list[Install]:
    chosen = [os.path.normpath(os.path.join(scenario.cwd, e)) for e in scenario.env.entries("PYTHONPATH")]
    environment = python.of_interpreter(root, scenario.executable or "", scenario.env)
    added = python.added_paths(root, environment) if environment else ()
    site = next((s for s in (*chosen, *sites, *added) if root.is_file(f"{s}/triton/__init__.py")), None)
    return [_install(root, site, scenario)] if site else []


def _interpreter_for(root: Root, site: str, start: Scenario) -> Scenario | None:
    """The environment around the folder, or else a Python that fits the wheel's tag."""
    if found := python.around(root, f"{site}/", start.env):
        return _with_site(replace(start, executable=found.interpreter), site, found.sites)
    tags = " ".join(tag for each in _distributions(root, site) for tag in each.wheel_tags())
    for minor in re.findall(r"(?:^| )cp3(\d+)-", tags):
        for path in filter(None, (f"/usr/bin/python3.{minor}", find_program(f"python3.{minor}", start))):
            if root.is_file(path):
                return _with_site(replace(start, executable=path), site, ())
    return None


def _with_site(scenario: Scenario, site: str, sites: tuple[str, ...]) -> Scenario:
    if scenario.root.realpath(site) in map(scenario.root.realpath, sites):
        return scenario
    return scenario.setting(PYTHONPATH=":".join([site, *scenario.env.entries("PYTHONPATH")]))


def _distributions(root: Root, site: str) -> list[pip.Distribution]:
    # PyTorch's builds are called pytorch-triton, pytorch-triton-rocm and triton-rocm.
    return [each for each in pip.distributions(root, site) if "triton" in each.name]


def _install(root: Root, site: str, scenario: Scenario | None) -> Install:
    text = root.read_text(f"{site}/triton/__init__.py", 1 << 16) or ""
    version = re.search(r"""^__version__\s*=\s*["']([\w.+-]+)""", text, re.MULTILINE)
    native = next(iter(root.glob(f"{glob.escape(site)}/triton/_C/libtriton.*so")), None)
    return Install(site, scenario, version and version[1], native)
