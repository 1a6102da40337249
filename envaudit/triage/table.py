"""The table of known causes, which lies in `signatures/`, and the phrases in which it is written.

A phrase is a message as its program prints it, with four kinds of wildcard.

Only letters, digits and `#` are compared, whatever their case. So a phrase matches however a paste was
wrapped, quoted or escaped. Every wildcard is bounded, which keeps the search linear.

    {a|b}  one of these, and an empty choice makes the group optional; groups nest once
    %      a number, or a version such as 3.4.30
    ~      up to 24 characters: the rest of a name
    *      up to 200 characters: a path, or a few words

A colon at the very end has to be there, which tells a message from a sentence about it. So does one
before a quoted name if the match spans lines, or "No such file or directory: 'cmake'" would match any such
line that "CMake Error" follows.
"""

from __future__ import annotations

import itertools
import math
import re
import string
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..audit.probe_names import GRAPHICS_PROBES
from ..data import read_table
from ..report.records import Severity

_KEPT = (string.ascii_letters + string.digits + "#").encode()
_DROPPED = bytes(set(range(256)) - set(_KEPT))
_LOWER = bytes(range(256)).lower()
_NO_DIGITS = bytes.maketrans(string.digits.encode(), b" " * 10)
_IS_KEPT = bytes(byte in _KEPT for byte in range(256))
_WILDCARDS = {
    b"{": b"(?:",
    b"|": b"|",
    b"}": b")",
    b"%": b"[0-9]{1,16}",
    b"~": b".{0,24}?",
    b"*": b".{0,200}?",
}
_WILDCARD = re.compile(rb"([{|}%~*])")
_DROPPED_FROM_PHRASES = _DROPPED.translate(None, b"".join(_WILDCARDS))
# A shorter text is searched faster than it is indexed.
_INDEXED = 16 << 10
_MOST_SPELLINGS = 32
# The most that `~` stands for.
_REST = 24
_COLON = re.compile(rb"\s{0,8}:")
_GROUP = re.compile(rb"(\{[^{}]*\})")
_INNER_GROUP = re.compile(rb"\{[^{}]*\}(?=(?:[^{}]|\{[^{}]*\})*\})")
_CLASSES = (string.ascii_lowercase.encode(), string.ascii_uppercase.encode(), string.digits.encode())
_CLASS = bytes(next((n for n, kind in enumerate(_CLASSES, 1) if byte in kind), 0) for byte in range(256))

Span = tuple[int, int]
_FOLDER = Path(__file__).with_name("signatures")
_SHARED = "shared.toml"


def squeeze(text: bytes) -> bytes:
    return text.translate(_LOWER, _DROPPED)


def _fours(squeezed: bytes) -> set[int]:
    """Every four letters in a row, among others. A log says the same between its numbers again and again."""
    letters = memoryview(b" ".join(set(squeezed.translate(_NO_DIGITS).split())))
    shifted = (letters[skip:] for skip in range(4))
    return set().union(*(view[: len(view) & ~3].cast("I") for view in shifted))


@cache
def _fours_of_word(word: bytes) -> set[int]:
    return set().union(*map(_fours, word.translate(_NO_DIGITS).split()))


def _longest_word(text: bytes) -> bytes:
    return max(_WILDCARD.split(text)[::2], key=len)


