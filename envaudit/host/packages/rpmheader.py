"""An rpm header: a count, a size, an index of tags and their data (rpm's docs/manual/format_header.md)."""

from __future__ import annotations

import os
import re
import struct
from functools import cached_property

from .metadata import Dependency, Digest, PackageInfo, Relation

# Tags, from rpm's include/rpm/rpmtag.h. A relation has three: names, flags and versions.
_NAME, _VERSION, _RELEASE, _EPOCH, _ARCH = 1000, 1001, 1002, 1003, 1022
_DIRINDEXES, _BASENAMES, _DIRNAMES = 1116, 1117, 1118
_DIGESTS, _LINKS, FILE_FLAGS, _ALGORITHM = 1035, 1036, 1037, 5011
_PROVIDES, _REQUIRES, _OBSOLETES = (1047, 1112, 1113), (1049, 1048, 1050), (1090, 1114, 1115)
_CONFLICTS, _RECOMMENDS, _SUGGESTS = (1054, 1053, 1055), (5046, 5048, 5047), (5049, 5051, 5050)
_SCRIPTS = (1023, 1024, 1151, 1152)
_NO_REPLACE, GHOST = 1 << 4, 1 << 6
_SENSES = {2: "<", 4: ">", 8: "="}
_ALGORITHMS = {1: "md5", 2: "sha1", 8: "sha256", 9: "sha384", 10: "sha512"}
_ENTRY = struct.Struct(">IIII")
_INTEGERS = {3: "H", 4: "I", 5: "Q"}


class HeaderError(ValueError):
    """The header is damaged."""


class Header:
    """A header as the database stores it, which is without the eight bytes of magic."""

    def __init__(self, blob: bytes) -> None:
        if not isinstance(blob, bytes) or len(blob) < 8:
            raise HeaderError("the header is cut short")
        count, size = struct.unpack_from(">II", blob)
        start = 8 + count * _ENTRY.size
        if start + size > len(blob):
            raise HeaderError("the header is cut short")
        self._data = blob[start : start + size]
        self._index = {tag: (offset, n, kind) for tag, kind, offset, n in _ENTRY.iter_unpack(blob[8:start])}

    @property
    def name(self) -> str:
        return self._string(_NAME)

    @property
    def evr(self) -> str:
        """`version-release`, after `epoch:` if it has one."""
        epoch = f"{self._number(_EPOCH, 0)}:" if _EPOCH in self._index else ""
        return f"{epoch}{self._string(_VERSION)}-{self._string(_RELEASE)}"

    def paths(self) -> list[str]:
        """Those of all the package's files."""
        return [self.folder_of(index) + name for index, name in enumerate(self.strings(_BASENAMES))]

    def folder_of(self, file_index: int) -> str:
        """The folder of the package's nth file, with a final slash."""
        index = self._number(_DIRINDEXES, file_index)
        if index >= len(self._folders):
            raise HeaderError("a file's folder is missing")
        return self._folders[index]

    @cached_property
    def _folders(self) -> list[str]:
        return self.strings(_DIRNAMES)

    def strings(self, tag: int) -> list[str]:
        """The values of a string or string-array tag. Empty if the header lacks it."""
        offset, count, _ = self._index.get(tag, (0, 0, 0))
        return [os.fsdecode(value) for value in self._data[offset:].split(b"\0", count)[:count]]

    def numbers(self, tag: int) -> tuple[int, ...]:
        """The values of an integer tag. Empty if the header lacks it."""
        offset, count, kind = self._index.get(tag, (0, 0, 4))
        try:
            return struct.unpack_from(f">{count}{_INTEGERS[kind]}", self._data, offset)
        except (KeyError, struct.error):
            raise HeaderError(f"tag {tag} is cut short") from None

    def _string(self, tag: int) -> str:
        if not (values := self.strings(tag)):
            raise HeaderError(f"tag {tag} is missing")
        return values[0]

    def _number(self, tag: int, index: int) -> int:
        offset, count, _ = self._index.get(tag, (0, 0, 0))
        if not isinstance(index, int) or not 0 <= index < count or offset + 4 * index + 4 > len(self._data):
            raise HeaderError(f"tag {tag} is cut short")
        return int.from_bytes(self._data[offset + 4 * index : offset + 4 * index + 4], "big")


def package_info(header: Header) -> PackageInfo:
    """Raises `HeaderError` if the header is damaged."""
    architecture = "".join(header.strings(_ARCH))
    strong = [_dependency(r, weak=False) for r in _relations(header, _REQUIRES)]
    weak = [_dependency(r, weak=True) for tags in (_RECOMMENDS, _SUGGESTS) for r in _relations(header, tags)]
    return PackageInfo(
        header.name,
        header.evr,
        "rpm",
        "" if architecture == "noarch" else architecture,
        provides=_relations(header, _PROVIDES),
        requires=tuple(filter(None, [*strong, *weak])),
        obsoletes=_relations(header, _OBSOLETES),
        breaks=_relations(header, _CONFLICTS),
        scripts="\n".join(text for tag in _SCRIPTS for text in header.strings(tag)),
        settings=_settings(header),
        listed=header.paths,
        shipped=lambda: _shipped(header),
    )


def _relations(header: Header, tags: tuple[int, int, int]) -> tuple[Relation, ...]:
    columns = header.strings(tags[0]), header.numbers(tags[1]), header.strings(tags[2])
    return tuple(
        Relation(name, "".join(sign for bit, sign in _SENSES.items() if flags & bit), version)
        for name, flags, version in zip(*columns, strict=False)
    )


def _dependency(relation: Relation, *, weak: bool) -> Dependency | None:
    """None for what only rpm itself or the loader supplies."""
    if relation.name.startswith(("rpmlib(", "rtld(", "config(")):
        return None
    if not relation.name.startswith("("):
        return Dependency((relation,), weak)
    # Of a boolean dependency only the names count, and one with a condition is as good as weak.
    wanted, *condition = re.split(" (?:if|unless) ", relation.name)
    names = (part.lstrip("(").partition(" ")[0] for part in re.split(" (?:or|and|with|without) ", wanted))
    balanced = (name[: len(name) - max(name.count(")") - name.count("("), 0)] for name in names)
    return Dependency(tuple(map(Relation, balanced)), weak or bool(condition))


def _settings(header: Header) -> dict[str, Digest | None]:
    if not (kept := [n for n, flags in enumerate(header.numbers(FILE_FLAGS)) if flags & _NO_REPLACE]):
        return {}
    algorithm = _digest_algorithm(header)
    files = dict(enumerate(zip(header.paths(), header.strings(_DIGESTS), strict=False)))
    chosen = (files[n] for n in kept if n in files)
    return {path: Digest(algorithm, digest) if algorithm and digest else None for path, digest in chosen}


def _shipped(header: Header) -> dict[str, Digest]:
    algorithm = _digest_algorithm(header)
    columns = header.paths(), header.numbers(FILE_FLAGS), header.strings(_DIGESTS), header.strings(_LINKS)
    return {
        path: Digest("link", link) if link else Digest(algorithm or "", digest)
        for path, flags, digest, link in zip(*columns, strict=False)
        if not flags & GHOST and (link or (digest and algorithm))
    }


def _digest_algorithm(header: Header) -> str | None:
    stated = header.numbers(_ALGORITHM)
    return _ALGORITHMS.get(stated[0]) if stated else "md5"
