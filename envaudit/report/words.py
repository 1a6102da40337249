"""Small pieces of wording that probes and renderers share."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

# Control characters, the separators and direction overrides that reorder a line, the stand-ins for bytes
# that were not UTF-8, and the two non-characters that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A saved report can hold surrogates that stand for no byte.
NO_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def printable(text: str) -> str:
    """Text from the machine as one harmless line. What cannot be shown is written as an escape."""
    return _UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return _NAMED.get(match[0]) or (f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}")


def shell_word(word: str) -> str:
    """One word of a command that is printed: on one line, and nothing but text in any POSIX shell."""
    if printable(word) == word:
        return shlex.quote(word)
    body = word.rstrip("\n")
    content = body.encode(errors="surrogateescape" if not NO_BYTE.search(body) else "backslashreplace")
    escaped = re.sub(rb"[^\w /.:=+]", lambda match: b"\\%03o" % match[0][0], content).decode()
    # A substitution drops its last line breaks, and only the quotes of POSIX.1-2024 can write those.
    breaks = "$'" + "\\n" * (len(word) - len(body)) + "'" if body != word else ""
    return f"\"$(printf '{escaped}')\"{breaks}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], most: int | None = None) -> str:
    """ "a, b and c", or with `most` set, "a, b and 3 more"."""
    items = list(names)
    if most and len(items) > most + 1:
        items[most:] = [f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
