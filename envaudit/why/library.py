"""Explains the loader's search for a library, place by place."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..linker import Attempt, Failure, Loaded, Process
from ..report.why import Lookup, Loser, Visit
from .prediction import Prediction, Results, file_name


def names_in(prediction: Prediction, wanted: str) -> list[str]:
    """The name itself if the process knows it. Otherwise those that it is the start of, such as `libm`."""
    process = prediction.process
    known = [name for obj in prediction.objects for name in _names(obj)]
    known += [failure.name for failure in _not_found(process)]
    if "/" in wanted:
        wanted = process.scenario.root.realpath(os.path.join(process.scenario.cwd, wanted))
    if wanted in known:
        return [wanted]
    longer = (obj.elf.soname or os.path.basename(obj.path) for obj in prediction.objects)
    longer_names = (*longer, *(failure.name for failure in _not_found(process)))
    starts = (f"{wanted}.so", f"{wanted}-") if ".so" not in wanted else (f"{wanted}.",)
    return list(dict.fromkeys(name for name in longer_names if name.startswith(starts)))


def lookups(prediction: Prediction, name: str) -> Results:
    for obj in prediction.objects:
        if name in _names(obj):
            yield from _loaded(prediction, obj)
    for failure in _not_found(prediction.process):
        if name in (failure.name, failure.path):
            yield from _failed(prediction, failure)


def by_dlopen(prediction: Prediction, name: str) -> Results:
    """What the program would get from `dlopen`."""
    process = prediction.process
    attempts = process.candidates(name)
    winner = next((attempt for attempt in attempts if attempt.result == "found"), None)
    provider = process.scenario.root.realpath(winner.path) if winner and winner.path else None
    outcome = f"would find it through {winner.place.setting}" if winner else "would find none"
    visits = _visits(process, attempts, provider)
    reason = f"nothing is known to ask for it; dlopen {outcome}"
    yield Lookup(name, provider, reason, prediction.chain(process.program), visits, used=False)
    yield from _losers(process, visits)


def _loaded(prediction: Prediction, obj: Loaded) -> Results:
    process, first = prediction.process, obj.loaded_by
    visits = _visits(process, process.candidates(obj.name, first) if obj.search else (), obj.path)
    others = [other for other in prediction.objects if other is not first and obj in other.needs.values()]
    if obj.place is None:
        reason = f"it is {prediction.how(obj)}, which the kernel maps"
    elif obj.role == "preload":
        reason = f"{prediction.how(obj)} loads it before anything asks"
    elif obj.place.source == "path":
        reason = f"it is {prediction.how(obj)}, by its path"
    else:
        reason = f"it is {prediction.how(obj)}, and the search first finds it through {obj.place.setting}"
    failed = next((each for each in process.opened if obj in each.group and not each.object), None)
    if refusal := next((failure for failure in process.failures if failure.path == obj.path), None):
        reason += f"; that copy will not do: {refusal.message}"
    elif failed and obj not in process.objects:
        reason += f"; that open then fails: {failed.failures[0].message}"
    also = tuple(other.path for other in others)
    yield Lookup(obj.name, obj.path, reason, prediction.chain(first), visits, also)
    for other in others:
        name = next(name for name, needed in other.needs.items() if needed is obj)
        for visit in _visits(process, process.candidates(name, other), obj.path):
            if visit.result == "found" and visit.path and (path := _real(process, visit.path)) != obj.path:
                already = f"but {name} is loaded by then"
                yield Loser(path, f"{file_name(other)} would find it through {visit.setting}, {already}")
    yield from _losers(process, visits)


def _failed(prediction: Prediction, failure: Failure) -> Results:
    process, asker = prediction.process, failure.requester
    visits = _visits(process, process.candidates(failure.name, asker), None)
    request = next((each.open for each in process.opened if each.open.name == failure.name), None)
    how = prediction.opening(request, asker) if request else f"needed by {file_name(asker)}"
    how = "preloaded" if failure in process.ignored else how
    outcome = "no place in the search has it" if failure.kind == "missing-library" else failure.message
    fails = not prediction.is_optional(failure)
    yield Lookup(
        failure.name, None, f"it is {how}, but {outcome}", prediction.chain(asker), visits, fails=fails
    )
    yield from _losers(process, visits)


def _visits(process: Process, attempts: Iterable[Attempt], winner: str | None) -> tuple[Visit, ...]:
    visits = []
    for place, path, result, detail in attempts:
        again = result == "hidden" and path and _real(process, path) == winner
        written = place.source in ("rpath", "runpath", "LD_LIBRARY_PATH") and place.entry != place.folder
        entry = (place.entry or "an empty entry") if written else ""
        visits.append(Visit(place.setting, path, "same" if again else result, entry, detail))
    return tuple(visits)


def _losers(process: Process, visits: Iterable[Visit]) -> Iterable[Loser]:
    for visit in visits:
        if visit.path and visit.result not in ("found", "same", "absent"):
            late = f"the search ends before it reaches {visit.setting}"
            yield Loser(_real(process, visit.path), visit.detail or late)


def _names(obj: Loaded) -> tuple[str, ...]:
    return obj.name, obj.elf.soname or obj.name, obj.path, os.path.basename(obj.path)


def _not_found(process: Process) -> list[Failure]:
    return [failure for failure in (*process.failures, *process.ignored) if failure.search]


def _real(process: Process, path: str) -> str:
    return process.scenario.root.realpath(path)
