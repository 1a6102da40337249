"""AMD's compute devices, as the kernel's KFD topology lists them (ROCR-Runtime, libhsakmt/src/topology.c)."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import field, replace

from ..lazy import dataclass
from .root import Root

_TOPOLOGIES = ("/sys/devices/virtual/kfd/kfd/topology/nodes", "/sys/class/kfd/kfd/topology/nodes")
_PROPERTY = re.compile(r"^(\w+)[ \t]+([0-9]{1,20})\s*$", re.MULTILINE)
# Older kernels give no gfx_target_version, but they name these chips (LLVM's AMDGPUUsage, "Processors").
_BY_NAME = dict.fromkeys(("fiji", "polaris10", "polaris11", "polaris12", "vegam"), "gfx803") | {
    "kaveri": "gfx700",
    "hawaii": "gfx701",
    "carrizo": "gfx801",
    "tonga": "gfx802",
    "vega10": "gfx900",
    "raven": "gfx902",
    "vega12": "gfx904",
    "vega20": "gfx906",
    "arcturus": "gfx908",
    "aldebaran": "gfx90a",
}


@dataclass(frozen=True, slots=True)
class Node:
    number: int
    """Its name in /sys. CPUs take numbers too."""
    gfx: str | None
    """Such as "gfx90a". None if the kernel does not say."""
    render_node: str | None
    path: str
    """Its `properties` file."""
    properties: Mapping[str, int] = field(default_factory=dict, compare=False)
    unreadable_before: int = 0
    """How many nodes with lower numbers a control group hides."""


def nodes(root: Root) -> tuple[Node, ...]:
    """The GPU nodes, in order. One that a control group hides cannot be read, and is left out."""
    folder = next(filter(root.is_dir, _TOPOLOGIES), _TOPOLOGIES[0])
    numbers = sorted(int(name) for name in root.listdir(folder) if name.isdecimal())
    found, unreadable = [], 0
    for number in numbers:
        text = root.read_text(f"{folder}/{number}/properties", 1 << 16)
        if not text:
            unreadable += 1
        elif node := _node(root, f"{folder}/{number}", number, text):
            found.append(replace(node, unreadable_before=unreadable))
    return tuple(found)


def gfx_name(target_version: int) -> str:
    """90010 is gfx90a: the minor number and the stepping are written as hexadecimal digits."""
    return f"gfx{target_version // 10000}{target_version // 100 % 100:x}{target_version % 100:x}"


def _node(root: Root, folder: str, number: int, text: str) -> Node | None:
    path = f"{folder}/properties"
    properties = {name: int(value) for name, value in _PROPERTY.findall(text)}
    version, minor = properties.get("gfx_target_version"), properties.get("drm_render_minor")
    if not properties.get("simd_count", version):
        return None
    gfx = gfx_name(version) if version else _BY_NAME.get((root.read_text(f"{folder}/name", 64) or "").strip())
    return Node(number, gfx, f"/dev/dri/renderD{minor}" if minor else None, path, properties)