class Phrase:
    """Its parts are worked out one by one, so that a log pays little for a phrase that it cannot match."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._squeezed = text.encode().translate(_LOWER, _DROPPED_FROM_PHRASES)
        self._flat = _INNER_GROUP.sub(b"~", self._squeezed)
        self.stem = _longest_word(_GROUP.sub(b"~", self._flat))
        """Every match holds this string, which is many times faster to look for."""

    @cached_property
    def anchors(self) -> list[tuple[bytes, ...]]:
        """Every match holds one string of each tuple, too."""
        parts = [part.strip(b"{}").split(b"|") for part in _GROUP.split(self._flat)]
        choices = [tuple(map(_longest_word, group)) for group in parts[1::2]]
        # Words such as "error" and "803" are each in any long log, and seldom side by side.
        if 1 < math.prod(map(len, parts)) <= _MOST_SPELLINGS:
            choices.append(tuple(_longest_word(b"".join(words)) for words in itertools.product(*parts)))
        return sorted(filter(all, choices), key=lambda words: -min(map(len, words)))

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        return re.compile(b"".join(_WILDCARDS.get(part, part) for part in _WILDCARD.split(self._squeezed)))


class Passage:
    """A stretch of a log, in which phrases are looked up once each. Spans count compared characters."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self._squeezed = squeeze(text)
        self._fours = _fours(self._squeezed) if len(text) > _INDEXED else None
        self._held: dict[bytes, bool] = {}
        self._spans: dict[Phrase, list[Span]] = {}

    @cached_property
    def offsets(self) -> list[int]:
        """Where each compared character lies in the text."""
        return list(itertools.compress(itertools.count(), self.text.translate(_IS_KEPT)))

    def find(self, phrase: Phrase) -> list[Span]:
        if phrase not in self._spans:
            self._spans[phrase] = list(self._whole_words(phrase)) if self.may_hold(phrase) else []
        return self._spans[phrase]

    def may_hold(self, phrase: Phrase) -> bool:
        """A quick test that never denies a match."""
        # The index is asked about every word before the text is searched for any.
        for test in (self._holds,) if self._fours is None else (self._indexed, self._holds):
            if not (test(phrase.stem) and all(any(map(test, words)) for words in phrase.anchors)):
                return False
        return True

    def _indexed(self, word: bytes) -> bool:
        """An index of the text's groups of four letters rules most words out."""
        return self._fours is None or self._fours >= _fours_of_word(word)

    def _holds(self, word: bytes) -> bool:
        if word not in self._held:
            self._held[word] = self._indexed(word) and word in self._squeezed
        return self._held[word]

    def _whole_words(self, phrase: Phrase) -> Iterator[Span]:
        """Matches of whole words only: not "hip error" in "chip error", nor 34 in 345."""
        for found in phrase.pattern.finditer(self._squeezed):
            start, first_end = found.span()
            if not self._breaks_at(self.offsets[start]):
                continue
            # The pattern stops as early as it can, such as after "torch" in "{torch|torchvision}".
            for end in range(first_end, min(first_end + _REST, len(self._squeezed)) + 1):
                if self._ends(phrase, end) and phrase.pattern.fullmatch(self._squeezed, start, end):
                    if not self._joins_two_messages(phrase, start, end):
                        yield start, end
                    break

    def _joins_two_messages(self, phrase: Phrase, start: int, end: int) -> bool:
        said = self.text[self.offsets[start] : self.offsets[end - 1]]
        return ": '" in phrase.text and len(said.splitlines()) > 1 and b":" not in said

    def _ends(self, phrase: Phrase, end: int) -> bool:
        after = self.offsets[end - 1] + 1
        if phrase.text.endswith(":"):
            return bool(_COLON.match(self.text, after))
        return phrase.text.endswith("~") or self._breaks_at(after)

    def _breaks_at(self, offset: int) -> bool:
        if not 0 < offset < len(self.text):
            return True
        kind = _CLASS[self.text[offset]]
        return not kind or kind != _CLASS[self.text[offset - 1]]


Phrases = tuple[Phrase, ...]


@dataclass(frozen=True, eq=False)
class Signature:
    """One way in which a cause shows in a log. `signatures/shared.toml` describes the fields."""

    strength: int
    any: Phrases
    beside: tuple[Phrases, ...]
    near: tuple[Phrases, ...]
    not_near: Phrases
    cleared_by: Phrases
    unless: Phrases
    always: bool
    by_path: bool | None
    in_crash: bool
    two_releases: bool
    source: str


class Reading(NamedTuple):
    says: str
    fix: str


