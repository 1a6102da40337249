"""The rule on libraries that change the floating-point state when they are loaded."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.audit.findings import finding, remedy
from envaudit.audit.inventory import Inventory
from envaudit.audit.names import family
from envaudit.audit.probe import Result
from envaudit.canary.lab import side_by_side
from envaudit.canary.proof import Proof
from envaudit.canary.spec import Canary
from envaudit.report.records import Change, Checked, Evidence, Finding, NotChecked, Remedy, Step
from envaudit.report.words import counted, listed

from ..numeric.cures import package_remedies
from .constructors import MACHINES, Write, writes_on_load
from .survey import PRESENT, loading, survey, worth_loading

NAME, RULE = "fpmode", "fpmode.changed-on-load"
_CONSEQUENCES = {
    "flush-to-zero": (
        "flushes subnormal numbers to zero",
        "It was most likely linked with -ffast-math or -Ofast.",
    ),
    "x87 precision": (
        "lowers the precision of long double",
        "It was most likely linked with -mpc32 or -mpc64.",
    ),
    "rounding": ("changes the rounding direction", ""),
    "traps": ("turns floating-point traps on", "A NaN or an overflow anywhere then raises SIGFPE."),
}

Writes = Mapping[str, tuple[Write, ...]]


def writes_in(audit: Audit, inventory: Inventory) -> Writes:
    def read() -> Writes:
        return {path: writes for path, elf in inventory.files.items() if (writes := writes_on_load(elf))}

    return audit.once((RULE, inventory.target), read)


def examine(audit: Audit, inventory: Inventory) -> Iterator[Result]:
    target, writes = inventory.target, writes_in(audit, inventory)
    libraries = [elf for elf in inventory.files.values() if elf.kind == "library"]
    if foreign := sorted({elf.machine for elf in libraries} - {*MACHINES, "amdgpu", "cuda"}):
        yield NotChecked(NAME, f"the initialisers of {listed(foreign)} libraries are not read", target.name)
    loadable = [] if audit.lab.closed_because else libraries
    candidates = [elf.path for elf in loadable if worth_loading(audit, inventory, elf, writes)]
    batches = _by_package(audit, candidates).values() if target.kind == "folder" else [candidates]
    changes: dict[str, Any] = {}
    gaps: dict[str, str] = {}
    for seen, skipped in side_by_side(lambda batch: survey(audit, inventory, batch), batches):
        changes |= seen
        gaps |= skipped
    tried = set(candidates) - gaps.keys()
    unsettled = [path for path in writes if path not in tried and path not in changes]
    likely = [path for path in unsettled if any(write.certainty != "possible" for write in writes[path])]
    for subject, paths in _by_package(audit, [*changes, *likely]).items():
        if confirmed := [path for path in paths if path in changes]:
            yield _tried(audit, inventory, subject, confirmed, changes[confirmed[0]], writes)
        else:
            yield _from_files(
                audit, inventory, subject, paths, writes, audit.lab.closed_because or gaps[paths[0]]
            )
    if lost := [path for path, why in gaps.items() if why != PRESENT and path not in likely]:
        names = listed(map(os.path.basename, lost), 2)
        yield NotChecked(
            NAME, f"the state after loading {names}: {gaps[lost[0]]}", target.name, files=tuple(lost)
        )
    loaded = f", and the state after loading {len(tried):,}" if tried else ""
    yield Checked(
        NAME, f"the initialisers of {counted(len(libraries), 'library', 'libraries')}{loaded}", target.name
    )


def _by_package(audit: Audit, paths: Sequence[str]) -> dict[str, list[str]]:
    """One build flag is one cause, however many of a package's files it went into."""
    groups: dict[str, list[str]] = {}
    for path, owner in audit.owners.of(paths).items() if paths else ():
        _, inside, below = path.rpartition("-packages/")
        unowned = below.partition("/")[0] if inside and "/" in below else family(path)
        groups.setdefault(owner.name if owner else unowned, []).append(path)
    return groups


