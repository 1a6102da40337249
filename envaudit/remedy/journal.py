"""The journal: one file for each fix, synced to disk before the fix makes its first change.

A file's name holds its state, so that changing the state needs no room on the disk. `N.json` is a fix that
was checked and stands. `N.pending.json` is one that is being made or taken back.

The file is JSON with the fields of `Record`, whose steps have those of `steps.Step`. A fingerprint is
`sha256:HEX` or `link:TARGET`. A journal of release 0.1.0 has a new file's text in `content`, and no
`written`. Bytes that are not UTF-8 are stored as Python's `surrogateescape` gives them. A newer
`journal_version` is refused, and root refuses a journal that another user can write.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import AuditError
from ..files import sync_folder, write_atomically
from ..host.state import mode_for, state_folder
from ..host.user import is_real_root
from ..lazy import dataclass
from ..report.codec import ShapeError, decode, encode
from . import steps
from .folders import only_root_controls, open_folder, read_bytes
from .steps import Step

VERSION = 1
_NAME = re.compile(r"(\d{1,18})(\.pending)?\.json")


@dataclass(frozen=True, slots=True)
class Record:
    """The contents of one file. A released format: add to it, never rename."""

    journal_version: int
    created: str
    findings: tuple[str, ...]
    steps: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class Entry:
    number: int
    pending: bool
    record: Record


class Journal:
    """The fixes of this user on this host. Change it only inside `locked`."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.folder = state_folder(env) / "journal"

    @contextlib.contextmanager
    def locked(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """One fix or undo at a time. The kernel ends the lock with its process."""
        with _explained(f"cannot use the journal in {self.folder}"):
            self._make_folder()
            lock = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            with _explained(f"cannot lock {self.folder / 'lock'}"):
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(lock, fcntl.LOCK_EX)
                for draft in self.folder.glob(".envaudit-*.tmp"):
                    draft.unlink()
            yield
        finally:
            os.close(lock)

    def entries(self) -> list[Entry]:
        """The oldest first."""
        return [self._read(number, pending) for number, pending in self._names()]

    def last(self) -> Entry | None:
        names = self._names()
        return self._read(*names[-1]) if names else None

    def interrupted(self) -> Entry | None:
        """A fix or an undo that was killed. While the lock is held, only the last one can be."""
        names = self._names()
        return self._read(*names[-1]) if names and names[-1][1] else None

    def begin(self, created: str, findings: Sequence[str], planned: Sequence[Step]) -> Entry:
        """Record the steps, and make them. If one fails, those before it are taken back."""
        number = max((number for number, _ in self._names()), default=0) + 1
        recorded = tuple(step.for_journal() for step in planned)
        entry = Entry(number, True, Record(VERSION, created, tuple(findings), recorded))
        with _explained(f"nothing was changed, since the journal in {self.folder} cannot be written"):
            write_atomically(self._path(entry), json.dumps(encode(entry.record), indent=1).encode(), 0o600)
        for done, step in enumerate(planned):
            try:
                steps.carry_out(step)
            except OSError as error:
                # Not the steps from here on: what is in their places may be another user's doing.
                self.take_back(replace(entry, record=replace(entry.record, steps=tuple(planned[:done]))))
                raise AuditError(f"cannot change {step.path}: {error.strerror}; all is as it was") from None
        return entry

    def commit(self, entry: Entry) -> None:
        """Mark a fix as checked, so that it stays."""
        self._mark(entry, pending=False)

    def take_back(self, entry: Entry, *, keep_edited: bool = False) -> list[str]:
        """All the steps or none, unless edited files are to be kept. Says which were kept, and why."""
        made = {step.path for step in entry.record.steps if step.action == "make-folder"}
        obstacles = {step: reason for step in entry.record.steps if (reason := steps.obstacle(step, made))}
        reasons = list(dict.fromkeys(obstacles.values()))
        if obstacles and not keep_edited:
            advice = "Put that right, or leave it as it is with `envaudit undo --keep-edited`"
            raise AuditError(f"nothing was taken back: {'; '.join(reasons)}. {advice}")
        entry = self._mark(entry, pending=True)
        for step in reversed(entry.record.steps):
            if step not in obstacles:
                with _explained(f"the undo stopped at {step.path}; `envaudit undo` goes on from there"):
                    steps.take_back(step)
        with _explained(f"cannot remove {self._path(entry)}"):
            self._path(entry).unlink()
        sync_folder(self.folder)
        return reasons

    def _mark(self, entry: Entry, *, pending: bool) -> Entry:
        marked = replace(entry, pending=pending)
        with _explained(f"cannot update the journal in {self.folder}"):
            self._path(entry).rename(self._path(marked))
        sync_folder(self.folder)
        return marked

    def _path(self, entry: Entry) -> Path:
        return self.folder / _file_name(entry.number, entry.pending)

    def _names(self) -> list[tuple[int, bool]]:
        with _explained(f"cannot read the journal in {self.folder}"):
            names = os.listdir(self.folder) if self.folder.is_dir() else []
        found = ((int(m[1]), bool(m[2]), m[0]) for name in names if (m := _NAME.fullmatch(name)))
        return sorted(
            (number, pending) for number, pending, name in found if name == _file_name(number, pending)
        )

    def _read(self, number: int, pending: bool) -> Entry:
        path = self.folder / _file_name(number, pending)
        with _explained(f"cannot read {path}"):
            _check_trust(path)
            content = read_bytes(str(path)) or b""
        return Entry(number, pending, _parse(content, path))

    def _make_folder(self) -> None:
        for folder in (*reversed(self.folder.parents), self.folder):
            if not os.path.lexists(folder):
                # In a user's folder root would leave one that the user cannot write.
                if not folder.parent.stat().st_mode & stat.S_ISVTX:
                    _check_trust(folder.parent)
                with open_folder(str(folder.parent)) as parent, contextlib.suppress(FileExistsError):
                    os.mkdir(folder.name, mode_for(folder), dir_fd=parent)
                sync_folder(folder.parent)
        _check_trust(self.folder)


def reminders(env: Mapping[str, str]) -> list[str]:
    """Notes for a report on earlier fixes: one was interrupted, or an update has undone one."""
    try:
        return list(_reminders(Journal(env).entries()))
    except (AuditError, OSError) as error:
        return [f"earlier fixes were not checked: {error}"]


def _reminders(entries: list[Entry]) -> Iterator[str]:
    if any(entry.pending for entry in entries):
        yield "a fix is under way or was interrupted; `envaudit undo` takes it back"
    latest = {
        s.path: (s, entry.record.created)
        for entry in entries
        if not entry.pending
        for s in entry.record.steps
    }
    for path, (step, created) in latest.items():
        now, day = steps.fingerprint(path), created.partition("T")[0]
        if step.action == "move" and now and not step.successor:
            yield f"{path} is back, as after a package update, though `envaudit fix` disabled it on {day}"
        elif step.action == "replace" and now == step.before:
            yield f"{path} is again as it was before `envaudit fix` changed it on {day}"


def _check_trust(path: Path) -> None:
    """Refuse, as root, a path that another user can write, who would decide what an undo deletes."""
    if is_real_root() and not only_root_controls(str(path)):
        raise AuditError(
            f"root uses no journal in {path}, since another user can write it; unset XDG_STATE_HOME"
        )


def _file_name(number: int, pending: bool) -> str:
    return f"{number:06}{'.pending' if pending else ''}.json"


def _parse(content: bytes, path: Path) -> Record:
    try:
        value = json.loads(content)
        version = value.get("journal_version") if isinstance(value, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise AuditError(f"{path} is of journal version {version}, which needs a newer envaudit")
        record = decode(Record, value)
        for step in record.steps:
            os.fsencode(step.content)
            odd = (
                b"\0" in os.fsencode(step.path + step.aside + step.root + step.successor)
                or "/" in step.successor
            )
            needs_aside = step.action in ("replace", "move", "divert")
            if odd or not os.path.isabs(step.path) or "/" in step.aside or needs_aside != bool(step.aside):
                raise ShapeError("has a step with a bad name")
    except (ValueError, RecursionError) as error:
        raise AuditError(f"{path} is damaged: {error}. Move it away to get at the fixes before it") from None
    return record


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AuditError(f"{what}: {error.strerror}") from None
