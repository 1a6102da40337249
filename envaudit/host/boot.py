"""Which kernel the next boot starts, by the files of GRUB or systemd-boot."""

from __future__ import annotations

import contextlib
import fnmatch
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field

from ..lazy import dataclass
from . import kernel
from .ostree import image_tool
from .root import Root

_GRUB_FOLDERS = ("/boot/grub2", "/boot/grub")
_PARTITIONS = ("/efi", "/boot", "/boot/efi")
_LOADER_VARIABLE = "/sys/firmware/efi/efivars/Loader{}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
_IMAGE_NAMES = ("vmlinuz", "vmlinux", "Image")
_GRUB_COMMAND = re.compile(r"\s*(menuentry|submenu|linux(16|efi)?|blscfg|set default=\S*)(\s|$)")
_LIMIT = 1 << 20


@dataclass(frozen=True, slots=True)
class NextKernel:
    release: str
    chosen_by: str | None = None
    """The boot loader whose default it is. None if it is merely the newest kernel."""
    unread: str | None = None
    """The boot loader's file or folder that could not be read, where there are kernels to choose from."""


@dataclass(slots=True)
class _Entry:
    """A line of a boot menu."""

    id: str = ""
    title: str = ""
    image: str = ""
    version: str = ""
    sort_key: str = ""
    children: list[_Entry] = field(default_factory=list)


def next_kernel(root: Root) -> NextKernel | None:
    """None for a system that is booted from outside, or from a deployment that is not this root."""
    installed, running = _installed(root), kernel.release(root)
    by_loader = root.exists("/sys/firmware/efi") or "BOOT_IMAGE=" in (root.read_text("/proc/cmdline") or "")
    if not installed or image_tool(root) or not (running in installed or by_loader):
        return None
    # Arch installs several series side by side, and the newest of all need not be the one in use.
    series = [name for name in installed if installed[name] == installed.get(running or "")]
    newest = max(series or installed, key=lambda name: ("debug" not in name, version_key(name)))
    if len(installed) == 1:
        return NextKernel(newest)
    try:
        loader, entry = _default_entry(root)
    except OSError as error:
        return NextKernel(newest, unread=error.filename)
    release = _release_of(root, entry, installed) if entry else None
    return NextKernel(release, loader) if release else NextKernel(newest)


def version_key(text: str) -> list[tuple[int, str]]:
    """Sorts as rpm and the boot loaders do: by runs of digits and of letters, with digits the higher."""
    runs = re.findall(r"[0-9]+|[A-Za-z]+", text)
    return [(len(run.lstrip("0")), run.lstrip("0")) if run.isdigit() else (-1, run) for run in runs]


def package_base(root: Root, release: str) -> str:
    """The name that Arch gives a kernel's package and image, such as "linux-lts". Empty elsewhere."""
    return (root.read_text(f"/usr/lib/modules/{release}/pkgbase", 64) or "").strip()


def _installed(root: Root) -> dict[str, str]:
    """The `package_base` of each kernel that has an image. Headers and leftovers have only a folder."""
    found = {}
    for folder in kernel.MODULE_FOLDERS:
        for name in root.listdir(folder):
            images = (f"{folder}/{name}/vmlinuz", *(f"/boot/{image}-{name}" for image in _IMAGE_NAMES))
            if any(map(root.exists, images)):
                found[name] = package_base(root, name)
    # Arch's kernel-modules-hook keeps the running kernel's folder after an upgrade, but not its boot image.
    latest = {found[name]: name for name in sorted(found, key=version_key)}
    return {name: base for name, base in found.items() if not base or latest[base] == name}


def _release_of(root: Root, entry: _Entry, installed: Mapping[str, str]) -> str | None:
    image = os.path.basename(root.realpath(f"/boot/{os.path.basename(entry.image)}")) if entry.image else ""
    words = (image, entry.version, *entry.image.split("/"), os.path.splitext(entry.id)[0])
    names = {base: name for name, base in installed.items() if base} | {name: name for name in installed}
    matches = (names[name] for word in words for name in names if f"-{word}".endswith(f"-{name}"))
    return next(matches, None)


def _default_entry(root: Root) -> tuple[str, _Entry | None]:
    """Raises `OSError`, with the root's own name of the file, for one that cannot be read or parsed."""
    if not _loader_variable(root, "Info").startswith("systemd-boot"):
        for folder in _GRUB_FOLDERS:
            if (config := _read(root, f"{folder}/grub.cfg")) is not None:
                return "GRUB", _grub_default(root, folder, config)
    return "systemd-boot", _systemd_boot_default(root)


def _read(root: Root, path: str) -> str | None:
    """None only if there is no such file."""
    try:
        return os.fsdecode(root.read_bytes(path, _LIMIT))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error


