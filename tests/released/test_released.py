"""Files that a release stored open whole in every later one.

The folder `c0d9e3b` holds what that release wrote on a host named `workstation`, whose files lay in `/srv`.
Never edit or regenerate them: they stand for the files that users keep.

- `reports/scan-host.json`: PoCL 7.1 beside Rusticl, and no GPU. It was also saved with `--save`.
- `reports/scan-targets.json`: two programs meet one stale library, and twelve more lack another library.
- `reports/scan-waived.json`: the same scan, with `envaudit.toml`.
- `reports/tools-working.json`, `tools-broken.json`: 105 programs, before and after their library went.
- `reports/run.json`, `crash.json`, `fix.json`: `run --bisect`, `run` on a segfault, and `fix --apply`.
- `before-fixes`, `after-fixes`: `/srv` around three fixes: a launcher, an activation script and a manifest.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from envaudit import read_report, to_json
from envaudit.audit.waivers import read_waivers, waive
from envaudit.history.compare import compare
from envaudit.history.store import Store
from envaudit.host.state import state_folder
from envaudit.report.render import Style, render
from tests.support.cli import Answer, report_json
from tests.support.fixing import undo

RELEASE = Path(__file__).with_name("c0d9e3b")
STATE = "state/envaudit/workstation"
REPORTS = ["scan-host", "scan-targets", "scan-waived", "run", "crash", "fix", "tools-working", "tools-broken"]
CONFLICT = "opencl.vendor-conflict:pocl+rusticl"
MISSING = "linkage.missing-library:libgone.so.1"
SHADOWED = "linkage.shadowed-library:libsum.so.1"


def stored(name):
    return RELEASE / "reports" / f"{name}.json"


def leaves(value, place=""):
    """Each plain value in a JSON document, by its place."""
    if not isinstance(value, dict | list):
        return {place: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, member in members for at, leaf in leaves(member, f"{place}/{key}").items()}


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_keeps_every_value_and_fits_the_schema(name):
    before = leaves(dict(Answer(stored(name).read_text())))
    after = leaves(dict(Answer(to_json(read_report(str(stored(name)))))))
    assert {place: after.get(place, "lost") for place in before} == before


@pytest.mark.parametrize("form", ["text", "markdown", "html", "junit", "sarif"])
@pytest.mark.parametrize("name", REPORTS)
def test_a_report_is_drawn_in_every_format(name, form):
    report = read_report(str(stored(name)))
    page = render(report, form, Style()).replace("\\", "")
    assert page.strip()
    assert [finding.id for finding in report.findings if finding.is_fault and finding.id not in page] == []


def test_the_command_opens_a_report():
    answer = report_json("report", stored("scan-host"))
    finding = answer.one("opencl")
    assert (answer.status, finding["key"], finding["verdict"]) == (1, CONFLICT, "confirmed")
    assert (len(finding["experiments"]), len(finding["remedies"])) == (4, 3)
    assert {gap["probe"] for gap in answer["not_checked"]} == {"cuda", "rocm"}


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_does_not_differ_from_itself(name):
    report = read_report(str(stored(name)))
    assert compare(report, report).findings == ()


def test_two_reports_are_compared():
    answer = report_json("diff", stored("tools-working"), stored("tools-broken"))
    assert (answer.status, [finding["key"] for finding in answer["findings"]]) == (1, [MISSING])


def test_a_saved_report_is_still_found_by_its_scope():
    shutil.copytree(RELEASE / "after-fixes" / STATE / "reports", state_folder(os.environ) / "reports")
    report = read_report(str(stored("scan-host")))
    assert [saved.findings for _, saved in Store.of_user(os.environ).reports(report.scope)] == [
        report.findings
    ]


def test_the_waivers_cover_what_they_did():
    waivers = read_waivers(str(RELEASE / "envaudit.toml"))
    assert len(waivers) == 3
    then = read_report(str(stored("scan-waived")))
    now = waive(read_report(str(stored("scan-targets"))), waivers)
    assert {f.key: f.waiver for f in now.findings} == {f.key: f.waiver for f in then.findings}
    assert [finding.key for finding in now.findings if finding.is_fault] == [SHADOWED]
    assert report_json("report", stored("scan-host"), "--config", RELEASE / "envaudit.toml").status == 0


def test_undo_takes_back_each_fix_of_the_journal(tmp_path):
    srv = shutil.copytree(RELEASE / "after-fixes", tmp_path / "srv")
    shutil.rmtree(srv / STATE / "reports")
    state = (srv / STATE).rename(state_folder({"XDG_STATE_HOME": str(srv / "state")}))
    # The modes that the release gave, whatever the umask of this checkout.
    for path in [srv, *srv.rglob("*")]:
        path.chmod(0o755 if path.is_dir() or os.access(path, os.X_OK) else 0o644)
    for path in state.glob("journal/*.json"):
        record = json.loads(path.read_text())
        for step in record["steps"]:
            step["path"] = str(srv / step["path"].replace(STATE, str(state.relative_to(srv)))[len("/srv/") :])
        path.write_text(json.dumps(record))

    assert [undo(env={"XDG_STATE_HOME": srv / "state"}).status for _ in range(3)] == [0, 0, 0]
    (state / "journal/lock").unlink()
    assert files(srv) == files(RELEASE / "before-fixes")
