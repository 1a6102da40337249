"""The machine's AMD GPUs and their driver, and which of them a process sees under its variables."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

from envaudit import Report
from envaudit.toolkit import (
    Root,
    User,
    dataclass,
    devices,
    in_container,
    kernel,
    kernel_faults,
    kfd,
    may_open,
    mode_permits,
    module_builds,
    on_wsl,
)

from . import isa

KFD = "/dev/kfd"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
RUNTIME_FILTER, OPENCL_FILTER = "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"
HIP_FILTERS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
# Compiled for where no GPU names another. Every release since ROCm 4.1 knows it.
COMMON_TARGET = "gfx90a"
# HSA_CAP_SRAM_EDCSUPPORTED, in linux/kfd_sysfs.h.
_SRAMECC_ON = 1 << 26
_PASSTHROUGH_DRIVERS = ("vfio-pci", "pci-stub", "pciback")
# As the inventory names a GPU.
_NODE_NAME = re.compile(r"(?:(gfx\w+)|AMD GPU) \(KFD node (\d{1,9})\)")
_FORBIDS = re.compile(r"^\s*(blacklist\s+amdgpu|install\s+amdgpu\s+\S*/(false|true))\s*$", re.MULTILINE)
_BOOT_OPTION = re.compile(r"nomodeset|amdgpu\.modeset=0|\S*blacklist=(\S+,)?amdgpu(,\S+)?")


@dataclass(frozen=True, slots=True)
class DeviceNode:
    path: str
    exists: bool
    usable: bool
    group: str | None = None
    """The group whose members may use it."""
    withheld: bool = False
    """A device cgroup closes it, and not its mode."""


@dataclass(frozen=True, slots=True)
class Habits:
    """What differs between releases of the runtime. The defaults are those of the newest."""

    overrides_one_gpu: bool = True
    """It reads `HSA_OVERRIDE_GFX_VERSION_<number>`."""
    empty_list_hides: bool = True
    """To HIP and OpenCL, an empty list of GPUs is not the same as none."""
    takes_portable: bool = True
    """HIP loads generic code and SPIR-V."""
    needs_code_for_all: bool = False
    """HIP refuses a file's code on every GPU if it has none for one of those that are visible."""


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
    driver_version: str | None = None
    """Only AMD's own build of amdgpu has one."""
    module: Module | None = None
    """Read only where there are cards and no KFD nodes, since it takes every kernel's index of modules."""
    unknown_to_runtime: frozenset[str] = frozenset()
    """The targets of the GPUs that the runtime was seen to leave out. No file tells them."""

    @property
    def given(self) -> tuple[kfd.Node, ...]:
        """The GPUs whose device nodes are there."""
        absent = {node.path for node in self.device_nodes if not node.exists}
        return () if KFD in absent else tuple(node for node in self.nodes if node.render_node not in absent)

    @property
    def usable(self) -> tuple[kfd.Node, ...]:
        """Those that the runtime gets. A node that is closed by its mode keeps it from starting at all."""
        closed = (node for node in self.device_nodes if node.exists and not node.usable)
        return () if any(node.path == KFD or not node.withheld for node in closed) else self.counted

    @property
    def counted(self) -> tuple[kfd.Node, ...]:
        """Those that the runtime does not pass over, as it does one that is absent or withheld."""
        withheld = {node.path for node in self.device_nodes if node.withheld}
        return tuple(node for node in self.given if node.render_node not in withheld)

    def own_override(self, node: kfd.Node) -> str:
        """The variable that overrides this GPU alone. It bears the number that the runtime gives the node."""
        passed_over = sum(other.number < node.number and other not in self.counted for other in self.nodes)
        return f"{OVERRIDE}_{node.number - node.unreadable_before - passed_over}"

    def leaves_out(self, gpu: Gpu) -> bool:
        return gpu.isa is not None and gpu.isa.processor in self.unknown_to_runtime

    @property
    def grants_xnack(self) -> bool:
        names = filter(None, (node.gfx for node in self.counted))
        return not any(isa.forbids_xnack(name, retry_allowed=self.retry_allowed) for name in names)


@dataclass(frozen=True, slots=True)
class Module:
    """Why amdgpu might not be at work."""

    loaded: bool
    kernel: str | None
    installed: bool | None
    """None where there are no modules to look among."""
    blacklisted_in: str | None
    boot_option: str | None
    rebuild: kernel_faults.Rebuild | None = None
    """What DKMS has done about it, if the running kernel has none."""


