"""The probe `cuda`: each layer of NVIDIA's stack in turn, from the kernel module to a target's GPU code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from envaudit import (
    Audit,
    Checked,
    Component,
    Finding,
    NotChecked,
    Outcome,
    Probe,
    Report,
    Step,
    Target,
    Trial,
)
from envaudit.toolkit import ElfError, Result, counted, kernel_faults, listed, side_by_side

from .. import toolchain
from . import canaries, coverage
from .canaries import DriverState
from .facts import Facts, gather, hardware, releases
from .facts.code import Capability, Compiler, needs_jit, unrunnable
from .facts.driver import JIT_VARIABLES, jit_variables
from .facts.libraries import DRIVER
from .remedies import redirected
from .rules import code as code_rules
from .rules import driver as driver_rules
from .rules import explains, stale
from .rules import libraries as library_rules
from .rules.container import unmet_requirement
from .rules.kernel import out_of_action

_Results = Iterator[Finding | Checked | NotChecked]
# What cuInit says where there is no GPU: not initialised, no device, a system call failed, unknown.
_NOTHING_THERE = (3, 100, 304, 999)


def examine(audit: Audit) -> Iterator[Result]:
    if audit.host and audit.root.runtime == "oci":
        yield from stale.of_containers(audit.host)
    for results in side_by_side(lambda target: list(_examine_target(audit, target)), audit.targets):
        yield from results


def _examine_target(audit: Audit, target: Target) -> Iterator[Result]:
    facts = audit.facts(gather, target)
    if reason := audit.linker.load(target.scenario).unmodelled:
        yield NotChecked("cuda", f"which libraries are loaded: {reason}", target.name)
    elif facts is None:
        yield Checked("cuda", "it does not use CUDA", target.name, relevant=False)
    if facts is None:
        return
    drivers = [canaries.try_driver(audit, facts.machine, lookup) for lookup in facts.lookups]
    main = drivers[0]
    layers = [_driver(audit, facts, driver) for driver in drivers]
    layers += [_runtimes(audit, facts, main), _libraries(audit, facts, main), _gpu_code(audit, facts, main)]
    layers += [_compiler(audit, facts, main, compiler) for compiler in facts.compilers]
    for results in side_by_side(list, layers):
        yield from (replace(result, target=target.name) for result in results)
    yield from stale.of_host(facts) if target.kind == "host" else ()
    yield from coverage.inventory(facts, main)
    if audit.host and target.kind == "host":
        yield from _on_its_host(audit, facts, audit.host)


def _on_its_host(audit: Audit, facts: Facts, host: Report) -> _Results:
    """Whether the host's container runtime would start the image at all."""
    if "cuda" not in host.scope.probes:
        yield NotChecked("cuda", "the host's report was made without the probe `cuda`", kind="blocked")
    elif facts.lookups[0].expects_gpu and audit.root.runtime == "oci":
        yield from filter(None, [unmet_requirement(facts.machine, facts.stack.target.scenario.env)])


def _driver(audit: Audit, facts: Facts, driver: DriverState) -> _Results:
    linker, lookup, outcome = audit.linker, driver.lookup, driver.outcome
    winner = lookup.winner
    suspicions = list(filter(None, driver_rules.suspicions(facts, lookup, outcome)))
    explained = any(_explains(audit, driver, suspicion, outcome) for suspicion in suspicions)
    nothing_there = outcome.code in _NOTHING_THERE and not driver_rules.has_gpu(lookup, outcome)
    unexplained = outcome.failed and not (explained or nothing_there)
    below = list(_hardware(audit, facts, driver, unexplained=unexplained))
    yield from below
    if any(isinstance(each, Finding) and each.is_fault for each in below):
        # A GPU that does not answer is why the module has not loaded, and why the canary failed.
        suspicions = [each for each in suspicions if each.id != "cuda.module-not-loaded"]
        unexplained = False
    yield from (_settle_driver(audit, driver, suspicion) for suspicion in suspicions)
    if winner and outcome.passed:
        yield Checked("cuda", f"{winner.label}: {outcome.detail}")
        yield from (NotChecked("cuda", reason) for reason in outcome.facts.get("cuda.skipped", ()))
    elif winner and unexplained:
        failure = driver_rules.canary_failed(facts, "driver", "The CUDA driver", winner.path, outcome)
        yield audit.settle(failure, canaries.driver_trial(linker, lookup))
    else:
        yield coverage.no_kernel(facts, driver)
    if winner and lookup.unversioned_stub and not (suspicions or lookup.hosted):
        stub = driver_rules.unversioned_stub(winner, *lookup.unversioned_stub)
        stub = redirected(linker, stub, lookup.scenario, "libcuda.so", [winner.path], None)
        yield _settle(audit, stub, canaries.unversioned_trial(linker, lookup))


