"""Explains the loader's lookups in one predicted process: of a library, and of a symbol."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..canary.demangle import demangle
from ..elf import ElfError, Symbol
from ..linker import Attempt, Binding, Failure, Later, Linker, Loaded, Process, later_opens
from ..linker.binding import look_up
from ..report.records import Open
from ..report.why import Link, Lookup, Loser, Visit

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
            return f"needed by {_file_name(obj.loaded_by)}"
        assert obj.batch.open
        return self.opening(obj.batch.open, obj.loaded_by)

    def opening(self, request: Open, by: Loaded | None) -> str:
        """How a `dlopen` comes about, in words."""
        flags = " with RTLD_GLOBAL" if request.global_scope else ""
        if request.deepbind:
            flags += " with RTLD_DEEPBIND"
        if (edge := self._edge(request)) is None:
            return f"opened by {_file_name(by)}{flags}"
        named = f", as {edge.manifest} says" if edge.manifest else ""
        return f"opened later by {_file_name(by)} {edge.purpose}{flags}{named}"

    def is_optional(self, failure: Failure) -> bool:
        """Whether it happens in an open that its caller can do without."""
        opened = next((each for each in self.process.opened if failure in each.failures), None)
        edge = opened and self._edge(opened.open)
        return failure in self.process.ignored or bool(edge and not edge.required)

    def _edge(self, request: Open) -> Later | None:
        return next((edge for edge in self.later if edge.open == request), None)


def _file_name(obj: Loaded | None) -> str:
    return os.path.basename(obj.opened_as) if obj else "an ordinary program"


def library_names(prediction: Prediction, wanted: str) -> list[str]:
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


def library_lookups(prediction: Prediction, name: str) -> Results:
    """The loader's search for a library, place by place, for each file that it loads or fails to load."""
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
                yield Loser(path, f"{_file_name(other)} would find it through {visit.setting}, {already}")
    yield from _losers(process, visits)


def _failed(prediction: Prediction, failure: Failure) -> Results:
    process, asker = prediction.process, failure.requester
    visits = _visits(process, process.candidates(failure.name, asker), None)
    request = next((each.open for each in process.opened if each.open.name == failure.name), None)
    how = prediction.opening(request, asker) if request else f"needed by {_file_name(asker)}"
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


def symbol_lookups(prediction: Prediction, name: str, version: str | None) -> Results:
    """The lookup of each file that refers to the symbol. Files that also define it come last."""
    users = [obj for obj in prediction.objects if _refers(obj, name, version)]
    for user in sorted(users, key=lambda obj: obj.role != "program" and obj.elf.defines(name)):
        yield from _explain_binding(prediction, prediction.process.binding(user, name), used=True)


def by_dlsym(prediction: Prediction, name: str, version: str | None) -> Results:
    """What `dlsym` or `dlvsym` would give to the file that was opened last, or else to the program."""
    process = prediction.process
    own = [opened for opened in process.opened[: len(process.opened) - len(prediction.later)] if opened.group]
    asker = own[-1].group[0] if own else process.program or process.global_scope[0]
    if version:
        found = look_up(process.scope(asker, late=True), name, version) or (None, None)
        binding = Binding(asker, Symbol(name, version, defined=False), *found)
    else:
        binding = process.binding(asker, name)
    yield from _explain_binding(prediction, binding, used=False)


def _refers(obj: Loaded, name: str, version: str | None) -> bool:
    try:
        named = name in obj.elf.imports or name in obj.elf.exports
        reference = obj.elf.referenced.get(name) if named else None
    except ElfError:
        return False
    return reference is not None and version in (None, reference.symbol.version)


def _explain_binding(prediction: Prediction, binding: Binding, *, used: bool) -> Results:
    user, symbol, provider = binding.consumer, binding.symbol, binding.provider
    scope = prediction.process.scope(user)
    scope = scope if provider in scope else prediction.process.scope(user, late=True)
    visits = tuple(_symbol_visit(prediction, obj, binding) for obj in scope)
    (readable,) = demangle([symbol.name])
    needed = used and not provider and not symbol.weak
    failures = (f for f in prediction.process.failures if f.requester is user)
    yield Lookup(
        symbol.name,
        provider.path if provider else None,
        _binding_reason(prediction, binding, visits, used=used),
        prediction.chain(user if used else None),
        visits,
        demangled=None if readable == symbol.name else readable,
        version=symbol.version,
        used=used,
        # A library whose host is not known may be given its symbols by that host.
        fails=needed
        and prediction.process.program is not None
        and any(not prediction.is_optional(f) for f in failures),
    )
    for visit in visits:
        if visit.path and visit.result in ("hidden", "other-version"):
            yield Loser(visit.path, visit.detail or f"{_file_name(provider)} is looked in first")


def _symbol_visit(prediction: Prediction, obj: Loaded, binding: Binding) -> Visit:
    symbol, how = binding.symbol, prediction.how(obj)
    if obj is binding.provider:
        return Visit(how, obj.path, "found")
    if symbol.name not in obj.elf.exports:
        return Visit(how, obj.path, "absent")
    if obj is binding.consumer and obj.role == "program":
        return Visit(how, obj.path, "same", detail="the program's copy of the variable")
    if obj.elf.exports.find(symbol.name, symbol.version):
        return Visit(how, obj.path, "hidden")
    versions = ", ".join(definition.version or "no version" for definition in obj.elf.exports[symbol.name])
    return Visit(how, obj.path, "other-version", detail=f"it has it only in {versions}")


def _binding_reason(
    prediction: Prediction, binding: Binding, visits: tuple[Visit, ...], *, used: bool
) -> str:
    user, symbol, provider, definition = binding
    start = "" if used else f"nothing is known to ask for it; for {'dlvsym' if symbol.version else 'dlsym'}, "
    if provider is None or definition is None:
        if symbol.weak:
            return "no file in the scope defines it, and since the reference is weak it is null"
        wanted = f" in version {symbol.version}" if symbol.version else ""
        host = "" if prediction.process.program or not used else "; the program that opens it may"
        return f"{start}no file in the scope defines it{wanted}{host}"
    if symbol.defined and symbol.visibility != "default":
        return f"it is {symbol.visibility}, so {_file_name(user)} always takes its own"
    if provider is user and "symbolic" in user.elf.flags:
        return f"{_file_name(user)} is linked with -Bsymbolic, so it looks in itself first"
    order = [visit.result for visit in visits if visit.result in ("found", "hidden")]
    if order[:1] != ["found"]:
        return "a unique symbol keeps its first binding, and under LD_DYNAMIC_WEAK a weak one yields"
    supplier = f"{_file_name(provider)} ({prediction.how(provider)})"
    reason = f"{start}{supplier} is the first file in the scope that defines it"
    if symbol.version and not definition.version:
        reason += f", and a definition with no version satisfies a reference to {symbol.version}"
    return reason
