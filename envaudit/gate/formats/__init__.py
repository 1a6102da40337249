"""Reading package files, with one module for each format."""

from __future__ import annotations

import lzma
import os
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator

import zstandard

from ...errors import AuditError
from ...host.packages.metadata import PackageInfo
from ..store import BadArchiveError, Member, SourcePackageError, Store
from . import deb, rpm, tree, wheel

_READERS = {rpm.MAGIC: rpm.read, deb.MAGIC: deb.read, wheel.MAGIC: wheel.read}
_SUFFIXES = (".rpm", ".deb", ".whl")
_TOP_FOLDERS = {"bin", "etc", "lib", "lib32", "lib64", "opt", "sbin", "usr"}
# RuntimeError is what zipfile raises for an encrypted member or an unknown compression.
_DAMAGE = (
    *(ValueError, EOFError, OverflowError, RuntimeError, struct.error),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError),
)


def package_files(names: Iterable[str]) -> Iterator[str]:
    """What the user named, with a folder of package files standing for the binary packages below it."""
    for name in names:
        found = []
        if os.path.isdir(name) and not any(os.path.isdir(f"{name}/{top}") for top in _TOP_FOLDERS):
            below = (os.path.join(folder, file) for folder, _, files in os.walk(name) for file in files)
            found = sorted(path for path in below if path.endswith(_SUFFIXES))
        yield from [path for path in found if not path.endswith("src.rpm")] or found or [name]


def unpack_all(names: Iterable[str], store: Store) -> tuple[dict[PackageInfo, list[Member]], list[str]]:
    """In an order of their own, and with a note for each source package, which is an error only alone."""
    packages, sources = [], []
    for _, name in sorted({os.path.realpath(name): name for name in package_files(names)}.items()):
        try:
            packages.append(unpack(name, store))
        except AuditError as error:
            if not isinstance(error.__cause__, SourcePackageError):
                raise
            sources.append((name, error))
    if sources and not packages:
        raise sources[0][1]
    # Where x86_64 and i686 share a path, rpm keeps the 64-bit file, which this order lays last.
    packages.sort(key=lambda package: (package[0].name, package[0].architecture))
    return dict(packages), [f"{name} is a source package, and is left out." for name, _ in sources]


def unpack(name: str, store: Store) -> tuple[PackageInfo, list[Member]]:
    """A package is known by its contents, whatever it is called."""
    try:
        mode = os.stat(name).st_mode
        if stat.S_ISDIR(mode):
            return tree.read(name, store)
        if not stat.S_ISREG(mode):
            raise BadArchiveError("not a regular file or a folder")
        with open(name, "rb") as file:
            start = file.read(8)
            file.seek(0)
            for magic, read in _READERS.items():
                if start.startswith(magic):
                    return read(file, store)
        raise BadArchiveError(_other_kind(start))
    except BadArchiveError as error:
        raise AuditError(f"{name}: {error}") from error
    except OSError as error:
        # The gzip and bzip2 readers raise it too, with no number.
        reason = error.strerror or f"it is damaged: {error}"
        other = f" ({error.filename})" if error.filename not in (None, name) else ""
        raise AuditError(f"{name}: {reason}{other}") from error
    except _DAMAGE as error:
        raise AuditError(f"{name}: it is damaged or cut short: {error}") from error


def _other_kind(start: bytes) -> str:
    if start.startswith(b"\x7fELF"):
        return "an ELF file, not a package; `envaudit scan` examines programs and libraries"
    return "not an .rpm, .deb or .whl file" if start else "the file is empty"
