"""Lines of styled text for a terminal or a pipe. All text passes through `printable` here."""

from __future__ import annotations

from ..words import printable
from . import Style

Span = str | tuple[str, str]
"""Text, or text and its Rich style. Never markup."""
NARROWEST = 30


class Page:
    def __init__(self, style: Style) -> None:
        self._lines: list[str] = []
        self._after_gap = True
        self._terminal = None
        if style.colour or style.width:
            # A pipe needs nothing of Rich's console, which is slow to import.
            from .terminal import Terminal

            self._terminal = Terminal(style, NARROWEST)

    def line(self, *body: Span, lead: tuple[Span, ...] = (), wrap: bool = True) -> None:
        """Write a line. When it wraps, the body stays clear of the lead."""
        head, rest = _styled(lead), _styled(body)
        if self._terminal:
            self._lines.append(self._terminal.drawn(head, rest, wrap=wrap))
        else:
            self._lines.append("".join(text for text, _ in head + rest).rstrip() + "\n")
        self._after_gap = False

    def gap(self) -> None:
        if not self._after_gap:
            self._lines.append("\n")
        self._after_gap = True

    def text(self) -> str:
        return "".join(self._lines)


def width_of(text: str) -> int:
    """The columns that the text takes on a page."""
    from rich.cells import cell_len

    return cell_len(printable(text))


def _styled(spans: tuple[Span, ...]) -> list[tuple[str, str]]:
    pairs = [(span, "") if isinstance(span, str) else span for span in spans]
    return [(printable(text), style) for text, style in pairs]
