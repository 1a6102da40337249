"""The verdict comes first, the rest is folded away, and a fix's command does what its changes say."""

import os
import subprocess
from dataclasses import replace

import pytest

from envaudit.report import records as r
from envaudit.report.commands import remedy_command
from envaudit.report.render import Style, outline, render
from envaudit.report.status import summary
from envaudit.scenario import Environment, Scenario
from envaudit.triage import match_log
from tests.support import cc
from tests.support.cli import envaudit
from tests.support.reports import HOSTILE

PROBES = tuple(f"probe{number}" for number in range(13))
FAILED = r.Experiment("trial", "trial", "signal", "crashed", runs=2, failures=2)
NOTE = r.Finding("probe0.odd", "probe0.odd:x", "probe0", "info", "confirmed", "zqnote", experiments=(FAILED,))
FAULT = replace(NOTE, severity="error", title="zqtitle", cause="zqcause")
HEALTHY = r.Report(
    findings=(NOTE,),
    checked=tuple(r.Checked(probe, f"{probe} did thing {n} " * 3) for probe in PROBES for n in range(9)),
    not_checked=(r.NotChecked("rocm", "zqgap", kind="no-hardware"),),
    tables=(r.Table("probe0.matrix", "zqmatrix", (), ((r.Cell("✗", "bad"),),)),),
    inventory=(r.Item("probe1", "device", "zqdevice"),),
    scope=r.Scope(probes=PROBES),
)


def with_remedies(*remedies, variables=None, **more):
    finding = replace(FAULT, remedies=remedies)
    return r.Report(findings=(finding,), host=r.Host(variables=variables or {}), **more), finding


def remedy(*change, **more):
    return r.Remedy(" ".join(change), (r.Change(*change),), **more)


@pytest.mark.parametrize("width", [None, 80, 200])
def test_a_healthy_scan_is_short_and_names_every_probe(width):
    text = render(HEALTHY, "text", Style(width=width))
    assert len(text.splitlines()) <= 20
    assert summary(HEALTHY) in text.splitlines()[0]
    assert [word for word in (*PROBES, "zqdevice", "rocm") if word not in text] == []
    assert [word for word in ("✗", "zqnote", "zqmatrix", "zqgap") if word in text] == []


@pytest.mark.parametrize("style", [Style(verbose=True), Style(only=("probe0",))])
def test_what_was_counted_is_shown_on_request(style):
    text = render(HEALTHY, "text", style)
    assert [word for word in ("zqnote", "zqmatrix", "zqgap") if word not in text] == []


def test_a_probe_that_is_not_relevant_is_left_out():
    report = replace(HEALTHY, checked=(r.Checked("probe0", "a"), r.Checked("probe1", "b", relevant=False)))
    assert list(outline.what_works(report)) == ["probe0"]


def test_what_hindered_the_audit_is_never_folded_away():
    gaps = tuple(r.NotChecked("cuda", reason, kind="blocked") for reason in ("zqone", "zqtwo"))
    report = replace(HEALTHY, not_checked=gaps, failures=(r.ProbeFailure("egl", "zqraised"),))
    for name in ("text", "markdown"):
        shown = render(report, name).partition("<details")[0]
        assert [word for word in ("zqone", "zqtwo", "zqraised") if word not in shown] == []
        assert "✓" not in shown


def test_a_fault_that_breaks_much_has_its_answer_within_15_lines():
    report, finding = with_remedies(*(remedy("set-variable", f"ZQ{n}", "1", tested=True) for n in range(5)))
    trials = tuple(replace(FAILED, label=f"driver {n}") for n in range(30))
    finding = replace(finding, experiments=(*trials, r.Experiment("zqcontrol", "control", "passed")))
    text = render(replace(report, findings=(finding,)))
    first = "\n".join(text.splitlines()[:15])
    assert [word for word in ("zqcause", "crashed", "zqcontrol", "export ZQ0=1") if word not in first] == []
    assert ("ZQ2" in text, "ZQ3" in text) == (True, False)


@pytest.mark.parametrize("name", ["text", "markdown", "html"])
@pytest.mark.parametrize("findings", [(), (FAULT,)])
def test_run_gives_the_cause_before_the_frames_and_folds_the_libraries(name, findings):
    crash = r.Crash("SIGSEGV", frames=(r.Frame("/lib/a.so", "zqframe"),))
    run = r.CommandRun(("app",), 139, "crashed", crash=crash, libraries=(r.Culprit("/zqlibrary"),))
    run = replace(run, conclusion=f"{FAULT.title} ({FAULT.id}).", explained_by=(FAULT.key,))
    report = r.Report(command="run", findings=findings, run=run)
    page = render(report, name)
    assert page.count("zqtitle") == 1
    assert "zqlibrary" not in page.partition("zqframe")[2].partition("<details")[0]
    assert page.index("zqtitle") < page.index("zqframe")
    assert "zqlibrary" in render(report, name, Style(verbose=True))


def test_no_fix_stands_twice_or_unsets_what_is_not_set():
    once = remedy("unset-variable", "SET")
    report, finding = with_remedies(
        remedy("unset-variable", "ABSENT"), once, replace(once, summary="again"), variables={"SET": "1"}
    )
    assert [fix.command for fix in outline.fixes(report, finding, Style())] == ["unset SET"]


ODD = HOSTILE.replace("\x00", "").replace(":", "").replace(";", "") + " $(exit 3) '"


