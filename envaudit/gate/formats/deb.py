"""Debian packages: an ar archive of two tar archives (deb(5)), and their control fields (deb-control(5))."""

from __future__ import annotations

import os
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, cast

from ...host.packages import dpkg
from ...host.packages.metadata import PackageInfo
from ...inputs import read_at_most
from ..store import BadArchiveError, Member, Store, clean_path
from .stream import LONGEST_READ, Stream

MAGIC = b"!<arch>\n"


def read(file: IO[bytes], store: Store) -> tuple[PackageInfo, list[Member]]:
    control: dict[str, str] = {}
    for name, size in _parts(file):
        if name.startswith(b"control.tar"):
            control = {m.path: _text(m) for m in _members(Stream(file, size, store.limit), store)}
        elif name.startswith(b"data.tar"):
            described = dpkg.package_info(dpkg.control_fields(control.get("/control", "")))
            if described is None:
                raise BadArchiveError("it has no control file that names the package and its version")
            members = list(_members(Stream(file, size, store.limit), store))
            # A line with a flag, such as remove-on-upgrade, names a file that is on its way out.
            conffiles = control.get("/conffiles", "").splitlines()
            settings = dict.fromkeys(line for line in conffiles if line.startswith("/"))
            scripts = [control.get("/preinst", ""), control.get("/postinst", "")]
            scripts += [line for line in conffiles if line not in settings]
            return replace(described, scripts="\n".join(scripts), settings=settings), members
    raise BadArchiveError("it is cut short, or an ar archive that is no Debian package")


def _parts(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """The name and size of each part, with the file at its start."""
    at, end = len(MAGIC), os.fstat(file.fileno()).st_size
    while at + 60 <= end:
        file.seek(at)
        header = file.read(60)
        if not header[48:58].strip().isdigit() or at + 60 + (size := int(header[48:58])) > end:
            return
        yield header[:16], size
        at += 60 + size + size % 2


def _members(stream: Stream, store: Store) -> Iterator[Member]:
    files: dict[str, Member] = {}
    with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r:") as archive:
        while entry := archive.next():
            if entry.issym():
                yield store.link(entry.name, entry.linkname)
            elif entry.islnk():
                if (original := files.get(clean_path(entry.linkname))) is None:
                    raise BadArchiveError(f"{entry.name} is a hard link to a file that is not in the package")
                yield store.alias(entry.name, original)
            elif entry.isreg():
                if entry.issparse() or entry.size < 0:
                    raise BadArchiveError(f"{entry.name} is stored in a form that dpkg does not read")
                member = store.file(entry.name, stream, entry.size, entry.mode)
                files[member.path] = member
                yield member
    stream.finish()


def _text(member: Member) -> str:
    if member.content is None:
        return ""
    with open(member.content, "rb") as file:
        return os.fsdecode(read_at_most(file, LONGEST_READ))
