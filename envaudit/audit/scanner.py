"""Running a scan: set the audit up, let the probes work side by side, and assemble their results."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint

from ..canary.lab import CanaryRunner, Lab, NoRunner, side_by_side
from ..errors import AuditError
from ..host.limits import tight_limits
from ..host.packages import Owners
from ..host.root import Root
from ..linker import Linker
from ..report.reading import read_report
from ..report.records import Finding, NotChecked, ProbeFailure, Report
from ..report.records.remedy import LIBRARY_VARIABLES
from ..scenario import Environment
from . import launches, reach, registry
from .assemble import assemble
from .budget import cut_short, seconds_for
from .cause.diagnosis import Diagnosis, diagnose
from .context import Audit
from .options import Options
from .probe import Result
from .probe_names import HOST_PROBES
from .progress import Progress
from .target import Target
from .targets import open_root, resolve
from .targets.unowned import Search

log = logging.getLogger(__name__)

_LONGEST_TURN = 30.0


def scan(
    options: Options,
    *,
    env: Mapping[str, str] | None = None,
    root: Root | None = None,
    targets: Sequence[Target] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Audit what the options name. `root` and `targets` take the place of those that they would give."""
    started = time.monotonic()
    # A misspelt name is refused before the targets are read.
    registry.select(options.only, options.skip, registry.installed())
    with open_audit(options, env=env, root=root, targets=targets, progress=progress) as audit:
        report = examine(audit)
    return replace(report, seconds=round(time.monotonic() - started, 3))


@contextlib.contextmanager
def open_audit(
    options: Options,
    *,
    env: Mapping[str, str] | None = None,
    root: Root | None = None,
    targets: Sequence[Target] | None = None,
    progress: Progress | None = None,
) -> Iterator[Audit]:
    """An audit whose canary processes have all ended when the block is left."""
    variables = Environment(os.environ if env is None else env)
    progress, seconds = progress or Progress(), seconds_for(options)
    # A report that cannot be read is refused before gigabytes are unpacked.
    host = None if options.host is None else _saved_host(options.host)
    with contextlib.ExitStack() as stack:
        root = root or stack.enter_context(open_root(options, variables))
        if root.image and host is None:
            host = scan(Options(only=HOST_PROBES, static=True, budget=math.inf), env=variables)
        linker = Linker(root)
        progress.budget.begin(seconds)
        search = partial(resolve, options, root, variables, linker)
        found, passed_over = (
            progress.budget.require(search, "the targets were read") if targets is None else (targets, ())
        )
        owners = Owners(root, tuple(target.prefix for target in found if target.prefix))
        # Canaries inherit this process's limits, whatever their root.
        if limits := tight_limits(Root()):
            found = [
                replace(each, scenario=replace(each.scenario, limits=limits + each.scenario.limits))
                for each in found
            ]
        runner = stack.enter_context(_open_runner(options, root, variables))
        yield Audit(
            options=options,
            root=root,
            targets=tuple(found),
            linker=linker,
            owners=owners,
            env=variables,
            host=host,
            lab=Lab(_sparing_others(runner, options, root, variables, found), progress),
            progress=progress,
            passed_over=passed_over,
        )


def _saved_host(path: str) -> Report:
    report = read_report(path)
    if not (report.scope.with_host and report.scope.probes) or report.fleet:
        raise AuditError(
            f"--host {path}: that is no scan of one machine; make one there with "
            "`envaudit scan --static --format json -o FILE`"
        )
    return report


def examine(audit: Audit) -> Report:
    """Run the selected probes. One that raises keeps what it had yielded, and the others go on.

    So does one that is still at work when the budget ends, and the report lists it as unfinished.
    """
    points, names = audit.entry_points, audit.probes
    log.debug("probes %s on %s", ", ".join(names), ", ".join(t.name or "the host" for t in audit.targets))
    workers = [_Worker(points[name], audit) for name in names]
    budget, lab = audit.progress.budget, audit.lab
    audit.progress.probes_began(names)
    # Threads that read files side by side only pass the interpreter's lock from core to core.
    turns = _Turns(patience=min((budget.seconds or math.inf) / 10, _LONGEST_TURN))
    jobs = {each.name: partial(each.run, turns) for each in sorted(workers, key=lambda each: not each.early)}
    late = budget.run_all(jobs, lab.stop)
    report = budget.finish(partial(_report, audit, workers), lab.stop)
    return cut_short(report, late, lab.stopped_because) if lab.stopped_because else report


