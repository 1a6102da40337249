"""Programs that lose their only driver: `scan` gives an error, and `run` names the same cause."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import cc, icd
from tests.support.cli import COMMAND, Answer, culprit_paths, environment, remedies_tested, scan_json
from tests.support.packages import conda, deb
from tests.support.runs import run_json

LIB = "usr/lib/x86_64-linux-gnu"
COUNT_PLATFORMS = """
int clGetPlatformIDs(unsigned, void *, unsigned *);
int main(void) { unsigned count = 0; return clGetPlatformIDs(0, 0, &count) != 0; }
"""
VULKAN_INSTANCE = """
int vkCreateInstance(void *, void *, void **);
int main(void) { long info[8] = {1}; void *instance; return vkCreateInstance(info, 0, &instance) != 0; }
"""
EGL_CONTEXT = """
void *eglGetPlatformDisplay(int, void *, void *), *eglCreateContext(void *, void *, void *, void *);
int eglInitialize(void *, int *, int *), eglBindAPI(int);
int main(void) {
    void *display = eglGetPlatformDisplay(0x31DD, 0, 0);
    return !(eglInitialize(display, 0, 0) && eglBindAPI(0x30A2) && eglCreateContext(display, 0, 0, 0));
}
"""
RUN_KERNEL = """
void *clCreateContext(), *clCreateProgramWithSource(), *clCreateCommandQueue(), *clCreateKernel();
int clGetPlatformIDs(), clGetDeviceIDs(), clBuildProgram(), clEnqueueNDRangeKernel(), clFinish();
int main(void) {
    void *platform, *device; const char *source = "kernel void k(void) {}"; long one = 1;
    clGetPlatformIDs(1, &platform, 0L);
    clGetDeviceIDs(platform, 0xFFFFFFFFL, 1, &device, 0L);
    void *context = clCreateContext(0L, 1, &device, 0L, 0L, 0L);
    void *program = clCreateProgramWithSource(context, 1, &source, 0L, 0L);
    clBuildProgram(program, 0, 0L, 0L, 0L, 0L);
    void *queue = clCreateCommandQueue(context, device, 0L, 0L);
    clEnqueueNDRangeKernel(queue, clCreateKernel(program, "k", 0L), 1, 0L, &one, 0L, 0, 0L, 0L);
    return clFinish(queue);
}
"""


def the_error(answer):
    (finding,) = answer.alarms
    assert (finding["severity"], finding["verdict"]) == ("error", "confirmed")
    return finding


def from_scan_and_run(probe, program, variables):
    """The finding of `scan`, once `run` has been seen to conclude the same."""
    scanned, ran = scan_json("--only", probe, program, env=variables), run_json(program, env=variables)
    finding = the_error(scanned)
    assert (scanned.status, ran["run"]["explained_by"]) == (1, [finding["key"]])
    assert finding["title"] in ran["run"]["conclusion"]
    return finding


def first_change(finding):
    (change,) = remedies_tested(finding)[0]["changes"]
    return change["kind"], change["subject"]


def scan_with_mounts(mounts, *arguments, **variables):
    bind = [word for place, source in mounts.items() for word in ("--bind", source, place)]
    command = ["bwrap", "--dev-bind", "/", "/", *bind, *COMMAND, "scan", "--format", "json", *arguments]
    done = subprocess.run(command, env=environment(variables), stdout=subprocess.PIPE, text=True, check=False)
    return Answer(done.stdout, done.returncode)


def test_a_stale_vulkan_manifest_is_an_error_unless_another_driver_is_left(tmp_path):
    program = cc.program(tmp_path / "app", VULKAN_INSTANCE, "-l:libvulkan.so.1")
    gone = tmp_path / "nvidia_icd.json"
    finding = from_scan_and_run("vulkan", program, {"VK_ICD_FILENAMES": gone})
    assert str(gone) in finding["title"]
    assert first_change(finding) == ("unset-variable", "VK_ICD_FILENAMES")
    assert scan_json("--only", "vulkan", env={"VK_ICD_FILENAMES": gone}).status == 1
    both = f"{gone}:/usr/share/vulkan/icd.d/lvp_icd.x86_64.json"
    assert scan_json("--only", "vulkan", env={"VK_ICD_FILENAMES": both}).status == 0


def stale_manifest(folder):
    body = {"library_path": str(folder / "libgone.so"), "api_version": "1.3.0"}
    (folder / "stale.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": body}))
    return folder / "stale.json"


def graded(answer):
    return answer.status, [(each["id"], each["severity"]) for each in answer.alarms]


@pytest.mark.parametrize(
    ("probe", "source", "loader", "variable"),
    [
        ("opencl", COUNT_PLATFORMS, "libOpenCL.so.1", "OCL_ICD_VENDORS"),
        ("vulkan", VULKAN_INSTANCE, "libvulkan.so.1", "VK_ICD_FILENAMES"),
        ("egl", EGL_CONTEXT, "libEGL.so.1", "__EGL_VENDOR_LIBRARY_FILENAMES"),
    ],
    ids=["opencl", "vulkan", "egl"],
)
def test_a_variable_that_selects_only_a_driver_that_is_gone(tmp_path, probe, source, loader, variable):
    program = cc.program(tmp_path / "app", source, f"-l:{loader}")
    folder = icd.vendor_folder(tmp_path / "vendors", gone="libgone.so.1")
    value = folder if probe == "opencl" else stale_manifest(tmp_path)
    finding = from_scan_and_run(probe, program, {variable: value})
    assert (finding["id"], finding["variant"]) == (f"{probe}.bad-setting", "stale-selection")
    assert (len(finding["remedies"]), first_change(finding)) == (1, ("unset-variable", variable))


def test_a_stale_selection_behind_another(tmp_path):
    (tmp_path / "other").mkdir()
    variables = {
        "VK_DRIVER_FILES": stale_manifest(tmp_path),
        "VK_ICD_FILENAMES": stale_manifest(tmp_path / "other"),
    }
    (cure,) = remedies_tested(the_error(scan_json("--only", "vulkan", env=variables)))
    assert {change["subject"] for change in cure["changes"]} == set(variables)


def test_a_selection_that_is_not_all_stale_is_no_error(tmp_path):
    empty = icd.vendor_folder(tmp_path / "empty")
    assert graded(scan_json("--only", "opencl", env=icd.using(empty))) == (0, [])
    mixed = icd.vendor_folder(tmp_path / "mixed", gone="libgone.so.1", pocl=icd.POCL)
    answer = scan_json("--only", "opencl", env=icd.using(mixed))
    assert graded(answer) == (0, [("opencl.vendor-dropped", "warning")])
    assert first_change(answer.alarms[0]) == ("disable-manifest", str(mixed / "gone.icd"))


def test_a_stale_manifest_that_a_deliberate_filter_leaves_has_no_tested_cure(tmp_path):
    variables = {"VK_ADD_DRIVER_FILES": stale_manifest(tmp_path), "VK_LOADER_DRIVERS_DISABLE": "*_icd*"}
    answer = scan_json("--only", "vulkan", env=variables)
    assert graded(answer) == (0, [("vulkan.vendor-dropped", "warning")])
    assert remedies_tested(answer.alarms[0]) == []


def test_condas_loader_hides_the_hosts_vendors_from_a_program_and_its_folder(tmp_path):
    prefix = conda("ocl-icd=2.3.3", deps=False)
    flags = prefix / "lib/libOpenCL.so.1", f"-Wl,-rpath,{prefix}/lib"
    program, variables = cc.program(tmp_path / "count", COUNT_PLATFORMS, *flags), {"OCL_ICD_VENDORS": None}
    finding = from_scan_and_run("opencl", program, variables)
    assert f"{prefix}/etc/OpenCL/vendors" in finding["title"]
    assert the_error(scan_json("--only", "opencl", tmp_path, env=variables))["key"] == finding["key"]
    # No program of the prefix itself uses the loader.
    unused = scan_json("--only", "opencl", prefix, env=variables)
    assert (unused.status, [each["severity"] for each in unused.alarms]) == (0, ["warning"])


def test_condas_loader_hides_the_hosts_vendors_from_pyopencl():
    prefix = conda("python=3.11", "pyopencl=2026.1.3", "ocl-icd=2.3.4")
    variables = {"OCL_ICD_VENDORS": None}
    finding = the_error(scan_json("--only", "opencl", prefix, env=variables))
    ran = run_json(prefix / "bin/python", "-c", "import pyopencl; pyopencl.get_platforms()", env=variables)
    assert (finding["id"], ran["run"]["explained_by"]) == ("opencl.loaders-disagree", [finding["key"]])


def test_dri_drivers_of_another_mesa_release(tmp_path):
    program = cc.program(tmp_path / "viewer", EGL_CONTEXT, "-l:libEGL.so.1")
    newer = deb("libgl1-mesa-dri", suite="bookworm-backports") / LIB / "dri"
    finding = from_scan_and_run("egl", program, {"LIBGL_DRIVERS_PATH": newer})
    assert finding["variant"] == "mixed-releases"
    assert "(22.3." in finding["title"] and "(25." in finding["title"]
    assert first_change(finding) == ("unset-variable", "LIBGL_DRIVERS_PATH")
    in_place = the_error(scan_with_mounts({f"/{LIB}/dri": newer}, "--only", "egl"))
    assert in_place["variant"] == "mixed-releases"


def test_pocl_without_the_linker_on_its_path(tmp_path):
    program = cc.program(tmp_path / "solver", RUN_KERNEL, "-l:libOpenCL.so.1")
    folder = icd.vendor_folder(tmp_path / "vendors", pocl=icd.POCL)
    variables = icd.using(folder, PATH=tmp_path, POCL_KERNEL_CACHE="0")
    finding = from_scan_and_run("opencl", program, variables)
    assert (finding["variant"], first_change(finding)[0]) == ("no-linker", "command")


def test_pocl_without_gccs_runtime(tmp_path):
    (tmp_path / "empty").mkdir()
    variables = icd.using(icd.vendor_folder(tmp_path / "vendors", pocl=icd.POCL))
    answer = scan_with_mounts({"/usr/lib/gcc": tmp_path / "empty"}, "--only", "opencl", **variables)
    assert the_error(answer)["variant"] == "no-runtime"


@pytest.mark.parametrize("target", ["AppRun", "."])
def test_a_bundle_whose_libstdcxx_is_too_old_for_the_only_glx_driver(tmp_path, target):
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    source = "void glXWaitGL(void); int main(void) { glXWaitGL(); }"
    cc.program(tmp_path / "bin/viewer", source, "-l:libGL.so.1")
    launcher = Path(tmp_path, "AppRun")
    launcher.write_text(f"#!/bin/sh\nexport LD_LIBRARY_PATH={tmp_path}/lib\nexec {tmp_path}/bin/viewer\n")
    os.chmod(launcher, 0o755)
    assert scan_json("--only", "linkage", tmp_path / target).alarms == []
    old = shutil.copy(deb("libstdc++6", suite="bullseye") / LIB / "libstdc++.so.6", tmp_path / "lib")
    answer = scan_json("--only", "linkage", tmp_path / target)
    assert (answer.status, old in culprit_paths(the_error(answer))) == (1, True)


def test_a_launcher_that_hides_every_vulkan_driver_is_an_error_of_its_folder(tmp_path):
    program = cc.program(tmp_path / "game", VULKAN_INSTANCE, "-l:libvulkan.so.1")
    (tmp_path / "AppRun").write_text(f"#!/bin/sh\nexport XDG_DATA_DIRS={tmp_path}\nexec {program}\n")
    (tmp_path / "AppRun").chmod(0o755)
    for target in (tmp_path, tmp_path / "AppRun"):
        error = the_error(scan_json("--only", "vulkan", target))
        assert error["key"] == "vulkan.bad-setting:XDG_DATA_DIRS"
        assert [(cure["tested"], cure["automatic"]) for cure in error["remedies"]] == [(True, False)]


def test_pocl_without_a_folder_for_its_cache(tmp_path):
    source = RUN_KERNEL.replace("clBuildProgram(program, 0, 0L, 0L, 0L, 0L);", "if (!program) return 1;")
    program = cc.program(tmp_path / "solver", source, "-l:libOpenCL.so.1")
    variables = icd.using(icd.vendor_folder(tmp_path / "vendors", pocl=icd.POCL), POCL_CACHE_DIR="/proc/none")
    assert from_scan_and_run("opencl", program, variables)["id"] == "opencl.cache-unusable"