class Detail(NamedTuple):
    """What a message means if it holds the pattern. `{0}`, `{1}` and so on stand for the pattern's groups."""

    pattern: str
    says: str
    fix: str = ""

    def read(self, text: str) -> Reading | None:
        if not (found := re.search(self.pattern, text)):
            return None
        return Reading(self.says.format(*found.groups()), self.fix.format(*found.groups()))


@dataclass(frozen=True, eq=False)
class Cause:
    id: str
    title: str
    severity: Severity
    probes: tuple[str, ...]
    """Those whose scan settles it."""
    rules: tuple[str, ...]
    """Under which that scan reports it. Empty if the scan can only look for faults behind it."""
    target: str
    """What that scan has to be given, in capitals. Empty for the host."""
    cause: str
    fixes: tuple[str, ...]
    unset: tuple[str, ...]
    """The variables that cure it by being unset, where they are set."""
    explains: tuple[str, ...]
    """The causes whose messages it brings on."""
    catch_all: bool
    details: tuple[Detail, ...]
    signatures: tuple[Signature, ...]

    @property
    def graphical(self) -> bool:
        """Whether it concerns drawing or video, where programs try one way after another."""
        return self.probes[0] in GRAPHICS_PROBES

    @property
    def scan(self) -> str:
        return f"envaudit scan --only {','.join(self.probes)} {self.target}".rstrip()


@cache
def causes() -> tuple[Cause, ...]:
    names = sorted(file.name for file in _FOLDER.glob("*.toml") if file.name != _SHARED)
    return tuple(_cause(row) for name in names for row in _read(name)["cause"])


def translations() -> Iterator[tuple[bytes, bytes]]:
    """Each translation of a message of glibc, and its English form."""
    for english, others in _read(_SHARED)["translations"].items():
        yield from ((other.encode(), english.encode()) for other in others)


def phrases(texts: Iterable[str]) -> Phrases:
    """`@name` stands for a shared list, and `@name rest` for each phrase of it with that rest."""
    found: list[Phrase] = []
    for text in texts:
        if text.startswith("@"):
            name, space, rest = text[1:].partition(" ")
            starts = _read(_SHARED)["lists"][name]
            if rest and not re.search("[{@]", "".join(starts)):
                starts = ["{" + "|".join(starts) + "}"]
            found += phrases(start + space + rest for start in starts)
        else:
            found.append(_phrase(text))
    return tuple(found)


_phrase = cache(Phrase)


def _read(name: str) -> dict[str, Any]:
    return read_table(str(_FOLDER / name), name)


def _cause(row: Mapping[str, Any]) -> Cause:
    return Cause(
        id=f"triage.{row['name']}",
        title=row["title"],
        severity=row.get("severity", "error"),
        probes=tuple(row["probes"]),
        rules=tuple(row.get("rules", ())),
        details=tuple(_details(row.get("details", ()))),
        target=row.get("target", ""),
        cause=" ".join(row["cause"].split()),
        fixes=tuple(row["fixes"]),
        unset=tuple(row.get("unset", ())),
        explains=tuple(f"triage.{name}" for name in row.get("explains", ())),
        catch_all=row.get("catch_all", False),
        signatures=tuple(map(_signature, row["signature"])),
    )


def _details(rows: Iterable[str | list[str]]) -> Iterator[Detail]:
    for row in rows:
        yield from _details(_read(_SHARED)["details"][row[1:]]) if isinstance(row, str) else [Detail(*row)]


def _signature(row: Mapping[str, Any]) -> Signature:
    in_crash = row.get("in_crash", False)
    return Signature(
        strength=row["strength"],
        any=phrases(row["any"]),
        beside=tuple(map(phrases, row.get("beside", ()))),
        near=tuple(map(phrases, row.get("near", ()))),
        not_near=phrases(row.get("not_near", ())),
        cleared_by=phrases(row.get("cleared_by", ())),
        unless=phrases(
            [*row.get("unless", ()), "@source-code", "@harmless", *(["@listing"] if in_crash else [])]
        ),
        always=row.get("always", False),
        by_path=row.get("by_path"),
        in_crash=in_crash,
        two_releases=row.get("two_releases", False),
        source=row["source"],
    )
