"""What could not be checked is never a pass, and what is merely absent or left out is no failure."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from envaudit.audit.assemble import assemble
from envaudit.audit.options import Options
from envaudit.audit.scanner import open_audit
from envaudit.history.fleet import group_reports
from envaudit.report.codec import decode, encode
from envaudit.report.records import Checked, CommandRun, Finding, NotChecked, Report, Scope
from envaudit.report.render import Style, render
from envaudit.report.status import exit_status, with_blockers
from tests.support import cc
from tests.support.canaries import python_canary
from tests.support.cli import envaudit, scan_json
from tests.support.tree import write_tree

DONE = (Checked("linkage", "all", "/good"),)
SCOPE = Scope(targets=("/good", "/other"), probes=("linkage",))


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return cc.program(tmp_path_factory.mktemp("good") / "good", "int main(void) {}")


def blocked(answer):
    return [gap["target"] for gap in answer["not_checked"] if gap["kind"] == "blocked"]


@pytest.mark.parametrize(
    ("checked", "kind", "target", "status"),
    [
        (DONE, "blocked", None, 2),
        (DONE, "partial", "/good", 0),
        (DONE, "partial", "/other", 2),
        (DONE, "excluded", "/other", 0),
        ((), "partial", None, 2),
        ((), "no-hardware", None, 0),
        ((), "excluded", None, 0),
    ],
)
def test_the_kind_of_a_gap_decides_in_every_format(checked, kind, target, status):
    report = Report(checked=checked, not_checked=(NotChecked("linkage", "zqx", target, kind),), scope=SCOPE)
    assert exit_status(report) == status
    junit = ElementTree.fromstring(render(report, "junit", Style()))
    assert (junit.get("errors") != "0") == bool(status)
    (run,) = json.loads(render(report, "sarif", Style()))["runs"]
    assert run["invocations"][0]["executionSuccessful"] == (not status)
    assert any(gap.kind == "blocked" for gap in with_blockers(report).not_checked) == bool(status)
    if status:
        assert all("zqx" in render(report, name, Style()).splitlines()[0] for name in ("text", "markdown"))


def test_a_scan_that_yields_nothing_and_an_unmet_requirement_are_no_pass():
    assert exit_status(Report(scope=SCOPE)) == 2
    report = Report(checked=DONE, not_checked=(NotChecked("cuda", "none", kind="no-hardware"),))
    assert exit_status(with_blockers(report, ["linkage"])) == 0
    assert exit_status(with_blockers(report, ["cuda"])) == 2


def test_a_gap_saved_without_a_kind_opens():
    assert decode(NotChecked, {"probe": "rocm", "reason": "none"}).kind == "partial"


def test_one_unchecked_host_is_not_hidden_by_the_others(tmp_path):
    healthy = Report(checked=DONE, scope=SCOPE)
    files = [tmp_path / "a.json", tmp_path / "b.json"]
    for file, report in zip(files, (healthy, replace(healthy, checked=())), strict=True):
        file.write_text(json.dumps(encode(report)))
    assert exit_status(group_reports([str(files[0])])) == 0
    assert exit_status(group_reports(list(map(str, files)))) == 2


@pytest.mark.parametrize("name", ["text", "markdown", "html"])
def test_the_report_on_a_crash_is_headed_by_the_crash(name):
    lead = Finding("triage.known", "triage.known:x", "triage", "info", "suspected", "a lead")
    report = Report(command="run", findings=(lead,), run=CommandRun(("app",), 139, "died of zqx"))
    page = render(report, name, Style())
    assert "zqx" in (page.partition("</h1>")[0] if name == "html" else page.splitlines()[0])


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("return 'fine'", 0),
        ("raise UnavailableError('no device', 'no-hardware')", 0),
        ("raise UnavailableError('unknown API')", 0),
        ("raise UnavailableError('busy', 'blocked')", 2),
        ("raise KeyError('a defect')", 2),
        ("import os; os.kill(os.getpid(), 9)", 2),
    ],
)
def test_a_blocked_canary_counts_though_its_probe_says_nothing(tmp_path, body, status):
    canary = python_canary(tmp_path, f"from .reply import UnavailableError\n{body}")
    with open_audit(Options(), targets=[]) as audit:
        audit.lab.run(canary)
        assert exit_status(assemble(audit, DONE, ["linkage"])) == status


@pytest.mark.parametrize("options", [Options(static=True), Options(no_gpu=True)])
def test_a_canary_that_the_options_leave_out_does_not(tmp_path, options):
    with open_audit(options, targets=[]) as audit:
        assert audit.lab.run(replace(python_canary(tmp_path, "pass"), gpu=True)).gap == "excluded"
        assert exit_status(assemble(audit, DONE, ["linkage"])) == 0


def test_each_named_target_that_cannot_be_tried_blocks(tmp_path, good):
    wrapper, empty = tmp_path / "wrapper", tmp_path / "empty"
    wrapper.write_text(f'#!/bin/sh\nif [ -n "$V" ]; then set -x; fi\nexec {good}\n')
    empty.mkdir()
    musl = cc.program(tmp_path / "musl", "int main(void) {}", "-Wl,-dynamic-linker,/lib/ld-musl-x86_64.so.1")
    answer = scan_json("--only", "linkage", good, wrapper, empty, musl)
    assert (answer.status, blocked(answer)) == (2, [str(wrapper), str(empty), str(musl)])


def test_a_root_without_a_loader_is_one_obstacle_for_all_probes(tmp_path):
    (tmp_path / "etc").mkdir()
    answer = scan_json("--root", tmp_path)
    blocking = [gap["probe"] for gap in answer["not_checked"] if gap["kind"] == "blocked"]
    assert (answer.status, blocking) == (2, ["targets"])


def test_a_program_that_uses_no_gpu_stack_passes_its_probe(good):
    assert scan_json("--only", "rocm", good).status == 0


def test_a_truncated_program_beside_a_good_one_is_a_fault(tmp_path, good):
    cut = tmp_path / "cut"
    cut.write_bytes(good.read_bytes()[:3000])
    answer = scan_json("--only", "linkage", cut, good)
    assert answer.status == 1
    assert answer.one("linkage.damaged-library")["culprits"][0]["path"] == str(cut)


def test_a_folder_that_is_no_root_blocks(tmp_path):
    write_tree(tmp_path, {"oci-layout": "{}"})
    answer = scan_json("--only", "rocm", "--root", tmp_path)
    assert (answer.status, blocked(answer)) == (2, [None])


def test_the_hook_says_once_that_it_could_check_nothing(tmp_path):
    (root := tmp_path / "root").mkdir()
    history = {"ENVAUDIT_HOOK_HISTORY": tmp_path / "history"}
    first, second = (envaudit("hook", "--root", root, env=history) for _ in range(2))
    assert (first.returncode, str(root) in first.stdout, second.stdout) == (0, True, "")


def test_each_probe_is_listed_for_each_target(good, tmp_path):
    other = cc.library(tmp_path / "libother.so", "")
    answer = scan_json("--static", good, other.parent)
    listed = {(each["probe"], each["target"]) for each in (*answer["checked"], *answer["not_checked"])}
    for probe in answer["scope"]["probes"]:
        assert (probe, None) in listed or {(probe, str(good)), (probe, str(tmp_path))} <= listed
    relevant = {each["probe"] for each in answer["checked"] if each["relevant"]}
    assert (answer.status, "linkage" in relevant, relevant & {"cuda", "blas", "opencl"}) == (0, True, set())


def test_a_probe_that_said_nothing_makes_no_pass(good):
    answer = scan_json("--only", "opencl", good.parent)
    assert (answer.status, [each["relevant"] for each in answer["checked"]]) == (2, [False])
    assert scan_json("--only", "opencl", good).status == 0
