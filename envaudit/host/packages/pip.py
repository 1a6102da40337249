"""Installed Python distributions: the `.dist-info` and `.egg-info` folders in one folder of packages.

`packaging` is imported on first use, because most scans never parse a requirement.
"""

from __future__ import annotations

import base64
import csv
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...files import checksum
from ...lazy import dataclass
from ...report.records import Package
from ..root import TEXT_LIMIT, Root
from .metadata import Database, Dependency, PackageInfo, Relation, Wanted, lines_with

METADATA_SUFFIXES = (".dist-info", ".egg-info")
# The name and the version come first, and the description after them can be long.
_IDENTITY_LIMIT = 8192
_IDENTITY = re.compile(r"^(Name|Version): *(\S+)", re.MULTILINE)
_NATIVE = re.compile(r"\.so(\.\d+)*$")
_LOCAL_VERSION = re.compile(r"^__version__ = ['\"][^+\n]+\+([\w.]+)", re.MULTILINE)


class InstalledFile(NamedTuple):
    """A row of `RECORD`. The digest and the size are empty where it gives none."""

    path: str
    """Absolute, but not normalised: a file outside the site has ".." in it."""
    digest: str = ""
    size: str = ""


@dataclass(frozen=True, slots=True)
class Distribution:
    root: Root
    folder: str
    """Its `.dist-info` or `.egg-info`."""

    @property
    def name(self) -> str:
        """Normalised, and taken from the folder's name, so that no file is read."""
        return normalize_name(self._named[0])

    @property
    def version(self) -> str:
        """As the folder's name has it."""
        return self._named[1]

    @property
    def build(self) -> str:
        """Its local version, such as "cu128". PyPI forbids one, so `version.py` may have it instead."""
        source = self.root.read_text(
            f"{os.path.dirname(self.folder)}/{self.name}/version.py", _IDENTITY_LIMIT
        )
        found = _LOCAL_VERSION.search(source or "")
        return self.version.partition("+")[2] or (found[1] if found else "")

    @property
    def metadata_path(self) -> str:
        return f"{self.folder}/{'METADATA' if self._is_wheel else 'PKG-INFO'}"

    def package(self) -> Package:
        """Its name and version as its authors spell them."""
        fields = _identity(self._metadata(_IDENTITY_LIMIT))
        return Package(fields.get("Name", self._named[0]), fields.get("Version", self.version), "pip")

    def info(self) -> PackageInfo | None:
        """None if its metadata is missing or damaged, in which case pip ignores it too."""
        info = package_info(self._metadata())
        return info and replace(info, listed=lambda: [os.path.normpath(file.path) for file in self.files()])

    def requirements(self) -> tuple[Dependency, ...]:
        return tuple(_requirements(self._metadata()))

    def wheel_tags(self) -> list[str]:
        return wheel_tags(self.root.read_text(f"{self.folder}/WHEEL", _IDENTITY_LIMIT) or "")

    def files(self, wanted: Wanted | None = None) -> Iterator[InstalledFile]:
        """The files that it installed. With `wanted`, those that are surely not wanted may be left out."""
        return self._files_naming(wanted.lines_of if wanted else str.splitlines)

    def native_files(self) -> list[InstalledFile]:
        """The libraries and extension modules that it installed."""
        likely = self._files_naming(partial(lines_with, ".so"))
        return [file for file in likely if _NATIVE.search(file.path)]

    def _files_naming(self, lines_of: Callable[[str], Iterable[str]]) -> Iterator[InstalledFile]:
        """The files in those lines of its list that `lines_of` picks. Parsing all of them is slow."""
        name, base = "installed-files.txt", self.folder
        if self._is_wheel:
            name, base = "RECORD", os.path.dirname(self.folder)
        text = (self.root.read_text(f"{self.folder}/{name}") or "").removeprefix("\ufeff")
        try:
            for row in filter(None, csv.reader(lines_of(text.replace("\r", "\n")))):
                yield InstalledFile(os.path.join(base, row[0]), *row[1:3])
        except csv.Error:
            return

    @property
    def _is_wheel(self) -> bool:
        return self.folder.endswith(".dist-info")

    @property
    def _named(self) -> tuple[str, str]:
        name, _, rest = os.path.basename(self.folder).rpartition(".")[0].partition("-")
        return name, rest.partition("-")[0]

    def _metadata(self, limit: int = TEXT_LIMIT) -> str:
        return self.root.read_text(self.metadata_path, limit) or ""


@dataclass(frozen=True, slots=True)
class Overwrite:
    """A library or extension module that several wheels have written, with different contents."""

    path: str
    claimants: tuple[Distribution, ...]
    survivor: Distribution | None
    """The one whose file is there now."""


