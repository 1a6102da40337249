"""Canaries that read the floating-point state around each `dlopen`, or run compiled code under traps."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

from envaudit import Canary, Outcome, Remedy, Step
from envaudit.toolkit import Inventory, Lab, Proof, advice, counted, dataclass, listed, side_by_side, standin

from .facts import Compiler, Enabler, compiler_table, with_dependencies

_VECTOR_CASES = ("lanes", "guarded loop")
# The driver's stage once it has opened every library.
_ALL_OPENED = "compare the state"
# A library that ends the canary is set aside, and the rest are tried again, up to this often.
_RETRIES = 3
_MOST_TRAPPING = 8


class CompilerTest(NamedTuple):
    compiler: Compiler
    outcome: Outcome
    proof: Proof | None = None
    """Only where its code traps."""
    cure: Remedy | None = None


@dataclass(frozen=True, slots=True)
class States:
    """What loading each library does to the state, by real path."""

    changes: dict[str, dict[str, Any]] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)
    """Why some could not be tried."""
    present: set[str] = field(default_factory=set)
    """Those among the gaps that the canary's interpreter has from its start."""

    def read(self, lab: Lab, inventory: Inventory, paths: Sequence[str]) -> None:
        """Add these libraries, which are loaded in one process."""
        left = list(paths)
        for _ in range(_RETRIES):
            if not left:
                return
            outcome = lab.run(
                loading(inventory, left, f"loading {counted(len(left), 'library', 'libraries')}")
            )
            self.changes.update(outcome.facts.get("fpmode.changes", {}))
            self.gaps.update(
                {p: why for p, why in outcome.facts.get("fpmode.skipped", {}).items() if p in paths}
            )
            for path in set(outcome.facts.get("fpmode.present", ())).intersection(paths):
                self.present.add(path)
                self.gaps[path] = "the canary's interpreter loads it before the state can be read"
            if _ALL_OPENED in outcome.stages:
                return
            fatal = _being_opened(outcome) if outcome.failed else None
            stuck = [path for path in left if fatal in with_dependencies(inventory, [path])]
            self.gaps.update(dict.fromkeys(stuck or left, outcome.detail))
            left = [path for path in left if path not in self.gaps and f"open {path}" not in outcome.stages]
        self.gaps.update(dict.fromkeys(left, "other libraries kept ending the canary"))


def loading(inventory: Inventory, paths: Sequence[str], label: str = "", **arguments: Any) -> Canary:
    """A canary that opens these files, each after all that it needs and whatever its package opens first."""
    opens: list[tuple[str, bool]] = []
    scenario = inventory.target.scenario
    for process, obj in filter(None, map(inventory.loaded, paths)):
        scenario = process.scenario
        earlier = (each for each in process.opened if not inventory.single and obj not in each.group)
        shared = [each.object for each in earlier if each.object and each.open.global_scope]
        opens += [(each.path, each in shared) for each in standin.dependencies_first([*shared, obj])]
    libraries = [{"name": path, "lazy": True, "global_scope": scope} for path, scope in dict.fromkeys(opens)]
    step = Step("fpmode", {"libraries": libraries, "judged": list(paths), **arguments})
    # A preloaded library is opened like the rest, since it would act before the state can be read.
    label = label or f"loading {listed(map(os.path.basename, paths), 2)}"
    return Canary(standin.bare(scenario).setting(LD_PRELOAD=None), (step,), label)


def prove_change(lab: Lab, inventory: Inventory, paths: Sequence[str]) -> Proof:
    """The trial loads the first of a package's changing libraries. The control loads only what that needs."""
    name = os.path.basename(paths[0])
    trial = loading(inventory, paths[:1], f"loading {name}")
    needed = [each for each in trial.steps[0].arguments["libraries"] if each["name"] not in paths]
    step = Step("fpmode", {"libraries": needed, "judged": []})
    return lab.prove(trial, replace(trial, steps=(step,), label=f"without {name}"))


def loading_with_traps(inventory: Inventory, path: str, *, on: bool) -> Canary:
    label = f"loading {os.path.basename(path)} with traps {'on' if on else 'off'}"
    return loading(inventory, [path], label, trapping=[path] if on else [])


def trapping_libraries(lab: Lab, inventory: Inventory, enabler: Enabler) -> tuple[list[str], str]:
    """The enabler's libraries that raise SIGFPE as they load, and why the rest were not tried, if so."""
    culprits: list[str] = []
    left, label = list(enabler.libraries), f"what {os.path.basename(enabler.path)} loads, with traps on"
    while left and len(culprits) < _MOST_TRAPPING:
        outcome = lab.run(loading(inventory, left, label, trapping=left))
        culprit = _being_opened(outcome)
        if not _trapped(outcome) or culprit not in left:
            return culprits, "" if _ALL_OPENED in outcome.stages else outcome.detail
        culprits.append(culprit)
        left = left[left.index(culprit) + 1 :]
    return culprits, f"the search ends after {_MOST_TRAPPING} that do" if left else ""


def try_compilers(lab: Lab, compilers: Sequence[Compiler]) -> list[CompilerTest]:
    """Run each compiler's code under traps, and find the flag that cures it. Empty if nothing can run."""

    def test(compiler: Compiler) -> CompilerTest:
        trial = _compiled(compiler, _VECTOR_CASES, "vectorised divisions")
        outcome = lab.run(trial)
        if not _trapped(outcome) or outcome.stage not in _VECTOR_CASES:
            return CompilerTest(compiler, outcome)
        proof = lab.prove(trial, _compiled(compiler, ["scalar"], "one division"))
        for flags in compiler_table()["cures"]:
            extra = [compiler.passing + flag for flag in flags]
            offer = advice(f"Build code that runs with traps on with {' '.join(extra)}")
            cure = lab.try_remedy(offer, _compiled(compiler, _VECTOR_CASES, "with the flag", extra))
            if cure and cure.tested:
                return CompilerTest(compiler, outcome, proof, cure)
        return CompilerTest(compiler, outcome, proof)

    return [] if lab.closed_because else side_by_side(test, compilers)


def _compiled(compiler: Compiler, cases: Sequence[str], what: str, flags: Sequence[str] = ()) -> Canary:
    step = Step("fptraps", {"command": [compiler.path, *compiler.flags, *flags], "cases": list(cases)})
    return Canary(compiler.scenario, (step,), f"{compiler.label} {compiler.flags[0]}, {what}", patience=2.0)


def _trapped(outcome: Outcome) -> bool:
    return outcome.crash is not None and outcome.crash.signal == "SIGFPE"


def _being_opened(outcome: Outcome) -> str:
    """The library that the driver was opening when it ended. Each open is a stage, `open PATH`."""
    return (outcome.stage or "").removeprefix("open ")
