"""Packages that were built for another release or build of a package that they extend."""

from __future__ import annotations

import contextlib
import glob
from collections import Counter
from collections.abc import Iterator

from envaudit import Package, Reader
from envaudit.toolkit import (
    Distribution,
    ElfError,
    ElfFile,
    dataclass,
    family,
    imported_by,
    in_range,
    inventory_of,
    is_tagged_module,
    package_folders,
    toolkit_of,
)

from .records import Installed

# What `import_array` compiles into every user of NumPy's C API (numpy/_core/code_generators). The headers of
# NumPy 2 look for the table in `numpy._core` first, and those of NumPy 1 know nothing of that module.
# rust-numpy, which works with both, has the same sentence, but not as a format of printf.
_USES_C_API, _KNOWS_NUMPY_2 = b"%x but this version of numpy is", b"numpy._core._multiarray_umath"
# pybind11 and rust-numpy do without the headers. Since 2.12 and 0.22 they ask which NumPy is there, and
# before they took the table from one module, and the layout of its types for granted.
_FIXED_MODULE, _ASKS_VERSION = b"numpy.core.multiarray", b"NumpyVersion"
_TABLE = b"_ARRAY_API"
_MARKS = (_USES_C_API, _KNOWS_NUMPY_2, _FIXED_MODULE, _ASKS_VERSION, _TABLE)
_LAST_NUMPY_1 = "1.26.4"
_FIRST_PYTHON_WITHOUT = (3, 13)
_PARTS_TRIED = 3


@dataclass(frozen=True, slots=True)
class OldNumpyBuilds:
    """The packages that were compiled against NumPy 1, beside NumPy 2."""

    numpy: Package
    numpy_file: str
    users: dict[Package, list[str]]
    """With their files. Code that no package owns has its import name, and no version or manager."""
    modules: dict[Package, str]
    """For each, the name by which its first file is imported."""
    can_go_back: bool
    """NumPy 1 exists for this Python, and no installed package rules it out."""
    by_bindings: bool
    """They reach NumPy through pybind11 or rust-numpy, so an import shows nothing."""


@dataclass(frozen=True, slots=True)
class Unsuited:
    """A package whose metadata or build tag does not fit a native package that it requires."""

    user: Package
    supplier: Package
    modules: tuple[str, ...]
    """The user's package, and then its parts with native code, which it may leave for later."""
    files: tuple[str, str]
    asked_for: str | None
    """The range of the supplier that the user names, if the installed one is outside it."""
    toolkits: tuple[str, str]
    """What each is built for, such as "CUDA 12". Empty where that is not known."""


def old_numpy_builds_in(reader: Reader, installed: Installed) -> Iterator[OldNumpyBuilds]:
    """Those with the headers of NumPy 1, and those with a binding library of its time."""
    root = reader.root
    folders = (f"{folder}/numpy" for folder in package_folders(installed.target))
    home = next((folder for folder in folders if root.is_file(f"{folder}/__init__.py")), None)
    cores = root.glob(f"{glob.escape(home)}/_core/_multiarray_umath.*.so") if home else []
    marks = {elf.path: found for elf in installed.files if cores and (found := _numpy_marks(elf))}
    headers = [path for path, found in marks.items() if _USES_C_API in found and _KNOWS_NUMPY_2 not in found]
    bindings = [path for path, found in marks.items() if found == {_FIXED_MODULE, _TABLE}]
    if not (headers or bindings):
        return
    owners = reader.owners.of([*marks, cores[0]])
    numpy = owners[cores[0]] or Package("numpy", "2", "")
    # A package may carry one build for each NumPy, and pick between them.
    settled = {owners[path] for path, found in marks.items() if _KNOWS_NUMPY_2 in found} - {None}
    for paths in headers, bindings:
        users: dict[Package, list[str]] = {}
        for path in sorted(paths, key=lambda path: (not is_tagged_module(path), path.count("/"), path)):
            user = owners[path] or Package(installed.module_name(path).partition(".")[0], "", "")
            if user not in settled:
                users.setdefault(user, []).append(path)
        if users:
            settled.update(users)
            modules = {user: installed.module_name(files[0]) for user, files in users.items()}
            can_go_back = _accepts_numpy_1(installed, cores[0])
            yield OldNumpyBuilds(numpy, cores[0], users, modules, can_go_back, paths is bindings)


