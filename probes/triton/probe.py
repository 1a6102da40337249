"""Arithmetic against math functions, in the user's own Triton."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from envaudit.audit.context import Audit
from envaudit.audit.findings import finding, package_remedies
from envaudit.audit.probe import Component, Result
from envaudit.audit.target import Target
from envaudit.canary.proof import Proof, experiment
from envaudit.canary.spec import Outcome
from envaudit.elf.llvm import llvm_version
from envaudit.report.records import Checked, Finding, Item, NotChecked, Step

from ..numeric.cures import variable_remedies
from .bitcode_rules import Flaw, flaws
from .explain import explained, flaw_behind
from .install import LIBDEVICE_VARIABLE, Install, bitcode_files, installs
from .trials import CONTROL, MATH, PATIENCE, Plan, ahead_of_time, faults, unknown_gpu

NAME = "triton"
# Up to here the GPU's own stack is at work, and its faults are for other probes to explain.
_BEFORE_TRITON = ("import torch", "load libcuda", "cuInit", "cuDeviceGet")


def examine(audit: Audit) -> Iterator[Result]:
    found = [(target, install) for target in audit.targets for install in installs(audit, target)]
    if not found:
        yield NotChecked(NAME, "no Triton is installed")
    for target, install in found:
        yield from _examine(audit, target, install)


def components(audit: Audit, target: Target) -> Iterator[Component]:
    """One kernel, ahead of time, which goes through Triton's LLVM and needs no GPU."""
    for install in installs(audit, target) if target.kind == "python" else ():
        if install.native and install.scenario:
            targets = ahead_of_time(audit.root, install.scenario).targets[-1:]
            step = Step("triton", {"kernels": ["exp"], "targets": list(targets)})
            yield Component(NAME, install.label, step, (install.native,), site=True, patience=PATIENCE)


def _examine(audit: Audit, target: Target, install: Install) -> Iterator[Result]:
    files = list(bitcode_files(audit.root, install))
    native = audit.linker.readable(install.native) if install.native else None
    suspects = flaws(install, files, llvm_version(native) if native else None)
    yield Item(NAME, "library", "triton", target.name, install.main_file, install.version)
    for file in files:
        name = os.path.basename(file.path)
        yield Item(NAME, "library", name, target.name, file.path, file.producer, state=file.damage)
    if install.scenario is None:
        yield NotChecked(NAME, f"no Python here can import the Triton in {install.site}", target.name)
        yield from (_from_files(audit, target, install, flaw) for flaw in suspects)
        return
    plan = ahead_of_time(audit.root, install.scenario)
    suspects = [flaw for flaw in suspects if flaw.file.backend in plan.backends]
    if plan.present and not audit.lab.closed_because:
        on_gpu = audit.lab.run(replace(plan, launch=True).canary(CONTROL, *MATH))
        if on_gpu.passed or (on_gpu.failed and on_gpu.stage not in _BEFORE_TRITON):
            plan = replace(plan, launch=True)
        else:
            reason = f"{on_gpu.stage}: {on_gpu.detail}" if on_gpu.failed else on_gpu.detail
            yield NotChecked(
                NAME, f"{install.label}'s kernels were not run: {reason}", target.name, on_gpu.gap
            )
    yield from _try(audit, target, install, plan, suspects)


def _try(
    audit: Audit, target: Target, install: Install, plan: Plan, suspects: list[Flaw]
) -> Iterator[Result]:
    canary = plan.canary(CONTROL, *MATH)
    outcome = audit.lab.run(canary)
    yield from _coverage(target, install, plan, outcome)
    for fault in faults(audit.lab, plan) if outcome.failed else ():
        if unknown_gpu(audit.lab, fault):
            yield NotChecked(NAME, f"{install.label} does not compile {fault.plan.place}", target.name)
            continue
        flaw = flaw_behind(fault, suspects)
        suspects = [other for other in suspects if other is not flaw]
        yield explained(audit, target, install, fault, flaw)
    for flaw in suspects:
        found = _from_files(audit, target, install, flaw)
        if outcome.passed and flaw.file.path in outcome.facts.get("triton.bitcode", ()):
            proof = Proof("cleared", experiments=(experiment(canary.label, "trial", [outcome]),))
            title = f"{install.label} can read {os.path.basename(flaw.file.path)}"
            found = finding(
                flaw.rule, flaw.file.backend, "info", proof, title, target=target, files=[flaw.file.path]
            )
        elif outcome.passed:
            found = replace(found, verdict="suspected", caveat="the trial passed, but never linked this file")
        yield found


def _coverage(target: Target, install: Install, plan: Plan, outcome: Outcome) -> Iterator[Result]:
    if outcome.kind == "unavailable":
        yield NotChecked(NAME, f"{install.label} was not tried: {outcome.detail}", target.name, outcome.gap)
        return
    yield Item(NAME, "canary", "Triton kernels", target.name, state=outcome.kind)
    if linker := outcome.facts.get("triton.linker"):
        yield Item(NAME, "library", "ld.lld", target.name, linker)
    for reason in outcome.facts.get("triton.skipped", ()):
        yield NotChecked(NAME, f"{install.label}, {reason}", target.name)
    if outcome.passed:
        yield Checked(NAME, f"{install.label}: {outcome.detail}", target.name)
        if not plan.present:
            yield NotChecked(
                NAME, "the kernels' values: there is no GPU to run them", target.name, "no-hardware"
            )


def _from_files(audit: Audit, target: Target, install: Install, flaw: Flaw) -> Finding:
    env = install.scenario.env if install.scenario else target.scenario.env
    if flaw.file.backend == "cuda" and env.get(LIBDEVICE_VARIABLE):
        remedies = [next(variable_remedies(env, (LIBDEVICE_VARIABLE,)))]
    else:
        remedies = package_remedies(audit.owners, [install.main_file], reinstall=True)
    damaged = bool(flaw.file.damage)
    return finding(
        flaw.rule,
        flaw.file.backend,
        "error" if damaged else "warning",
        "predicted" if damaged else "suspected",
        flaw.title,
        target=target,
        cause=flaw.cause,
        caveat="" if damaged else "only a compilation shows whether the file uses anything new",
        files=[flaw.file.path, install.main_file],
        remedies=remedies,
    )
