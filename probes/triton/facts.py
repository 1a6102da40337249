"""A target's Triton, the device bitcode that it links, and the GPUs and tools that it could use."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from envaudit import Reader, Scenario, Target
from envaudit.toolkit import (
    Failure,
    Root,
    bitcode,
    dataclass,
    devices,
    find_program,
    kfd,
    llvm_version,
    pip,
    python,
)

LIBDEVICE_VARIABLE = "TRITON_LIBDEVICE_PATH"
COMMON_AMD, COMMON_NVIDIA = "hip:gfx90a", "cuda:90"
_LINKERS = ("/opt/rocm*/llvm/bin/ld.lld", "/usr/lib64/rocm/llvm/bin/ld.lld", "/usr/bin/ld.lld-*")
_NATIVE_MODULE = re.compile(r"(.*)/triton/_C/libtriton\.[^/]*so")
# The math libraries, by back end. Before 3.0 they lay under third_party.
_BITCODE = {
    "hip": r"triton/(backends/amd/lib|third_party/(hip|rocm)/lib/bitcode)/(ocml|ockl)\.bc",
    "cuda": r"triton/(backends/nvidia|third_party/cuda)/lib/libdevice\.10\.bc",
}


@dataclass(frozen=True, slots=True)
class Bitcode:
    path: str
    backend: str
    damage: str
    """Completes "the file ...". Empty if it starts as bitcode does."""
    producer: str | None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


@dataclass(frozen=True, slots=True)
class Install:
    target: Target
    site: str
    """The folder that holds the package."""
    scenario: Scenario | None
    """The interpreter that imports it. None if there is none."""
    version: str | None
    native: str | None
    llvm: str | None
    """The version of the LLVM inside the native module."""
    refusals: tuple[Failure, ...]
    """Why the loader would refuse the native module."""
    bitcode: tuple[Bitcode, ...]

    @property
    def label(self) -> str:
        return f"Triton {self.version}" if self.version else "Triton"

    @property
    def main_file(self) -> str:
        return self.native or f"{self.site}/triton/__init__.py"


@dataclass(frozen=True, slots=True)
class Facts:
    installs: tuple[Install, ...] = ()
    gpus: tuple[str, ...] = ()
    """Triton's targets for the GPUs of this machine."""
    linkers: tuple[str, ...] = ()
    assemblers: tuple[str, ...] = ()


def gather(reader: Reader, target: Target) -> Facts:
    root = reader.root
    installs = tuple(_install(reader, target, site, scenario) for site, scenario in _sites(reader, target))
    if not installs:
        return Facts()
    linkers = (path for pattern in _LINKERS for path in root.glob(pattern)[-1:])
    ptxas = find_program("ptxas", target.scenario) or "/usr/local/cuda/bin/ptxas"
    return Facts(installs, _gpus(root), tuple(linkers), tuple(filter(root.is_file, [ptxas])))


def _gpus(root: Root) -> tuple[str, ...]:
    targets = [f"hip:{node.gfx}" for node in kfd.nodes(root) if node.gfx and _supported(node.gfx)]
    driven = root.exists("/dev/nvidiactl") and any(gpu.driver == "nvidia" for gpu in devices.gpus(root))
    if driven or root.glob("/dev/nvidia[0-9]*") or root.exists("/dev/dxg"):
        targets.append(COMMON_NVIDIA)
    return tuple(dict.fromkeys(targets))


def _supported(gfx: str) -> bool:
    """CDNA and RDNA 2 onwards. An older integrated GPU beside the real one is no target for Triton."""
    return gfx in ("gfx908", "gfx90a") or (gfx >= "gfx940" if len(gfx) == 6 else gfx >= "gfx1030")


def _sites(reader: Reader, target: Target) -> list[tuple[str, Scenario | None]]:
    """The folder of each Triton that the target imports or holds, with the interpreter for it."""
    root, start = reader.root, replace(target.scenario, opens=())
    if target.kind == "host":
        # Plain `python3` is tried, unless an active environment is scanned in its own right.
        interpreters = filter(None, (find_program("python3", start), "/usr/bin/python3"))
        found = next(filter(None, (python.of_interpreter(root, i, start.env) for i in interpreters)), None)
        if found is None or any(other.kind == "python" for other in reader.targets):
            return []
        return _imported(root, replace(start, executable=found.interpreter), found.sites)
    if target.kind == "python" and target.name not in target.files:
        return _imported(root, start, target.site_packages)
    sites = dict.fromkeys(match[1] for path in target.files if (match := _NATIVE_MODULE.fullmatch(path)))
    if target.kind in ("python", "process") and target.prefix:
        return [(site, _with_site(start, site, target.site_packages)) for site in sites]
    return [(site, _interpreter_for(root, site, start)) for site in sites]


def _bitcode(root: Root, site: str, scenario: Scenario | None) -> Iterator[Bitcode]:
    """Those that are there, and those that the wheel's record says should be."""
    listed = [file.path for each in _distributions(root, site) for file in each.files()]
    patterns = ("backends/*/lib/*.bc", "third_party/*/lib/*.bc", "third_party/*/lib/bitcode/*.bc")
    present = [p for pattern in patterns for p in root.glob(f"{glob.escape(site)}/triton/{pattern}")]
    names = dict.fromkeys(os.path.relpath(p, site) for p in (*listed, *present) if p.endswith(".bc"))
    override = scenario.env.get(LIBDEVICE_VARIABLE) if scenario else None
    for backend, pattern in _BITCODE.items():
        if scenario and override and backend == "cuda":
            yield _read(root, os.path.join(scenario.cwd, override), backend)
        else:
            yield from (_read(root, f"{site}/{n}", backend) for n in names if re.fullmatch(pattern, n))


def _read(root: Root, path: str, backend: str) -> Bitcode:
    try:
        head = root.read_bytes(path, bitcode.HEAD)
    except OSError:
        return Bitcode(path, backend, "cannot be read" if root.exists(path) else "is missing", None)
    return Bitcode(path, backend, "" if bitcode.is_bitcode(head) else "is no bitcode", bitcode.producer(head))


def _imported(root: Root, scenario: Scenario, sites: tuple[str, ...]) -> list[tuple[str, Scenario | None]]:
    chosen = [os.path.normpath(os.path.join(scenario.cwd, e)) for e in scenario.env.entries("PYTHONPATH")]
    environment = python.of_interpreter(root, scenario.executable or "", scenario.env)
    added = python.added_paths(root, environment) if environment else ()
    site = next((s for s in (*chosen, *sites, *added) if root.is_file(f"{s}/triton/__init__.py")), None)
    return [(site, scenario)] if site else []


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


def _install(reader: Reader, target: Target, site: str, scenario: Scenario | None) -> Install:
    root, linker = reader.root, reader.linker
    text = root.read_text(f"{site}/triton/__init__.py", 1 << 16) or ""
    version = re.search(r"""^__version__\s*=\s*["']([\w.+-]+)""", text, re.MULTILINE)
    native = next(iter(root.glob(f"{glob.escape(site)}/triton/_C/libtriton.*so")), None)
    elf = linker.readable(native) if native else None
    llvm = llvm_version(elf) if elf else None
    refusals = linker.load(scenario.opening(native)).opened[-1].failures[:1] if scenario and native else ()
    files = tuple(_bitcode(root, site, scenario))
    return Install(target, site, scenario, version and version[1], native, llvm, refusals, files)
