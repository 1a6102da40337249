import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from envaudit.errors import AuditError
from envaudit.history.store import REPORTS_KEPT, SCOPES_KEPT, Store
from tests.support import cc
from tests.support.cli import envaudit, report_json, scan_json


def test_the_history_is_bounded_and_ordered_whatever_the_clock_does(tmp_path, sample):
    store = Store(tmp_path)
    for number in range(REPORTS_KEPT + 3):
        store.save(replace(sample, created=f"{2999 - number}-01-01T00:00:00+00:00", seconds=number))
    assert [report.seconds for _, report in store.reports(sample.scope)] == list(
        range(REPORTS_KEPT + 2, 2, -1)
    )


def test_the_scopes_are_bounded(tmp_path, sample):
    store = Store(tmp_path)
    for number in range(SCOPES_KEPT + 2):
        path = store.save(replace(sample, scope=replace(sample.scope, targets=(f"pid {number}",))))
        os.utime(path.parent, (number, number))
    kept = [report.scope.targets for report in store.newest_of_each()]
    assert (len(kept), kept[0]) == (SCOPES_KEPT, (f"pid {SCOPES_KEPT + 1}",))


def test_a_scopes_folder_keeps_its_name(tmp_path, sample):
    assert Store(tmp_path).series(sample.scope).name == "b0b96ea9ad5c"


def test_scans_that_end_together_are_all_kept(tmp_path, sample):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(Store(tmp_path).save, [sample] * 8))) == 8


def test_a_failed_write_leaves_the_history_as_it_was(tmp_path, sample, monkeypatch):
    store = Store(tmp_path)
    first = store.save(sample)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(AuditError, match="No space left"):
        store.save(sample)
    assert {path.name for path in first.parent.iterdir()} == {first.name, ".lock"}


def test_no_report_that_the_user_saved_is_removed(sample):
    store = Store.of_user(os.environ)
    saved = [store.save(sample) for _ in range(REPORTS_KEPT + 1)]
    for number in range(SCOPES_KEPT + 1):
        store.save(replace(sample, scope=replace(sample.scope, targets=(f"pid {number}",))))
    assert all(path.exists() for path in saved)


def test_only_its_owner_may_read(tmp_path, sample):
    before = os.umask(0)
    try:
        path = Store(tmp_path / "a/b").save(sample)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not any(folder.stat().st_mode & 0o077 for folder in list(path.parents)[:3])


@pytest.fixture
def program(tmp_path):
    library = cc.library(tmp_path / "libone.so", "int one(void) { return 1; }")
    source = "int one(void); int main(void) { return one(); }"
    return cc.program(tmp_path / "app", source, library, f"-Wl,-rpath,{tmp_path}", "-Wl,--enable-new-dtags")


SCOPE = ("--only", "linkage", "--static")


def test_a_bare_diff_takes_the_only_scope_that_is_saved(program, tmp_path):
    saved = scan_json(*SCOPE, program, "--save")
    (tmp_path / "libone.so").unlink()
    bare = report_json("diff")
    assert (bare.status, bare["scope"]) == (1, saved["scope"])

    scan_json(*SCOPE, tmp_path, "--save")
    assert envaudit("diff").returncode == 2


def test_diff_compares_with_the_newest_report_of_its_scope(program, tmp_path):
    nothing = envaudit("diff", *SCOPE, program)
    assert (nothing.returncode, nothing.stdout) == (2, "")
    assert f"`envaudit scan --save --static --only linkage {program}`" in nothing.stderr

    saved = Path(scan_json(*SCOPE, program, "--save")["notes"][-1].removeprefix("Saved as "))
    other = envaudit("diff", *SCOPE)
    assert other.returncode == 2
    assert f"There are reports for `envaudit diff --static --only linkage {program}`" in other.stderr

    copy = cc.library(tmp_path / "other/libone.so", "int one(void) { return 2; }")
    moved = report_json("diff", *SCOPE, program, env={"LD_LIBRARY_PATH": copy.parent})
    kinds = {each["kind"]: each for each in moved["comparison"]["differences"]}
    assert (moved.status, kinds["winner"]["new"], kinds["variable"]["subject"]) == (
        0,
        str(copy),
        "LD_LIBRARY_PATH",
    )

    (tmp_path / "libone.so").unlink()
    saved.with_name("000002-Z.json").write_text("{")
    broken = report_json("diff", *SCOPE, program, "--save")
    assert (broken.status, broken.one("")["id"]) == (1, "linkage.missing-library")
    assert "passed over" in broken["notes"][0]
    assert report_json("diff", saved).status == 1

    again = envaudit("diff", *SCOPE, program)
    assert again.returncode == 0
    assert "No new errors and no new warnings; 1 fault from before" in again.stdout


def test_a_report_that_cannot_be_saved_is_still_shown(program):
    done = envaudit("scan", *SCOPE, program, "--save", env={"XDG_STATE_HOME": program})
    assert (done.returncode, "No errors" in done.stdout) == (2, True)
    assert "cannot save the report" in done.stderr


def test_only_a_diff_can_tell_a_dropped_symbol_from_a_hosts(tmp_path):
    provider = cc.library(tmp_path / "libdep.so.1", "void alpha(void) {} void beta(void) {}")
    source = "void alpha(void), beta(void), host(void); void f(void) { alpha(); beta(); host(); }"
    user = cc.library(tmp_path / "libuser.so.1", source, provider, "-Wl,-rpath,$ORIGIN")
    scan_json(*SCOPE, user, "--save")
    cc.library(provider, "void alpha(void) {}")
    assert not scan_json(*SCOPE, user).alarms
    broken = report_json("diff", *SCOPE, user, "--save")
    assert (broken.status, broken.one("")["title"]) == (
        1,
        "libuser.so.1 is broken: libdep.so.1 no longer defines beta",
    )
    cc.library(provider, "void alpha(void) {} void beta(void) {}")
    assert [f["key"] for f in report_json("diff", *SCOPE, user)["comparison"]["resolved"]] == [
        broken.one("")["key"]
    ]
