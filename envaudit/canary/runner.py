"""Running canaries: each in a fresh process, under the rules in docs/safety.md."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import threading
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..host.isolation import behind_mps
from ..host.root import Root
from ..host.user import invoking_user, is_real_root
from ..host.variables import relevant
from ..kernels.reproducer import is_julia, julia_command
from ..linker import Linker
from ..report.records import Recipe
from . import sandbox, trust
from .hangs import Hangs
from .interpreter import Python, plain_interpreter, position_independent, starts_with_system_code
from .pool import NotRunError, Pool
from .reading import clues_to_files, logged_bindings, logged_files, outcome_of, read_logs
from .spec import Canary, Outcome, flags_for
from .supervisor import guard, workdir
from .supervisor.messages import Guard, Job, Result, StandIn
from .turns import GpuTurns, Turn
from .workspace import DRIVERS, Workspace

# Well above the descriptors that a library may take for granted or close by mistake.
_REPLY_DESCRIPTOR = 199
_MPS_IS_TAKEN = "CUDA did not start in time under MPS, where a program waits until other users' have ended"
_DISPLACED = (
    "{} is not position-independent, so a driver got other addresses than it gets in ordinary programs; "
    "install that Python's libpython package, and scan again"
)

_RunJob = Callable[[Job], Result]


class Runner:
    """Use it in a `with` block. `run` blocks, and may be called from any number of threads."""

    def __init__(self, root: Root, *, timeout: float, env: Mapping[str, str], no_gpu: str = "") -> None:
        """`no_gpu` says why no canary may touch a GPU, if none may."""
        self.notes: list[str] = []
        """What the report should say about the way canaries were run."""
        self._root, self._timeout, self._env = root, timeout, env
        self._user = invoking_user(env)
        self._as_root = not self._user and is_real_root()
        self._linker = Linker(root)
        self._pool = Pool()
        self._hangs = Hangs()
        self._gpu = GpuTurns(env, no_gpu, self.notes)
        self._wanted: dict[str, frozenset[str]] = {}
        """For each working folder, the paths that its stand-ins were found to need."""
        self._shared: Workspace | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        if self._shared:
            self._shared.remove()

    def cancel(self) -> None:
        """End the running canaries. They and all later ones are unavailable."""
        self._pool.cancel()

    def run(self, canary: Canary) -> Outcome:
        scenario = canary.scenario
        try:
            self._pool.refuse_if_cancelled()
            python = self._python_for(canary)
            recipe = Recipe(
                python.interpreter,
                relevant(scenario.env),
                scenario.folders,
                scenario.all_opens,
                canary.steps,
                canary.site,
                scenario.cwd,
                canary.patience,
                libpython=python.libpython,
                caches={cache.id: len(cache.entries) for cache in scenario.caches},
            )
            with self._supervision(canary, python, recipe) as run_job:
                outcome = self._run_until_complete(canary, python, run_job)
        except NotRunError as error:
            return Outcome("unavailable", str(error), gap=error.gap)
        except OSError as error:
            return Outcome.blocked(f"the canary could not be set up: {error}")
        if "displaced" in outcome.facts and not scenario.executable:
            outcome = replace(outcome, blind_spot=_DISPLACED.format(python.interpreter))
        return replace(outcome, recipe=recipe)

    @contextlib.contextmanager
    def _supervision(self, canary: Canary, python: Python, recipe: Recipe) -> Iterator[_RunJob]:
        """A way to run the canary's jobs. After a hang, its turn on the GPU lasts until the block is left."""
        with contextlib.ExitStack() as stack:
            turn = stack.enter_context(contextlib.closing(Turn(self._gpu, canary.label, recipe)))
            queued = canary.gpu and not canary.prepares
            if queued:
                stack.enter_context(self._gpu.queue)
            if canary.gpu:
                self._gpu.refuse_if_closed()
            # Before any file is written: only a supervisor cleans up after a kill, and the wait may be long.
            notes = [turn.take()] if canary.gpu and not self._starts_before_turn(canary, python) else []
            supervisor = stack.enter_context(self._pool.supervisor(at_once=queued))

            def run_job(job: Job) -> Result:
                result = supervisor.run({**job, "scratch": job["scratch"] + notes}, turn.take)
                if result["ending"] == "ended" and not notes:
                    turn.close()
                return result

            yield run_job

    def _starts_before_turn(self, canary: Canary, python: Python) -> bool:
        """Whether a GPU canary can wait for its turn in Python, having run nothing that could touch a GPU."""
        if not canary.gpu or canary.prepares:
            return canary.gpu
        is_plain = self._root.live and not canary.site and not is_julia(python.interpreter)
        return is_plain and starts_with_system_code(self._linker, python, canary.scenario)

    def _python_for(self, canary: Canary) -> Python:
        """A GPU's drivers share addresses with the process, so there its layout has to be the usual one."""
        if executable := canary.scenario.executable:
            return Python(executable)
        return self._position_independent if canary.gpu else Python(self._plain_interpreter)

    @cached_property
    def _position_independent(self) -> Python:
        # Under sudo, the invoking user may be unable to read root's Python.
        return position_independent(self._root, self._plain_interpreter, own_will_do=not self._user)

    @cached_property
    def _plain_interpreter(self) -> str:
        return plain_interpreter(self._root)

    def _run_until_complete(self, canary: Canary, python: Python, run_job: _RunJob) -> Outcome:
        """Run the canary, and again with each file of the user's working folder that it missed."""
        cwd = canary.scenario.cwd
        wanted = self._wanted.get(cwd, frozenset())
        for _ in range(workdir.MOST_ATTEMPTS):
            outcome, missed = self._run_in_workspace(canary, python, run_job, wanted)
            hung_on_gpu = canary.gpu and outcome.kind == "timeout"
            if hung_on_gpu and _waits_for_mps(canary, outcome):
                self._gpu.close(_MPS_IS_TAKEN)
                raise NotRunError(_MPS_IS_TAKEN)
            if hung_on_gpu:
                self._gpu.close_after_hang(canary.label)
            if not missed:
                return outcome
            if hung_on_gpu or wanted.issuperset(missed):
                break
            wanted = self._wanted[cwd] = wanted.union(missed)
        raise NotRunError(f"it needs {missed[0]}, which could not be copied to its private working folder")

    def _run_in_workspace(
        self,
        canary: Canary,
        python: Python,
        run_job: _RunJob,
        wanted: Set[str],
        *,
        afresh: bool = False,
    ) -> tuple[Outcome, list[str]]:
        """The outcome of one run, and the paths that it missed in the stand-in for the working folder.

        `afresh` lets no earlier canary's hang shorten its time.
        """
        if self._user and canary.scenario.caches:
            # Root would follow the user's links, and hand over what they lead to.
            raise NotRunError("root copies no other user's cache; scan without sudo", "partial")
        if self._as_root:
            trust.check_scripts(canary, python.interpreter)
        workspace = Workspace(self._env)
        top, cwd = str(workspace.stand_in), canary.scenario.cwd
        try:
            job = self._job(canary, python, workspace, wanted)
            scratch = workspace.path, self._shared.path if self._shared else None
            job["scratch"] = [os.fsencode(path) for path in scratch if path]
            # Nothing shows from outside whether a GPU is at work, so its canaries get their whole time.
            if not canary.gpu:
                job["hangs"] = [] if afresh else self._hangs.known
            result = self._supervise(job, run_job, canary, python.interpreter)
            self._remove_openmp_mark(result["pid"])
            log = read_logs(workspace.logs)
            outcome = outcome_of(_with_user_paths(result, top), self._root, job["seconds"])
            clues = clues_to_files(result, outcome) if outcome.failed and self._root.live else []
            missed = workdir.missed(top, cwd, os.fsdecode(log), *clues) if self._root.live else []
            if outcome.failed and workspace.is_full():
                raise NotRunError(f"the temporary folder {workspace.path.parent} is full")
        finally:
            workspace.remove()
        self._take_notes(result, outcome)
        hang = None if canary.gpu or result["stuck"] else result["hang"]
        if hang and not self._hangs.accept(hang, outcome.hung_in):
            return self._run_in_workspace(canary, python, run_job, wanted, afresh=True)

        def resolve(path: str) -> str:
            return self._root.realpath(os.path.join(cwd, path.removeprefix(top)))

        bindings = logged_bindings(log, resolve) if canary.watch_bindings else ()
        mapped = outcome.mapped | logged_files(log, resolve)
        return replace(outcome, mapped=mapped, bindings=bindings), missed

    def _bytecode_folder(self) -> Path:
        """Where the canaries keep what they compile of an environment's modules, until the scan ends."""
        with self._lock:
            if not self._shared:
                self._shared = Workspace(self._env)
                self._shared.make_shared(self._user)
            return self._shared.private

    def _remove_openmp_mark(self, pid: int) -> None:
        """Remove the shared memory that LLVM's and Intel's OpenMP runtimes leave after an unclean exit."""
        with contextlib.suppress(OSError):
            os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{self._user.uid if self._user else os.getuid()}")

    def _supervise(self, job: Job, run_job: _RunJob, canary: Canary, interpreter: str) -> Result:
        if self._as_root and self._root.live:
            result = run_job({**job, "guard": Guard(imports=canary.site, own_code=str(DRIVERS))})
            if result["ending"] != "untraced" and not result["reason"].endswith(guard.NO_FILTER):
                return result
        if self._as_root:
            trust.check_libraries(canary, interpreter)
        return run_job(job)

    def _job(self, canary: Canary, python: Python, workspace: Workspace, wanted: Set[str]) -> Job:
        scenario, user = canary.scenario, self._user
        bytecode = self._bytecode_folder() if canary.site and self._root.live else None
        env = {**scenario.env, **workspace.fill(canary, python.libpython, bytecode)}
        drivers = DRIVERS
        if user:
            drivers = workspace.copy_in(drivers)
            workspace.hand_to(user)
            env |= {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
        descriptor = min(_REPLY_DESCRIPTOR, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 1)
        command = [python.interpreter, *flags_for(canary.site)]
        argv = [*command, f"{drivers}/main.py", str(workspace.job), str(descriptor)]
        gate = descriptor - 1 if self._starts_before_turn(canary, python) else None
        argv += [] if gate is None else [str(gate)]
        if is_julia(python.interpreter):
            argv = julia_command(python.interpreter, str(drivers), workspace.job_of(canary), descriptor)
        top = str(workspace.stand_in)
        if self._root.live:
            env = workdir.variables_for(env, scenario.cwd, top)
        else:
            others = {os.path.dirname(step.driver) for step in canary.steps if os.path.isabs(step.driver)}
            argv, env = sandbox.enclose(
                self._root, argv, env, canary, workspace.path, [str(drivers), *others]
            )
        job = Job(
            argv=[os.fsencode(word) for word in argv],
            env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            cwd=os.fsencode(scenario.cwd if self._root.live else "/"),
            stdin=os.fsencode(os.devnull),
            user=(user.uid, user.gid, user.groups) if user else None,
            reply_descriptor=descriptor,
            guard=None,
            log_syscalls=False,
            raised_limits=[
                each.rlimit for each in scenario.limits if each.raised and each.rlimit is not None
            ],
            seconds=self._timeout * canary.patience,
            scratch=[],
        )
        if gate is not None:
            job["gate_descriptor"] = gate
        job["lowered_limits"] = [
            (each.rlimit, each.imposed)
            for each in scenario.limits
            if each.rlimit is not None and each.imposed is not None and not each.raised
        ]
        # Another root is mounted read-only, and so needs no stand-in.
        if self._root.live:
            paths = [*sorted(wanted), *workdir.named_in(env, scenario.cwd)]
            job["stand_in"] = StandIn(top=os.fsencode(top), wanted=list(map(os.fsencode, paths)))
        return job

    def _take_notes(self, result: Result, outcome: Outcome) -> None:
        notes = []
        if self._user:
            notes.append(
                f"Canaries ran as {self._user.name}, but that user's own variables were not seen. "
                "Scan without sudo to include them."
            )
        if outcome.crash and not result["traced"]:
            notes.append("ptrace is not allowed here, so crashes are reported without their frames.")
        if result["stuck"]:
            notes.append(f"Canary process {result['pid']} could not be killed: it is stuck in the kernel.")
        self.notes.extend(note for note in notes if note not in self.notes)


def _waits_for_mps(canary: Canary, outcome: Outcome) -> bool:
    """Whether a canary that timed out had only asked MPS for a GPU, and had not yet been given one."""
    has_cuda = any(os.path.basename(path).startswith("libcuda.so") for path in outcome.mapped)
    has_started = "gpus listed" in outcome.facts or outcome.gpus
    return has_cuda and not has_started and behind_mps(canary.scenario.root, canary.scenario.env)


def _with_user_paths(result: Result, top: str) -> Result:
    """The result with each path in the stand-in replaced by the one that it stands for."""
    changed = result.copy()
    changed["output"] = result["output"].replace(os.fsencode(top), b"")
    changed["replies"] = result["replies"].replace(json.dumps(top)[1:-1].encode(), b"")
    return changed