def _tried(
    audit: Audit,
    inventory: Inventory,
    subject: str,
    paths: list[str],
    change: Mapping[str, Any],
    writes: Writes,
) -> Finding:
    name = os.path.basename(paths[0])
    trial = loading(inventory, paths[:1], f"loading {name}")
    before = [item for item in trial.steps[0].arguments["libraries"][:-1] if item not in paths]
    control = replace(
        trial, steps=(Step("fpmode", {"libraries": before, "judged": []}),), label=f"without {name}"
    )
    advice = "Put the state back after it is loaded, with fegetenv before and fesetenv after"
    if inventory.single and paths[0] in inventory.always:
        advice = "Put the state back at the start of main, with fesetenv(FE_DFL_ENV)"
    restoring = remedy(advice, Change("advice", advice))
    tested = audit.lab.try_remedy(restoring, loading(inventory, paths[:1], "", restore=True))
    effects = ["flush-to-zero" if field == "denormals-are-zero" else field for field in change]
    return _finding(
        audit, inventory, subject, paths, effects, audit.lab.prove(trial, control), writes, tested
    )


def _from_files(
    audit: Audit, inventory: Inventory, subject: str, paths: list[str], writes: Writes, why: str
) -> Finding:
    firm = [write for path in paths for write in writes[path] if write.certainty != "possible"]
    certain = any(write.certainty == "certain" for write in firm)
    proof = (
        Proof("predicted")
        if certain
        else Proof("suspected", f"the code may be skipped, and was not tried: {why}")
    )
    return _finding(audit, inventory, subject, paths, [write.effect for write in firm], proof, writes, None)


def _finding(
    audit: Audit,
    inventory: Inventory,
    subject: str,
    paths: list[str],
    effects: Sequence[str],
    proof: Proof,
    writes: Writes,
    restoring: Remedy | None,
) -> Finding:
    does, hints = zip(*(_CONSEQUENCES[effect] for effect in dict.fromkeys(effects)), strict=True)
    who = os.path.basename(paths[0]) if len(paths) == 1 else f"{subject} ({len(paths)} libraries)"
    rebuild = "Link it without -ffast-math, -Ofast, -funsafe-math-optimizations and -mpc32 or -mpc64"
    by_flag = not {"flush-to-zero", "x87 precision"}.isdisjoint(effects)
    return finding(
        RULE,
        subject,
        "warning",
        proof,
        f"Loading {who} {listed(does)}",
        target=inventory.target,
        cause="An initialiser changes the state of the thread that loads it, and new threads inherit that, "
        f"so unrelated code computes differently. {' '.join(filter(None, hints))}".strip(),
        files=paths,
        evidence=[
            Evidence("note", f"{os.path.basename(path)}: the code at {write.address:#x} {write.how}")
            for path in paths
            for write in writes.get(path, ())[:1]
        ],
        remedies=[
            *_unpreloading(audit, inventory, paths),
            *package_remedies(audit, paths),
            remedy(rebuild, Change("advice", rebuild)) if by_flag else None,
            restoring,
        ],
    )


def _unpreloading(audit: Audit, inventory: Inventory, paths: Sequence[str]) -> Iterator[Remedy | None]:
    start = inventory.target.scenario
    for entry in dict.fromkeys(start.env.entries("LD_PRELOAD")):
        change = Change("remove-entry", "LD_PRELOAD", entry)
        held, kept = (
            {obj.path for obj in audit.linker.load(s).attempted} for s in (start, start.changed([change]))
        )
        if set(paths) <= held - kept:
            idea = remedy(
                f"Remove {entry} from LD_PRELOAD", change, loses=f"what {os.path.basename(entry)} does"
            )
            step = Step("fpmode", {"libraries": [], "default": True})
            yield audit.lab.try_remedy(idea, Canary(standin.bare(start), (step,)))
