"""The variables that keep a driver from finding its earlier work."""

from __future__ import annotations

from ..data import read_table


def caches_off(*, drivers_only: bool = False) -> dict[str, str]:
    """The variables that turn caches off. "{private}" stands for a fresh folder that holds `cache`."""
    rows = read_table(__file__, "caches.toml")["cache"]
    chosen = [row for row in rows if not (drivers_only and row.get("every_program"))]
    return {name: value for row in chosen for name, value in row["variables"].items()}
