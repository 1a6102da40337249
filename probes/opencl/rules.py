"""The rules that only OpenCL has."""

from __future__ import annotations

import os

from envaudit import Evidence, Finding, Remedy, new_finding
from envaudit.toolkit import Proof, listed

from ..icd.facts import Stack
from ..icd.facts.vendors import Vendor
from .facts import ClosedCache, Disagreement, KnownPair
from .facts.loaders import FILENAMES, OCL_ICD, VENDORS


def cache_unusable(
    stack: Stack, pocl: Vendor, cache: ClosedCache, proof: Proof, cure: Remedy | None
) -> Finding:
    obstacle = f"{cache.obstacle} cannot be written" if cache.folder else "that is no folder's name"
    return new_finding(
        "opencl.cache-unusable",
        "pocl",
        "warning",
        proof,
        f"{pocl.label} can run no kernel, because it cannot write its cache folder",
        target=stack.target,
        cause=f"{pocl.label} builds every kernel in {cache.folder or repr(cache.folder)}, and {obstacle}.",
        files=pocl.files,
        evidence=[Evidence("note", f"the folder follows from {cache.variable}")] if cache.variable else [],
        remedies=[cure],
    )


def loaders_disagree(disagreement: Disagreement, proof: Proof, cure: Remedy | None) -> Finding:
    blind, seeing, missed = disagreement.blind, disagreement.seeing, disagreement.missed
    # An environment with a loader and vendors of its own is whole, unless that costs it a GPU.
    self_sufficient = blind.usable and not any(vendor.gpu or not vendor.entry.manifest for vendor in missed)
    role = "which programs use" if disagreement.blind_wins else "which programs do not use now"
    labels = listed(vendor.label for vendor in missed)
    return new_finding(
        "opencl.loaders-disagree",
        f"{blind.discovery.maker.lower()}:{'+'.join(sorted(vendor.name for vendor in missed))}",
        "warning" if disagreement.blind_wins and not self_sufficient else "info",
        proof,
        f"{blind.loader}, {role}, does not see {labels}; another OpenCL loader does",
        target=blind.target,
        cause=" ".join(dict.fromkeys(_why_missed(disagreement, vendor) for vendor in missed)),
        files=[blind.loader, seeing.loader, *(file for vendor in missed for file in vendor.files)],
        evidence=[_what_it_sees(blind), _what_it_sees(seeing)],
        remedies=[cure],
    )


def _what_it_sees(stack: Stack) -> Evidence:
    labels = listed(vendor.label for vendor in stack.usable) or "no vendor"
    return Evidence("note", f"{stack.loader} ({stack.discovery.maker}) sees {labels}")


def _why_missed(disagreement: Disagreement, vendor: Vendor) -> str:
    blind, origin = disagreement.blind, vendor.entry.origin
    env, maker = blind.target.scenario.env, blind.discovery.maker
    dropped = next((each for each in blind.vendors if each.entry.origin == origin), None)
    if dropped and dropped.entry.flaw:
        return f"{os.path.basename(origin)} {dropped.entry.flaw.text}."
    if dropped and dropped.failure:
        return f"It binds every symbol at once, and then {dropped.failure.message}"
    if blind.discovery.bad_settings:
        return f"{VENDORS} {blind.discovery.bad_settings[0].text}."
    if origin == FILENAMES:
        return f"{maker if maker == OCL_ICD else 'It'} ignores {FILENAMES}."
    if env.get("OPENCL_VENDOR_PATH") and not env.get(VENDORS):
        return f"Only {OCL_ICD} heeds OPENCL_VENDOR_PATH."
    return f"It reads {disagreement.folder} and no other folder."


def known_conflict(stack: Stack, pair: KnownPair, proof: Proof, remedies: list[Remedy]) -> Finding:
    notes = f"AMD GPUs here: {listed(pair.gpus) or 'none'}", pair.row["source"]
    return new_finding(
        "opencl.known-conflict",
        pair.row["name"],
        "error" if pair.affected else "info",
        proof,
        pair.row["title"],
        target=stack.target,
        cause=pair.row["cause"],
        files=[file for vendor in pair.one + pair.other for file in vendor.files],
        evidence=[Evidence("note", note) for note in notes],
        remedies=remedies,
    )
