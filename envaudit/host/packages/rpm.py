"""rpm's database.

A system is managed by rpm if it has a database, whatever is on the `PATH`. The SQLite form (rpm 4.16 and
later) is read directly, so it needs no rpm here. The older forms are read by this machine's own rpm.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import quote

from ...errors import AuditError
from ...report.records import Package
from ..root import Root
from .listing import Wanted
from .metadata import PackageInfo
from .rpmheader import Header, HeaderError, package_info

# The last is where Debian's rpm puts the database of an install root.
_FOLDERS = ("/usr/lib/sysimage/rpm", "/var/lib/rpm", "/usr/share/rpm", "/root/.rpmdb")
_SQLITE = "rpmdb.sqlite"
# The main file of each older form, and the name of rpm's reader for it that writes nothing.
_OLDER = {"Packages.db": "ndb", "Packages": "bdb_ro"}
_FORMAT = r"[%{FILENAMES}\t%{=NAME}\t%{=EVR}\n]"
_SECONDS = 60
_MAGIC_SIZE = 8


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
        """Even a read-only connection makes files beside the database, unless that is called immutable."""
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
