"""How long a GPU would stay idle between the turns of two canaries. It needs no GPU.

The peer is the same canaries with `site`, which may not start before their turn.
"""

from __future__ import annotations

import itertools
import statistics
import tempfile
from pathlib import Path

from envaudit.canary.lab import Lab
from tests.support.canaries import open_runner, python_canary

from ._measure import machine

_CANARIES = 12
_WORK = """
    began = time.time()
    time.sleep(0.3)
    reply.fact("span", [began, time.time()])
"""


def idle_seconds(scratch: Path, *, site: bool) -> float:
    # Each has its own file, since equal canaries would share one run.
    canaries = [python_canary(scratch, _WORK, f"work{n}.py", gpu=True, site=site) for n in range(_CANARIES)]
    with open_runner(XDG_STATE_HOME=str(scratch)) as runner:
        outcomes = Lab(runner).run_all(canaries)
    if failure := next((outcome for outcome in outcomes if not outcome.passed), None):
        raise SystemExit(failure.detail)
    spans = sorted(outcome.facts["span"] for outcome in outcomes)
    return statistics.median(then[0] - first[1] for first, then in itertools.pairwise(spans))


def main() -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name, site in (("started before its turn", False), ("started in its turn", True)):
            seconds = idle_seconds(Path(scratch), site=site)
            print(f"{name:<24} {1000 * seconds:4.0f} ms between two canaries")


if __name__ == "__main__":
    main()
