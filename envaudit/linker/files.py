"""The ELF files of one root, each read once."""

from __future__ import annotations

import os

from ..elf import ElfError, ElfFile
from ..host.root import Root


class Files:
    """A cache of a root's parsed ELF files. All threads get the same object for a file."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self._read: dict[str, ElfFile | ElfError] = {}

    def get(self, path: str) -> ElfFile | ElfError:
        real = self.root.realpath(path)
        return self._read.get(real) or self._read.setdefault(real, self._open(real))

    def _open(self, real: str) -> ElfFile | ElfError:
        try:
            return ElfFile(real, self.root.host_path(real))
        except ElfError as error:
            return error.with_traceback(None)
        except OSError as error:
            return ElfError(real, os.strerror(error.errno or 0))
