"""Writing files safely: atomically, for no more readers than intended, and never over an input."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from pathlib import Path

_ACL = "system.posix_acl_access"
# For each watched file, by device and inode, whether it has been read.
_watched: dict[tuple[int, int], bool] = {}


def write_atomically(
    path: Path, content: bytes, mode: int | None = None, *, keep_access: bool = False
) -> None:
    """Replace `path`, and sync the change to disk. A kill leaves the old contents or the new.

    The file gets `mode`, or with `keep_access` the owner and rights of the old one. Else the umask decides.
    """
    draft = path.with_name(f".envaudit-{os.urandom(6).hex()}.tmp")
    # Whoever opens the draft while it is readable could go on reading it.
    opener = functools.partial(os.open, mode=0o666 if mode is None and not keep_access else 0o600)
    try:
        with open(draft, "xb", opener=opener) as file:
            if keep_access:
                copy_access(path, file.fileno())
            elif mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a new, renamed or removed entry durable."""
    # A folder that may be written but not read cannot be opened, and some file systems refuse the call.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def copy_access(path: Path, copy: int) -> None:
    """Give the open file that will take the place of `path` its owner and rights, and no further readers."""
    original = Path(os.path.realpath(path))
    info = original.stat()
    mode = info.st_mode & 0o777
    for owner in (info.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(copy, owner, info.st_gid)
    # A link may lead into a closed folder, which does not protect the copy.
    left_behind = set(original.parents) - set(Path(os.path.realpath(path.parent), path.name).parents)
    is_enclosed = any(not folder.stat().st_mode & stat.S_IXOTH for folder in left_behind)
    with contextlib.suppress(OSError):
        # The folder's default list may name further users.
        os.removexattr(copy, _ACL)
    if is_enclosed or (os.fstat(copy).st_gid != info.st_gid and not mode & stat.S_IROTH):
        os.fchmod(copy, mode & stat.S_IRWXU)
        return
    with contextlib.suppress(OSError):
        os.setxattr(copy, _ACL, os.getxattr(original, _ACL))
    os.fchmod(copy, mode)


def watch(path: Path) -> None:
    """From now on, `was_read` tells whether this file has been read, under any of its names."""
    info = path.stat()
    _watched[info.st_dev, info.st_ino] = False


def note_read(info: os.stat_result) -> None:
    """For a reader to call with each file whose contents it uses."""
    if (info.st_dev, info.st_ino) in _watched:
        _watched[info.st_dev, info.st_ino] = True


def was_read(path: Path) -> bool:
    try:
        info = path.stat()
    except OSError:
        return False
    return _watched.get((info.st_dev, info.st_ino), False)


def identity(host_path: str) -> object:
    """A cache key that changes when the file is replaced, even by one with the same modification time."""
    try:
        info = os.stat(host_path)
    except OSError:
        return None
    return info.st_dev, info.st_ino, info.st_size, info.st_ctime_ns


def checksum(content: bytes, algorithm: str = "sha256") -> str:
    """In hexadecimal, to name or recognise the content."""
    # Imported late, since it loads OpenSSL and most scans hash nothing.
    import hashlib

    return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest()
