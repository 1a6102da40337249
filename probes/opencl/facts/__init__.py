"""What OpenCL adds to the facts of any loader: other loaders, PoCL's cache folder and known pairs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from envaudit import Change, Reader, Scenario, Target
from envaudit.kernels.cache_folder import is_closed, nearest
from envaudit.toolkit import find_program, invoking_user, kfd, may_open, read_table

from ...icd.facts import Facts, Stack, gather_api, stack_with
from ...icd.facts.vendors import Vendor
from .loaders import API, VENDORS

CACHE_VARIABLE = "POCL_CACHE_DIR"
LINKER = "ld"


class ClosedCache(NamedTuple):
    """A cache folder that PoCL cannot write. It needs one even with the cache off."""

    folder: str
    variable: str | None
    """The one that the folder follows from."""
    obstacle: str
    """The nearest path to the folder that exists."""
    way_out: Change | None
    """A change that leads to a private folder that can be written."""


class Disagreement(NamedTuple):
    """Vendors that one installed loader sees and another does not."""

    blind: Stack
    seeing: Stack
    missed: list[Vendor]
    blind_wins: bool
    """The blind loader is the one that programs use."""
    folder: str
    """Where the blind loader looks."""
    additions: list[Vendor]
    """The missed vendors, each with a new manifest in that folder. Empty where that cannot help."""


class KnownPair(NamedTuple):
    """The installed vendors of both sides of a row of known.toml."""

    row: Mapping[str, Any]
    one: list[Vendor]
    other: list[Vendor]
    gpus: list[str]
    """The architectures of the machine's AMD GPUs."""

    @property
    def affected(self) -> list[str]:
        return [gfx for gfx in self.gpus if gfx in self.row["gfx"]]


@dataclass(frozen=True, eq=False)
class OpenclFacts(Facts):
    closed_cache: ClosedCache | None
    disagreements: tuple[Disagreement, ...]
    known_pairs: tuple[KnownPair, ...]
    system_linker: str | None
    """Where the linker is installed, whether or not PATH leads there."""


def gather(reader: Reader, target: Target) -> OpenclFacts | None:
    if not (facts := gather_api(reader, API, target)):
        return None
    return OpenclFacts(
        **vars(facts),
        closed_cache=_closed_cache(reader, facts.stack),
        disagreements=tuple(_disagreements(reader, facts)),
        known_pairs=tuple(_known_pairs(reader, facts.stack)),
        system_linker=find_program(LINKER, target.scenario.setting(PATH=None)),
    )


def _closed_cache(reader: Reader, stack: Stack) -> ClosedCache | None:
    # Another root has no user, and a running process may be another user's.
    if not (stack.loader and reader.root.live) or reader.options.pid is not None:
        return None
    user, scenario = invoking_user(reader.env), stack.target.scenario
    scenario = scenario.setting(HOME=user.home) if user else scenario

    def can_write(folder: str) -> bool:
        if not user:
            return not is_closed(folder)
        place = nearest(folder)
        return bool(folder and reader.root.is_dir(place) and may_open(reader.root, place, user))

    variable, folder = _cache_folder(scenario)
    if can_write(folder):
        return None
    changes = [Change("unset-variable", CACHE_VARIABLE)] if CACHE_VARIABLE in scenario.env else []
    bases = (scenario.env.get(name, "") for name in ("XDG_RUNTIME_DIR", "TMPDIR"))
    changes += [Change("set-variable", CACHE_VARIABLE, f"{base}/pocl") for base in bases if _is_private(base)]
    usable = (change for change in changes if can_write(_cache_folder(scenario.changed([change]))[1]))
    return ClosedCache(folder, variable, nearest(folder), next(usable, None))


def _cache_folder(scenario: Scenario) -> tuple[str | None, str]:
    """The variable that decides, and the folder (pocl_cache_init_topdir in lib/CL/pocl_cache.c)."""
    env, cwd = scenario.env, scenario.cwd
    if CACHE_VARIABLE in env:
        return CACHE_VARIABLE, env[CACHE_VARIABLE] and os.path.join(cwd, env[CACHE_VARIABLE])
    inside = "pocl/kcache" if env.get("POCL_KERNEL_CACHE", "1").startswith("1") else "pocl/uncached"
    if env.get("XDG_CACHE_HOME"):
        return "XDG_CACHE_HOME", os.path.join(cwd, env["XDG_CACHE_HOME"], inside)
    if "HOME" in env:
        return "HOME", os.path.join(cwd, f"{env['HOME']}/.cache", inside)
    return None, f"/tmp/{inside}"


def _is_private(folder: str) -> bool:
    """PoCL loads code from its cache, so no other user may be able to make that folder first."""
    return os.path.isabs(folder) and os.path.isdir(folder) and not os.stat(folder).st_mode & 0o022


def _disagreements(reader: Reader, facts: Facts) -> Iterator[Disagreement]:
    winner = facts.stack
    for path in facts.other_loaders if winner.loader else ():
        other = stack_with(reader.linker, API, winner.target, path)
        # What the winner drops, or a bad setting hides from it, has a finding of its own.
        known = {vendor.path for vendor in winner.vendors}
        missed = [vendor for vendor in other.usable if vendor.path not in known]
        if missed and not winner.discovery.bad_settings:
            yield _disagreement(reader, winner, other, missed, blind_wins=True)
            continue
        # A package's own vendors are not meant for any other loader.
        seen = {vendor.path for vendor in other.usable}
        if missed := [each for each in winner.usable if each.path not in seen and not each.entry.bundled]:
            yield _disagreement(reader, other, winner, missed, blind_wins=False)


def _disagreement(
    reader: Reader, blind: Stack, seeing: Stack, missed: list[Vendor], *, blind_wins: bool
) -> Disagreement:
    folder = blind.target.scenario.env.get(VENDORS) or blind.discovery.default_folder
    additions = []
    for vendor in missed:
        manifest = os.path.join(folder, f"{vendor.name}.icd")
        entry = replace(vendor.entry, manifest=manifest, content=f"{vendor.entry.library}\n")
        additions.append(replace(vendor, entries=(entry,)))
    # A vendor whose manifest the blind loader reads already would be dropped again.
    dropped = {vendor.entry.origin for vendor in blind.vendors} & {vendor.entry.origin for vendor in missed}
    if dropped or reader.root.is_file(folder) or any(reader.root.exists(v.entry.origin) for v in additions):
        additions = []
    return Disagreement(blind, seeing, missed, blind_wins, folder, additions)


def _known_pairs(reader: Reader, stack: Stack) -> Iterator[KnownPair]:
    vendors = [vendor for vendor in stack.vendors if not vendor.lost]
    for row in read_table(__file__, "known.toml")["conflict"]:
        one = [vendor for vendor in vendors if vendor.family in row["one"]]
        other = [vendor for vendor in vendors if vendor.family in row["other"]]
        if one and other:
            gpus = dict.fromkeys(node.gfx for node in kfd.nodes(reader.root) if node.gfx)
            yield KnownPair(row, one, other, list(gpus))
