"""Facts about the kernel's half of the stack: GPUs, the amdgpu driver and its device nodes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from envaudit.host import devices, kernel, kfd
from envaudit.host.access import may_open
from envaudit.host.isolation import in_container, on_wsl
from envaudit.host.root import Root
from envaudit.host.user import User

KFD = "/dev/kfd"
_PASSTHROUGH_DRIVERS = ("vfio-pci", "pci-stub", "pciback")
_FORBIDS = re.compile(r"^\s*(blacklist\s+amdgpu|install\s+amdgpu\s+\S*/(false|true))\s*$", re.MULTILINE)
_BOOT_OPTION = re.compile(r"nomodeset|amdgpu\.modeset=0|\S*blacklist=(\S+,)?amdgpu(,\S+)?")


@dataclass(frozen=True, slots=True)
class DeviceNode:
    path: str
    exists: bool
    usable: bool
    group: str | None = None
    """The group whose members may use it."""


@dataclass(frozen=True, slots=True)
class Machine:
    cards: tuple[devices.Gpu, ...] = ()
    """AMD's GPUs on the bus, without those that are set aside for virtual machines."""
    nodes: tuple[kfd.Node, ...] = ()
    device_nodes: tuple[DeviceNode, ...] = ()
    """`/dev/kfd`, then each GPU's render node. Empty for a tree that has no /dev."""
    container: bool = False
    wsl: bool = False
    has_nvidia: bool = False
    retry_allowed: bool = False
    """amdgpu.noretry=0, with which xnack may be on without being asked for."""

    @property
    def given(self) -> tuple[kfd.Node, ...]:
        """The GPUs whose device nodes are there."""
        absent = {node.path for node in self.device_nodes if not node.exists}
        return () if KFD in absent else tuple(node for node in self.nodes if node.render_node not in absent)

    @property
    def usable(self) -> tuple[kfd.Node, ...]:
        """Those that this user may open. A device cgroup closes the others, which the runtime passes over."""
        closed = {node.path for node in self.device_nodes if not node.usable}
        return () if KFD in closed else tuple(node for node in self.given if node.render_node not in closed)


@dataclass(frozen=True, slots=True)
class Module:
    """Why amdgpu might not be at work."""

    loaded: bool
    kernel: str | None
    installed: bool | None
    """None where there are no modules to look among."""
    blacklisted_in: str | None
    boot_option: str | None


def gather(root: Root, user: User) -> Machine:
    on_bus = [gpu for gpu in devices.gpus(root) if gpu.driver not in _PASSTHROUGH_DRIVERS]
    nodes = kfd.nodes(root)
    paths = [KFD, *(node.render_node for node in nodes if node.render_node)] if root.listdir("/dev") else []
    return Machine(
        cards=tuple(gpu for gpu in on_bus if gpu.vendor == "amd"),
        nodes=nodes,
        device_nodes=tuple(_device_node(root, path, user) for path in paths),
        container=in_container(root),
        wsl=on_wsl(root),
        has_nvidia=any(gpu.vendor == "nvidia" for gpu in on_bus),
        retry_allowed=(root.read_text("/sys/module/amdgpu/parameters/noretry", 8) or "").strip() == "0",
    )


def module(root: Root) -> Module:
    """Slow enough to leave until something is wrong: it reads every kernel's index of modules."""
    release, files = kernel.release(root), kernel.module_files(root, "amdgpu")
    settings = root.glob("/etc/modprobe.d/*.conf") + root.glob("/usr/lib/modprobe.d/*.conf")
    return Module(
        loaded="amdgpu" in kernel.loaded_modules(root),
        kernel=release,
        installed=bool(files.get(release)) if release and files else None,
        blacklisted_in=next((path for path in settings if _FORBIDS.search(root.read_text(path) or "")), None),
        boot_option=next(
            filter(_BOOT_OPTION.fullmatch, (root.read_text("/proc/cmdline") or "").split()), None
        ),
    )


def _device_node(root: Root, path: str, user: User) -> DeviceNode:
    if (status := root.stat(path)) is None:
        return DeviceNode(path, exists=False, usable=False)
    group = None
    if status.st_gid and status.st_mode & 0o060 == 0o060:
        named = re.search(rf"^([^:\n]+):[^:\n]*:{status.st_gid}:", root.read_text("/etc/group") or "", re.M)
        group = named[1] if named else str(status.st_gid)
    return DeviceNode(path, True, may_open(root, path, user), group)
