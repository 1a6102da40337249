"""Where libglvnd finds its vendors (src/EGL/libeglvendor.c), and where Mesa finds its software renderer."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from envaudit import Reader, Scenario, Target
from envaudit.toolkit import ElfFile, numbers

from ..icd.api import Api, BadSetting, Discovery, Entry
from ..icd.facts import Facts, gather_api
from ..icd.facts.manifests import (
    Document,
    all_built_in,
    built_in,
    entry_of,
    field,
    listed_entries,
    read,
    renamed,
)
from ..icd.facts.vendors import Vendor

FILES, FOLDERS = "__EGL_VENDOR_LIBRARY_FILENAMES", "__EGL_VENDOR_LIBRARY_DIRS"
_DEFAULT = "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d"
DRIVERS_PATH = "LIBGL_DRIVERS_PATH"
# Drivers hold their release in GL_VERSION. From 23 on the vendor holds it too, to compare the two.
_OWN_RELEASE = re.compile(rb"(?:Mesa |\0)([12]\d\.\d\.\d+)(?![\d.])")
_RELEASE = re.compile(r"\d+\.\d+\.\d+")
# Since this release the files in dri/ are links to a stub, which only the X server can use.
_STUB, _FIRST_WITH_STUB = "libdril_dri.so", "24.2"
_CHANGELOG_START = 4096


@dataclass(frozen=True, eq=False)
class EglFacts(Facts):
    renderers: Mapping[Vendor, str | None]
    """The path of each vendor's software renderer, if that is installed."""


def gather(reader: Reader, target: Target) -> EglFacts | None:
    if not (facts := gather_api(reader, API, target)):
        return None
    renderers = {vendor: _software_renderer(reader, target.scenario, vendor) for vendor in facts.stack.usable}
    return EglFacts(**vars(facts), renderers=renderers)


def discover(loader: ElfFile | None, scenario: Scenario) -> Discovery:
    if loader and loader.defines("eglGetDisplay") and not loader.contains(FILES.encode()):
        # A driver's own libEGL, from before libglvnd or from an embedded board.
        return Discovery()
    root, env = scenario.root, scenario.env
    # Either variable replaces the search even when it is empty.
    variable = next((name for name in (FILES, FOLDERS) if name in env), None)
    if variable:
        found = list(listed_entries(env.entries(variable), variable, root, scenario.cwd))
    else:
        found = list((built_in(loader, "glvnd/egl_vendor.d") or _DEFAULT).split(":"))
    paths = [place for place in found if isinstance(place, str)]
    if variable != FILES:
        names = ((folder, sorted(root.listdir(folder), key=os.fsencode)) for folder in paths)
        paths = [
            os.path.join(folder, name) for folder, some in names for name in some if name.endswith(".json")
        ]
    return Discovery(
        tuple(entry(read(root, path)) for path in paths if not root.is_dir(path)),
        bad_settings=tuple(place for place in found if isinstance(place, BadSetting)),
    )


def entry(document: Document) -> Entry:
    version = field(document.value, "file_format_version")
    readable = isinstance(version, str) and re.match(r"\s*0*1(\.0+(\D|$)|$)", version)
    problem = "" if readable else "has no file_format_version of the form 1.0.x"
    return entry_of(document, field(document.value, "ICD"), problem, {})


def _software_renderer(reader: Reader, scenario: Scenario, vendor: Vendor) -> str | None:
    """Where Mesa looks for it. From 24.2 on it is part of a library that the vendor links."""
    usual = all_built_in(reader.linker.readable(vendor.path or ""), "/dri")
    folders = [*scenario.env.entries(DRIVERS_PATH), *":".join(usual).split(":")]
    paths = [os.path.join(scenario.cwd, folder, "swrast_dri.so") for folder in folders if folder]
    linked = [path for path in vendor.loads if os.path.basename(path).startswith("libgallium")]
    return next(filter(reader.root.is_file, linked + paths), None)


def mixed_releases(reader: Reader, vendor: Vendor, renderer: str | None) -> tuple[str, str] | None:
    """The Mesa releases of a vendor and of its DRI drivers, if they are known to differ.

    The drivers are large, so this is read only for a vendor that has failed.
    """
    # A vendor that links its drivers names their exact release.
    if not (vendor.path and renderer) or renderer in vendor.loads:
        return None
    drivers = reader.root.realpath(renderer)
    ours, theirs = _release(reader, vendor.path, "libegl-mesa0"), _release(reader, drivers, "libgl1-mesa-dri")
    if os.path.basename(drivers) == _STUB:
        known = theirs and numbers(theirs) >= numbers(_FIRST_WITH_STUB)
        return (
            ours or f"before {_FIRST_WITH_STUB}",
            theirs if theirs and known else f"{_FIRST_WITH_STUB} or later",
        )
    return (ours, theirs) if ours and theirs and ours != theirs else None


def _release(reader: Reader, path: str, debian_package: str) -> str | None:
    """The Mesa release of a file: by its own text, by its package, or by the unpacked package around it."""
    elf = reader.linker.readable(path)
    for chunk in elf.read_only_data(overlap=32) if elf else ():
        if own := _OWN_RELEASE.search(chunk):
            return own[1].decode()
    if package := reader.owners.of([path])[path]:
        text = package.version
    else:
        changelog = f"{path.rpartition('/usr/')[0]}/usr/share/doc/{debian_package}/changelog.Debian.gz"
        text = _first_line(reader, changelog) if "/usr/lib/" in path else ""
    return found[0] if (found := _RELEASE.search(text)) else None


def _first_line(reader: Reader, path: str) -> str:
    """Of a gzip file. Empty if it cannot be read."""
    try:
        start = zlib.decompressobj(wbits=31).decompress(reader.root.read_bytes(path, _CHANGELOG_START))
    except (OSError, zlib.error):
        return ""
    return os.fsdecode(start.partition(b"\n")[0])


API = Api(
    name="egl",
    title="EGL",
    noun="vendor",
    soname="libEGL.so.1",
    entry_point="__egl_Main",
    discover=discover,
    renamed=renamed,
    folder_variable=FILES,
    as_list=True,
    selectors=(FILES, FOLDERS),
)
