"""Which file supplies a library or a symbol to a target, and why that one. Nothing is run."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from ..audit.context import Audit
from ..audit.options import Options
from ..audit.scanner import open_audit
from ..audit.target import Target
from ..audit.targets import Loading
from ..canary.demangle import demangle, without_parameters
from ..elf import ElfError, ElfFile
from ..errors import AuditError
from ..report.why import Answer, Lookup, Loser
from .lookups import Prediction, Results, by_dlopen, by_dlsym, library_lookups, library_names, symbol_lookups

_Kind = Literal["library", "symbol"]
_LIBRARY = re.compile(r"[^()<>]*(/|\.so(\.|$))")
# Words of a demangled name that the mangled one abbreviates or leaves out.
_ABBREVIATED = re.compile(
    r"std|allocator|char_traits|(basic_)?(string|[io]+stream)|operator|new|delete|const|volatile|(un)?signed"
    r"|void|bool|w?char(\d*_t)?|short|int|long|float|double|__int128|decltype|nullptr|vtable|typeinfo|name"
    r"|for|VTT|guard|variable|virtual|non|thunk|to|abi"
)
_TAG = re.compile(r"\[abi:\w+\]")


def answer(name: str, options: Options) -> Answer:
    """Look the name up in each predicted process of the target, or with no target in an ordinary program."""
    if not (name := name.strip()):
        raise AuditError("the name of the library or symbol is empty")
    with open_audit(replace(options, static=True)) as audit:
        named = options.targets or options.pid is not None
        predictions = _predictions(audit, audit.targets if named else audit.targets[:1])
        kind, found = _ask(name, predictions)
        if not found and len(predictions) > 1:
            # What is opened later costs much to work out for each of many files, so it comes second.
            predictions = [prediction.with_later(audit.linker) for prediction in predictions]
            kind, found = _ask(name, predictions)
        if len(predictions) > 1:
            # A file that fails alone may do well under the program that it belongs to.
            found.sort(key=lambda each: isinstance(each, Lookup) and each.provider is None)
        found = found or list(_hypothetical(name, kind, predictions))
        return _assembled(audit, name, kind, found, predictions[0])


def _predictions(audit: Audit, targets: Sequence[Target]) -> list[Prediction]:
    linker, predictions = audit.linker, []
    for target in targets:
        loading = Loading(linker, target)
        is_environment = target.kind == "python" and target.name not in target.files
        if is_environment or target.kind in ("host", "process"):
            predictions.append(Prediction(linker.load(target.scenario)))
        for path in target.files if target.kind != "process" else ():
            elf = linker.readable(path)
            predictions.append(Prediction(linker.load(loading.scenario(path), elf.machine if elf else None)))
    if not predictions:
        raise AuditError(audit.passed_over[0].reason)
    if not (modelled := [prediction for prediction in predictions if prediction.process.searcher]):
        process = predictions[0].process
        cause = process.unmodelled or process.failures[0].message
        raise AuditError(f"{audit.targets[0].name or audit.root.folder}: no lookup can be told: {cause}")
    if len(modelled) == 1:
        return [modelled[0].with_later(linker)]
    return modelled


def _ask(name: str, predictions: Sequence[Prediction]) -> tuple[_Kind, list[Lookup | Loser]]:
    """The kind of the name, and its lookups. A bare word is a symbol if any file has one of that name."""
    if not _LIBRARY.match(name):
        if symbols := _symbols(name, predictions):
            found: list[Lookup | Loser] = []
            for each, prediction in itertools.product(symbols, predictions):
                found += symbol_lookups(prediction, each, _version(name))
            return "symbol", found
        if not name.startswith("lib"):
            return "symbol", []
    matches = [(prediction, each) for prediction in predictions for each in library_names(prediction, name)]
    matches = [match for match in matches if match[1] == name] or matches
    kind: _Kind = "library" if matches or _LIBRARY.match(name) else "symbol"
    return kind, [x for prediction, each in matches for x in library_lookups(prediction, each)]


def _version(name: str) -> str | None:
    return name.rpartition("@")[2] if "@" in name else None


def _symbols(name: str, predictions: Sequence[Prediction]) -> list[str]:
    files = {obj.elf for prediction in predictions for obj in prediction.objects}
    return matching_symbols(name.partition("@")[0], {symbol for elf in files for symbol in _symbols_of(elf)})


def _symbols_of(elf: ElfFile) -> Iterable[str]:
    try:
        return (*elf.imports, *elf.exports)
    except ElfError:
        return ()


def _hypothetical(name: str, kind: str, predictions: Sequence[Prediction]) -> Results:
    """What `dlopen` or `dlsym` would give, for a name that no file asks for."""
    if kind == "library":
        yield from by_dlopen(predictions[0], name)
        return
    for each in _symbols(name, predictions) or [name.partition("@")[0]]:
        having = (s for s in predictions if any(each in _symbols_of(obj.elf) for obj in s.objects))
        yield from by_dlsym(next(having, predictions[0]), each, _version(name))


def _assembled(
    audit: Audit, name: str, kind: _Kind, found: Sequence[Lookup | Loser], prediction: Prediction
) -> Answer:
    lookups = _merged([each for each in found if isinstance(each, Lookup)])
    losers = [each for each in found if isinstance(each, Loser)]
    if kind == "library":
        losers += _elsewhere(audit, lookups, prediction)
    first: dict[str, Loser] = {}
    for loser in losers:
        if loser.path != lookups[0].provider:
            first.setdefault(loser.path, loser)
    provider = lookups[0].provider
    owners = audit.owners.of([*first, *filter(None, [provider])])
    return Answer(
        name,
        kind,
        audit.targets[0].name,
        provider,
        owners.get(provider) if provider else None,
        lookups,
        tuple(replace(loser, package=owners.get(path)) for path, loser in first.items()),
    )


def _merged(lookups: Sequence[Lookup]) -> tuple[Lookup, ...]:
    """One lookup for each outcome, which names the files behind the others in `also_asked_by`."""
    groups: dict[object, list[Lookup]] = {}
    for lookup in lookups:
        groups.setdefault((lookup.name, lookup.version, lookup.provider, lookup.fails), []).append(lookup)
    merged = []
    for first, *others in groups.values():
        askers = [*first.also_asked_by]
        for other in others:
            askers += [*(link.path for link in other.asked_by[-1:]), *other.also_asked_by]
        shown = {link.path for link in first.asked_by[-1:]}
        merged.append(replace(first, also_asked_by=tuple(p for p in dict.fromkeys(askers) if p not in shown)))
    return tuple(merged)


def _elsewhere(audit: Audit, lookups: Sequence[Lookup], prediction: Prediction) -> Iterator[Loser]:
    winners = {lookup.provider for lookup in lookups}
    for name in dict.fromkeys(os.path.basename(lookup.name) for lookup in lookups):
        for path in audit.linker.copies(name, prediction.process.scenario, prediction.machine):
            if path not in winners:
                yield Loser(path, "the search never comes to it")


def matching_symbols(written: str, symbols: Collection[str]) -> list[str]:
    """The symbols that a person means by `written`: itself, or C++ ones with or without parameters."""
    if written in symbols:
        return [written]
    words = [w for w in re.findall(r"[A-Za-z_]\w*", written, re.ASCII) if not _ABBREVIATED.fullmatch(w)]
    candidates = sorted(s for s in symbols if s.startswith("_Z") and all(word in s for word in words))
    wanted = _plain(written)
    pairs = zip(candidates, demangle(candidates), strict=True)
    return [symbol for symbol, readable in pairs if wanted in map(_plain, _spellings(readable))]


def _spellings(readable: str) -> list[str]:
    """The ways to write a demangled name: with and without parameters, and a template's return type."""
    bare = without_parameters(readable)
    spellings = [readable, bare]
    if bare.endswith(">") and "operator" not in bare:
        outline = _hide_arguments(bare)
        start = outline.rfind(" ") + 1
        spellings += [readable[start:], bare[start:], bare[start : len(outline.rstrip("\0"))]]
    return spellings


def _hide_arguments(name: str) -> str:
    """The same length, with NUL in place of all between angle brackets."""
    depth, outline = 0, []
    for char in name:
        depth += char == "<"
        outline.append("\0" if depth else char)
        depth -= char == ">" and depth > 0
    return "".join(outline)


def _plain(name: str) -> str:
    return "".join(_TAG.sub("", name).split()).replace("(void)", "()")
