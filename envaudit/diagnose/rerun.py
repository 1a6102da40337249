"""Running the user's command again for `--bisect` or to check a fix, contained as a canary is."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence

from ..audit.cause.candidates import Candidate, names_of, without
from ..canary.lab import Onlooker
from ..canary.pool import NotRunError, Pool
from ..canary.supervisor.messages import Job
from ..canary.workspace import Workspace
from ..scenario import Scenario
from .failure import Failure, failure_of
from .tracing import NOT_FOUND

log = logging.getLogger(__name__)

MOST_RUNS = 200
# A rerun that lasts this many times as long as the failure took has got past it.
_PATIENCE = 4


def time_limit(timeout: float, seconds_to_fail: float) -> float:
    return max(timeout, _PATIENCE * seconds_to_fail)


class Reruns:
    """One at a time, since two runs of one command would share its files. Use it in a `with` block."""

    def __init__(
        self,
        argv: Sequence[str],
        start: Scenario,
        stdin: str,
        seconds: float,
        onlooker: Onlooker | None,
    ) -> None:
        self.count = 0
        self.outlasted: set[frozenset[Candidate]] = set()
        """The runs that were still going at the time limit, which the search counts as successes."""
        self.seconds = seconds
        self._argv, self._start, self._stdin = argv, start, stdin
        self._onlooker = onlooker or Onlooker()
        self._known: dict[frozenset[Candidate], Failure] = {}
        self._pool = Pool()

    def __enter__(self) -> Reruns:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def without(self, absent: Sequence[Candidate]) -> Failure:
        if (key := frozenset(absent)) not in self._known:
            self._known[key] = self.again(absent)
            log.debug(
                "without %s, the command gave %d", names_of(absent) or "nothing", self._known[key].status
            )
        return self._known[key]

    def again(self, absent: Sequence[Candidate]) -> Failure:
        """Raises `NotRunError`."""
        if self.count == MOST_RUNS:
            raise NotRunError(f"{MOST_RUNS} reruns were not enough")
        self.count += 1
        label = f"the command without {len(absent)} of its settings" if absent else "the command"
        self._onlooker.canary_began(label)
        scenario = without(self._start, absent)
        workspace = Workspace(self._start.env)
        try:
            with self._pool.supervisor() as supervisor:
                result = supervisor.run(self._job(scenario, workspace))
        except OSError as error:
            raise NotRunError(str(error)) from None
        finally:
            workspace.remove()
            self._onlooker.canary_ended(label, None)
        if result["ending"] == "starved":
            raise NotRunError("the machine is too busy")
        if result["ending"] == "refused":
            return Failure(NOT_FOUND)
        failure = failure_of(result, scenario.root)
        # A command that was stopped at the time limit has failed only if one of its children had.
        if result["ending"] == "ended" or failure.is_native:
            return failure
        self.outlasted.add(frozenset(absent))
        return Failure(0)

    def _job(self, scenario: Scenario, workspace: Workspace) -> Job:
        # One rerun that works could fill a driver's cache, and hide the fault from all that follow.
        env = {**scenario.env, **workspace.furnish(scenario, drivers_only=True)}
        return Job(
            argv=[os.fsencode(word) for word in self._argv],
            env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            cwd=os.fsencode(scenario.cwd),
            stdin=os.fsencode(self._stdin),
            user=None,
            reply_descriptor=None,
            guard=None,
            log_syscalls=True,
            raised_limits=[],
            seconds=self.seconds,
            scratch=[os.fsencode(workspace.path)],
        )
