"""The opencl probe on real vendors."""

import os

from tests.support import icd
from tests.support.cli import culprit_paths, envaudit, remedies_tested, scan_json
from tests.support.packages import conda


def scan(folder, *arguments, **variables):
    return scan_json("--only", "opencl", *arguments, env=icd.using(folder, **variables))


def devices(answer):
    return [item["name"] for item in answer["inventory"] if item["kind"] == "device"]


def test_pocl_7_with_rusticl_is_confirmed_explained_and_cured(tmp_path):
    answer = scan(icd.vendor_folder(tmp_path, pocl=icd.pocl7(), rusticl=icd.RUSTICL))
    (finding,) = answer.alarms
    assert (answer.status, finding["severity"], finding["verdict"]) == (1, "error", "confirmed")
    assert finding["key"] == "opencl.vendor-conflict:pocl+rusticl"
    assert finding["cause_kind"] == "files"
    packages = {culprit["package"]["name"] for culprit in finding["culprits"] if culprit["package"]}
    assert {"pocl-core", "mesa-opencl-icd"} <= packages
    assert {str(tmp_path / "pocl.icd"), str(tmp_path / "rusticl.icd")} <= culprit_paths(finding)
    assert "libclang-cpp.so.19.1" in finding["cause"]
    assert any("Rusticl" in device for device in devices(answer))
    changes = [
        (r["changes"][0]["kind"], os.path.basename(r["changes"][0]["subject"]))
        for r in remedies_tested(finding)
    ]
    assert changes[0] == ("set-variable", "LD_BIND_NOW")
    assert sorted(changes[1:]) == [("disable-manifest", "pocl.icd"), ("disable-manifest", "rusticl.icd")]
    assert [len(remedy["devices"]) for remedy in finding["remedies"]] == [2, 1, 1]


def test_rusticl_then_pocl_5_hangs_since_they_share_a_clang_and_not_their_llvm(tmp_path):
    pocl = conda("pocl-cpu=5.0") / "lib/libpocl.so.2.12.0"
    answer = scan(icd.ordered_folder(tmp_path / "vendors", icd.RUSTICL, pocl), "--timeout", "12")
    (finding,) = answer.alarms
    assert (finding["id"], finding["verdict"]) == ("opencl.vendor-conflict", "confirmed")
    assert {edge["name"] for edge in finding["evidence"] if edge["bad"]} == {"libclang-cpp.so.15"}
    assert [remedy["changes"][0]["kind"] for remedy in remedies_tested(finding)] == ["disable-manifest"] * 2


def test_debians_four_vendors_are_healthy(tmp_path):
    folder = icd.vendor_folder(
        tmp_path, pocl=icd.POCL, rusticl=icd.RUSTICL, mesa=icd.CLOVER, oclgrind=icd.OCLGRIND
    )
    answer = scan(folder)
    assert (answer.status, answer.alarms, answer["not_checked"]) == (0, [], [])
    assert sorted(device.rpartition("(")[2] for device in devices(answer)) == [
        "Oclgrind)",
        "PoCL)",
        "Rusticl)",
    ]
    assert "4 vendors together, in both orders" in [done["summary"] for done in answer["checked"]]


def test_a_machine_without_vendors_is_healthy(tmp_path):
    done = envaudit("scan", "--only", "opencl", env=icd.using(tmp_path))
    assert done.returncode == 0
    assert "finds no vendor" in done.stdout
    assert "No errors and no warnings" in done.stdout


def test_an_old_libstdcxx_in_a_conda_prefix_drops_pocl_there_only(tmp_path):
    prefix = conda("python=3.9.7", "libstdcxx-ng=11.2.0")
    answer = scan(icd.vendor_folder(tmp_path, pocl=icd.POCL), CONDA_PREFIX=prefix)
    (finding,) = answer.alarms
    assert (finding["id"], finding["verdict"], finding["target"]) == (
        "opencl.vendor-dropped",
        "confirmed",
        str(prefix),
    )
    assert "GLIBCXX_3.4.30" in finding["cause"]
    assert remedies_tested(finding)[0]["changes"][0]["subject"] == "LD_PRELOAD"
    untested = [remedy for remedy in finding["remedies"] if not remedy["tested"]]
    assert [(r["changes"][0]["kind"], r["objection"]) for r in untested] == [
        ("disable-manifest", "only-driver")
    ]
    assert len(devices(answer)) == 1


def test_linkage_and_opencl_make_one_finding_of_one_cause(tmp_path):
    prefix = conda("python=3.9.7", "libstdcxx-ng=11.2.0")
    variables = icd.using(icd.vendor_folder(tmp_path, pocl=icd.POCL))
    (finding,) = scan_json("--only", "opencl,linkage", prefix, env=variables).alarms
    assert remedies_tested(finding)[0]["changes"][0]["subject"] == "LD_PRELOAD"
