"""Finding the signatures in a log, one block at a time."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from .table import Cause, Passage, Phrases, Signature, Span, phrases, squeeze
from .weighing import HINT, SPECIFIC, Level, is_exception, is_source_code, level_of, weight, went_on

# Small enough to stay in the processor's cache while each anchor is looked for.
_BLOCK = 512 << 10
_MARGIN = 32 << 10
# In compared characters. `bt full` puts pages of local variables between two frames.
_NEAR = 6000
_STACK = 4000
# coredumpctl lists every loaded module between the signal and the first stack.
_BEFORE_STACK = 20000
# How much of a very long line counts as the line of a match, on each side, in bytes.
_LINE = 400
# How much of what follows a line is read for its details, in bytes.
_SEQUEL = 500
_MOST_RELEASES = 8
_NUMBER = re.compile(rb"\d[\d\r\n]*")
# A path up to here. A line that begins with "lib" is more likely a message of its own than a wrapped name.
_PATH = re.compile(rb"/[\r\n]{0,2}(?:[\w.+\\-]|[\r\n](?!\n?lib)){1,120}\Z")
_BREAK = re.compile(rb"[\r\n]")


@dataclass(frozen=True)
class Hit:
    cause: Cause
    signature: Signature
    lines: tuple[tuple[int, str], ...]
    """The number and text of the line that matched, and then of those that support it."""
    place: tuple[int, int]
    """The number of that line, and what orders the messages that JSON or carriage returns put on one line."""
    weight: int
    level: Level
    context: str
    """Those lines, and the few that follow the first."""
    doubtful: bool
    """Whether the line is source code, or one that healthy programs print too."""
    fatal: bool
    """Whether the line says that the program ended: an exception, a panic or a signal."""

    @property
    def rank(self) -> tuple[int, Level]:
        return self.weight, self.level


def hits(text: bytes, causes: Sequence[Cause], most: int) -> Iterator[Hit]:
    """For each signature, its first `most` matches in each block. A line goes to the strongest."""
    order = sorted(((c, s) for c in causes for s in c.signatures), key=lambda pair: -pair[1].strength)
    line, counted = 1, 0
    for start in range(0, len(text), _BLOCK):
        first = max(start - _MARGIN, 0)
        line, counted = line + text.count(b"\n", counted, first), first
        block = _Block(text[first : start + _BLOCK + _MARGIN], line)
        claims: dict[int, int] = {}
        for cause, signature in order:
            room = most
            for span, support in block.matches(signature):
                lines = block.lines_of(span)
                if all(claims.get(number, 0) <= signature.strength for number in lines):
                    claims.update(dict.fromkeys(lines, signature.strength))
                    # The margins only give context: a match there belongs to the next or the last block.
                    own = room and 0 <= first + block.offsets[span[0]] - start < _BLOCK
                    if own and (hit := block.hit(cause, signature, span, support)):
                        room -= 1
                        yield hit


class _Block(Passage):
    def __init__(self, text: bytes, first_line: int) -> None:
        super().__init__(text)
        self._first_line = first_line
        self._found: dict[Phrases, list[Span]] = {}
        self._lines: dict[Phrases, set[int]] = {}
        self._others: dict[tuple[Phrases, bytes], list[Span]] = {}

    def matches(self, signature: Signature) -> Iterator[tuple[Span, list[Span]]]:
        """Each match, with the nearest match of each list that has to be near it."""
        needed = (signature.any, *signature.beside, *signature.near)
        # A common word is costly to find, so every list first has to pass the quick test.
        if not all(any(map(self.may_hold, group)) for group in needed) or not all(map(self._any, needed)):
            return
        barred = self._lines_with(signature.unless)
        contrary = self._any(signature.not_near)
        wanted = [self._any(group) for group in signature.near]
        for span in self._any(signature.any):
            if any(self._lines_with(group).isdisjoint(self.lines_of(span)) for group in signature.beside):
                continue
            if (barred and not barred.isdisjoint(self.lines_of(span))) or _nearest(contrary, span):
                continue
            if signature.by_path is not None and signature.by_path != self._ends_a_path(span):
                continue
            support = [_nearest(found, span) for found in wanted]
            if signature.in_crash:
                support.append(self._crash_around(span))
            if signature.two_releases and all(support):
                support.append(_nearest(self._other_releases(signature.any, span), span, _BEFORE_STACK))
            if all(support):
                yield span, list(filter(None, support))

    def hit(self, cause: Cause, signature: Signature, span: Span, support: Sequence[Span]) -> Hit | None:
        """None for a line that a healthy run prints too, or one that the program got over."""
        if _follows(self._any(signature.cleared_by), span, _NEAR):
            return None
        start, end = self.offsets[span[0]], self.offsets[span[1] - 1] + 1
        before = self.text[max(start - _LINE, 0) : start]
        opening = _BREAK.split(before)[-1].decode(errors="replace")
        lines = self.lines_of(span)
        doubtful = is_source_code(before.decode(errors="replace")) or self._holds_any(lines, "@routine")
        worth = HINT if doubtful else signature.strength
        mild = cause.severity == "warning" or self._holds_any(lines, "@warning")
        sequel = self.text[end : end + _SEQUEL].decode(errors="replace").partition("\n")[2]
        passed = worth < SPECIFIC and went_on(opening, sequel) and self._holds_any(lines, "@attempt")
        level = Level.WARNING if mild or passed else level_of(opening)
        if level is not Level.ERROR and not signature.always:
            attempt = mild or bool(signature.beside) or self._holds_any(lines, "@attempt")
            line_end = (self._starts[lines[-1] + 1], 0)
            failed = _follows(self._any(phrases(["@failure"])), line_end, _BLOCK)
            worth = weight(worth, level, attempt=attempt, failure_follows=failed)
        if not worth:
            return None
        quotes = tuple(map(self.quote, (span, *support)))
        context = "\n".join([*(text for _, text in quotes), sequel])
        fatal = level is Level.ERROR and (is_exception(quotes[0][1]) or self._holds_any(lines, "@failure"))
        # A weak lead on a fatal line is a symptom, such as a dead worker, unless it names what is absent.
        fatal = fatal and (worth > HINT or self._holds_any(lines, "@attempt"))
        return Hit(cause, signature, quotes, (quotes[0][0], lines[0]), worth, level, context, doubtful, fatal)

    def lines_of(self, span: Span) -> range:
        """Indices into `_starts`."""
        first = bisect.bisect(self._starts, span[0]) - 1
        return range(first, bisect.bisect(self._starts, span[1] - 1, first))

    def quote(self, span: Span) -> tuple[int, str]:
        start, end = self.offsets[span[0]], self.offsets[span[1] - 1] + 1
        number = self._first_line + self.text.count(b"\n", 0, start)
        before = _BREAK.split(self.text[max(start - _LINE, 0) : start])[-1]
        after = _BREAK.split(self.text[end : end + _LINE])[0]
        words = (before + self.text[start:end] + after).decode(errors="replace").split()
        opening, closing = ("..." if len(side) == _LINE else "" for side in (before, after))
        return number, opening + " ".join(words) + closing

    def _any(self, group: Phrases) -> list[Span]:
        if group not in self._found:
            self._found[group] = sorted(span for phrase in group for span in self.find(phrase))
        return self._found[group]

    def _ends_a_path(self, span: Span) -> bool:
        start = self.offsets[span[0]]
        return bool(_PATH.search(self.text, max(start - _LINE, 0), start))

    def _other_releases(self, group: Phrases, span: Span) -> list[Span]:
        key = group, self._number(span)[:2]
        if key not in self._others and len(self._others) < _MOST_RELEASES:
            self._others[key] = [other for other in self._any(group) if self._number(other)[:2] != key[1]]
        return self._others.get(key, [])

    def _number(self, span: Span) -> bytes:
        number = _NUMBER.search(self.text, self.offsets[span[0]], self.offsets[span[1] - 1] + 1)
        # A line break may have cut the number in two.
        return squeeze(number[0]) if number else b""

    def _lines_with(self, group: Phrases) -> set[int]:
        if group not in self._lines:
            self._lines[group] = {line for span in self._any(group) for line in self.lines_of(span)}
        return self._lines[group]

    def _holds_any(self, lines: range, shared_list: str) -> bool:
        return not self._lines_with(phrases([shared_list])).isdisjoint(lines)

    @cached_property
    def _starts(self) -> list[int]:
        """The offset of each line. A very long line is cut up, or one excluding word would void it."""
        lines = re.findall(rb"[^\r\n]{1,%d}" % (4 * _LINE), self.text)
        return list(itertools.accumulate(map(len, map(squeeze, lines)), initial=0))

    def _crash_around(self, span: Span) -> Span | None:
        """The report of a crash, if this is in the stack that follows it. Later stacks are idle threads."""
        crashes, heads = self._crashes, self._heads
        if not (index := bisect.bisect(crashes, span)):
            return None
        crash = crashes[index - 1]
        if bisect.bisect(self._idle, crash) != bisect.bisect(self._idle, span):
            return None
        between = range(bisect.bisect(heads, crash), bisect.bisect(heads, span))
        start = heads[between[0]] if between else crash
        close = span[0] - start[1] < _STACK and start[0] - crash[1] < _BEFORE_STACK
        return crash if close and len(between) < 2 else None

    @cached_property
    def _crashes(self) -> list[Span]:
        reports = self._any(phrases(["@crash"]))
        if not reports and not self._any(phrases(["@thread"])):
            # One stack that is pasted by itself is that of a crash.
            return [(start, start + 1) for start, _ in self._any(phrases(["@first-frame"]))[:1]]
        threads = set(self._any(phrases(["@thread"]))).difference(self._idle)
        return sorted([*reports, *(thread for thread in threads if reports and reports[0] < thread)])

    @cached_property
    def _idle(self) -> list[Span]:
        """Where gdb's `thread apply all bt` begins the stack of a thread other than the one that crashed."""
        crashed = set(map(self._number, self._any(phrases(["@crashed-thread"])))) or {b"1"}
        return [thread for thread in self._any(phrases(["@thread"])) if self._number(thread) not in crashed]

    @cached_property
    def _heads(self) -> list[Span]:
        return self._any(phrases(["@stack-head"]))


def _follows(spans: Sequence[Span], span: Span, within: int) -> bool:
    index = bisect.bisect(spans, span)
    return index < len(spans) and spans[index][0] - span[0] <= within


def _nearest(spans: Sequence[Span], to: Span, within: int = _NEAR) -> Span | None:
    if not spans:
        return None
    index = bisect.bisect(spans, to)
    best = min(spans[max(index - 1, 0) : index + 1], key=lambda span: abs(span[0] - to[0]))
    return best if abs(best[0] - to[0]) <= within else None
