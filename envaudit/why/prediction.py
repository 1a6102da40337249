"""One predicted process of the target, and how each file came to be in it."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..linker import Failure, Later, Linker, Loaded, Process, later_opens
from ..report.records import Open
from ..report.why import Link, Lookup, Loser

Results = Iterator[Lookup | Loser]


@dataclass(frozen=True)
class Prediction:
    process: Process
    later: Sequence[Later] = ()

    @property
    def machine(self) -> str | None:
        return self.process.loader.machine if self.process.loader else None

    def with_later(self, linker: Linker) -> Prediction:
        """The process once it has also tried all that its libraries are known to open."""
        scenario = self.process.scenario
        edges = later_opens(linker, scenario)
        return Prediction(linker.load(scenario.opening(*(edge.open for edge in edges)), self.machine), edges)

    @functools.cached_property
    def objects(self) -> tuple[Loaded, ...]:
        """All loaded files, including those of failed opens, since the question is often why one failed."""
        groups = (obj for opened in self.process.opened for obj in opened.group)
        return tuple(dict.fromkeys((*self.process.objects, *groups)))

    def chain(self, obj: Loaded | None) -> tuple[Link, ...]:
        return tuple(Link(each.path, self.how(each)) for each in obj.chain) if obj else ()

    def how(self, obj: Loaded) -> str:
        if obj.role == "program":
            return "the program"
        if obj.role == "loader":
            return "the dynamic loader"
        if obj.role == "preload":
            in_variable = obj.name in self.process.scenario.env.entries("LD_PRELOAD")
            return "LD_PRELOAD" if in_variable else "/etc/ld.so.preload"
        if obj.role == "needed":
            return f"needed by {file_name(obj.loaded_by)}"
        assert obj.batch.open
        return self.opening(obj.batch.open, obj.loaded_by)

    def opening(self, request: Open, by: Loaded | None) -> str:
        """How a `dlopen` comes about, in words."""
        flags = " with RTLD_GLOBAL" if request.global_scope else ""
        if request.deepbind:
            flags += " with RTLD_DEEPBIND"
        if (edge := self._edge(request)) is None:
            return f"opened by {file_name(by)}{flags}"
        named = f", as {edge.manifest} says" if edge.manifest else ""
        return f"opened later by {file_name(by)} {edge.purpose}{flags}{named}"

    def is_optional(self, failure: Failure) -> bool:
        """Whether it happens in an open that its caller can do without."""
        opened = next((each for each in self.process.opened if failure in each.failures), None)
        edge = opened and self._edge(opened.open)
        return failure in self.process.ignored or bool(edge and not edge.required)

    def _edge(self, request: Open) -> Later | None:
        return next((edge for edge in self.later if edge.open == request), None)


def file_name(obj: Loaded | None) -> str:
    return os.path.basename(obj.opened_as) if obj else "an ordinary program"
