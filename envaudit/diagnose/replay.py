"""Standard input that every rerun of `--bisect` can read again."""

from __future__ import annotations

import contextlib
import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from ..startup import own_environment

# `tee` without its need for a path, and with an end to what it keeps.
_COPY = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGPIPE):
    signal.signal(number, signal.SIG_DFL)
room = 256 << 20
while data := os.read(0, 1 << 16):
    try:
        room -= os.write(int(sys.argv[1]), data[:room])
    except OSError:
        room = 0
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


@contextlib.contextmanager
def replayable_input() -> Iterator[tuple[int | None, str]]:
    """What the first run reads in place of standard input, if anything, and the path that reruns read."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        mode = 0
    if not stat.S_ISFIFO(mode):
        yield None, f"/proc/{os.getpid()}/fd/0" if stat.S_ISREG(mode) else os.devnull
        return
    with tempfile.TemporaryFile() as copy:
        command = [sys.executable, "-S", "-c", _COPY, str(copy.fileno())]
        with subprocess.Popen(
            command, env=own_environment(), cwd="/", stdout=subprocess.PIPE, pass_fds=[copy.fileno()]
        ) as copier:
            assert copier.stdout
            try:
                yield copier.stdout.fileno(), f"/proc/{os.getpid()}/fd/{copy.fileno()}"
            finally:
                copier.kill()
