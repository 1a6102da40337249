"""From what a supervisor saw, and what the loader logged, to the canary's outcome."""

from __future__ import annotations

import itertools
import json
import os
import re
import signal
import stat
import string
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, get_args

from ..elf import ElfError, ElfFile
from ..files import identity
from ..host.root import Root
from ..kernels.reply import CHANNEL_LOST
from ..report.records import Crash, Frame, GapKind
from .spec import AT_EXIT, Outcome, SeenBinding, telling_frame
from .stack.crash import crash_of, headline, last_frames, whereabouts
from .stack.signals import signal_name
from .stack.unwind import AddressSpace
from .supervisor.messages import Death, Result
from .supervisor.tracer import FAULTS, crashed

_OUTPUT_SHOWN = 4000
_LONGEST_DETAIL = 600
_LONGEST_NAME, _MOST_PIECES = 256, 2
# Sought from its suffix backwards: a pattern that begins with a fixed byte is twenty times as fast.
_SUFFIX = re.compile(rb"\.\w{1,16}(?=\0)")
_IN_NAMES = (string.ascii_letters + string.digits + "_./-").encode()
_ANSWERS = ("passed", "wrong-value", "error", "unavailable")
# What an interpreter prints when it cannot run the canary at all.
_UNFIT = ("SyntaxError", "Fatal Python error", "ModuleNotFoundError", "Unknown option", "can't open file")


@dataclass
class Replies:
    started: bool = False
    stages: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    answer: dict[str, Any] | None = None

    def take(self, message: dict[str, Any]) -> None:
        self.started = True
        if "stage" in message:
            self.stages.append(str(message["stage"]))
        elif "fact" in message:
            self.facts[str(message["fact"])] = message.get("value")
        elif "device" in message and isinstance(devices := self.facts.setdefault("devices", []), list):
            devices.append({"name": str(message["device"]), "gpu": bool(message.get("gpu"))})
        elif message.get("outcome") in _ANSWERS:
            self.answer = message


def read_replies(data: bytes) -> Replies:
    """Parse the canary's messages. Other lines are skipped, since a library can write to any descriptor."""
    replies = Replies()
    for line in filter(None, data.split(b"\n")):
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(message, dict):
            replies.take(message)
    return replies


def outcome_of(result: Result, root: Root, limit: float) -> Outcome:
    replies = read_replies(result["replies"])
    output = result["output"].decode(errors="replace")[-_OUTPUT_SHOWN:]
    death = _own_death(result, root)
    outcome = _classify(result, replies, death, root, limit, output)
    stages = replies.stages
    if outcome.failed and replies.answer and replies.answer["outcome"] == "passed":
        stages = [*stages, AT_EXIT]
    return replace(
        outcome,
        detail=" ".join(outcome.detail.splitlines())[:_LONGEST_DETAIL],
        stages=tuple(stages),
        facts=replies.facts,
        mapped=frozenset(AddressSpace(death["maps"], root).code_files if death else ()),
        output=output,
        seconds=result["seconds"],
    )


def clues_to_files(result: Result, outcome: Outcome) -> list[str]:
    """Texts that may name a file which a failed canary could not open.

    They are the driver's answer, the output, and the file names in the library that crashed, since one that
    does not check `fopen` says nothing.
    """
    answer = read_replies(result["replies"]).answer or {}
    clues = [str(answer.get("detail", "")), os.fsdecode(result["output"])]
    if outcome.crash and (frame := telling_frame(outcome.crash)) and frame.library:
        clues.append(_file_names_in(frame.library, identity(frame.library)))
    return clues


@lru_cache(maxsize=8)
def _file_names_in(library: str, _cache_key: object) -> str:
    try:
        pieces = itertools.islice(ElfFile(library).read_only_data(_LONGEST_NAME), _MOST_PIECES)
        texts = [p[max(m.end() - _LONGEST_NAME, 0) : m.end()] for p in pieces for m in _SUFFIX.finditer(p)]
        return os.fsdecode(b"\n".join({text[len(text.rstrip(_IN_NAMES)) :] for text in texts}))
    except (ElfError, OSError):
        return ""


def _own_death(result: Result, root: Root) -> Death | None:
    if root.live:
        return next((death for death in result["deaths"] if death["pid"] == result["pid"]), None)
    # bubblewrap stands between, and its own processes say nothing about the canary.
    inside = [death for death in result["deaths"] if not death["executable"].endswith(b"/bwrap")]
    return inside[-1] if inside and (result["status"] or result["ending"] != "ended") else None


