"""The findings in words: what breaks, why, and the edges of the load graph that show it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from envaudit import Evidence, Finding, Remedy, Target, new_finding
from envaudit.toolkit import (
    Failure,
    Loaded,
    advice,
    counted,
    demangle,
    listed,
    refusal_evidence,
    stable,
    without_parameters,
)

from .facts import Replaced, StaleCache
from .facts.conflicts import Duplicate, Resized
from .facts.faults import Fault, Symptom, library_names
from .facts.mismatches import Mismatch
from .facts.toolkits import ToolkitGap

# A fault in libc breaks thousands of files, and a report is no use at that length.
_FILES_NAMED, _SYMBOLS_EACH, _CAPTURES_SHOWN, _CACHE_ENTRIES_SHOWN = 100, 3, 5, 20
# A trial replaces this caveat.
_UNTRIED = "not tried: no canary can load it on this machine"
_REASONS = {
    "missing-library": "{} cannot be found",
    "stale-cache": "the linker cache lacks {}",
    "shadowed-library": "an unsuitable {} hides a good one",
    "duplicate-library": "another {} is loaded already",
    "damaged-library": "{} is damaged",
    "execstack": "{} wants an executable stack",
    "static-tls": "no static TLS space is left for {}",
    "isa-level": "{} is built for a newer processor",
    "unsuitable-build": "{} was linked in a way that this loader refuses",
}


def load_failure(fault: Fault, remedies: Iterable[Remedy | None]) -> Finding:
    """The finding of whichever rule the fault falls under, before any trial."""
    symptom, evidence = fault.example, list(_evidence(fault))
    sentences = [_what_happens(fault.symptoms), _what_would_work(fault)]
    if fault.mismatch:
        sentences = [_what_differs(fault, fault.mismatch)]
    if fault.toolkit:
        sentences = [_what_it_lacks(fault, fault.toolkit)]
    if edge := symptom.case.edge:
        sentences.append(f"{os.path.basename(edge.open.by or '')} opens {symptom.case.label} {edge.purpose}.")
    count = 0
    if len(fault.symptoms) > _FILES_NAMED:
        count = len({each.case.name for each in fault.symptoms})
        evidence.append(Evidence("note", f"it breaks {counted(count, 'file')} in all"))
    subject, *others = (min(stable(each.name) for each in part.symptoms) for part in fault.parts or [fault])
    found = new_finding(
        f"linkage.{symptom.rule}",
        subject,
        fault.severity,
        "predicted",
        _title(fault),
        target=symptom.case.target,
        cause=" ".join(filter(None, sentences)),
        caveat=_UNTRIED,
        variant=_variant(fault),
        files=_files(fault),
        evidence=dict.fromkeys(evidence),
        remedies=remedies,
    )
    keys = tuple(f"{found.id}:{other}" for other in others if other != subject)
    return replace(found, broken_file_count=count, explains=keys)


def _variant(fault: Fault) -> str:
    if fault.toolkit:
        return "other-toolkit" if fault.toolkit.others or fault.toolkit.framework else "no-toolkit"
    return fault.mismatch.kind if fault.mismatch else ""


def duplicate(worst: Duplicate, found: Sequence[Duplicate], remedies: Iterable[Remedy]) -> Finding:
    """`found` are the processes in which the same two files meet, and `worst` is the one to show."""
    winner, loser, captures = worst.winner, worst.loser, worst.captures
    where = listed(dict.fromkeys(each.case.label for each in found), 2)
    evidence = []
    for obj in (winner, loser):
        source = obj.loaded_by.path if obj.loaded_by else None
        evidence.append(Evidence("load", f"{obj.path} is loaded {_how_found(obj)}", source, obj.path))
    for user, symbol, *_ in captures[:_CAPTURES_SHOWN]:
        text = f"{os.path.basename(user.path)} takes {symbol.name} from {winner.path}"
        evidence.append(Evidence("binding", text, user.path, winner.path, symbol.name, bad=True))
    cause = "Each serves its own users, but they keep separate state."
    if captures:
        users = listed(dict.fromkeys(os.path.basename(binding.consumer.path) for binding in captures), 2)
        count = counted(len({binding.symbol.name for binding in captures}), "symbol")
        cause = f"{users} should get {count} from {loser.path}, but {winner.path} comes first in the lookup."
    return new_finding(
        "linkage.duplicate-library",
        worst.name,
        "warning" if worst.alarming else "info",
        "predicted",
        f"Two different copies of {worst.name} meet in {where}",
        target=worst.case.target,
        cause=cause,
        caveat=_UNTRIED if captures else "",
        files=(winner.path, loser.path, *(binding.consumer.path for binding in captures)),
        evidence=evidence,
        remedies=remedies,
    )


def resized(found: Sequence[Resized]) -> Finding:
    """`found` are the grown variables of one library."""
    first, shown = found[0], found[:_FILES_NAMED]
    library, (name,) = first.provider, demangle([first.copy.name])
    programs = listed(dict.fromkeys(each.case.label for each in found), 2)
    evidence = []
    for each in shown:
        sizes = f"{each.copy.size} bytes in {each.case.label}, and {each.size} in the library"
        text = f"{each.copy.name} has {sizes}"
        evidence.append(Evidence("binding", text, each.program, library.path, each.copy.name, bad=True))
    return new_finding(
        "linkage.resized-variable",
        stable(library.name),
        "warning",
        "predicted",
        f"{programs} can corrupt memory: {name} has grown in {os.path.basename(library.name)}",
        target=first.case.target,
        cause=f"{first.case.label} reserves {first.copy.size} bytes for {name}. {library.path}, "
        f"which it gets {_how_found(library)}, uses {first.size} bytes there.",
        caveat=_UNTRIED,
        files=(library.path, *(each.program for each in shown)),
        evidence=evidence,
        remedies=[
            advice(f"Rebuild {programs} against this {os.path.basename(library.name)}"),
            advice("Go back to the release of the library that it was built for"),
        ],
    )


def stale_cache(cache: StaleCache | None, ldconfig: Remedy) -> Iterator[Finding]:
    """A note on the cache itself. Where it breaks something, that is a `load_failure`."""
    if cache is None:
        return
    notes = [f"{path} is in the cache, and does not exist" for path in cache.gone]
    notes += [f"{path} is in a folder of ld.so.conf, and not in the cache" for path in cache.unlisted]
    yield new_finding(
        "linkage.stale-cache",
        os.path.basename(cache.path),
        "info",
        "predicted",
        f"The linker cache is out of date for {counted(len(notes), 'library', 'libraries')}",
        cause="Libraries were added or removed, and ldconfig has not run since.",
        files=[cache.path],
        evidence=[Evidence("note", note) for note in notes[:_CACHE_ENTRIES_SHOWN]],
        remedies=[ldconfig],
    )


def replaced_files(target: Target, replaced: Replaced | None) -> Iterator[Finding]:
    if not (replaced and (files := replaced.files)):
        return
    names = listed((os.path.basename(file.path) for file in files), 2)
    state = "replaced" if replaced.upgraded else "deleted"
    yield new_finding(
        "linkage.replaced-library",
        os.path.basename(replaced.executable),
        # Runtimes unpack a library, load it and delete it, all on purpose.
        "warning" if replaced.upgraded else "info",
        "predicted",
        f"Process {target.pid} still runs {names}, {state} since it was loaded",
        target=target,
        cause="It keeps the old code, and whatever it opens from now on comes from the new files.",
        files=[file.path for file in files],
        evidence=[Evidence("note", f"{file.path} is mapped, and was {file.state}") for file in files],
        remedies=[advice("Restart the process")],
    )


def _title(fault: Fault) -> str:
    symptom = fault.example
    if symptom.rule == "ignored-preload":
        return f"{symptom.name} cannot be preloaded, and programs start without it"
    if fault.mismatch:
        return _mismatch_title(fault.mismatch)
    if fault.toolkit:
        return _toolkit_title(fault.toolkit)
    name = listed(library_names(fault.symptoms), 2)
    if symptom.is_foreign_libc:
        reason = f"{name} is from another glibc than the loader"
    elif symptom.rule in _REASONS:
        reason = _REASONS[symptom.rule].format(name)
    else:
        lacking = f"{name} lacks" if symptom.loaded else "nothing defines"
        reason = f"{lacking} {_wanted(fault.symptoms)}"
    victims = list(dict.fromkeys(each.case.label for each in fault.symptoms))
    if victims == [name] and symptom.rule != "missing-symbol" and not symptom.case.after:
        return reason
    fails = "cannot start" if symptom.case.starts else "cannot be loaded"
    if symptom.deferred:
        fails = "will fail at run time"
    if symptom.case.after:
        fails += f" after {listed((case.label for case in symptom.case.after), 2)}"
    return f"{listed(victims, 2)} {fails}: {reason}"


def _mismatch_title(mismatch: Mismatch) -> str:
    user, supplier = f"{mismatch.user.name} {mismatch.user.version}", mismatch.supplier
    if builds := mismatch.builds:
        installed = f"{supplier.name} {supplier.version} is a {builds.installed} build"
        return f"{user} is a {builds.wanted} build, but {installed}"
    abi = ", with the other C++ string ABI" if mismatch.other_string_abi else ""
    return f"{user} was built for another {supplier.name} than the installed {supplier.version}{abi}"


def _toolkit_title(gap: ToolkitGap) -> str:
    built = f"{gap.user.name} {gap.user.version} is built for {gap.toolkit} {gap.release}"
    others = f"{gap.toolkit} {listed(release for release in gap.installed if release != gap.release)}"
    if gap.framework:
        return f"{built}, and {gap.framework[0].name} {gap.framework[0].version} for {others}"
    if gap.others:
        return f"{built}, and this machine has {others}"
    return f"{built}, and lacks {listed([*gap.requirements, *gap.unsupplied], 2)}"


def _what_it_lacks(fault: Fault, gap: ToolkitGap) -> str:
    victims = listed(dict.fromkeys(each.case.label for each in fault.symptoms), 2)
    lacks = f"{victims} cannot be loaded without {listed(library_names(fault.symptoms), 3)}."
    if gap.framework or not gap.requirements:
        return lacks
    library, requirement = next(iter(gap.requirements.items()))
    return f"{lacks} The package {requirement.partition('==')[0]} supplies {library}."


def _what_differs(fault: Fault, mismatch: Mismatch) -> str:
    who, supplier = os.path.basename(fault.example.user), mismatch.supplier.name
    lacks_files = fault.example.rule == "missing-library"
    wanted = listed(library_names(fault.symptoms), 3) if lacks_files else _wanted(fault.symptoms)
    builds = mismatch.builds
    where = f"from a {builds.wanted} build of {supplier}" if builds else f"which this {supplier} lacks"
    sentences = [f"{who} needs {wanted}, {where}."]
    if mismatch.other_string_abi:
        sentences.append("The two were compiled with different values of _GLIBCXX_USE_CXX11_ABI.")
    if mismatch.asked_for:
        sentences.append(f"The metadata of {mismatch.user.name} names {supplier} {mismatch.asked_for}.")
    return " ".join(sentences)


def _wanted(symptoms: Sequence[Symptom]) -> str:
    failures = [failure for symptom in symptoms for failure in symptom.failures]
    versions = [failure.version or "" for failure in failures if failure.kind == "missing-version"]
    names = list(dict.fromkeys(versions or [failure.name for failure in failures]))
    shown = dict.fromkeys(map(without_parameters, demangle(names[:_SYMBOLS_EACH])))
    return listed([*shown, *names[_SYMBOLS_EACH:]], 2)


def _what_happens(symptoms: Sequence[Symptom]) -> str:
    symptom, failure = symptoms[0], symptoms[0].failures[0]
    who = os.path.basename(failure.requester.path) if failure.requester else symptom.case.label
    wanted = _wanted(symptoms)
    if symptom.loaded and symptom.is_foreign_libc:
        reason = failure.message.rpartition(": ")[2]
        return f"{symptom.path} is loaded {_how_found(symptom.loaded)}, but {reason}."
    if symptom.loaded and symptom.reported:
        reason = _what_happens([symptom.reported])
        return f"{symptom.path} is loaded {_how_found(symptom.loaded)}, but cannot work. {reason}"
    if symptom.loaded and not symptom.certain:
        return f"{who} uses {wanted}, and seems to be built for another release of {symptom.path}."
    if symptom.loaded:
        return f"{who} needs {wanted}, and gets {symptom.path} {_how_found(symptom.loaded, who)}."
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
    names = library_names([each for each in symptoms if each.requester is symptom.requester])
    verb = "is" if len(names) == 1 else "are"
    return f"{who} needs {listed(names, 4)}, which {verb} in none of the places that the loader searches."


def _what_would_work(fault: Fault) -> str:
    symptom = fault.example
    if not (good := symptom.good):
        names = listed(dict.fromkeys(e.soname or os.path.basename(e.path) for e in fault.other_releases), 2)
        return names and f"It was built for another release than the one installed ({names})."
    if symptom.rule == "duplicate-library":
        return f"Alone it gets {good.path}, but the first copy serves the whole process."
    if symptom.rule == "stale-cache":
        return f"{good.path} would work, but ldconfig has not run since it was installed."
    if symptom.lacks_link and good.place:
        return f"{good.path} would work, but the link to it is missing ({good.place.setting})."
    but = f"comes later ({good.place.setting})" if good.place else "is on no search path"
    return f"{good.path} would work, but {but}."


def _how_found(obj: Loaded, subject: str = "") -> str:
    """Completes "X gets this copy ...". The file that asked for it is named, unless it is the `subject`."""
    if obj.role == "preload":
        return "because it is preloaded"
    if obj.role == "opened" and "/" in obj.name:
        return "because it was opened earlier"
    through = f"through {obj.place.setting}" if obj.place else "as part of the program"
    asker = os.path.basename(obj.loaded_by.path) if obj.loaded_by else subject
    return through if asker == subject else f"{through}, for {asker}"


def _files(fault: Fault) -> Iterator[str | None]:
    example = fault.example
    yield example.path
    yield fault.mismatch.path if fault.mismatch else None
    if gap := fault.toolkit:
        yield gap.framework[1] if gap.framework else None
        yield from (gap.installed[release] for release in gap.others)
    for symptom in fault.symptoms[:_FILES_NAMED]:
        yield from (failure.requester.path for failure in symptom.failures if failure.requester)
        yield symptom.case.edge.manifest if symptom.case.edge else None
        yield symptom.good.elf.path if symptom.good else None
        yield from (obj.path for obj in symptom.case.objects[:1] if symptom.case.name)
    yield from (case.name for case in example.case.after)
    yield from (elf.path for elf in fault.other_releases)


def _evidence(fault: Fault) -> Iterator[Evidence]:
    example = fault.example
    if requester := example.requester:
        for obj in requester.chain[1:]:
            source = obj.loaded_by.path if obj.loaded_by else None
            text = f"{os.path.basename(source or '')} loads {obj.path}"
            at_fault = example.reported is not None and obj is example.loaded
            yield Evidence("load", text, source, obj.path, obj.name, bad=at_fault)
    for symptom in fault.symptoms[:_FILES_NAMED]:
        counts: Counter[Loaded | None] = Counter()
        for failure in symptom.failures:
            counts[failure.requester] += 1
            if counts[failure.requester] <= _SYMBOLS_EACH:
                yield _edge(symptom.reported or symptom, failure)
    if example.loaded and (place := example.loaded.place) and place.source == "LD_LIBRARY_PATH":
        entry = place.entry or f"an empty entry, which stands for the working folder {place.folder}"
        yield Evidence("variable", f"LD_LIBRARY_PATH has {entry}", name="LD_LIBRARY_PATH")


def _edge(symptom: Symptom, failure: Failure) -> Evidence:
    edge = replace(refusal_evidence(failure), target=symptom.path if symptom.certain else None)
    if edge.source and failure.kind in ("missing-library", "wrong-class", "bad-file"):
        return replace(edge, text=f"{edge.text} (needed by {edge.source})")
    return replace(edge, kind="binding") if failure.kind == "missing-symbol" else edge
