"""Finding the settings that cause a failure, given a way to run it again without some of them.

Taking things away can break a process in a new way, so a setting is only blamed if the process *works*
without it. One that is merely needed to get as far as the failure is not.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...canary.minimise import minimise
from ...lazy import dataclass
from .candidates import Candidate

Absent = tuple[Candidate, ...]
"""The settings that one run does without."""


class Attempt(NamedTuple):
    """How one run ended."""

    works: bool
    manner: object
    """Equal for two runs that fail in the same way."""
    crashed: bool


@dataclass(frozen=True, slots=True)
class Found:
    cures: tuple[Absent, ...] = ()
    """It works without all the settings of any one of these."""
    needed: Absent = ()
    """With no cure: the settings without any one of which it fails in another way."""

    @property
    def causes(self) -> Absent:
        return tuple(dict.fromkeys(candidate for cure in self.cures for candidate in cure))


def search(pool: Sequence[Candidate], run: Callable[[Absent], Attempt], gone: Absent = ()) -> Found:
    """`run(gone)` must fail. It is called again with equal sets, so it should remember its results.

    Where no setting is to blame, that costs one run, and one for each setting that supplied a library.
    """
    manner = run(gone).manner
    present = [candidate for candidate in pool if candidate not in gone]

    def fails_with_only(kept: Absent) -> bool:
        attempt = run(tuple(candidate for candidate in pool if candidate not in kept))
        return not attempt.works and attempt.manner == manner

    least = () if fails_with_only(()) else minimise(present, fails_with_only)
    # A bad library can hide a good one that a later entry supplies, and then a bare run fails as well.
    suppliers = [candidate for candidate in present if candidate.files]
    attempts = {candidate: run((*gone, candidate)) for candidate in dict.fromkeys([*least, *suppliers])}
    cures = [
        minimise((*gone, candidate), lambda absent: run(absent).works)
        for candidate, attempt in attempts.items()
        if attempt.works
    ]
    if cures:
        return Found(tuple(dict.fromkeys(cures)))
    for candidate in least:
        # There may be a second cause behind it, such as the same bad copy in another folder.
        alike = attempts[candidate].manner == manner
        if alike or attempts[candidate].crashed or run(tuple(pool)).works:
            deeper = search(pool, run, (*gone, candidate))
            return deeper if alike else replace(deeper, needed=least)
    return Found(needed=least)