def _classify(
    result: Result, replies: Replies, death: Death | None, root: Root, limit: float, output: str
) -> Outcome:
    if result["ending"] != "ended":
        return _cut_short(result, death, root, limit)
    status = os.waitstatus_to_exitcode(result["status"])
    answer = replies.answer
    if answer and (answer["outcome"] != "passed" or not status):
        return _answered(answer, result, root)
    if status == CHANNEL_LOST:
        return Outcome.blocked("a library closed the descriptor on which the canary replies")
    last_line = output.strip().rpartition("\n")[2]
    if not replies.started and (not root.live or any(sign in output for sign in _UNFIT)):
        return Outcome.blocked(f"Python cannot run the canary here: {last_line or f'status {status}'}")
    if not root.live and status - 128 in (*FAULTS, signal.SIGKILL):
        # That is how bubblewrap passes a signal on.
        status = 128 - status
    if crash := (death and crash_of(death, root)) or (status < 0 and Crash(signal_name(-status))):
        return _crashed(crash)
    caller = _caller_of_exit(last_frames(death, root)) if death else None
    detail = f"exit({status}) {whereabouts(caller) if caller else 'before the work was done'}"
    return Outcome("exit", f"{detail}: {last_line}" if status and last_line else detail, code=status)


def _cut_short(result: Result, death: Death | None, root: Root, limit: float) -> Outcome:
    if result["ending"] == "starved":
        return Outcome.blocked(f"the machine or its disk was too busy: it could work for under {limit:g} s")
    if result["ending"] == "flood":
        return Outcome("timeout", "it printed without end, and was stopped")
    if result["ending"] != "timeout" or not (hang := result["hang"]):
        return Outcome.blocked(result["reason"])
    frames = last_frames(death, root) if death else ()
    frame = telling_frame(Crash("", frames=frames))
    detail = f"hung for {round(hang['seconds'], 1):g} s {whereabouts(frame) if frame else ''}".rstrip()
    if hang["seen"]:
        detail += ", where an earlier canary had hung for longer"
    return Outcome(
        "timeout", f"{detail}, and could not be killed" if result["stuck"] else detail, hung_in=frames
    )


def _answered(answer: dict[str, Any], result: Result, root: Root) -> Outcome:
    if isinstance(number := answer.get("signal"), int):
        deaths = [death for death in result["deaths"] if crashed(death["status"])]
        crash = crash_of(deaths[-1], root) if deaths and os.WTERMSIG(deaths[-1]["status"]) == number else None
        return _crashed(crash or Crash(signal_name(number)))
    if answer["outcome"] == "unavailable":
        gap: GapKind = answer["gap"] if answer.get("gap") in get_args(GapKind) else "blocked"
        return Outcome("unavailable", str(answer.get("detail", "")), gap=gap)
    code = answer.get("code")
    return Outcome(
        answer["outcome"], str(answer.get("detail", "")), code=code if isinstance(code, int) else None
    )


def _crashed(crash: Crash) -> Outcome:
    if crash.signal == "SIGKILL":
        # No fault of a library raises it. The kernel's out-of-memory killer and batch systems do.
        return Outcome.blocked("it was killed from outside (SIGKILL), perhaps for lack of memory")
    return Outcome("signal", headline(crash), crash=crash)


def _caller_of_exit(frames: tuple[Frame, ...]) -> Frame | None:
    if not frames or (frames[0].symbol or "").lower() != "_exit":
        return None
    caller = telling_frame(Crash("", frames=frames))
    return None if caller is frames[0] else caller


# Reading what ld.so wrote under `LD_DEBUG`. Unlike a memory map, it also tells of what was closed again.

_LOG_LIMIT = 256 << 20
_INIT = re.compile(rb"\tcalling init: (.+)")
_BINDING = re.compile(rb"\tbinding file (.+?) \[\d+\] to (.+?) \[\d+\]: \w+ symbol `([^'\n]*)'")


def read_logs(folder: Path) -> bytes:
    """The loader's logs in a folder, joined. Only plain files are read, since the canary can write there."""
    logs = []
    for path in sorted(folder.glob("ld.*"), key=lambda path: (len(path.name), path.name)):
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                if stat.S_ISREG((found := os.fstat(file.fileno())).st_mode):
                    logs.append(file.read(min(found.st_size, _LOG_LIMIT)))
        except OSError:
            continue
    return b"\n".join(logs)


def logged_files(log: bytes, resolve: Callable[[str], str]) -> set[str]:
    return {resolve(os.fsdecode(name)) for name in set(_INIT.findall(log))}


def logged_bindings(log: bytes, resolve: Callable[[str], str]) -> tuple[SeenBinding, ...]:
    @cache
    def path(name: bytes) -> str:
        return resolve(os.fsdecode(name))

    return tuple(
        SeenBinding(path(consumer), os.fsdecode(symbol), path(provider))
        for consumer, provider, symbol in dict.fromkeys(_BINDING.findall(log))
        if not provider.startswith(b"linux-vdso")
    )
