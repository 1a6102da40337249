"""Asks the real loader about a program without starting it, and about the bindings that it has made.

`trace` is a loader and a program, with the `variables` that the program would have. In trace mode the loader
maps and relocates, and runs neither a constructor nor an indirect function. Only complaints that hold one of
the words in `about` count, so that one fault does not hide the cure of another.

`captures` are bindings (consumer, symbol, provider) that must not have been made.
"""

from __future__ import annotations

import glob
import os
import re
import subprocess
from typing import Any

from . import native
from .reply import CallError, Reply, UnavailableError, WrongValueError

_TRACE = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
_COMPLAINT = re.compile(
    r"not found|undefined symbol|error while loading|cannot be preloaded|Inconsistency detected"
    r"|no version information|has different size"
)
_BINDING = re.compile(r"binding file (.+?) \[\d+\] to (.+?) \[\d+\]: \w+ symbol `([^']*)'")


def run(arguments: dict[str, Any], reply: Reply) -> str:
    if "trace" in arguments:
        reply.stage("link")
        _trace(arguments["trace"], arguments.get("variables", {}), arguments.get("about", [""]))
    if "captures" in arguments:
        reply.stage("check bindings")
        _check_bindings({tuple(capture) for capture in arguments["captures"]})
        return "each library got its own copy"
    return f"the loader linked {os.path.basename(arguments['trace'][-1])}"


def _trace(command: list[str], variables: dict[str, str], about: list[str]) -> None:
    env = {**os.environ, **native.LOADER_LOG, **variables, **_TRACE}
    # Nothing runs in trace mode, so it can have the user's own folder, from which relative paths count.
    cwd = native.user_path(".") if os.path.isdir(native.user_path(".")) else None
    try:
        done = subprocess.run(
            command, env=env, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
    except OSError as error:
        raise UnavailableError(f"{command[0]} cannot be run here: {error.strerror}") from None
    if done.returncode < 0:
        raise native.ProgramKilledError("the loader", -done.returncode)
    complaints = [" ".join(line.split()) for line in os.fsdecode(done.stdout).splitlines()]
    complaints = list(filter(_COMPLAINT.search, complaints))
    if found := [line for line in complaints if any(word in line for word in about)]:
        raise CallError(found[0])
    if done.returncode:
        raise UnavailableError(f"the loader gave up for another reason: {(complaints or ['none given'])[-1]}")


def _check_bindings(captures: set[tuple[str, ...]]) -> None:
    symbols = {symbol for _, symbol, _ in captures}
    for log in glob.glob(glob.escape(native.LOADER_LOG.get("LD_DEBUG_OUTPUT", "")) + ".*[0-9]"):
        with open(log, errors="surrogateescape") as file:
            bindings = _BINDING.findall(file.read())
        for consumer, provider, symbol in bindings:
            if symbol in symbols and (_real(consumer), symbol, _real(provider)) in captures:
                raise WrongValueError(f"{os.path.basename(consumer)} took {symbol} from {provider}")


def _real(path: str) -> str:
    return os.path.realpath(native.user_path(path))
