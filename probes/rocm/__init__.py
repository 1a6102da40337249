"""The probe `rocm`: AMD's compute stack, from the kernel upwards, so that one cause gives one finding."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from envaudit import Audit, Canary, Component, Finding, NotChecked, Outcome, Probe, Step, Target, Trial
from envaudit.toolkit import Result, in_job, kernel_faults

from .. import toolchain
from . import coverage, remedies
from .canaries import Canaries, link_device_libraries
from .facts import Facts, gather, kernel_state
from .facts.code import Code, Toolchain
from .facts.gpus import COMMON_TARGET, RUNTIME_FILTER, Machine, hip_view, runtime_view
from .facts.libraries import Stack, role_of
from .rules import compilers, gpu_code, kernel, libraries, libraries_of, variables

Layer = Generator[Result, None, bool]
"""Yields the results for one layer of the stack, and returns whether the next may be tried."""
Rule = Callable[[Facts, Stack, Canary, Outcome], Finding]
# hiprtc runs comgr, so it is not tried where comgr fails alone.
_COMPILERS = ("comgr", "hiprtc")
# What a GPU that is out of action looks like from above.
_SYMPTOMS = ("rocm.init-fails", "rocm.launch-fails", "rocm.driver-not-loaded")


def examine(audit: Audit) -> Iterator[Result]:
    every = [audit.facts(gather, target) for target in audit.targets]
    if not every:
        return
    machine, with_host = every[0].machine, any(facts.target.kind == "host" for facts in every)
    if with_host and (boot := kernel_state.next_boot(audit.root, machine)):
        yield from kernel_faults.next_boot_gaps("rocm", boot.kernel, boot.cure)
        yield kernel.next_boot(boot)
    results = _examine(audit, every)
    uses_gpu = not audit.host and (with_host or any(facts.stacks for facts in every))
    yield from _with_hardware(audit, machine, results) if uses_gpu else results


def _with_hardware(audit: Audit, machine: Machine, results: Iterable[Result]) -> Iterator[Result]:
    """The results, with a GPU that is out of action in place of the failures that it causes."""
    symptoms = []
    for result in results:
        if isinstance(result, Finding) and result.id in _SYMPTOMS and result.severity != "info":
            symptoms.append(result)
        else:
            yield result
    # Another root has no canary to tell that its GPUs work.
    in_doubt = bool(symptoms) or not audit.root.live
    has_lost_one = machine.nodes and not machine.container and any(not card.driver for card in machine.cards)
    events = kernel_state.events(audit, machine) if machine.cards and (in_doubt or has_lost_one) else []
    if events is None:
        yield from kernel_faults.log_gap("rocm", audit.root)
    yield from (kernel.out_of_action(event, symptoms) for event in events or () if event.lasting or in_doubt)
    # While another GPU is sound, a failure may have a cause of its own.
    dead = {f"{event.address}.0" for event in events or () if event.lasting}
    if not (dead and dead >= {card.address for card in machine.cards}):
        yield from symptoms


def _examine(audit: Audit, every: list[Facts]) -> Iterator[Result]:
    if user_of_rocm := next((facts for facts in every if facts.stacks), None):
        yield from kernel.kernel_driver(user_of_rocm.machine, audit.env)
        yield from coverage.access(user_of_rocm.machine)
    for facts in every:
        yield from coverage.hardware(facts.machine)
        yield from coverage.software(facts)
        if not facts.stacks:
            yield from coverage.without_rocm(facts)
        if facts.target.kind == "folder":
            yield from coverage.gpu_code(facts, facts.own_code)
            yield from gpu_code.no_code_object(facts, facts.own_code, hip=None)
        if facts.toolchain:
            yield from _device_libraries(audit, facts, facts.toolchain)
        for stack in facts.stacks:
            yield from _stack(audit, facts, stack)
        if facts.combined and facts.combined.doubled and not any(stack.doubled for stack in facts.stacks):
            fixes = remedies.one_release(audit, facts, facts.combined)
            mix = libraries.mixed_releases(facts, facts.combined, fixes)
            yield replace(mix, severity="info", caveat="only a program that imports both packages gets both")


def components(audit: Audit, target: Target) -> Iterator[Component]:
    facts = audit.facts(gather, target)
    for stack in facts.stacks[:1]:
        canaries, processor = Canaries(audit, facts, stack), facts.view.processors[0]
        for name, label, trial in (
            ("comgr", "comgr", canaries.compile("comgr", processor)),
            ("hiprtc", "hiprtc", canaries.compile("hiprtc", processor)),
            (
                "hsa",
                "HSA runtime",
                canaries.start(need_device=bool(facts.view.gpus and facts.machine.usable)),
            ),
        ):
            if canary := trial.canary:
                files = libraries_of(stack, canary)
                opening = Step("load", {"name": files[0]})
                yield Component(name, label, canary.steps[0], files, gpu=canary.gpu, start=opening)


def _device_libraries(audit: Audit, facts: Facts, chain: Toolchain) -> Iterator[Result]:
    trial = link_device_libraries(facts, chain)
    assert trial.canary
    outcome = audit.lab.run(trial.canary)
    suspicion = compilers.bitcode_missing(facts, chain) or compilers.bitcode_too_new(facts, chain, outcome)
    yield from coverage.device_libraries(facts, chain, outcome, suspect=suspicion is not None)
    if suspicion:
        yield audit.settle(suspicion, trial)


def _stack(audit: Audit, facts: Facts, stack: Stack) -> Iterator[Result]:
    canaries = Canaries(audit, facts, stack)
    if refused := stack.refused:
        library, failure = refused
        trial = canaries.load(str(role_of(library.path)))
        yield audit.settle(libraries.unloadable(facts, stack, library, failure), trial)
        return
    variables_work = yield from _variables(audit, facts, canaries)
    # Where the kernel offers a GPU that this user may not open, the runtime has nothing to add.
    may_start = variables_work and (bool(facts.machine.usable) or not facts.machine.given)
    if may_start:
        facts = _as_started(audit, facts, canaries)
        canaries = replace(canaries, facts=facts)
    mix = _mix(audit, facts, canaries, may_start=may_start) if stack.mixed else None
    if mix:
        yield mix
    works = False
    if reason := audit.lab.closed_because:
        yield NotChecked("rocm", f"compiling and running a kernel: {reason}", facts.target.name, "excluded")
    elif not (mix and mix.verdict == "confirmed"):
        works = yield from _runtime(audit, facts, canaries, may_start=may_start)
    # Under a wrong override, the override is why the code does not fit.
    if variables_work or not any(gpu.is_misfit for gpu in facts.view.gpus):
        if used := tuple(gpu for gpu in facts.view.gpus if not facts.machine.leaves_out(gpu)):
            facts = replace(facts, view=replace(facts.view, gpus=used))
        yield from _gpu_code(audit, facts, canaries, may_run=works)


def _as_started(audit: Audit, facts: Facts, canaries: Canaries) -> Facts:
    """The facts, with what the runtime makes of GPUs of several kinds, some of which it may not know."""
    offered = {
        gpu.isa.processor for gpu in runtime_view(facts.machine, facts.habits, facts.env).gpus if gpu.isa
    }
    start = canaries.start(need_device=True).canary if len(offered) > 1 else None
    shown = audit.lab.run(start, needed=False).facts.get("hsa.gpus") if start else None
    if not (shown and offered.issuperset(shown)):
        return facts
    machine = replace(facts.machine, unknown_to_runtime=frozenset(offered.difference(shown)))
    return replace(facts, machine=machine, view=hip_view(machine, facts.habits, facts.env))


def _variables(audit: Audit, facts: Facts, canaries: Canaries) -> Layer:
    def settled(suspicion: Finding, trial: Trial) -> Finding:
        return audit.settle(suspicion, trial) if facts.machine.usable else suspicion

    malformed = list(variables.malformed_overrides(facts))
    for suspicion in malformed:
        yield settled(suspicion, canaries.list_gpus()) if suspicion.is_fault else suspicion
    if any(suspicion.is_fault for suspicion in malformed):
        return False
    yield from variables.hidden_from_opencl(facts, canaries.stack)
    if hidden_by := facts.view.hidden_by:
        suspicion = variables.devices_hidden(facts, facts.view)
        if canaries.stack.first("hip") or hidden_by == RUNTIME_FILTER:
            # Not even a list of the GPUs looks past the choice of a scheduler.
            result = suspicion if in_job(facts.env) else settled(suspicion, canaries.list_gpus())
            yield result
            if result.verdict == "cleared":
                reason = (
                    f"running a kernel: it is not known which GPUs this release takes {hidden_by} to name"
                )
                yield NotChecked("rocm", reason, facts.target.name)
        return False
    safe = True
    for suspicion in variables.wrong_overrides(facts):
        if suspicion.verdict == "predicted" and facts.machine.usable:
            result = replace(suspicion, remedies=audit.tested(suspicion.remedies, canaries.launch()))
        else:
            result = settled(suspicion, canaries.launch())
            if result.verdict == "confirmed" and facts.view.gpus[0].is_misfit:
                result = replace(result, severity="error")
        safe &= result.verdict == "cleared"
        yield result
    return safe


def _mix(audit: Audit, facts: Facts, canaries: Canaries, *, may_start: bool) -> Finding:
    """A failed compilation confirms a mix anywhere. Only a kernel on a GPU clears it."""
    stack = canaries.stack
    mix = libraries.mixed_releases(facts, stack, remedies.one_release(audit, facts, stack))
    compiled = audit.settle(mix, canaries.compile("hiprtc", facts.view.processors[0]))
    if compiled.verdict == "confirmed" and any(fix.tested for fix in compiled.remedies):
        return replace(compiled, severity="error")
    if not (facts.view.gpus and may_start):
        return replace(mix, caveat="not tried: only a kernel on an AMD GPU shows whether they work together")
    launched = audit.settle(mix, canaries.launch(), suspects=[obj.path for obj in stack.mixed])
    if launched.verdict == "cleared" and stack.doubled:
        return replace(mix, caveat="a kernel runs on one copy, but the target may pass objects between them")
    return replace(launched, severity="error") if launched.verdict == "confirmed" else launched


def _runtime(audit: Audit, facts: Facts, canaries: Canaries, *, may_start: bool) -> Layer:
    """Without a GPU `hsa_init` returns an error, which is no fault. A crash is one anywhere."""
    unknown = _unknown_processors(audit, facts, canaries)
    compiles = yield from _compilers(audit, facts, canaries, unknown)
    if not (may_start and (yield from _on_wsl(audit, facts, canaries))):
        return False
    expects_gpu = bool(facts.view.gpus)
    start, launch = canaries.start(need_device=expects_gpu), canaries.launch(need_device=expects_gpu)
    shown = audit.lab.run(start.canary).facts.get("hsa.gpus") if start.canary else None
    # A release that cannot compile for a GPU also passes it over, which is the same fault.
    passed_over = shown == [] or set(facts.view.processors) <= facts.machine.unknown_to_runtime
    if passed_over and set(facts.view.processors) <= unknown.keys():
        return False
    starts = yield from _try(audit, canaries, start, libraries.runtime_fails)
    if not (starts and compiles) or unknown.keys() & set(shown or facts.view.processors):
        return False
    if expects_gpu and canaries.stack.first("hip") and not launch.canary:
        # Since release 7, HIP no longer holds hiprtc's functions.
        yield NotChecked("rocm", "running a kernel: this HIP has no hiprtc beside it", facts.target.name)
    return (yield from _try(audit, canaries, replace(launch, control=start.canary), libraries.runtime_fails))


def _unknown_processors(audit: Audit, facts: Facts, canaries: Canaries) -> dict[str, Trial]:
    """Each GPU target for which a compiler fails that works for the common one, with the trial of that."""
    unknown = {}
    for processor in facts.view.processors:
        for role in _COMPILERS:
            trial, common = canaries.compile(role, processor), canaries.compile(role, COMMON_TARGET).canary
            if trial.canary and audit.lab.run(trial.canary).failed:
                if common and audit.lab.run(common).passed:
                    unknown[processor] = replace(trial, control=common)
                break
    return unknown


def _compilers(audit: Audit, facts: Facts, canaries: Canaries, unknown: Mapping[str, Trial]) -> Layer:
    """Returns whether they work for the targets that they know."""
    for processor in facts.view.processors:
        if processor in unknown:
            yield from _try(audit, canaries, unknown[processor], compilers.gpu_unsupported)
            continue
        for role in _COMPILERS:
            if not (
                yield from _try(audit, canaries, canaries.compile(role, processor), compilers.compile_fails)
            ):
                return False
    return True


def _on_wsl(audit: Audit, facts: Facts, canaries: Canaries) -> Layer:
    """WSL names no GPU in /sys, so only another copy of the runtime can show that there is one."""
    library, trial = canaries.stack.first("hsa"), canaries.start(need_device=True)
    if not (facts.machine.wsl and library and trial.canary and audit.lab.run(trial.canary).failed):
        return True
    for path in facts.copies("hsa"):
        if path != library.path and audit.lab.run(control := canaries.start_copy(path), needed=False).passed:
            fixes = remedies.other_runtime(audit, canaries.stack, library, path)
            yield audit.settle(
                libraries.not_for_wsl(facts, library, path, fixes), replace(trial, control=control)
            )
            return False
    return True


def _try(audit: Audit, canaries: Canaries, trial: Trial, rule: Rule) -> Layer:
    """Runs a trial that no rule expects to fail. `rule` words its failure."""
    if (canary := trial.canary) is None:
        return True
    outcome = audit.lab.run(canary)
    yield from coverage.canary_run(canaries.facts, canary, outcome)
    if outcome.failed:
        yield audit.settle(rule(canaries.facts, canaries.stack, canary, outcome), trial)
    return not outcome.failed


def _load(audit: Audit, canaries: Canaries, code: Code) -> Layer:
    """Code for the right GPU may still be in a form or in a place that this HIP cannot read."""
    trial, copy = canaries.load_code(code), canaries.load_code(code, copied=True).canary
    launch = canaries.launch().canary
    if not (trial.canary and copy and launch):
        return True
    path_at_fault = audit.lab.run(trial.canary).failed and audit.lab.run(copy, needed=False).passed
    rule = partial(gpu_code.code_unloadable, code, audit.lab.run(launch), path_at_fault)
    return (yield from _try(audit, canaries, replace(trial, control=copy if path_at_fault else launch), rule))


def _gpu_code(audit: Audit, facts: Facts, canaries: Canaries, *, may_run: bool) -> Iterator[Result]:
    """`may_run` says that HIP works, so that a canary can load the code."""

    def settled(suspicion: Finding, trial: Trial) -> Finding:
        if not may_run:
            return suspicion
        result = audit.settle(suspicion, replace(trial, control=canaries.launch().canary))
        if result.verdict != "confirmed":
            return result
        # Code that loads under an override may still compute nonsense, so a kernel has to run under it too.
        kept = tuple(fix for fix in result.remedies if audit.tested([fix], canaries.launch()))
        # A fallback that the rule allowed for is now known not to happen.
        severity = "warning" if suspicion.verdict == "suspected" else result.severity
        return replace(result, remedies=kept, severity=severity)

    stack = canaries.stack
    codes = facts.code_of(stack) if facts.target.hosts_stacks else []
    yield from coverage.gpu_code(facts, codes)
    for suspicion in gpu_code.no_code_object(facts, codes, stack.first("hip")):
        first = next(code for code in codes if code.path == suspicion.culprits[0].path)
        yield suspicion if gpu_code.is_optional(first) else settled(suspicion, canaries.load_code(first))
    for code in facts.samples_of(stack) if may_run and codes else ():
        if not (yield from _load(audit, canaries, code)):
            break
    if library := stack.first("hipblaslt"):
        yield from coverage.tensile(facts, library.path, "hipBLASLt")
        yield from gpu_code.no_hipblaslt_data(facts, library.path)
    if library := stack.first("rocblas"):
        yield from coverage.tensile(facts, library.path, "rocBLAS")
        other_copies = remedies.other_rocblas(audit, facts, stack, library)
        for suspicion in gpu_code.no_rocblas_data(facts, library.path, other_copies):
            yield settled(suspicion, canaries.start_rocblas())


PROBE = Probe(
    "rocm",
    "AMD's compute stack: amdgpu, the HSA and HIP runtimes, their compilers and code objects",
    partial(toolchain.examine_beside, "rocm", examine),
    Path(__file__).with_name("pages"),
    components,
    gather=gather,
    libraries=("libhsa-runtime*", "libamdhip*", "libamd_comgr*", "libhiprtc*", "librocblas*"),
)
