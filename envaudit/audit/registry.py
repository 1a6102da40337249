"""Finding the installed probes."""

from __future__ import annotations

import difflib
import functools
import importlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import AuditError
from .probe import Probe

GROUP = "envaudit.probes"


class EntryPoint(NamedTuple):
    name: str
    value: str
    """ "module:attribute"."""


def installed() -> dict[str, EntryPoint]:
    points = {point.name: point for point in sorted(_entry_points(), key=lambda point: point.name)}
    if not points:
        raise AuditError(
            "no probes are registered: envaudit has to be installed, for example with `pip install .`"
        )
    return points


def check_names(names: Iterable[str], known: Collection[str], what: str = "probe") -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.7)
            hint = f"did you mean {close[0]}?" if close else f"there are: {', '.join(known)}"
            raise AuditError(f"there is no {what} named {name!r}; {hint}")


def select(only: Collection[str], skip: Collection[str], known: Collection[str]) -> list[str]:
    check_names([*only, *skip], known)
    names = [name for name in known if (not only or name in only) and name not in skip]
    if not names:
        raise AuditError("--only and --skip leave no probe to run")
    return names


def load(point: EntryPoint) -> Probe:
    module, _, attributes = re.sub(r"\s|\[.*", "", point.value).partition(":")
    probe = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    if not isinstance(probe, Probe):
        raise TypeError(f"{point.value} is not an envaudit.Probe")
    return probe


def working(skip: Collection[str] = ()) -> list[Probe]:
    """The probes that can be loaded. One that cannot is reported by a scan that selects it."""
    probes = []
    for name, point in installed().items():
        if name not in skip:
            try:
                probes.append(load(point))
            except Exception:
                continue
    return probes


def _entry_points() -> Iterator[EntryPoint]:
    """Those of `GROUP`, as `importlib.metadata` lists them. That takes a tenth of a small scan to import.

    The format is in https://packaging.python.org/en/latest/specifications/entry-points/.
    """
    for record in _distributions():
        try:
            text = Path(record, "entry_points.txt").read_text(encoding="utf-8", errors="replace")
        except OSError:
            continue
        section = None
        for line in map(str.strip, text.splitlines()) if GROUP in text else ():
            if line.startswith("["):
                section = line.strip("[]")
            elif section == GROUP and "=" in line and not line.startswith(("#", ";")):
                name, _, value = line.partition("=")
                yield EntryPoint(name.strip(), value.strip())


def _distributions() -> Iterable[str]:
    """The metadata folder of each distribution in the folders of `sys.path`. The first of a name counts."""
    found: dict[str, str] = {}
    for folder in sys.path:
        try:
            names = os.listdir(folder or ".")
        except OSError:
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info", "EGG-INFO")):
                stem = os.path.basename(folder) if name == "EGG-INFO" else name.rpartition(".")[0]
                project = re.sub(r"[_.]+", "_", stem.partition("-")[0]).lower()
                found.setdefault(project, os.path.join(folder, name))
    return found.values()
