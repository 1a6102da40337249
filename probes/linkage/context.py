"""What a file's place in the tree says about how it is meant to be loaded."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator

from envaudit.audit.cause.copies import Copies
from envaudit.linker import Linker
from envaudit.scenario import Scenario

from .causes import Symptom

# The folders that many applications share (the Filesystem Hierarchy Standard, and Debian's multiarch).
_SHARED = re.compile(
    r"/opt|(/usr(/local)?)?(/(s?bin|games|share|libexec|lib(32|64|x32)?(/\w+-linux-\w+)?))?/?"
)
_C_LIBRARY = re.compile(r"libc\.so(\.\d+)?|libc\.musl-.*")
_SCRIPT_LIMIT = 1 << 16
# A launcher lies beside its program, or at the top of the application or in its bin folder.
_LAUNCHER_DEPTH = 3


class Context:
    def __init__(self, linker: Linker, copies: Copies) -> None:
        self._linker, self._root, self._copies = linker, linker.root, copies
        self._has_loader = functools.cache(self._holds_a_loader)
        self._launchers = functools.cache(self._read_launchers)

    def is_shared(self, folder: str) -> bool:
        return _SHARED.fullmatch(folder) is not None

    def is_public(self, path: str) -> bool:
        """Whether any program that asks for this library by name gets this file."""
        name, real = os.path.basename(path), self._root.realpath(path)
        elf = self._linker.readable(path)
        process = self._linker.load(Scenario(self._root), elf.machine if elf else None)
        attempts = process.candidates((elf and elf.soname) or name)
        return any(self._root.realpath(a.path) == real for a in attempts if a.path)

    def is_foreign(self, path: str) -> bool:
        """Packages carry builds for Android, the BSDs and musl beside the one for glibc."""
        elf = self._linker.readable(path)
        if elf is None:
            return False
        libraries = set(filter(_C_LIBRARY.fullmatch, elf.needed))
        return bool(libraries - {"libc.so.6"}) or elf.header.os_abi not in (0, 3)

    def inner_root(self, path: str) -> str | None:
        """The sysroot or container image that holds the file: a folder with a glibc loader of its own."""
        found = next(filter(self._has_loader, self.application_folders(path)), None)
        return found and found.removesuffix("/usr")

    def application_has(self, path: str, symptom: Symptom) -> bool:
        """Whether the application that the file belongs to ships the library that would mend the symptom."""
        if symptom.rule in ("missing-library", "stale-cache"):
            copies = self._copies.scanned(os.path.basename(symptom.name))
        else:
            copies = [symptom.good.elf.path] if symptom.good and not symptom.good.place else []
        return any(not self.is_shared(os.path.commonpath([path, copy])) for copy in copies)

    def is_wrapped(self, program: str, symptom: Symptom) -> bool:
        """Whether a script of its application sets a library path, and may well do so for this program."""
        folders = list(self.application_folders(program))[:_LAUNCHER_DEPTH]
        name = os.path.basename(program).partition(".")[0]
        mention = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")
        for folder in (*folders, *(f"{folder}/bin" for folder in folders)):
            for script, text in self._launchers(folder).items():
                # Many launchers work the program's name out from their own, or serve a whole suite.
                for_it = name.startswith(script.partition(".")[0]) or self.application_has(program, symptom)
                if mention.search(text) or ("$0" in text and for_it):
                    return True
        return False

    def application_folders(self, path: str) -> Iterator[str]:
        while not self.is_shared(path := os.path.dirname(path)):
            yield path

    def _holds_a_loader(self, folder: str) -> bool:
        loader = self._linker.loader()
        found = self._root.glob(f"{folder}/lib*/ld-linux*.so.*") + self._root.glob(f"{folder}/lib*/ld64.so.*")
        return any(loader is None or self._root.realpath(path) != loader.elf.path for path in found)

    def _read_launchers(self, folder: str) -> dict[str, str]:
        paths = (f"{folder}/{name}" for name in self._root.listdir(folder))
        scripts = (path for path in paths if self._root.read_text(path, 2) == "#!")
        texts = {os.path.basename(path): self._root.read_text(path, _SCRIPT_LIMIT) or "" for path in scripts}
        return {name: text for name, text in texts.items() if "LD_LIBRARY_PATH" in text}
