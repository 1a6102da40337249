"""The parts of a scenario that may be to blame for a failure, each with the change that takes it away."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from ...canary.caches import caches_off
from ...host import variables
from ...lazy import dataclass
from ...report.records import Change, Evidence, Folder, Remedy, Setting
from ...report.words import listed
from ...scenario import Scenario, split_list
from ..findings import remedy
from ..probe import Plugin

# No script gets far without these on its PATH.
_SYSTEM_PATH = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")
_STEPS = {
    "set-variable": "set {subject}={value}",
    "unset-variable": "unset {subject}",
    "prepend-entry": "put {value} first in {subject}",
    "remove-entry": "remove {value} from {subject}",
    "disable-manifest": "disable {file}",
    "move-aside": "move the bad entries out of {value}, so that they are built again",
}


@dataclass(frozen=True, slots=True)
class Candidate:
    setting: Setting
    off: Change
    files: tuple[str, ...] = ()
    """The libraries of the failed process that it supplied."""
    folder: Folder | None = None
    """The private folder of manifests on which `off` acts."""

    @property
    def name(self) -> str:
        kind, subject, value = self.setting.kind, self.setting.subject, self.setting.value
        if kind == "cache":
            return f"{subject} in {value}" if subject else value
        if self.off.kind == "prepend-entry":
            return f"the lack of {value} in {subject}"
        if self.off.kind == "set-variable":
            return f"the lack of {subject}={value}"
        if kind == "entry":
            return f"the {subject} entry {value}" if value else f"the empty {subject} entry"
        return f"{subject}={value}" if value else subject

    @property
    def evidence(self) -> Evidence:
        if self.setting.kind == "cache":
            return Evidence("note", self.name)
        if self.setting.kind == "manifest":
            return Evidence("manifest", self.name, name=self.setting.subject)
        return Evidence("variable", self.name, name=self.setting.subject)


def of_variables(scenario: Scenario, names: Iterable[str], loaded: Collection[str] = ()) -> list[Candidate]:
    """One for each of these variables that is set, or for each entry if it is a list.

    `loaded` holds the real paths of the failed process's libraries.
    """
    # Every rerun gets empty caches in place of the user's.
    replaced = caches_off(drivers_only=True)
    present = (name for name in dict.fromkeys(names) if name in scenario.env and name not in replaced)
    return [candidate for name in present for candidate in _of_variable(scenario, name, loaded)]


def of_shell(scenario: Scenario, shell: Mapping[str, str]) -> list[Candidate]:
    """One for each variable or entry that the user's shell has, and that a service or a kernel lacks.

    The change holds the value, so a variable that reports do not record counts only if it names a file.
    """
    names = [*filter(variables.may_change_in_canary, variables.relevant(shell)), "PATH"]
    names += [
        name
        for name in variables.unlisted(shell)
        if shell[name][:1] == "/" and scenario.root.exists(shell[name])
    ]
    found = []
    for name in dict.fromkeys(names):
        if name not in shell or name in caches_off(drivers_only=True):
            continue
        if variables.is_list(name):
            # Each goes in front of those before it.
            lacking = [
                each
                for each in reversed(split_list(name, shell[name]))
                if each not in scenario.env.entries(name)
            ]
            found += [
                Candidate(Setting("entry", name, each), Change("prepend-entry", name, each))
                for each in lacking
                if each
            ]
        elif shell[name] != scenario.env.get(name):
            found.append(
                Candidate(Setting("variable", name, shell[name]), Change("set-variable", name, shell[name]))
            )
    return found


def of_plugins(plugins: Iterable[Plugin], loaded: Collection[str]) -> list[Candidate]:
    """One for the manifest of each driver or layer that the failed process had loaded."""
    return [
        Candidate(Setting("manifest", plugin.manifest), plugin.off, (plugin.library,), plugin.folder)
        for plugin in plugins
        if plugin.library in loaded
    ]


def without(scenario: Scenario, absent: Sequence[Candidate]) -> Scenario:
    for candidate in absent:
        if candidate.folder:
            scenario = scenario.with_folder(candidate.folder)
    return scenario.changed(candidate.off for candidate in absent)


def touches_kept_variable(changes: Iterable[Change]) -> bool:
    """Whether only the rule that offers these changes may try them, since they could reveal a device."""
    return any(change.is_variable and variables.why_kept(change.subject) for change in changes)


def names_of(candidates: Iterable[Candidate]) -> str:
    return listed((candidate.name for candidate in candidates), 8)


def remedy_of(*changes: Change, loses: str = "") -> Remedy:
    """An untested remedy that changes variables, removes entries, disables manifests or clears caches."""
    steps = (
        _STEPS[change.kind].format(
            subject=change.subject,
            value=change.value or "the empty entry",
            file=os.path.basename(change.subject),
        )
        for change in changes
    )
    summary = listed(dict.fromkeys(steps))
    return remedy(summary[0].upper() + summary[1:], *changes, loses=loses)


def _of_variable(scenario: Scenario, name: str, loaded: Collection[str]) -> Iterator[Candidate]:
    entries = list(dict.fromkeys(scenario.env.entries(name)))
    recorded = name in variables.relevant(scenario.env)
    by_entry = variables.is_list(name) and (len(entries) > 1 or name == "PATH" or name.startswith("LD_"))
    if not (entries and by_entry):
        value = scenario.env[name] if recorded else ""
        yield Candidate(Setting("variable", name, value), Change("unset-variable", name))
        return
    for entry in entries:
        if name != "PATH" or entry not in _SYSTEM_PATH:
            files = _supplied(scenario, entry, loaded) if recorded else ()
            yield Candidate(Setting("entry", name, entry), Change("remove-entry", name, entry), files)


def _supplied(scenario: Scenario, entry: str, loaded: Collection[str]) -> tuple[str, ...]:
    """The loaded files that the entry names, or that lie or are linked in its folder."""
    root, path = scenario.root, os.path.join(scenario.cwd, entry)
    inside = (os.path.join(path, name) for name in root.listdir(path) if ".so" in name)
    offered = set(map(root.realpath, (path, *inside)))
    return tuple(file for file in loaded if file in offered or os.path.basename(file) == entry)