@dataclass(frozen=True, slots=True)
class Gpu:
    node: kfd.Node
    override: str | None
    """The variable that makes it pass for another."""
    isa: isa.Isa | None
    """What it passes for. None if the kernel does not say, or the override is malformed."""
    own_override: str | None
    """The variable that overrides it alone, in a release that has one."""

    @property
    def is_misfit(self) -> bool:
        """Whether it passes for a GPU whose code it is not known to run."""
        return self.isa is not None and not isa.are_compatible(self.node.gfx, self.isa.processor)

    @property
    def is_dangerous(self) -> bool:
        """Whether it would be fed the machine code of another generation, which can hang it."""
        if not (self.isa and self.node.gfx):
            return False
        return isa.generation(self.isa.processor) != isa.generation(self.node.gfx)


@dataclass(frozen=True, slots=True)
class View:
    gpus: tuple[Gpu, ...]
    """In HIP's order, so the first is the one that programs use unless they choose."""
    hidden_by: str | None = None
    """The variable that leaves none."""
    choices: int = 0
    """How many GPUs that variable had to choose from."""
    filtered: bool = False
    """HIP's or OpenCL's own variable has chosen among them."""

    @property
    def is_dangerous(self) -> bool:
        return any(gpu.is_dangerous for gpu in self.gpus)

    @property
    def processors(self) -> list[str]:
        """The targets to compile for: those of the GPUs without a wrong override, or else a common one."""
        names = (gpu.node.gfx if gpu.is_misfit else gpu.isa.processor for gpu in self.gpus if gpu.isa)
        return list(dict.fromkeys(filter(None, names))) or [COMMON_TARGET]

    def unserved_by(self, targets: Sequence[str]) -> list[Gpu]:
        """The GPUs that surely run the code of none of these targets."""
        return [gpu for gpu in self.gpus if gpu.isa and gpu.isa.runs_any(targets) is False]


def read_machine(root: Root, user: User) -> Machine:
    on_bus = [gpu for gpu in devices.gpus(root) if gpu.driver not in _PASSTHROUGH_DRIVERS]
    cards = tuple(gpu for gpu in on_bus if gpu.vendor == "amd")
    nodes = kfd.nodes(root)
    paths = [KFD, *(node.render_node for node in nodes if node.render_node)] if root.listdir("/dev") else []
    return Machine(
        cards=cards,
        nodes=nodes,
        device_nodes=tuple(_device_node(root, path, user) for path in paths),
        container=in_container(root),
        wsl=on_wsl(root),
        has_nvidia=any(gpu.vendor == "nvidia" for gpu in on_bus),
        retry_allowed=(root.read_text("/sys/module/amdgpu/parameters/noretry", 8) or "").strip() == "0",
        driver_version=(root.read_text("/sys/module/amdgpu/version", 64) or "").strip() or None,
        module=_module(root) if cards and not nodes else None,
    )


def host_machine(host: Report) -> Machine:
    """The GPUs that a container gets from the host of this report, as if it were given all of them."""
    names = (item.name for item in host.inventory if (item.probe, item.kind) == ("rocm", "device"))
    found = filter(None, map(_NODE_NAME.fullmatch, names))
    return Machine(nodes=tuple(kfd.Node(int(each[2]), each[1], None, "") for each in found), container=True)


def _module(root: Root) -> Module:
    release, files = kernel.release(root), kernel.module_files(root, "amdgpu")
    settings = root.glob("/etc/modprobe.d/*.conf") + root.glob("/usr/lib/modprobe.d/*.conf")
    boot_options = (root.read_text("/proc/cmdline") or "").split()
    sources = module_builds.sources(root, "amdgpu") if files.get(release or "") == [] else []
    return Module(
        loaded="amdgpu" in kernel.loaded_modules(root),
        kernel=release,
        installed=bool(files.get(release)) if release and files else None,
        blacklisted_in=next((path for path in settings if _FORBIDS.search(root.read_text(path) or "")), None),
        boot_option=next(filter(_BOOT_OPTION.fullmatch, boot_options), None),
        rebuild=kernel_faults.rebuild(root, sources[0], release) if release and sources else None,
    )


def _device_node(root: Root, path: str, user: User) -> DeviceNode:
    if (status := root.stat(path)) is None:
        return DeviceNode(path, exists=False, usable=False)
    group = None
    if status.st_gid and status.st_mode & 0o060 == 0o060:
        named = re.search(rf"^([^:\n]+):[^:\n]*:{status.st_gid}:", root.read_text("/etc/group") or "", re.M)
        group = named[1] if named else str(status.st_gid)
    usable = may_open(root, path, user)
    return DeviceNode(path, True, usable, group, withheld=not usable and mode_permits(root, path, user))