def _hardware(audit: Audit, facts: Facts, driver: DriverState, *, unexplained: bool) -> _Results:
    """`unexplained` says that the driver's canary failed, and that no rule knows why.

    While all GPUs work it reads nothing, so an old Xid is no fault. Another root has no canary to tell that.
    """
    machine, outcome = facts.machine, driver.outcome
    is_saved = machine.may_have_gpu and not (audit.root.live or outcome.passed)
    if audit.host or not (unexplained or is_saved or driver.has_lost_one(machine)):
        return
    events = hardware.events(audit, machine, canaries.ask_nvml(audit, driver.lookup), works=outcome.passed)
    if events is None and machine.may_have_gpu:
        yield from kernel_faults.log_gap("cuda", audit.root)
    yield from (out_of_action(machine, event, outcome) for event in events or ())


def _settle_driver(audit: Audit, driver: DriverState, suspicion: Finding) -> Finding:
    linker, lookup = audit.linker, driver.lookup
    if lookup.hosted:
        return suspicion
    if suspicion.key == f"{suspicion.id}:{DRIVER}":
        suspicion = redirected(linker, suspicion, lookup.scenario, DRIVER, lookup.better, lookup.asker)
    if suspicion.id in ("cuda.stub-driver", "cuda.driver-missing"):
        launch = lookup.winner is None or (lookup.expects_gpu and driver.outcome.failed)
        return _settle(audit, suspicion, canaries.driver_trial(linker, lookup, launch=launch, loads=False))
    # The GPU that a canary reaches is this machine's, whatever another root's /sys says.
    if not (audit.root.live and lookup.winner):
        return suspicion
    trial = canaries.driver_trial(linker, lookup)
    if suspicion.id == "cuda.devices-hidden":
        # Testing the remedy would open the very GPUs that the user has hidden.
        return replace(_settle(audit, replace(suspicion, remedies=()), trial), remedies=suspicion.remedies)
    return audit.settle(suspicion, trial, explains=partial(_explains, audit, driver, suspicion))


def _explains(audit: Audit, driver: DriverState, suspicion: Finding, outcome: Outcome) -> bool:
    if suspicion.id != "cuda.jit-conflict" or not outcome.failed:
        return explains(suspicion, outcome)
    # The driver documents no code for this, so it is any failure that the variables bring about.
    without = driver.lookup.scenario.changed(suspicion.remedies[0].changes)
    return not audit.lab.run(canaries.kernel(audit.linker, driver.lookup, without)).fails_like(outcome)


def _settle(audit: Audit, suspicion: Finding, trial: Trial) -> Finding:
    return audit.settle(suspicion, trial, explains=partial(explains, suspicion))


