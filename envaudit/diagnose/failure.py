"""Which process of a command failed, and how."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..audit import registry
from ..canary.spec import telling_frame
from ..canary.stack.crash import crash_of
from ..canary.stack.signals import signal_name
from ..canary.supervisor.messages import Death, Result
from ..canary.supervisor.tracer import FAULTS, crashed
from ..host.process import code_files
from ..host.root import Root
from ..report.records import Crash
from . import loads
from .follow import shell_status
from .loads import TRACEBACK, Load
from .tracing import Trace

# The wording of glibc's elf/dl-load.c, dl-lookup.c, dl-version.c and dl-reloc.c.
LOADER_ERROR = re.compile(
    r"error while loading shared libraries: |(?:symbol lookup|relocation) error: "
    r"|: version `[^']+' not found|: undefined symbol: |: CPU ISA level is lower"
    r"|: cannot (?:open shared object file|allocate memory in static TLS|enable executable stack)"
    r"|: (?:wrong ELF class|invalid ELF header|file too short|failed to map segment)"
)
# Python, the JVM, Node.js and Perl go on printing after the exception that ends them.
_EXCEPTION = re.compile(
    r"[\w.]*Error: |Exception in thread |Caused by: |Original error was: |ERROR: |Can't load '"
)
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
# A program that logs its reason may still say goodbye.
_GRAVE = re.compile(r"(?!.*\bwarn).*\b(error|fatal|critical)\b", re.IGNORECASE)
_PARTING_LINES = 2
_IGNORED = "ERROR: ld.so: object"
_LONGEST_LINE = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Failure:
    """A crash, a loader error, or else just the end of the command's first process."""

    status: int
    """Of the whole command, as a shell gives it."""
    death: Death | None = None
    """None where the process could not be traced."""
    crash: Crash | None = None
    loader_error: str = ""
    of_child: bool = False
    load: Load | None = None
    """The `dlopen` whose failure mattered. `loader_error` is then its message, unless the process went on."""
    inferred: bool = False
    """The process did not say that it was this load which brought it down."""

    @property
    def is_native(self) -> bool:
        return bool(self.crash or self.loader_error)

    @property
    def succeeded(self) -> bool:
        return not self.status and not self.is_native

    @property
    def program(self) -> str | None:
        return os.fsdecode(self.death["executable"]).removesuffix(" (deleted)") if self.death else None

    @property
    def in_own_code(self) -> bool:
        frame = telling_frame(self.crash) if self.crash else None
        return bool(frame and frame.library == self.program)

    @property
    def went_on(self) -> bool:
        """Whether it lost a GPU driver, and then ended well or failed for a reason that seems its own."""
        return self.load is not None and not self.is_native

    @property
    def is_unrelated(self) -> bool:
        """Whether it lost a GPU driver, and nothing shows that this is why it failed."""
        return self.went_on and bool(self.status)

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return loads.loads_of(self.death) if self.death else ()

    @property
    def printed(self) -> str:
        return _text(self.death) if self.death else ""

    @property
    def traces(self) -> str:
        """A text with the paths that its end points to: its output, its frames and the refused library."""
        frames = (frame.library or "" for frame in (self.crash.frames if self.crash else ()))
        return "\n".join([self.printed, self.load.open.name if self.load else "", *frames])

    @cached_property
    def libraries(self) -> tuple[str, ...]:
        """What it had loaded when it ended, in the order of loading."""
        if not self.death:
            return ()
        mapped = [path.removesuffix(" (deleted)") for path in code_files(os.fsdecode(self.death["maps"]))]
        order = {os.fsdecode(path): number for number, path in enumerate(self.death["loaded"])}
        return tuple(sorted((p for p in mapped if p != self.program), key=lambda path: order.get(path, -1)))

    @property
    def unloaded(self) -> tuple[str, ...]:
        """What it had loaded earlier, which includes what a failed `dlopen` took back."""
        loaded = map(os.fsdecode, self.death["loaded"] if self.death else ())
        return tuple(path for path in loaded if path not in self.libraries)

    @property
    def library_names(self) -> list[str]:
        return [os.path.basename(path) for path in (*self.libraries, *self.unloaded)]

    @property
    def uses_a_stack(self) -> bool:
        return any(fnmatch.filter(self.library_names, pattern) for pattern in stack_libraries())

    @property
    def manner(self) -> tuple[object, ...]:
        """What two runs that fail alike have in common, from the coarsest mark to the finest."""
        program = os.path.basename(self.program or "")
        if self.crash:
            frame = telling_frame(self.crash)
            place = (os.path.basename(frame.library or ""), frame.symbol) if frame else ()
            return (self.crash.signal, program), *place
        if self.loader_error:
            return (self.status, program, *LOADER_ERROR.findall(self.loader_error)[-1:]), self.loader_error
        return (self.status, program), re.sub(r"\d+", "", self.printed.strip().rpartition("\n")[2])


