"""The changes that OpenCL's own rules offer."""

from __future__ import annotations

import os
from dataclasses import replace

from envaudit import Audit, Change, Remedy, new_remedy
from envaudit.toolkit import advice, command, listed, remedy_of

from ..icd.canaries import VendorSurvey, listing, with_only
from ..icd.facts.vendors import Vendor
from .canaries import through_blind_loader
from .facts import CACHE_VARIABLE, LINKER, ClosedCache, Disagreement, KnownPair


def other_cache(cache: ClosedCache) -> Remedy:
    line = f'export {CACHE_VARIABLE}="$(mktemp -d)"'
    return remedy_of(cache.way_out) if cache.way_out else command(f"Give it a new folder: {line}", line)


def for_link(
    survey: VendorSurvey, pocl: Vendor, lacking: list[str], system_linker: str | None
) -> Remedy | None:
    """A tested PATH that leads to the linker, or else the package that brings what is lacking."""
    if LINKER in lacking and system_linker:
        # At the end, the folder hides none of the user's own programs.
        folder, trial = os.path.dirname(system_linker), survey.only([pocl])
        line = f'export PATH="$PATH:{folder}"'
        scenario = trial.scenario.setting(PATH=":".join([*trial.scenario.env.entries("PATH"), folder]))
        untested = command(f"Put {folder} on PATH: {line}", line)
        return survey.audit.lab.try_remedy(untested, replace(trial, scenario=scenario))
    if LINKER in lacking:
        return advice("Install the package binutils")
    return advice("Install the packages gcc and libc6-dev (glibc-devel on Fedora)")


def for_disagreement(audit: Audit, disagreement: Disagreement) -> Remedy | None:
    """The tested remedy that mends a variable, or else adds manifests where the blind loader looks."""
    blind = disagreement.blind
    for setting in blind.discovery.bad_settings:
        if setting.repair.kind == "set-variable":
            return audit.lab.try_remedy(remedy_of(setting.repair), through_blind_loader(audit, disagreement))
    if not (entries := [vendor.entry for vendor in disagreement.additions]):
        return None
    summary = f"Add {listed(os.path.basename(entry.origin) for entry in entries)} to {disagreement.folder}"
    untested = new_remedy(
        summary, *(Change("write-manifest", entry.origin, entry.content) for entry in entries)
    )
    afterwards = with_only(audit, blind, [*blind.usable, *disagreement.additions])
    return audit.lab.try_remedy(untested, listing(blind.api, afterwards) if afterwards.gpu else afterwards)


def for_known_pair(pair: KnownPair) -> list[Remedy]:
    """Doing without either side, on a machine with an affected GPU. Untested."""
    return [
        remedy_of(
            *(change for each in side for change in each.off), loses=listed(each.label for each in side)
        )
        for side in (pair.one, pair.other)
        if pair.affected
    ]
