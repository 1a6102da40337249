"""pacman's local database: a folder for each package, with its description and its file list."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cached_property

from ...report.records import Package
from ..root import Root
from .metadata import PackageInfo, Relation, Wanted, bare_name, by_name

_DB_PATH = re.compile(r"^\s*DBPath\s*=\s*(\S+)", re.MULTILINE)
_SECTION = re.compile(r"^%(\w+)%\n((?:[^%\n].*\n?)+)", re.MULTILINE)


class Pacman:
    def __init__(self, root: Root) -> None:
        self._root = root

    def owners(self, wanted: Wanted) -> dict[str, Package]:
        found: dict[str, Package] = {}
        for folder, text in self._lists.items():
            paths = list(wanted.in_lines(text, "/"))
            if paths and (info := self._describe(folder)):
                found.update(dict.fromkeys(paths, Package(info.name, info.version, "pacman")))
        return found

    def installed(self) -> Iterator[PackageInfo]:
        return filter(None, map(self._describe, self._folders()))

    def _folders(self) -> list[str]:
        setting = _DB_PATH.search(self._root.read_text("/etc/pacman.conf") or "")
        local = os.path.join(setting[1] if setting else "/var/lib/pacman", "local")
        return [f"{local}/{name}" for name in sorted(self._root.listdir(local))]

    @cached_property
    def _lists(self) -> dict[str, str]:
        return {folder: self._root.read_text(f"{folder}/files") or "" for folder in self._folders()}

    def _describe(self, folder: str) -> PackageInfo | None:
        text = self._root.read_text(f"{folder}/desc") or ""
        sections = {name: values.splitlines() for name, values in _SECTION.findall(text)}
        if "NAME" not in sections:
            return None
        return PackageInfo(
            sections["NAME"][0],
            sections.get("VERSION", [""])[0],
            "pacman",
            provides=tuple(Relation(bare_name(name)) for name in sections.get("PROVIDES", ())),
            requires=by_name(sections.get("DEPENDS", ())),
        )
