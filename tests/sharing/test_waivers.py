import contextlib
import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.audit.waivers import Entry, parse_waivers, waive
from envaudit.errors import AuditError
from envaudit.report.records import Finding, Report
from tests.support import cc
from tests.support.cli import envaudit, scan_json

KEY, DAY = "linkage.missing-library:libgone.so.1", datetime.date(2030, 1, 31)
TEXT = f'[[waiver]]\nkey = "{KEY}"\nreason = "Déjà vu"\nexpires = 2030-01-31\n'
REPORT = Report(findings=(Finding(KEY.partition(":")[0], KEY, "linkage", "error", "predicted", "title"),))


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
        *(TEXT.replace("\n", end).encode() for end in ("\r\n", "\r", " \n\n")),
        TEXT.replace("waiver", "Waiver").replace("key", "KEY").replace("2030-01-31", '"2030-01-31"').encode(),
    ],
)
def test_the_file_as_people_save_it(content):
    assert parse_waivers(content) == (Entry(KEY, "Déjà vu", DAY),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("latin-1"), "line 3 is not UTF-8"),
        (TEXT.replace("[[waiver]]", "[waiver]").encode(), "double brackets"),
        (TEXT.replace("waiver", "waivers").encode(), "did you mean waiver"),
        (TEXT.replace("expires", "expiry").encode(), "waiver 1: .*did you mean expires"),
        (TEXT.replace("Déjà vu", " ").encode(), "needs a reason"),
        (TEXT.replace("2030-01-31", '"01/02/2030"').encode(), "year, month, day"),
    ],
)
def test_a_mistake_is_named(content, message):
    with pytest.raises(AuditError, match=message):
        parse_waivers(content)


@given(st.integers(0, len(TEXT)), st.binary(max_size=8))
def test_any_damage_gives_waivers_or_a_message(at, patch):
    with contextlib.suppress(AuditError):
        assert all(entry.key and entry.reason for entry in parse_waivers(TEXT.encode()[:at] + patch))


@pytest.mark.parametrize(
    ("key", "matches"),
    [
        (KEY, True),
        ("linkage.missing-library", True),
        ("linkage.*:libgone*", True),
        (KEY[:-2], False),
        ("linkage", False),
    ],
)
def test_what_a_key_covers(key, matches):
    report = waive(REPORT, [Entry(key, "why")])
    assert (bool(report.findings[0].waiver), "unused" in str(report.notes)) == (matches, not matches)


def test_a_waiver_holds_on_its_last_day_and_no_longer():
    assert not waive(REPORT, [Entry(KEY, "why", DAY)], DAY).findings[0].is_fault
    late = waive(REPORT, [Entry(KEY, "why", DAY)], DAY + datetime.timedelta(1))
    assert late.findings[0].is_fault
    assert "expired on 2030-01-31" in late.notes[0]


def test_a_waived_finding_stays_in_the_report_and_passes(tmp_path):
    program = cc.program(
        tmp_path / "app", "int main(void) {}", cc.library(tmp_path / "libgone.so.1", "int g;")
    )
    (tmp_path / "envaudit.toml").write_text(TEXT.replace("2030", "2999"))
    options = (program, "--static", "--only", "linkage")
    answer = scan_json(*options, cwd=tmp_path)
    assert (answer.status, answer.one("linkage")["waiver"]["reason"]) == (0, "Déjà vu")
    brief, whole = (envaudit("scan", *options, *more, cwd=tmp_path).stdout for more in ([], ["--verbose"]))
    cause = answer.one("linkage")["cause"].partition(". ")[0]
    assert ("Déjà vu" in brief, cause in brief, cause in whole) == (True, False, True)
    assert scan_json(*options, "--config", "/dev/null", cwd=tmp_path).status == 1
    done = envaudit("scan", *options, "--config", tmp_path / "absent.toml")
    assert (done.returncode, "absent.toml" in done.stderr) == (2, True)
