"""The findings for a duplicate runtime and for a split one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envaudit import Evidence, Finding, Outcome, Remedy, Target, new_finding
from envaudit.toolkit import experiment, listed

from .facts import MASK, THREAD_NUMBER, Clash

_REFUSAL = "LLVM's and Intel's runtimes each refuse to start where another copy is running."
_SPLIT = (
    "One runtime starts its threads, and the other, which knows nothing of them, tells each that it is "
    "number 0. Work that is divided by thread number is then done twice or not at all."
)
_CONDITIONS = {
    "none": "",
    "opens both": " It holds the names of both, and fails once it has opened and used both.",
    "handle": " Every call that is bound by name goes to the first, so it takes a call through a handle "
    "(dlsym or ctypes) to start the other.",
    "both packages": " It takes both packages in one process.",
    "unopened": " No code was seen to open {}.",
}


def suspicion(target: Target, clash: Clash, remedies: Sequence[Remedy]) -> Finding:
    """A split follows from the bindings. Whether two runtimes refuse each other, only a trial tells."""
    consumers = [use.consumer.path for use in clash.uses if use.consumer]
    if clash.is_duplicate:
        title = f"Two OpenMP runtimes, {_names(clash)}, abort a process that starts both (OMP error 15)"
    else:
        title = f"The parallel regions of {os.path.basename(consumers[0])} are split between {_names(clash)}"
    condition = _CONDITIONS[clash.condition].format(os.path.basename(clash.unopened))
    return new_finding(
        "openmp.duplicate-runtime" if clash.is_duplicate else "openmp.split-runtime",
        clash.subject,
        clash.severity,
        "suspected" if clash.is_duplicate else "predicted",
        title,
        target=target,
        cause=(_REFUSAL if clash.is_duplicate else _SPLIT) + condition,
        files=[*(obj.path for obj in clash.runtimes), *consumers],
        evidence=_bindings(clash),
        remedies=remedies,
    )


def strikes_by_itself(found: Finding) -> Finding:
    """The finding, once the calls that are bound by name have been seen to start both runtimes."""
    return replace(found, severity="error", cause=_REFUSAL)


def with_mask(found: Finding, value: str, masked: Outcome) -> Finding:
    """The finding for a user who has set KMP_DUPLICATE_LIB_OK. `masked` is the trial with that value."""
    found = replace(found, evidence=(*found.evidence, Evidence("variable", f"{MASK}={value}", name=MASK)))
    if masked.passed:
        control = experiment(f"with {MASK}={value}", "control", [masked])
        found = replace(found, experiments=(*found.experiments, control))
    elif masked.failed or value.lower() not in ("true", "1", "yes", "on"):
        return found
    cause = f"{found.cause} {MASK} hides the abort, at the risk of wrong results and too many threads."
    return replace(found, severity="warning" if found.severity == "error" else found.severity, cause=cause)


def concluded(found: Finding, clash: Clash) -> Finding:
    """The settled finding in its final words. A runtime's own message says more than its abort's frame."""
    if found.verdict == "cleared":
        return replace(found, title=f"{_names(clash)} work together", cause="")
    experiments = []
    for each in found.experiments:
        messages = (line for line in each.output.splitlines() if line.startswith("OMP: Error"))
        experiments.append(replace(each, detail=next(messages, each.detail)))
    return replace(found, experiments=tuple(experiments))


def _names(clash: Clash) -> str:
    return listed(os.path.basename(obj.path) for obj in clash.runtimes)


def _bindings(clash: Clash) -> Iterator[Evidence]:
    for use in clash.uses:
        if use.consumer is None:
            continue
        symbols = (use.symbol, THREAD_NUMBER) if use.is_split else (use.symbol,)
        for symbol, provider in zip(symbols, use.providers, strict=False):
            text = f"{os.path.basename(use.consumer.path)} takes {symbol} from {provider.path}"
            yield Evidence(
                "binding", text, use.consumer.path, provider.path, symbol, bad=symbol == THREAD_NUMBER
            )
