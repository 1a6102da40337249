"""The ICD probes on trees that can only be read."""

import os

import pytest

from tests.support import amdtree
from tests.support.cli import culprit_paths, scan_json
from tests.support.tree import write_tree


def scan(root, probes="opencl"):
    return scan_json("--root", root, "--only", probes)


def test_mesa_beside_rocm_is_suspected_on_a_gfx803(tmp_path):
    answer = scan(amdtree.fedora41(tmp_path))
    (finding,) = answer.alarms
    assert (answer.status, finding["id"], finding["verdict"]) == (0, "opencl.known-conflict", "suspected")
    assert {"/etc/OpenCL/vendors/amdocl64.icd", "/etc/OpenCL/vendors/rusticl.icd"} <= culprit_paths(finding)
    assert [remedy["tested"] for remedy in finding["remedies"]] == [False, False]


def test_on_another_gpu_it_is_no_alarm_and_not_cleared(tmp_path):
    finding = scan(amdtree.fedora41(tmp_path, "gfx900")).one("opencl")
    assert (finding["severity"], finding["verdict"]) == ("info", "suspected")


def test_rocm_alone_on_a_gfx803_is_quiet(tmp_path):
    (amdtree.fedora41(tmp_path) / "etc/OpenCL/vendors/rusticl.icd").unlink()
    assert scan(tmp_path)["findings"] == []


def test_with_no_opencl_at_all_nothing_is_wrong_and_nothing_is_passed(tmp_path):
    answer = scan(amdtree.system(tmp_path), "opencl,vulkan,egl")
    assert (answer.status, answer["findings"], answer["checked"]) == (2, [], [])
    assert "no OpenCL loader is installed" in answer.reasons("opencl")
    assert scan_json("--root", tmp_path, "--only", "opencl", "--require", "opencl").status == 2


@pytest.mark.parametrize(
    ("probe", "path", "text"),
    [
        ("opencl", "etc/OpenCL/vendors/a.icd", "libm.so.6\r\n"),
        ("opencl", "etc/OpenCL/vendors/a.icd", "/usr/lib64/libgone.so.2\n"),
        ("vulkan", "usr/share/vulkan/icd.d/a.json", '{"ICD": {"library_path": "liba.so"}}'),
        ("egl", "usr/share/glvnd/egl_vendor.d/10_a.json", '{"file_format_version": "2.0.0"}'),
    ],
)
def test_a_broken_manifest_is_predicted(tmp_path, probe, path, text):
    (finding,) = scan(write_tree(amdtree.system(tmp_path), {path: text}), probe).alarms
    assert (finding["key"], finding["verdict"]) == (f"{probe}.vendor-dropped:a", "predicted")


def test_manifests_that_are_no_files(tmp_path):
    vendors = (
        write_tree(amdtree.system(tmp_path), links={"etc/OpenCL/vendors/loop.icd": "loop.icd"})
        / "etc/OpenCL/vendors"
    )
    os.mkfifo(vendors / "fifo.icd")
    (vendors / "folder.icd").mkdir()
    answer = scan(tmp_path)
    assert sorted(finding["key"].partition(":")[2] for finding in answer.alarms) == ["fifo", "loop"]
