"""The rule `egl.vendor-broken`, for a vendor that initialises no display or is mixed from two releases."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from envaudit import Culprit, Evidence, Finding, Outcome, Remedy, new_finding
from envaudit.toolkit import Proof, advice

from ..icd.facts import Stack
from ..icd.facts.vendors import Vendor
from ..icd.rules import with_cause


def no_display(
    stack: Stack, vendor: Vendor, renderer: str | None, outcome: Outcome, proof: Proof, cure: Remedy | None
) -> Finding:
    said = [line for line in outcome.output.splitlines() if line.startswith("libEGL")]
    unused = f"Its software renderer, {renderer}, is installed and needs no GPU, but does not start."
    return new_finding(
        "egl.vendor-broken",
        vendor.name,
        "error",
        proof,
        f"EGL programs fail: {vendor.label} can initialise no display",
        target=stack.target,
        cause=unused if renderer else outcome.detail,
        established=False,
        files=[*vendor.files, renderer],
        evidence=[Evidence("log", f"it printed: {line[:300]}") for line in said[:1]],
        remedies=[cure],
    )


def mixed_mesa(
    broken: Finding, vendor: Vendor, drivers: str, releases: tuple[str, str], cures: Sequence[Remedy]
) -> Finding:
    """`releases` are those of the vendor and of the DRI drivers."""
    ours, theirs = releases
    folder = os.path.dirname(drivers)
    title = f"libEGL_mesa ({ours}) and the DRI drivers ({theirs}) are of different Mesa releases"
    cause = f"{vendor.path} works only with the drivers of its own release, and gets those in {folder}."
    mend = advice("Install libEGL_mesa and the DRI drivers from one Mesa release")
    explained = with_cause(broken, f"EGL fails: {title}", cause, "mixed-releases", [*cures, mend])
    return replace(explained, culprits=(*broken.culprits, Culprit(drivers)))
