"""Ways to keep a library from changing the floating-point state, or from meeting traps."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from envaudit import Audit, Canary, Remedy, Step
from envaudit.toolkit import Inventory, advice, package_remedies, removals, standin

from .canaries import loading


def for_change(
    audit: Audit, inventory: Inventory, paths: Sequence[str], *, tried: bool
) -> Iterator[Remedy | None]:
    """For libraries that change the state. Putting it back is offered where they could be `tried`."""
    start = inventory.target.scenario
    process = audit.linker.load(start)
    held = filter(None, map(process.find, paths))
    default_state = Canary(standin.bare(start), (Step("fpmode", {"libraries": [], "default": True}),))
    for offer in removals(process, *held, loses="whatever else that entry was there for"):
        after = audit.linker.reload(process, start.changed(offer.changes))
        if after and not any(map(after.find, paths)) and offer.changes[0].subject == "LD_PRELOAD":
            yield audit.lab.try_remedy(offer, default_state)
    yield from package_remedies(audit.owners, paths)
    if tried:
        at_start = inventory.single and paths[0] in inventory.always
        how = (
            "at the start of main, with fesetenv(FE_DFL_ENV)"
            if at_start
            else "after it is loaded, with fegetenv before and fesetenv after"
        )
        yield audit.lab.try_remedy(
            advice(f"Put the state back {how}"), loading(inventory, paths[:1], restore=True)
        )


def for_trapping_library(audit: Audit, path: str, traps_off: Canary) -> list[Remedy | None]:
    name = os.path.basename(path)
    offer = advice(f"Turn traps on only after {name} is loaded, or hold them meanwhile with feholdexcept")
    return [audit.lab.try_remedy(offer, traps_off), *package_remedies(audit.owners, [path])]
