"""Finding the installed probes."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import EntryPoint, entry_points

from ..errors import AuditError
from .probe import Probe

GROUP = "envaudit.probes"


def installed() -> dict[str, EntryPoint]:
    points = {point.name: point for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)}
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
    probe = point.load()
    if not isinstance(probe, Probe):
        raise TypeError(f"{point.value} is not an envaudit.Probe")
    return probe


def working(skip: Collection[str] = (), points: Mapping[str, EntryPoint] | None = None) -> list[Probe]:
    """The probes that can be loaded. One that cannot is reported by a scan that selects it."""
    probes = []
    for name, point in (points or installed()).items():
        if name not in skip:
            try:
                probes.append(load(point))
            except Exception:
                continue
    return probes
