"""How much a line that matched counts, by its level and by what the log says after it."""

from __future__ import annotations

import re
from enum import IntEnum

HINT = 1
SPECIFIC = 3


class Level(IntEnum):
    INFO = 0
    WARNING = 1
    ERROR = 2
    """Also a line that states no level."""


_MARKS = re.compile(
    r"(?P<INFO>\b(?:INFO|DEBUG|TRACE|VERBOSE|Info:|Debug:|I\d{4} )|DEBUG_TRACE|\[(?:INF|DBG)\]|\(II\)"
    r"|(?:\[ ?|level=|libva |libEGL )(?:info|debug|verbose|trace)\b|^(?:info|debug):"
    r"|(?:^|: )I \w+/)"
    r"|(?P<WARNING>\b(?:WARN|W\d{4} )|Warning\b|\bwarn(?:ing)?[:\]]|level=warn|(?:^|: |\[)W \w+[/.]"
    r"|\[WRN\]|\(WW\)|\bfixme:|^\W*--[^\w>-])"
    r"|(?P<ERROR>\b(?:ERROR|FATAL|[EF]\d{4} |NCCL WARN|error while)|\w(?:Error|Exception):|level=error)"
)
_STATEMENT = re.compile(
    r"""\b(?:(?:raise [\w.]+|warnings\.warn|print|log(?:ger|ging)\.\w+)\(|assert [^\r\n]{1,200},)"""
    r""" *f?["'][^"'\r\n]*\Z"""
    # Python shows the statement below its place, and further in.
    r"""|(?<![^\r\n])( *)File "[^\r\n]+, line \d+[^\r\n]*[\r\n]+\1  [^\r\n]*\Z"""
)
_EXCEPTION = re.compile(r"[a-z](?:Error|Exception): |\bwhat\(\): |\bFATAL\b")


def is_exception(line: str) -> bool:
    return bool(_EXCEPTION.search(line))


def is_source_code(before: str) -> bool:
    """Whether what follows this text is in a statement that a traceback shows, which may never have run."""
    return bool(_STATEMENT.search(before))


def level_of(opening: str) -> Level:
    """The level of a line, from its text before the match.

    The last mark counts, since a launcher passes on its child's errors behind its own INFO.
    """
    marks = [mark.lastgroup for mark in _MARKS.finditer(opening) if mark.lastgroup]
    return Level[marks[-1]] if marks else Level.ERROR


def went_on(opening: str, sequel: str) -> bool:
    """Whether a line that is not called an error is followed by the program's routine logging."""
    stated = _MARKS.search(opening) or "error" in opening.lower()
    return not stated and level_of(sequel.partition("\n")[0]) is Level.INFO


def weight(strength: int, level: Level, *, attempt: bool, failure_follows: bool) -> int:
    """What is left of a signature's strength on one line. 0 is a line of a healthy log.

    An `attempt` is something that programs try and go on without, such as opening a library. Unless it is
    logged as an error, the program did go on, and a later failure most likely has a cause of its own.
    """
    if level is Level.ERROR or not attempt:
        return strength
    if failure_follows:
        return HINT
    return strength if level is Level.WARNING else 0
