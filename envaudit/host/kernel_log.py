"""What the kernel's log says of the GPUs since this boot."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

from ..lazy import dataclass
from .root import TEXT_LIMIT, Root

Action = Literal["none", "reset", "reboot", "driver", "repair"]
"""What gets a GPU back, the least first. "driver" is a change of module, firmware or its settings."""

_DEVICE = "/dev/kmsg"
_SAVED = (_DEVICE, "/var/log/kern.log", "/var/log/dmesg")
_JOURNAL = "/usr/bin/journalctl"
_JOURNAL_SECONDS = 5
_BOOT = re.compile(r"\bLinux version \d")
_ADDRESS = re.compile(r"\b[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\b")
_RECORD_HEAD = re.compile(r"^\d+,\d+,\d+,[^;]*;")
_LONGEST_LINE = 1000


@dataclass(frozen=True, slots=True)
class Event:
    """Something that has put a GPU out of action."""

    address: str
    """Without the function, as in `0000:01:00`. Empty if it is not known."""
    action: Action
    meaning: str
    said: str = ""
    """The line of the log, or the answer of the vendor's library."""
    lasting: bool = False
    """It is known to hold now. Of any other, the GPU may have recovered without a word in the log."""
    advice: str = ""
    """What to do, where the action alone does not say it."""

    @property
    def weight(self) -> tuple[bool, int]:
        return self.lasting, get_args(Action).index(self.action)


def read(root: Root) -> list[str] | None:
    """The lines of this boot, or of the last one that another root has saved. None if there is no access."""
    text = _of_this_machine(root) if root.live else _saved(root)
    if text is None:
        return None
    lines = [_RECORD_HEAD.sub("", line[:_LONGEST_LINE]) for line in text.splitlines()]
    return lines[max((n for n, line in enumerate(lines) if _BOOT.search(line)), default=0) :]


def events(lines: Iterable[str], table: Mapping[str, Any], unbound: Collection[str]) -> list[Event]:
    """The gravest event of each GPU that nothing later has ended.

    `table` has a pattern `driver` for the driver's lines, and a row `event` with a `pattern` for each kind.
    A row whose action is "none" ends the events of the GPU that its line names, or else those of all.
    `unbound` are the addresses of the GPUs that have no driver now, and so cannot have recovered.
    """
    rows: Sequence[Mapping[str, Any]] = table["event"]
    found: dict[str, Event] = {}
    address = ""
    for line in filter(re.compile(table["driver"]).search, lines):
        # A message of several lines names its GPU only in the first.
        named = _ADDRESS.search(line)
        address = named[0] if named else address
        if (row := next((row for row in rows if re.search(row["pattern"], line)), None)) is None:
            continue
        if row["action"] == "none":
            found = {at: event for at, event in found.items() if named and at != address}
            continue
        lasting = row.get("lasting", False) or f"{address}.0" in unbound
        said = " ".join(line.replace("\\x0a", " ").split())
        event = Event(address, row["action"], row["meaning"], said, lasting, row.get("advice", ""))
        found[address] = max(found.get(address, event), event, key=lambda each: each.weight)
    return list(found.values())


def _of_this_machine(root: Root) -> str | None:
    with contextlib.suppress(OSError):
        return _ring_buffer(root.host_path(_DEVICE))
    # Where dmesg is for root alone, the groups adm and wheel may still read the journal.
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = (root.host_path(_JOURNAL), "--dmesg", "--quiet", "--output=cat", "--lines=20000")
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            timeout=_JOURNAL_SECONDS,
            check=True,
        )
        return os.fsdecode(done.stdout) or None
    return None


def _ring_buffer(device: str) -> str | None:
    """Each read gives one record, and takes it from no other reader."""
    data = bytearray()
    descriptor = os.open(device, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while len(data) < TEXT_LIMIT:
            try:
                record = os.read(descriptor, 8192)
            except BrokenPipeError:
                # The record was overwritten, and the next read gives the oldest that is left.
                continue
            except BlockingIOError:
                break
            if not record:
                break
            data += record
    finally:
        os.close(descriptor)
    return os.fsdecode(bytes(data)) or None


def _saved(root: Root) -> str | None:
    for path in saved_logs(root):
        with contextlib.suppress(OSError), open(root.host_path(path), "rb") as file:
            # The last boot is at the end.
            file.seek(max(0, os.fstat(file.fileno()).st_size - TEXT_LIMIT))
            return os.fsdecode(file.read(TEXT_LIMIT))
    return None


def saved_logs(root: Root) -> list[str]:
    """The files of another root that `read` takes the log from."""
    return [] if root.live else list(filter(root.is_file, _SAVED))
