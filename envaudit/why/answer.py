"""Looks a name up in each of the target's predicted processes, and joins the results into one answer."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from ..audit.context import Audit
from ..audit.options import Options
from ..audit.scanner import open_audit
from ..audit.target import Target
from ..audit.targets import Loading
from ..elf import ElfError, ElfFile
from ..errors import AuditError
from ..report.why import Answer, Lookup, Loser
from . import library, names, symbol
from .prediction import Prediction, Results

_LIBRARY = re.compile(r"[^()<>]*(/|\.so(\.|$))")


def answer(name: str, options: Options) -> Answer:
    """`options` name the target as for a scan. With none, it is an ordinary program."""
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


def _ask(
    name: str, predictions: Sequence[Prediction]
) -> tuple[Literal["library", "symbol"], list[Lookup | Loser]]:
    """The kind of the name, and its lookups. A bare word is a symbol if any file has one of that name."""
    if not _LIBRARY.match(name):
        if symbols := _symbols(name, predictions):
            version = name.rpartition("@")[2] if "@" in name else None
            found = (
                x
                for each in symbols
                for prediction in predictions
                for x in symbol.lookups(prediction, each, version)
            )
            return "symbol", list(found)
        if not name.startswith("lib"):
            return "symbol", []
    matches = [
        (prediction, each) for prediction in predictions for each in library.names_in(prediction, name)
    ]
    matches = [match for match in matches if match[1] == name] or matches
    kind: Literal["library", "symbol"] = "library" if matches or _LIBRARY.match(name) else "symbol"
    return kind, [x for prediction, each in matches for x in library.lookups(prediction, each)]


def _symbols(name: str, predictions: Sequence[Prediction]) -> list[str]:
    files = {obj.elf for prediction in predictions for obj in prediction.objects}
    return names.matching(name.partition("@")[0], {symbol for elf in files for symbol in _symbols_of(elf)})


def _symbols_of(elf: ElfFile) -> Iterable[str]:
    try:
        return (*elf.imports, *elf.exports)
    except ElfError:
        return ()


def _hypothetical(name: str, kind: str, predictions: Sequence[Prediction]) -> Results:
    """What `dlopen` or `dlsym` would give, for a name that no file asks for."""
    if kind == "library":
        yield from library.by_dlopen(predictions[0], name)
        return
    for each in _symbols(name, predictions) or [name.partition("@")[0]]:
        having = (s for s in predictions if any(each in _symbols_of(obj.elf) for obj in s.objects))
        yield from symbol.by_dlsym(next(having, predictions[0]), each)


def _assembled(
    audit: Audit,
    name: str,
    kind: Literal["library", "symbol"],
    found: Sequence[Lookup | Loser],
    prediction: Prediction,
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