def unsuited_in(reader: Reader, installed: Installed) -> Iterator[Unsuited]:
    """Each such requirement. One that makes the loader refuse the package is the probe `linkage`'s."""
    present = {elf.path for elf in installed.files}
    native = {each: [path for path in own if path in present] for each, own in installed.native.items()}
    for user in installed.distributions.values() if native else ():
        for supplier, asked_for, toolkits in _misfits(installed, user, native):
            own = native.get(user) or _python_code(reader, installed, user)
            if not own or _is_refused(reader, installed, own, installed.native[supplier]):
                continue
            files = _best_known(own), _best_known(native[supplier])
            first, second = map(reader.owners.of(files).get, files)
            if first and second:
                yield Unsuited(first, second, _parts(installed, own), files, asked_for, toolkits)


def _python_code(reader: Reader, installed: Installed, user: Distribution) -> list[str]:
    """The outermost `__init__.py` of a pure package."""
    if user.native_files():
        return []
    paths = [file.path for file in user.files() if file.path.endswith("/__init__.py")]
    paths.sort(key=lambda path: (path.count("/"), f"/{user.name.replace('-', '_')}/" not in path))
    return list(map(reader.root.realpath, paths[:1]))


def _best_known(files: list[str]) -> str:
    return next(filter(is_tagged_module, files), files[0])


def _parts(installed: Installed, files: list[str]) -> tuple[str, ...]:
    top = installed.module_name(_best_known(files)).partition(".")[0]
    names = (installed.module_name(path).split(".") for path in files)
    inner = Counter(name[1] for name in names if len(name) > 2 and name[0] == top and name[1][:1].isalpha())
    return top, *(f"{top}.{name}" for name, _ in inner.most_common(_PARTS_TRIED))


def _misfits(
    installed: Installed, user: Distribution, native: dict[Distribution, list[str]]
) -> Iterator[tuple[Distribution, str | None, tuple[str, str]]]:
    for relation in (need.choices[0] for need in user.requirements() if not need.weak):
        supplier = installed.distributions.get(relation.name)
        if supplier and native.get(supplier):
            toolkits = toolkit_of(user.build), toolkit_of(supplier.build)
            if not in_range(supplier.version, relation.version):
                yield supplier, relation.version, toolkits
            elif all(toolkits) and toolkits[0] != toolkits[1]:
                yield supplier, None, toolkits


def _is_refused(reader: Reader, installed: Installed, files: list[str], supplied: list[str]) -> bool:
    """Whether the loader refuses one of the files, which is linked to one of the supplier's."""
    target = installed.target
    if target.kind != "python":
        return target.refused is not None and reader.root.realpath(target.refused.opens[-1].name) in files
    inventory, families = inventory_of(reader, target), set(map(family, supplied))
    modules = set(map(reader.root.realpath, target.files)).intersection(files, inventory.roots)
    return any(
        not failure.deferred
        and failure.requester
        and not families.isdisjoint(map(family, failure.requester.elf.needed))
        for path in modules
        for failure in inventory.process(path).failures
    )


def _numpy_marks(elf: ElfFile) -> set[bytes]:
    with contextlib.suppress(ElfError):
        if imported_by(elf, ["PyCapsule_GetPointer"]):
            chunks = (chunk for chunk in elf.read_only_data(overlap=64) if b"numpy" in chunk)
            return {mark for chunk in chunks for mark in _MARKS if mark in chunk}
    return set()


def _accepts_numpy_1(installed: Installed, numpy_core: str) -> bool:
    tag = numpy_core.rpartition(".cpython-")[2].partition("-")[0].removesuffix("t")
    if tag.isdecimal() and (int(tag[0]), int(tag[1:] or 0)) >= _FIRST_PYTHON_WITHOUT:
        return False
    needs = (
        need for each in installed.distributions.values() for need in each.requirements() if not need.weak
    )
    return all(in_range(_LAST_NUMPY_1, n.choices[0].version) for n in needs if n.choices[0].name == "numpy")
