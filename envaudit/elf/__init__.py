"""One ELF file: its dynamic tables, notes and sections, read in bulk and only when asked for."""

from .dynamic import VersionNeed
from .file import ElfFile
from .header import ElfError, Note, NotElfError, Section, Segment
from .symbols import Reference, Symbol

__all__ = [
    "ElfError",
    "ElfFile",
    "NotElfError",
    "Note",
    "Reference",
    "Section",
    "Segment",
    "Symbol",
    "VersionNeed",
]