@pytest.mark.parametrize(
    ("change", "before"),
    [
        (("set-variable", "LD_LIBRARY_PATH", ODD), "/a"),
        (("unset-variable", "LD_LIBRARY_PATH"), "/a"),
        (("prepend-entry", "LD_LIBRARY_PATH", ODD), "/a b:/c"),
        (("prepend-entry", "LD_LIBRARY_PATH", "/new"), None),
        (("prepend-entry", "PYTHONPATH", "/new"), None),
        (("remove-entry", "LD_LIBRARY_PATH", "/old"), f"/old:{ODD}:/old"),
        (("remove-entry", "LD_LIBRARY_PATH", "/old"), "/old"),
    ],
)
def test_a_shell_makes_of_the_command_what_the_trial_made_of_the_change(change, before):
    name = change[1]
    variables = {} if before is None else {name: before}
    report, finding = with_remedies(remedy(*change), variables=variables)
    script = f"{remedy_command(report, finding, 1)} && exec /usr/bin/env -0"
    done = subprocess.run(["/bin/sh", "-c", script], env=variables, capture_output=True, check=True)
    after = dict(pair.split("=", 1) for pair in os.fsdecode(done.stdout).split("\0")[:-1])
    tried = Scenario(None, None, Environment(variables)).changed(finding.remedies[0].changes)
    assert after.get(name) == tried.env.get(name)


@pytest.mark.parametrize(
    ("unfit", "more"),
    [
        (remedy("set-variable", "A;reboot", "1"), {}),
        (remedy("set-variable", "A", "1", objection="breaks"), {}),
        (remedy("set-variable", "A", "1"), {"scope": r.Scope(root="/mnt")}),
        (remedy("remove-entry", "LD_LIBRARY_PATH", "/set/by/a/launcher"), {}),
        (remedy("update-package", "torch", "pip"), {}),
        (remedy("advice", "Rebuild it"), {}),
    ],
)
def test_no_command_is_given_where_it_could_miss_or_do_harm(unfit, more):
    assert remedy_command(*with_remedies(unfit, **more), 1) == ""


def test_a_library_that_was_checked_for_one_program_is_not_exported():
    preload = remedy("prepend-entry", "LD_PRELOAD", "/a.so", tested=True, automatic=True, reach="program")
    run = r.CommandRun(("app", "-x", "***"), 1, "failed")
    assert remedy_command(*with_remedies(preload, run=run), 1) == "LD_PRELOAD=/a.so <the same command>"
    assert remedy_command(*with_remedies(preload), 1).startswith("envaudit fix ")


def test_no_setting_is_put_before_a_command_that_overrides_it():
    first = remedy("prepend-entry", "LD_LIBRARY_PATH", "/good", tested=True, automatic=True, reach="program")
    run = r.CommandRun(("env", "LD_LIBRARY_PATH=/old", "app"), 1, "failed")
    assert remedy_command(*with_remedies(first, run=run), 1) == ""


def test_what_no_shell_can_do_is_left_to_fix():
    early = remedy("load-first", "/a.so", tested=True)
    command = remedy_command(*with_remedies(early, run=r.CommandRun(("my app",), 1, "failed")), 1)
    assert command == f"envaudit fix --apply --finding {FAULT.key} --remedy 1 --run -- 'my app'"


@pytest.mark.parametrize(("command", "only"), [("diff", ""), ("triage", f" --only {FAULT.probe}")])
def test_the_commands_that_scan_leave_it_to_fix_too(command, only):
    scope = r.Scope(("/v",), (FAULT.probe,), with_host=False)
    report, finding = with_remedies(remedy("load-first", "/a.so", tested=True), command=command, scope=scope)
    apply = f"envaudit fix --apply --finding {FAULT.key} --remedy 1"
    assert remedy_command(report, finding, 1) == f"{apply}{only} /v"


def test_fix_is_not_offered_for_what_only_a_log_led_to():
    early, scope = remedy("load-first", "/a.so", tested=True), r.Scope(probes=(FAULT.probe,))
    report, finding = with_remedies(early, command="triage", scope=scope)
    assert remedy_command(report, replace(finding, probe="triage"), 1) == ""


def test_a_package_is_changed_in_the_environment_that_holds_it():
    report, finding = with_remedies(remedy("install-package", "a<2", "pip"), scope=r.Scope(("/v", "/w")))
    culprit = r.Culprit("/w/lib/python3.12/site-packages/a.so", r.Package("a", "2", "pip"))
    command = remedy_command(report, replace(finding, culprits=(culprit,)), 1)
    assert command == "/w/bin/python3 -m pip install 'a<2'"


def test_the_first_command_of_a_real_report_cures_the_program(tmp_path):
    for name in ("good", "old one"):
        (tmp_path / name).mkdir()
    good = cc.library(tmp_path / "good/libsum.so", "int sum(void) { return 0; }", "-Wl,-soname,libsum.so")
    cc.library(tmp_path / "old one/libsum.so", "int other;", "-Wl,-soname,libsum.so")
    app = cc.program(tmp_path / "app", "int sum(void); int main(void) { return sum(); }", good)
    env = {"LD_LIBRARY_PATH": f"{tmp_path}/old one:{tmp_path}/good"}
    lines = envaudit("scan", "--only", "linkage", app, env=env).stdout.splitlines()
    command = next(line for line in lines[:15] if line.split()[:1] == ["export"])
    statuses = [
        subprocess.run(["/bin/sh", "-c", f"{first}; {app}"], env=env, capture_output=True, check=False)
        for first in (":", command)
    ]
    assert [done.returncode for done in statuses] == [127, 0]


def test_triage_unsets_only_what_is_set(monkeypatch):
    log = b"vkCreateInstance failed with ERROR_INCOMPATIBLE_DRIVER\n"

    def unset():
        changes = [c for match in match_log(log) for each in match.finding().remedies for c in each.changes]
        return [change.subject for change in changes if change.kind == "unset-variable"]

    assert unset() == []
    monkeypatch.setenv("VK_DRIVER_FILES", "/gone.json")
    assert unset() == ["VK_DRIVER_FILES"]
