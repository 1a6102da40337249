"""Holding a target's GPU code and its rocBLAS against the GPUs that it sees."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from envaudit.audit.context import Audit
from envaudit.audit.probe import Result
from envaudit.audit.target import Target
from envaudit.elf import ElfError
from envaudit.report.records import Checked, Finding, GapKind, NotChecked
from envaudit.report.words import counted, listed

from . import code_rules
from .canaries import Canaries
from .gpu_code import DATA_VARIABLE, Code, code_of, rocblas_data
from .stack import Stack
from .trials import Trials, Work, path_changes
from .visibility import View


def check_code(
    audit: Audit, target: Target, view: View, stack: Stack | None, *, may_run: bool
) -> Iterator[Result]:
    """A folder has no stack. `may_run` says that HIP works, so that a canary can try the code."""
    paths = [*target.files, *(obj.path for obj in stack.objects)] if stack else target.files
    codes: list[Code] = []
    for elf in filter(None, map(audit.linker.readable, dict.fromkeys(map(audit.root.realpath, paths)))):
        try:
            codes += filter(None, [code_of(elf)])
        except ElfError as error:
            yield NotChecked("rocm", f"the GPU code of {error}", target.name, files=(elf.path,))
    if not codes:
        return
    if gap := _gap(view, codes):
        targets = sorted({name for code in codes for name in code.targets})
        kind: GapKind = "partial" if view.gpus else "no-hardware"
        yield NotChecked("rocm", f"the GPU code, which is for {listed(targets, 8)}: {gap}", target.name, kind)
    hip = stack.first("hip") if stack else None
    patched = _is_debians(audit, hip.path if hip else codes[0].path)
    if suspicion := code_rules.no_code_object(target, view, codes, patched=patched):
        first = next(code for code in codes if code.path == suspicion.culprits[0].path)
        sample = first.sample
        if stack and may_run and sample:
            suspicion = _settled(
                audit, stack, suspicion, lambda each: each.load_code(first.path, sample.offset, sample.size)
            )
        yield suspicion
    elif not gap:
        yield Checked("rocm", f"{counted(len(codes), 'file')} with code for {_seen(view)}", target.name)


def check_rocblas(
    audit: Audit, stack: Stack, view: View, env: Mapping[str, str], *, may_run: bool
) -> Iterator[Result]:
    target = stack.target
    if (library := stack.first("rocblas")) is None:
        return
    data = rocblas_data(audit.root, library.path, env)
    if gap := _gap(view, [data]) if data else f"none lies beside {library.path}":
        yield NotChecked("rocm", f"the data of rocBLAS: {gap}", target.name)
    if data is None:
        return
    redirected, patched = DATA_VARIABLE in env, _is_debians(audit, library.path)
    found = code_rules.no_rocblas_data(
        target, view, library.path, data, redirected=redirected, patched=patched
    )
    if found:
        # Fedora has shipped one rocBLAS for each family of GPUs.
        copies = [
            fix
            for fix in path_changes(audit, stack)
            if _served(audit, stack.changed(audit.linker, fix.changes), view, env)
        ]
        found = replace(found, remedies=(*copies, *found.remedies))
        yield _settled(audit, stack, found, Canaries.start_rocblas) if may_run else found
    elif not gap:
        yield Checked("rocm", f"rocBLAS has kernels for {_seen(view)}", target.name)


def _served(audit: Audit, stack: Stack, view: View, env: Mapping[str, str]) -> bool:
    library = stack.first("rocblas")
    data = library and rocblas_data(audit.root, library.path, env)
    return bool(data and not code_rules.unserved(view, data))


def _settled(audit: Audit, stack: Stack, suspicion: Finding, work: Work) -> Finding:
    trials = Trials(audit, stack)
    settled = trials.settle(suspicion, work, control=trials.canaries.launch())
    if settled.verdict != "confirmed":
        return settled
    # Code that loads under an override may still compute nonsense, so a kernel has to run under it too.
    kept = tuple(fix for fix in settled.remedies if trials.tried([fix], Canaries.launch))
    # A fallback that the rule allowed for is now known not to happen.
    return replace(settled, remedies=kept, severity="warning" if suspicion.caveat else settled.severity)


def _gap(view: View, codes: Iterable[Code]) -> str:
    if not view.gpus:
        return "no AMD GPU"
    for code in codes:
        for gpu in view.gpus:
            if gpu.isa is None:
                return f"the target of GPU node {gpu.node.number} is not known"
            if gpu.isa.runs_any(code.targets) is None:
                return (
                    f"whether the generic code of {os.path.basename(code.path)} covers {gpu.isa} is not known"
                )
    return ""


def _is_debians(audit: Audit, library: str) -> bool:
    """Debian's HIP and rocBLAS accept a near relative's code (github.com/NixOS/nixpkgs/pull/298388)."""
    return library.startswith("/usr/") and audit.root.exists("/etc/debian_version")


def _seen(view: View) -> str:
    return listed(dict.fromkeys(str(gpu.isa) for gpu in view.gpus))
