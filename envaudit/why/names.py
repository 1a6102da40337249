"""From a symbol as a person writes it to the names that files have for it."""

from __future__ import annotations

import re
from collections.abc import Collection

from ..canary.demangle import demangle, without_parameters

# Words of a demangled name that the mangled one abbreviates or leaves out.
_ABBREVIATED = re.compile(
    r"std|allocator|char_traits|(basic_)?(string|[io]+stream)|operator|new|delete|const|volatile|(un)?signed"
    r"|void|bool|w?char(\d*_t)?|short|int|long|float|double|__int128|decltype|nullptr|vtable|typeinfo|name"
    r"|for|VTT|guard|variable|virtual|non|thunk|to|abi"
)
_TAG = re.compile(r"\[abi:\w+\]")


def matching(written: str, symbols: Collection[str]) -> list[str]:
    """The name itself, or else each C++ symbol that reads so, with or without its parameters."""
    if written in symbols:
        return [written]
    words = [w for w in re.findall(r"[A-Za-z_]\w*", written, re.ASCII) if not _ABBREVIATED.fullmatch(w)]
    candidates = sorted(s for s in symbols if s.startswith("_Z") and all(word in s for word in words))
    wanted = _plain(written)
    pairs = zip(candidates, demangle(candidates), strict=True)
    return [symbol for symbol, readable in pairs if wanted in map(_plain, _spellings(readable))]


def _spellings(readable: str) -> list[str]:
    """The ways to write a demangled name: with and without parameters, and a template's return type."""
    bare = without_parameters(readable)
    spellings = [readable, bare]
    if bare.endswith(">") and "operator" not in bare:
        outline = _hide_arguments(bare)
        start = outline.rfind(" ") + 1
        spellings += [readable[start:], bare[start:], bare[start : len(outline.rstrip("\0"))]]
    return spellings


def _hide_arguments(name: str) -> str:
    """The same length, with NUL in place of all between angle brackets."""
    depth, outline = 0, []
    for char in name:
        depth += char == "<"
        outline.append("\0" if depth else char)
        depth -= char == ">" and depth > 0
    return "".join(outline)


def _plain(name: str) -> str:
    return "".join(_TAG.sub("", name).split()).replace("(void)", "()")
