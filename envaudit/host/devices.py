"""The GPUs on the PCI bus, as sysfs lists them."""

from __future__ import annotations

import os

from ..lazy import dataclass
from .root import Root

_BUS = "/sys/bus/pci/devices"
_DISPLAY_CLASS = 0x03
# AMD's Instinct cards are "processing accelerators". So are many NPUs, which are no GPUs.
_ACCELERATOR_CLASS = 0x12
_VENDORS = {0x1002: "amd", 0x10DE: "nvidia", 0x8086: "intel"}


@dataclass(frozen=True, slots=True)
class Gpu:
    address: str
    """Such as `0000:01:00.0`."""
    vendor: str
    """"amd", "nvidia", "intel", or another's PCI id in hexadecimal."""
    device_id: int
    driver: str | None
    """The kernel driver that is bound to it: "amdgpu", "nvidia", "nouveau", "vfio-pci"."""
    render_node: str | None = None
    """Such as `/dev/dri/renderD128`. A container may list a device and still lack its node."""


def gpus(root: Root) -> tuple[Gpu, ...]:
    """By address. For the architecture of an AMD GPU see `kfd.nodes`."""
    return tuple(filter(None, (_gpu(root, address) for address in sorted(root.listdir(_BUS)))))


def _gpu(root: Root, address: str) -> Gpu | None:
    folder = f"{_BUS}/{address}"
    kind = _number(root, f"{folder}/class") >> 16
    if kind not in (_DISPLAY_CLASS, _ACCELERATOR_CLASS):
        return None
    vendor_id = _number(root, f"{folder}/vendor")
    vendor = _VENDORS.get(vendor_id, f"{vendor_id:04x}")
    if kind == _ACCELERATOR_CLASS and vendor != "amd":
        return None
    driver = os.path.basename(root.readlink(f"{folder}/driver") or "") or None
    nodes = (
        f"/dev/dri/{name}" for name in sorted(root.listdir(f"{folder}/drm")) if name.startswith("renderD")
    )
    return Gpu(address, vendor, _number(root, f"{folder}/device"), driver, next(nodes, None))


def _number(root: Root, path: str) -> int:
    try:
        return int(root.read_text(path, 32) or "", 16)
    except ValueError:
        return 0
