"""A canary's private folder: its job, its manifests, its temporary files and the loader's log."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from ..host.user import User
from ..kernels.reproducer import stage
from ..scenario import Scenario
from .caches import caches_off, copy_cache
from .pool import NotRunError
from .spec import Canary, flags_for
from .supervisor import scratch

DRIVERS = Path(import_module("envaudit.kernels").__path__[0]).resolve()
"""Where the code that runs in a canary lies."""
_LEAST_ROOM = 1 << 20


class Workspace:
    """Only `private`, `logs` and `stand_in` belong to the canary's user, and root never writes in those."""

    def __init__(self, env: Mapping[str, str]) -> None:
        chosen = env.get("TMPDIR", "")
        parent = chosen if os.path.isabs(chosen) and os.path.isdir(chosen) else "/tmp"
        try:
            self.path = Path(os.path.realpath(tempfile.mkdtemp(prefix="envaudit-", dir=parent)))
        except OSError as error:
            raise NotRunError(f"no temporary folder can be made in {parent}: {error.strerror}") from None
        self.private, self.logs, self.job = self.path / "tmp", self.path / "log", self.path / "job.json"
        self.stand_in = self.path / "root"
        """The top of the tree that stands in for the user's working folder."""

    def remove(self) -> None:
        scratch.remove(os.fsencode(self.path))

    def is_full(self) -> bool:
        """Whether the file system has no room left, so that a driver fails through no fault of its own."""
        room = os.statvfs(self.path)
        no_blocks = room.f_blocks and room.f_bavail * room.f_frsize < _LEAST_ROOM
        return bool(no_blocks or (room.f_files and not room.f_favail))

    def fill(self, canary: Canary, libpython: str | None, bytecode: Path | None = None) -> dict[str, str]:
        """Write all that the canary needs, and give the variables that point to it."""
        self.logs.mkdir()
        self.stand_in.mkdir()
        restart = {"libpython": libpython, "flags": flags_for(canary.site)}
        shared = {"bytecode": str(bytecode)} if bytecode else {}
        self.job.write_text(
            json.dumps(self.job_of(canary) | restart | shared | {"prepares": canary.prepares})
        )
        variables = self.furnish(canary.scenario)
        variables["LD_DEBUG"] = "files,libs,bindings" if canary.watch_bindings else "files,libs"
        variables["LD_DEBUG_OUTPUT"] = str(self.logs / "ld")
        return variables

    def job_of(self, canary: Canary) -> dict[str, Any]:
        """What the canary's process is to do, as its main program reads it."""
        steps = [{"driver": step.driver, "arguments": dict(step.arguments)} for step in canary.steps]
        opens = [asdict(request) for request in canary.scenario.all_opens]
        return {"opens": opens, "steps": steps, "cwd": canary.scenario.cwd, "stand_in": str(self.stand_in)}

    def furnish(self, scenario: Scenario, *, drivers_only: bool = False) -> dict[str, str]:
        """Make the caches and the manifests, and give the variables that point to them."""
        (self.private / "cache").mkdir(parents=True)
        off = caches_off(drivers_only=drivers_only, apart_from=[cache.id for cache in scenario.caches])
        variables = {name: value.format(private=self.private) for name, value in off.items()}
        for cache in scenario.caches:
            variables |= copy_cache(cache, self.private / "cache" / cache.id)
        for number, folder in enumerate(scenario.folders):
            files = [(file.name, file.content) for file in folder.files]
            variables[folder.variable] = stage(files, folder.as_list, f"{self.path}/manifests{number}")
        return variables

    def copy_in(self, folder: Path) -> Path:
        """Copy a folder in, for a user who may be unable to read envaudit's own files. Gives the copy."""
        return Path(shutil.copytree(folder, self.path / folder.name, copy_function=shutil.copyfile))

    def make_shared(self, user: User | None) -> None:
        """Make `private` alone, as a folder in which several canaries keep files."""
        self.private.mkdir(0o700)
        if user:
            os.chown(self.private, user.uid, user.gid)
            os.chown(self.path, 0, user.gid)
            self.path.chmod(0o750)

    def hand_to(self, user: User) -> None:
        for path in self.path.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        for path in (self.private / "cache", self.private, self.logs, self.stand_in):
            path.chmod(0o700)
            os.chown(path, user.uid, user.gid)
        os.chown(self.path, 0, user.gid)
        self.path.chmod(0o750)
