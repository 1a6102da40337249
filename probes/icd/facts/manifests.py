"""Where a loader was built to look for manifests, and Vulkan's and EGL's as cJSON reads them.

Both of those loaders embed that parser.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from envaudit import Change
from envaudit.toolkit import ElfFile, Root, dataclass

from ..api import MANIFEST_LIMIT, BadSetting, Entry, Flaw

_DECODER = json.JSONDecoder(strict=False)
_BLANKS = "".join(map(chr, range(1, 33)))
_KEYS = {key.lower(): key for key in ("ICD", "file_format_version", "library_path", "api_version")}
_LIBRARY = re.compile(r'("library_path"\s*:\s*)"((?:[^"\\\0]|\\.){1,4096})"', re.IGNORECASE)
_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*[^*]*\*+(?:[^/*][^*]*\*+)*/|\"|/\*")
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")
# Mending is for slips of the hand, and its patterns are not linear on any text.
_MENDABLE = 1 << 13
_LONGEST_PATH = 4096


@dataclass(frozen=True, slots=True)
class Document:
    path: str
    text: str
    value: dict[str, Any]
    """What it says, or what it was meant to say."""
    problem: str = ""
    certain: bool = True


def built_in(loader: ElfFile | None, ending: str) -> str | None:
    """The absolute path with this ending that the loader was built with. Conda's name their own prefix."""
    return next(all_built_in(loader, ending), None)


def all_built_in(library: ElfFile | None, ending: str) -> Iterator[str]:
    pattern = re.compile(rb"\0(/[^\0]{0,%d}?%s)/?(?=\0)" % (_LONGEST_PATH, re.escape(ending.encode())))
    for chunk in library.read_only_data(overlap=_LONGEST_PATH) if library else ():
        yield from (os.fsdecode(match[1]) for match in pattern.finditer(chunk))


def read(root: Root, path: str) -> Document:
    try:
        return parse(path, root.read_bytes(path, MANIFEST_LIMIT))
    except OSError as error:
        return Document(path, "", {}, f"cannot be read ({error.strerror})")


def parse(path: str, data: bytes) -> Document:
    text = os.fsdecode(data)
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return Document(path, text, _meant(data.decode("utf-16", "replace")), "is saved as UTF-16")
    body = os.fsdecode(data.removeprefix(b"\xef\xbb\xbf").partition(b"\0")[0]).lstrip(_BLANKS)
    try:
        value, _ = _DECODER.raw_decode(body)
    except (ValueError, RecursionError) as error:
        return Document(path, text, _meant(body), f"is not valid JSON ({error})" if body else "is empty")
    if not isinstance(value, dict):
        return Document(path, text, {}, "holds no JSON object")
    if data.startswith(b"\xef\xbb\xbf"):
        return Document(path, text, value, "starts with a byte-order mark, which older loaders refuse", False)
    section = field(value, "ICD")
    keys = [*value, *(section if isinstance(section, dict) else ())]
    if odd := next((key for key in keys if _KEYS.get(key.lower(), key) != key), None):
        return Document(
            path, text, value, f'writes "{odd}" in a letter case that older loaders refuse', False
        )
    return Document(path, text, value)


def field(value: object, name: str) -> Any:
    """Today's cJSON ignores the letter case of keys."""
    items = value.items() if isinstance(value, dict) else ()
    return next((found for key, found in items if key.lower() == name.lower()), None)


def entry_of(document: Document, section: object, problem: str, defaults: Mapping[str, Any]) -> Entry:
    """The entry for the object `section` of a manifest. `problem` is what its own loader objects to."""
    written = field(section, "library_path")
    if not isinstance(written, str) or not written or not _is_name(written):
        guess = _LIBRARY.search(document.text)
        written, problem = guess[2] if guess else None, problem or "names no library_path"
    library = os.path.join(os.path.dirname(document.path), written) if written and "/" in written else written
    content = document.text
    if library != written and library and written:
        # A relative path starts at the manifest, which a private folder holds only a copy of.
        content = _LIBRARY.sub(lambda match: match[1] + json.dumps(library), content, 1)
    flaw = None
    if text := document.problem or problem:
        body = field(document.value, "ICD") or ({} if defaults else None)
        repaired = None
        if library and isinstance(body, dict):
            repaired = renamed(json.dumps({"ICD": {**defaults, **body}}), library)
        flaw = Flaw(text, repaired, certain=document.certain or bool(problem))
    return Entry(library, content, Change("disable-manifest", document.path), document.path, flaw)


def renamed(text: str, library: str) -> str:
    value = parse("", os.fsencode(text)).value
    body = {key.lower(): item for key, item in (field(value, "ICD") or {}).items()}
    version = field(value, "file_format_version") or "1.0.0"
    return (
        json.dumps({"file_format_version": version, "ICD": {**body, "library_path": library}}, indent=4)
        + "\n"
    )


def listed_entries(
    env_entries: Iterable[str], variable: str, root: Root, cwd: str
) -> Iterator[str | BadSetting]:
    """The paths in a list variable that exist, and a complaint about each that does not."""
    entries = list(filter(None, env_entries))
    for entry in entries:
        if root.exists(path := os.path.join(cwd, entry)):
            yield path
        else:
            repair = (
                Change("remove-entry", variable, entry) if entries[1:] else Change("unset-variable", variable)
            )
            yield BadSetting(
                variable, f"names {entry}, which does not exist", repair, not entry.endswith(".json")
            )


def _is_name(text: str) -> bool:
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeError:
        return False


def _meant(text: str) -> dict[str, Any]:
    """The value without comments and final commas, if those were all that was wrong."""
    if len(text) > _MENDABLE:
        return {}
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or "", text)
    try:
        value, _ = _DECODER.raw_decode(text.lstrip(_BLANKS))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
