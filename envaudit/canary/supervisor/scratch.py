"""Removing what a canary wrote."""

from __future__ import annotations

import contextlib
import os


def remove(path: bytes) -> None:
    """Remove a file or a whole folder, ignoring what cannot be removed."""
    with contextlib.suppress(OSError):
        os.unlink(path)
    if not os.path.lexists(path):
        return
    import shutil  # Slow to import, and a supervisor needs it only after its scan was killed.

    shutil.rmtree(path, ignore_errors=True)
    # A driver may have locked a folder against its own user. Root needs no key, and must follow no link.
    if os.path.lexists(path) and os.geteuid():
        for folder, names, _ in os.walk(path):
            for name in names:
                with contextlib.suppress(OSError):
                    if not os.path.islink(inner := os.path.join(folder, name)):
                        os.chmod(inner, 0o700)
        shutil.rmtree(path, ignore_errors=True)
