"""What a probe is handed: the machine, the model, the lab and the targets of one scan."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint
from typing import Any, TypeVar, cast

from ..canary.lab import Lab, hung_on_gpu, side_by_side
from ..canary.proof import Proof, experiment
from ..canary.spec import Canary, Outcome
from ..host.packages import Owners
from ..host.root import Root
from ..linker import Linker
from ..report.records import Finding, NotChecked, Remedy, Report
from ..scenario import Environment
from . import registry
from .findings import with_proof
from .options import Options
from .probe import Component
from .progress import Progress
from .target import Target
from .trial import Trial

T = TypeVar("T")


@dataclass(kw_only=True)
class Reader:
    """What a probe needs to gather facts. It reads files, and can run nothing."""

    options: Options
    root: Root
    targets: tuple[Target, ...]
    linker: Linker
    owners: Owners
    env: Environment
    """The user's variables. A target's own are in its scenario."""
    host: Report | None = None
    """Where the root is that of a container: a scan of the machine that is to run it."""
    _shared: dict[Hashable, Future[Any]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def facts(self, gather: Callable[[Reader, Target], T], target: Target) -> T:
        """What a probe's `gather` reads of the target. It is read once."""
        return self.once((gather, target), lambda: gather(self, target))

    @property
    def probes(self) -> list[str]:
        """The names of the probes that this scan runs."""
        return registry.select(self.options.only, self.options.skip, self.entry_points)

    @property
    def entry_points(self) -> dict[str, EntryPoint]:
        """Those of the installed probes, which are listed once in a scan."""
        return self.once("entry points", registry.installed)

    def components(self, target: Target) -> tuple[Component, ...]:
        """What the probes of a scan offer for this target's process. Outside a scan there are none."""
        return ()

    def once(self, key: Hashable, gather: Callable[[], T]) -> T:
        """Gather facts once in a scan, for all the callers that name the same key."""
        fresh: Future[Any] = Future()
        with self._lock:
            future = self._shared.setdefault(key, fresh)
        if future is fresh:
            try:
                future.set_result(gather())
            except BaseException as error:
                future.set_exception(error)
        return cast("T", future.result())


@dataclass(kw_only=True)
class Audit(Reader):
    """One scan. Probes run in threads of their own, and share this."""

    lab: Lab
    progress: Progress = field(default_factory=Progress)
    passed_over: tuple[NotChecked, ...] = ()
    """What the user named but no target could be made of."""
    trials: dict[Canary, Trial] = field(default_factory=dict)
    """Those that `settle` has run, by their canaries, for the cause search."""

    def components(self, target: Target) -> tuple[Component, ...]:
        """What the probes offer for this target's process. `--skip` leaves a probe out; `--only` does not."""
        probes = self.once("probes", lambda: registry.working(self.options.skip, self.entry_points))
        offers = (probe.components(self, target) for probe in probes if probe.components)
        return tuple(component for offer in offers for component in offer)

    def settle(
        self,
        suspicion: Finding,
        trial: Trial,
        *,
        suspects: Collection[str] = (),
        providers: Sequence[str] = (),
        controls: Sequence[Canary] = (),
        explains: Callable[[Outcome], bool] | None = None,
    ) -> Finding:
        """Put a rule's finding to the test. It keeps its verdict where no trial can settle it.

        If the trial fails, each automatic remedy is tested, and dropped if it does not cure. The control is
        the first that does, or else the trial's own. A pass clears the finding if the `suspects` (real
        paths) were loaded. `explains` says whether a failure is the one that the rule expects.
        `providers` are as for `Lab.prove`. `controls` replace that control, where it takes these very ones
        to attribute the failure.
        """
        if (canary := trial.canary) is None:
            return suspicion
        outcome = self.lab.run(canary, needed=suspicion.verdict != "predicted")
        if outcome.failed and explains and not explains(outcome):
            shown = (experiment(canary.label, "trial", [outcome]),)
            return with_proof(suspicion, Proof(suspicion.verdict, "its trial failed in another way", shown))
        self.trials[canary] = trial
        if outcome.failed and not hung_on_gpu(canary, outcome):
            suspicion = replace(suspicion, remedies=self.tested(suspicion.remedies, trial))
        cures = (trial.after(cure.changes, cure.summary) for cure in suspicion.remedies if cure.tested)
        bare = Canary(replace(canary.scenario, opens=()), label="the bare canary")
        control = next(filter(None, cures), trial.control or bare)
        proof = self.lab.prove(
            canary,
            *(controls or [control]),
            suspects=suspects,
            providers=providers,
            otherwise=suspicion.verdict,
        )
        return with_proof(suspicion, proof)

    def tested(self, remedies: Iterable[Remedy], trial: Trial) -> tuple[Remedy, ...]:
        """The remedies, with each that can be tested marked so, or left out if the failure remains."""
        results = side_by_side(lambda r: trial.test(self.lab, r) if trial.can_test(r) else r, remedies)
        return tuple(filter(None, results))
