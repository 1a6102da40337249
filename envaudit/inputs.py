"""Reading files up to a size limit: those that the user names, and any that is already open."""

from __future__ import annotations

import errno
import io
import os
import select
import stat
from typing import BinaryIO, Protocol

# Each read allocates this much, and malloc would map and unmap anything much larger.
_CHUNK = 1 << 16
# In `producer > fifo & envaudit triage fifo`, either side may open the pipe first.
_MILLISECONDS_FOR_A_WRITER = 1000
_STDIN = 0


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class TooLargeError(OSError):
    """The input is over its limit. `start` holds its first bytes, which tell what kind of file it is."""

    def __init__(self, limit: int, start: bytes) -> None:
        super().__init__(errno.EFBIG, f"it is larger than {limit >> 20} MiB")
        self.start = start


def read_at_most(file: Readable, limit: int) -> bytes:
    """The first `limit` bytes. Unlike `file.read(limit)`, it takes only as much memory as the data needs."""
    content = io.BytesIO()
    while (room := limit - content.tell()) and (chunk := file.read(min(room, _CHUNK))):
        content.write(chunk)
    return content.getvalue()


def read_input(name: str, limit: int) -> bytes:
    """The whole of a file or a pipe that the user names, or of standard input for "-".

    Raises `TooLargeError` past `limit` bytes, and `OSError` for a device, a pipe with no writer, or a file
    that cannot be read. The `strerror` of either gives the cause.
    """
    with _open(name) as file:
        info = os.fstat(file.fileno())
        if stat.S_ISREG(info.st_mode) and info.st_size > limit:
            raise TooLargeError(limit, file.read(64))
        content = read_at_most(file, limit + 1)
    if len(content) > limit:
        raise TooLargeError(limit, content[:64])
    return content


def input_label(name: str) -> str:
    """What a message calls the input."""
    return "standard input" if name == "-" else name


def _open(name: str) -> BinaryIO:
    if name in ("-", "/dev/stdin"):
        return open(_STDIN, "rb", closefd=False)
    mode = os.stat(name).st_mode
    if stat.S_ISFIFO(mode):
        return _open_pipe(name)
    # Merely opening a device can act on it.
    if (stat.S_ISCHR(mode) or stat.S_ISBLK(mode)) and name != os.devnull:
        raise OSError(errno.EINVAL, "it is a device, not a file")
    return open(name, "rb")


def _open_pipe(name: str) -> BinaryIO:
    """A plain `open` would wait for a writer without end."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK)
    pipe = io.BufferedReader(io.FileIO(descriptor))
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    written = poll.poll(_MILLISECONDS_FOR_A_WRITER)
    os.set_blocking(descriptor, True)
    # This waits for a slow writer, and ends at once if there is none.
    if not written and not pipe.peek(1):
        pipe.close()
        raise OSError(errno.ENXIO, "it is a pipe that nothing writes to")
    return pipe
