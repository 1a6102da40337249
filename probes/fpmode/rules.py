"""The findings on the floating-point state and on traps."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence

from envaudit import Evidence, Finding, Remedy, Target, new_finding
from envaudit.toolkit import Proof, advice, family, listed

from .canaries import CompilerTest
from .facts import Enabler, Facts, compiler_table

Remedies = Iterable[Remedy | None]

_EFFECTS = {
    "flush-to-zero": "flushes subnormal numbers to zero",
    "x87 precision": "lowers the precision of long double",
    "rounding": "changes the rounding direction",
    "traps": "turns floating-point traps on",
}
_HINTS = {
    "flush-to-zero": " It was most likely linked with -ffast-math or -Ofast.",
    "x87 precision": " It was most likely linked with -mpc32 or -mpc64.",
    "traps": " A NaN or an overflow anywhere then raises SIGFPE.",
}
_RELINK = "Link it without -ffast-math, -Ofast, -funsafe-math-optimizations and -mpc32 or -mpc64"
_ASSUMES = "assumes by default that floating-point traps are off"
_SPURIOUS_TRAPS = {
    "lanes": "it merges two divisions into one vector instruction, whose spare lanes compute 0/0",
    "guarded loop": "it divides in every lane of a loop before it applies the guard",
}


def change_seen(
    facts: Facts,
    subject: str,
    paths: Sequence[str],
    fields: Collection[str],
    proof: Proof,
    remedies: Remedies,
) -> Finding:
    """For libraries whose loading changed these `fields` of the state in a canary."""
    effects = ["flush-to-zero" if each == "denormals-are-zero" else each for each in fields]
    return _changed_on_load(facts, subject, paths, effects, proof, remedies)


def change_read(
    facts: Facts, subject: str, paths: Sequence[str], why_untried: str, remedies: Remedies
) -> Finding:
    """For libraries that could not be loaded, from their machine code alone."""
    writes = [write for path in paths for write in facts.writes[path] if write.certainty != "possible"]
    proof = Proof("suspected", f"the code may be skipped, and was not tried: {why_untried}")
    if any(write.certainty == "certain" for write in writes):
        proof = Proof("predicted")
    return _changed_on_load(facts, subject, paths, [write.effect for write in writes], proof, remedies)


def compiler_traps(test: CompilerTest, proof: Proof) -> Finding:
    compiler, why = test.compiler, _SPURIOUS_TRAPS[test.outcome.stage or ""]
    return new_finding(
        "fpmode.compiler-traps",
        compiler.name,
        "info",
        proof,
        f"Correct code from {compiler.label} {compiler.flags[0]} raises SIGFPE when traps are on",
        cause=f"It {_ASSUMES}, so {why}. Only programs that turn them on are hit.",
        files=[compiler.path],
        remedies=[test.cure],
    )


def spurious_sigfpe(
    target: Target, enabler: Enabler, tests: Sequence[CompilerTest], closed_because: str | None
) -> Iterator[Finding]:
    """Code from clang that runs under traps, unless the code of an installed clang of that release passes."""
    built, name = enabler.built_by_clang, os.path.basename(enabler.path)
    mark = built.get(enabler.path) or next(iter(built.values()))
    marked = [(str(test.outcome.facts.get("fptraps.comment", "")), test) for test in tests]
    marked.sort(key=lambda pair: (mark not in pair[0], not pair[1].proof))
    nearest = next((test for comment, test in marked if f"{mark.partition('.')[0]}." in comment), None)
    if nearest and nearest.outcome.passed:
        return
    same = nearest if nearest and nearest.proof else None
    files = [path for path in dict.fromkeys([enabler.path, *built]) if built.get(path) == mark]
    names, flag = listed(map(os.path.basename, files), 3), compiler_table()["cures"][0][0]
    compiler = "its compiler" if files == [enabler.path] else f"the compiler of {names}"
    untried = Proof("suspected", f"not tried: {closed_because or 'that compiler is not here'}")
    yield new_finding(
        "fpmode.spurious-sigfpe",
        family(enabler.path),
        "warning" if enabler.sure else "info",
        same.proof if same and same.proof else untried,
        f"{name} turns floating-point traps on, and {compiler} can raise SIGFPE in correct code",
        target=target,
        cause=f"{names} {'were' if files[1:] else 'was'} built by {mark}, which {_ASSUMES}: "
        f"{', or '.join(_SPURIOUS_TRAPS.values())}.",
        caveat=f"the compiler was tried, not {names}; what was built with {flag} is safe" if same else "",
        files=[enabler.path, *built, same.compiler.path if same else None],
        evidence=[Evidence("note", f"{name} imports a function that enables traps")],
        remedies=[same.cure if same else advice(f"Rebuild {names} with {flag}")],
    )


def traps_on_load(facts: Facts, enabler: Enabler, culprit: str, proof: Proof, remedies: Remedies) -> Finding:
    """It is an error where the enabler's own initialiser turns traps on before the culprit's runs."""
    order, name, user = enabler.start_order, os.path.basename(culprit), os.path.basename(enabler.path)
    runs_first = culprit in order and enabler.path in order[: order.index(culprit)]
    certain = runs_first and any(write.effect == "traps" for write in facts.writes.get(enabler.path, ()))
    cause = (
        "Its initialiser makes an invalid operation, divides by zero or overflows, which goes "
        "unnoticed while traps are off."
    )
    if culprit in order and not certain:
        cause += " It is loaded before main, so it is hit only where an earlier initialiser turns them on."
    return new_finding(
        "fpmode.traps-on-load",
        family(culprit),
        "error" if certain else "warning",
        proof,
        f"{name} raises SIGFPE if it is loaded after {user} has turned traps on",
        target=facts.inventory.target,
        cause=cause,
        files=[culprit, enabler.path],
        remedies=remedies,
    )


def _changed_on_load(
    facts: Facts, subject: str, paths: Sequence[str], effects: Sequence[str], proof: Proof, remedies: Remedies
) -> Finding:
    effects = list(dict.fromkeys(effects))
    who = os.path.basename(paths[0]) if len(paths) == 1 else f"{subject} ({len(paths)} libraries)"
    hints = "".join(_HINTS.get(effect, "") for effect in effects)
    by_link_flag = "flush-to-zero" in effects or "x87 precision" in effects
    return new_finding(
        "fpmode.changed-on-load",
        subject,
        "warning",
        proof,
        f"Loading {who} {listed(_EFFECTS[effect] for effect in effects)}",
        target=facts.inventory.target,
        cause="An initialiser changes the state of the thread that loads it, and new threads inherit that, "
        f"so unrelated code computes differently.{hints}",
        variant="traps" if "traps" in effects else "",
        files=paths,
        evidence=[
            Evidence("note", f"{os.path.basename(path)}: the code at {write.address:#x} {write.how}")
            for path in paths
            for write in facts.writes.get(path, ())[:1]
        ],
        remedies=[*remedies, advice(_RELINK) if by_link_flag else None],
    )
