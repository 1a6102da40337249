"""How a driver talks to the scan.

A driver is a module with `run(arguments, reply)`. It names each stage before it begins it, so that a crash
has a place. It returns one line on what worked, or raises one of the exceptions below.
"""

from __future__ import annotations

from typing import Any, Callable

CHANNEL_LOST = 117
"""The exit status of a canary that can no longer reply."""


class UnavailableError(Exception):
    """The work cannot be tried here. That is no failure.

    `gap` is "partial" for a limit such as an API that the driver does not know, "no-hardware" where there
    is no device, and "blocked" where there is one that cannot be used now.
    """

    def __init__(self, message: str = "", gap: str = "partial") -> None:
        super().__init__(message)
        self.gap = gap


class WrongValueError(Exception):
    """The work finished, with a wrong result."""


class CallError(Exception):
    """A library refused: an error code, or a library that would not load."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Reply:
    def __init__(self, send: Callable[[dict[str, Any]], None], await_gpu: Callable[[], None]) -> None:
        self._send, self._await_gpu = send, await_gpu

    def await_gpu(self) -> None:
        """Wait for the canary's turn on the GPU, if it `prepares` and has not had that turn yet."""
        self._await_gpu()

    def stage(self, name: str) -> None:
        """Begin a stage. Its name must be the same in every run, and in trial and control alike."""
        self._send({"stage": name})

    def fact(self, name: str, value: Any) -> None:
        """Report a JSON value. It arrives even if the process dies afterwards; a later one replaces it."""
        self._send({"fact": name, "value": value})

    def device(self, name: str, *, gpu: bool) -> None:
        """Report a device on which the work succeeded. They collect in the fact `devices`."""
        self._send({"device": name, "gpu": gpu})
