"""Which of a host's libraries each container runtime puts into an image, and what they need of it."""

from __future__ import annotations

import contextlib
import fnmatch
import re
from collections.abc import Collection

from envaudit import Item, Reader, Report, Target
from envaudit.toolkit import ElfError, Root, dataclass, gpus, inventory_of, read_table, yields_to_host

_NATIVE_TOO = {("i386", "x86_64"), ("x32", "x86_64"), ("arm", "aarch64")}
_GLIBC = re.compile(r"GLIBC_(\d+(?:\.\d+)+)")


@dataclass(frozen=True, slots=True)
class Runtime:
    """One way to give a container the GPUs of one vendor."""

    name: str
    label: str
    images: str
    """The kind of image that it runs: "oci" or "apptainer"."""
    vendor: str
    probe: str
    """The probe that lists this vendor's devices."""
    node: str
    libraries: list[str]
    advice: str
    source: str

    def injected(self, host: Report) -> list[Item]:
        items = (item for item in host.inventory if item.probe == "container")
        return [item for item in items if any(fnmatch.fnmatchcase(item.name, p) for p in self.libraries)]


@dataclass(frozen=True, slots=True)
class HostLibrary:
    name: str
    path: str
    glibc: str | None


def gather(reader: Reader, target: Target) -> list[HostLibrary]:
    """What this machine would put into a container. Nothing, if it has no GPU."""
    root, linker = reader.root, reader.linker
    vendors = {gpu.vendor for gpu in gpus(root)}
    usable = (each for each in _runtimes() if each.vendor in vendors or root.exists(each.node))
    names = {name for runtime in usable for pattern in runtime.libraries for name in linker.cached(pattern)}
    # The runtimes ask the linker's cache, and pay no heed to the user's variables.
    plain = target.scenario.setting(LD_LIBRARY_PATH=None, LD_PRELOAD=None)
    found = []
    for name in sorted(names):
        with contextlib.suppress(ElfError):
            if path := linker.locate(name, plain):
                needs = (_GLIBC.fullmatch(n.version) for n in linker.elf(path).versions_needed if not n.weak)
                found.append(
                    HostLibrary(name, path, max((n[1] for n in needs if n), key=release, default=None))
                )
    return found


def runtimes_for(root: Root, host: Report) -> list[Runtime]:
    """Those that would run this image on the host's GPUs. A folder is taken for an OCI image."""
    with_devices = {item.probe for item in host.inventory if item.kind == "device"}
    return [each for each in _runtimes() if each.images == root.runtime and each.probe in with_devices]


def runs_on(machine: str, host: str) -> bool:
    """Whether programs of this architecture need no emulator on a host that `uname -m` calls so."""
    return host in ("", machine) or (machine, host) in _NATIVE_TOO


def release(glibc: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", glibc or "")[:2]))


def users_of(reader: Reader, names: Collection[str]) -> dict[str, str]:
    """The targets' files that would get one of these libraries from the host, each with its name."""
    users: dict[str, str] = {}
    for inventory in (inventory_of(reader, target) for target in reader.targets if target.kind != "host"):
        for elf in inventory.files.values():
            needed = [name for name in elf.needed if name in names and elf.soname not in names]
            if needed and (loaded := inventory.loaded(elf.path)):
                from_host = [name for name in needed if yields_to_host(loaded[0].find(name))]
                users |= {elf.path: from_host[0]} if from_host else {}
    return users


def _runtimes() -> list[Runtime]:
    return [Runtime(**row) for row in read_table(__file__, "runtimes.toml")["runtime"]]
