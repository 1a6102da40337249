"""The rules that only OpenCL has."""

from __future__ import annotations

import os
import re

from envaudit import Evidence, Finding, Outcome, Remedy, new_finding
from envaudit.toolkit import Proof, Severity, listed

from ..icd.facts import Stack
from ..icd.facts.vendors import Vendor
from ..icd.rules import with_cause
from .facts import LINKER, ClosedCache, Disagreement, KnownPair
from .facts.loaders import FILENAMES, OCL_ICD, VENDORS

# The messages of clang's driver, and those of GNU ld, gold and lld.
_NO_LINKER = re.compile(r"unable to execute command: (Executable .* doesn't exist|.*No such file)")
_NO_INPUT = re.compile(
    r"(?:cannot find|cannot open|unable to find library) (-l[\w+]+|\S*crt\w+\.o|\S*libgcc[\w.]+)"
)


def cache_unusable(
    stack: Stack, pocl: Vendor, cache: ClosedCache, severity: Severity, proof: Proof, cure: Remedy | None
) -> Finding:
    obstacle = f"{cache.obstacle} cannot be written" if cache.folder else "that is no folder's name"
    return new_finding(
        "opencl.cache-unusable",
        "pocl",
        severity,
        proof,
        f"{pocl.label} can run no kernel, because it cannot write its cache folder",
        target=stack.target,
        cause=f"{pocl.label} builds every kernel in {cache.folder or repr(cache.folder)}, and {obstacle}.",
        files=pocl.files,
        evidence=[Evidence("note", f"the folder follows from {cache.variable}")] if cache.variable else [],
        remedies=[cure],
    )


def lacking_for_link(outcome: Outcome) -> list[str]:
    """What clang or the linker said was missing, if PoCL failed in linking a kernel."""
    if "Final linking of kernel" not in outcome.output:
        return []
    return (
        [LINKER]
        if _NO_LINKER.search(outcome.output)
        else list(dict.fromkeys(_NO_INPUT.findall(outcome.output)))
    )


def cannot_link(
    broken: Finding, pocl: Vendor, lacking: list[str], system_linker: str | None, cure: Remedy | None
) -> Finding:
    if LINKER in lacking:
        variant, needs = "no-linker", f"the system linker, {LINKER}, which is not on PATH"
        detail = f"PATH does not lead to {system_linker}" if system_linker else "none is installed"
    else:
        variant, needs = (
            "no-runtime",
            f"the C compiler's runtime files ({listed(lacking, 3)}), which are missing",
        )
        detail = "that cannot find them"
    title = f"{pocl.label} can run no kernel: it needs {needs}"
    cause = f"{pocl.label} makes each kernel into a shared library with the system linker, and {detail}."
    return with_cause(broken, title, cause, variant, [cure])


def loaders_disagree(
    disagreement: Disagreement, severity: Severity, proof: Proof, cure: Remedy | None
) -> Finding:
    """`severity` is that of losing the missed vendors."""
    blind, seeing, missed = disagreement.blind, disagreement.seeing, disagreement.missed
    # An environment with a loader and vendors of its own is whole, unless that costs it a GPU.
    self_sufficient = blind.usable and not any(vendor.gpu or not vendor.entry.manifest for vendor in missed)
    role = "in use" if disagreement.blind_wins else "that programs do not use now"
    reasons = listed(dict.fromkeys(_why_missed(disagreement, vendor) for vendor in missed))
    labels = listed(vendor.label for vendor in missed)
    return new_finding(
        "opencl.loaders-disagree",
        f"{blind.discovery.maker.lower()}:{'+'.join(sorted(vendor.name for vendor in missed))}",
        severity if disagreement.blind_wins and not self_sufficient else "info",
        proof,
        f"The OpenCL loader {role} does not see {labels}, because {reasons}",
        target=blind.target,
        cause=f"{seeing.loader} finds {labels}. {blind.loader} does not, because {reasons}.",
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
        return f"{os.path.basename(origin)} {dropped.entry.flaw.text}"
    if dropped and dropped.failure:
        return f"it binds every symbol at once, and then {dropped.failure.message}"
    if blind.discovery.bad_settings:
        return f"{VENDORS} {blind.discovery.bad_settings[0].text}"
    if origin == FILENAMES:
        return f"{maker if maker == OCL_ICD else 'it'} ignores {FILENAMES}"
    if env.get("OPENCL_VENDOR_PATH") and not env.get(VENDORS):
        return f"only {OCL_ICD} heeds OPENCL_VENDOR_PATH"
    return f"it reads {disagreement.folder} and no other folder"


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
