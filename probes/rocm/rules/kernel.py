"""The kernel's driver, its device nodes and the hardware."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from envaudit import Checked, Evidence, Finding, Remedy, new_finding
from envaudit.toolkit import (
    advice,
    command,
    in_job,
    kernel_faults,
    kernel_log,
    listed,
    shell_word,
)

from ..facts.gpus import (
    KFD,
    Machine,
    Module,
)
from ..facts.kernel_state import NextBoot


def kernel_driver(machine: Machine, env: Mapping[str, str]) -> Iterator[Finding]:
    if machine.nodes:
        yield from filter(None, [_nodes_missing(machine), _nodes_closed(machine)])
    elif machine.module and not (machine.container or in_job(env)):
        yield _driver_not_loaded(machine, machine.module)


def next_boot(boot: NextBoot) -> Finding | Checked:
    if boot.cure is None:
        return Checked(
            "rocm", f"kernel {boot.kernel.release}, which boots next, has the module of amdgpu-dkms"
        )
    effect = "It has no amdgpu of its own either, so ROCm will have no GPU."
    if boot.has_amdgpu:
        effect = "ROCm will get that kernel's own amdgpu, which may not support this GPU or this ROCm."
    problem = "lacks the module of amdgpu-dkms"
    return kernel_faults.next_boot(
        "rocm.next-boot", "amdgpu", boot.kernel, problem, effect, boot.cure, boot.fallback
    )


def out_of_action(event: kernel_log.Event, symptoms: Iterable[Finding]) -> Finding:
    name = f"The AMD GPU at {event.address}" if event.address else "An AMD GPU"
    reset = f"sudo amd-smi reset --gpureset --gpu {event.address}.0"
    return kernel_faults.out_of_action("rocm.hardware", name, event, reset, (each.title for each in symptoms))


def _driver_not_loaded(machine: Machine, module: Module) -> Finding:
    drivers = {card.driver for card in machine.cards}
    # A GPU too old for ROCm is a limit of the machine, and ROCm is often there only as a dependency.
    too_old = None not in drivers
    fix: Remedy | None
    if "amdgpu" in drivers:
        why = "amdgpu offers none for compute"
        cause = "amdgpu drives the GPU, but its compute driver, KFD, did not take it on."
        fix = advice("Read why in the kernel's log: dmesg | grep -i kfd")
    elif too_old:
        why = f"{listed(sorted(map(str, drivers)))} drives it in place of amdgpu"
        cause, fix = "ROCm works only through amdgpu.", None
    else:
        why = "amdgpu did not take it on" if module.loaded else "amdgpu is not loaded"
        cause, fix = _why_unbound(module)
    bindings = (
        f"1002:{card.device_id:04x} at {card.address} is bound to {card.driver or 'no driver'}"
        for card in machine.cards
    )
    return new_finding(
        "rocm.driver-not-loaded",
        "amdgpu",
        "info" if too_old else "error",
        "predicted",
        f"ROCm has no GPU: {why}",
        cause=cause,
        files=[module.blacklisted_in],
        evidence=[Evidence("note", text) for text in bindings],
        remedies=[fix],
    )


def _why_unbound(module: Module) -> tuple[str, Remedy]:
    if module.boot_option:
        cause = f"The kernel was started with {module.boot_option}."
        return cause, advice(f"Take {module.boot_option} off the kernel's command line, and reboot")
    if module.loaded:
        cause = "The module is loaded but not bound: the GPU is newer than the kernel, or lacks its firmware."
        return cause, advice("Read why with dmesg | grep amdgpu; update the kernel and the GPU firmware")
    if file := module.blacklisted_in:
        cause = f"{file} keeps the module from loading."
        return cause, advice(f"Remove that line from {file}, rebuild the initramfs, and reboot")
    if module.installed is False:
        cause = f"The running kernel, {module.kernel}, has no amdgpu module on disk."
        if module.rebuild:
            return f"{cause} {module.rebuild.why}", module.rebuild.remedies[0]
        return cause, advice("Reboot if the kernel was upgraded; otherwise install or rebuild its modules")
    return "No driver is bound to the GPU.", command("Load the module", "sudo modprobe amdgpu")


def _nodes_missing(machine: Machine) -> Finding | None:
    missing = [node.path for node in machine.device_nodes if not node.exists]
    # A container sees its host's GPUs in /sys, even if it was meant to have none.
    if machine.given or (machine.container and len(missing) == len(machine.device_nodes)):
        return None
    pass_in = advice(f"Start the container with --device {KFD} --device /dev/dri")
    remake = command("Have udev make the nodes again", "sudo udevadm trigger --action=add")
    return new_finding(
        "rocm.device-access",
        "missing",
        # Render nodes alone are what a container gets for graphics or video.
        "info" if machine.container and KFD in missing else "error",
        "predicted",
        f"ROCm cannot reach the GPU: there is no {KFD if KFD in missing else listed(missing, 3)}",
        cause=f"The runtime needs both {KFD} and the GPU's render node.",
        remedies=[pass_in if machine.container else remake],
    )


def _nodes_closed(machine: Machine) -> Finding | None:
    closed = {node.path: node.group for node in machine.device_nodes if node.exists and not node.usable}
    if not (machine.given and closed):
        return None
    fix = advice("Give a group access to the nodes with a udev rule, and join that group")
    if groups := sorted(set(filter(None, closed.values()))):
        line = f'sudo usermod -aG {shell_word(",".join(groups))} "$USER"'
        fix = command(f"Join {listed(groups)}, then log in again", line)
    which = "every" if machine.usable else "any" if machine.given[1:] else "the"
    return new_finding(
        "rocm.device-access",
        "denied",
        "info" if machine.usable else "error",
        "predicted",
        f"ROCm cannot reach {which} GPU: this user may not open {listed(closed, 3)}",
        cause="The runtime opens these for reading and writing. It passes over a GPU that a device cgroup "
        "withholds, but one node whose mode refuses it makes hsa_init fail for all.",
        files=closed,
        remedies=[fix],
    )
