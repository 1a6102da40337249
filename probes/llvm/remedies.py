"""Advice on the defects of an LLVM."""

from __future__ import annotations

from collections.abc import Sequence

from envaudit import Remedy
from envaudit.toolkit import advice, listed

from .facts import Case


def newer_release(failed: Sequence[Case]) -> Remedy | None:
    if not (known := {case.stage: case.passes_from for case in failed if case.passes_from}):
        return None
    each = listed(f"{stage} from {release}" for stage, release in known.items())
    sentence = f"Use LLVM {max(known.values())} or newer, which is known to pass {each}"
    if rest := [case.stage for case in failed if not case.passes_from]:
        sentence += f"; no release is known to pass {listed(rest)}"
    return advice(sentence)


def workarounds(failed: Sequence[Case]) -> list[Remedy]:
    return [advice(sentence) for sentence in dict.fromkeys(case.around for case in failed)]
