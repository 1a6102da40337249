"""GPU code: a file's code objects, Tensile's kernels, and the device libraries that hipcc links."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from envaudit import Reader, Target
from envaudit.toolkit import Bundle, ElfError, Linker, Root, bitcode, bundles, dataclass

from .libraries import role_of

BITCODE_VARIABLE = "HIP_DEVICE_LIB_PATH"
DATA_VARIABLES = {"rocblas": "ROCBLAS_TENSILE_LIBPATH", "hipblaslt": "HIPBLASLT_TENSILE_LIBPATH"}
# Beside the library, in the order of its tensile_host.cpp. Debian puts the version in the path.
_DATA = {
    "rocblas": "../../Tensile/library library ../rocblas/library rocblas/library rocblas/*/library",
    "hipblaslt": "../Tensile/library hipblaslt/library hipblaslt/*/library",
}
_TARGET_IN_NAME = re.compile(r"gfx[0-9]+(?:-[0-9]+)?-generic|gfx[0-9]{1,2}[0-9a-f]{2}(?![0-9a-f])")
# Below hipcc's prefix: AMD's packages, then Fedora's, Debian's and conda's.
_COMPILERS = ("llvm/bin/clang", "lib/llvm/bin/clang", "lib64/rocm/llvm/bin/clang", "bin/clang")
_FOLDERS = ("amdgcn/bitcode", "lib/amdgcn/bitcode", "lib64/amdgcn/bitcode", "lib/*-linux-gnu/amdgcn/bitcode")
# Below the compiler's own prefix.
_RESOURCES = ("lib/clang/{llvm}*/amdgcn/bitcode", "lib/clang/{llvm}*/lib/amdgcn/bitcode")


@dataclass(frozen=True, slots=True)
class Code:
    path: str
    targets: tuple[str, ...]
    sample: Bundle | None = None
    """The smallest bundle, for a canary to load."""
    damage: str = ""
    """Why the file's code cannot be read."""


@dataclass(frozen=True, slots=True)
class DeviceLibraries:
    """A folder of the bitcode that hipcc's clang links into every kernel. comgr has a copy of its own."""

    path: str
    names: frozenset[str]
    producer: str | None

    def missing(self, processor: str) -> list[str]:
        needed = ["ocml.bc", "ockl.bc"]
        # A release that has no such file for any GPU is laid out in a way that is not known here.
        if any(name.startswith("oclc_isa_version_") for name in self.names):
            needed.append(f"oclc_isa_version_{processor.removeprefix('gfx')}.bc")
        return [name for name in needed if name not in self.names]

    def are_newer_than(self, llvm: int | None) -> bool:
        return llvm is not None and (bitcode.llvm_major(self.producer) or 0) > llvm


@dataclass(frozen=True, slots=True)
class Toolchain:
    compiler: str
    llvm: int | None
    variable: str | None
    """The one that names the folder in use."""
    in_use: DeviceLibraries | None
    installed: tuple[DeviceLibraries, ...]
    """Those that belong to this compiler."""


def code_in(linker: Linker, paths: Iterable[str]) -> Iterator[Code]:
    """One for each of these files that holds HIP kernels."""
    for elf in filter(None, map(linker.readable, dict.fromkeys(map(linker.root.realpath, paths)))):
        try:
            links_hip = any(role_of(name) == "hip" for name in elf.needed)
            found = [bundle for bundle in bundles(elf) if bundle.targets] if links_hip else []
        except ElfError as error:
            yield Code(elf.path, (), damage=str(error))
            continue
        if targets := sorted({target for bundle in found for target in bundle.targets}):
            yield Code(elf.path, tuple(targets), min(found, key=lambda each: (-len(each.ids), each.size)))