def failure_of(trace: Trace | Result, root: Root) -> Failure:
    """The failure of a command, from the trace of its run or the result of a rerun.

    A script only reports what happened to its child, so a child that failed natively comes first.
    """
    pid, wait_status, deaths = trace["pid"], trace["status"], trace["deaths"]
    status = shell_status(wait_status)

    def read(death: Death) -> Failure:
        crash = crash_of(death, root) if death["status"] else None
        crash = crash if crash and crash.signal in map(signal_name, FAULTS) else None
        error = loader_error_in(_text(death)) if _gave_up(death["status"]) else ""
        return _with_load(Failure(status, death, crash, error, death["pid"] != pid))

    own = next((read(death) for death in deaths if death["pid"] == pid), None)
    if not own:
        return Failure(
            status, crash=Crash(signal_name(os.WTERMSIG(wait_status))) if crashed(wait_status) else None
        )
    children = [death for death in deaths if death["pid"] != pid]
    alike = [death for death in reversed(children) if shell_status(death["status"]) == status]
    # `timeout` and others die of the signal that their child died of, by sending it to themselves.
    echo = own.crash and (own.crash.si_code or 0) <= 0 and alike
    if own.is_native and not echo:
        return _passed_up(own, children) or own
    # Of several crashes, as among the ranks of a parallel job, the first tends to bring on the others.
    in_order = (*alike, *sorted(children, key=lambda death: not crashed(death["status"])))
    return _most_telling(own, list(map(read, in_order)), _passed_on(own, children, alike), alike)


def _passed_on(own: Failure, children: Sequence[Death], alike: Sequence[Death]) -> list[Death]:
    """The children whose status the command ended with, or else the one after which a script gave up.

    `alike` are those with the command's status, the outermost first.
    """
    if not own.status:
        return []
    chain = list(itertools.takewhile(lambda death: not loads.is_own_mistake(_text(death)), alike))
    if chain or TRACEBACK in own.printed:
        return chain
    return [death for death in children if death["status"]][-1:]


def _most_telling(
    own: Failure, children: Sequence[Failure], passed_on: Sequence[Death], alike: Sequence[Death]
) -> Failure:
    """The failure to diagnose, where the first process did not itself fail natively."""
    for child in children:
        if child.is_native and (not child.inferred or child.death in passed_on):
            return child
    if not own.status:
        return next((each for each in (own, *children) if each.went_on), own)
    behind = [child for child in children if child.death in passed_on]
    for failure in (own, *behind):
        if failure.uses_a_stack:
            return failure
    return next((child for child in reversed(behind) if child.death in alike), own)


def _passed_up(parent: Failure, children: Sequence[Death]) -> Failure | None:
    """The child whose loader error the parent only repeats, as that of a pool of workers does."""
    if parent.crash or parent.load:
        return None
    for death in children:
        if load := loads.quoted(loads.loads_of(death), parent.loader_error):
            return Failure(parent.status, death, None, load.error, of_child=True, load=load)
    return None


def stack_libraries() -> list[str]:
    """Shell patterns for the libraries of the GPU stacks that the probes can try."""
    return [pattern for probe in registry.working() if probe.components for pattern in probe.libraries]


def _with_load(failure: Failure) -> Failure:
    """The failure with the load that mattered, if one did."""
    assert failure.death
    calls, wait_status = failure.loads, failure.death["status"]
    if failure.loader_error:
        load = loads.quoted(calls, failure.loader_error)
        if load and load.error not in failure.loader_error:
            return replace(failure, load=load, loader_error=load.error)
        return replace(failure, load=load)
    if not loads.lost(calls):
        return failure
    drivers = loads.lost_drivers(calls, stack_libraries())
    suspect = _gave_up(wait_status) or _called_null(failure.crash)
    if suspect and (load := loads.behind(calls, failure.printed, drivers)):
        return replace(failure, load=load, loader_error=load.error, inferred=True)
    return replace(failure, load=next(iter(drivers), None)) if os.WIFEXITED(wait_status) else failure


def _called_null(crash: Crash | None) -> bool:
    """That is how a program ends which has not checked what `dlopen` and `dlsym` gave it."""
    if not (crash and crash.signal == "SIGSEGV" and crash.address and crash.frames):
        return False
    return int(crash.address, 16) == 0 and not crash.frames[0].library


def _gave_up(wait_status: int) -> bool:
    """A process ends itself for a loader error by `exit` or `abort`. Any other signal met it at work."""
    return os.WTERMSIG(wait_status) == signal.SIGABRT if os.WIFSIGNALED(wait_status) else bool(wait_status)


def _text(death: Death) -> str:
    return _COLOUR.sub("", os.fsdecode(death["printed"]))


def loader_error_in(text: str) -> str:
    """The loader's message if the output ends with it, else "". Many programs warn of a library and go on."""
    lines, later = _lines(text)[::-1], ""
    for distance, line in enumerate(lines):
        # The last traceback has a cause of its own, unless Python says that it follows from this one.
        if later == TRACEBACK and not line.startswith(_CHAINED):
            break
        if (found := LOADER_ERROR.search(line)) and not line.startswith(_IGNORED):
            logged = distance <= _PARTING_LINES and _GRAVE.match(line[: found.end()])
            if not distance or logged or _EXCEPTION.match(line):
                return line
        later = line
    return ""


def last_loader_message(text: str) -> str:
    """The last line with a message of the loader, whether or not the process went on after it."""
    return next(filter(LOADER_ERROR.search, reversed(_lines(text))), "")


def without_loader_messages(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if not LOADER_ERROR.search(line))


def _lines(text: str) -> list[str]:
    """The lines that are not indented. An indented one only continues the line before it."""
    return [line[:_LONGEST_LINE].rstrip() for line in text.splitlines() if line[:1].strip()]
