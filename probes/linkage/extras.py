"""Files that vendors ship in case they are of use, and that a healthy machine may be unable to load."""

from __future__ import annotations

import os
import re
from functools import cached_property

from envaudit.audit.cause.copies import Copies
from envaudit.audit.names import family, stem
from envaudit.linker import Linker

from .causes import Symptom
from .context import Context
from .survey import Survey

_INITIALS = 5
# Deeper than a browser in /opt/VENDOR/NAME, or than gcc's cc1.
_DEEP = 4


class Extras:
    def __init__(self, linker: Linker, context: Context, copies: Copies, survey: Survey) -> None:
        self._linker, self._context, self._copies, self._survey = linker, context, copies, survey

    def explain(self, symptom: Symptom) -> bool:
        """Whether the file is one of them, and lacks only what it was an extra for."""
        if symptom.rule != "missing-library":
            return False
        if symptom.failures[0].kind == "missing-interpreter":
            return self._is_helper_for_another_abi(symptom.case.name)
        return self._has_a_variant_that_works(symptom) or self._is_optional_tool(symptom)

    def _is_helper_for_another_abi(self, path: str) -> bool:
        """Debuggers and profilers ship one for each ABI, and start it only where that ABI is installed."""
        elf, loader = self._linker.readable(path), self._linker.loader()
        return bool(elf and loader and elf.machine != loader.machine) and not _is_command(path)

    def _has_a_variant_that_works(self, symptom: Symptom) -> bool:
        """There is a build for each OpenSSL or Python side by side, and one is picked at run time."""
        path, missing = symptom.case.name, symptom.name
        if path in self._survey.needed:
            return False
        beside = self._working.get(_place(path), ())
        variants = (self._linker.readable(other) for other in beside if _are_variants(path, other))
        needed = (name for elf in filter(None, variants) for name in elf.needed)
        return any(family(name) == family(missing) and name != missing for name in needed)

    def _is_optional_tool(self, symptom: Symptom) -> bool:
        """It lies deep in an application, and wants a library of which no release is installed."""
        path = symptom.case.name
        if symptom.case.kind != "program" or symptom.good or _is_command(path):
            return False
        if len(list(self._context.application_folders(path))) < _DEEP:
            return False
        return not self._copies.other_releases(symptom.name, symptom.process, symptom.failures[0].requester)

    @cached_property
    def _working(self) -> dict[tuple[str, str], list[str]]:
        """A broken system has thousands of symptoms, and each must not look at every file."""
        found: dict[tuple[str, str], list[str]] = {}
        for case in self._survey.working:
            found.setdefault(_place(case.name), []).append(case.name)
        return found


def _place(path: str) -> tuple[str, str]:
    folder, name = os.path.split(path)
    return folder, name[:_INITIALS]


def _is_command(path: str) -> bool:
    return os.path.dirname(path).endswith(("/bin", "/sbin"))


def _are_variants(first: str, second: str) -> bool:
    """Their names differ by a number, or by a suffix that ends in one."""
    short, long = sorted((stem(first), stem(second)), key=len)
    numbered = re.sub(r"\d+", "#", short) == re.sub(r"\d+", "#", long) and short != long
    return numbered or re.fullmatch(re.escape(short) + r"[-_][a-z]+[\d.]+", long) is not None
