"""A stray copy that cannot itself load. The loader complains of what it needs, but the copy is at fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envaudit.audit.cause.copies import Copies, Copy
from envaudit.linker import Failure, Linker, Loaded

from .causes import Symptom


def with_strays_blamed(linker: Linker, copies: Copies, symptom: Symptom) -> Iterator[Symptom]:
    """The symptom, less the failures that a stray copy brings, for each of which there is a new one."""
    explained = symptom.is_foreign_libc or (symptom.good and symptom.good.can_be_used)
    if explained or symptom.rule == "ignored-preload":
        yield symptom
        return
    left = symptom.failures
    for requester in dict.fromkeys(failure.requester for failure in left):
        own = tuple(failure for failure in left if failure.requester is requester)
        for obj in filter(is_stray, reversed(requester.chain) if requester else ()):
            if good := _hidden_copy(linker, copies, symptom, obj, own):
                left = tuple(failure for failure in left if failure.requester is not requester)
                yield Symptom(
                    "shadowed-library",
                    symptom.case,
                    symptom.process,
                    own,
                    obj.name,
                    obj.path,
                    obj,
                    good,
                    seeming=replace(symptom, failures=own),
                )
                break
    if left:
        yield replace(symptom, failures=left)


def is_stray(obj: Loaded) -> bool:
    """Whether the user put it in the way. What an RPATH finds is the application's own, and meant to win."""
    source = obj.place.source if obj.place else None
    local = source == "cache" and obj.path.startswith("/usr/local/")
    return obj.role == "preload" or source == "LD_LIBRARY_PATH" or local


def _hidden_copy(
    linker: Linker, copies: Copies, symptom: Symptom, stray: Loaded, failures: Sequence[Failure]
) -> Copy | None:
    """A copy further along the search, with which these failures go and no others come."""
    case, process = symptom.case, symptom.process
    others = {_mark(failure) for failure in case.failures(process)} - set(map(_mark, failures))
    name = (stray.role == "preload" and stray.elf.soname) or stray.name
    for copy in copies.working(name, process, stray.loaded_by) if "/" not in name else ():
        if copy.place and copy.elf is not stray.elf:
            after = case.failures(linker.supposing(case.scenario, case.machine, stray.name, copy.path))
            if all(_mark(failure) in others or symptom.may_be_the_hosts(failure) for failure in after):
                return copy
    return None


def _mark(failure: Failure) -> tuple[str | None, ...]:
    return failure.kind, failure.requester.path if failure.requester else None, failure.name, failure.version
