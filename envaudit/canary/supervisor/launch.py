"""Starting a child that is traced from its first instruction."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Mapping, Sequence

from .tracer import Tracer


class Launch:
    """A forked child, which waits for `release` before it prepares itself and runs its program."""

    def __init__(
        self,
        argv: Sequence[bytes],
        env: Mapping[bytes, bytes],
        prepare: Callable[[bool], None],
        *,
        trace: bool = True,
        log_syscalls: bool = True,
    ) -> None:
        """`prepare` is told whether the child is traced."""
        gate, self._gate = os.pipe()
        self._errors, errors = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.close(self._gate)
                if word := os.read(gate, 1):
                    # Python ignores these two, and an ignored signal stays ignored across exec.
                    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
                    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                    prepare(word == b"1")
                    os.execvpe(argv[0], list(argv), env)
            except (OSError, ValueError) as error:
                number = getattr(error, "errno", None) or 0
                os.write(errors, f"{number} {getattr(error, 'strerror', None) or error}".encode())
            finally:
                os._exit(127)
        os.close(gate)
        os.close(errors)
        self.tracer = Tracer(self.pid, trace, log_syscalls)

    def release(self) -> None:
        os.write(self._gate, b"%d" % self.tracer.attached)

    def close(self) -> OSError | None:
        """Close the pipes of a child that has ended. Gives the error if its program never started."""
        os.close(self._gate)
        with open(self._errors, "rb") as file:
            number, _, text = file.read().decode().partition(" ")
        return OSError(int(number), text) if text else None
