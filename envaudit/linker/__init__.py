"""A model of glibc's dynamic linker. It predicts what a scenario loads and binds, and runs nothing.

It follows RPATH, RUNPATH, `LD_LIBRARY_PATH`, preloads, the cache and `glibc-hwcaps`, and knows symbol
versions, lazy binding and `RTLD_DEEPBIND`. A library that is opened later counts if a driver manifest, a
`.note.dlopen` section or later.toml names it. A root of another architecture is judged for its baseline
processor. Where a program that is not position-independent takes a function's address, the model names the
library that holds the code, while `LD_DEBUG` names the program.
"""

from .later import Later, later_opens, opens_of, with_later_opens
from .loader import Loader
from .model import Linker
from .process import Process
from .records import Attempt, Binding, Failure, Loaded, Opened, Place, Search

__all__ = [
    "Attempt",
    "Binding",
    "Failure",
    "Later",
    "Linker",
    "Loaded",
    "Loader",
    "Opened",
    "Place",
    "Process",
    "Search",
    "later_opens",
    "opens_of",
    "with_later_opens",
]
