"""The order of the checks: from the kernel upwards, so that one cause gives one finding."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace

from envaudit.audit.context import Audit
from envaudit.audit.probe import Component, Result
from envaudit.audit.target import Target
from envaudit.host.isolation import in_job
from envaudit.host.user import current_user, invoking_user
from envaudit.report.records import Checked, Finding, NotChecked
from envaudit.report.words import listed
from envaudit.scenario import Environment

from . import device_libraries, inventory, kernel_rules, runtime, variable_rules
from .canaries import Canaries
from .code_checks import check_code, check_rocblas
from .installations import installations
from .machine import Machine, gather, module
from .mixing import doubled, mixed_releases
from .stack import Stack, stacks, together
from .trials import Trials
from .visibility import OPENCL_FILTER, View, hip_view, opencl_view


def examine(audit: Audit) -> Iterator[Result]:
    machine = _machine(audit)
    yield from inventory.hardware(audit, machine)
    if any(stacks(audit, target) for target in audit.targets):
        yield from _kernel(audit, machine)
    for target in audit.targets:
        yield from _target(audit, machine, target)


def components(audit: Audit, target: Target) -> Iterator[Component]:
    for stack in stacks(audit, target)[:1]:
        view = hip_view(_machine(audit), _variables(audit, target))
        yield from Canaries(audit.linker, stack).components(runtime.processors(view)[0])


def _machine(audit: Audit) -> Machine:
    user = invoking_user(audit.env) or current_user(audit.env)
    return audit.once("rocm.machine", lambda: gather(audit.root, user))


def _variables(audit: Audit, target: Target) -> Environment:
    """Another root has no variables of its own, and would inherit the user's if it were entered."""
    own = target.scenario.env
    return own if audit.root.live or target.pid else Environment({**audit.env, **own})


def _kernel(audit: Audit, machine: Machine) -> Iterator[Result]:
    if machine.nodes:
        yield from kernel_rules.device_access(machine)
    elif machine.cards and not (machine.container or in_job(audit.env)):
        yield kernel_rules.driver_not_loaded(machine, module(audit.root))
    if not machine.given:
        yield NotChecked("rocm", _why_no_gpu(machine), kind="no-hardware")
    elif not machine.device_nodes:
        yield NotChecked("rocm", "access to the GPU: this root has no /dev", kind="excluded")
    elif machine.usable:
        names = listed(dict.fromkeys(node.gfx or "a GPU" for node in machine.usable))
        yield Checked("rocm", f"amdgpu offers {names}, and this user may open its device nodes")


def _why_no_gpu(machine: Machine) -> str:
    if machine.wsl:
        return "the kernel driver: under WSL, that of Windows does its work"
    if machine.container and (machine.cards or machine.nodes):
        return "this container was given no AMD GPU"
    return "no AMD GPU that ROCm can use" if machine.cards or machine.nodes else "no AMD GPU"


def _target(audit: Audit, machine: Machine, target: Target) -> Iterator[Result]:
    found, env = stacks(audit, target), _variables(audit, target)
    view = hip_view(machine, env)
    yield from inventory.software(audit, target, found)
    if target.kind == "folder":
        yield from check_code(audit, target, view, None, may_run=False)
    elif target.kind == "host" and not found and (machine.cards or machine.nodes):
        yield NotChecked("rocm", "ROCm is not installed")
    elif target.kind == "host" and not found:
        yield NotChecked("rocm", "no AMD GPU", kind="no-hardware")
    elif not found and not audit.linker.load(target.scenario).unmodelled:
        yield Checked("rocm", "it does not use ROCm", target.name)
    if target.kind == "host" or (target.prefix and found):
        yield from device_libraries.check(audit, target, env, runtime.processors(view)[0])
    for stack in found:
        yield from _stack(Trials(audit, stack), machine, view, env)
    if target.kind == "python" and len(found) > 1 and not any(map(doubled, found)):
        joined = together(audit.linker, found)
        if doubled(joined) and (mix := mixed_releases(audit, joined)):
            yield replace(mix, severity="info", caveat="only a program that imports both packages gets both")


