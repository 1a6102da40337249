"""Facts about the kernel's half of the stack: GPUs, the module and device nodes."""

from __future__ import annotations

import re

from envaudit.toolkit import (
    Root,
    User,
    boot,
    dataclass,
    devices,
    in_container,
    kernel,
    kernel_faults,
    may_open,
    numbers,
    on_wsl,
)

from . import releases

CONTROL_NODE, MEMORY_NODE = "/dev/nvidiactl", "/dev/nvidia-uvm"
_CAPABILITIES = "/proc/driver/nvidia/capabilities"
_NOUVEAU_BARRED = re.compile(r"\bmodprobe\.blacklist=\S*\bnouveau\b")
_OPEN_DRIVERS = ("nouveau", "NovaCore", "nova_core")
_PASSTHROUGH_DRIVERS = ("vfio-pci", "pci-stub", "pciback")
_TEGRA_MARKS = ("/etc/nv_tegra_release", "/dev/nvgpu", "/dev/nvhost-ctrl-gpu")
# Debian renames the module after its package: nvidia-current, nvidia-tesla-470, nvidia-current-open.
CORE_MODULE = re.compile(r"/nvidia(-(current|tesla|legacy|open|\d+(xx)?))*\.ko[^/]*$")


@dataclass(frozen=True, slots=True)
class Gpu:
    address: str
    name: str
    driver: str | None = None
    sm: int | None = None
    uuid: str | None = None

    @property
    def on_open_driver(self) -> bool:
        return self.driver in _OPEN_DRIVERS


@dataclass(frozen=True, slots=True)
class Machine:
    gpus: tuple[Gpu, ...] = ()
    """Those of this system: not the ones that are set aside for virtual machines."""
    kernel: str | None = None
    loaded: bool = False
    module_version: str | None = None
    nodes: tuple[str, ...] = ()
    closed_nodes: tuple[str, ...] = ()
    mig_instances: tuple[tuple[str, ...], ...] = ()
    """For each MIG compute instance, the nodes in /dev/nvidia-caps that it needs and that are missing."""
    all_partitioned: bool = False
    """Every GPU that has a node is split by MIG, so that CUDA can use only instances."""
    has_modprobe_helper: bool = False
    """libcuda loads the module and makes the nodes itself, through the setuid nvidia-modprobe."""
    container: bool = False
    wsl: bool = False
    tegra: bool = False
    has_dev: bool = False
    """A tree that was saved without `/dev` says nothing of device nodes."""
    has_dxg: bool = False

    @property
    def has_own_module(self) -> bool:
        """Whether this system loads NVIDIA's ordinary module itself, so that its files tell of it."""
        return not (self.container or self.wsl or self.tegra)

    @property
    def gpu_nodes(self) -> tuple[str, ...]:
        return tuple(node for node in self.nodes if node[-1].isdigit())

    @property
    def served(self) -> bool:
        """Whether NVIDIA's module runs a GPU. A sandbox such as gVisor shows only the nodes."""
        if not self.gpus:
            return self.loaded or bool(self.gpu_nodes) or self.wsl
        on_open_driver = all(gpu.on_open_driver for gpu in self.gpus)
        return any(gpu.driver == "nvidia" for gpu in self.gpus) or (self.loaded and not on_open_driver)

    @property
    def expects_gpu(self) -> bool:
        """Whether CUDA ought to find a GPU. A container sees its host's in /sys, even if it has none."""
        return bool(self.gpu_nodes or (self.gpus and not self.container))

    @property
    def may_have_gpu(self) -> bool:
        return bool(self.gpus or self.gpu_nodes or self.loaded or self.wsl or self.tegra)


@dataclass(frozen=True, slots=True)
class OtherKernel:
    """An installed kernel that has NVIDIA's module, and is not the running one."""

    name: str
    version: str | None
    """Of its module."""
    newer: bool
    """Than the running kernel."""


@dataclass(frozen=True, slots=True)
class ModuleFiles:
    """NVIDIA's module on disk."""

    path: str | None = None
    """The one for the running kernel."""
    version: str | None = None
    signed: bool | None = None
    other_kernels: tuple[OtherKernel, ...] = ()
    """The oldest first."""
    newest_kernel: str | None = None
    """The one that a reboot ordinarily starts, with or without a module."""
    kernel_installed: bool = True
    """An upgrade may remove the modules of the kernel that is still running."""
    signature_required: bool = False
    blacklisted_in: str | None = None
    nouveau_barred: bool = False
    """The kernel's command line keeps nouveau from loading by itself."""
    rebuild: kernel_faults.Rebuild | None = None
    """What akmods or DKMS has done for the running kernel, if its module is missing or outdated."""

    def awaits_reboot(self, version: str | None) -> bool:
        """Whether the running kernel, or a newer one, has the module of this release."""
        return version in (self.version, *(other.version for other in self.other_kernels if other.newer))


