"""Taking turns on the GPU. A child cannot contain a GPU fault, so each turn leaves a note on disk."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import AuditError
from ..host.state import make_folder, state_folder
from ..report.credentials import mask
from ..report.records import Recipe
from .pool import NotRunError

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# One has the turn, one is ready for the next, and the result of the last is being read.
_QUEUED = 3
_SECONDS_TO_CLEAR = 3.0


class GpuTurns:
    def __init__(self, env: Mapping[str, str], excluded: str, notes: list[str]) -> None:
        self._env, self._notes = env, notes
        self._excluded = excluded
        self._closed = ""
        self._lock = threading.Lock()
        self.queue = threading.Semaphore(_QUEUED)
        """For the canaries that hold a process but no processor, since they have the turn or wait for it."""

    @contextlib.contextmanager
    def turn(self, label: str, recipe: Recipe) -> Iterator[Path]:
        """Wait until no scan on this host runs a GPU canary. Gives the note, which lasts for the turn."""
        with self._lock, contextlib.ExitStack() as stack:
            self.refuse_if_closed()
            try:
                folder = state_folder(self._env) / "gpu"
                make_folder(folder)
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                # Some cluster file systems have no locks.
                with contextlib.suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                key = _note_key(recipe)
                self._check_old_notes(folder, key)
                note = folder / f"{key}-{uuid.uuid4().hex[:8]}.json"
                stack.callback(_remove_note, note, descriptor)
                _write_note(note, label, descriptor)
            except (OSError, AuditError) as error:
                self.close(
                    f"a GPU canary needs a note on disk first, and that failed ({error}); "
                    "set XDG_STATE_HOME to a folder that can be written"
                )
                raise NotRunError(self._closed) from None
            yield note

    def refuse_if_closed(self) -> None:
        if self._excluded:
            raise NotRunError(f"it may touch a GPU, and {self._excluded}", "excluded")
        if self._closed:
            raise NotRunError(self._closed)

    def close(self, reason: str) -> None:
        """Make all later GPU canaries unavailable."""
        self._closed = reason

    def close_after_hang(self, label: str) -> None:
        self.close(f"no GPU canary is started after one has hung ({label})")
        self._notes.append(f"The GPU canary '{label}' hung, so no other was started after it.")

    def _check_old_notes(self, folder: Path, key: str) -> None:
        refusal = ""
        for path in sorted(folder.glob("*.json")):
            try:
                note = json.loads(path.read_bytes())
                label, boot = note["label"], note["boot"]
            except (ValueError, KeyError, TypeError):
                # It was never written in full, so its canary never started.
                path.unlink(missing_ok=True)
                continue
            except FileNotFoundError:
                continue
            if boot == _boot_id():
                _await_removal(path)
                continue
            text = (
                f"This machine went down while the GPU canary '{label}' was running, so that canary is "
                f"skipped. To try it again, remove {path}"
            )
            if text not in self._notes:
                self._notes.append(text)
            if path.name.startswith(key):
                refusal = f"this machine went down the last time that it ran; to try it again, remove {path}"
        if refusal:
            raise NotRunError(refusal)


class Turn:
    """One canary's claim to the GPU, which it may take and give back several times."""

    def __init__(self, turns: GpuTurns, label: str, recipe: Recipe) -> None:
        self._wait = functools.partial(turns.turn, label, recipe)
        self._held = contextlib.ExitStack()
        self._note = b""

    def take(self) -> bytes:
        """Wait for the turn, unless it is held already. Gives the path of its note."""
        self._note = self._note or os.fsencode(self._held.enter_context(self._wait()))
        return self._note

    def close(self) -> None:
        self._note = b""
        self._held.close()


def _await_removal(note: Path) -> None:
    """The note is a killed scan's. Its supervisor, if that lives, removes it once the canary is gone."""
    deadline = time.monotonic() + _SECONDS_TO_CLEAR
    while note.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    note.unlink(missing_ok=True)


def _note_key(recipe: Recipe) -> str:
    """A hash of the canary's work, without its variables: they differ by login, and the hazard does not."""
    steps = [(step.driver, json.dumps(step.arguments, sort_keys=True)) for step in recipe.steps]
    work = ascii((recipe.interpreter, recipe.folders, recipe.opens, steps))
    return hashlib.sha256(work.encode()).hexdigest()[:16]


def _boot_id() -> str:
    try:
        return BOOT_ID.read_text().strip()
    except OSError:
        return ""


def _write_note(note: Path, label: str, folder: int) -> None:
    with open(os.open(note, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        json.dump({"label": mask(label), "boot": _boot_id()}, file)
        file.flush()
        os.fsync(file.fileno())
    os.fsync(folder)


def _remove_note(note: Path, folder: int) -> None:
    # Synced too, or a later crash that has nothing to do with it could bring the note back.
    with contextlib.suppress(OSError):
        note.unlink()
        os.fsync(folder)
