"""The changes that a fix makes to files, and taking each back.

Nothing is ever written over. A file that has to go is renamed, so taking a step back needs no room on the
disk and restores the very inode, with its owner, mode, times, attributes and other names. Taking back looks
only at the files, so it can follow a kill at any point, and can itself be killed and repeated.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from ..files import checksum, copy_access
from ..inputs import read_at_most
from ..lazy import dataclass
from ..report.records.fix import Action
from . import diversions
from .folders import open_folder


@dataclass(frozen=True, slots=True)
class Step:
    """One change to one file. The fields are the journal's released format: add to them, never rename."""

    action: Action
    path: str
    aside: str = ""
    """The name, in the same folder, that the old file gets."""
    before: str = ""
    """The fingerprint of the old file."""
    content: str = ""
    """The new text, decoded as file names are, or a link's target."""
    mode: int = 0o644
    """Of a new file. One that replaces another gets that one's mode and owner."""
    root: str = "/"
    """The root whose dpkg makes a diversion. `path` is inside it."""
    written: str = ""
    """In the journal, the fingerprint of the new text, which stands in for `content`."""
    successor: str = ""
    """For an entry of a cache: the name that an undo gives to the one that was built in its place."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def aside_path(self) -> str:
        return self.aside and os.path.join(os.path.dirname(self.path), self.aside)

    @property
    def after(self) -> str:
        """The fingerprint of what it leaves at `path`."""
        if self.action in ("create", "replace"):
            return self.written or _digest(os.fsencode(self.content))
        return f"link:{self.content}" if self.action == "link" else ""

    def for_journal(self) -> Step:
        """The step without its text, which may hold the user's credentials and which no undo needs."""
        if self.action in ("create", "replace"):
            return replace(self, content="", written=self.after)
        return self


def fingerprint(name: str, folder: int | None = None) -> str:
    """What is under a name, without following a link. Empty for nothing."""
    try:
        mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return ""
    if stat.S_ISLNK(mode):
        return f"link:{os.readlink(name, dir_fd=folder)}"
    if stat.S_ISREG(mode):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(PermissionError), open(os.open(name, flags, dir_fd=folder), "rb") as file:
            return _digest(read_at_most(file, 64 << 20))
    return f"other:{stat.S_IFMT(mode):o}"


def carry_out(step: Step) -> None:
    """Make the step. Raises `OSError`, and has then changed nothing."""
    if step.action == "divert":
        diversions.add(step.root, step.path, step.aside_path)
        return
    with _working_in(step) as folder:
        if fingerprint(step.name, folder) != step.before or (step.aside and fingerprint(step.aside, folder)):
            raise OSError(errno.EBUSY, "it has changed since the plan was made")
        if step.action == "make-folder":
            _make_folder(step, folder)
        elif step.action == "link":
            os.symlink(step.content, step.name, dir_fd=folder)
        elif step.action == "move":
            _rename(step.name, step.aside, folder)
        else:
            _write(step, folder)


def obstacle(step: Step, made: Container[str] = ()) -> str:
    """Why the step cannot be taken back, or not without loss. `made` are the folders that its fix made."""
    if step.action == "divert":
        return ""
    try:
        with open_folder(parent := os.path.dirname(step.path)) as folder:
            return "" if step.action == "make-folder" else _obstacle(step, folder)
    except FileNotFoundError:
        # It may only be unmounted or renamed, and come back with the fix still in it.
        return "" if parent in made or step.successor else f"the folder {parent} is not there"
    except OSError as error:
        return f"{step.path}: {error.strerror}"


def take_back(step: Step) -> None:
    """Reverse the step. Does nothing if it was never begun, or if its folder has gone."""
    if step.action == "divert":
        diversions.remove(step.root, step.path, step.aside_path)
        return
    with contextlib.suppress(FileNotFoundError), _working_in(step) as folder:
        if step.action == "make-folder":
            _remove_folder(step.name, folder)
        elif problem := _obstacle(step, folder):
            raise OSError(errno.EBUSY, problem)
        else:
            _remove(_draft(step), folder)
            if not step.aside:
                _remove(step.name, folder)
            elif fingerprint(step.aside, folder):
                if step.successor and fingerprint(step.name, folder):
                    _rename(step.name, step.successor, folder)
                _rename(step.aside, step.name, folder)
                # rename(2) does nothing when both names are one file's, as they are halfway through a write.
                _remove(step.aside, folder)


def _obstacle(step: Step, folder: int) -> str:
    now = fingerprint(step.name, folder)
    kept = fingerprint(step.aside, folder) if step.aside else ""
    if step.successor:
        # A cache may be cleared at any time, and what has gone from it is no loss.
        taken = now and kept and fingerprint(step.successor, folder)
        return f"{step.successor} is in the way, beside {step.path}" if taken else ""
    if step.aside and not kept:
        lost = not now or (step.action == "replace" and now != step.before)
        return f"{step.path} cannot be restored, since {step.aside} is gone" if lost else ""
    if now in ("", step.after, kept):
        return ""
    happened = "has come back with other contents" if step.action == "move" else "was edited"
    return f"{step.path} {happened} since the fix"


@contextlib.contextmanager
def _working_in(step: Step) -> Iterator[int]:
    with open_folder(os.path.dirname(step.path)) as folder:
        yield folder
        with contextlib.suppress(OSError):
            os.fsync(folder)


def _write(step: Step, folder: int) -> None:
    draft = _draft(step)
    _remove(draft, folder)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            file.write(os.fsencode(step.content))
            file.flush()
            if step.aside and os.path.isfile(step.path):
                copy_access(Path(step.path), file.fileno())
            else:
                _hand_over(file.fileno(), os.fstat(folder))
                os.fchmod(file.fileno(), step.mode)
            os.fsync(file.fileno())
        if step.aside:
            _keep(step, folder)
        _rename(draft, step.name, folder)
    except OSError:
        take_back(step)
        raise


def _keep(step: Step, folder: int) -> None:
    """Give the old file its second name, by a hard link where possible, so that it is never missing."""
    try:
        os.link(step.name, step.aside, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except OSError:
        _rename(step.name, step.aside, folder)
    with contextlib.suppress(OSError):
        os.fsync(folder)


def _make_folder(step: Step, folder: int) -> None:
    os.mkdir(step.name, dir_fd=folder)
    made = os.open(step.name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        # Unless the folder's owner has just swapped in one of root's own.
        if not os.listdir(made):
            _hand_over(made, os.fstat(folder))
            with contextlib.suppress(OSError):
                os.fchmod(made, stat.S_IMODE(os.fstat(made).st_mode) | 0o755)
    finally:
        os.close(made)


def _hand_over(descriptor: int, like: os.stat_result) -> None:
    """Give a new file the owner of `like`, so that what root adds to a user's folder is that user's."""
    with contextlib.suppress(OSError):
        os.fchown(descriptor, like.st_uid, like.st_gid)


def _remove_folder(name: str, folder: int) -> None:
    try:
        os.rmdir(name, dir_fd=folder)
    except OSError as error:
        # Something else has come to use it.
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise


def _rename(old: str, new: str, folder: int) -> None:
    os.rename(old, new, src_dir_fd=folder, dst_dir_fd=folder)


def _remove(name: str, folder: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _draft(step: Step) -> str:
    return f".envaudit-{checksum(os.fsencode(step.path))[:12]}.new"


def _digest(content: bytes) -> str:
    return f"sha256:{checksum(content)}"
