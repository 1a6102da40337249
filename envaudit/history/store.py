"""The private history of reports, with a folder for each scope, and repeating a scan that was saved."""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ..audit import registry
from ..audit.assemble import scope_of
from ..audit.context import Audit
from ..audit.options import Options
from ..audit.probe_names import FIRST_PROBES
from ..audit.progress import Progress
from ..audit.scanner import examine, open_audit, scan
from ..errors import AuditError
from ..files import write_atomically
from ..host import ostree
from ..host.machine import describe
from ..host.state import close_folder, make_folder, state_folder
from ..lazy import dataclass
from ..report.commands import SCOPE_FLAGS, scope_options
from ..report.reading import NewerReportError, ReportError, read_report
from ..report.records import Report, Scope
from ..report.render import render

REPORTS_KEPT, SCOPES_KEPT = 20, 50
# The number orders them, since a clock can go back. The time is for people.
_NAME = re.compile(r"([0-9]{6,12})-[0-9TZ]*\.json")
_SCOPE_NAME = re.compile("[0-9a-f]{12}")


@dataclass(frozen=True, slots=True)
class Store:
    folder: Path
    bounded: bool = True
    """The oldest reports make room for new ones, as they must where nobody asked for each to be saved."""

    @classmethod
    def of_user(cls, env: Mapping[str, str]) -> Store:
        """The store of `--save`. Any report in it may be someone's baseline, so none is ever removed."""
        return cls(state_folder(env) / "reports", bounded=False)

    def save(self, report: Report) -> Path:
        series = self.series(report.scope)
        try:
            make_folder(series)
            # Two scans that end together must take two numbers.
            with locked(series, wait=True):
                earlier = _files(series)
                number = _number(earlier[0]) + 1 if earlier else 1
                path = series / f"{number:06}-{re.sub('[^0-9T]', '', report.created[:19])}Z.json"
                write_atomically(path, render(report, "json").encode(), 0o600)
                surplus = earlier[REPORTS_KEPT - 1 :] if self.bounded else []
                for old in [*surplus, *series.glob(".envaudit-*.tmp")]:
                    old.unlink(missing_ok=True)
        except OSError as error:
            raise AuditError(f"cannot save the report in {series}: {error.strerror}") from error
        for age, folder in enumerate(self._all_series()):
            close_folder(folder)
            if self.bounded and age >= SCOPES_KEPT:
                shutil.rmtree(folder, ignore_errors=True)
        return path

    def reports(self, scope: Scope, passed_over: list[str] | None = None) -> Iterator[tuple[Path, Report]]:
        """The saved reports of this scope, newest first. Errors of damaged ones go to `passed_over`."""
        for path in _files(self.series(scope)):
            try:
                yield path, read_report(str(path))
            except NewerReportError:
                raise
            except ReportError as error:
                if passed_over is not None:
                    passed_over.append(str(error))

    def newest_of_each(self) -> Iterator[Report]:
        """The newest report of each scope, the most recent first."""
        for path in (path for series in self._all_series() for path in _files(series)[:1]):
            with contextlib.suppress(ReportError):
                yield read_report(str(path))

    def series(self, scope: Scope) -> Path:
        """The scope's folder. Its name is part of the saved format, and must survive new `Scope` fields."""
        names = ("all", "static", "no_gpu", "thorough", "execute", "with_host")
        flags = [name for name in names if getattr(scope, name)]
        flags += [scope.host] if scope.host else []
        identity = json.dumps([scope.root, sorted(scope.targets), _lasting(scope.probes), flags])
        return self.folder / hashlib.sha256(identity.encode()).hexdigest()[:12]

    def _all_series(self) -> list[Path]:
        try:
            folders = [path for path in self.folder.iterdir() if _SCOPE_NAME.fullmatch(path.name)]
            return sorted(folders, key=lambda path: path.stat().st_mtime_ns, reverse=True)
        except OSError:
            return []


def _lasting(probes: Collection[str]) -> list[str]:
    """The probes as a scope's folder counts them, so that a release with a new probe finds older reports."""
    points = registry.installed()
    built_in = {name for name, point in points.items() if point.value.startswith("envaudit.probes.")}
    later = built_in - set(FIRST_PROBES)
    return sorted(set(probes) - later if later < set(probes) else probes)


def _files(series: Path) -> list[Path]:
    try:
        return sorted(
            (path for path in series.iterdir() if _NAME.fullmatch(path.name)), key=_number, reverse=True
        )
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        raise AuditError(f"the reports in {series.parent} are private; read them with sudo") from None
    except OSError as error:
        raise AuditError(f"cannot read {series}: {error.strerror}") from error


