"""`fix` and `undo` from start to end."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from .. import image
from ..audit.budget import seconds_for
from ..audit.context import Audit
from ..audit.options import Options
from ..audit.progress import Progress
from ..audit.scanner import examine, open_audit
from ..errors import AuditError
from ..report.records import Report
from ..report.records.fix import Fix
from ..report.stamp import new_report
from ..report.status import unfinished
from . import drafts
from .checking import check
from .command import Command
from .journal import Entry, Journal, reminders
from .plan import Plan, Selection, make_plan

_WAITING = "waiting for another `fix` or `undo` to end"
_NO_PLAN = "No fix is planned from a scan that did not finish, so nothing was changed."
_SCRIPTS = (".sh", ".fish", ".csh")
_NEW_SHELL = "a shell that has read the fix's script still has its variables; open a new one"


@dataclass(frozen=True)
class Dialogue:
    """How the user is kept informed, and asked."""

    say: Callable[[str], None]
    agree: Callable[[Report, str], bool]
    """Shows a report, and asks a question about it."""
    progress: Callable[[], contextlib.AbstractContextManager[Progress | None]]
    waived: Callable[[Report], Report]


def plan_only(
    options: Options,
    selection: Selection,
    env: Mapping[str, str],
    dialogue: Dialogue,
    command: Command | None = None,
) -> Report:
    """Scan, or run the command, and give the report with the plan in its `fix`. Changes nothing."""
    with _planned(options, selection, env, dialogue, command) as (_, report, _):
        return report


def apply(
    options: Options,
    selection: Selection,
    env: Mapping[str, str],
    dialogue: Dialogue,
    command: Command | None = None,
) -> Report:
    """Plan, ask, change and check. The report describes the machine as it is left."""
    _refuse_what_cannot_be_checked(options)
    options = replace(options, budget=seconds_for(options, long=True))
    journal = Journal(env)
    with journal.locked(lambda: dialogue.say(_WAITING)):
        if left := journal.interrupted():
            if not dialogue.agree(_to_undo(left), "A fix was interrupted. Take it back first?"):
                raise AuditError("nothing was changed: `envaudit undo` has to take the interrupted fix back")
            journal.take_back(left)
            dialogue.say("took back a fix that was interrupted")
        with _planned(options, selection, env, dialogue, command) as (audit, before, plan):
            question = "Make these changes, and run the command again?" if command else "Make these changes?"
            if not plan.routes or (plan.steps and not dialogue.agree(before, question)):
                return before
            return _carry_out(journal, audit, before, plan, dialogue, command)


def undo(env: Mapping[str, str], dialogue: Dialogue, *, keep_edited: bool) -> Report:
    """Ask, and take the last fix back. `keep_edited` leaves the files that were edited since."""
    journal = Journal(env)
    lock = journal.locked(lambda: dialogue.say(_WAITING))
    with lock if journal.folder.is_dir() else contextlib.nullcontext():
        if (entry := journal.last()) is None:
            return replace(new_report("undo"), fix=Fix("nothing"))
        if not dialogue.agree(report := _to_undo(entry), "Take these changes back?"):
            return report
        left = journal.take_back(entry, keep_edited=keep_edited)
    scripted = any(step.path.endswith(_SCRIPTS) for step in entry.record.steps)
    return replace(
        report,
        notes=(*report.notes, *([_NEW_SHELL] if scripted else [])),
        fix=Fix("undone", changes=drafts.shown(entry.record.steps, with_lines=False), problems=tuple(left)),
    )


@contextlib.contextmanager
def _planned(
    options: Options,
    selection: Selection,
    env: Mapping[str, str],
    dialogue: Dialogue,
    command: Command | None,
) -> Iterator[tuple[Audit, Report, Plan]]:
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        if command:
            audit, report = stack.enter_context(command.examined(options, dialogue.progress))
        with dialogue.progress() as progress:
            if not command:
                audit = stack.enter_context(open_audit(options, env=env, progress=progress))
                report = examine(audit)
            report = dialogue.waived(report)
            # Only a whole scan shows what works now, and so what a fix must not break.
            stopped = unfinished(report)
            plan = Plan((), (), {}, Fix("nothing")) if stopped else make_plan(audit, report, selection)
        notes = (
            *report.notes,
            *([_NO_PLAN] if stopped else []),
            *(reminders(env) if audit.root.live else ()),
        )
        seconds = round(time.monotonic() - started, 3)
        yield audit, replace(report, command="fix", fix=plan.shown, notes=notes, seconds=seconds), plan


def _carry_out(
    journal: Journal, audit: Audit, before: Report, plan: Plan, dialogue: Dialogue, command: Command | None
) -> Report:
    """Make the plan's steps through the journal, and keep them only if the check passes."""
    keys = [route.finding.key for route in plan.routes]
    started = time.monotonic()
    try:
        # With no steps, the scripts of an earlier fix hold all that is needed.
        entry = journal.begin(before.created, keys, plan.steps) if plan.steps else None
        with dialogue.progress() as progress:
            if command:
                after, problems = command.check(audit, before, plan, progress)
            else:
                after, problems = check(audit, before, plan, dialogue.waived, progress)
        if entry and not problems:
            journal.commit(entry)
    finally:
        # Whatever ended it, Ctrl-C included: a fix that was not checked does not stay.
        if unchecked := journal.interrupted():
            journal.take_back(unchecked)
    state = replace(plan.shown, state="rolled-back" if problems else "applied", problems=tuple(problems))
    seconds = round(before.seconds + time.monotonic() - started, 3)
    return replace(before if problems else after, command="fix", fix=state, seconds=seconds)


def _to_undo(entry: Entry) -> Report:
    record = entry.record
    note = f"That fix was made at {record.created}, for {', '.join(record.findings)}."
    fix = Fix("planned", changes=drafts.shown(record.steps, with_lines=False))
    return replace(new_report("undo"), fix=fix, notes=(note,))


def _refuse_what_cannot_be_checked(options: Options) -> None:
    if options.static:
        raise AuditError("--apply has to test a fix, and --static runs nothing; leave one of them out")
    if options.pid is not None:
        raise AuditError("--apply cannot change a running process; name its program in place of --pid")
    if options.unit or options.jupyter:
        raise AuditError(
            "--apply changes no service and no kernel; `scan` gives the drop-in or the line to add"
        )
    if options.root != "/" and image.locate(options.root):
        raise AuditError("--apply cannot change an image; make the change where the image is built")
    if options.root != "/" and not options.execute:
        raise AuditError("--apply has to test a fix, and another root is only read unless --execute is given")
