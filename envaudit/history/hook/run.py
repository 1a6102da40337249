"""What the package managers' hooks and the boot unit do, and the history that they keep."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import math
import multiprocessing
import os
import shlex
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from ...audit import registry
from ...audit.options import Options
from ...audit.scanner import open_audit, scan
from ...audit.waivers import read_waivers, waive
from ...errors import AuditError
from ...host.state import make_folder
from ...report.records import Report, Scope
from ...report.sections import package_change
from ...report.status import obstacles
from ...report.words import listed
from ..compare import compare
from ..store import Store
from ..worsening import worsening
from . import index
from .incremental import EVERYTHING, update_report

BOOT_MARK = "scan-after-boot"
"""The systemd unit starts only if this file is in the hooks' folder."""
WAIVERS = "/etc/envaudit.toml"
# The history must not vary with whose shell started the package manager.
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
_MOST_LINES = 5


def after_transaction(folder: Path, root: str, deadline: float) -> list[str]:
    """The lines to print: one for each new fault. The deadline is on the clock of `time.monotonic`."""
    store = _store(folder)
    (folder / BOOT_MARK).touch()
    with _try_lock(folder) as may_run:
        # Whoever holds the lock is the boot scan. The next hook sees this transaction's changes.
        return _static(store, root, deadline) if may_run else []


def after_boot(folder: Path, root: str) -> list[str]:
    store = _store(folder)
    # First, so that a scan which takes the machine down is not repeated at every boot.
    (folder / BOOT_MARK).unlink(missing_ok=True)
    with _try_lock(folder) as may_run:
        lines = _static(store, root, math.inf) if may_run else []
    if root == "/":
        report = scan(Options(), env=_ENVIRONMENT)
        old, saved = next(store.reports(report.scope), None), store.save(report)
        lines += (
            _lines(old[1], report, f"sudo envaudit diff {old[0]} {saved}")
            if old
            else _incomplete(None, report)
        )
    return lines


def last_change(folder: Path, root: str) -> tuple[Report, Report]:
    """The last report before the latest fault arose, or else the last but one; and the newest."""
    reports = (report for _, report in Store(folder).reports(_scope(root)))
    newest, previous = next(reports, None), next(reports, None)
    if newest is None or previous is None:
        raise AuditError(f"the hooks have not saved two reports in {folder} yet; each transaction adds one")
    faults, later = {finding.key for finding in newest.findings if finding.is_fault}, newest
    for earlier in itertools.chain([previous], reports) if faults else ():
        arisen = faults - {f.key for f in earlier.findings if f.is_fault} - set(later.scope.first_look)
        if arisen or faults & _worsened(earlier, later):
            return earlier, newest
        faults -= set(later.scope.first_look)
        later = earlier
    return previous, newest


def _static(store: Store, root: str, deadline: float) -> list[str]:
    scope, started = _scope(root), time.monotonic()
    index_file = store.series(scope) / "index"
    previous = next((report for _, report in store.reports(scope)), None)
    # Without the findings that go with it, an index would pass broken files for examined ones.
    known = index.load(index_file) if previous else index.Index()
    options = Options(root=root, static=True, only=scope.probes)
    # Both halves are bound by the interpreter, so the stacks get a process of their own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        stacks = pool.submit(scan, options, env=_ENVIRONMENT)
        with open_audit(options, env=_ENVIRONMENT) as audit:
            report, fresh = update_report(audit, previous, known, stacks.result, deadline)
    store.save(replace(report, seconds=round(time.monotonic() - started, 3)))
    index.save(fresh, index_file)
    elsewhere = "" if root == "/" else f" --root {shlex.quote(scope.root)}"
    return _lines(previous, report, f"sudo envaudit diff --hooks{elsewhere}")


def _lines(old: Report | None, new: Report, details: str) -> list[str]:
    return _incomplete(old, new) + (_fault_lines(old, new, details) if old else [])


def _incomplete(old: Report | None, new: Report) -> list[str]:
    """A line with the first new reason why the audit is incomplete, if there is one."""
    before = obstacles(old) if old else []
    return [f"the audit is incomplete: {why}" for why in obstacles(new) if why not in before][:1]


def _fault_lines(old: Report, new: Report, details: str) -> list[str]:
    known = {(finding.key, finding.severity) for finding in old.findings if finding.is_fault}
    same = all((finding.key, finding.severity) in known for finding in new.findings if finding.is_fault)
    # Most transactions end here, without reading the package manager's history.
    if same and not _worsened(old, new):
        return []
    report = compare(old, new)
    with contextlib.suppress(AuditError):
        report = waive(report, read_waivers(WAIVERS))
    causes = (
        {each.subject: each.packages for each in report.comparison.differences} if report.comparison else {}
    )
    faults = [finding for finding in report.findings if finding.is_fault]
    lines = []
    for finding in faults[:_MOST_LINES]:
        after = (
            f" (after {listed(map(package_change, causes[finding.key]), 2)})" if causes[finding.key] else ""
        )
        lines.append(f"new {finding.severity}: {finding.title}{after}; see `{details}`")
    return lines + ([f"and {len(faults) - _MOST_LINES} more new faults"] if faults[_MOST_LINES:] else [])


def _worsened(old: Report, new: Report) -> set[str]:
    """The keys of the old faults that now break more."""
    before = {finding.key: finding for finding in old.findings}
    return {f.key for f in new.findings if f.key in before and worsening(before[f.key], f, old, new)}


def _scope(root: str) -> Scope:
    # Without trials, coexist has only suspicions, which no hook prints.
    probes = tuple(name for name in registry.installed() if name != "coexist")
    return Scope(targets=(EVERYTHING,), probes=probes, root=os.path.realpath(root), all=True, static=True)


def _store(folder: Path) -> Store:
    make_folder(folder)
    return Store(folder)


@contextlib.contextmanager
def _try_lock(folder: Path) -> Iterator[bool]:
    """Gives whether the hooks' lock was free, and holds it if so. It never waits."""
    # Only its owner can open the lock, so no other user can keep the hooks from running.
    descriptor = os.open(folder / ".lock", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True
    finally:
        os.close(descriptor)
