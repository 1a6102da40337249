"""`--bisect`: the reruns, what they allow to be said, and the finding that comes of it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..audit.cause.caches import of_caches, search_caches
from ..audit.cause.candidates import Candidate, names_of, of_plugins, of_variables, remedy_of
from ..audit.cause.search import Absent, Attempt, Found, search
from ..audit.findings import finding
from ..audit.probe import Plugin
from ..canary.pool import NotRunError
from ..canary.proof import Proof
from ..canary.spec import telling_frame
from ..host import variables
from ..report.records import Bisection, Experiment, Finding, OutcomeKind, Remedy, Role
from ..report.words import counted, listed
from ..scenario import Cache, Scenario
from ..startup import variables_in
from . import wording
from .failure import Failure
from .rerun import Reruns
from .tracing import NOT_FOUND

# How often the failure and each cure are seen before they are believed. Chance must not pass for a cause.
_REPEATS = 3


def candidates(
    start: Scenario, plugins: Iterable[Plugin], loaded: Collection[str], allowed: Collection[str]
) -> list[Candidate]:
    """What a rerun of the user's command may do without.

    Any other variable may be what keeps the command from doing harm, as DRY_RUN does, so it stays unless
    the user has `allowed` it by name.
    """
    manifests = of_plugins(plugins, loaded)
    known = [
        name
        for name in (*variables.relevant(start.env), "PATH")
        if variables.is_stack_folder(name) or not _folder_named(start, name)
    ]
    # A private folder takes the place of its variable, whose entries are the manifests themselves.
    replaced = {candidate.folder.variable for candidate in manifests if candidate.folder}
    names = (name for name in (*known, *allowed) if name not in replaced and not variables.why_kept(name))
    return of_variables(start, names, loaded) + manifests


def _folder_named(start: Scenario, name: str) -> str:
    """The real path of the folder that the variable names. Empty if it names none."""
    path = os.path.join(start.cwd, start.env.get(name) or "\0")
    return start.root.realpath(path) if start.root.is_dir(path) else ""


class Bisector:
    """Runs the cause search on the user's command, and says no more than its reruns have shown."""

    def __init__(
        self,
        failure: Failure,
        start: Scenario,
        pool: Sequence[Candidate],
        caches: Sequence[Cache],
        reruns: Reruns,
    ) -> None:
        self._failure, self._start, self._pool, self._reruns = failure, start, pool, reruns
        tried = {candidate.setting.subject for candidate in pool}
        self._untried = [name for name in start.env if name not in tried]
        self._caches = caches
        self._emptied: Absent = ()
        """The caches that every rerun does without, where the failure shows only while they are empty."""

    def bisect(self) -> tuple[Bisection, Finding | None]:
        try:
            found = self._search()
        except NotRunError as error:
            return self._counted(Bisection("unsettled", f"Not settled: {error}.")), None
        if not found.cures:
            return self._counted(self._without_cure(found)), None
        causes = found.causes
        ways = " or without ".join(names_of(cure) for cure in found.cures)
        what = "A compile cache" if causes[0].off.is_cache else "The environment"
        summary = f"{what} is the cause: the command works without {ways}."
        if not any(map(self._seen_to_end, found.cures)):
            summary = f"{what} is probably the cause: without {ways}, the command {self._ran_on}."
        bisection = Bisection("found", summary, tuple(candidate.setting for candidate in causes))
        return self._counted(bisection), self._finding(causes, found.cures)

    def _seen_to_end(self, cure: Absent) -> bool:
        """A command that was stopped at the time limit may only have been slower to reach its failure."""
        return frozenset((*self._emptied, *cure)) not in self._reruns.outlasted

    @property
    def _ran_on(self) -> str:
        return f"was still running after {self._reruns.seconds:.0f} s"

    def _counted(self, bisection: Bisection) -> Bisection:
        return replace(bisection, candidates=len(self._pool), runs=self._reruns.count)

    def _search(self) -> Found:
        reruns, first = self._reruns, self._failure.manner

        def repeats(ending: Failure) -> bool:
            return not ending.succeeded and ending.manner[0] == first[0]

        if not repeats(reruns.without(())):
            self._emptied = tuple(of_caches(self._caches))
        if not repeats(again := reruns.without(self._emptied)):
            raise NotRunError(
                f"run again unchanged, the command {wording.ending(again)}, so the failure is intermittent "
                f"or depends on its terminal, its input, a cache or what it wrote{self._not_copied()}"
            )
        marks = max(n for n in range(len(first) + 1) if first[:n] == again.manner[:n])

        def run(absent: Absent) -> Attempt:
            ending = reruns.without((*self._emptied, *absent))
            return Attempt(ending.succeeded, ending.manner[:marks], bool(ending.crash))

        # Caches go first, since a variable that is part of an entry's key would seem to be the cause too.
        found = search_caches(() if self._emptied else self._caches, run, self._failure.traces)
        # A run that outlasted its limit without a cache may still have been compiling.
        if not any(map(self._seen_to_end, found.cures)):
            of_settings = search(self._pool, run)
            found = of_settings if of_settings.cures or not found.cures else found
        for _ in range(_REPEATS - 1) if found.cures else ():
            cured = all(reruns.again((*self._emptied, *cure)).succeeded for cure in found.cures)
            if not cured or reruns.again(self._emptied).succeeded:
                raise NotRunError("the failure is intermittent: equal runs ended differently")
        return found

    def _not_copied(self) -> str:
        cut = [f"{counted(c.omitted, 'entry', 'entries')} of {c.label}" for c in self._caches if c.omitted]
        return f"; {listed(cut)} did not fit into the copy" if cut else ""

    def _without_cure(self, found: Found) -> Bisection:
        crash = self._failure.crash
        frame = telling_frame(crash) if crash else None

        def may_be_the_cause(candidate: Candidate) -> bool:
            """It is not, if the command merely cannot start without it."""
            ending = self._reruns.without((*self._emptied, candidate))
            if not ending.loader_error and ending.status != NOT_FOUND:
                return True
            crashed_in_it = frame is not None and frame.library in candidate.files
            return crashed_in_it or bool(self._failure.loader_error and candidate.files)

        if doubtful := list(filter(may_be_the_cause, found.needed)):
            text = f"it fails this way only with {names_of(doubtful)}, and in another way without"
            return Bisection("unsettled", f"Not settled: {text}.")
        if own := self._set_by_the_command():
            text = f"the command itself sets {listed(own, 4)}; bisect the program that it starts"
            return Bisection("unsettled", f"No outside setting is the cause, but {text}.")
        allowable = (name for name in self._untried if not variables.why_kept(name))
        if suspects := [name for name in allowable if self._points_into(_folder_named(self._start, name))]:
            text = f"the failure lies in the folder of {listed(suspects)}, which was not taken away"
            return Bisection("unsettled", f"Not settled: {text}. `--vary {suspects[0]}` allows that.")
        summary = f"The command fails in the same way without {counted(len(self._pool), 'setting')}"
        if found.needed:
            summary += f", apart from {names_of(found.needed)}, which it needs in order to start"
        summary += ", so what is known to affect loading or the GPU stack is not the cause."
        if masks := [name for name in variables.relevant(self._start.env) if name in self._untried]:
            summary += f" Not tried without {listed(masks, 6)}."
        return Bisection("not-environment", f"{summary} `--vary NAME` tries a variable of your own.")

    def _set_by_the_command(self) -> list[str]:
        """The variables that the failed process had with another value than the command was given."""
        death = self._failure.death
        inner = variables.relevant(variables_in(death["environ"])) if death else {}
        return [name for name, value in inner.items() if self._start.env.get(name) != value]

    def _points_into(self, folder: str) -> bool:
        """Whether the failure lies in this folder, and the program does not."""
        failure, inside = self._failure, f"{folder}/"
        frame = telling_frame(failure.crash) if failure.crash else None
        if not folder or (failure.program or "").startswith(inside):
            return False
        return inside in failure.loader_error or bool(frame and (frame.library or "").startswith(inside))

    def _finding(self, causes: Absent, cures: Sequence[Absent]) -> Finding:
        trial = _experiment("as it was run", "trial", self._failure, _REPEATS + 1)
        controls = [self._cured(cure, "control") for cure in cures]
        settings = [candidate.setting for candidate in causes]
        # A key holds no folder of the user's.
        ids = {entry.path: cache.id for cache in self._caches for entry in cache.entries}
        subject = "+".join(sorted({ids.get(s.subject) or os.path.basename(s.subject) for s in settings}))
        files = [setting.subject for setting in settings if setting.kind in ("manifest", "cache")]
        proof = Proof("confirmed", experiments=(*controls, trial))
        if not any(map(self._seen_to_end, cures)):
            caveat = f"the command {self._ran_on}, and may fail later; a longer --timeout would tell"
            proof = replace(proof, verdict="suspected", caveat=caveat)
        result = finding(
            "run.environment",
            subject,
            "error",
            proof,
            f"The command fails because of {names_of(causes)}",
            cause=_cause(causes),
            files=[*files, *(path for candidate in causes for path in candidate.files)],
            evidence=[candidate.evidence for candidate in causes],
            remedies=map(self._remedy, cures),
        )
        return replace(result, target=self._failure.program, cause_kind="files" if files else "setting")

    def _cured(self, cure: Absent, role: Role) -> Experiment:
        record = _experiment(f"without {names_of(cure)}", role, Failure(0), _REPEATS)
        return record if self._seen_to_end(cure) else replace(record, detail=self._ran_on)

    def _remedy(self, cure: Absent) -> Remedy:
        lost = listed(os.path.basename(each.files[0]) for each in cure if each.setting.kind == "manifest")
        plain = remedy_of(*(candidate.off for candidate in cure), loses=lost)
        return replace(plain, tested=self._seen_to_end(cure), experiments=(self._cured(cure, "remedy"),))


def _cause(causes: Absent) -> str:
    if causes[0].off.is_cache:
        return "What an earlier run left in the cache is damaged, or was built for another setup."
    supplied = [
        f"{each.name} supplies {listed(map(os.path.basename, each.files), 4)}"
        for each in causes
        if each.files
    ]
    if not supplied:
        return "How it brings the failure about is not established."
    # A setting's name keeps its case, so it cannot begin the sentence.
    return f"In the process that fails, {'; '.join(supplied)}."


def _experiment(label: str, role: Role, ending: Failure, runs: int) -> Experiment:
    kind: OutcomeKind = "passed" if ending.succeeded else "signal" if ending.crash else "exit"
    failures = 0 if ending.succeeded else runs
    return Experiment(label, role, kind, wording.ending(ending), None, runs, failures, ending.crash)
