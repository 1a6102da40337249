"""ROCm's libraries: those that do not load or belong together, and runtimes that fail."""

from __future__ import annotations

import os
from collections.abc import Iterable

from envaudit import Canary, Evidence, Finding, Outcome, Remedy, new_finding
from envaudit.toolkit import (
    Failure,
    Loaded,
    advice,
    listed,
    refusal_evidence,
)

from ..facts import Facts
from ..facts.gpus import (
    KFD,
)
from ..facts.libraries import Stack, role_of
from . import crashed_in, libraries_of, meaning


def unloadable(facts: Facts, stack: Stack, library: Loaded, failure: Failure) -> Finding:
    """Its bad edges let the scan merge it with what `linkage` reports."""
    return new_finding(
        "rocm.library-unloadable",
        str(role_of(library.path)),
        "error",
        "predicted",
        f"ROCm's {library.elf.soname or os.path.basename(library.path)} cannot be loaded",
        target=facts.target,
        cause=failure.message,
        files=[library.path, failure.requester.path if failure.requester else None, failure.path],
        evidence=[refusal_evidence(each) for each in stack.failures if each.requester is failure.requester],
        remedies=[advice("Install what it needs, from the release that it was built for")],
    )


def mixed_releases(facts: Facts, stack: Stack, fixes: Iterable[Remedy]) -> Finding:
    """For a stack that is `mixed`."""
    releases = {obj: stack.releases[obj.path] for obj in stack.mixed}
    subject = "+".join(sorted({str(role_of(obj.path)) for obj in releases}))
    if stack.doubled:
        subject, title = f"two-{subject}", f"One process loads two {subject.upper()} runtimes"
        cause = "Calls meant for one copy bind to the other, and neither knows the other's streams or memory."
    else:
        title = f"One process mixes ROCm {listed(dict.fromkeys(map(str, releases.values())))}"
        cause = "ROCm's libraries keep their names across releases, but are built and tested as a set."
    return new_finding(
        "rocm.mixed-releases",
        subject,
        "warning",
        "suspected",
        title,
        target=facts.target,
        cause=cause,
        files=[obj.path for obj in releases],
        evidence=[_how_loaded(obj, release) for obj, release in releases.items()],
        remedies=[*fixes, advice("Build or install every part for one ROCm release")],
    )


def _how_loaded(obj: Loaded, release: str | None) -> Evidence:
    text = f"{obj.path} (ROCm {release})" if release else obj.path
    text += f" is loaded for {os.path.basename(obj.loaded_by.path)}" if obj.loaded_by else " is loaded"
    text += f", through {obj.place.setting}" if obj.place and obj.role != "preload" else ""
    return Evidence("load", text, obj.loaded_by.path if obj.loaded_by else None, obj.path, obj.name)


def runtime_fails(facts: Facts, stack: Stack, canary: Canary, outcome: Outcome) -> Finding:
    """For a failed start of the HSA runtime, or a failed launch with HIP."""
    role, wrong = canary.steps[0].driver, outcome.kind == "wrong-value"
    title = "The HSA runtime does not start" if role == "hsa" else "HIP cannot run a kernel"
    return new_finding(
        "rocm.init-fails" if role == "hsa" else "rocm.launch-fails",
        role,
        "warning" if wrong else "error",
        "suspected",
        "A HIP kernel computes wrong values" if wrong else title,
        target=facts.target,
        cause=meaning(outcome),
        established=False,
        files=[*libraries_of(stack, canary), crashed_in(outcome)],
    )


def not_for_wsl(facts: Facts, library: Loaded, working: str, fixes: Iterable[Remedy]) -> Finding:
    """For an HSA runtime that shows no GPU under WSL, where the `working` copy does."""
    return new_finding(
        "rocm.init-fails",
        "hsa",
        "error",
        "suspected",
        "This HSA runtime does not find the GPU under WSL",
        target=facts.target,
        cause=f"WSL offers the GPU through /dev/dxg and has no {KFD}. {working} finds it, "
        f"and {library.path} does not.",
        files=[library.path, working],
        remedies=fixes,
    )
