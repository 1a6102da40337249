from dataclasses import replace

import pytest

from envaudit.history.compare import compare
from envaudit.report.records import (
    Checked,
    Culprit,
    Evidence,
    Experiment,
    Finding,
    Item,
    NotChecked,
    Package,
    ProbeFailure,
    Report,
    Scope,
)
from envaudit.report.records.finding import CHANGE_NOTE
from envaudit.report.sections import comparison_tables
from tests.support.cli import envaudit, report_json

DRIVER = "/usr/lib/libpocl.so.2"
SCOPE = Scope(probes=("opencl", "linkage", "rocm"))
HEALTHY = Report(
    checked=(Checked("opencl", "ran"), Checked("linkage", "loaded"), Checked("rocm", "compiled")),
    inventory=(
        Item("opencl", "driver", "pocl", path=DRIVER, package=Package("pocl", "6.0", "pip")),
        Item("opencl", "canary", "pocl alone", state="passed"),
        Item("opencl", "device", "cpu"),
    ),
    scope=SCOPE,
    created="2001-01-01T00:00:00+00:00",
)
CRASH = Finding(
    "opencl.vendor-broken", "opencl.vendor-broken:pocl", "opencl", "error", "confirmed", "PoCL crashes",
    culprits=(Culprit(DRIVER, Package("pocl", "7.0", "pip")),),
    experiments=(Experiment("PoCL alone", "trial", "signal"),),
)  # fmt: skip
BROKEN = replace(
    HEALTHY,
    findings=(CRASH,),
    inventory=(
        Item("opencl", "driver", "pocl", path=DRIVER, package=Package("pocl", "7.0", "pip")),
        Item("opencl", "canary", "pocl alone", state="signal"),
    ),
)


def keys(findings):
    return [finding.key for finding in findings]


def test_a_new_fault_and_a_vanished_device_are_tied_to_the_package():
    result = compare(HEALTHY, BROKEN)
    assert result.findings[0].evidence == (Evidence("note", "new since pocl 6.0 -> 7.0", name=CHANGE_NOTE),)
    seen = {
        each.kind: (each.subject, [p.name for p in each.packages]) for each in result.comparison.differences
    }
    assert seen["vanished"] == ("opencl device cpu", ["pocl"])
    assert seen["state"][0] == "opencl canary pocl alone"


def test_the_way_back_resolves_it():
    result = compare(BROKEN, HEALTHY)
    assert (result.findings, keys(result.comparison.resolved)) == ((), [CRASH.key])


BLIND = {
    "probe left out": replace(HEALTHY, scope=replace(SCOPE, probes=("linkage",))),
    "probe raised": replace(HEALTHY, failures=(ProbeFailure("opencl", "oops"),)),
    "static": replace(HEALTHY, scope=replace(SCOPE, static=True)),
    "no GPU canaries": replace(HEALTHY, scope=replace(SCOPE, no_gpu=True)),
    "other target": replace(HEALTHY, scope=replace(SCOPE, targets=("/bin/ls",), with_host=False)),
    "canary unavailable": replace(
        HEALTHY, inventory=(), not_checked=(NotChecked("opencl", "the GPU is busy"),)
    ),
    "only suspected": replace(HEALTHY, findings=(replace(CRASH, verdict="suspected"),)),
}


@pytest.mark.parametrize("blind", BLIND.values(), ids=BLIND)
def test_what_one_side_did_not_check_is_neither_new_nor_resolved(blind):
    forwards, backwards = compare(blind, BROKEN), compare(BROKEN, blind)
    assert (forwards.findings, keys(forwards.comparison.only_new)) == ((), [CRASH.key])
    assert (backwards.comparison.resolved, keys(backwards.comparison.only_old)) == ((), [CRASH.key])


def test_a_static_scan_loses_no_device():
    static = replace(BLIND["static"], inventory=HEALTHY.inventory[:1])
    assert compare(HEALTHY, static).comparison.differences == ()


