"""One module for each output format, each with `render(report, style) -> str`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ...lazy import dataclass

if TYPE_CHECKING:
    from ..records import Report

FORMATS = ("text", "json", "markdown", "html", "junit", "sarif")


@dataclass(frozen=True, slots=True)
class Style:
    colour: bool = False
    width: int | None = None
    """Where to wrap. None keeps each line whole, as a pipe wants it."""
    verbose: bool = False
    fail_on: str = "error"
    """The level at which a finding counts as a failed test."""
    only: tuple[str, ...] = ()
    """The probes that the user asked for by name."""

    @property
    def unfolded(self) -> bool:
        """Whether notes, tables and coverage are shown, and not just counted."""
        return self.verbose or bool(self.only)


def render(report: Report, format_name: str = "text", style: Style | None = None) -> str:
    """The report in one of the `FORMATS`, with no credential in it."""
    from ..credentials import without_credentials

    renderer = importlib.import_module(f"{__name__}.{format_name}")
    return str(renderer.render(without_credentials(report), style or Style()))
