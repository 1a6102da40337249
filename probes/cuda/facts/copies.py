"""What else on a machine holds the driver's version, and has to follow it through an update."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from envaudit import Package, Reader
from envaudit.toolkit import Root, User, dataclass

from . import cdi, libraries
from .machine import Machine
from .releases import DRIVER_FILE, DRIVER_VERSION

# A desktop may have the driver without CUDA, and a server without graphics.
_GRAPHICS = "libGLX_nvidia.so.0"
_NAMES = ("libnvidia-ml.so.1", _GRAPHICS, "libEGL_nvidia.so.0", libraries.DRIVER)
_FABRIC_MANAGER = "/usr/bin/nv-fabricmanager"
_SWITCHES = "/proc/driver/nvidia-nvswitch/devices"
# From Blackwell on, the NVSwitches are not on the PCI bus.
_HIDES_SWITCHES = range(100, 110)
_EXTENSIONS = ("org.freedesktop.Platform.GL", "org.freedesktop.Platform.GL32")


@dataclass(frozen=True, slots=True)
class Library:
    name: str
    path: str
    version: str
    bits: int


@dataclass(frozen=True, slots=True)
class FabricManager:
    path: str
    package: Package | None
    version: str | None
    needed: bool
    """False only where the machine is known to have no NVSwitch."""


@dataclass(frozen=True, slots=True)
class Extension:
    """Flatpak's extension for a release of the driver."""

    name: str
    installed: bool
    others: tuple[str, ...]
    """The folders of those for other releases."""
    per_user: bool


@dataclass(frozen=True, slots=True)
class Copies:
    specifications: tuple[cdi.Specification, ...] = ()
    extensions: tuple[Extension, ...] = ()
    narrow: tuple[tuple[Library, Package | None], ...] = ()
    """The 32-bit libraries, each with its package if it is of another release."""


def system_libraries(root: Root) -> list[Library]:
    """The driver's libraries in the system's own folders, whatever a process's variables lead to."""
    folders = libraries.below(root, [""], [*libraries.table()["drivers"]["defaults"], "/usr/lib32"])
    found = {}
    for name, folder in ((name, folder) for name in _NAMES for folder in folders):
        path = root.realpath(f"{folder}/{name}")
        if (version := DRIVER_FILE.search(path)) and (start := root.read_text(path, 5)):
            found[path] = Library(name, path, version[1], 32 if start.endswith("\1") else 64)
    return list(found.values())


def installed_version(found: list[Library]) -> str | None:
    return next((library.version for library in found if library.bits == 64), None)


def copies(reader: Reader, user: User, found: list[Library]) -> Copies:
    root, version = reader.root, installed_version(found)
    narrow = [library for library in found if library.bits == 32 and version]
    stale = [library.path for library in narrow if library.version != version]
    owners = reader.owners.of(stale) if stale else {}
    has_graphics = any(library.name == _GRAPHICS for library in found)
    data = (reader.env.get("XDG_DATA_HOME") if root.live else None) or f"{user.home}/.local/share"
    return Copies(
        tuple(cdi.specifications(root)),
        tuple(_extensions(root, f"{data}/flatpak", version, has_graphics=has_graphics)) if version else (),
        tuple((library, owners.get(library.path)) for library in narrow),
    )


def fabric_manager(reader: Reader, machine: Machine) -> FabricManager | None:
    root = reader.root
    if not root.is_file(_FABRIC_MANAGER):
        return None
    package = reader.owners.of([_FABRIC_MANAGER])[_FABRIC_MANAGER]
    version = re.search(DRIVER_VERSION, package.version if package else "")
    has_none = root.is_dir(_SWITCHES) and not root.listdir(_SWITCHES)
    needed = not has_none or any(gpu.sm in _HIDES_SWITCHES for gpu in machine.gpus)
    return FabricManager(_FABRIC_MANAGER, package, version[0] if version else None, needed)


def _extensions(root: Root, users_own: str, version: str, *, has_graphics: bool) -> Iterator[Extension]:
    """Flatpak mounts the extension that is named after the loaded module, from any of its installations."""
    homes = ["/var/lib/flatpak", users_own]
    for config in root.glob("/etc/flatpak/installations.d/*.conf"):
        homes += re.findall(r"(?m)^Path *= *(/.*\S)", root.read_text(config) or "")
    folders = [f"{home}/{kind}" for home in homes for kind in ("runtime", "extension")]
    present = {name: f"{folder}/{name}" for folder in reversed(folders) for name in root.listdir(folder)}
    for base in _EXTENSIONS:
        name = f"{base}.nvidia-{version.replace('.', '-')}"
        others = sorted(present[n] for n in present if n.startswith(f"{base}.nvidia-") and n != name)
        # Mesa's extension shows that some application draws, even if the driver came after it.
        mesa = present.get(f"{base}.default") if has_graphics else None
        installed = name in present or f"{base}.host" in present
        if like := next(iter(others), mesa or present.get(name)):
            yield Extension(name, installed, tuple(others), os.path.dirname(like).startswith(users_own))
