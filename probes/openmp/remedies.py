"""The changes that leave a process with one OpenMP runtime at work."""

from __future__ import annotations

from envaudit import Remedy
from envaudit.toolkit import Linker, advice, preloading, removals

from .facts import Clash, is_bare, remaining_clash, uses_in

_REBUILD = "Build or install both sides against one OpenMP runtime, linked dynamically"


def for_clash(linker: Linker, clash: Clash) -> list[Remedy]:
    """Untested remedies, after each of which the model finds OpenMP still in use and no clash."""

    def cures(offer: Remedy) -> bool:
        after = linker.reload(clash.process, clash.process.scenario.changed(offer.changes))
        return after is not None and bool(uses_in(after)) and not remaining_clash(clash, after)

    offers = removals(clash.process, *clash.runtimes)
    # A preloaded runtime takes every OpenMP call.
    offers += [preloading(linker, obj.path) for obj in clash.runtimes if is_bare(obj.elf)]
    return [*filter(cures, offers), advice(_REBUILD)]