def _runtimes(audit: Audit, facts: Facts, driver: DriverState) -> _Results:
    lookup, supported = driver.lookup, driver.cuda
    fitting = [runtime for runtime in facts.runtimes if not supported or runtime.major <= supported[0]]
    # A toolkit that merely lies on a machine matters only if it is all that its GPU has.
    none_works = not fitting and (lookup.expects_gpu or facts.stack.target.kind != "host")
    gpu = facts.machine.may_have_gpu or "cuda.gpus" in driver.outcome.facts
    for runtime in facts.runtimes:
        if lookup.winner and runtime not in fitting:
            found = code_rules.driver_too_old(runtime, lookup.winner, supported, none_works=none_works)
            if not (runtime.static or lookup.hosted):
                newer = [each.path for each in lookup.others if each.supports(runtime.major)]
                found = redirected(audit.linker, found, lookup.scenario, DRIVER, newer, lookup.asker)
                found = _settle(audit, found, canaries.runtime_trial(audit, lookup, runtime, fitting, gpu))
            # Another copy helps only if the kernel module accepts it, which no file tells.
            yield replace(found, remedies=tuple(r for r in found.remedies if r.tested or not r.automatic))
        elif dropped := code_rules.gpu_unsupported(runtime, driver.gpus, only=len(facts.runtimes) == 1):
            yield dropped
        elif supported:
            cuda = releases.dotted(supported)
            yield Checked("cuda", f"the CUDA {runtime.major} runtime suits a driver for CUDA {cuda}")


def _compiler(audit: Audit, facts: Facts, driver: DriverState, compiler: Compiler) -> _Results:
    use, winner, canary = compiler.use, driver.lookup.winner, canaries.compilation(compiler, driver.gpus)
    if winner and driver.gpus and (newer := code_rules.compiler_newer(compiler, winner, driver.cuda)):
        yield newer
    if compiler.elsewhere is not None:
        found = code_rules.builtins_missing(compiler)
        found = redirected(audit.linker, found, use.scenario, compiler.builtins, compiler.elsewhere, use.path)
        yield _settle(audit, found, Trial.of(canary))
        return
    outcome = audit.lab.run(canary)
    if outcome.passed:
        yield Checked("cuda", f"{use.path}: {outcome.detail}")
        if unknown := outcome.facts.get("nvrtc.unsupported"):
            yield code_rules.compiler_lacks_gpu(compiler, unknown)
    elif outcome.failed and not driver.shares(outcome):
        failure = driver_rules.canary_failed(facts, use.family.name, use.family.label, use.path, outcome)
        yield audit.settle(failure, Trial.of(canary))
    else:
        yield NotChecked("cuda", f"{use.family.label} compiled nothing: {outcome.detail}", kind=outcome.gap)


def _libraries(audit: Audit, facts: Facts, driver: DriverState) -> _Results:
    linker, mixes = audit.linker, facts.mixes
    for mix in mixes.missing:
        found = library_rules.lacks_symbols(mix, mixes)
        found = redirected(linker, found, mix.scenario, mix.provider.soname, mix.good, None)
        trial = canaries.loading_trial(linker, mix)
        askers = [failure.requester.path for failure in mix.failures[:1] if failure.requester]
        yield audit.settle(found, trial, suspects=[mix.provider.loaded.path, *askers]) if trial else found
    for parts in mixes.parts:
        use, suspects = parts.use, [copy.loaded.path for copy in parts.differing]
        found = library_rules.parts_differ(parts)
        found = redirected(linker, found, use.scenario, parts.foreign, [parts.good], use.name)
        found = audit.settle(found, canaries.parts_trial(linker, use, driver), suspects=suspects)
        yield replace(found, severity="warning") if found.verdict == "suspected" else found
    for old in mixes.shadowed:
        found = library_rules.older_wins(old)
        found = redirected(linker, found, old.use.scenario, old.winner.soname, old.own, old.use.name)
        yield replace(found, remedies=audit.tested(found.remedies, canaries.shadowing_trial(old)))
    if facts.stack.uses and not mixes.missing:
        libraries = counted(len(facts.stack.uses), "CUDA library", "CUDA libraries")
        yield Checked("cuda", f"{libraries}: no symbol is lacking")
    # Where an overwritten file has broken something, that finding has told of all of them.
    overwritten = {each.path for each in mixes.overwrites}
    if overwritten and overwritten.isdisjoint(mix.provider.loaded.path for mix in mixes.missing):
        yield library_rules.wheels_overwritten(mixes)


