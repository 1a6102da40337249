"""The compilers that run inside a program: NVRTC, nvJitLink and the driver's own. None needs a GPU."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envaudit.audit.findings import advice
from envaudit.audit.probe import Result
from envaudit.elf import ElfError, ElfFile
from envaudit.report.records import Checked, Evidence, NotChecked, Remedy, Step

from . import libraries, releases
from .failures import unexplained
from .redirect import redirections
from .stack import Stack, Use, opened
from .suspicion import Suspicion
from .trials import Bench, Trial

_BUILTIN_OPERATION_FAILURE = 7
_BUILTINS = re.compile(rb"nvrtc-builtins[\w.-]{0,16}?\.so\.\d{1,3}\.\d{1,3}")


@dataclass(frozen=True, slots=True)
class Compiler:
    use: Use
    builtins: str | None
    """The SONAME of the library that NVRTC opens for each compilation."""
    preloaded: str | None = None
    """The path of that library, where the caller brings it and NVRTC would not find it alone."""

    @property
    def step(self) -> Step:
        extra = {"builtins": self.preloaded} if self.preloaded else {}
        return Step(self.use.family.name, {"library": self.use.loaded.opened_as, **extra})

    @property
    def label(self) -> str:
        version = libraries.suffix_of(self.builtins) or libraries.version_of(self.use.path)
        return f"{self.use.family.label} {version or libraries.suffix_of(self.use.name)}"


def compilers_of(bench: Bench, stack: Stack) -> list[Compiler]:
    found = [Compiler(use, None) for use in stack.of("nvjitlink")]
    for use in stack.of("nvrtc"):
        name = _builtins_name(bench, use.loaded.elf)
        found.append(Compiler(use, name, _brought(bench, use, name) if name else None))
    return found


def _brought(bench: Bench, use: Use, name: str) -> str | None:
    if found := opened(bench.audit.linker, use.scenario, name, use.path):
        # A program's RPATH serves its libraries too, and a canary has none.
        return None if found.place and found.place.owner in (None, use.path) else found.opened_as
    # CUDA 13's NVRTC has no RUNPATH, so frameworks that open it by its path open its builtins too.
    beside = f"{os.path.dirname(use.path)}/{name}"
    by_path = bench.target.kind in ("python", "folder") or "/" in use.loaded.name
    return beside if by_path and bench.audit.root.is_file(beside) else None


def _builtins_name(bench: Bench, elf: ElfFile) -> str | None:
    def search() -> str | None:
        with contextlib.suppress(ElfError):
            for chunk in elf.read_only_data(overlap=64):
                if match := _BUILTINS.search(chunk):
                    return f"lib{match[0].decode()}"
        return None

    return bench.audit.once(("cuda.builtins", elf.path), search)


def builtins_missing(compiler: Compiler, name: str) -> Suspicion:
    path = compiler.use.path
    return Suspicion(
        "cuda.nvrtc-builtins",
        "nvrtc",
        f"NVRTC cannot compile anything, because {name} is not found",
        "NVRTC opens that library for each compilation, and takes only the one of its own minor release.",
        files=(path,),
        evidence=(Evidence("load", f"{name} is not found", path, None, name, bad=True),),
        remedies=(advice(f"Reinstall NVRTC's package, or copy {name} from it into {os.path.dirname(path)}"),),
        codes=(_BUILTIN_OPERATION_FAILURE,),
    )


def check(bench: Bench, stack: Stack, compiler: Compiler) -> Iterator[Result]:
    use, name, audit = compiler.use, compiler.builtins, bench.audit
    trial = Trial(
        use.scenario, lambda s: bench.canary(s, compiler.label, compiler.step), bench.bare(use.scenario)
    )
    if name and not compiler.preloaded and not opened(audit.linker, use.scenario, name, use.path):
        suspicion = builtins_missing(compiler, name)
        remedies = (*_elsewhere(bench, stack, use, name), *suspicion.remedies)
        yield bench.settle(replace(suspicion, remedies=remedies), trial)
        return
    outcome = audit.lab.run(trial.canary)
    if outcome.passed:
        yield Checked("cuda", f"{use.path}: {outcome.detail}", bench.target.name)
    elif outcome.failed:
        yield unexplained(bench, trial, use.family.name, use.family.label, use.path)
    else:
        yield NotChecked(
            "cuda", f"{use.family.label} compiled nothing: {outcome.detail}", bench.target.name, outcome.gap
        )


def release_of(compiler: Compiler) -> releases.Version:
    """NVRTC's, to the minor number."""
    return releases.parse(libraries.suffix_of(compiler.builtins))


def _elsewhere(bench: Bench, stack: Stack, use: Use, name: str) -> list[Remedy]:
    root, linker = bench.audit.root, bench.audit.linker
    folders = [os.path.dirname(use.path), *stack.folders]
    folders += libraries.toolkit_folders(root, libraries.toolkits(root, use.scenario.env))
    paths = [*(f"{folder}/{name}" for folder in folders), *linker.copies(name, use.scenario)]
    good = list(dict.fromkeys(elf.path for elf in map(linker.readable, paths) if elf))
    return redirections(linker, use.scenario, name, use.path, good)
