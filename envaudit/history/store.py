"""A private history of reports: a folder for each scope, and in it a numbered file for each report."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import AuditError
from ..files import write_atomically
from ..host.state import close_folder, make_folder, state_folder
from ..report.records import Report, Scope
from ..report.render import render
from .reading import NewerReportError, ReportError, read_report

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
        """What `--save` keeps. Any of these reports may be someone's baseline, so none is ever removed."""
        return cls(state_folder(env) / "reports", bounded=False)

    def save(self, report: Report) -> Path:
        series = self.series(report.scope)
        try:
            make_folder(series)
            with _locked(series):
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
        """Those of this scope, the newest first. Why a damaged one was left out goes to `passed_over`."""
        for path in _files(self.series(scope)):
            try:
                yield path, read_report(str(path))
            except NewerReportError:
                raise
            except ReportError as error:
                if passed_over is not None:
                    passed_over.append(str(error))

    def newest_of_each(self) -> Iterator[Report]:
        """One for each scope, the most recent first."""
        for path in (path for series in self._all_series() for path in _files(series)[:1]):
            with contextlib.suppress(ReportError):
                yield read_report(str(path))

    def series(self, scope: Scope) -> Path:
        """The name is part of the saved format, so a new field of `Scope` must not change it."""
        flags = [
            name
            for name in ("all", "static", "no_gpu", "thorough", "execute", "with_host")
            if getattr(scope, name)
        ]
        identity = json.dumps([scope.root, sorted(scope.targets), sorted(scope.probes), flags])
        return self.folder / hashlib.sha256(identity.encode()).hexdigest()[:12]

    def _all_series(self) -> list[Path]:
        try:
            folders = [path for path in self.folder.iterdir() if _SCOPE_NAME.fullmatch(path.name)]
            return sorted(folders, key=lambda path: path.stat().st_mtime_ns, reverse=True)
        except OSError:
            return []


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
def _locked(series: Path) -> Iterator[None]:
    """So that two scans which end together take two numbers."""
    descriptor = os.open(series / ".lock", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        # Some cluster file systems are mounted without locks.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
