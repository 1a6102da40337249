"""rpm's database, and the headers that it shares with package files.

A system is managed by rpm if it has a database, whatever is on the `PATH`. The SQLite form (rpm 4.16 and
later) is read directly, so it needs no rpm here. The older forms are read by this machine's own rpm.
"""

from __future__ import annotations

import os
import re
import shutil
import sqlite3
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from urllib.parse import quote

from ...errors import AuditError
from ...report.records import Package
from ..root import Root
from .metadata import Dependency, Digest, PackageInfo, Relation, Wanted

# The last is where Debian's rpm puts the database of an install root.
_FOLDERS = ("/usr/lib/sysimage/rpm", "/var/lib/rpm", "/usr/share/rpm", "/root/.rpmdb")
_SQLITE = "rpmdb.sqlite"
# The main file of each older form, and the name of rpm's reader for it that writes nothing.
_OLDER = {"Packages.db": "ndb", "Packages": "bdb_ro"}
_FORMAT = r"[%{FILENAMES}\t%{=NAME}\t%{=EVR}\n]"
_SECONDS = 60
_MAGIC_SIZE = 8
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


class Rpm:
    def __init__(self, root: Root) -> None:
        self._root = root

    def owners(self, wanted: Wanted) -> dict[str, Package]:
        if (database := self._database()) is None:
            return {}
        read = self._from_sqlite if database.endswith(_SQLITE) else self._from_rpm
        try:
            return {path: owner for listed, owner in read(database, wanted) if (path := wanted.match(listed))}
        except (OSError, sqlite3.Error, subprocess.SubprocessError):
            return {}

    def installed(self) -> Iterator[PackageInfo]:
        for header in self._headers():
            with suppress(HeaderError):
                yield package_info(header)

    def _headers(self) -> list[Header]:
        """Those of all installed packages; none without a database. Raises `AuditError` for a bad one."""
        if (database := self._database()) is None:
            return []
        try:
            if not database.endswith(_SQLITE):
                return list(self._exported(database))
            with self._connect(database) as connection:
                return [Header(blob) for (blob,) in connection.execute("SELECT blob FROM Packages")]
        except (OSError, HeaderError, sqlite3.Error, subprocess.SubprocessError) as error:
            raise AuditError(f"cannot read rpm's database {database}: {error}") from error

    def _exported(self, database: str) -> Iterator[Header]:
        backend = f"_db_backend {_OLDER[os.path.basename(database)]}"
        with self._copy(database) as copy:
            command = ["rpmdb", "--dbpath", copy, "--define", backend, "--exportdb"]
            env = {"PATH": "/usr/bin:/bin"}
            data = subprocess.run(command, capture_output=True, env=env, timeout=_SECONDS, check=True).stdout
        at = 0
        while at < len(data):
            start = at + _MAGIC_SIZE
            count = int.from_bytes(data[start : start + 4], "big")
            size = int.from_bytes(data[start + 4 : start + 8], "big")
            at = start + 8 + 16 * count + size
            yield Header(data[start:at])

    def _database(self) -> str | None:
        paths = (f"{folder}/{name}" for name in (_SQLITE, *_OLDER) for folder in _FOLDERS)
        return next(filter(self._root.is_file, paths), None)

    def _from_sqlite(self, database: str, wanted: Wanted) -> Iterator[tuple[str, Package]]:
        with self._connect(database) as connection:
            places: dict[int, list[tuple[str, int]]] = {}
            for name in sorted(wanted.names):
                query = "SELECT hnum, idx FROM Basenames WHERE key = CAST(? AS TEXT)"
                for number, index in connection.execute(query, (os.fsencode(name),)):
                    places.setdefault(number, []).append((name, index))
            for number, files in places.items():
                for (blob,) in connection.execute("SELECT blob FROM Packages WHERE hnum = ?", (number,)):
                    try:
                        header = Header(blob)
                        package = Package(header.name, header.evr, "rpm")
                        yield from ((header.folder_of(index) + name, package) for name, index in files)
                    except HeaderError:
                        continue

    @contextmanager
    def _connect(self, database: str) -> Iterator[sqlite3.Connection]:
        """Open the database. Unless it is called immutable, even a reader makes files beside it."""
        database = self._root.realpath(database)
        log = self._root.stat(f"{database}-wal")
        with ExitStack() as stack:
            path, mode = self._root.host_path(database), "immutable=1"
            if log and log.st_size:
                mode = "mode=ro"
                if not self._root.live:
                    path = f"{stack.enter_context(self._copy(database, f'{database}-wal'))}/{_SQLITE}"
            uri = f"file:{quote(os.fsencode(path))}?{mode}"
            yield stack.enter_context(closing(sqlite3.connect(uri, uri=True, timeout=1)))

    def _from_rpm(self, database: str, wanted: Wanted) -> Iterator[tuple[str, Package]]:
        if (rpm := shutil.which("rpm", path="/usr/bin:/bin")) is None:
            return
        folder, name = os.path.split(database)
        if self._root.live:
            lines = _query(rpm, "--dbpath", folder, "--file", *sorted(wanted.paths))
        else:
            # rpm locks and reindexes what it opens, and `--file` would resolve links on this machine.
            with self._copy(database) as copy:
                lines = _query(rpm, "--dbpath", copy, "--define", f"_db_backend {_OLDER[name]}", "--all")
        rows = (line.rsplit("\t", 2) for line in lines)
        yield from ((row[0], Package(row[1], row[2], "rpm")) for row in rows if len(row) == 3)

    @contextmanager
    def _copy(self, *files: str) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="envaudit-rpm-") as folder:
            for file in filter(self._root.is_file, files):
                shutil.copyfile(self._root.host_path(file), os.path.join(folder, os.path.basename(file)))
            yield folder


def _query(rpm: str, *arguments: str) -> list[str]:
    # The status counts the files that nothing owns, so it tells nothing.
    done = subprocess.run(
        [rpm, "--query", "--nodigest", "--nosignature", "--queryformat", _FORMAT, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={"LC_ALL": "C"},
        timeout=_SECONDS,
        check=False,
    )
    return os.fsdecode(done.stdout).split("\n")


class HeaderError(ValueError):
    """The header is damaged."""


class Header:
    """A count, a size, an index of tags and their data (rpm's docs/manual/format_header.md).

    It is taken as the database stores it, which is without the eight bytes of magic.
    """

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