def _gpu_code(audit: Audit, facts: Facts, driver: DriverState) -> _Results:
    lookup, outcome = driver.lookup, driver.outcome
    gpus = {gpu.sm: gpu for gpu in driver.gpus if gpu.sm}
    if not (gpus and lookup.winner):
        if facts.gpu_code:
            yield coverage.no_architecture(driver)
        return
    variables, ptx = jit_variables(lookup.scenario), releases.newest_ptx(driver.cuda)
    if variables == JIT_VARIABLES and not outcome.passed:
        # That no code at all can run is the driver's finding, and no fault of any file.
        variables = ()
    able = {sm: Capability(sm, ptx, variables, driver.cuda) for sm in gpus}
    good, unsure = 0, list[str]()
    for name, files in facts.gpu_code.items():
        try:
            failing = {sm: list(filter(None, (unrunnable(elf, able[sm]) for elf in files))) for sm in gpus}
            sm = max(failing, key=lambda sm: len(failing[sm]))
            failed = {each.path for each in failing[sm]}
            passed = [elf for elf in files if elf.path not in failed]
            open_files = [] if ptx else [elf.path for elf in passed if needs_jit(elf, able[sm])]
        except ElfError as error:
            yield NotChecked("cuda", f"GPU code: {error}", files=(error.path,))
            continue
        good += len(passed) - len(open_files)
        unsure += open_files
        if not failing[sm]:
            continue
        found = code_rules.no_code(name, failing[sm], gpus[sm], able[sm], lookup.winner)
        # A package may hold one build for each architecture, and a machine a lesser GPU for its display.
        if any(len(each) < len(files) for each in failing.values()) or not all(g.sm for g in driver.gpus):
            found = replace(found, severity="info")
        elif "cuda.gpus" in outcome.facts and not outcome.failed:
            found = _settle(audit, found, canaries.code_trial(audit.linker, lookup, failing[sm][0], sm))
        yield found
    if unsure:
        reason = f"which PTX {lookup.winner.label} reads is not known"
        yield NotChecked("cuda", f"GPU code in {counted(len(unsure), 'file')}: {reason}", files=tuple(unsure))
    if good:
        names = listed(f"sm_{sm}" for sm in gpus)
        yield Checked("cuda", f"GPU code for {names} is in {counted(good, 'file')}")


def components(audit: Audit, target: Target) -> Iterator[Component]:
    if not target.hosts_stacks or (facts := audit.facts(gather, target)) is None:
        return
    lookup = facts.lookups[0]
    loaded, winner = lookup.loaded, lookup.winner
    if loaded and winner and winner.kind != "stub" and facts.machine.may_have_gpu:
        label = f"CUDA driver {winner.version or ''}".strip()
        step = Step("cuda", {"library": loaded.opened_as})
        start = Step("cuda", {**step.arguments, "until": "version"})
        kernel = canaries.kernel(audit.linker, lookup, lookup.scenario)
        yield Component("cuda", label, step, (winner.path,), gpu=True, start=start, works_in=kernel)
    # Two releases of one compiler would share a name, and programs use only one.
    for name, compiler in {each.use.family.name: each for each in reversed(facts.compilers)}.items():
        (step,) = canaries.compilation(compiler, facts.machine.gpus).steps
        yield Component(name, compiler.label, step, (compiler.use.path,))


PROBE = Probe(
    "cuda",
    "NVIDIA's stack: kernel module, driver, runtime, libraries, and the GPU code of a target",
    partial(toolchain.examine_beside, "cuda", examine),
    Path(__file__).with_name("pages"),
    components,
    gather=gather,
    libraries=("libcuda*", "libnvidia-*", "libnvrtc*", "libnvJitLink*", "libcudnn*", "libcublas*"),
)