@pytest.mark.parametrize("in_both", [False, True])
def test_a_gap_about_something_else_hides_nothing(in_both):
    gap = (NotChecked("opencl", "Clover has no device"),)
    new = replace(BROKEN, not_checked=gap if in_both else ())
    assert keys(compare(replace(HEALTHY, not_checked=gap), new).findings) == [CRASH.key]


def test_a_static_scan_has_checked_linkage():
    missing = replace(CRASH, id="linkage.missing-symbol", key="linkage.missing-symbol:x", probe="linkage")
    assert keys(compare(BLIND["static"], replace(HEALTHY, findings=(missing,))).findings) == [missing.key]


def test_a_fault_of_a_gpu_is_not_resolved_on_a_machine_without_one():
    code = Finding(
        "rocm.no-code-object", "rocm.no-code-object:gfx803", "rocm", "error", "predicted", "no code"
    )
    with_gpu = replace(HEALTHY, findings=(code,), inventory=(Item("rocm", "device", "gfx803"),))
    without = replace(HEALTHY, inventory=(), not_checked=(NotChecked("rocm", "no AMD GPU"),))
    assert keys(compare(with_gpu, without).comparison.only_old) == [code.key]


@pytest.mark.parametrize(
    ("before", "new"),
    [
        ({"verdict": "cleared"}, True),
        ({"severity": "warning"}, True),
        ({"verdict": "predicted"}, False),
        ({}, False),
    ],
)
def test_a_finding_is_new_again_only_if_it_got_worse(before, new):
    result = compare(replace(BROKEN, findings=(replace(CRASH, **before),)), BROKEN)
    assert (bool(result.findings), bool(result.comparison.persisting)) == (new, not new)


def test_an_upgrade_that_renames_the_file_is_no_change_of_winner():
    def with_library(path, version):
        return replace(
            HEALTHY, inventory=(Item("linkage", "library", "libz.so.1", path=path, version=version),)
        )

    old = with_library("/usr/lib/libz.so.1.2", "1.2")
    for path, kind in (("/usr/lib/libz.so.1.3", "version"), ("/opt/lib/libz.so.1.3", "winner")):
        assert [each.kind for each in compare(old, with_library(path, "1.3")).comparison.differences] == [
            kind
        ]


def test_two_files_exit_with_1_only_for_a_new_fault(write, sample, tmp_path):
    healthy, broken = write("before", findings=()), write("after")
    statuses = [
        report_json("diff", *pair).status for pair in ((healthy, broken), (broken, broken), (broken, healthy))
    ]
    assert statuses == [1, 0, 0]
    (tmp_path / "envaudit.toml").write_text(
        f'[[waiver]]\nkey = "{sample.findings[0].key}"\nreason = "known"\n'
    )
    assert report_json("diff", healthy, broken, cwd=tmp_path).status == 0
    assert "Resolved" in envaudit("diff", broken, healthy, "--format", "html").stdout


def test_arguments_that_make_no_sense_are_refused(write, tmp_path):
    one = write("one")
    envaudit("diff", one, one, "--format", "json", "-o", tmp_path / "diff.json")
    for arguments, reason in (
        ((one, tmp_path / "gone.json"), "no such file"),
        ((one, one, one), "compares two reports"),
        ((one, one, "--static"), "do not apply"),
        ((one, tmp_path / "diff.json"), "is no scan"),
    ):
        done = envaudit("diff", *arguments)
        assert (done.returncode, reason in done.stderr) == (2, True), done.stderr


def test_a_library_that_is_no_longer_loaded_is_told_from_a_device_that_is_gone():
    library = Item("linkage", "library", "libm.so.6", path="/usr/lib/libm.so.6")
    result = compare(replace(HEALTHY, inventory=(*HEALTHY.inventory, library)), BROKEN)
    gone = [each.item_kind for each in result.comparison.differences if each.kind == "vanished"]
    assert gone == ["device", "library"]
    device, unloaded, *_ = next(comparison_tables(result.comparison)).rows
    assert device[0] != unloaded[0]
