"""Triton's canaries, and narrowing a failure down to a back end, a kernel and a stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from envaudit import Canary, Outcome, Scenario, Step, Trial
from envaudit.toolkit import Lab, dataclass, hung_on_gpu, listed, python_alone, side_by_side

from .facts import COMMON_AMD, COMMON_NVIDIA

CONTROL, MATH = "add", ("exp", "sin")
_SHOWN = {"add": "addition", "exp": "tl.exp", "sin": "tl.sin"}
# Triton's library has 400 MB, and on a GPU the canary also imports PyTorch and runs a C compiler.
PATIENCE = 3.0


@dataclass(frozen=True, slots=True)
class Plan:
    """Where the kernels go."""

    scenario: Scenario
    targets: tuple[str, ...]
    launch: bool = False

    @property
    def backends(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(target.partition(":")[0] for target in self.targets))

    @property
    def place(self) -> str:
        names = (target.replace("cuda:", "sm_").removeprefix("hip:") for target in self.targets)
        return "on the GPU" if self.launch else f"for {listed(names)}"

    def canary(self, *kernels: str) -> Canary:
        arguments: dict[str, Any] = {"kernels": list(kernels)}
        if not self.launch:
            arguments["targets"] = list(self.targets) if kernels else []
        label = f"Triton: {shown(kernels)} {self.place}" if kernels else "import triton"
        step = Step("triton", arguments)
        canary = Canary(self.scenario, (step,), label, gpu=self.launch, site=True, patience=PATIENCE)
        # Importing PyTorch is known to leave NVIDIA's GPUs alone.
        return replace(canary, prepares=self.launch and self.backends == ("cuda",))


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Literal["import", "compile", "math"]
    plan: Plan
    kernels: tuple[str, ...]
    canary: Canary
    outcome: Outcome
    controls: tuple[Canary, ...]

    @property
    def trial(self) -> Trial:
        # A change that only makes Triton miss a tool, and skip the failing stage, is no cure.
        return Trial.of(self.canary, cured=lambda o: self.kind == "math" or not o.facts.get("triton.skipped"))


def shown(kernels: Sequence[str]) -> str:
    return listed(_SHOWN[kernel] for kernel in kernels)


def ahead_of_time(scenario: Scenario, gpus: tuple[str, ...]) -> Plan:
    """For the GPUs present, or for one common GPU of each vendor."""
    return Plan(scenario, gpus or (COMMON_AMD, COMMON_NVIDIA))


def unknown_gpu(lab: Lab, fault: Fault) -> bool:
    """Whether this Triton only lacks an AMD GPU that it may not be meant for, such as an integrated one."""
    plan = fault.plan
    if plan.launch or fault.kind != "compile" or plan.backends != ("hip",):
        return False
    return lab.run(replace(plan, targets=(COMMON_AMD,)).canary(CONTROL)).passed


def narrow_down(lab: Lab, plan: Plan) -> list[Fault]:
    """The smallest parts of the plan's failed canary that fail too."""
    whole, imported = plan.canary(CONTROL, *MATH), plan.canary()
    undivided = Fault("compile", plan, (CONTROL, *MATH), whole, lab.run(whole), (imported,))
    if hung_on_gpu(whole, undivided.outcome):
        return [undivided]
    if (outcome := lab.run(imported)).failed:
        bare = python_alone(plan.scenario)
        return [Fault("import", plan, (), imported, outcome, (bare,))]
    parts = [plan] if plan.launch else [replace(plan, targets=(target,)) for target in plan.targets]
    # Back ends that fail with the same error have one cause.
    by_error: dict[tuple[str, str], Fault] = {}
    for fault in filter(None, side_by_side(lambda part: _fault(lab, part), parts)):
        by_error.setdefault((fault.kind, fault.outcome.detail), fault)
    return list(by_error.values()) or [undivided]


def _fault(lab: Lab, plan: Plan) -> Fault | None:
    addition = plan.canary(CONTROL)
    if (outcome := lab.run(addition)).failed:
        return Fault("compile", plan, (CONTROL,), addition, outcome, (plan.canary(),))
    outcomes = dict(zip(MATH, lab.run_all(map(plan.canary, MATH)), strict=True))
    if not (failing := tuple(kernel for kernel in MATH if outcomes[kernel].failed)):
        return None
    controls = (addition, *(plan.canary(kernel) for kernel in MATH if kernel not in failing))
    return Fault("math", plan, failing, plan.canary(failing[0]), outcomes[failing[0]], controls)
