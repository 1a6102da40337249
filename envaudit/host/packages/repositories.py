"""What the repositories offer, by the metadata on disk: apt's lists, and the caches of dnf 4 and dnf5.

Nothing is downloaded and nothing is written. Metadata that cannot be read offers nothing.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator

from ...inputs import Readable
from ...report.records import Package
from ...report.words import shell_word
from ..root import Root
from .dpkg import FOLDER, control_fields, package_info
from .metadata import PackageInfo

log = logging.getLogger(__name__)

_APT_LISTS = "/var/lib/apt/lists"
_APT_HELPER = "/usr/lib/apt/apt-helper"
_RPM_CACHES = ("/var/cache/libdnf5", "/var/cache/dnf", "/var/cache/rpm-ostree/repomd")
_BLOCK = 4 << 20
_RPM_NAME = re.compile(r"<name>([^<]+)</name>")
_RPM_VERSION = re.compile(r'<version epoch="(\d*)" ver="([^"]+)" rel="([^"]+)"')
_SONAME = re.compile(r"(.+?)\.so(?:\.([0-9][\w.]*))?")


def suppliers(root: Root, libraries: Collection[str]) -> dict[str, Package]:
    """For each SONAME that the metadata knows, a package that supplies its 64-bit build."""
    if not libraries:
        return {}
    return {**_rpm_suppliers(root, libraries), **_deb_suppliers(root, libraries)}


def supplier_query(root: Root, library: str) -> str:
    """The command that asks the root's repositories for a library. Empty for an unknown package manager."""
    if root.exists(f"{FOLDER}/status"):
        return f"apt-file search {shell_word('/' + library)}"
    if root.exists("/usr/bin/zypper"):
        return f"zypper search --provides {shell_word(library)}"
    if root.exists("/var/lib/pacman"):
        return f"pacman -F {shell_word(library)}"
    if any(map(root.exists, ("/usr/lib/sysimage/rpm", "/var/lib/rpm"))):
        return f"dnf provides {shell_word(library + '()(64bit)')}"
    return ""


def offered(root: Root, packages: Collection[Package]) -> set[Package]:
    """Those of the rpm and dpkg packages that a repository has in exactly that version."""
    rpms = _rpm_records(root, "<name>{}</name>", {p.name for p in packages if p.manager == "rpm"})
    debs = _debs_named(root, {p.name for p in packages if p.manager == "dpkg"})
    return {*(package for package, _ in rpms), *debs}.intersection(packages)


def dependents(root: Root, library: str, package: PackageInfo) -> set[str]:
    """The names of the packages that require this SONAME, or for dpkg the package that has it.

    Those that dpkg ties to one version of it are built with it, and are left out. So are those that would
    take any of several drivers or programs, and so link to none.
    """
    if package.manager == "rpm":
        wanted = re.compile(rf'<rpm:entry name="{re.escape(library)}["(]')
        records = _rpm_records(root, '<rpm:entry name="{}', [library])
        return {user.name for user, record in records if wanted.search(_element(record, "requires"))}
    if package.manager != "dpkg":
        return set()
    users = (
        package_info(control_fields(r))
        for r in _records(root, _apt_lists(root), b"\n\n", " {}", [package.name])
    )
    return {
        user.name
        for user in filter(None, users)
        for dependency in user.requires
        if not dependency.weak
        and (len(dependency.choices) == 1 or "lib" in package.name)
        and any(c.name == package.name and c.operator != "=" for c in dependency.choices)
    }


def _element(record: str, name: str) -> str:
    return record.partition(f"<rpm:{name}>")[2].partition(f"</rpm:{name}>")[0]


def _rpm_suppliers(root: Root, libraries: Collection[str]) -> dict[str, Package]:
    found: dict[str, Package] = {}
    entry = '<rpm:entry name="{}()(64bit)"'
    for package, record in _rpm_records(root, entry, libraries):
        provides = _element(record, "provides")
        for library in libraries:
            if entry.format(library) in provides:
                found.setdefault(library, package)
    return found


