"""The driver and the GPUs that a container gets from its host, by that host's report."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import replace

from envaudit import Report
from envaudit.toolkit import ElfError, Linker, yields_to_host

from . import libraries, releases
from .driver import Driver, Lookup
from .libraries import DRIVER
from .machine import Gpu, Machine

# NVIDIA's toolkit looks only here (nvidia-container-toolkit, cmd/nvidia-cdi-hook/cudacompat).
_COMPAT_FOLDER = "/usr/local/cuda/compat"
_COMPAT_NOTE = ".note.cuda.fwd_compatibility"


def host_machine(host: Report) -> Machine:
    """The host as its containers see it."""
    items = [item for item in host.inventory if item.probe == "cuda"]
    versions = {item.name: item.version for item in items if item.kind == "driver" and item.version}
    version = versions.get("nvidia") or versions.get(DRIVER)
    gpus = []
    for item in (item for item in items if item.kind == "device"):
        name, _, address = item.name.rpartition(" at ")
        sm = releases.parse((item.version or "").removeprefix("sm_"))
        gpus.append(Gpu(address, name, "nvidia", sm[0] if sm else None))
    return Machine(tuple(gpus), loaded=bool(version), module_version=version, container=True)


def hosted(linker: Linker, lookup: Lookup, machine: Machine) -> Lookup:
    """The search for the driver as it ends once the runtime has put the host's libraries in."""
    if not (machine.gpus and machine.module_version):
        return replace(lookup, winner=None, loaded=None, damaged=None, expects_gpu=False, hosted=True)
    lookup = replace(lookup, better=(), damaged=None, expects_gpu=True, hosted=True)
    by_toolkit = linker.root.runtime == "oci"
    if lookup.winner and not yields_to_host(lookup.loaded):
        return lookup
    if by_toolkit and lookup.winner and _survives_ldconfig(linker, lookup.winner, machine):
        return lookup
    own = (*filter(None, [lookup.winner]), *lookup.others)
    enabled = (each for each in own if by_toolkit and _toolkit_enables(linker, each, machine))
    winner = next(enabled, Driver("", "host", machine.module_version))
    return replace(lookup, winner=winner, loaded=None, others=tuple(each for each in own if each != winner))


def _survives_ldconfig(linker: Linker, driver: Driver, machine: Machine) -> bool:
    """Whether the image's driver stays first in the linker cache, which the toolkit builds again.

    The host's goes into the system's folder, which comes after those that the image has registered
    (nvidia-container-toolkit, internal/ldconfig). Within one folder, the highest version wins.
    """
    folders = libraries.below(linker.root, [""], libraries.table()["drivers"]["defaults"])
    in_the_systems = os.path.dirname(driver.path) in map(linker.root.realpath, folders)
    return not in_the_systems or _is_newer(driver, machine)


def _is_newer(driver: Driver, machine: Machine) -> bool:
    return releases.parse(driver.version) > releases.parse(machine.module_version)


def _toolkit_enables(linker: Linker, driver: Driver, machine: Machine) -> bool:
    """Whether NVIDIA's toolkit puts this forward-compatibility driver in front of the host's."""
    if os.path.dirname(driver.path) != linker.root.realpath(_COMPAT_FOLDER):
        return False
    branch = releases.parse(machine.module_version)[:1]
    if branches := supported_branches(linker, driver):
        return _is_newer(driver, machine) and set(branch) <= set(branches)
    return releases.parse(driver.version)[:1] > branch


def supported_branches(linker: Linker, driver: Driver) -> list[int]:
    """The kernel modules that a forward-compatibility driver says it works with. Empty if it does not say."""
    with contextlib.suppress(ElfError, ValueError, KeyError, TypeError, RecursionError):
        elf = linker.elf(driver.path)
        if section := elf.section(_COMPAT_NOTE):
            note = elf.read(section.offset, min(section.size, 4096))
            return list(map(int, json.loads(note[note.index(b"{") : note.rindex(b"}") + 1])["driver"]))
    return []