class Pip:
    def __init__(self, root: Root, site: str, conda: Database | None = None) -> None:
        """`conda` is the database of the prefix around the site, if there is one."""
        self._root = root
        self._site = site
        self._conda = conda

    def owners(self, wanted: Wanted) -> dict[str, Package]:
        claims: dict[str, Distribution] = {}
        for distribution in distributions(self._root, self._site):
            for file in distribution.files(wanted):
                path = wanted.match(file.path)
                # Two wheels can write one path (nvidia-nccl-cu11 and -cu12). The size tells whose survived.
                if path and (path not in claims or file.size == self._size(path)):
                    claims[path] = distribution
        packages = {each: each.package() for each in self._not_from_conda(set(claims.values()))}
        return {path: packages[each] for path, each in claims.items() if each in packages}

    def installed(self) -> Iterator[PackageInfo]:
        return filter(None, (distribution.info() for distribution in distributions(self._root, self._site)))

    def _size(self, path: str) -> str | None:
        status = self._root.stat(path)
        return str(status.st_size) if status else None

    def _not_from_conda(self, found: set[Distribution]) -> set[Distribution]:
        """The distributions less those that conda installed, which carry pip's records too."""
        if not (self._conda and found):
            return found
        by_path = {self._root.realpath(each.metadata_path): each for each in found}
        return found - {by_path[path] for path in self._conda.owners(Wanted(self._root, by_path))}


def distributions(root: Root, site: str) -> list[Distribution]:
    """Those in a folder such as `site-packages`, in the order of their folders' names."""
    names = sorted(name for name in root.listdir(site) if name.endswith(METADATA_SUFFIXES))
    return [Distribution(root, os.path.join(site, name)) for name in names]


def overwrites(root: Root, wheels: Iterable[Distribution]) -> list[Overwrite]:
    """The native files of which the `RECORD` files of these wheels disagree."""
    claims: dict[str, dict[Distribution, InstalledFile]] = {}
    for wheel in wheels:
        for file in wheel.native_files():
            claims.setdefault(os.path.normpath(file.path), {})[wheel] = file
    return [
        Overwrite(root.realpath(path), tuple(files), _survivor(root, path, files))
        for path, files in claims.items()
        # An upgrade that was cut short leaves two records of one wheel, which is another matter.
        if _differ(files.values()) and len({wheel.name for wheel in files}) > 1
    ]


def _differ(files: Collection[InstalledFile]) -> bool:
    """`RECORD` may use any hash algorithm, and may leave out the digest or the size."""
    digests = {file.digest for file in files if file.digest}
    algorithms = {digest.partition("=")[0] for digest in digests}
    return len(digests) > len(algorithms) or len({file.size for file in files if file.size}) > 1


def _survivor(root: Root, path: str, files: dict[Distribution, InstalledFile]) -> Distribution | None:
    status = root.stat(path)
    fitting = [wheel for wheel, file in files.items() if status and file.size == str(status.st_size)]
    if status and len(fitting) > 1:
        # Hashing is left for a tie, since these files run to hundreds of megabytes.
        try:
            digest = bytes.fromhex(checksum(root.read_bytes(path, status.st_size)))
        except OSError:
            return None
        text = f"sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"
        fitting = [wheel for wheel in fitting if files[wheel].digest == text]
    return fitting[0] if fitting else None


def normalize_name(name: str) -> str:
    """The spelling by which pip compares names: "nvidia-nccl-cu12" for "NVIDIA_nccl.cu12"."""
    from packaging.utils import canonicalize_name

    return canonicalize_name(name)


def in_range(version: str, specifiers: str) -> bool:
    """Whether the version meets a range such as ">=1.2,<2". It is taken to if either cannot be parsed."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return SpecifierSet(specifiers).contains(Version(version), prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        return True


def package_info(metadata: str) -> PackageInfo | None:
    """From the text of `METADATA`. None if it lacks a name or a version."""
    fields = _identity(metadata)
    if "Name" not in fields or "Version" not in fields:
        return None
    requires = tuple(_requirements(metadata))
    return PackageInfo(normalize_name(fields["Name"]), fields["Version"], "pip", requires=requires)


def wheel_tags(wheel: str) -> list[str]:
    """The tags in the text of `WHEEL`, such as "cp312-cp312-manylinux_2_28_x86_64"."""
    return re.findall(r"^Tag: *(\S+)", wheel, re.MULTILINE)


def _identity(metadata: str) -> dict[str, str]:
    # The first of each counts, since the description may quote others.
    return dict(reversed(_IDENTITY.findall(metadata)))


def _requirements(metadata: str) -> Iterator[Dependency]:
    """One that belongs to an extra or to another platform is weak. One that is invalid is left out."""
    from email.parser import HeaderParser

    from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
    from packaging.requirements import InvalidRequirement, Requirement

    headers = HeaderParser().parsestr(metadata.partition("\n\n")[0])
    for line in headers.get_all("Requires-Dist", []):
        try:
            requirement = Requirement(str(line))
            weak = bool(requirement.marker and not requirement.marker.evaluate({"extra": ""}))
        except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
            continue
        relation = Relation(normalize_name(requirement.name), version=str(requirement.specifier))
        yield Dependency((relation,), weak)
