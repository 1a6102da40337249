"""From a log as someone saved or pasted it to plain UTF-8 lines."""

from __future__ import annotations

import html
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from ..errors import AuditError
from ..inputs import TooLargeError, input_label, read_input
from .table import translations

LIMIT = 100 << 20
_PIECE = 1 << 20
_COPIES = 100
_MOST_PROMPTS = 1000
_NOT_TEXT = {
    b"\x7fELF": "a program or a core dump; give the backtrace that gdb or `coredumpctl info` prints for it",
    b"\x1f\x8b": "compressed with gzip; pipe it in with `zcat FILE | envaudit triage -`",
    b"\xfd7zXZ": "compressed with xz; pipe it in with `xzcat FILE | envaudit triage -`",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it in with `zstdcat FILE | envaudit triage -`",
    b"BZh91AY": "compressed with bzip2; pipe it in with `bzcat FILE | envaudit triage -`",
    b"PK\x03\x04": "a zip archive or an office document; give the text in it",
    b"\x89PNG": "a picture; give the text in it",
    b"\xff\xd8\xff": "a picture; give the text in it",
    b"%PDF-": "a PDF document; give the text in it",
    b"LPKSHHRH": "a systemd journal; pipe it in with `journalctl --file FILE | envaudit triage -`",
}
# The escape character as a terminal gets it, and as pagers, JSON, syslog and web pages show it.
_ESCAPES = (
    b"\x1b",
    b"^[",
    b"ESC",
    rb"\u001b",
    rb"\u001B",
    rb"\x1b",
    rb"\033",
    b"#033",
    "␛".encode(),
)
# One pattern each, with its first byte: most logs lack that byte, which is far quicker to find out.
_CODES = [(escape[:1], re.compile(re.escape(escape) + rb"\[[\d;:?]{0,40}[A-Za-z]")) for escape in _ESCAPES]
# The replacement character stands for any lost byte, such as the no-break space before a tag like [Fatal].
_CODES.append((b"\xef", re.compile("�".encode() + rb"\[(?:[\d;:?]{1,40}[A-Za-z]|[mK])")))
_OTHER_CODES = re.compile(rb"\x1b(?:\][^\a\x1b\n]{0,2000}(?:\a|\x1b\\)|\(B)")
_BARE_COLOURS = re.compile(rb"\[(?:\d{1,3};){0,8}\d{1,3}m")
_SPELLED_OUT = re.compile(rb"\\(?:[nrt]|u(?!00[01])[0-9a-fA-F]{4})")
_ENTITY = re.compile(rb"&(?:lt|gt|amp|quot|apos|nbsp|#\d{2,4}|#x[0-9a-fA-F]{2,4});")
# Editors take a name such as libc.so for an address, and make a Markdown link of it.
_AUTOLINK = re.compile(rb"\[([\w.+-]{1,80})\]\(https?://\1/?\)", re.IGNORECASE)
_CLOCK = rb"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_SYSLOG = rb"(?: [\w.-]{1,64} (?:[\w.@/-]{1,64}\[\d{1,9}\]|kernel):)?"
# What a logger or a mail program puts before each line, and so into the middle of a wrapped message.
_PREFIXES = re.compile(
    rb"\n(?:[ \t]{0,16}(?:"
    + rb"|".join(
        [
            rb">",
            rb"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?" + _CLOCK + rb"\]?" + _SYSLOG,
            rb"\[ {0,8}\d{1,10}\.\d{3,9}\]",
            rb"\[rank\d{1,6}\]:",
            rb"[\w.-]{1,64} {1,32}\| ",
            rb"#\d{1,3} \d{1,5}\.\d{1,3} ",
        ]
    )
    + rb")){1,6} ?"
)


def read_log(name: str) -> bytes:
    """The contents of a file, or of standard input for "-". Raises `AuditError` if they are no log."""
    label = input_label(name)
    try:
        raw = read_input(name, LIMIT)
    except TooLargeError as error:
        _refuse_other_formats(error.start, label)
        raise AuditError(
            f"{label} is too large: the limit is 100 MB. Give the part around the failure, "
            "for example with `tail -c 100M FILE | envaudit triage -`"
        ) from None
    except OSError as error:
        raise AuditError(f"cannot read {label}: {(error.strerror or str(error)).lower()}") from None
    _refuse_other_formats(raw, label)
    return raw


def _refuse_other_formats(start: bytes, label: str) -> None:
    for magic, kind in _NOT_TEXT.items():
        if start.startswith(magic):
            raise AuditError(f"{label} is not a log: it is {kind}")


def plain_text(raw: bytes) -> bytes:
    """The same lines in UTF-8, without zero bytes, colour codes, the quoting of replies and time stamps.

    A few messages of glibc are put back into English.
    """
    import webencodings

    decoded: str = webencodings.decode(raw, "utf-8")[0]
    text = decoded.encode().replace(b"\0", b"")
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    return b"".join(map(_plain, _pieces(b"\n" + text)))[1:]


def _pieces(text: bytes) -> Iterator[bytes]:
    """Runs of whole lines where possible, each with the line break before it."""
    start = 0
    while start < len(text):
        end = text.find(b"\n", start + _PIECE, start + 2 * _PIECE)
        end = start + 2 * _PIECE if end < 0 else end
        yield text[start:end]
        start = end


def _plain(piece: bytes) -> bytes:
    for first, pattern in (*_CODES, (b"\x1b", _OTHER_CODES), (b"[", _BARE_COLOURS)):
        if first in piece:
            piece = pattern.sub(b"", piece)
    if b"\\" in piece:
        piece = _SPELLED_OUT.sub(_character, piece)
    if b"](" in piece:
        piece = _AUTOLINK.sub(rb"\1", piece)
    if b"&" in piece:
        piece = _ENTITY.sub(lambda found: html.unescape(found[0].decode()).replace("\n", " ").encode(), piece)
    if not piece.isascii():
        for translation, english in translations():
            piece = piece.replace(translation, english)
    return _without_floods(_PREFIXES.sub(b"\n", piece))


def _without_floods(piece: bytes) -> bytes:
    """Keep the first and last copies of a line that repeats very often, and make the others empty."""
    lines = piece.split(b"\n")
    floods = {line: count for line, count in Counter(filter(None, lines)).items() if count > 2 * _COPIES}
    if not floods:
        return piece
    kept = {
        line: itertools.chain([line] * _COPIES, [b""] * (count - 2 * _COPIES), [line] * _COPIES)
        for line, count in floods.items()
    }
    return b"\n".join([next(kept[line]) if line in kept else line for line in lines])


def _character(escape: re.Match[bytes]) -> bytes:
    """The character for a JSON escape. `\\n` becomes a return, which keeps the file's line numbers."""
    if escape[0] == rb"\n":
        return b"\r"
    return chr(int(escape[0][2:], 16)).encode(errors="replace") if len(escape[0]) > 2 else b" "


def prompts(log: bytes) -> str:
    """The text around each @, where a shell's prompt names the user and the host, for redaction."""
    found = itertools.islice(re.finditer(rb"@(?=[A-Za-z][\w.-]{0,80}[: ])", log), _MOST_PROMPTS)
    return "\n".join(log[max(at.start() - 64, 0) : at.end() + 192].decode(errors="replace") for at in found)
