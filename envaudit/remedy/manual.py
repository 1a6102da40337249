"""What only the user can do, as exact commands: packages, root's manifests and shell start-up files."""

from __future__ import annotations

from collections.abc import Iterator

from ..audit.context import Audit
from ..audit.reach import affected, prefix_of
from ..report.records import Change, Finding, Remedy
from ..report.records.fix import ManualStep
from ..report.words import listed
from . import manifests, packages, startup

# No package is at fault in these.
_OF_SETTINGS = (".bad-setting", ".cache-unusable")


def manual_steps(audit: Audit, finding: Finding, asked: int | None) -> Iterator[ManualStep]:
    """The finding's manual steps: updates, and those of each remedy or of the one numbered `asked`."""
    prefix = next(filter(None, (prefix_of(audit, finding, t) for t in affected(audit, finding))), None)
    manager = packages.Managers(audit, finding, prefix)
    if not any(change.kind == "update-package" for remedy in finding.remedies for change in remedy.changes):
        yield from _updates(finding, manager)
    for number, remedy in enumerate(finding.remedies, 1):
        if asked in (None, number) or any(change.kind == "update-package" for change in remedy.changes):
            for change in remedy.changes:
                yield from _for_change(audit, finding, number, remedy, change, manager)
            # Editing the line cures every program, also where a script is chosen for one.
            for change in remedy.changes:
                for summary, command in startup.edits(audit, change, affected(audit, finding), prefix):
                    yield ManualStep(finding.key, summary, command, number)


def _updates(finding: Finding, managers: packages.Managers) -> Iterator[ManualStep]:
    """An update of the culprits' packages, for a fault that otherwise has only a workaround."""
    changes = [change for remedy in finding.remedies for change in remedy.changes]
    if not any(change.kind in ("set-variable", "prepend-entry", "disable-manifest") for change in changes):
        return
    if finding.id.endswith(_OF_SETTINGS):
        return
    owners = [culprit.package for culprit in finding.culprits if culprit.package]
    for manager in dict.fromkeys(package.manager for package in owners):
        names = list(dict.fromkeys(package.name for package in owners if package.manager == manager))
        if command := managers.command("update", manager, names):
            yield ManualStep(
                finding.key, f"A newer {listed(names, 4)} may not have the fault", command, update=True
            )


def _for_change(
    audit: Audit, finding: Finding, number: int, remedy: Remedy, change: Change, managers: packages.Managers
) -> Iterator[ManualStep]:
    """The commands that make one change by hand, where envaudit cannot or may not."""
    action, _, what = change.kind.partition("-")
    if what == "package":
        command = managers.command(action, change.value, [change.subject])
        along = managers.takes_along(change.value, change.subject) if action == "remove" else ()
        yield ManualStep(finding.key, remedy.summary, command, number, action == "update", along)
    elif action in ("command", "advice"):
        yield ManualStep(finding.key, remedy.summary, change.subject if action == "command" else "", number)
    elif what == "limit":
        yield ManualStep(finding.key, remedy.summary, change.value, number)
    elif what == "manifest":
        steps = manifests.in_place(audit, change)
        if audit.root.live and not manifests.is_allowed(audit, steps):
            summary = f"{remedy.summary} for every program, which needs root"
            yield ManualStep(finding.key, summary, manifests.root_command(steps), number)
        owner = audit.owners.of([change.subject])[change.subject]
        if action == "disable" and owner and not audit.root.readlink(change.subject):
            command = managers.command("remove", owner.manager, [owner.name])
            along = managers.takes_along(owner.manager, owner.name)
            back = "" if owner.manager == "dpkg" else ", whose updates bring the manifest back"
            summary = f"Instead of remedy {number}, remove {owner.name}{back}"
            yield ManualStep(finding.key, summary, command, number, takes_along=along)
