"""What can be checked before a canary starts as root. The supervisor's guard checks the rest as it runs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..report.records import Open
from ..report.records.remedy import LIBRARY_VARIABLES
from .caches import files_of
from .lab import CanaryRunner
from .pool import NotRunError
from .spec import Canary, Outcome
from .supervisor.guard import objection

_LIBRARY = re.compile(r"[^\s\"']*\.so(?:\.\d+)*(?![\w.])")


def check_scripts(canary: Canary, interpreter: str) -> None:
    """Raise `NotRunError` if another user can write the interpreter or the Python code that it reads."""
    root, env = canary.scenario.root, canary.scenario.env
    _refuse_weak(step.driver for step in canary.steps if os.path.isabs(step.driver))
    # A copy would be root's own, whoever wrote the code in it.
    paths = [interpreter, *(f for c in canary.scenario.caches for e in c.entries for f in files_of(e.path))]
    if canary.site:
        prefix = os.path.dirname(os.path.dirname(interpreter))
        paths += [*root.glob(f"{prefix}/lib*/python3*/site-packages"), f"{prefix}/pyvenv.cfg"]
        paths += [os.path.join(canary.scenario.cwd, entry) for entry in env.entries("PYTHONPATH")]
        paths += [f"{env['HOME']}/.local/lib"] if "HOME" in env else []
    _refuse_weak(path if root.live else root.host_path(path) for path in paths)


def check_libraries(canary: Canary, interpreter: str) -> None:
    """Raise `NotRunError` if another user can write a library that the canary names, or a dependency."""
    from ..linker import Linker

    scenario = canary.scenario
    texts = [file.content for folder in scenario.folders for file in folder.files]
    texts += [text for step in canary.steps for text in _strings(step.arguments)]
    named = {name for text in texts for name in (*_LIBRARY.findall(text), text.strip()) if ".so" in name}
    opens = scenario.opens + tuple(Open(name, lazy=True) for name in sorted(named))
    process = Linker(scenario.root).load(replace(scenario, executable=interpreter, opens=opens))
    paths = [loaded.path for loaded in process.objects] + [name for name in named if os.path.isabs(name)]
    paths += [os.path.join(scenario.cwd, entry) for entry in scenario.env.entries("LD_LIBRARY_PATH")]
    _refuse_weak(map(scenario.root.host_path, paths))


class OnlyReading:
    """A runner that starts no canary which names a file in one of these homes of other users."""

    def __init__(self, runner: CanaryRunner, homes: Iterable[str]) -> None:
        self._runner, self._homes = runner, tuple(homes)

    @property
    def notes(self) -> Iterable[str]:
        return self._runner.notes

    def cancel(self) -> None:
        self._runner.cancel()

    def run(self, canary: Canary) -> Outcome:
        scenario = canary.scenario
        names = [scenario.executable or "", *(request.name for request in scenario.opens)]
        names += [scenario.env.get(variable, "") for variable in LIBRARY_VARIABLES]
        names += [text for step in canary.steps for text in _strings(step.arguments)]
        if home := next((home for home in self._homes for name in names if f"{home}/" in f"{name}/"), None):
            return Outcome("unavailable", f"{home} is another user's, and is only read", gap="excluded")
        return self._runner.run(canary)


def _refuse_weak(paths: Iterable[str]) -> None:
    if reason := next(filter(None, map(objection, paths)), None):
        raise NotRunError(reason)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
