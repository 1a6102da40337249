"""Python wheels (the "Binary distribution format" of the Python packaging specifications)."""

from __future__ import annotations

import re
import zipfile
from dataclasses import replace
from typing import IO

from ...host.packages import pip
from ...host.packages.metadata import PackageInfo
from ...inputs import read_at_most
from ..store import BadArchiveError, Member, Store
from .stream import LONGEST_READ

MAGIC = b"PK\x03\x04"
_CPYTHON_TAG = re.compile(r"(cp\d+)-cp\d+[a-su-z]*(t?)-")


def read(file: IO[bytes], store: Store) -> tuple[PackageInfo, list[Member]]:
    """The members' paths are those in the archive, for `destination` to place."""
    with zipfile.ZipFile(file) as archive:
        described = pip.package_info(_metadata(archive, "METADATA"))
        if described is None:
            raise BadArchiveError("a zip archive that is no wheel: it has no valid .dist-info/METADATA")
        tags = map(_CPYTHON_TAG.match, pip.wheel_tags(_metadata(archive, "WHEEL")))
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        store.expect(sum(entry.file_size for entry in entries))
        members = []
        for entry in entries:
            with archive.open(entry) as source:
                members.append(store.file(entry.filename, source, entry.file_size, entry.external_attr >> 16))
    return replace(described, tags=frozenset(tag[1] + tag[2] for tag in tags if tag)), members


def destination(path: str, prefix: str, site: str) -> str:
    """Where an installer puts a member."""
    if not (special := re.fullmatch(r"/[^/]+\.data/(\w+)(/.+)", path, re.DOTALL)):
        return site + path
    folders = {"scripts": f"{prefix}/bin", "data": prefix, "headers": f"{prefix}/include"}
    return folders.get(special[1], site) + special[2]


def _metadata(archive: zipfile.ZipFile, name: str) -> str:
    for member in archive.namelist():
        if re.fullmatch(rf"[^/]+\.dist-info/{name}", member):
            with archive.open(member) as source:
                return read_at_most(source, LONGEST_READ).decode(errors="replace")
    return ""
