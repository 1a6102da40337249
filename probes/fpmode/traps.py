"""The rules on floating-point traps: compilers that raise them, and targets that turn them on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.audit.findings import finding, remedy
from envaudit.audit.inventory import Inventory
from envaudit.audit.names import family
from envaudit.audit.probe import Result
from envaudit.canary.proof import Proof
from envaudit.elf import ElfError, ElfFile
from envaudit.linker.binding import relocation_order
from envaudit.report.records import Change, Checked, Evidence, Finding, Item, NotChecked, Severity
from envaudit.report.words import counted, listed

from ..numeric.cures import package_remedies
from .compilers import CAUSES, Verdict, present, table, verdicts
from .on_load import NAME, writes_in
from .survey import loading

# gfortran calls the second from main when it is given -ffpe-trap.
_ENABLERS = ("feenableexcept", "_gfortran_set_fpe")
_CLANG = re.compile(rb"clang version ([0-9]{1,3})\.[ -~]{0,12}?(?=[ \0(-]|$)")
_RECORDS = (".comment", ".GCC.command.line", ".debug_str")
_MOST_READ = 1 << 20
_MOST_TRAPPING = 8
_ASSUMES = "assumes by default that floating-point traps are off"


def of_compilers(audit: Audit, inventory: Inventory) -> Iterator[Result]:
    if reason := audit.lab.closed_because:
        if found := present(inventory.target.scenario):
            yield NotChecked(
                NAME, f"traps in the code of {listed(c.label for c in found)}: {reason}", kind="excluded"
            )
        return
    results = verdicts(audit, inventory.target.scenario)
    for verdict in results:
        compiler, outcome = verdict.compiler, verdict.outcome
        if verdict.proof:
            yield finding(
                "fpmode.compiler-traps",
                compiler.name,
                "info",
                verdict.proof,
                f"Correct code from {compiler.label} {compiler.flags[0]} raises SIGFPE when traps are on",
                cause=f"It {_ASSUMES}, so {CAUSES[outcome.stage or '']}. "
                "Only programs that turn them on are hit.",
                files=[compiler.path],
                remedies=[verdict.cure],
            )
        elif not outcome.passed:
            yield NotChecked(
                NAME, f"traps in the code of {compiler.label}: {outcome.detail}", kind=outcome.gap
            )
            continue
        yield Item(NAME, "canary", f"traps with {compiler.label}", path=compiler.path, state=outcome.kind)
    if quiet := [verdict.compiler.label for verdict in results if verdict.outcome.passed]:
        yield Checked(NAME, f"no spurious trap in the code of {listed(quiet)}")


def of_target(audit: Audit, inventory: Inventory) -> Iterator[Result]:
    target, writes = inventory.target, writes_in(audit, inventory)
    on_load = [path for path, found in writes.items() if any(write.effect == "traps" for write in found)]
    importers = [elf.path for elf in inventory.importing(*_ENABLERS) if not elf.defines(_ENABLERS[1])]
    if not importers:
        return
    # A distribution's library imports the function for a debugging option. One's own code means to call it.
    named = (
        set(map(audit.root.realpath, target.files[:1]))
        if inventory.single or target.name in target.files
        else set()
    )
    owners = audit.owners.of(inventory.files if inventory.single else importers) if target.name != "/" else {}
    own = named | {path for path, owner in owners.items() if owner is None and path not in inventory.named}
    enablers = [path for path in importers if path in own or path in on_load]
    if inventory.single:
        if enablers:
            yield from _built_unsafely(audit, inventory, enablers[0], sorted(own), "warning")
            yield from _trapping_initialisers(audit, inventory, enablers[0], list(inventory.files))
        return
    for path in importers:
        if path in inventory.roots:
            sure = path in named or path in on_load or (target.kind == "folder" and path in own)
            yield from _built_unsafely(audit, inventory, path, [path], "warning" if sure else "info")
            if sure and (found := inventory.loaded(path)):
                needed = [obj.path for obj in standin.dependencies_first([found[1]])]
                yield from _trapping_initialisers(audit, inventory, path, needed)


def _built_unsafely(
    audit: Audit, inventory: Inventory, enabler: str, paths: Sequence[str], severity: Severity
) -> Iterator[Finding]:
    built = {path: mark for path in paths if (mark := _unsafe_clang(inventory.files[path]))}
    if not built:
        return
    path, mark = (enabler, built[enabler]) if enabler in built else next(iter(built.items()))
    major = mark.partition(".")[0] + "."
    results = [] if audit.lab.closed_because else verdicts(audit, inventory.target.scenario)
    alike = sorted((v for v in results if major in v.mark), key=lambda v: (mark not in v.mark, not v.proof))
    if alike and alike[0].outcome.passed:
        return
    same: Verdict | None = alike[0] if alike and alike[0].proof else None
    name, flag = os.path.basename(enabler), table()["cures"][0][0]
    why_not = audit.lab.closed_because or "that compiler is not here"
    files = [each for each in dict.fromkeys([path, *built]) if built[each] == mark]
    names, were = listed(map(os.path.basename, files), 3), "was" if len(files) == 1 else "were"
    compiler = "its compiler" if files == [enabler] else f"the compiler of {names}"
    sentence = f"Rebuild {names} with {flag}"
    yield finding(
        "fpmode.spurious-sigfpe",
        family(enabler),
        severity,
        same.proof if same and same.proof else Proof("suspected", f"not tried: {why_not}"),
        f"{name} turns floating-point traps on, and {compiler} can raise SIGFPE in correct code",
        target=inventory.target,
        cause=f"{names} {were} built by {mark}, which {_ASSUMES}: {CAUSES['lanes']}, "
        f"or {CAUSES['guarded loop']}.",
        caveat=f"the compiler was tried, not {names}; what was built with {flag} is safe" if same else "",
        files=[enabler, *built, same.compiler.path if same else None],
        evidence=[Evidence("note", f"{name} imports a function that enables traps")],
        remedies=[same.cure if same else remedy(sentence, Change("advice", sentence))],
    )


def _unsafe_clang(elf: ElfFile) -> str:
    """Such as "clang version 15.0.6". Empty for another compiler, or where a safe flag is on record."""
    try:
        sections = filter(None, map(elf.section, _RECORDS))
        texts = [elf.read(section.offset, min(section.size, _MOST_READ)) for section in sections]
    except ElfError:
        return ""
    mark = _CLANG.search(texts[0]) if texts else None
    safe = any(flag.encode() in text for text in texts for flag in table()["safe"])
    return mark[0].decode() if mark and not safe else ""


def _trapping_initialisers(
    audit: Audit, inventory: Inventory, enabler: str, paths: list[str]
) -> Iterator[Result]:
    name, target = os.path.basename(enabler), inventory.target
    held = [found[1] for found in map(inventory.loaded, paths) if found]
    left = [obj.path for obj in standin.dependencies_first(held) if obj.path != enabler]
    count = len(left)
    for _ in range(_MOST_TRAPPING):
        if not left:
            break
        outcome = audit.lab.run(loading(inventory, left, f"what {name} loads, with traps on", trapping=left))
        culprit = (outcome.stage or "").removeprefix("open ")
        if not (outcome.crash and outcome.crash.signal == "SIGFPE" and culprit in left):
            if not outcome.passed and "compare the state" not in outcome.stages:
                yield NotChecked(NAME, f"whether what {name} loads traps: {outcome.detail}", target.name)
                return
            break
        yield _trapping(audit, inventory, enabler, culprit)
        left = left[left.index(culprit) + 1 :]
    if count:
        yield Checked(
            NAME, f"{counted(count, 'library', 'libraries')} of {name}, loaded with traps on", target.name
        )


def _trapping(audit: Audit, inventory: Inventory, enabler: str, culprit: str) -> Finding:
    name, user = os.path.basename(culprit), os.path.basename(enabler)
    trial = loading(inventory, [culprit], f"loading {name} with traps on", trapping=[culprit])
    control = loading(inventory, [culprit], f"loading {name} with traps off", trapping=[])
    sentence = f"Turn traps on only after {name} is loaded, or hold them meanwhile with feholdexcept"
    found = inventory.loaded(culprit)
    order = (
        [obj.path for obj in relocation_order(found[1].batch)] if found and not found[1].batch.open else []
    )
    earlier = (
        writes_in(audit, inventory).get(enabler, ())
        if enabler in order[: order.index(culprit) if order else 0]
        else ()
    )
    certain = any(write.effect == "traps" for write in earlier)
    return finding(
        "fpmode.traps-on-load",
        family(culprit),
        "error" if certain else "warning",
        audit.lab.prove(trial, control),
        f"{name} raises SIGFPE if it is loaded after {user} has turned traps on",
        target=inventory.target,
        cause="Its initialiser makes an invalid operation, divides by zero or overflows, which goes "
        "unnoticed while traps are off."
        + " It is loaded before main, so it is hit only where an earlier initialiser turns them on."
        * (bool(order) and not certain),
        files=[culprit, enabler],
        remedies=[
            audit.lab.try_remedy(remedy(sentence, Change("advice", sentence)), control),
            *package_remedies(audit, [culprit]),
        ],
    )
