"""Leaving out of the user's command what a diagnosis does not need. Any argument may be a credential."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from .records import Report
from .texts import parts

MASK = "***"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")
# Of -pVALUE only the first letter is surely a name. A few more, as in -np, are too short for a credential.
_OPTION = re.compile(r"--[A-Za-z][\w.-]*(?:=|$)|--?$|-[A-Za-z]{1,3}$|-[A-Za-z]")
_SCRIPT = re.compile(r"\.\.?/[^\s=]+|[\w./+-]+\.(?:py|ipynb|sh|jl|R|pl|rb|js|lua|so[.\d]*)")
_PYTHON = re.compile(r"python[\d.]*")
_RUNNER = re.compile(rf"{_PYTHON.pattern}|env|julia|Rscript|(?:ba|da|z)?sh|srun|mpirun|mpiexec|torchrun")
_COUNT = re.compile(r"\d{1,3}")


def essentials(report: Report, is_secret_name: Callable[[str], bool]) -> tuple[str, ...]:
    """The command of a run, word for word, with `***` for every value that is not known to be harmless.

    Programs, scripts, the names of options and variables, and small counts stay. So do the values of the
    loader's variables, and of those that the report records anyway.
    """
    if not report.run or not report.run.argv:
        return ()
    recorded = {name for _, part in parts(report) if isinstance(part, Mapping) for name in part}
    program = os.path.basename(report.run.program or "")
    shown: list[str] = []
    program_is_next = True
    for word in report.run.argv:
        previous = shown[-1] if shown else ""
        base = os.path.basename(word)
        if previous.startswith("-") and is_secret_name(previous) and not word.startswith("--"):
            shown.append(MASK)
        elif variable := _ASSIGNMENT.match(word):
            needed = variable[1].startswith("LD_") or variable[1] in recorded
            shown.append(word if needed else variable[0] + MASK)
        elif option := _OPTION.match(word):
            shown.append(word if option[0] == word else option[0] + MASK)
        else:
            is_program = program_is_next or (program and base == program) or _RUNNER.fullmatch(base)
            is_module = previous == "-m" and _PYTHON.fullmatch(os.path.basename("".join(shown[-2:-1])))
            harmless = is_program or is_module or _SCRIPT.fullmatch(word) or _COUNT.fullmatch(word)
            shown.append(word if harmless else MASK)
            program_is_next = base == "env"
        # After an option of env, such as -S or -u, the next word may be anything.
        program_is_next = program_is_next and not word.startswith("-")
    return tuple(shown)
