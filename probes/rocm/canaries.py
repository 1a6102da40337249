"""The canaries of a stack, and the components that it offers to other probes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from envaudit.audit import standin
from envaudit.audit.probe import Component
from envaudit.canary.spec import Canary
from envaudit.linker import Linker, Loaded, with_later_opens
from envaudit.report.records import Step
from envaudit.scenario import Scenario

from .installations import role_of
from .stack import Stack

# It loads every kernel of the GPU's target at once.
_ROCBLAS_PATIENCE = 4.0


@dataclass(frozen=True, slots=True)
class Canaries:
    """Each method gives None where the stack lacks the library."""

    linker: Linker
    stack: Stack

    def bare(self) -> Canary:
        """The control of last resort."""
        return Canary(standin.bare(self.stack.scenario), label="without ROCm")

    def load(self, role: str) -> Canary | None:
        if (library := self.stack.first(role)) is None:
            return None
        scenario = self._prepared_for(library).opening(library.path)
        return Canary(scenario, label=f"open {os.path.basename(library.path)}")

    def compile(self, role: str, processor: str) -> Canary | None:
        """`role` is "comgr" or "hiprtc"."""
        library = self.hiprtc if role == "hiprtc" else self.stack.first(role)
        return self._canary(role, library, f"{role} for {processor}", target=processor)

    def start(self, *, need_device: bool) -> Canary | None:
        return self._canary("hsa", self.stack.first("hsa"), "hsa_init", gpu=True, need_device=need_device)

    def list_gpus(self) -> Canary | None:
        """It stops short of running anything on a GPU."""
        listing = self._canary("hip", self.stack.first("hip"), "hipInit", gpu=True, need_device=True)
        return listing or self.start(need_device=True)

    def launch(self, *, need_device: bool = True) -> Canary | None:
        if self.hiprtc is None:
            return None
        arguments = {"compiler": self.hiprtc.path, "need_device": need_device}
        return self._canary("hip", self.stack.first("hip"), "HIP kernel", gpu=True, **arguments)

    def load_code(self, path: str, offset: int, size: int) -> Canary | None:
        label, image = f"code of {os.path.basename(path)}", {"path": path, "offset": offset, "size": size}
        return self._canary("hip", self.stack.first("hip"), label, gpu=True, need_device=True, image=image)

    def start_rocblas(self) -> Canary | None:
        canary = self._canary("rocblas", self.stack.first("rocblas"), "rocblas_initialize", gpu=True)
        return canary and replace(canary, patience=_ROCBLAS_PATIENCE)

    @property
    def hiprtc(self) -> Loaded | None:
        """The stack's own, or the one beside its HIP, or HIP itself, which has the same functions."""
        if (own := self.stack.first("hiprtc")) or (hip := self.stack.first("hip")) is None:
            return own
        beside = f"{os.path.dirname(hip.path)}/libhiprtc.so{(hip.elf.soname or '').partition('.so')[2]}"
        if group := self.linker.load(standin.bare(self.stack.scenario).opening(beside)).opened[-1].group:
            return group[0]
        return hip if hip.elf.defines("hiprtcCompileProgram") else None

    def components(self, processor: str) -> Iterator[Component]:
        offers = (
            ("comgr", "comgr", self.compile("comgr", processor)),
            ("hiprtc", "hiprtc", self.compile("hiprtc", processor)),
            ("hsa", "HSA runtime", self.start(need_device=False)),
        )
        for name, label, canary in offers:
            if canary:
                step = canary.steps[0]
                files = [step.arguments["library"]]
                files += [comgr.path] if name == "hiprtc" and (comgr := self.stack.first("comgr")) else []
                yield Component(name, label, step, tuple(files), gpu=canary.gpu)

    def _canary(
        self, driver: str, library: Loaded | None, label: str, *, gpu: bool = False, **arguments: Any
    ) -> Canary | None:
        if library is None:
            return None
        step = Step(driver, {"library": library.path, **arguments})
        return Canary(self._prepared_for(library), (step,), label, gpu=gpu)

    def _prepared_for(self, library: Loaded) -> Scenario:
        """A stand-in in which the library gets the stack's dependencies, and the comgr that HIP opens."""
        names = [library.path]
        comgr = self.stack.first("comgr")
        if comgr and role_of(library.path) in ("hip", "hiprtc", "rocblas"):
            names.insert(0, comgr.elf.soname or comgr.name)
        process = self.linker.load(with_later_opens(self.linker, self.stack.scenario).opening(library.path))
        return standin.prepared_for(self.linker, process, *names)
