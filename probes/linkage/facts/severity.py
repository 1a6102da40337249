"""How much a symptom matters. Much of a healthy machine fails to load when it is taken out of its context."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property

from envaudit import Scenario, Target
from envaudit.toolkit import Copies, Severity, dataclass, driver_vendor, family, gpus, is_bundled, stem

from .cases import Case
from .faults import Symptom
from .imports import how_imported, opening_is_guarded, top_package

# The folders that many applications share (the Filesystem Hierarchy Standard, and Debian's multiarch).
_SHARED = re.compile(
    r"/opt|(/usr(/local)?)?(/(s?bin|games|share|libexec|lib(32|64|x32)?(/\w+-linux-\w+)?))?/?"
)
_C_LIBRARY = re.compile(r"libc\.so(\.\d+)?|libc\.musl-.*")
_DISTRIBUTIONS = re.compile(r"/usr/(?!local/)|/lib")
_ENTRY_POINTS = r"(R_init|Init|boot|luaopen)_(\w*_)?%s|napi_register_module_v1"
_SCRIPT_LIMIT = 1 << 16
# A launcher lies beside its program, or at the top of the application or in its bin folder.
_LAUNCHER_DEPTH = 3
# Deeper than a browser in /opt/VENDOR/NAME, or than gcc's cc1.
_TOOL_DEPTH = 4
# With this many modules that load, a package is of use without one that it never imports by itself.
_USABLE_PACKAGE = 3
_SHARED_INITIALS = 5


@dataclass(frozen=True, slots=True)
class Unknown:
    """The file depends on a context that is not known, so nothing can be said."""

    reason: str
    """Completes "3 files ...", and fits one file as well."""


Grade = Severity | Unknown | None
"""None is no fault at all."""

_NO_HOST = Unknown("with symbols that an unknown host program has to supply")
_HOST_LOADS = Unknown("with dependencies that their own application has to load first")
_WRAPPED = Unknown("started by a script that sets the library path")
_VARIANT = Unknown("that their package need not open, since another of its libraries works")
_OTHER_SYSTEM = Unknown("built for another C library or operating system")


class Context:
    """How a target's files are meant to be loaded. `add` all its cases before asking for a `severity`."""

    def __init__(self, target: Target, copies: Copies) -> None:
        self._linker, self._root = copies.linker, copies.linker.root
        self._target, self._copies = target, copies
        self._whole_system = _SHARED.fullmatch(os.path.normpath(target.name or "/")) is not None
        self._has_loader = cache(self._holds_a_loader)
        self._launchers = cache(self._read_launchers)
        # The files that some other file of a folder loads, and that are judged there.
        self._needed: set[str] = set()
        # The libraries that a program starts with.
        self._linked: set[str] = set()
        self._working_by_initials: dict[tuple[str, str], list[str]] = {}
        self._working_modules: list[str] = []
        # By program and opener, the drivers that load.
        self._drivers: dict[tuple[str | None, str | None], set[str]] = {}

    def add(self, case: Case) -> None:
        if not case.failures:
            self._working_by_initials.setdefault(_initials(case.name), []).append(case.name)
            if case.kind == "module":
                self._working_modules.append(case.name)
        if case.edge and case.edge.driver and all(failure.deferred for failure in case.failures):
            key = case.scenario.executable, case.edge.open.by
            self._drivers.setdefault(key, set()).update(obj.path for obj in case.objects[:1])
        if self._target.kind == "folder":
            objects = case.objects
            self._linked.update(obj.path for obj in objects if case.starts)
            # Libraries that need each other must not excuse each other.
            if case.starts or not any(objects[0] in obj.needs.values() for obj in objects[1:]):
                self._needed.update(obj.path for obj in objects[1:])

    def severity(self, symptom: Symptom) -> Grade:
        case = symptom.case
        if self._target.kind == "folder":
            if inner := next(filter(self._has_loader, _application_folders(case.name)), None):
                return Unknown(f"of another root file system (try --root {inner.removesuffix('/usr')})")
            if self._is_for_another_system(case.name):
                return _OTHER_SYSTEM
        if self._lacks_only_the_driver(symptom):
            return None if case.kind in ("later", "stack") else "info"
        if case.scenario == self._target.refused:
            return "error"
        if self._target.kind == "folder" and self._whole_system and self._is_optional_extra(symptom):
            return "info"
        if case.starts:
            return self._of_program(symptom)
        if case.kind == "library":
            return self._of_library(symptom)
        if case.kind == "module":
            return self._of_ctypes_library(symptom) if case.by_hand else self._of_module(symptom)
        if case.kind == "plugin":
            return "error" if symptom.certain or symptom.loaded else "warning"
        return self._of_stack(symptom)

    def _of_program(self, symptom: Symptom) -> Grade:
        case = symptom.case
        if symptom.rule == "ignored-preload":
            return "warning"
        followed = case.scenario.env != case.target.scenario.env
        if case.kind == "program" and not followed and self._has_launcher(symptom):
            return _WRAPPED
        if symptom.deferred and not symptom.certain and not symptom.loaded:
            # A library may call into programs other than this one, on paths that this one never takes.
            return "error" if symptom.requester is case.process.program else "warning"
        return "error"

    def _of_module(self, symptom: Symptom) -> Grade:
        if symptom.deferred and not symptom.certain:
            return None
        module, good = symptom.case.name, symptom.good
        imported = how_imported(self._root, module)
        extra = imported == "on demand" and self._working_in_package(module) >= _USABLE_PACKAGE
        if (imported != "guarded" and not extra) or (is_bundled(symptom.name) and not good):
            return "error"
        if not symptom.certain and not symptom.loaded:
            return _NO_HOST
        if symptom.rule == "missing-library" and good and "-packages/" in good.path:
            return _HOST_LOADS
        if symptom.rule in ("isa-level", "missing-library") and not good:
            return "info"
        return "error" if extra else "warning"

    def _of_ctypes_library(self, symptom: Symptom) -> Grade:
        if not symptom.certain and not symptom.loaded:
            return _NO_HOST
        if self._working_in_package(symptom.case.name) and symptom.rule != "damaged-library":
            return _VARIANT
        return "warning" if opening_is_guarded(self._root, symptom.case.name) else "error"

    def _of_stack(self, symptom: Symptom) -> Grade:
        case = symptom.case
        if symptom.rule in ("missing-library", "stale-cache") and symptom.failures[0].name == case.name:
            # A stale manifest is for its loader's probe to explain, and most later opens are optional.
            if symptom.rule == "missing-library" and symptom.good and "-packages/" in symptom.good.path:
                return _HOST_LOADS if case.edge and case.edge.required else None
            if symptom.rule == "stale-cache" or (case.edge and case.edge.required):
                return "info" if self._target.kind == "folder" else "warning"
            return None
        if symptom.deferred and not symptom.certain and not symptom.loaded:
            return None
        if case.edge and case.edge.optional:
            return "info"
        if not symptom.deferred and self._loses_only_driver(case):
            return "error"
        in_wheels = symptom.good and all("-packages/" in path for path in (symptom.good.path, case.name))
        if symptom.rule == "missing-library" and in_wheels:
            return _HOST_LOADS
        # Loaders drop a vendor in silence, and an environment need not use the machine's stacks at all.
        fatal = case.edge.required if case.edge else self._target.kind == "host"
        has_program = self._target.kind != "folder" or not self._whole_system
        return "error" if fatal and has_program else "warning"

    def _loses_only_driver(self, case: Case) -> bool:
        """Whether it is a driver of a loader that a program links, and that loader has no other."""
        of_program = self._target.kind == "program" or (
            self._target.kind == "folder" and (case.scenario.executable or not self._whole_system)
        )
        if not (of_program and case.edge and case.edge.driver):
            return False
        program, opener = case.scenario.executable, case.edge.open.by
        # The opener may be a driver itself, as Mesa is one of GLX's, and then the others of its loader count.
        beside = [paths for (user, _), paths in self._drivers.items() if user == program and opener in paths]
        return not self._drivers.get((program, opener)) and all(len(paths) == 1 for paths in beside)

    def _of_library(self, symptom: Symptom) -> Grade:
        path, rule, named = symptom.case.name, symptom.rule, self._target.kind == "library"
        if not symptom.certain and not symptom.loaded:
            return None if path in self._needed else _NO_HOST
        public = self._is_public(path)
        if path in self._needed and not (public and symptom.certain):
            return None
        if not symptom.certain:
            return "warning" if public or not self._whole_system else _NO_HOST
        if self._target.kind == "host":
            return "warning"
        # These refusals spare a library that is linked or preloaded, as any public one may be.
        if rule in ("execstack", "static-tls") or self._forbids_dlopen(symptom):
            if named:
                return "info" if public else "error"
            if ".cpython-" in os.path.basename(path):
                return "error"
            # The plugin's host is likely to be the program that has the refused library already.
            return "warning" if rule == "execstack" and not (public or symptom.path in self._linked) else None
        if rule == "isa-level" and not (named or public):
            # Builds for several processors lie side by side, and the program or the loader picks one.
            return None if "/glibc-hwcaps/" in path else "info"
        if named or public:
            return "error"
        if rule == "damaged-library":
            return "warning" if symptom.path == path and self._whole_system else "error"
        return self._of_private_library(symptom)

    def _of_private_library(self, symptom: Symptom) -> Grade:
        if self._application_has_it(symptom):
            return _HOST_LOADS
        if symptom.rule != "missing-library" or not self._whole_system:
            return "error"
        # Packages leave the dependencies of optional plugins to those who want them.
        return "warning" if self._is_users_module(symptom) else "info"

    def _is_users_module(self, symptom: Symptom) -> bool:
        """Whether the user built it for R, Ruby, Perl, Lua or Node.js, against a library that has gone."""
        path, elf = symptom.case.name, self._linker.readable(symptom.case.name)
        if not elf or _DISTRIBUTIONS.match(path) or ".so." not in symptom.name:
            return False
        entry = re.compile(_ENTRY_POINTS % re.escape(os.path.basename(path).partition(".")[0]))
        return not self._copies.scanned(symptom.name) and any(map(entry.fullmatch, elf.exports))

    def _forbids_dlopen(self, symptom: Symptom) -> bool:
        elf = self._linker.readable(symptom.path) if symptom.path else None
        return symptom.rule == "damaged-library" and elf is not None and "noopen" in elf.flags

    def _lacks_only_the_driver(self, symptom: Symptom) -> bool:
        """Software for a GPU may be installed where there is none. A named file still has to load."""
        if symptom.rule != "missing-library" or symptom.case.name == self._target.name:
            return False
        if self._target.kind == "program" and symptom.case.starts:
            return False
        vendor = driver_vendor(symptom.name)
        return vendor is not None and vendor not in self._gpu_vendors

    def _is_optional_extra(self, symptom: Symptom) -> bool:
        """Whether a vendor ships the file in case it is of use, and it lacks only what it is an extra for."""
        case, path = symptom.case, symptom.case.name
        if symptom.rule != "missing-library":
            return False
        is_command = os.path.dirname(path).endswith(("/bin", "/sbin"))
        if symptom.failures[0].kind == "missing-interpreter":
            # Debuggers and profilers ship a helper for each ABI, and start it only where that is installed.
            elf, loader = self._linker.readable(path), self._linker.loader()
            return bool(elf and loader and elf.machine != loader.machine) and not is_command
        if path not in self._needed and self._has_working_variant(path, symptom.name):
            return True
        # A tool deep in an application may want a library of which no release is installed.
        is_tool = case.kind == "program" and not is_command
        if not is_tool or symptom.good or len(list(_application_folders(path))) < _TOOL_DEPTH:
            return False
        return not self._copies.other_releases(symptom.name, case.process, symptom.requester)

    def _has_working_variant(self, path: str, missing: str) -> bool:
        """Whether a build beside it works with another release of the missing library, such as OpenSSL."""
        beside = self._working_by_initials.get(_initials(path), ())
        variants = (self._linker.readable(other) for other in beside if _are_variants(path, other))
        needed = (name for elf in filter(None, variants) for name in elf.needed)
        return any(family(name) == family(missing) and name != missing for name in needed)

    def _is_public(self, path: str) -> bool:
        """Whether any program that asks for this library by name gets this file."""
        elf, real = self._linker.readable(path), self._root.realpath(path)
        process = self._linker.load(Scenario(self._root), elf.machine if elf else None)
        attempts = process.candidates((elf and elf.soname) or os.path.basename(path))
        return any(self._root.realpath(a.path) == real for a in attempts if a.path)

    def _is_for_another_system(self, path: str) -> bool:
        """Packages carry builds for Android, the BSDs and musl beside the one for glibc."""
        if (elf := self._linker.readable(path)) is None:
            return False
        libraries = set(filter(_C_LIBRARY.fullmatch, elf.needed))
        return bool(libraries - {"libc.so.6"}) or elf.header.os_abi not in (0, 3)

    def _application_has_it(self, symptom: Symptom) -> bool:
        """Whether the application that the file belongs to ships the library that would mend the symptom."""
        if symptom.rule in ("missing-library", "stale-cache"):
            copies = self._copies.scanned(os.path.basename(symptom.name))
        else:
            copies = [symptom.good.elf.path] if symptom.good and not symptom.good.place else []
        return any(not _SHARED.fullmatch(os.path.commonpath([symptom.case.name, copy])) for copy in copies)

    def _has_launcher(self, symptom: Symptom) -> bool:
        """Whether a script of its application sets a library path, and may well do so for this program."""
        folders = list(_application_folders(symptom.case.name))[:_LAUNCHER_DEPTH]
        name = os.path.basename(symptom.case.name).partition(".")[0]
        mention = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")
        for folder in (*folders, *(f"{folder}/bin" for folder in folders)):
            for script, text in self._launchers(folder).items():
                # Many launchers work the program's name out from their own, or serve a whole suite.
                for_it = name.startswith(script.partition(".")[0]) or self._application_has_it(symptom)
                if mention.search(text) or ("$0" in text and for_it):
                    return True
        return False

    def _read_launchers(self, folder: str) -> dict[str, str]:
        paths = (f"{folder}/{name}" for name in self._root.listdir(folder))
        scripts = (path for path in paths if self._root.read_text(path, 2) == "#!")
        texts = {os.path.basename(path): self._root.read_text(path, _SCRIPT_LIMIT) or "" for path in scripts}
        return {name: text for name, text in texts.items() if "LD_LIBRARY_PATH" in text}

    def _holds_a_loader(self, folder: str) -> bool:
        """Whether it has a glibc loader of its own, as a sysroot or a container image does."""
        loader = self._linker.loader()
        found = self._root.glob(f"{folder}/lib*/ld-linux*.so.*") + self._root.glob(f"{folder}/lib*/ld64.so.*")
        return any(loader is None or self._root.realpath(path) != loader.elf.path for path in found)

    def _working_in_package(self, path: str) -> int:
        return self._working_by_package[top_package(self._root, path)]

    @cached_property
    def _working_by_package(self) -> Counter[str]:
        return Counter(top_package(self._root, module) for module in self._working_modules)

    @cached_property
    def _gpu_vendors(self) -> set[str]:
        return {gpu.vendor for gpu in gpus(self._root)}


def _application_folders(path: str) -> Iterator[str]:
    """The folders above a file, from the nearest up to those that applications share."""
    while not _SHARED.fullmatch(path := os.path.dirname(path)):
        yield path


def _initials(path: str) -> tuple[str, str]:
    """A key that variants share, so that each of a thousand symptoms need not look at every file."""
    folder, name = os.path.split(path)
    return folder, name[:_SHARED_INITIALS]


def _are_variants(first: str, second: str) -> bool:
    """Whether their names differ by a number, or by a suffix that ends in one."""
    short, long = sorted((stem(first), stem(second)), key=len)
    numbered = re.sub(r"\d+", "#", short) == re.sub(r"\d+", "#", long) and short != long
    return numbered or re.fullmatch(re.escape(short) + r"[-_][a-z]+[\d.]+", long) is not None
