"""Canaries that open libraries one by one, and read the floating-point state around each."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.audit.inventory import Inventory
from envaudit.canary.spec import Canary
from envaudit.elf import ElfFile
from envaudit.report.records import Step
from envaudit.report.words import counted

from .constructors import SETTERS

# A library that ends the canary is set aside, and the rest are tried again, up to this often.
_RETRIES = 3
PRESENT = "the canary's interpreter loads it before the state can be read"


def loading(inventory: Inventory, paths: Sequence[str], label: str, **arguments: Any) -> Canary:
    """A canary that opens these files, each after all that it needs and whatever its package opens first."""
    opens: list[tuple[str, bool]] = []
    scenario = inventory.target.scenario
    for process, obj in filter(None, map(inventory.loaded, paths)):
        scenario = process.scenario
        earlier = (o for o in process.opened if not inventory.single and obj not in o.group)
        shared = [o.object for o in earlier if o.object and o.open.global_scope]
        opens += [(each.path, each in shared) for each in standin.dependencies_first([*shared, obj])]
    libraries = [
        {"name": path, "lazy": True, "global_scope": True} if is_global else path
        for path, is_global in dict.fromkeys(opens)
    ]
    step = Step("fpmode", {"libraries": libraries, "judged": list(paths), **arguments})
    # A preloaded library is opened like the rest, since it would act before the state can be read.
    return Canary(standin.bare(scenario).setting(LD_PRELOAD=None), (step,), label)


def worth_loading(audit: Audit, inventory: Inventory, elf: ElfFile, writes: Container[str]) -> bool:
    """Only a trial sees an initialiser that works through a pointer or another library."""
    loader = audit.linker.loader()
    if elf.path in writes or loader is None or elf.machine != loader.machine:
        return elf.path in writes
    if inventory.target.kind == "folder":
        return False
    found = inventory.loaded(elf.path) if elf.path in inventory.always else None
    if found and (inventory.single or found[1].chain[0].role == "preload" or found[1].role == "preload"):
        return bool(standin.dependencies_first([found[1]])) and elf.path not in inventory.named
    if inventory.target.kind == "host":
        return False
    alone = inventory.target.name in inventory.target.files
    return alone or audit.options.thorough or (elf.size < 1 << 24 and bool(elf.mentioned(SETTERS[:2])))


def survey(audit: Audit, inventory: Inventory, paths: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """What each file changed, and why some could not be tried."""
    changes: dict[str, Any] = {}
    gaps: dict[str, str] = {}
    left = list(paths)
    for _ in range(_RETRIES):
        if not left:
            break
        outcome = audit.lab.run(
            loading(inventory, left, "loading " + counted(len(left), "library", "libraries"))
        )
        changes |= outcome.facts.get("fpmode.changes", {})
        gaps |= {p: why for p, why in outcome.facts.get("fpmode.skipped", {}).items() if p in paths}
        gaps |= {path: PRESENT for path in outcome.facts.get("fpmode.present", ()) if path in paths}
        if "compare the state" in outcome.stages:
            return changes, gaps
        fatal = (outcome.stage or "").removeprefix("open ")
        stuck = [path for path in left if fatal in _needed_by(inventory, path)] if outcome.failed else []
        gaps |= dict.fromkeys(stuck or left, outcome.detail)
        left = [path for path in left if path not in gaps and f"open {path}" not in outcome.stages]
    return changes, gaps | dict.fromkeys(left, "other libraries kept ending the canary")


def _needed_by(inventory: Inventory, path: str) -> list[str]:
    found = inventory.loaded(path)
    return [obj.path for obj in standin.dependencies_first([found[1]])] if found else []