def _grub_default(root: Root, folder: str, config: str) -> _Entry | None:
    menu, default = _grub_menu(root, config)
    if not menu:
        raise OSError(0, "it has no menu", f"{folder}/grub.cfg")
    saved = dict(re.findall(r"(?m)^(\w+)=(.*)", _read(root, f"{folder}/grubenv") or ""))
    if variable := re.fullmatch(r"\$\{?(\w+)\}?", default):
        default = saved.get(variable[1], "")
    entry = _Entry(children=menu)
    for part in (saved.get("next_entry") or default).split(">"):
        named = (each for n, each in enumerate(entry.children) if part in (str(n), each.id, each.title))
        if not part or (found := next(named, None)) is None:
            entry = menu[0]
            break
        entry = found
    while entry.children:
        entry = entry.children[0]
    return entry


def _grub_menu(root: Root, config: str) -> tuple[list[_Entry], str]:
    """The menu and the default of a file that grub-mkconfig wrote, which has one command on each line."""
    blocks, default = [_Entry()], ""
    for line in config.splitlines():
        command, *rest = _grub_words(line) or [""]
        if line.strip() == "}" and len(blocks) > 1:
            blocks.pop()
        elif command in ("menuentry", "submenu") and rest:
            ids = (b for a, b in itertools.pairwise(rest) if a in ("--id", "$menuentry_id_option"))
            blocks[-1].children.append(entry := _Entry(next(ids, ""), rest[0]))
            blocks.append(entry)
        elif line.rstrip().endswith("{") and not line.lstrip().startswith("#"):
            blocks.append(_Entry())
        elif command == "blscfg":
            entries = sorted(_boot_entries(root, "/boot"), key=lambda e: version_key(e.id), reverse=True)
            blocks[-1].children += entries
        elif command.startswith("linux") and rest:
            blocks[-1].image = rest[0]
        # Fedora's greenboot script sets the default too, but only after failed boots.
        elif command == "set" and len(blocks) == 1 and (not default or "next_entry" in default):
            default = rest[0].removeprefix("default=")
    return blocks[0].children, default


def _grub_words(line: str) -> list[str]:
    with contextlib.suppress(ValueError):
        return shlex.split(line[:4096]) if _GRUB_COMMAND.match(line) else []
    return []


def _boot_entries(root: Root, partition: str) -> Iterator[_Entry]:
    """The entries of the Boot Loader Specification, with their ids as GRUB names them."""
    folder = f"{partition}/loader/entries"
    if root.is_dir(folder) and not os.access(root.host_path(folder), os.R_OK | os.X_OK):
        raise OSError(0, "it cannot be listed", folder)
    for path in root.glob(f"{folder}/*.conf"):
        keys = _keys(_read(root, path))
        title, image, version, order = (
            keys.get(key, "") for key in ("title", "linux", "version", "sort-key")
        )
        yield _Entry(os.path.basename(path).removesuffix(".conf"), title, image, version, order)


def _keys(text: str | None) -> dict[str, str]:
    return {key: value.strip() for key, value in re.findall(r"(?m)^[ \t]*([\w-]+)[ \t]+(.*)", text or "")}


def _systemd_boot_default(root: Root) -> _Entry | None:
    entries, pattern = list[_Entry](), ""
    for partition in _PARTITIONS:
        pattern = pattern or _keys(_read(root, f"{partition}/loader/loader.conf")).get("default", "")
        images = [_Entry(os.path.basename(path)) for path in root.glob(f"{partition}/EFI/Linux/*.efi")]
        for entry in _boot_entries(root, partition):
            entry.id += ".conf"
            entries.append(entry)
        entries += images
    menu = _in_menu_order(entries)
    for wanted in (_loader_variable(root, "EntryOneShot"), _loader_variable(root, "EntryDefault"), pattern):
        name = (_loader_variable(root, "EntryLastBooted") if wanted == "@saved" else wanted).lower()
        for entry in menu:
            if any(fnmatch.fnmatchcase(entry.id.lower(), name + end) for end in ("", ".conf")):
                return entry
    return next(iter(menu), None)


def _in_menu_order(entries: Sequence[_Entry]) -> list[_Entry]:
    """Those with a sort key first, by that key and then the newest first; the others by their ids."""
    newest_first = sorted(
        entries, key=lambda e: (version_key(e.version if e.sort_key else ""), version_key(e.id)), reverse=True
    )
    return sorted(newest_first, key=lambda entry: (not entry.sort_key, entry.sort_key))


def _loader_variable(root: Root, name: str) -> str:
    try:
        # Four bytes of attributes come before the text.
        data = root.read_bytes(_LOADER_VARIABLE.format(name), 1024)[4:]
    except OSError:
        return ""
    return data.decode("utf-16-le", errors="replace").rstrip("\0")