def _rpm_records(root: Root, template: str, names: Collection[str]) -> Iterator[tuple[Package, str]]:
    """The packages in primary.xml whose record has the template with one of the names, and each record."""
    import html  # Its table of entities is slow to load, and few scans come here.

    paths = [path for cache in _RPM_CACHES for path in root.glob(f"{cache}/*/repodata/*primary.xml*")]
    # The caches of an earlier release stay behind after an upgrade, so the newest speaks first.
    paths.sort(key=lambda path: -status.st_mtime if (status := root.stat(path)) else 0)
    for record in _records(root, paths, b"</package>", template, names):
        name, version = _RPM_NAME.search(record), _RPM_VERSION.search(record)
        if name and version and "<arch>src</arch>" not in record:
            epoch = "" if version[1] in ("", "0") else f"{version[1]}:"
            yield Package(html.unescape(name[1]), f"{epoch}{version[2]}-{version[3]}", "rpm"), record


def _deb_suppliers(root: Root, libraries: Collection[str]) -> dict[str, Package]:
    """apt's lists name no files, so packages go by their names, and by apt-file's index if it is there."""
    names = {library: _debian_names(library) for library in libraries}
    contents = root.glob(f"{_APT_LISTS}/*_Contents-*")
    for line in _records(root, contents, b"\n", "/{} ", libraries):
        path, _, owners = line.strip().rpartition(" ")
        folder, library = os.path.split(path.rstrip())
        if library in names and re.fullmatch(r"(usr/)?lib(/\w+-linux-\w+)?", folder):
            names[library].insert(0, owners.rpartition("/")[2])
    known = {package.name: package for package in _debs_named(root, {n for ns in names.values() for n in ns})}
    found = {}
    for library, candidates in names.items():
        if name := next(filter(known.__contains__, candidates), None):
            found[library] = known[name]
    return found


def _debian_names(library: str) -> list[str]:
    """What Debian Policy 8.1 calls the package of a SONAME, with and without the suffix for 64-bit time."""
    if not (match := _SONAME.fullmatch(library.lower().replace("_", "-"))):
        return []
    stem, soversion = match.groups()
    names = []
    if soversion:
        names.append(f"{stem}-{soversion}" if stem[-1].isdigit() else stem + soversion)
    # A release in the stem may stand for the whole version: libllvm14, libpython3.11.
    if re.search(r"[-.][0-9]+$", stem):
        names += [stem, re.sub(r"-(?=[0-9.]+$)", "", stem)]
    return [name + suffix for name in names for suffix in ("t64", "")]


def _apt_lists(root: Root) -> list[str]:
    return [path for path in root.glob(f"{_APT_LISTS}/*Packages*") if not path.endswith("diff_Index")]


def _debs_named(root: Root, names: Collection[str]) -> Iterator[Package]:
    for fields in map(control_fields, _records(root, _apt_lists(root), b"\n\n", "Package: {}\n", names)):
        if fields.get("package", "") in names and "version" in fields:
            yield Package(fields["package"], fields["version"], "dpkg")


def _records(
    root: Root, paths: Iterable[str], separator: bytes, template: str, names: Collection[str]
) -> Iterator[str]:
    """The records in which the template stands with one of the names in place of its `{}`.

    The metadata runs to hundreds of megabytes, so it is searched as bytes, and only these records are parsed.
    """
    if not names:
        return
    from ...compression import DAMAGE

    before, after = map(re.escape, template.split("{}"))
    pattern = re.compile(os.fsencode(f"{before}(?:{'|'.join(map(re.escape, names))}){after}"))
    for path in filter(root.is_file, paths):
        try:
            with _opened(root.host_path(path)) as stream:
                for block in _blocks(stream, separator):
                    for match in pattern.finditer(block):
                        start = max(block.rfind(separator, 0, match.start()), 0)
                        yield os.fsdecode(block[start : block.find(separator, match.end() - 1)])
        except (OSError, *DAMAGE) as error:
            log.debug("the repository metadata %s cannot be read: %s", path, error)


def _blocks(stream: Readable, separator: bytes) -> Iterator[bytes]:
    """The stream in pieces that end with the separator."""
    rest = b""
    while chunk := stream.read(_BLOCK):
        whole, _, rest = (rest + chunk).rpartition(separator)
        if len(rest) > 16 * _BLOCK:
            raise ValueError("a record has no end")
        yield whole + separator
    yield rest + separator


@contextlib.contextmanager
def _opened(host_path: str) -> Iterator[Readable]:
    from ...compression import decompressed, from_zchunk

    if host_path.endswith(".lz4"):
        # Python has no reader for the compression that apt prefers, but apt has.
        command = [_APT_HELPER, "cat-file", host_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env={}) as helper:
            assert helper.stdout
            yield helper.stdout
    else:
        with open(host_path, "rb") as file:
            yield from_zchunk(file) if host_path.endswith(".zck") else decompressed(file)
