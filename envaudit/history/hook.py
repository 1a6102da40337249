"""The scan that follows a package transaction, the one that follows the next boot, and their history."""

from __future__ import annotations

import contextlib
import itertools
import math
import multiprocessing
import os
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from ..audit import registry
from ..audit.context import Audit
from ..audit.merge import merge
from ..audit.options import Options
from ..audit.probe_names import COEXIST, LINKAGE, PYTHON
from ..audit.scanner import examine, open_audit, scan
from ..audit.target import Target
from ..audit.targets.unowned import Search
from ..audit.waivers import read_waivers, waive
from ..errors import AuditError
from ..host import ostree
from ..host.root import Root
from ..host.state import make_folder
from ..lazy import dataclass
from ..report.records import Checked, Finding, Item, NotChecked, ProbeFailure, Report, Scope
from ..report.sections import package_change
from ..report.status import obstacles
from ..report.words import counted, listed
from ..scenario import Scenario
from .compare import compare
from .differences import with_first_examined, worsening
from .dropped_symbols import (
    changed_since,
    dropped_symbols,
    undefined_in,
    with_dropped,
    with_undefined_symbols,
)
from .index import Impact, Index, interface, load_index, refreshed, saving_index
from .store import Store, locked

BOOT_MARK = "scan-after-boot"
"""In the hooks' folder, it makes the systemd unit start at the next boot."""
_SEEN_DEPLOYMENT = "deployment"
WAIVERS = "/etc/envaudit.toml"
# The history must not vary with whose shell started the package manager.
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
_MOST_LINES = 5
_EVERYTHING = "/"
# The first batch is examined however late it is, so that a slow machine does not miss the plain cases.
_BATCH = 48


def after_transaction(folder: Path, root: str, deadline: float) -> list[str]:
    """The lines to print: one for each new fault. The deadline is on the clock of `time.monotonic`."""
    make_folder(folder)
    (folder / BOOT_MARK).touch()
    with locked(folder, wait=False) as may_run:
        # Whoever holds the lock is the boot scan. The next hook sees this transaction's changes.
        return _static_scan(Store(folder), root, deadline) if may_run else []


def after_boot(folder: Path, root: str) -> list[str]:
    """The lines to print, after every file has been examined and the full scan has run."""
    make_folder(folder)
    if not _note_deployment(folder, root) and not (folder / BOOT_MARK).exists():
        return []
    store = Store(folder)
    # First, so that a scan which takes the machine down is not repeated at every boot.
    (folder / BOOT_MARK).unlink(missing_ok=True)
    with locked(folder, wait=False) as may_run:
        lines = _static_scan(store, root, math.inf) if may_run else []
    if root == "/":
        # Nobody waits for it, and it is the next one's baseline.
        report = scan(Options(budget=math.inf), env=_ENVIRONMENT)
        old, saved = next(store.reports(report.scope), None), store.save(report)
        if old is None:
            return lines + _incomplete(None, report)
        lines += _lines(old[1], report, f"sudo envaudit diff {old[0]} {saved}")
    return lines


def _note_deployment(folder: Path, root: str) -> bool:
    """Record the booted deployment. False if it was the last one too.

    An image-based system runs no hook when it changes, so its unit starts at every boot.
    """
    if (found := ostree.deployments(Root(root))) is None:
        return True
    record = folder / _SEEN_DEPLOYMENT
    seen = record.read_text() if record.exists() else None
    record.write_text(found.booted.name)
    return seen != found.booted.name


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


def _static_scan(store: Store, root: str, deadline: float) -> list[str]:
    scope, started = _scope(root), time.monotonic()
    index_file = store.series(scope) / "index"
    # The deadline takes the budget's place, and keeps what did not fit for the next time.
    options = Options(root=root, static=True, only=scope.probes, budget=math.inf)
    # Both halves are bound by the interpreter, so the stacks get a process of their own. They take longer
    # unless many files have changed, so they start first, and all else is done before they are waited for.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        stacks = pool.submit(scan, options, env=_ENVIRONMENT)
        previous = next((report for _, report in store.reports(scope)), None)
        # Without the findings that go with it, an index would pass broken files for examined ones.
        known = load_index(index_file) if previous else Index()
        with open_audit(options, env=_ENVIRONMENT) as audit:
            with_stacks, fresh = _examine_changes(audit, previous, known, deadline)
        with saving_index(fresh, index_file):
            report = with_stacks(stacks.result())
            store.save(replace(report, seconds=round(time.monotonic() - started, 3)))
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
    probes = tuple(name for name in registry.installed() if name != COEXIST)
    return Scope(targets=(_EVERYTHING,), probes=probes, root=os.path.realpath(root), all=True, static=True)


@dataclass(frozen=True, slots=True)
class _Examined:
    files: set[str]
    findings: list[Finding]
    failures: list[ProbeFailure]
    items: list[Item]