def tensile_data(root: Root, library: str, env: Mapping[str, str]) -> Code | None:
    """The folder of its Tensile kernels. None if that is none of the usual ones, or has an unknown layout."""
    role = str(role_of(library))
    beside = (f"{glob.escape(os.path.dirname(library))}/{pattern}" for pattern in _DATA[role].split())
    usual = (root.realpath(path) for pattern in beside for path in root.glob(pattern) if root.is_dir(path))
    if (folder := env.get(DATA_VARIABLES[role], next(usual, None))) is None:
        return None
    names = root.listdir(folder)
    names += [name for part in names if part.startswith("gfx") for name in root.listdir(f"{folder}/{part}")]
    # Each GPU has an index of its own. Older releases share one, and only the kernels' files name the GPUs.
    shared = any(name.startswith("TensileLibrary.") for name in names)
    per_gpu = re.compile(r".*co$" if shared else r"TensileLibrary(_lazy)?_gfx.*\.(dat|yaml)")
    targets = {target for name in filter(per_gpu.match, names) for target in _TARGET_IN_NAME.findall(name)}
    if names and not targets:
        return None
    return Code(folder, tuple(sorted(targets)))


def toolchain(reader: Reader, target: Target, env: Mapping[str, str]) -> Toolchain | None:
    """None where nothing would read the device libraries: no hipcc, and no variable that names them."""
    root = reader.root
    path = [*env.get("PATH", "/usr/bin").split(":"), f"{env.get('ROCM_PATH', '/opt/rocm')}/bin"]
    search = [f"{target.prefix}/bin"] if target.prefix else list(filter(os.path.isabs, path))
    variable = next((name for name in ("DEVICE_LIB_PATH", BITCODE_VARIABLE) if env.get(name)), None)
    hipcc = _program(root, "hipcc", search)
    if env.get("HIP_PLATFORM") == "nvidia" or not (hipcc or variable):
        return None
    prefix = os.path.dirname(os.path.dirname(hipcc)) if hipcc else None
    if (compiler := _compiler(root, hipcc, prefix, env, search)) is None:
        return None
    home = os.path.dirname(os.path.dirname(compiler))
    llvm = _llvm_of(reader, compiler, home)
    places = [(base, name.format(llvm=llvm)) for base in (home, prefix) for name in _RESOURCES]
    places += [(base, name) for base in (env.get("ROCM_PATH"), prefix) for name in _FOLDERS]
    patterns = (f"{glob.escape(base)}/{name}/ocml.bc" for base, name in places if base)
    folders = (root.realpath(os.path.dirname(file)) for pattern in patterns for file in root.glob(pattern))
    installed = tuple(_device_libraries(root, folder) for folder in dict.fromkeys(folders))
    named = _device_libraries(root, env[variable].partition(":")[0]) if variable else None
    return Toolchain(compiler, llvm, variable, named or next(iter(installed), None), installed)


def _device_libraries(root: Root, folder: str) -> DeviceLibraries:
    names = frozenset(name for name in root.listdir(folder) if root.is_file(f"{folder}/{name}"))
    try:
        head = root.read_bytes(f"{folder}/ocml.bc", bitcode.HEAD)
    except OSError:
        head = b""
    return DeviceLibraries(folder, names, bitcode.producer(head))


def _program(root: Root, name: str, folders: Sequence[str]) -> str | None:
    return next((root.realpath(path) for folder in folders if root.is_file(path := f"{folder}/{name}")), None)


def _compiler(
    root: Root, hipcc: str | None, prefix: str | None, env: Mapping[str, str], search: Sequence[str]
) -> str | None:
    folders = [env["HIP_CLANG_PATH"]] if env.get("HIP_CLANG_PATH") else []
    if hipcc is None:
        return _program(root, "clang", [*folders, *search])
    # Debian builds the name of one clang into hipcc.
    text = "".join(root.read_text(path) or "" for path in (hipcc, f"{hipcc}.pl"))
    if version := re.search(r"clang\+\+(-[0-9]+)", text):
        return _program(root, f"clang{version[1]}", [*folders, f"{prefix}/bin", "/usr/bin"])
    return _program(root, "clang", [*folders, *(os.path.dirname(f"{prefix}/{name}") for name in _COMPILERS)])


def _llvm_of(reader: Reader, compiler: str, home: str) -> int | None:
    """From the name of the program, of its LLVM, or of its one folder of resources."""
    elf = reader.linker.readable(compiler)
    names = [os.path.basename(compiler), *(elf.needed if elf else ())]
    if len(resources := reader.root.listdir(f"{home}/lib/clang")) == 1:
        names.append(f"clang-{resources[0]}")
    versions = (re.match(r"(?:clang-|libLLVM-|libLLVM\.so\.)([0-9]{1,3})(?![0-9])", name) for name in names)
    return next((int(version[1]) for version in versions if version), None)
