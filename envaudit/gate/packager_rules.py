"""The rules that concern only a packager, and how they sit beside the probes' findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..report.records import Checked, Finding, NotChecked
from ..report.status import importance
from ..report.words import counted
from .exports import captures
from .gpu_targets import dropped_targets
from .linking import executable_stack, search_paths, undefined_symbols
from .staging import Stage

_RULES = (captures, executable_stack, search_paths, undefined_symbols)
# The rules of probes that can see the same fault as one of these.
_OVERLAPS = {
    "package.exports-fenv": ("fenv.interposed", "fenv.contract"),
    "package.exports-libm": ("fenv.interposed", "fenv.contract"),
    "package.executable-stack": ("linkage.execstack",),
    "package.undefined-symbol": ("linkage.missing-symbol",),
}
_GPU_MACHINES = ("amdgpu", "cuda")


def packager_results(stage: Stage) -> Iterator[Finding | Checked | NotChecked]:
    for package in stage.transaction.replaces:
        paths = (path for path, owner in stage.binaries.items() if owner is package)
        every = filter(None, map(stage.after.linker.readable, paths))
        files = [e for e in every if e.kind in ("program", "library") and e.machine not in _GPU_MACHINES]
        for rule in _RULES:
            yield from rule(stage, package, files)
        yield from dropped_targets(stage, package)
        what = f"exports, stack, RUNPATH and GPU targets of {counted(len(files), 'file')}"
        olds = ", ".join(map(str, stage.transaction.replaces[package]))
        label = f"{package}, in place of {olds}" if olds else str(package)
        yield Checked("package", f"{label}: {what if files else 'no program or library'}")


def to_prove(stage: Stage, own: Sequence[Finding]) -> list[str]:
    """The libraries whose copies of libm's functions a canary can put to the test."""
    exporting = (f for f in own if f.is_fault and f.id in ("package.exports-fenv", "package.exports-libm"))
    paths = dict.fromkeys(finding.culprits[0].path for finding in exporting)
    return [path for path in paths if stage.after.linker.elf(path).kind == "library"]


def combined(probed: Sequence[Finding], own: Sequence[Finding]) -> list[Finding]:
    """One finding for each cause: the probe's where a canary confirmed it, and otherwise the packager's."""
    findings = list(probed)
    for finding in own:
        paths = {culprit.path for culprit in finding.culprits}
        alike = [
            other
            for other in findings
            if other.id in _OVERLAPS.get(finding.id, ())
            and other.verdict != "cleared"
            and not paths.isdisjoint(culprit.path for culprit in other.culprits[:2])
        ]
        proved = [other for other in alike if other.verdict == "confirmed" and len(paths) == 1]
        findings = [other for other in findings if other not in alike]
        findings += [replace(f, severity=min(f, finding, key=importance).severity) for f in proved]
        if not proved:
            findings.append(finding)
    return findings
