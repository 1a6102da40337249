"""NVIDIA's module for the kernel that boots next."""

from __future__ import annotations

import re
from typing import Literal

from envaudit.toolkit import (
    Root,
    advice,
    boot,
    command,
    dataclass,
    kernel,
    kernel_faults,
    module_builds,
    os_release,
    shell_word,
)

from .machine import CORE_MODULE, Machine, module_info

# Ubuntu's prebuilt modules lie in kernel/nvidia-550srv-open, and their package is named after that folder.
_PREBUILT = re.compile(r"/kernel/nvidia-(\d+)(srv)?(-open)?/")


@dataclass(frozen=True, slots=True)
class NextBoot:
    kernel: boot.NextKernel
    state: Literal["good", "absent", "other-version", "unsigned", "unreadable"]
    path: str | None = None
    version: str | None = None
    cure: kernel_faults.Rebuild | None = None
    fallback: str | None = None
    """The running kernel, if that has a good module on disk."""


def next_boot(root: Root, machine: Machine, wanted: str | None) -> NextBoot | None:
    """None unless this system has loaded the module itself. `wanted` is the libraries' release."""
    if not (machine.has_own_module and machine.loaded and wanted and (chosen := boot.next_kernel(root))):
        return None
    found = _module_for(root, chosen, wanted)
    if found.state in ("good", "unreadable"):
        return found
    running = _module_for(root, boot.NextKernel(machine.kernel or ""), wanted)
    # A module that was loaded from elsewhere, as by the GPU Operator's container, will be so again.
    if not (found.path or running.path or module_builds.sources(root, "nvidia*")):
        was_removed = not any(
            root.is_dir(f"{folder}/{machine.kernel}/kernel") for folder in kernel.MODULE_FOLDERS
        )
        if not was_removed:
            return None
    cure = rebuild(root, chosen.release, wanted) or _without_a_tool(
        root, chosen.release, wanted, running.path
    )
    if found.state == "unsigned":
        sign = advice(
            "Sign the module with an enrolled key, or have akmods or DKMS sign it and build it again"
        )
        cure = kernel_faults.Rebuild("This machine loads only signed modules.", (sign,))
    fallback = machine.kernel if running.state == "good" else None
    return NextBoot(chosen, found.state, found.path, found.version, cure, fallback)


def rebuild(root: Root, release: str, wanted: str | None) -> kernel_faults.Rebuild | None:
    """None unless akmods or DKMS has the source of the libraries' release."""
    sources = (
        each for each in module_builds.sources(root, "nvidia*") if CORE_MODULE.search(f"/{each.name}.ko")
    )
    source = next((each for each in sources if not wanted or each.version in (wanted, "")), None)
    return kernel_faults.rebuild(root, source, release) if source else None


def _module_for(root: Root, chosen: boot.NextKernel, wanted: str) -> NextBoot:
    files = kernel.modules_of(root, chosen.release, "nvidia*")
    found = NextBoot(chosen, "absent")
    # Debian can have the modules of several branches installed side by side.
    for path in filter(CORE_MODULE.search, files):
        info = module_info(root, path, files)
        if not (info and info.version):
            return NextBoot(chosen, "unreadable", path)
        if info.version == wanted:
            # The taint E shows that this kernel has taken a module without a trusted signature.
            tolerant = "E" in (root.read_text("/sys/module/nvidia/taint", 32) or "")
            refused = not (info.signed or tolerant) and kernel.enforces_signatures(root)
            return NextBoot(chosen, "unsigned" if refused else "good", path, wanted)
        found = NextBoot(chosen, "other-version", path, info.version)
    return found


def _without_a_tool(root: Root, release: str, wanted: str, running: str | None) -> kernel_faults.Rebuild:
    """The way to a module that suits how the running kernel got its own, which is at the path `running`."""
    why = f"Neither akmods nor DKMS has the source of {wanted}, so nothing will build it."
    manager, headers = kernel_faults.package_manager(root), kernel_faults.headers_command(root, release)
    if prebuilt := _PREBUILT.search(running or ""):
        package = f"linux-modules-nvidia-{prebuilt[1]}{'-server' if prebuilt[2] else ''}{prebuilt[3] or ''}"
        line = f"sudo apt install {shell_word(f'{package}-{release}')}"
        fix = command("Install the prebuilt module for that kernel", line)
    elif root.exists("/usr/bin/nvidia-uninstall"):
        installer = f"sudo sh NVIDIA-Linux-*-{wanted}.run --kernel-name={shell_word(release)} -K"
        fix = command("Build it with NVIDIA's installer", " && ".join(filter(None, [headers, installer])))
    elif manager == "dnf" and os_release(root).get("id") == "fedora":
        build = kernel_faults.build_command(module_builds.Source("akmods", "nvidia", wanted), release)
        fix = command(
            "Install akmods and the headers, and build the module", f"{headers} akmod-nvidia && {build}"
        )
    elif manager in ("apt", "pacman"):
        line = f"{headers} {_dkms_package(root, wanted, manager)}"
        fix = command("Install the headers and the driver's DKMS package, which builds the module", line)
    else:
        fix = advice(
            f"Install the module of {wanted} for {release}, or the driver's DKMS package and the headers"
        )
    return kernel_faults.Rebuild(why, (fix,))


def _dkms_package(root: Root, version: str, manager: str) -> str:
    """That of the same kind, open or proprietary, as the loaded module."""
    kind = "-open" * ("Open Kernel Module" in (root.read_text("/proc/driver/nvidia/version", 4096) or ""))
    if manager == "pacman":
        return f"nvidia{kind}-dkms"
    system = os_release(root)
    if "ubuntu" in f"{system.get('id')} {system.get('id_like')}":
        return f"nvidia-dkms-{version.partition('.')[0]}{kind}"
    return f"nvidia{kind}-kernel-dkms"
