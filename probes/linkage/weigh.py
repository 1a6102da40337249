"""How much a symptom matters. Much of a healthy machine fails to load when it is taken out of its context."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from envaudit.audit.cause.copies import Copies
from envaudit.audit.names import is_bundled
from envaudit.audit.target import Target
from envaudit.host.devices import gpus
from envaudit.linker import Linker
from envaudit.report.records import Severity

from .causes import Symptom
from .context import Context
from .extras import Extras
from .optional import how_imported, opening_is_guarded, top_package
from .stacks import driver_vendor
from .survey import Survey

# With this many modules that load, a package is of use without one that it never imports by itself.
_USABLE_PACKAGE = 3
_ABSENT = ("missing-library", "stale-cache")


@dataclass(frozen=True, slots=True)
class Unknown:
    """The file depends on a context that is not known, so nothing can be said."""

    reason: str
    """Completes "3 files ...", and fits one file as well."""


Weight = Severity | Unknown | None
"""None is no fault at all."""

_NO_HOST = Unknown("with symbols that an unknown host program has to supply")
_HOST_LOADS = Unknown("with dependencies that their own application has to load first")
_WRAPPED = Unknown("started by a script that sets the library path")
_VARIANT = Unknown("that their package need not open, since another of its libraries works")
_OTHER_SYSTEM = Unknown("built for another C library or operating system")


class Scales:
    """Weighs the symptoms of one target, once all its files have been predicted."""

    def __init__(self, linker: Linker, target: Target, copies: Copies, survey: Survey) -> None:
        self._linker, self._target, self._needed, self._survey = linker, target, survey.needed, survey
        self._context = Context(linker, copies)
        self._extras = Extras(linker, self._context, copies, survey)

    def weigh(self, symptom: Symptom) -> Weight:
        case = symptom.case
        if self._target.kind == "folder":
            if root := self._context.inner_root(case.name):
                return Unknown(f"of another root file system (try --root {root})")
            if self._context.is_foreign(case.name):
                return _OTHER_SYSTEM
        if self._lacks_only_the_driver(symptom):
            return None if case.kind in ("later", "stack") else "info"
        if self._target.kind == "folder" and self._is_everything and self._extras.explain(symptom):
            return "info"
        if case.starts:
            return self._at_start(symptom)
        if case.kind == "library":
            return self._library(symptom)
        if case.kind == "module":
            return self._by_hand(symptom) if case.by_hand else self._module(symptom)
        if case.kind == "plugin":
            return "error" if symptom.certain else "warning"
        return self._stack(symptom)

    def _at_start(self, symptom: Symptom) -> Weight:
        case, failure = symptom.case, symptom.failures[0]
        if symptom.rule == "ignored-preload":
            return "warning"
        followed = case.scenario.env != case.target.scenario.env
        if case.kind == "program" and not followed and self._context.is_wrapped(case.name, symptom):
            return _WRAPPED
        if symptom.deferred and not symptom.certain and not symptom.loaded:
            # A library may call into programs other than this one, on paths that this one never takes.
            return "error" if failure.requester is symptom.process.program else "warning"
        return "error"

    def _module(self, symptom: Symptom) -> Weight:
        if symptom.deferred and not symptom.certain:
            return None
        root, module, good = self._linker.root, symptom.case.name, symptom.good
        imported = how_imported(root, module)
        extra = (
            imported == "on demand" and self._working_modules[top_package(root, module)] >= _USABLE_PACKAGE
        )
        if (imported != "guarded" and not extra) or (is_bundled(symptom.name) and not good):
            return "error"
        if not symptom.certain and not symptom.loaded:
            return _NO_HOST
        if symptom.rule == "missing-library" and good and "-packages/" in good.path:
            return _HOST_LOADS
        if symptom.rule in ("isa-level", "missing-library") and not good:
            return "info"
        return "error" if extra else "warning"

    def _by_hand(self, symptom: Symptom) -> Weight:
        """Where another of the package's libraries works, they are variants, and its code picks one."""
        root, path = self._linker.root, symptom.case.name
        if not symptom.certain and not symptom.loaded:
            return _NO_HOST
        if self._working_modules[top_package(root, path)] and symptom.rule != "damaged-library":
            return _VARIANT
        return "warning" if opening_is_guarded(root, path) else "error"

    def _stack(self, symptom: Symptom) -> Weight:
        case, failure = symptom.case, symptom.failures[0]
        if symptom.rule in _ABSENT and failure.name == case.name:
            # A stale manifest is for its loader's probe to explain, and most later opens are optional.
            if symptom.rule == "stale-cache" or (case.edge and case.edge.required):
                return "info" if self._target.kind == "folder" else "warning"
            return None
        if symptom.deferred and not symptom.certain and not symptom.loaded:
            return None
        # Loaders drop a vendor in silence, and an environment need not use the machine's stacks at all.
        fatal = case.edge.required if case.edge else self._target.kind == "host"
        return "error" if fatal and self._target.kind != "folder" else "warning"

    def _library(self, symptom: Symptom) -> Weight:
        path, rule, named = symptom.case.name, symptom.rule, self._target.kind == "library"
        if not symptom.certain and not symptom.loaded:
            return None if path in self._needed else _NO_HOST
        public = self._context.is_public(path)
        if path in self._needed and not (public and symptom.certain):
            return None
        if not symptom.certain:
            return "warning" if public or not self._is_everything else _NO_HOST
        if self._target.kind == "host":
            return "warning"
        if rule in ("execstack", "static-tls") or "dlopen()ed" in symptom.failures[0].message:
            return self._refused_by_dlopen(symptom, public)
        if named:
            return "error"
        if rule == "isa-level" and not public:
            # Builds for several processors lie side by side, and the program or the loader picks one.
            return None if "/glibc-hwcaps/" in path else "info"
        if public:
            return "error"
        return self._private_library(symptom)

    def _refused_by_dlopen(self, symptom: Symptom, public: bool) -> Weight:
        """These refusals spare a library that is linked or preloaded, as any public one may be."""
        if self._target.kind == "library":
            return "info" if public else "error"
        if ".cpython-" in symptom.case.label:
            return "error"
        return "warning" if symptom.rule == "execstack" and not public else None

    def _private_library(self, symptom: Symptom) -> Weight:
        path = symptom.case.name
        if symptom.rule == "damaged-library":
            return "warning" if symptom.path == path and self._is_everything else "error"
        if self._context.application_has(path, symptom):
            return _HOST_LOADS
        # Packages leave the dependencies of optional plugins to those who want them.
        return "info" if symptom.rule == "missing-library" and self._is_everything else "error"

    def _lacks_only_the_driver(self, symptom: Symptom) -> bool:
        """Software for a GPU may be installed where there is none. A named file still has to load."""
        if symptom.rule != "missing-library" or symptom.case.name == self._target.name:
            return False
        if self._target.kind == "program" and symptom.case.starts:
            return False
        vendor = driver_vendor(symptom.name)
        return vendor is not None and vendor not in self._gpu_vendors

    @property
    def _is_everything(self) -> bool:
        return self._context.is_shared(os.path.normpath(self._target.name or "/"))

    @cached_property
    def _gpu_vendors(self) -> set[str]:
        return {gpu.vendor for gpu in gpus(self._linker.root)}

    @cached_property
    def _working_modules(self) -> Counter[str]:
        modules = (case.name for case in self._survey.working if case.kind == "module")
        return Counter(top_package(self._linker.root, module) for module in modules)
