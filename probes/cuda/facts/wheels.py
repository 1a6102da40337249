"""NVIDIA's wheels, whose builds for different CUDA releases write to the same paths."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from envaudit.host.packages import pip
from envaudit.host.root import Root

from . import libraries


@dataclass(frozen=True, slots=True)
class Wheel:
    name: str
    version: str
    folder: str

    @property
    def series(self) -> str:
        """Since CUDA 13, most names have no suffix."""
        match = re.search(r"-(cu\d+)$", self.name)
        return match[1] if match else "unsuffixed"

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True, slots=True)
class Overwrite:
    path: str
    claimants: tuple[Wheel, ...]
    survivor: Wheel | None
    """The one whose file is there now."""


@dataclass(frozen=True, slots=True)
class Wheels:
    installed: list[Wheel]
    overwrites: list[Overwrite]
    required: set[str]
    """Where files are overwritten: the names that other packages ask for, in an extra or not."""


def read_wheels(root: Root, sites: Iterable[str]) -> Wheels:
    packages = [each for site in sites for each in pip.distributions(root, site)]
    wheels = [Wheel(each.name, each.version, each.folder) for each in packages if _is_nvidia(each.name)]
    overwrites = _overwrites(root, wheels)
    others = [each for each in packages if not _is_nvidia(each.name)] if overwrites else []
    needs = (need for each in others for need in each.requirements())
    return Wheels(wheels, overwrites, {choice.name for need in needs for choice in need.choices})


def _overwrites(root: Root, wheels: list[Wheel]) -> list[Overwrite]:
    claims: dict[str, dict[Wheel, tuple[str, str]]] = defaultdict(dict)
    for wheel in wheels:
        for file in pip.Distribution(root, wheel.folder).files():
            if ".so" in file.path and libraries.stem_of(file.path):
                claims[os.path.normpath(file.path)][wheel] = file.digest, file.size
    return [
        Overwrite(root.realpath(path), tuple(records), _survivor(root, path, records))
        for path, records in claims.items()
        # An upgrade that was cut short leaves two records of one wheel, which is another matter.
        if len(set(records.values())) > 1 and len({wheel.name for wheel in records}) > 1
    ]


def _is_nvidia(name: str) -> bool:
    return name.startswith("nvidia-")


def _survivor(root: Root, path: str, records: dict[Wheel, tuple[str, str]]) -> Wheel | None:
    status = root.stat(path)
    fitting = [wheel for wheel, (_, size) in records.items() if status and size == str(status.st_size)]
    if status and len(fitting) > 1:
        # Hashing is left for a tie, since these files run to hundreds of megabytes.
        try:
            digest = hashlib.sha256(root.read_bytes(path, status.st_size)).digest()
        except OSError:
            return None
        text = f"sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"
        fitting = [wheel for wheel in fitting if records[wheel][0] == text]
    return fitting[0] if fitting else None
