"""NVIDIA's wheels, whose builds for different CUDA releases write to the same paths."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from envaudit.audit.findings import remedy
from envaudit.host.packages import pip
from envaudit.host.root import Root
from envaudit.report.records import Change, Evidence, Remedy
from envaudit.report.words import listed

from . import libraries
from .suspicion import Suspicion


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


def wheels_in(root: Root, site: str) -> list[Wheel]:
    own = (each for each in pip.distributions(root, site) if _is_nvidia(each.name))
    return [Wheel(each.name, each.version, each.folder) for each in own]


def overwrites(root: Root, site: str) -> list[Overwrite]:
    claims: dict[str, dict[Wheel, tuple[str, str]]] = defaultdict(dict)
    for wheel in wheels_in(root, site):
        for file in pip.Distribution(root, wheel.folder).files():
            if ".so" in file.path and libraries.stem_of(file.path):
                claims[os.path.normpath(file.path)][wheel] = file.digest, file.size
    return [
        Overwrite(root.realpath(path), tuple(records), _survivor(root, path, records))
        for path, records in claims.items()
        # An upgrade that was cut short leaves two records of one wheel, which is another matter.
        if len(set(records.values())) > 1 and len({wheel.name for wheel in records}) > 1
    ]


def required_wheels(root: Root, site: str) -> set[str]:
    """The NVIDIA wheels that other packages ask for, in an extra or not."""
    others = (each for each in pip.distributions(root, site) if not _is_nvidia(each.name))
    needs = (need for each in others for need in each.requirements())
    return {choice.name for need in needs for choice in need.choices if _is_nvidia(choice.name)}


def overwritten(found: Sequence[Overwrite], required: set[str]) -> Suspicion:
    series = sorted({wheel.series for each in found for wheel in each.claimants})
    names = listed((os.path.basename(each.path) for each in found), 3)
    return Suspicion(
        "cuda.wheels-overwritten",
        "+".join(series),
        f"NVIDIA wheels for different CUDA releases have overwritten each other's {names}",
        f"{explanation(found[0])} Whatever was built for the other gets this one all the same.",
        "warning",
        files=tuple(each.path for each in found),
        evidence=tuple(Evidence("note", explanation(each)) for each in found),
        remedies=(reinstall(found, required),),
    )


def explanation(found: Overwrite) -> str:
    now = f"the file is now that of {found.survivor}" if found.survivor else "the file is now that of neither"
    return f"{listed(map(str, found.claimants))} install the same {os.path.basename(found.path)}, and {now}."


def reinstall(found: Sequence[Overwrite], required: set[str]) -> Remedy:
    """Removing either deletes the shared file, so the one that stays has to be installed again."""

    def merit(wheel: Wheel) -> tuple[bool, str]:
        return wheel.name in required, wheel.series

    keep = list(dict.fromkeys(max(each.claimants, key=merit) for each in found))
    drop = [
        wheel for wheel in dict.fromkeys(w for each in found for w in each.claimants) if wheel not in keep
    ]
    return remedy(
        f"Uninstall {listed(w.name for w in drop)}, then reinstall {listed(w.name for w in keep)}",
        *(Change("remove-package", wheel.name, "pip") for wheel in drop),
        *(Change("reinstall-package", f"{wheel.name}=={wheel.version}", "pip") for wheel in keep),
    )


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
