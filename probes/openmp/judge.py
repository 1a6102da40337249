"""From a case of clashing runtimes to a finding, with its trial and tested remedies."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.audit.findings import finding, remedy
from envaudit.audit.names import stable
from envaudit.audit.target import Target
from envaudit.canary.lab import side_by_side
from envaudit.canary.proof import experiment
from envaudit.canary.spec import Canary
from envaudit.linker import Linker, Loaded, Process
from envaudit.report.records import (
    Change,
    Evidence,
    Experiment,
    Finding,
    Remedy,
    Step,
)
from envaudit.report.words import listed

from ..numeric.cures import variable_remedies
from .cases import Case, in_process
from .uses import GNU_FORK, NUMBER, Use, directly, is_bare, uses_in

MASK = "KMP_DUPLICATE_LIB_OK"
RANKS = ("error", "warning", "info")


def subject_of(case: Case) -> str:
    return "+".join(sorted(stable(obj.elf.soname or obj.path) for obj in _runtimes(case.uses)))


def _runtimes(uses: Sequence[Use]) -> list[Loaded]:
    return list(dict.fromkeys(provider for use in uses for provider in use.providers))


def _canary(
    linker: Linker, process: Process, uses: Sequence[Use], runtimes: Collection[str], label: str = ""
) -> Canary:
    providers = [obj for obj in process.objects if obj.path in runtimes]
    consumers = [use.consumer for use in uses if use.consumer]
    # Bound at once, so that each slot holds its function and no stub.
    scenario = standin.holding(linker, process, providers, consumers).setting(LD_BIND_NOW="1", **{MASK: None})
    names = (os.path.basename((use.consumer or use.runtime).path) for use in uses)
    return Canary(
        scenario,
        (Step("openmp", {"regions": [use.region() for use in uses]}),),
        label or ", then ".join(names),
    )


def judged(audit: Audit, target: Target, case: Case, runtimes: Collection[str]) -> Finding:
    process, uses, lab = case.process, case.uses, audit.lab
    severity, condition, duplicate = case.severity, case.condition, len(uses) > 1
    trial = _canary(audit.linker, process, uses, runtimes)
    providers = [provider for use in uses for provider in use.providers]
    controls = [_alone(audit.linker, process, use.runtime) for use in uses]
    suspects = [obj.path for obj in providers]
    proof = lab.prove(
        trial, *controls, suspects=suspects, otherwise="suspected" if duplicate else "predicted"
    )
    proof = standin.faithful(
        replace(proof, experiments=tuple(map(_in_its_own_words, proof.experiments))), providers
    )
    evidence = [edge for use in uses for edge in _edges(use)]
    # Runtimes bind to each other too, so a call into the first alone can start both.
    shadowed = duplicate and uses[0].consumer and not uses[1].consumer and uses[1].runtime.role != "opened"
    if (
        shadowed
        and proof.verdict == "confirmed"
        and lab.run(_canary(audit.linker, process, uses[:1], runtimes)).failed
    ):
        severity, condition = "error", ""
    if duplicate and (value := process.scenario.env.get(MASK)) is not None:
        masked = trial.on(trial.scenario.setting(**{MASK: value}), f"with {MASK}={value}")
        evidence.append(Evidence("variable", f"{MASK}={value}", name=MASK))
        outcome = lab.run(masked)
        if outcome.passed or (not outcome.failed and value.lower() in ("true", "1", "yes", "on")):
            severity = "warning" if severity == "error" else severity
            condition += f" {MASK} hides the abort, at the risk of wrong results and too many threads."
            shown = [experiment(masked.label, "control", [outcome])] if outcome.passed else []
            proof = replace(proof, experiments=(*proof.experiments, *shown))
    title, cause = _words(case, cleared=proof.verdict == "cleared")
    return finding(
        case.rule,
        subject_of(case),
        severity,
        proof,
        title,
        target=target,
        cause=f"{cause} {condition.strip()}".strip(),
        files=[*(obj.path for obj in providers), *(use.consumer.path for use in uses if use.consumer)],
        evidence=evidence,
        remedies=[] if proof.verdict == "cleared" else _remedies(audit, case, runtimes),
    )


def _alone(linker: Linker, process: Process, runtime: Loaded) -> Canary:
    step = Step("openmp", {"regions": [directly(runtime).region()]})
    return Canary(standin.alone(linker, process, runtime), (step,), f"{os.path.basename(runtime.path)} alone")


def _in_its_own_words(record: Experiment) -> Experiment:
    """The runtime's message says more than the frame of its abort."""
    lines = (line for line in record.output.splitlines() if line.startswith("OMP: Error"))
    return replace(record, detail=next(lines, record.detail))


def _edges(use: Use) -> Iterator[Evidence]:
    if use.consumer:
        for symbol, provider in zip((use.symbol, NUMBER), use.providers[: 1 + use.is_split], strict=False):
            text = f"{os.path.basename(use.consumer.path)} takes {symbol} from {provider.path}"
            yield Evidence("binding", text, use.consumer.path, provider.path, symbol, bad=symbol == NUMBER)


def _words(case: Case, *, cleared: bool) -> tuple[str, str]:
    names = listed(os.path.basename(obj.path) for obj in _runtimes(case.uses))
    if cleared:
        return f"{names} work together", ""
    if case.rule == "openmp.duplicate-runtime":
        return (
            f"Two OpenMP runtimes, {names}, abort a process that starts both (OMP error 15)",
            "LLVM's and Intel's runtimes each refuse to start where another copy is running.",
        )
    consumer = os.path.basename(case.uses[0].consumer.path) if case.uses[0].consumer else ""
    return (
        f"The parallel regions of {consumer} are split between {names}",
        "One runtime starts its threads, and the other, which knows nothing of them, tells each that it is "
        "number 0. Work that is divided by thread number is then done twice or not at all.",
    )


def _remedies(audit: Audit, case: Case, runtimes: Collection[str]) -> list[Remedy | None]:
    scenario = case.process.scenario
    ideas = list(variable_remedies(scenario.env))
    for obj in _runtimes(case.uses):
        if is_bare(obj.elf) and not {" ", ":"} & set(obj.path):
            change = Change("prepend-entry", "LD_PRELOAD", obj.path)
            ideas.append(remedy(f"Preload {obj.path}, so that it takes every OpenMP call", change))

    def tried(idea: Remedy) -> Remedy | None:
        after = audit.linker.load(scenario.changed(idea.changes))
        known = {
            *runtimes,
            *(o.path for o in after.objects if o.elf.mentioned([GNU_FORK]) and o.elf.defines(GNU_FORK)),
        }
        remaining = [other.severity for other in in_process(after, known)]
        uses = uses_in(after, known)[:8]
        worse = any(RANKS.index(severity) < 2 for severity in remaining) or (
            remaining and case.severity == "info"
        )
        if worse or not uses or len(after.failures) > len(case.process.failures):
            return None
        return audit.lab.try_remedy(idea, _canary(audit.linker, after, uses, known))

    advice = "Build or install both sides against one OpenMP runtime, linked dynamically"
    return [*side_by_side(tried, ideas), remedy(advice, Change("advice", advice))]
