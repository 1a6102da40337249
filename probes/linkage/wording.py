"""A fault in words: what breaks, why, and the edges of the load graph that show it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Literal

from envaudit.canary.demangle import demangle, without_parameters
from envaudit.elf import ElfFile
from envaudit.linker import Failure, Loaded
from envaudit.report.records import Evidence
from envaudit.report.words import counted, listed

from .causes import Symptom
from .faults import Fault

# A fault in libc breaks thousands of files, and a report is no use at that length.
_FILES_NAMED, _SYMBOLS_EACH = 100, 3


def title(fault: Fault) -> str:
    symptom = fault.witness
    name = (
        listed(map(os.path.basename, fault.names), 2) if not symptom.path else os.path.basename(symptom.name)
    )
    reason = {
        "missing-library": f"{name} cannot be found",
        "stale-cache": f"the linker cache lacks {name}",
        "shadowed-library": f"an unsuitable {name} hides a good one",
        "duplicate-library": f"another {name} is loaded already",
        "damaged-library": f"{name} is damaged",
        "execstack": f"{name} wants an executable stack",
        "static-tls": f"no static TLS space is left for {name}",
        "isa-level": f"{name} is built for a newer processor",
    }.get(symptom.rule) or (
        f"{name} lacks {_wanted(fault.symptoms)}"
        if symptom.loaded
        else f"nothing defines {_wanted(fault.symptoms)}"
    )
    if symptom.is_foreign_libc:
        reason = f"{name} is from another glibc than the loader"
    if symptom.rule == "ignored-preload":
        return f"{symptom.name} cannot be preloaded, and programs start without it"
    victims = list(dict.fromkeys(symptom.case.label for symptom in fault.symptoms))
    if victims == [name] and symptom.rule != "missing-symbol" and not symptom.case.after:
        return reason
    earlier = listed((case.label for case in symptom.case.after), 2)
    return f"{listed(victims, 2)} {_verb(symptom)}{f' after {earlier}' if earlier else ''}: {reason}"


def _verb(symptom: Symptom) -> str:
    if symptom.deferred:
        return "will fail at run time"
    return "cannot start" if symptom.case.starts else "cannot be loaded"


def _wanted(symptoms: Sequence[Symptom]) -> str:
    failures = [failure for symptom in symptoms for failure in symptom.failures]
    versions = [failure.version or "" for failure in failures if failure.kind == "missing-version"]
    names = list(dict.fromkeys(versions or [failure.name for failure in failures]))
    shown = dict.fromkeys(map(without_parameters, demangle(names[:_SYMBOLS_EACH])))
    return listed([*shown, *names[_SYMBOLS_EACH:]], 2)


def cause(fault: Fault, other_releases: Sequence[ElfFile]) -> str:
    symptom = fault.witness
    sentences = [_what_happens(fault), _what_would_work(symptom, other_releases)]
    if edge := symptom.case.edge:
        sentences.append(f"{os.path.basename(edge.open.by or '')} opens {symptom.case.label} {edge.purpose}.")
    return " ".join(filter(None, sentences))


def _what_happens(fault: Fault) -> str:
    symptom = fault.witness
    failure = symptom.failures[0]
    who = os.path.basename(failure.requester.path) if failure.requester else symptom.case.label
    wanted = _wanted(fault.symptoms)
    if symptom.loaded and symptom.is_foreign_libc:
        reason = failure.message.rpartition(": ")[2]
        return f"{symptom.path} is loaded {how_found(symptom.loaded)}, but {reason}."
    if symptom.loaded and symptom.seeming:
        return f"{symptom.path} is loaded {how_found(symptom.loaded)}, but {_lack(symptom.seeming, who)}."
    if symptom.loaded and not symptom.certain:
        return f"{who} uses {wanted}, and seems to be built for another release of {symptom.path}."
    if symptom.loaded:
        return f"{who} needs {wanted}, and gets {symptom.path} {how_found(symptom.loaded)}."
    if symptom.rule == "ignored-preload":
        return f"The loader prints an error and goes on ({failure.message})."
    if symptom.rule == "missing-symbol":
        return f"{who} uses {wanted}, which no library in the process defines."
    if failure.kind == "missing-interpreter":
        return f"The kernel cannot start {failure.message}."
    if failure.kind != "missing-library":
        return f"The loader refuses {failure.message}."
    if failure.search and (denied := [a for a in failure.search.attempts if a.result == "unreadable"]):
        return f"{who} needs {denied[0].path}, which cannot be opened: {denied[0].detail}."
    if symptom.lacks_link and symptom.good and symptom.good.place:
        return f"{who} needs {symptom.name}, and no file has that name."
    return f"{who} needs {symptom.name}, which is in none of the places that the loader searches."


def _lack(seeming: Symptom, who: str) -> str:
    """Why a stray copy cannot load."""
    if seeming.rule == "missing-library":
        return f"{who} needs {seeming.name}, which cannot be found"
    if seeming.failures[0].kind not in ("missing-version", "missing-symbol"):
        return f"the loader refuses {seeming.failures[0].message}"
    lacking = f"{os.path.basename(seeming.name)} lacks" if seeming.loaded else "nothing defines"
    return f"{who} needs {_wanted([seeming])}, which {lacking}"


def _what_would_work(symptom: Symptom, other_releases: Sequence[ElfFile]) -> str:
    if not (good := symptom.good):
        names = listed(dict.fromkeys(elf.soname or os.path.basename(elf.path) for elf in other_releases), 2)
        return names and f"It was built for another release than the one installed ({names})."
    if symptom.rule == "duplicate-library":
        return f"Alone it gets {good.path}, but the first copy serves the whole process."
    if symptom.rule == "stale-cache":
        return f"{good.path} would work, but ldconfig has not run since it was installed."
    if symptom.lacks_link and good.place:
        return f"{good.path} would work, but the link to it is missing ({good.place.setting})."
    but = f"comes later ({good.place.setting})" if good.place else "is on no search path"
    return f"{good.path} would work, but {but}."


def how_found(obj: Loaded) -> str:
    """Completes "X gets this copy ..."."""
    if obj.role == "preload":
        return "because it is preloaded"
    if obj.role == "opened" and "/" in obj.name:
        return "because it was opened earlier"
    through = f"through {obj.place.setting}" if obj.place else "as part of the program"
    return f"{through}, for {os.path.basename(obj.loaded_by.path)}" if obj.loaded_by else through


def files(fault: Fault, other_releases: Sequence[ElfFile]) -> Iterator[str | None]:
    witness = fault.witness
    yield witness.path
    for symptom in fault.symptoms[:_FILES_NAMED]:
        yield from (failure.requester.path for failure in symptom.failures if failure.requester)
        yield symptom.case.edge.manifest if symptom.case.edge else None
        yield symptom.good.elf.path if symptom.good else None
        yield from (obj.path for obj in symptom.case.objects(symptom.process)[:1] if symptom.case.name)
    yield from (case.name for case in witness.case.after)
    yield from (elf.path for elf in other_releases)


def evidence(fault: Fault) -> Iterator[Evidence]:
    witness = fault.witness
    if requester := witness.failures[0].requester:
        for obj in requester.chain[1:]:
            source = obj.loaded_by.path if obj.loaded_by else None
            text = f"{os.path.basename(source or '')} loads {obj.path}"
            stray = witness.seeming is not None and obj is witness.loaded
            yield Evidence("load", text, source, obj.path, obj.name, bad=stray)
    for symptom in fault.symptoms[:_FILES_NAMED]:
        counts: dict[Loaded | None, int] = {}
        for failure in symptom.failures:
            counts[failure.requester] = counts.get(failure.requester, 0) + 1
            if counts[failure.requester] <= _SYMBOLS_EACH:
                yield _edge(symptom.seeming or symptom, failure)
    if witness.loaded and (place := witness.loaded.place) and place.source == "LD_LIBRARY_PATH":
        entry = place.entry or f"an empty entry, which stands for the working folder {place.folder}"
        yield Evidence("variable", f"LD_LIBRARY_PATH has {entry}", name="LD_LIBRARY_PATH")
    if count := broken_file_count(fault):
        yield Evidence("note", f"it breaks {counted(count, 'file')} in all")


def broken_file_count(fault: Fault) -> int:
    """How many files the fault breaks, or 0 if the finding names them all."""
    if len(fault.symptoms) <= _FILES_NAMED:
        return 0
    return len({symptom.case.name for symptom in fault.symptoms})


def _edge(symptom: Symptom, failure: Failure) -> Evidence:
    source = failure.requester.path if failure.requester else None
    text = failure.message
    if source and failure.kind in ("missing-library", "wrong-class", "bad-file"):
        text += f" (needed by {source})"
    target = symptom.path if symptom.certain else None
    kind: Literal["binding", "load"] = "binding" if failure.kind == "missing-symbol" else "load"
    return Evidence(kind, text, source, target, failure.name, bad=True)