def hip_view(machine: Machine, habits: Habits, env: Mapping[str, str]) -> View:
    return _view(machine, habits, env, HIP_FILTERS)


def runtime_view(machine: Machine, habits: Habits, env: Mapping[str, str]) -> View:
    return _view(machine, habits, env, [])


def opencl_view(machine: Machine, habits: Habits, env: Mapping[str, str]) -> View:
    return _view(machine, habits, env, [OPENCL_FILTER])


def override_of(machine: Machine, habits: Habits, node: kfd.Node, env: Mapping[str, str]) -> str | None:
    names = [machine.own_override(node), OVERRIDE] if habits.overrides_one_gpu else [OVERRIDE]
    return next((name for name in names if name in env), None)


def _view(machine: Machine, habits: Habits, env: Mapping[str, str], upper_filters: Sequence[str]) -> View:
    """The filters stack: the upper one in force numbers only the GPUs that the runtime's has left."""
    in_force = (name for name in upper_filters if name in env and (env[name] or habits.empty_list_hides))
    upper_filter, nodes = next(in_force, None), list(machine.counted or machine.given)
    gpus = {node.number: _gpu(machine, habits, node, env) for node in nodes}
    for name, choose in ((RUNTIME_FILTER, _runtime_choice), (upper_filter, _upper_choice)):
        if nodes and name is not None and name in env:
            choices, nodes = len(nodes), _chosen(env[name], nodes, choose)
            if not nodes:
                return View((), name, choices)
        # A GPU that the runtime leaves out takes no number from the others. It stays, to be reported.
        nodes.sort(key=lambda node: machine.leaves_out(gpus[node.number]))
    return View(tuple(gpus[node.number] for node in nodes), filtered=upper_filter is not None)


def _chosen(value: str, nodes: Sequence[kfd.Node], choose: Callable[[str, list[str]], int]) -> list[kfd.Node]:
    """Both layers stop at the first entry that names no GPU. The runtime also stops at a repeated one."""
    uuids = [f"GPU-{unique:016x}" if (unique := n.properties.get("unique_id")) else "" for n in nodes]
    indices: dict[int, None] = {}
    for entry in value.split(","):
        if not 0 <= (index := choose(entry, uuids)) < len(nodes):
            break
        if index in indices and choose is _runtime_choice:
            break
        indices[index] = None
    return [nodes[index] for index in indices]


def _runtime_choice(entry: str, uuids: list[str]) -> int:
    """A number as `strtol` reads it, or the start of just one UUID (ROCR-Runtime, amd_filter_device.cpp)."""
    entry = entry.strip().upper()
    if number := re.fullmatch(r"\+?(0X[0-9A-F]{1,8}|0[0-7]{0,9}|[1-9][0-9]{0,8})", entry):
        return int(number[1], 16 if "X" in entry else 8 if number[1].startswith("0") else 10)
    matches = [index for index, uuid in enumerate(uuids) if len(entry) > 4 and uuid.upper().startswith(entry)]
    return matches[0] if len(matches) == 1 else -1


def _upper_choice(entry: str, uuids: list[str]) -> int:
    """A number in its plainest form, or the start of a UUID (clr, rocclr/device/rocm/rocdevice.cpp)."""
    # clr takes quotes off the whole value.
    entry = entry.strip('"')
    if re.fullmatch("0|[1-9][0-9]{0,8}", entry):
        return int(entry)
    return next((index for index, uuid in enumerate(uuids) if "GPU-" in entry and entry in uuid), -1)


def _gpu(machine: Machine, habits: Habits, node: kfd.Node, env: Mapping[str, str]) -> Gpu:
    override = override_of(machine, habits, node, env)
    own_override = machine.own_override(node) if habits.overrides_one_gpu else None
    processor = isa.parse_override(env[override]) if override else node.gfx
    if processor is None:
        return Gpu(node, override, None, own_override)
    capability = node.properties.get("capability")
    sramecc = bool(capability & _SRAMECC_ON) if capability and isa.has_sramecc(processor) else None
    xnack = _xnack(machine, env) if isa.xnack_off_by_default(processor) else None
    return Gpu(node, override, isa.Isa(processor, sramecc, xnack, habits.takes_portable), own_override)


def _xnack(machine: Machine, env: Mapping[str, str]) -> bool | None:
    """The runtime goes on in silence when the kernel refuses it (kfd_process_xnack_mode in Linux)."""
    if not machine.grants_xnack:
        return False
    default = None if machine.retry_allowed else False
    return {"0": False, "1": True}.get(env.get("HSA_XNACK", ""), default)
