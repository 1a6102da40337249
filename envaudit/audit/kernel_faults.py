"""Findings below the libraries that all vendors share: the next boot, and a GPU that is out of action."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..host import boot, kernel_log, module_builds
from ..host.boot import NextKernel
from ..host.kernel_log import Event
from ..host.machine import os_release
from ..host.module_builds import Build, Source
from ..host.root import Root
from ..lazy import dataclass
from ..report.records import Evidence, Finding, NotChecked, Remedy
from ..report.words import shell_word
from .context import Reader
from .findings import advice, command, finding

_MANAGERS = {"debian": "apt", "ubuntu": "apt", "fedora": "dnf", "rhel": "dnf", "arch": "pacman"}
_NEEDS = {
    "reset": "needs a reset",
    "reboot": "needs a reboot",
    "driver": "cannot be started",
    "repair": "needs repair",
}
_CHECK_HARDWARE = "If it happens again, check the card's power, cooling and seating, or have it replaced"


@dataclass(frozen=True, slots=True)
class Rebuild:
    """Why a kernel lacks a module, in whole sentences, and how it gets one."""

    why: str
    remedies: tuple[Remedy, ...]
    build: Build | None = None
    """None if neither akmods nor DKMS has the source."""


def package_manager(root: Root) -> str | None:
    """ "apt", "dnf" or "pacman", by the distribution's family."""
    release = os_release(root)
    family = f"{release.get('id', '')} {release.get('id_like', '')}".split()
    return next((_MANAGERS[name] for name in family if name in _MANAGERS), None)


def headers_command(root: Root, release: str) -> str | None:
    """The command that installs a kernel's headers. None for a distribution that is not known."""
    match package_manager(root):
        case "apt":
            prefix = "proxmox" if release.endswith("-pve") else "linux"
            return f"sudo apt install {shell_word(f'{prefix}-headers-{release}')}"
        case "dnf":
            # Each flavour's package has a name of its own, and all provide this.
            return f"sudo dnf install {shell_word(f'kernel-devel-uname-r = {release}')}"
        case "pacman":
            return f"sudo pacman -S {shell_word((boot.package_base(root, release) or 'linux') + '-headers')}"
    return None


def build_command(source: Source, release: str) -> str:
    if source.tool == "akmods":
        return f"sudo akmods --force --kernels {shell_word(release)}"
    return (
        f"sudo dkms install --force {shell_word(f'{source.name}/{source.version}')} -k {shell_word(release)}"
    )


def rebuild(root: Root, source: Source, release: str) -> Rebuild:
    """What has become of this source's build for a kernel that lacks its module."""
    build, tool, line = (
        module_builds.build_of(root, source, release),
        source.tool,
        build_command(source, release),
    )
    if build.state == "no-headers":
        why = f"{tool} cannot build it, because the headers of {release} are not installed."
        if headers := headers_command(root, release):
            fixes = [command("Install the headers and build the module", f"{headers} && {line}")]
        else:
            fixes = [command(f"Install the headers of {release}, then build the module", line)]
    elif build.state == "running":
        why = f"{tool} is at work now." + " If it is cut short, it starts again at boot." * build.at_boot
        check = f"modinfo -k {shell_word(release)} -F version {shell_word(source.name)}"
        fixes = [command("Wait for it before you reboot; this then prints the module's version", check)]
    elif build.state == "failed":
        quoted = f'"{build.cause}"' if build.cause else "see its log"
        why = f"The build by {tool} failed: {quoted} ({build.log})."
        fixes = [command("Mend that, or install a driver that supports this kernel; then build again", line)]
    elif build.at_boot:
        why = f"{tool} will build it during that boot, which then takes some minutes longer."
        fixes = [command("Build it now, and so learn whether it builds", line)]
    else:
        why = f"{tool} has left no log of a build for this kernel, and does not run at boot."
        fixes = [command("Build the module", line)]
    return Rebuild(why, tuple(fixes), build)


def next_boot(
    rule: str,
    module: str,
    kernel: NextKernel,
    problem: str,
    effect: str,
    cure: Rebuild,
    fallback: str | None,
) -> Finding:
    """`problem` follows the kernel's name. `fallback` is a kernel that has the right module."""
    build = cure.build
    which = f"{kernel.chosen_by} starts it by default" if kernel.chosen_by else "it is the newest kernel"
    evidence = [Evidence("note", f"{kernel.release} is taken to boot next, since {which}")]
    evidence += [Evidence("log", build.cause, name=build.log)] if build and build.cause else []
    mends_itself = bool(build and build.mends_itself)
    return finding(
        rule,
        module,
        "info" if mends_itself else "warning",
        "predicted",
        f"The next boot starts kernel {kernel.release}, which {problem}",
        cause=cure.why if mends_itself else f"{effect} {cure.why}",
        variant=build.state if build else "",
        files=[build.log] if build else [],
        evidence=evidence,
        remedies=[
            *cure.remedies,
            advice(f"Until then, choose {fallback} in the boot menu")
            if fallback and not mends_itself
            else None,
        ],
    )


def next_boot_gaps(probe: str, kernel: NextKernel, cure: Rebuild | None) -> Iterator[NotChecked]:
    if kernel.unread:
        reason = f"which kernel boots next: {kernel.unread} cannot be read, so the newest is assumed"
        yield NotChecked(probe, reason, files=(kernel.unread,))
    if cure and cure.build and cure.build.log and cure.build.cause is None:
        reason = f"why the module's build failed: {cure.build.log} cannot be read"
        yield NotChecked(probe, reason, files=(cure.build.log,))


def log_gap(probe: str, root: Root) -> Iterator[NotChecked]:
    """For a log that could not be read. A root that has saved none gets no line."""
    if root.live:
        yield NotChecked(probe, "whether the GPU itself is at fault: this user may not read the kernel's log")
    for path in kernel_log.saved_logs(root):
        yield NotChecked(probe, f"whether a GPU is out of action: {path} cannot be read", files=(path,))


def log_lines(reader: Reader) -> list[str] | None:
    """The kernel's log, which is read once in a scan for all vendors. None if it cannot be read."""
    return reader.once("kernel-log", lambda: kernel_log.read(reader.root))


def out_of_action(rule: str, name: str, event: Event, reset: str, notes: Iterable[str] = ()) -> Finding:
    """The finding for one GPU. `reset` is the vendor's command that resets it."""
    reboot = command("Reboot; if the GPU stays away, switch the machine off and on", "sudo systemctl reboot")
    usual = {
        "reset": [command("End its programs, and reset it", reset), reboot],
        "reboot": [reboot, advice(_CHECK_HARDWARE)],
        "repair": [advice("Have the card checked or replaced by its vendor")],
    }
    return finding(
        rule,
        event.address or "gpu",
        "error",
        "predicted" if event.lasting else "suspected",
        f"{name} {_NEEDS[event.action]}: {event.meaning}",
        cause="The fault is in the GPU or in its kernel driver, so no change of libraries will help.",
        caveat="" if event.lasting else "the log does not show whether the GPU has recovered since",
        variant=event.action,
        evidence=[Evidence("log", event.said), *(Evidence("note", note) for note in notes)],
        remedies=[advice(event.advice)] if event.advice else usual[event.action],
    )
