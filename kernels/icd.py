"""Repeating what an ICD loader did to open a vendor or a layer, to hear the error that it kept to itself.

As a driver it opens one layer, and takes the arguments of `load`.
"""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from . import load, native
from .reply import CallError, Reply


def run(arguments: dict[str, Any], reply: Reply) -> str:
    with as_the_loader(reply):
        return load.run(arguments, reply)


@contextlib.contextmanager
def as_the_loader(reply: Reply) -> Iterator[None]:
    """An error in this block sets the fact `dropped`: a program would have gone on without the library."""
    try:
        yield
    except CallError:
        reply.fact("dropped", True)
        raise


def require_entry_point(arguments: dict[str, Any], symbol: str, reply: Reply) -> None:
    """Raises `CallError` if the step names a `vendor` that cannot be opened or lacks the symbol."""
    if "vendor" in arguments:
        reply.stage(f"{arguments['label']}: find its entry point")
        with as_the_loader(reply):
            if not hasattr(native.load(arguments["vendor"], lazy=True), symbol):
                raise CallError(f"it exports no {symbol}")
