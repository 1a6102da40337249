"""Stacks that offer no device, behind the real loaders: whose fault that is, if anyone's."""

import subprocess

import pytest

from tests.support import cc, icd
from tests.support.cli import COMMAND, Answer, culprit_paths, environment, remedies_tested, scan_json

DRI = "/usr/lib/x86_64-linux-gnu/dri"
RADV = "/usr/share/vulkan/icd.d/radeon_icd.x86_64.json"


def scan_with(probe, mounts, **variables):
    """A scan in a mount namespace of its own, with no GPU, and with other files at these places."""
    bind = ["bwrap", "--bind", "/", "/", "--dev", "/dev"]
    bind += [word for place, source in mounts.items() for word in ("--dev-bind", source, place)]
    command = [*bind, *COMMAND, "scan", "--only", probe, "--format", "json"]
    done = subprocess.run(command, env=environment(variables), stdout=subprocess.PIPE, text=True, check=False)
    return Answer(done.stdout, done.returncode)


@pytest.mark.parametrize(
    ("variable", "value"), [("LIBGL_DRIVERS_PATH", "/opt/gone"), ("GALLIUM_DRIVER", "no")]
)
def test_a_variable_under_which_egl_initialises_no_display(variable, value):
    answer = scan_json("--only", "egl", env={variable: value, "MESA_DEBUG": "1"})
    finding = answer.one("egl")
    assert (answer.status, finding["id"], finding["verdict"]) == (1, "egl.vendor-broken", "confirmed")
    assert [remedy["summary"] for remedy in remedies_tested(finding)] == [f"Unset {variable}"]


def test_a_software_renderer_is_a_fault_if_broken_and_none_if_left_out(tmp_path):
    answer = scan_with("egl", {DRI: tmp_path}, MESA_DEBUG="1")
    assert answer["findings"] == []
    assert "eglInitialize failed" in answer.reasons("egl")
    cc.library(tmp_path / "swrast_dri.so", "")
    finding = scan_with("egl", {DRI: tmp_path}).one("egl.vendor-broken")
    assert (finding["severity"], finding["verdict"]) == ("error", "confirmed")
    assert f"{DRI}/swrast_dri.so" in culprit_paths(finding)


def test_a_data_path_that_has_lost_the_systems_folders(tmp_path):
    (finding,) = scan_json("--only", "vulkan", env={"XDG_DATA_DIRS": tmp_path}).alarms
    assert (finding["key"], finding["verdict"]) == ("vulkan.bad-setting:XDG_DATA_DIRS", "confirmed")
    (change,) = remedies_tested(finding)[0]["changes"]
    assert change["value"] == f"{tmp_path}:/usr/local/share:/usr/share"
    answer = scan_json("--only", "vulkan", "--require", "vulkan", env={"XDG_DATA_DIRS": change["value"]})
    assert (answer.status, answer["findings"]) == (0, [])


@pytest.mark.parametrize(
    ("probe", "variables"),
    [
        ("vulkan", {"VK_LOADER_DRIVERS_SELECT": "nvidia*"}),
        ("vulkan", {"VK_DRIVER_FILES": RADV, "VK_ICD_FILENAMES": RADV}),
        ("egl", {"__EGL_VENDOR_LIBRARY_FILENAMES": ""}),
        ("opencl", {"OCL_ICD_VENDORS": "/usr/share/vulkan"}),
    ],
)
def test_a_choice_that_leaves_no_device_is_told_and_is_no_pass(probe, variables):
    answer = scan_json("--only", probe, "--require", probe, env=variables)
    finding = answer.one(probe)
    assert finding["key"] == f"{probe}.bad-setting:{'+'.join(variables)}"
    assert (answer.status, finding["severity"], finding["verdict"]) == (2, "info", "confirmed")
    assert remedies_tested(finding)[0]["devices"]
    assert not any("as a layer" in done["summary"] for done in answer["checked"])


def test_of_two_choices_the_one_that_silences_the_chosen_vendor_is_named(tmp_path):
    variables = icd.using(icd.vendor_folder(tmp_path, pocl=icd.POCL), POCL_DEVICES="cuda")
    assert scan_with("opencl", {}, **variables).one("opencl")["key"] == "opencl.bad-setting:POCL_DEVICES"


def test_no_variable_is_blamed_where_there_is_no_driver_anyway(tmp_path):
    answer = scan_with("vulkan", {"/usr/share/vulkan/icd.d": tmp_path}, XDG_DATA_DIRS=tmp_path)
    assert (answer.status, answer["findings"]) == (0, [])
    assert "offers no device" in answer.reasons("vulkan")


def test_a_hidden_vendor_that_may_reach_a_gpu_is_not_started(tmp_path):
    vendor = icd.c_vendor(tmp_path, "gpu", load=f'fclose(fopen("{tmp_path}/ran", "w"))')
    mounts = {"/dev/kfd": "/dev/null", "/etc/OpenCL/vendors": icd.vendor_folder(tmp_path / "all", gpu=vendor)}
    finding = scan_with("opencl", mounts, **icd.using(tmp_path)).one("opencl.bad-setting")
    assert (finding["severity"], finding["verdict"]) == ("info", "suspected")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_variable_that_chooses_devices_is_never_unset_where_a_gpu_could_start(tmp_path, has_gpu):
    vendor = icd.c_vendor(
        tmp_path,
        "choosy",
        load=f'if (!getenv("POCL_DEVICES")) fclose(fopen("{tmp_path}/unset", "w"))',
        device='(getenv("POCL_DEVICES") ? 0 : CL_DEVICE_TYPE_CPU)',
    )
    mounts = {"/etc/OpenCL/vendors": icd.vendor_folder(tmp_path / "vendors", choosy=vendor)}
    if has_gpu:
        mounts["/dev/kfd"] = "/dev/null"
    answer = scan_with("opencl", mounts, OCL_ICD_VENDORS=None, POCL_DEVICES="none")
    told = [] if has_gpu else [("opencl.bad-setting:POCL_DEVICES", "info")]
    assert [(finding["key"], finding["severity"]) for finding in answer["findings"]] == told
    assert (tmp_path / "unset").exists() != has_gpu
