"""Disabling and repairing manifests: where they lie, or in a private vendor folder."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence

from ..audit.context import Audit
from ..host.state import state_folder
from ..host.variables import relevant
from ..report.records import Change, Finding, Folder, Remedy
from ..report.words import shell_word
from ..scenario import Scenario
from . import diversions
from .drafts import free_name, linking, writing
from .folders import may_change
from .steps import Step, fingerprint


def in_place(audit: Audit, change: Change) -> list[Step]:
    """The steps that disable or rewrite a manifest where it lies."""
    root, subject = audit.root, change.subject
    # In another root, a link in a folder's name must not lead out of the tree.
    folder = os.path.dirname(subject) if root.live else root.host_path(os.path.dirname(subject))
    path = os.path.join(folder, os.path.basename(subject))
    if change.kind == "write-manifest":
        return writing(path, change.value)
    move = Step("move", path, free_name(path, "disabled"), fingerprint(path))
    owner = None if root.readlink(subject) else audit.owners.of([subject])[subject]
    listed = os.path.join(root.realpath(os.path.dirname(subject)), move.name)
    if owner and owner.manager == "dpkg" and diversions.needed(root, listed):
        return [Step("divert", listed, move.aside, root=root.folder), move]
    return [move]


def is_allowed(audit: Audit, steps: Sequence[Step]) -> bool:
    """Whether this user may make all these steps."""
    return all(may_change(diversions.database(audit.root) if s.action == "divert" else s.path) for s in steps)


def root_command(steps: Sequence[Step]) -> str:
    """A shell command that makes the steps through sudo."""
    commands = []
    for step in steps:
        path, aside = shell_word(step.path), shell_word(step.aside_path)
        if step.action == "divert":
            return f"sudo dpkg-divert --local --rename --divert {aside} --add {path}"
        if step.action == "make-folder":
            commands.append(f"sudo mkdir -m 755 {path}")
        if step.aside:
            commands.append(f"sudo mv -nT {path} {aside}")
        if step.action in ("create", "replace"):
            lines = " ".join(map(shell_word, step.content.removesuffix("\n").split("\n")))
            commands.append(f"printf '%s\\n' {lines} | sudo install -m 644 /dev/stdin {path}")
    return " && ".join(commands)


def folder_behind(finding: Finding, remedy: Remedy, change: Change) -> Folder | None:
    """The private vendor folder in which a manifest's change was tried. None if there was none."""
    tried = [folder for e in remedy.experiments if e.recipe for folder in e.recipe.folders]
    failed = [folder for e in finding.experiments if e.recipe for folder in e.recipe.folders]
    variables = {
        f.variable for f in (*tried, *failed) if any(file.source == change.subject for file in f.files)
    }
    beside = {os.path.dirname(change.subject)}
    variables |= {
        f.variable for f in tried if beside & {os.path.dirname(file.source or "") for file in f.files}
    }
    return next((folder for folder in tried if folder.variable in variables), None)


def overrides(audit: Audit, remedy: Remedy) -> tuple[Change, ...]:
    """The changes that unset the variables which would outrank a private folder. Layers are kept."""
    recipes = [e.recipe for e in remedy.experiments if e.recipe and e.recipe.folders]
    names = (name for name in relevant(audit.env) if any(name not in recipe.variables for recipe in recipes))
    return tuple(Change("unset-variable", name) for name in names if "LAYER" not in name)


def private(
    audit: Audit, folders: Sequence[Folder], changes: Sequence[Change]
) -> Iterator[tuple[Change, list[Step]]]:
    """For each loader, the variable for a private folder with the changes, and the steps to make it."""
    for variable in dict.fromkeys(folder.variable for folder in folders):
        alike = [folder for folder in folders if folder.variable == variable]
        files = {file.source or file.name: file for folder in alike for file in folder.files}
        joined = Folder(variable, tuple(files.values()), alike[0].as_list)
        (folder,) = Scenario(audit.root, folders=(joined,)).changed(changes).folders
        mark = hashlib.sha256(ascii(sorted(map(ascii, folder.files))).encode()).hexdigest()[:8]
        place = state_folder(audit.env) / "vendors" / mark
        paths, steps = [], []
        for number, file in enumerate(folder.files):
            paths.append(path := str(place / f"{number}-{os.path.basename(file.name)}"))
            # A link follows the driver's updates, where a copy would name a library that has gone.
            same = file.source and audit.root.read_text(file.source) == file.content
            steps += linking(path, file.source) if file.source and same else writing(path, file.content)
        value = ":".join(paths) if folder.as_list and paths else f"{place}/"
        yield Change("set-variable", variable, value), steps
