"""`fix --run`: the user's own command takes the place of both scans."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ..audit.context import Audit
from ..audit.options import Options
from ..audit.progress import Progress
from ..canary.pool import NotRunError
from ..diagnose import wording
from ..diagnose.caches import with_caches
from ..diagnose.diagnosis import diagnosed, start_of
from ..diagnose.failure import Failure, failure_of
from ..diagnose.follow import follow
from ..diagnose.rerun import Reruns, time_limit
from ..host.root import Root
from ..report.records import Checked, NotChecked, Report
from .plan import Plan

_PROBE = "run"


@dataclass
class Command:
    """A command whose failure is to be fixed."""

    argv: tuple[str, ...]
    stdin: int | None
    replay: str
    """With `stdin`, as `replayable_input` gives them."""
    bisect: bool
    allowed: tuple[str, ...]
    """The user's own variables that a bisection may do without."""
    seconds: float = 0.0
    """How long it took to fail."""
    failure: Failure = field(default_factory=lambda: Failure(0))

    @contextlib.contextmanager
    def examined(
        self, options: Options, progress: Callable[[], contextlib.AbstractContextManager[Progress | None]]
    ) -> Iterator[tuple[Audit, Report]]:
        """Run it once, with its output on standard error. Gives the open audit, and the faults it met."""
        run = follow(self.argv, self.stdin, stdout=sys.stderr.fileno())
        self.argv, self.seconds = run.argv, run.seconds
        self.failure = failure_of(run.trace, Root())
        with contextlib.ExitStack() as stack:
            with progress() as onlooker:
                replay = self.replay if self.bisect else None
                audit, report = stack.enter_context(diagnosed(run, options, replay, self.allowed, onlooker))
            yield audit, _as_a_scan(report)

    def check(
        self, audit: Audit, before: Report, plan: Plan, progress: Progress | None
    ) -> tuple[Report, list[str]]:
        """Run it again as the plan's scripts start it. Gives the report and what is wrong."""
        argv, env = list(self.argv), audit.env
        for script, block in plan.blocks.items():
            if script.via == "launcher":
                argv[0] = script.launcher(audit.env)
            else:
                env = block.run(env)
        limit = time_limit(audit.options.timeout, self.seconds)
        try:
            target = next(iter(audit.targets), None)
            start, _ = with_caches(start_of(audit.root, env), self.argv, self.failure, target)
            with Reruns(argv, start, self.replay, limit, progress) as reruns:
                ending = reruns.again(())
        except NotRunError as error:
            return before, [f"the command could not be run again: {error}"]
        if not ending.succeeded or ending.went_on:
            return before, [f"with the fix, the command {wording.ending(ending)}"]
        after = replace(before, findings=(), not_checked=())
        if not reruns.outlasted:
            return replace(after, checked=(Checked(_PROBE, "with the fix, the command succeeded"),)), []
        passed = Checked(_PROBE, f"with the fix, the command ran for {limit:.0f} s without failing")
        rest = NotChecked(_PROBE, "the rest of the command, which was stopped; a longer --timeout would tell")
        return replace(after, checked=(passed,), not_checked=(rest,)), []


def _as_a_scan(report: Report) -> Report:
    """The report of `run` in a scan's terms, in which a failure without a known cause is no pass."""
    run = report.run
    assert run
    ending = f"the command {run.summary}"
    report = replace(report, run=None)
    if any(finding.is_fault for finding in report.findings):
        return report
    if not (run.status or run.crash or run.loader_error):
        return replace(report, checked=(Checked(_PROBE, ending),))
    hint = "; --bisect tries its settings" if run.suspects else ""
    gap = NotChecked(_PROBE, f"{ending}, and no conflict explains that{hint}", kind="blocked")
    known = filter(None, [run.bisection.summary if run.bisection else run.conclusion])
    return replace(report, not_checked=(gap, *report.not_checked), notes=(*report.notes, *known))