class _Turns:
    def __init__(self, patience: float) -> None:
        self._patience, self._lock = patience, threading.Lock()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Work alone, or beside the others after a long wait, since one of them may be stuck."""
        alone = self._lock.acquire(timeout=self._patience)
        try:
            yield
        finally:
            if alone:
                self._lock.release()


def _report(audit: Audit, workers: Sequence[_Worker]) -> Report:
    names = [worker.name for worker in workers]
    # A probe that was left behind has findings whose cause nobody has searched for.
    results = [Diagnosis(r) if isinstance(r, Finding) else r for worker in workers for r in worker.results]
    general = [worker.name for worker in workers if worker.general]
    symptoms = [worker.name for worker in workers if worker.symptoms]
    report = assemble(audit, results, names, general, symptoms)
    report = replace(report, findings=reach.check(audit, report.findings), notes=audit.lab.notes)
    return launches.explained(audit, report)


class _Worker:
    """One probe at work."""

    def __init__(self, point: EntryPoint, audit: Audit) -> None:
        self.name = point.name
        self.results: list[Result | Diagnosis | ProbeFailure] = []
        self.general = self.symptoms = self.early = False
        self._audit = audit
        self._probe = None
        # Imported here, one at a time: threads that import a shared module at once can deadlock.
        with self._failure_recorded():
            self._probe = registry.load(point)
            self.general, self.symptoms = self._probe.general, self._probe.symptoms
            self.early = self._probe.early

    def run(self, turns: _Turns) -> None:
        """It reads its files in one turn. With no canary to wait for, it does all its work in that turn."""
        with turns.turn():
            self._read()
            if self._audit.lab.closed_because:
                return self._examine()
        return self._examine()

    def _read(self) -> None:
        if self._probe and (gather := self._probe.gather):
            for target in self._audit.targets:
                # An error is raised again when the probe asks for these facts.
                with contextlib.suppress(Exception):
                    self._audit.facts(gather, target)

    def _examine(self) -> None:
        with self._failure_recorded():
            for result in self._probe.examine(self._audit) if self._probe else ():
                if not isinstance(result, Result):
                    raise TypeError(f"a probe cannot yield {type(result).__name__}")
                self.results.append(result)
                if isinstance(result, Finding):
                    self._audit.progress.found(result)
        findings = [result for result in self.results if isinstance(result, Finding)]
        diagnoses = side_by_side(self._diagnosed, findings)
        self.results = [*(result for result in self.results if not isinstance(result, Finding)), *diagnoses]
        self._audit.progress.probe_ended(self.name)

    def _diagnosed(self, finding: Finding) -> Diagnosis | NotChecked:
        """If the cause search raises, the finding stands as the probe gave it."""
        log.debug("%s found %s: %s, %s", self.name, finding.key, finding.severity, finding.verdict)
        with self._failure_recorded():
            return diagnose(self._audit, finding, modelled=self.general)
        return Diagnosis(finding)

    @contextlib.contextmanager
    def _failure_recorded(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            message = f"{type(error).__name__}: {error}"
            self.results.append(ProbeFailure(self.name, message, traceback.format_exc()))


def _sparing_others(
    runner: CanaryRunner, options: Options, root: Root, env: Environment, targets: Sequence[Target]
) -> CanaryRunner:
    """The runner, kept from the other users' homes that `--all` searches, unless the user has named them."""
    if not options.all or isinstance(runner, NoRunner):
        return runner
    from ..canary.trust import OnlyReading

    named = [*(target.name or "" for target in targets), *(env.get(name, "") for name in LIBRARY_VARIABLES)]
    homes = Search.for_unowned(root, env).others_homes(env)
    return OnlyReading(runner, (home for home in homes if not any(f"{home}/" in f"{n}/" for n in named)))


def _open_runner(
    options: Options, root: Root, env: Environment
) -> contextlib.AbstractContextManager[CanaryRunner]:
    if options.static:
        return contextlib.nullcontext(NoRunner("--static runs nothing"))
    if not root.live and not options.execute:
        return contextlib.nullcontext(NoRunner("another root is only read, unless --execute is given"))
    # Imported late, so that a static scan does not pay for the tracer.
    from ..canary.runner import Runner

    no_gpu = "--no-gpu was given" if options.no_gpu else ""
    if root.image or options.host:
        no_gpu = no_gpu or "only a container runtime gives an image its host's driver"
    return Runner(root, timeout=options.timeout, env=env, no_gpu=no_gpu)
