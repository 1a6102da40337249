"""Colouring and wrapping the lines of a `Page`."""

from __future__ import annotations

import io
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from . import Style


class Terminal:
    def __init__(self, style: Style, narrowest: int) -> None:
        self._width, self._narrowest = style.width, narrowest
        self._console = Console(
            file=io.StringIO(),
            force_terminal=style.colour,
            color_system="standard" if style.colour else None,
            no_color=not style.colour,
            soft_wrap=True,
        )

    def drawn(self, lead: Sequence[tuple[str, str]], body: Sequence[tuple[str, str]], *, wrap: bool) -> str:
        """The line or lines for these texts and their styles. The body stays clear of the lead."""
        head, text = Text.assemble(*lead), Text.assemble(*body)
        room = max(self._width - head.cell_len, self._narrowest) if self._width and wrap else None
        with self._console.capture() as captured:
            for part in text.wrap(self._console, room) if room else [text]:
                whole = head + part
                whole.rstrip()
                self._console.print(whole)
                head = Text(" " * head.cell_len)
        return captured.get()