def _number(path: Path) -> int:
    return int(path.name.partition("-")[0])


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Hold the folder's lock. Gives False if another process has it and `wait` is not set."""
    # Only its owner can open the lock, so no other user can keep a scan or the hooks from running.
    descriptor = os.open(folder / ".lock", os.O_WRONLY | os.O_CREAT, 0o600)
    with open(descriptor, "wb") as lock:
        is_free = True
        try:
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_free = False
        except OSError:
            # Some cluster file systems are mounted without locks. A report is saved there all the same.
            if not wait:
                raise
        yield is_free


def saved_and_now(
    options: Options, env: Mapping[str, str], progress: Progress | None
) -> tuple[Report, Report]:
    """The newest saved report of this scope, and a new scan.

    With none saved, an image-based system's previous deployment stands in. Failing that, options that name
    no scope mean the only one that is saved. Any other case raises before a probe has run.
    """
    probes = registry.select(options.only, options.skip, registry.installed())
    store, damaged = Store.of_user(env), list[str]()
    with open_audit(options, env=env, progress=progress) as audit:
        scope = scope_of(audit, probes)
        saved = next(store.reports(scope, damaged), None)
        old = saved[1] if saved else _of_previous_deployment(options, audit)
        now = examine(audit) if old else None
    if old is None or now is None:
        if damaged or _arguments(options) or (sole := _sole_scan(store)) is None:
            raise AuditError(_nothing_saved(store, options, damaged))
        sole = replace(sole, timeout=options.timeout, budget=options.budget, max_size=options.max_size)
        return saved_and_now(sole, env, progress)
    notes = [f"A saved report was passed over: {why}" for why in damaged]
    if saved is None:
        notes.append("No report is saved, so the baseline is the previous deployment, which is only read.")
    return old, replace(now, notes=(*now.notes, *notes))


def _sole_scan(store: Store) -> Options | None:
    """The options of the only scope that is saved, if they are not the default ones and can be repeated."""
    scopes = [report.scope for report in itertools.islice(store.newest_of_each(), 2)]
    # A process id may have been reused, and only the user may ask for --execute.
    if len(scopes) != 1 or scopes[0].pid or scopes[0].execute:
        return None
    options = options_of(scopes[0])
    return options if _arguments(options) else None


def _of_previous_deployment(options: Options, audit: Audit) -> Report | None:
    """The report that a static scan would have given just before the booted deployment took over."""
    found = ostree.deployments(audit.root)
    if found is None or found.previous is None or options.pid:
        return None
    root = ostree.DeployedRoot(audit.root, found.previous)
    report = scan(replace(options, static=True), env=audit.env, root=root, progress=audit.progress)
    created = datetime.datetime.fromtimestamp(found.booted.sealed - 1, datetime.timezone.utc)
    host = replace(describe(audit.root, audit.env), distribution=report.host.distribution)
    return replace(report, created=created.isoformat(timespec="seconds"), host=host)


def options_of(scope: Scope) -> Options:
    """The options that repeat a scan, less `execute`, which a report from elsewhere must not grant."""
    known = registry.installed()
    named = [t for t in scope.targets if t.startswith("/") and not (scope.all and t == "/")]
    return Options(
        targets=() if scope.with_host else tuple(named),
        root=scope.root,
        pid=scope.pid,
        unit=scope.unit,
        jupyter=scope.jupyter,
        host=scope.host,
        only=() if set(scope.probes) >= set(known) else tuple(name for name in scope.probes if name in known),
        **{flag: getattr(scope, flag) for flag in SCOPE_FLAGS if flag != "execute"},
    )


def _nothing_saved(store: Store, options: Options, damaged: list[str]) -> str:
    message = (
        f"no report of this scope is saved; run `envaudit scan --save{_arguments(options)}` before a change"
    )
    others = (replace(options_of(r.scope), execute=r.scope.execute) for r in store.newest_of_each())
    if lines := [f"`envaudit diff{_arguments(other)}`" for other in itertools.islice(others, 3)]:
        message += f". There are reports for {', '.join(lines)}"
    return message + "".join(f". Passed over {why}" for why in damaged[:1])


def _arguments(options: Options) -> str:
    host = options.host and os.path.abspath(options.host)
    words = scope_options(replace(options, root=os.path.abspath(options.root), host=host))
    for option, names in (("--only", options.only), ("--skip", options.skip)):
        words += [option, ",".join(names)] if names else []
    return "".join(f" {shlex.quote(word)}" for word in (*words, *options.targets))
