"""Which LLVM a file holds."""

from __future__ import annotations

import re

from . import ElfError, ElfFile

_BANNER = re.compile(rb"LLVM version ([0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}[a-z]{0,8})")


def llvm_version(elf: ElfFile) -> str | None:
    """Such as "19.0.0git", from the text that `--version` prints. It reads tens of megabytes."""
    try:
        found = next(filter(None, map(_BANNER.search, elf.read_only_data(overlap=40))), None)
    except ElfError:
        return None
    return found[1].decode() if found else None