def read_machine(root: Root, user: User) -> Machine:
    release = kernel.release(root)
    version = _module_version(root)
    paths = root.glob("/dev/nvidia[0-9]*") + list(filter(root.exists, (CONTROL_NODE, MEMORY_NODE)))
    helpers = (root.stat(f"{folder}/nvidia-modprobe") for folder in ("/usr/bin", "/usr/local/bin"))
    instances = root.glob(f"{_CAPABILITIES}/gpu*/mig/gi*/ci*/access")
    partitioned = {path.split("/")[-5].replace("gpu", "/dev/nvidia") for path in instances}
    return Machine(
        gpus=_gpus(root),
        kernel=release,
        loaded=version is not None or "nvidia" in kernel.loaded_modules(root),
        module_version=version,
        nodes=tuple(paths),
        closed_nodes=tuple(path for path in paths if not may_open(root, path, user)),
        mig_instances=tuple(_missing_capabilities(root, path) for path in sorted(instances)),
        all_partitioned=bool(partitioned) and partitioned >= set(paths) - {CONTROL_NODE, MEMORY_NODE},
        has_modprobe_helper=any(helper and (helper.st_mode & 0o4000 or user.uid == 0) for helper in helpers),
        container=in_container(root),
        wsl=on_wsl(root),
        tegra=any(map(root.exists, _TEGRA_MARKS)),
        has_dev=root.is_dir("/dev"),
        has_dxg=root.exists("/dev/dxg"),
    )


def _missing_capabilities(root: Root, access: str) -> tuple[str, ...]:
    """A compute instance needs the node that its own `access` file names, and that of its GPU instance."""
    files = (f"{access.rsplit('/', 2)[0]}/access", access)
    minors = (re.search(r"DeviceFileMinor: (\d+)", root.read_text(path, 256) or "") for path in files)
    nodes = (f"/dev/nvidia-caps/nvidia-cap{minor[1]}" for minor in minors if minor)
    return tuple(node for node in nodes if not root.exists(node))


def module_files(root: Root, release: str) -> ModuleFiles:
    """The modules of each installed kernel. It unpacks them, and so is slow."""
    by_kernel = kernel.module_files(root, "nvidia*")
    firsts = {name: next(filter(CORE_MODULE.search, files), None) for name, files in by_kernel.items()}
    cores = {name: core for name, core in firsts.items() if core}
    infos = {name: module_info(root, core, by_kernel[name]) for name, core in cores.items()}
    path, info = cores.get(release), infos.pop(release, None)
    others = (
        OtherKernel(name, other.version if other else None, numbers(name) > numbers(release))
        for name, other in infos.items()
    )
    installed = [name for name in by_kernel if _is_installed(root, name)]
    chosen = boot.next_kernel(root)
    return ModuleFiles(
        path=path,
        version=info.version if info else None,
        signed=info.signed if info else None,
        other_kernels=tuple(sorted(others, key=lambda other: numbers(other.name))),
        newest_kernel=chosen.release if chosen else max(installed, key=numbers, default=None),
        kernel_installed=release in by_kernel or not by_kernel,
        signature_required=kernel.enforces_signatures(root),
        blacklisted_in=_blacklist(root),
        nouveau_barred=bool(_NOUVEAU_BARRED.search(root.read_text("/proc/cmdline") or "")),
    )


def module_info(root: Root, core: str, files: list[str]) -> kernel.ModuleInfo | None:
    # The core module unpacks to 100 MB. Its small companion comes from the same build.
    companion = core[: core.rindex(".ko")] + "-drm" + core[core.rindex(".ko") :]
    return kernel.module_info(root, companion if companion in files else core)


def _is_installed(root: Root, release: str) -> bool:
    """Headers, and what a removed kernel leaves behind, have a folder there too, but no index."""
    return any(root.exists(f"{base}/lib/modules/{release}/modules.dep") for base in ("", "/usr"))


def _blacklist(root: Root) -> str | None:
    """The file that forbids loading the module. Plain `blacklist` only stops its loading at boot."""
    for path in root.glob("/etc/modprobe.d/*.conf") + root.glob("/usr/lib/modprobe.d/*.conf"):
        forbidden = r"^\s*(alias\s+nvidia\s+off|install\s+nvidia\s+\S*/(false|true))\b"
        if re.search(forbidden, root.read_text(path) or "", re.MULTILINE):
            return path
    return None


def _module_version(root: Root) -> str | None:
    # The proprietary module writes "Kernel Module  550.54.14", the open one "Module for x86_64  550.54.14".
    banner = (root.read_text("/proc/driver/nvidia/version", 4096) or "").partition("\n")[0]
    text = f" {root.read_text('/sys/module/nvidia/version', 64) or ''} {banner} "
    match = re.search(rf"\s({releases.DRIVER_VERSION})\s", text)
    return match[1] if match else None


def _gpus(root: Root) -> tuple[Gpu, ...]:
    on_bus = {gpu.address: gpu for gpu in devices.gpus(root) if gpu.vendor == "nvidia"}
    found = []
    for address in sorted({*on_bus, *root.listdir("/proc/driver/nvidia/gpus")}):
        text = root.read_text(f"/proc/driver/nvidia/gpus/{address}/information", 4096) or ""
        rows = (line.partition(":") for line in text.splitlines())
        fields = {name: value.strip() for name, _, value in rows}
        device = on_bus.get(address)
        if device and device.driver in _PASSTHROUGH_DRIVERS:
            continue
        plain_name = f"NVIDIA GPU 10de:{device.device_id:04x}" if device else "NVIDIA GPU"
        found.append(
            Gpu(
                address,
                name=fields.get("Model") or plain_name,
                driver=device.driver if device else "nvidia",
                sm=releases.sm_of_device(device.device_id) if device else None,
                # The driver shows question marks until something has opened the GPU.
                uuid=None if "?" in fields.get("GPU UUID", "?") else fields["GPU UUID"],
            )
        )
    return tuple(found)