def _examine_changes(
    audit: Audit, previous: Report | None, old: Index, deadline: float
) -> tuple[Callable[[Report], Report], Index]:
    """Examine only what has been touched. The function adds all files' linkage to the stacks' report."""
    search = Search.for_unowned(audit.root, audit.env)
    new = refreshed(old, audit.linker, search, deadline, every_file=deadline == math.inf)
    impact = Impact(audit.linker, old, new)
    exists = impact.binaries.__contains__
    unseen = list(filter(exists, dict.fromkeys([*impact.discovered, *old.unseen])))
    due = list(filter(exists, dict.fromkeys([*impact.likely_broken(), *impact.affected(), *old.due])))
    earlier = [finding for finding in previous.findings if finding.target == _EVERYTHING] if previous else []
    earlier = [finding for finding in earlier if finding.probe != PYTHON]
    touched = {*due, *impact.gone}
    stale = [finding for finding in earlier if not touched.isdisjoint(_files(finding))]
    to_recheck = [path for finding in stale for path in _files(finding) if exists(path)]

    examined = _examine(audit, impact, to_recheck, list(dict.fromkeys([*due, *unseen])), deadline)

    new.due, new.unseen = ([path for path in paths if path not in examined.files] for paths in (due, unseen))
    new.interfaces = _interfaces(audit, impact, old, examined.files)
    old_but_unseen = set(unseen) - set(impact.changed)
    undefined_before = [item for item in previous.inventory if item.target == _EVERYTHING] if previous else []
    undefined = with_undefined_symbols(
        [*(i for i in undefined_before if exists(i.name) and i.name not in examined.files), *examined.items]
    )
    still = {(path, symbol) for path, item in undefined.items() for symbol in item.undefined}
    # After a failure of the probe, that a fault was not found again says nothing.
    kept = [f for f in earlier if f not in stale or examined.failures or undefined_in(f) & still]
    unchanged = examined.files - old_but_unseen - set(impact.changed)
    # A file that was left waiting is examined some transactions after the one that broke it.
    changed = changed_since(audit.root, 0 if old.due else old.made / 1e9)
    dropped = dropped_symbols(audit.linker, undefined_before, examined.items, changed, unchanged.__contains__)
    known = {finding.key for finding in previous.findings} if previous else set()
    first_look = {f.key for f in examined.findings if f.key not in known and _importers(f) <= old_but_unseen}

    pythons = _examine_environments(audit, new.environments)
    # An index that was cut short may never have reached an environment.
    met = [f"{folder}/" for folder in (new if old.complete else old).environments]
    first_look |= {f.key for f in pythons.findings if not f"{_files(f)[0]}/".startswith(tuple(met))}

    def with_stacks(stacks: Report) -> Report:
        findings = merge([*stacks.findings, *pythons.findings, *examined.findings, *kept], general=[LINKAGE])
        findings = [
            with_first_examined(f, old_but_unseen & examined.files) if f.key in known else f for f in findings
        ]
        report = replace(
            stacks,
            command="hook",
            findings=with_dropped(findings, dropped),
            failures=(*stacks.failures, *pythons.failures, *examined.failures[:1]),
            not_checked=(*stacks.not_checked, *search.gaps(_EVERYTHING)),
            inventory=(*stacks.inventory, *undefined.values()),
            scope=replace(
                stacks.scope, targets=(_EVERYTHING,), all=True, first_look=tuple(sorted(first_look))
            ),
        )
        return _with_coverage(report, new, len(impact.binaries))

    return with_stacks, new


def _examine(
    audit: Audit, impact: Impact, first: Sequence[str], queue: Sequence[str], deadline: float
) -> _Examined:
    done = _Examined(set(), [], [], [])
    options = replace(audit.options, only=(LINKAGE,))
    at = 0
    while (first or at < len(queue)) and (at == 0 or time.monotonic() < deadline):
        files = impact.with_users([*first, *queue[at : at + _BATCH]])
        target = Target("folder", _EVERYTHING, Scenario(audit.root, env=audit.env), files)
        report = examine(replace(audit, options=options, targets=(target,)))
        done.findings.extend(report.findings)
        done.failures.extend(report.failures)
        done.items.extend(report.inventory)
        done.files.update(() if report.failures else files)
        first, at = (), at + _BATCH
    return done


def _examine_environments(audit: Audit, environments: Sequence[str]) -> Report:
    target = Target("folder", _EVERYTHING, Scenario(audit.root), environments=tuple(environments))
    return examine(replace(audit, options=replace(audit.options, only=(PYTHON,)), targets=(target,)))


def _interfaces(audit: Audit, impact: Impact, old: Index, examined: set[str]) -> dict[str, str]:
    gone = set(impact.gone)
    found = {path: packed for path, packed in old.interfaces.items() if path not in gone}
    for path in examined - found.keys():
        if impact.binaries[path].name in impact.users:
            found[path] = interface(audit.linker.readable(path))
    return found


def _files(finding: Finding) -> list[str]:
    return [culprit.path for culprit in finding.culprits]


def _importers(finding: Finding) -> set[str]:
    """The files whose imports fail, or else all of the finding's files."""
    sources = {evidence.source for evidence in finding.evidence if evidence.bad and evidence.source}
    return sources or set(_files(finding))


def _with_coverage(report: Report, index: Index, total: int) -> Report:
    waiting = len({*index.due, *index.unseen})
    examined = counted(total - waiting, "installed file")
    checked = Checked(LINKAGE, f"libraries, versions and symbols for {examined}", _EVERYTHING)
    gaps = []
    if waiting or not index.complete:
        what = counted(waiting, "installed file") + ("" if index.complete else " and some folders")
        gaps.append(NotChecked(LINKAGE, f"{what}, which the next transaction or boot takes up", _EVERYTHING))
    return replace(report, checked=(*report.checked, checked), not_checked=(*report.not_checked, *gaps))
