"""Running a stack: what each canary shows, and the findings for failures that no other rule explains."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from dataclasses import replace

from envaudit.audit.findings import advice, finding
from envaudit.audit.probe import Result
from envaudit.canary.lab import hung_on_gpu
from envaudit.canary.spec import Canary, Outcome, telling_frame
from envaudit.linker import Failure
from envaudit.report.records import Checked, Evidence, Finding, Item, NotChecked, Severity

from .canaries import Canaries
from .installations import role_of
from .trials import Trials, Work
from .visibility import View

# Compiled for where no GPU names another. Every release since ROCm 4.1 knows it.
COMMON_TARGET = "gfx90a"

Check = Generator[Result, None, bool]
"""Yields its results, and returns whether nothing failed."""


def unloadable(trials: Trials) -> Finding | None:
    """A library of ROCm's that the loader would refuse. Its bad edges let `linkage` report it only once."""
    stack = trials.stack
    chains = ((f, f.requester.chain) for f in stack.failures if f.requester and not f.deferred)
    refused = ((failure, obj) for failure, chain in chains for obj in reversed(chain) if role_of(obj.path))
    if (first := next(refused, None)) is None:
        return None
    failure, library = first
    role = str(role_of(library.path))
    suspicion = finding(
        "rocm.library-unloadable",
        role,
        "error",
        "predicted",
        f"ROCm's {library.elf.soname or os.path.basename(library.path)} cannot be loaded",
        target=stack.target,
        cause=failure.message,
        files=[library.path, failure.requester.path if failure.requester else None, failure.path],
        evidence=[_edge(each) for each in stack.failures if each.requester is failure.requester],
        remedies=[advice("Install what it needs, from the release that it was built for")],
    )
    return _diagnosed(trials, suspicion, lambda each: each.load(role))


def _edge(failure: Failure) -> Evidence:
    source = failure.requester.path if failure.requester else None
    return Evidence("load", failure.message, source, failure.path, failure.name, bad=True)


def compilers(trials: Trials, view: View) -> Check:
    """hiprtc runs comgr, so it is not tried where comgr fails alone."""
    for processor in processors(view):
        for role in ("comgr", "hiprtc"):
            if (canary := trials.canaries.compile(role, processor)) is None:
                continue
            outcome = trials.audit.lab.run(canary)
            yield from _record(trials, canary, outcome)
            if outcome.failed:
                yield _cannot_compile(trials, view, role, processor, outcome)
                return False
    return True


def processors(view: View) -> list[str]:
    return list(dict.fromkeys(gpu.isa.processor for gpu in view.gpus if gpu.isa)) or [COMMON_TARGET]


def _cannot_compile(trials: Trials, view: View, role: str, processor: str, outcome: Outcome) -> Finding:
    common = trials.canaries.compile(role, COMMON_TARGET)
    too_old = processor != COMMON_TARGET and common is not None and trials.audit.lab.run(common).passed
    severity: Severity = "error"
    if view.gpus and view.gpus[0].isa and view.gpus[0].isa.processor != processor:
        severity = "info"
    library = trials.canaries.hiprtc if role == "hiprtc" else trials.stack.first(role)
    comgr = trials.stack.first("comgr")
    suspicion = finding(
        "rocm.gpu-unsupported" if too_old else "rocm.compile-fails",
        processor if too_old else role,
        severity,
        "suspected",
        f"This ROCm cannot compile for the {processor}" if too_old else f"{role} cannot compile a kernel",
        target=trials.stack.target,
        cause=f"It compiles for {COMMON_TARGET}, so it does not know this GPU."
        if too_old
        else _cause(outcome, comgr is None),
        files=[*(obj.path for obj in (library, comgr) if obj), _crashed_in(outcome)],
        remedies=[advice(f"Install a ROCm release that supports {processor}")] if too_old else [],
    )
    return _diagnosed(
        trials, suspicion, lambda each: each.compile(role, processor), common if too_old else None
    )


def _cause(outcome: Outcome, no_comgr: bool = False) -> str:
    if no_comgr:
        return "HIP opens libamd_comgr to compile and to load code, and the loader finds none."
    if "file not found" in outcome.detail:
        return "It needs a header that is not installed. C++ headers are in libstdc++'s development package."
    return "cause not established"


def start(trials: Trials, *, expects_gpu: bool) -> Check:
    """Without a GPU `hsa_init` returns an error, which is no fault. A crash is one anywhere."""
    return _run(
        trials,
        "rocm.init-fails",
        "hsa",
        "The HSA runtime does not start",
        lambda each: each.start(need_device=expects_gpu),
    )


def launch(trials: Trials, *, expects_gpu: bool) -> Check:
    def work(canaries: Canaries) -> Canary | None:
        return canaries.launch(need_device=expects_gpu)

    return _run(
        trials,
        "rocm.launch-fails",
        "hip",
        "HIP cannot run a kernel",
        work,
        trials.canaries.start(need_device=expects_gpu),
    )


def _run(
    trials: Trials, rule: str, role: str, title: str, work: Work, control: Canary | None = None
) -> Check:
    if (canary := work(trials.canaries)) is None:
        return True
    outcome = trials.audit.lab.run(canary)
    yield from _record(trials, canary, outcome)
    if outcome.failed:
        wrong, library = outcome.kind == "wrong-value", trials.stack.first(role)
        suspicion = finding(
            rule,
            role,
            "warning" if wrong else "error",
            "suspected",
            "A HIP kernel computes wrong values" if wrong else title,
            target=trials.stack.target,
            cause="It starts but passes the GPU over, as it does one that its release does not know."
            if "shows no GPU" in outcome.detail
            else _cause(outcome),
            files=[library.path if library else None, _crashed_in(outcome)],
        )
        yield _diagnosed(trials, suspicion, work, control)
    return not outcome.failed


def _diagnosed(trials: Trials, suspicion: Finding, work: Work, control: Canary | None = None) -> Finding:
    """With its proof, and with whichever changes to the environment cure it."""
    if (canary := work(trials.canaries)) is None:
        return suspicion
    outcome = trials.audit.lab.run(canary)
    cures = trials.cures(work) if outcome.failed and not hung_on_gpu(canary, outcome) else []
    suspicion = replace(suspicion, remedies=(*cures, *suspicion.remedies))
    return trials.settle(suspicion, work, control=None if cures else control)


def _record(trials: Trials, canary: Canary, outcome: Outcome) -> Iterator[Result]:
    name = trials.stack.target.name
    if outcome.kind == "unavailable":
        yield NotChecked("rocm", f"{canary.label}: {outcome.detail}", name, outcome.gap)
        return
    yield Item("rocm", "canary", canary.label, name, state=outcome.kind)
    if outcome.passed:
        yield Checked("rocm", outcome.detail, name)
        yield from (NotChecked("rocm", reason, name) for reason in outcome.facts.get("hip.skipped", ()))


def _crashed_in(outcome: Outcome) -> str | None:
    frame = telling_frame(outcome.crash) if outcome.crash else None
    return frame.library if frame else None
