"""The running kernel and its modules, as /proc, /sys and /lib/modules tell of them."""

from __future__ import annotations

import fnmatch
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable

import zstandard

from ..inputs import read_at_most
from ..lazy import dataclass
from .root import Root

MODULE_FOLDERS = ("/lib/modules", "/usr/lib/modules")
_MODULE_LIMIT = 192 << 20
_SIGNATURE_MARK = b"~Module signature appended~\n"
_SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_UNPACKERS: dict[str, Callable[[io.BytesIO], bytes]] = {
    ".xz": lambda packed: lzma.LZMADecompressor().decompress(packed.read(), _MODULE_LIMIT),
    ".gz": lambda packed: read_at_most(gzip.GzipFile(fileobj=packed), _MODULE_LIMIT),
    ".zst": lambda packed: read_at_most(zstandard.ZstdDecompressor().stream_reader(packed), _MODULE_LIMIT),
}


@dataclass(frozen=True, slots=True)
class ModuleInfo:
    version: str | None
    signed: bool


def release(root: Root) -> str | None:
    """What `uname -r` prints. None for a tree without /proc."""
    return (root.read_text("/proc/sys/kernel/osrelease", 256) or "").strip() or None


def loaded_modules(root: Root) -> frozenset[str]:
    listed = (line.partition(" ")[0] for line in (root.read_text("/proc/modules") or "").splitlines())
    return frozenset((*listed, *root.listdir("/sys/module")))


def module_files(root: Root, pattern: str) -> dict[str, list[str]]:
    """For each installed kernel, the files of the modules whose names match a shell pattern."""
    kernels = dict.fromkeys(name for folder in MODULE_FOLDERS for name in root.listdir(folder))
    return {name: modules_of(root, name, pattern) for name in kernels}


def modules_of(root: Root, kernel: str, pattern: str) -> list[str]:
    """The same for one kernel."""
    homes = [f"{folder}/{kernel}" for folder in MODULE_FOLDERS]
    home = next(filter(root.is_dir, homes), homes[0])
    index = root.read_text(f"{home}/modules.dep")
    if index is None:
        # Without depmod's index, look where packages and DKMS put the modules that they build.
        paths = _unindexed(root, home)
    else:
        # The index has thousands of lines, and few hold even the start of the name.
        start = re.split(r"[*?\[]", pattern)[0]
        paths = [line.partition(":")[0] for line in index.splitlines() if start in line]
    matches = (p for p in paths if fnmatch.fnmatchcase(os.path.basename(p).partition(".ko")[0], pattern))
    return list(filter(root.is_file, (os.path.join(home, path) for path in matches)))


def _unindexed(root: Root, folder: str) -> list[str]:
    places = ("extra", "updates", "weak-updates", "kernel/drivers/video")
    return [
        path
        for place in places
        for depth in ("", "*/")
        for path in root.glob(f"{folder}/{place}/{depth}*.ko*")
    ]


def module_info(root: Root, path: str) -> ModuleInfo | None:
    """What `modinfo` would say of a module, compressed or not. None if it cannot be read."""
    try:
        data = root.read_bytes(path, _MODULE_LIMIT)
        if unpack := _UNPACKERS.get(os.path.splitext(path)[1]):
            data = unpack(io.BytesIO(data))
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zstandard.ZstdError):
        return None
    version = re.search(rb"\0version=([!-~]{1,64})\0", data)
    return ModuleInfo(version[1].decode() if version else None, data.endswith(_SIGNATURE_MARK))


def enforces_signatures(root: Root) -> bool:
    """Whether the kernel loads signed modules only. Under Secure Boot, most distributions' kernels do."""
    lockdown = root.read_text("/sys/kernel/security/lockdown", 256)
    if (root.read_text("/sys/module/module/parameters/sig_enforce", 8) or "").startswith("Y"):
        return True
    if lockdown:
        return "[none]" not in lockdown
    # An EFI variable is four bytes of attributes and then its value.
    return (root.read_text(_SECURE_BOOT, 8) or "")[4:] == "\x01"
