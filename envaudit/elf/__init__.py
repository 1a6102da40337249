"""One ELF file: its dynamic tables, notes and sections, read in bulk and only when asked for."""

from .dynamic import VersionNeed
from .file import ElfFile
from .header import ElfError, NotElfError, Segment
from .symbols import Reference, Symbol

__all__ = ["ElfError", "ElfFile", "NotElfError", "Reference", "Segment", "Symbol", "VersionNeed"]
