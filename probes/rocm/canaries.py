"""The trials of a ROCm stack and of hipcc's device libraries."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from envaudit import Canary, Reader, Scenario, Step, Trial
from envaudit.toolkit import Loaded, dataclass, standin, with_later_opens

from .facts import Facts, habits_of
from .facts.code import BITCODE_VARIABLE, Code, Toolchain
from .facts.gpus import hip_view
from .facts.libraries import Stack, stack_of

# It loads every kernel of the GPU's target at once.
_ROCBLAS_PATIENCE = 4.0


@dataclass(frozen=True, slots=True)
class Canaries:
    """Each method gives a trial, which has no canary in a scenario that lacks its library."""

    reader: Reader
    facts: Facts
    stack: Stack

    def load(self, role: str) -> Trial:
        def build(scenario: Scenario) -> Canary | None:
            stack = stack_of(self.reader, scenario)
            if (library := stack.first(role)) is None:
                return None
            # Through a link, $ORIGIN is the link's folder, so the real path may load where the link does not.
            stand_in = self._prepared_for(stack, role, library.opened_as).opening(library.opened_as)
            return Canary(stand_in, label=f"opening {os.path.basename(library.path)}")

        return Trial(self.stack.scenario, build)

    def compile(self, role: str, processor: str) -> Trial:
        """`role` is "comgr" or "hiprtc"."""
        return self._trial(role, f"{role} for {processor}", target=processor)

    def start(self, *, need_device: bool) -> Trial:
        return self._trial("hsa", "hsa_init", need_device=need_device)

    def start_copy(self, path: str) -> Canary:
        """Another copy of the HSA runtime, by itself, which has to show a GPU."""
        step = Step("hsa", {"library": path, "need_device": True})
        return Canary(standin.bare(self.stack.scenario), (step,), f"hsa_init of {path}", gpu=True)

    def list_gpus(self) -> Trial:
        """It stops short of running anything on a GPU."""
        if self.stack.first("hip"):
            return self._trial("hip", "hipInit", need_device=True)
        return self.start(need_device=True)

    def launch(self, *, need_device: bool = True) -> Trial:
        return self._trial("hip", "HIP kernel", loads_code=True, compiles=True, need_device=need_device)

    def load_code(self, code: Code, *, copied: bool = False) -> Trial:
        """If the code is `copied`, HIP cannot tell from which file it comes."""
        assert code.sample
        label = f"{'a copy of the ' if copied else ''}code of {os.path.basename(code.path)}"
        image = {"path": code.path, "offset": code.sample.offset, "size": code.sample.size, "copied": copied}
        return self._trial("hip", label, loads_code=True, need_device=True, image=image)

    def start_rocblas(self) -> Trial:
        return self._trial("rocblas", "rocblas_initialize", loads_code=True)

    def _trial(
        self, role: str, label: str, *, loads_code: bool = False, compiles: bool = False, **arguments: Any
    ) -> Trial:
        """The driver named `role` at work on the library of that role. If it `compiles`, it gets hiprtc."""

        def build(scenario: Scenario) -> Canary | None:
            stack = stack_of(self.reader, scenario)
            library = self._hiprtc(stack) if role == "hiprtc" else stack.first(role)
            hiprtc = self._hiprtc(stack) if compiles else None
            if library is None or (compiles and hiprtc is None):
                return None
            # A remedy or the cause search may have changed the override.
            if loads_code and hip_view(self.facts.machine, habits_of(stack), scenario.env).is_dangerous:
                return None
            paths = {"library": library.path} | ({"compiler": hiprtc.path} if hiprtc else {})
            # A canary has a temporary folder of its own, which would hide that the user's is gone.
            tmpdir = scenario.env.get("TMPDIR", "")
            if role == "comgr" and os.path.isabs(tmpdir) and not scenario.root.exists(tmpdir):
                paths["tmpdir"] = tmpdir
            stand_in, step = self._prepared_for(stack, role, library.path), Step(role, paths | arguments)
            patience = _ROCBLAS_PATIENCE if role == "rocblas" else 1.0
            return Canary(stand_in, (step,), label, gpu=role not in ("comgr", "hiprtc"), patience=patience)

        return Trial(self.stack.scenario, build)

    def _hiprtc(self, stack: Stack) -> Loaded | None:
        """The stack's own, or the one beside its HIP, or HIP itself, which has the same functions."""
        if (own := stack.first("hiprtc")) or (hip := stack.first("hip")) is None:
            return own
        beside = f"{os.path.dirname(hip.path)}/libhiprtc.so{(hip.elf.soname or '').partition('.so')[2]}"
        if group := self.reader.linker.load(standin.bare(stack.scenario).opening(beside)).opened[-1].group:
            return group[0]
        return hip if hip.elf.defines("hiprtcCompileProgram") else None

    def _prepared_for(self, stack: Stack, role: str, path: str) -> Scenario:
        """A stand-in in which the library gets the stack's dependencies, and the comgr that HIP opens."""
        linker, names = self.reader.linker, [path]
        if role in ("hip", "hiprtc", "rocblas") and (comgr := stack.first("comgr")):
            names.insert(0, comgr.elf.soname or comgr.name)
        process = linker.load(with_later_opens(linker, stack.scenario).opening(path))
        return standin.prepared_for(linker, process, *names)


def link_device_libraries(facts: Facts, chain: Toolchain) -> Trial:
    """clang links the folder in use, or another that a remedy names. The control links none."""

    def build(scenario: Scenario, *, link: bool = True) -> Canary:
        named = scenario.env.get(chain.variable or BITCODE_VARIABLE, "").partition(":")[0]
        folder = named or (chain.in_use.path if chain.in_use else None)
        arguments = {"compiler": chain.compiler, "folder": folder, "target": facts.view.processors[0]}
        step = Step("device_libraries", {**arguments, "link": link})
        return Canary(scenario, (step,), f"clang {'with' if link else 'without'} the device libraries")

    start = replace(facts.target.scenario, executable=None, opens=())
    return Trial(start, build, control=build(start, link=False))
