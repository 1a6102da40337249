"""How long a GPU would stay idle between the turns of two canaries. It needs no GPU.

The peer is the same canaries with `site`, which may not start before their turn.
"""

from __future__ import annotations

import itertools
import os
import statistics
import tempfile
from pathlib import Path

from envaudit import Canary, Scenario, Step
from envaudit.canary.lab import Lab
from envaudit.canary.runner import Runner
from envaudit.host.root import Root
from envaudit.scenario import Environment

from ._measure import machine

_DRIVER = str(Path(__file__).with_name("_busy_driver.py"))
_CANARIES, _SECONDS_EACH = 12, 0.3


def idle_seconds(state: str, *, site: bool) -> float:
    root = Root()
    scenario = Scenario(root, env=Environment(os.environ), cwd=os.getcwd())
    # Equal canaries would share one run.
    steps = (Step(_DRIVER, {"seconds": _SECONDS_EACH, "number": number}) for number in range(_CANARIES))
    with Runner(root, timeout=60, env={**os.environ, "XDG_STATE_HOME": state}) as runner:
        outcomes = Lab(runner).run_all(Canary(scenario, (step,), gpu=True, site=site) for step in steps)
    if failure := next((outcome for outcome in outcomes if not outcome.passed), None):
        raise SystemExit(failure.detail)
    spans = sorted(outcome.facts["span"] for outcome in outcomes)
    return statistics.median(then[0] - first[1] for first, then in itertools.pairwise(spans))


def main() -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as state:
        for name, site in (("started before its turn", False), ("started in its turn", True)):
            print(f"{name:<24} {1000 * idle_seconds(state, site=site):4.0f} ms between two canaries")


if __name__ == "__main__":
    main()
