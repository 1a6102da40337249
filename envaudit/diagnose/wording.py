"""How a failure is put into words."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence

from ..audit.cause.candidates import Candidate
from ..canary.stack.crash import headline
from ..canary.stack.signals import signal_name
from ..canary.stack.unwind import MOST_FRAMES
from ..report.records import Crash, Finding
from ..report.words import listed
from .failure import Failure, last_loader_message
from .instruction import Instruction, instruction_of
from .loads import is_own_mistake

# After sigaction(2) and IEEE 754, section 7.
_TRAPS = "; something in the process turned floating-point traps on"
_MEANINGS = {
    "FPE_INTDIV": "an integer division by zero, or of the lowest integer by -1",
    "FPE_INTOVF": "an integer overflow",
    "FPE_FLTDIV": "a floating-point division by zero (FE_DIVBYZERO)" + _TRAPS,
    "FPE_FLTOVF": "a floating-point overflow (FE_OVERFLOW)" + _TRAPS,
    "FPE_FLTUND": "a floating-point underflow or denormal operand (FE_UNDERFLOW)" + _TRAPS,
    "FPE_FLTRES": "an inexact floating-point result (FE_INEXACT)" + _TRAPS,
    "FPE_FLTINV": "an invalid floating-point operation such as 0/0 or sqrt(-1) (FE_INVALID)" + _TRAPS,
    "SEGV_MAPERR": "an access to memory that is not mapped",
    "SEGV_ACCERR": "an access that the memory's permissions forbid",
    "BUS_ADRALN": "a misaligned access",
    "BUS_ADRERR": "an access beyond the end of a mapped file, which may have been cut short or overwritten",
    "ILL_ILLOPC": "an instruction that this processor lacks, or a deliberate trap",
    "ILL_ILLOPN": "an instruction that this processor lacks, or a deliberate trap",
    "SI_USER": "no fault: a process sent the signal",
}
# No page is mapped below vm.mmap_min_addr.
_NEAR_NULL = 1 << 16
_FUNCTIONS_IN_A_CYCLE = 4


def meaning(crash: Crash) -> str:
    if crash.signal == "SIGABRT" and crash.code_name == "SI_TKILL":
        return "the process called abort(), as after a failed assertion or an uncaught exception"
    if crash.signal == "SIGSEGV" and crash.code_name == "SI_KERNEL":
        return "a general protection fault: a corrupt pointer, or a misaligned vector access"
    text = _MEANINGS.get(crash.code_name or "", "")
    if instruction := instruction_of(crash):
        text = _refusal(instruction)
    if crash.signal == "SIGSEGV" and crash.address:
        places = {(frame.library, frame.symbol, frame.offset) for frame in crash.frames[2:]}
        if int(crash.address, 16) < _NEAR_NULL:
            text = "a null pointer was followed"
        elif len(crash.frames) == MOST_FRAMES and len(places) <= _FUNCTIONS_IN_A_CYCLE:
            text = "probably a stack overflow, from recursion without end"
    codes = filter(None, [crash.code_name, f"address {crash.address}" if crash.address else ""])
    return f"{text} [{', '.join(codes)}]" if text else ", ".join(codes)


def _refusal(instruction: Instruction) -> str:
    name = instruction.mnemonic
    if instruction.is_trap:
        return f"a deliberate trap ({name}), as after a failed check or in code that should never be reached"
    if instruction.lacking:
        return f"the instruction {name} needs {listed(instruction.lacking)}, which this processor lacks"
    if instruction.needs:
        sets = listed(instruction.needs)
        return (
            f"the instruction {name} of {sets}, which this processor has; the process may not have enabled it"
        )
    return f"the instruction {name}, which programs may not use, so the process may have jumped into data"


def ending(failure: Failure) -> str:
    """Words that follow "The command"."""
    what = f"crashed with {headline(failure.crash)}" if failure.crash else "failed with a loader error"
    if failure.went_on and failure.load and not failure.status:
        return f"succeeded, but could not load {failure.load.file_name}"
    if failure.inferred and failure.load and not failure.crash:
        what = f"could not load {failure.load.file_name} and failed"
    if failure.is_native and not failure.of_child:
        return what
    wait_status = failure.death["status"] if failure.death and not failure.of_child else 0
    if os.WIFSIGNALED(wait_status):
        number = os.WTERMSIG(wait_status)
        hint = ", as when memory runs out or a batch system ends a job" if number == signal.SIGKILL else ""
        return f"was ended by {signal_name(number)}{hint}"
    own = f"exited with status {failure.status}" if failure.status else "succeeded"
    if failure.of_child and failure.is_native:
        return f"{own}, {'after' if failure.status else 'but'} {_name(failure)} {what}"
    return own


def conclusion(
    failure: Failure,
    findings: Sequence[Finding],
    suspects: Sequence[Candidate],
    *,
    certain: bool,
    bisected: bool,
) -> str:
    """The cause in a sentence, or else what is known, and which settings could be to blame."""
    if findings and failure.is_unrelated:
        return "It had lost a GPU driver, but the error that it gave does not point to that."
    if findings:
        sure = certain and findings[0].verdict != "suspected"
        return f"{'' if sure else 'Probably: '}{findings[0].title} ({findings[0].id})."
    names = [
        f"{each.name}, which supplies {listed(map(os.path.basename, each.files), 3)}"
        if each.files
        else each.name
        for each in suspects
    ]
    hint = f" The cause could be {' or '.join(names[:3])}." if names else ""
    if failure.in_own_code and not bisected:
        hint += " `--bisect --vary NAME` tries a variable of your own."
    return f"{_unexplained(failure)}{hint}".strip()


def _unexplained(failure: Failure) -> str:
    # The kernel puts the handler back to its default when a thread that blocks SIGTRAP meets a breakpoint.
    if failure.crash and failure.crash.signal == "SIGTRAP" and failure.loads:
        return "If it handles SIGTRAP, envaudit's breakpoints may be the cause; try the command by itself."
    if failure.in_own_code:
        return f"The crash is in the code of {_name(failure)} itself, and no conflict is tied to it."
    if failure.crash:
        return "No conflict among its libraries is tied to this crash."
    if failure.loader_error:
        return f"The loader's reason is all that is known: {failure.loader_error}."
    if message := last_loader_message(failure.printed):
        return f"There was no native crash, and it went on after this message of the loader: {message}"
    absent = [load for load in failure.loads[-1:] if load.error and not load.refused]
    if absent and failure.status and not is_own_mistake(failure.printed):
        return f"The last library that it looked for, {absent[0].open.name}, was not found."
    return "There was no native crash, and no failed load that mattered." if failure.death else ""


def _name(failure: Failure) -> str:
    return os.path.basename(failure.program or "the program")
