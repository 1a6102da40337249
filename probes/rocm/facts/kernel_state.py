"""What lies below ROCm's libraries: amdgpu-dkms at the next boot, and the kernel's log."""

from __future__ import annotations

import re

from envaudit import Reader
from envaudit.toolkit import (
    Root,
    boot,
    dataclass,
    kernel,
    kernel_faults,
    kernel_log,
    module_builds,
    read_table,
)

from .gpus import Machine

_OUT_OF_TREE = re.compile(r"/(updates|extra|weak-updates)/")


@dataclass(frozen=True, slots=True)
class NextBoot:
    kernel: boot.NextKernel
    cure: kernel_faults.Rebuild | None
    """None if that kernel has the module of amdgpu-dkms."""
    has_amdgpu: bool
    fallback: str | None
    """The running kernel, if that has the module on disk."""


def next_boot(root: Root, machine: Machine) -> NextBoot | None:
    """None unless AMD's own build of amdgpu is in use now. The kernel's own is no fault in itself."""
    if machine.container or not (machine.cards or machine.nodes):
        return None
    sources = module_builds.sources(root, "amdgpu")
    if not (sources and (chosen := boot.next_kernel(root))):
        return None
    running = kernel.release(root) or ""
    now, then = (kernel.modules_of(root, name, "amdgpu") for name in (running, chosen.release))
    built_now, built_then = (any(map(_OUT_OF_TREE.search, files)) for files in (now, then))
    if not (built_now or machine.driver_version):
        return None
    cure = None if built_then else kernel_faults.rebuild(root, sources[0], chosen.release)
    return NextBoot(chosen, cure, bool(then), running if built_now else None)


def events(reader: Reader, machine: Machine) -> list[kernel_log.Event] | None:
    """What has put each GPU out of action. None if the log cannot be read."""
    if (lines := kernel_faults.log_lines(reader)) is None:
        return None
    unbound = [card.address for card in machine.cards if not card.driver]
    return kernel_log.events(lines, read_table(__file__, "hardware.toml"), unbound)