def _stack(trials: Trials, machine: Machine, view: View, env: Environment) -> Iterator[Result]:
    audit, stack = trials.audit, trials.stack
    if refused := runtime.unloadable(trials):
        yield refused
        return
    settings_work = yield from _settings(trials, machine, view, env)
    # Where the kernel offers a GPU that this user may not open, the runtime has nothing to add.
    may_start = settings_work and (bool(machine.usable) or not machine.given)
    works = False
    mix = mixed_releases(audit, stack)
    if mix:
        yield (mix := _settled_mix(trials, mix, view, may_start=may_start))
    if audit.lab.closed_because:
        yield NotChecked(
            "rocm",
            f"compiling and running a kernel: {audit.lab.closed_because}",
            stack.target.name,
            "excluded",
        )
    elif not (mix and mix.verdict == "confirmed"):
        compiles = yield from runtime.compilers(trials, view)
        if may_start and (yield from runtime.start(trials, expects_gpu=bool(view.gpus))) and compiles:
            works = yield from runtime.launch(trials, expects_gpu=bool(view.gpus))
    if not any(map(variable_rules.is_dangerous, view.gpus)):
        if stack.target.hosts_stacks:
            yield from check_code(audit, stack.target, view, stack, may_run=works)
        yield from check_rocblas(audit, stack, view, env, may_run=works)


def _settings(
    trials: Trials, machine: Machine, view: View, env: Environment
) -> Generator[Finding, None, bool]:
    """The rules on variables. Returns whether a canary may go on to use the GPUs."""
    target, may_run = trials.stack.target, bool(machine.usable)
    if malformed := list(variable_rules.malformed_overrides(machine, env)):
        for suspicion in malformed:
            yield (
                trials.settle(suspicion, Canaries.list_gpus) if may_run and suspicion.is_fault else suspicion
            )
        if any(suspicion.is_fault for suspicion in malformed):
            return False
    if (
        _has_opencl(trials.audit, trials.stack)
        and (seen := opencl_view(machine, env)).hidden_by == OPENCL_FILTER
    ):
        yield variable_rules.devices_hidden(machine, seen, env, named=target.kind != "host")
    if view.hidden_by:
        suspicion = variable_rules.devices_hidden(machine, view, env, named=target.kind != "host")
        if trials.stack.first("hip") or view.hidden_by.startswith("ROCR"):
            # The canary only lists GPUs, and never looks past the choice of a scheduler.
            yield trials.settle(suspicion, Canaries.list_gpus) if may_run and not in_job(env) else suspicion
        return False
    safe = True
    for suspicion in variable_rules.wrong_overrides(view, env):
        if suspicion.verdict == "predicted":
            fixes = trials.tried(suspicion.remedies, Canaries.launch) if may_run else suspicion.remedies
            result = replace(suspicion, remedies=tuple(fixes))
        else:
            result = trials.settle(suspicion, Canaries.launch) if may_run else suspicion
        safe &= result.verdict == "cleared"
        yield result
    return safe


def _has_opencl(audit: Audit, stack: Stack) -> bool:
    if stack.target.kind != "host":
        return stack.first("opencl") is not None
    return any(installation.paths("opencl") for installation in installations(audit, stack.target))


def _settled_mix(trials: Trials, mix: Finding, view: View, *, may_start: bool) -> Finding:
    """A failed compilation confirms it anywhere. Only a kernel on a GPU clears it."""
    processor = runtime.processors(view)[0]
    compiled = trials.settle(mix, lambda each: each.compile("hiprtc", processor))
    if compiled.verdict == "confirmed" and any(fix.tested for fix in compiled.remedies):
        return replace(compiled, severity="error")
    if not (view.gpus and may_start):
        return replace(
            mix, caveat="not tried: only a kernel on an AMD GPU can show whether they work together"
        )
    launched = trials.settle(mix, Canaries.launch, suspects=[culprit.path for culprit in mix.culprits])
    if launched.verdict == "cleared" and doubled(trials.stack):
        return replace(
            mix, caveat="a kernel runs through one copy, but the target may pass objects between them"
        )
    return replace(launched, severity="error") if launched.verdict == "confirmed" else launched
