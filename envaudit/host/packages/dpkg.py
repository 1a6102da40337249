"""dpkg's database, read as the plain files that it is."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

from ...report.records import Package
from ..root import Root
from .metadata import Dependency, Digest, PackageInfo, Relation, Wanted

FOLDER = "/var/lib/dpkg"
DIVERSIONS = f"{FOLDER}/diversions"
_STATUS_LIMIT = 256 << 20
_OF_LIBRARIES = ("lib", "mesa", "ocl", "zlib")
# Looking for these alone is several times faster than parsing every field.
_NAME = re.compile(r"^Package: *(\S+)", re.MULTILINE)
_IDENTITY = re.compile(r"^(Architecture|Version): *(\S+)", re.MULTILINE)
_FIELD = re.compile(r"^([^\s:]+):(.*(?:\n[ \t].*)*)", re.MULTILINE)
_RELATION = re.compile(r"\s*([^\s:(]+)(?::\S+)?\s*(?:\(\s*([<=>]+)\s*([^\s)]+))?")
_OPERATORS = {"<<": "<", ">>": ">", "<": "<=", ">": ">="}
_STRENGTHS = {"pre-depends": False, "depends": False, "recommends": True, "suggests": True}


class Diversion(NamedTuple):
    """dpkg-divert sends every package's copy of a file elsewhere, but that of the package which asked."""

    destination: str
    package: str
    """The one that asked, or ":" for the administrator."""


class Dpkg:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._lists: dict[str, str] = {}

    def owners(self, wanted: Wanted) -> dict[str, Package]:
        diversions = {
            self._root.entry(path): Diversion(self._root.entry(destination), package)
            for path, (destination, package) in self.diversions.items()
        }
        moved = {path for path, diversion in diversions.items() if diversion.destination in wanted.paths}
        listed = Wanted(self._root, wanted.paths | moved)
        found: dict[str, Package] = {}
        for label in self._labels:
            name = label.partition(":")[0]
            if label not in self._lists:
                self._lists[label] = self._list(label)
            for path in listed.in_lines(self._lists[label]):
                actual = _placed(diversions, path, name)
                if actual in wanted.paths and actual not in found:
                    found[actual] = Package(name, self._version(label), "dpkg")
            if len(found) == len(wanted.paths):
                break
        return found

    def installed(self) -> Iterator[PackageInfo]:
        for fields in self._states():
            if fields.get("status", "").endswith(("config-files", "not-installed")):
                continue
            if package := package_info(fields, partial(self._files, fields)):
                yield package

    def is_conffile(self, path: str) -> bool:
        entry = re.compile(rf"^ {re.escape(path)} (?:[0-9a-f]{{32}}|newconffile)", re.MULTILINE)
        return any(map(entry.search, self._stanzas()))

    def destination(self, path: str, package: str) -> str:
        """Where dpkg puts this package's copy of a file."""
        return _placed(self.diversions, path, package)

    @cached_property
    def diversions(self) -> dict[str, Diversion]:
        """By the diverted path, as it is spelt in the database."""
        lines = (self._root.read_text(DIVERSIONS) or "").split("\n")
        records = zip(lines[::3], lines[1::3], lines[2::3], strict=False)
        return {path: Diversion(destination, package) for path, destination, package in records}

    def _stanzas(self) -> list[str]:
        """Oldest first. While dpkg runs, and so inside a hook, the newest are in its journal."""
        status = self._root.read_text(f"{FOLDER}/status", _STATUS_LIMIT) or ""
        names = sorted(filter(str.isdigit, self._root.listdir(f"{FOLDER}/updates")))
        journal = [self._root.read_text(f"{FOLDER}/updates/{name}") or "" for name in names]
        return [*status.split("\n\n"), *journal]

    def _states(self) -> list[dict[str, str]]:
        """The fields of each package's newest stanza."""
        stanzas = map(control_fields, self._stanzas())
        newest = {(fields.get("package"), fields.get("architecture")): fields for fields in stanzas}
        return list(newest.values())

    def _files(self, fields: Mapping[str, str]) -> list[str]:
        name = fields["package"]
        text = self._list(f"{name}:{fields.get('architecture')}") or self._list(name)
        return text.splitlines()

    def _list(self, label: str) -> str:
        return self._root.read_text(f"{FOLDER}/info/{label}.list") or ""

    @cached_property
    def _labels(self) -> list[str]:
        """Each `name` or `name:architecture` that has a file list. Likely owners of libraries come first."""
        names = sorted(name for name in self._root.listdir(f"{FOLDER}/info") if name.endswith(".list"))
        names.sort(key=lambda name: not name.startswith(_OF_LIBRARIES) or "-dev" in name)
        return [name.removesuffix(".list") for name in names]

    def _version(self, label: str) -> str:
        name, _, architecture = label.partition(":")
        for stanza in reversed(self._stanzas_by_name.get(name, ())):
            fields = dict(_IDENTITY.findall(stanza))
            if "Version" in fields and architecture in ("", fields.get("Architecture")):
                return str(fields["Version"])
        return ""

    @cached_property
    def _stanzas_by_name(self) -> dict[str, list[str]]:
        stanzas: dict[str, list[str]] = {}
        for stanza in self._stanzas():
            if name := _NAME.search(stanza):
                stanzas.setdefault(name[1], []).append(stanza)
        return stanzas


def _placed(diversions: Mapping[str, Diversion], path: str, package: str) -> str:
    diversion = diversions.get(path)
    return os.path.normpath(diversion.destination) if diversion and diversion.package != package else path


def control_fields(stanza: str) -> dict[str, str]:
    """The fields of one stanza (deb-control(5)), by their names in lower case."""
    return {name.lower(): value.strip() for name, value in _FIELD.findall(stanza)}


def package_info(control: Mapping[str, str], listed: Callable[[], list[str]] = list) -> PackageInfo | None:
    """None if the fields lack a name or a version. `listed` reads the file list."""
    if not control.get("package") or not control.get("version"):
        return None

    def relations(name: str) -> list[Relation]:
        return [choice for choices in _relations(control.get(name, "")) for choice in choices]

    architecture = control.get("architecture", "all")
    conffiles = (line.split() for line in control.get("conffiles", "").splitlines())
    replaced = {relation.name for relation in relations("replaces")}
    provided = {relation.name for relation in relations("provides")}
    # Debian Policy 7.6. Breaks has the other package upgraded, unless it is renamed or no version will do.
    renamed = [each for each in relations("breaks") if each.name in provided or not each.version]
    return PackageInfo(
        control["package"],
        control["version"],
        "dpkg",
        "" if architecture == "all" else architecture,
        provides=tuple(relations("provides")),
        requires=tuple(
            Dependency(choices, weak)
            for name, weak in _STRENGTHS.items()
            for choices in _relations(control.get(name, ""))
        ),
        obsoletes=tuple(each for each in (*relations("conflicts"), *renamed) if each.name in replaced),
        breaks=(*relations("breaks"), *relations("conflicts")),
        takes_over=tuple(relations("replaces")),
        settings={words[0]: Digest("md5", words[1]) for words in conffiles if len(words) > 1},
        listed=listed,
    )


def _relations(text: str) -> Iterator[tuple[Relation, ...]]:
    for group in text.split(","):
        found = filter(None, map(_RELATION.match, group.split("|")))
        if choices := tuple(Relation(m[1], _OPERATORS.get(m[2], m[2] or ""), m[3] or "") for m in found):
            yield choices
