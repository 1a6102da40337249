"""Discovery against three real loaders: envaudit has to agree with each on which vendors it takes."""

import subprocess
import sys

import pytest

from tests.support import cc, icd
from tests.support.cli import culprit_paths, environment, remedies_tested, scan_json
from tests.support.packages import conda, wheel

COUNT_PLATFORMS = """
import ctypes
count = ctypes.c_uint()
ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, ctypes.byref(count))
print(count.value)
"""


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return icd.c_vendor(tmp_path_factory.mktemp("vendor"), "good")


@pytest.fixture(scope="module")
def loaders():
    """The library path of each. Intel's wheel has Khronos's loader."""
    khronos = f"{intel('intel-opencl-rt')}:{intel('intel-cmplr-lib-rt')}"
    return {"ocl-icd": "/usr/lib/x86_64-linux-gnu", "Khronos": khronos, "NVIDIA": icd.nvidia_loader()}


def intel(name):
    return next(wheel(f"{name}==2026.2.1").glob("*.data/data/lib"))


def scan(variables, *arguments):
    return scan_json("--only", "opencl", *arguments, env=variables)


def platforms(variables):
    done = subprocess.run(
        [sys.executable, "-c", COUNT_PLATFORMS], env=environment(variables), capture_output=True, check=True
    )
    return int(done.stdout)


def taken(answer):
    return sum(item["kind"] == "driver" and item["state"] != "dropped" for item in answer["inventory"])


@pytest.mark.parametrize("maker", ["ocl-icd", "Khronos", "NVIDIA"])
def test_each_spelling_of_a_manifest_is_read_as_the_loader_reads_it(tmp_path, loaders, maker):
    spellings = [
        "@\n",
        "@",
        "@\r\n",
        "@ \n",
        " @\n",
        "\ufeff@\n",
        "@\n\n",
        "@\nmore\n",
        "\n@\n",
        "# a note\n@\n",
        '"@"\n',
    ]
    expected = set()
    for number, spelling in enumerate(spellings):
        text = spelling.replace("@", str(icd.c_vendor(tmp_path, f"v{number}"))).encode()
        icd.vendor_folder(tmp_path / "all", **{f"v{number}": text})
        if not platforms(
            icd.using(icd.vendor_folder(tmp_path / "one", v=text), LD_LIBRARY_PATH=loaders[maker])
        ):
            expected.add(f"opencl.vendor-dropped:v{number}")
    answer = scan(icd.using(tmp_path / "all", LD_LIBRARY_PATH=loaders[maker]), "--static")
    assert len(expected) == (7 if maker == "ocl-icd" else 9)
    assert {finding["key"] for finding in answer.alarms} == expected
    assert next(item["state"] for item in answer["inventory"] if item["kind"] == "library") == maker


@pytest.mark.parametrize("maker", ["ocl-icd", "Khronos", "NVIDIA"])
def test_each_variable_is_heeded_as_the_loader_heeds_it(tmp_path, loaders, good, maker):
    folder, empty = icd.vendor_folder(tmp_path / "vendors", good=good), icd.vendor_folder(tmp_path / "empty")
    for setting in (
        {"OCL_ICD_VENDORS": folder},
        {"OCL_ICD_VENDORS": folder / "good.icd"},
        {"OCL_ICD_VENDORS": good},
        {"OCL_ICD_VENDORS": f"{empty}/", "OCL_ICD_FILENAMES": good},
        {"OCL_ICD_VENDORS": None, "OPENCL_VENDOR_PATH": folder},
        {"OCL_ICD_VENDORS": ""},
    ):
        variables = {**icd.using(folder, LD_LIBRARY_PATH=loaders[maker]), **setting}
        assert taken(scan(variables, "--static")) == platforms(variables), setting


@pytest.mark.parametrize(
    ("spelling", "words"), [("@\r\n", "CRLF"), ("\ufeff@\n", "BOM"), ("@ \n", "trailing blank")]
)
def test_a_malformed_manifest_is_confirmed_against_the_repaired_one(tmp_path, good, spelling, words):
    answer = scan(icd.using(icd.vendor_folder(tmp_path, good=spelling.replace("@", str(good)).encode())))
    (finding,) = answer.alarms
    assert (answer.status, finding["severity"], finding["verdict"]) == (1, "error", "confirmed")
    assert words in finding["cause"]
    repair = remedies_tested(finding)[0]
    assert (repair["changes"][0]["value"], repair["devices"]) == (f"{good}\n", ["good device (good)"])


def test_a_stale_path_is_pointed_at_the_new_release(tmp_path):
    new = icd.c_vendor(tmp_path / "sdk-3.10.0", "sdk")
    (finding,) = scan(
        icd.using(icd.vendor_folder(tmp_path / "v", sdk=tmp_path / "sdk-3.1.0/libsdk.so"))
    ).alarms
    assert (finding["verdict"], culprit_paths(finding)) == ("confirmed", {str(tmp_path / "v/sdk.icd")})
    assert remedies_tested(finding)[0]["changes"][0]["value"] == f"{new}\n"


def test_each_library_that_cannot_be_a_vendor_is_explained(tmp_path, good):
    gone = cc.library(tmp_path / "libgone.so.1", "")
    (tmp_path / "new.map").write_text("NEW { global: added; };")
    (tmp_path / "old.map").write_text("OLD { global: added; };")
    shared = cc.library(
        tmp_path / "libshared.so", "void added(void) {}", f"-Wl,--version-script={tmp_path}/new.map"
    )
    vendors = {
        "needy": icd.c_vendor(tmp_path, "needy", gone),
        "newer": icd.c_vendor(
            tmp_path, "newer", shared, f"-Wl,-rpath,{tmp_path}", top="void added(void);", build="added()"
        ),
        "plain": cc.library(tmp_path / "libplain.so", ""),
        "mute": cc.library(
            tmp_path / "libmute.so", "void *clGetExtensionFunctionAddress(void) { return 0; }"
        ),
        "cut": tmp_path / "libcut.so",
    }
    gone.unlink()
    cc.library(shared, "void added(void) {}", f"-Wl,--version-script={tmp_path}/old.map")
    vendors["cut"].write_bytes(b"")
    answer = scan(icd.using(icd.vendor_folder(tmp_path / "v", good=good, **vendors)))
    causes = {finding["key"].partition(":")[2]: finding["cause"] for finding in answer.alarms}
    words = {
        "needy": "libgone.so.1",
        "newer": "NEW",
        "plain": "no entry point",
        "mute": "clIcdGetPlatformIDsKHR",
        "cut": "libcut",
    }
    assert {name: words[name] in cause for name, cause in causes.items()} == dict.fromkeys(words, True)
    assert {(f["id"], f["verdict"]) for f in answer.alarms} == {("opencl.vendor-dropped", "confirmed")}


def test_what_is_no_fault(tmp_path, good):
    narrow = cc.library(tmp_path / "lib32.so", "", "-m32", "-nostdlib")
    folder = icd.vendor_folder(tmp_path / "v", good=good, again=good, narrow=narrow, emptied=b"")
    (folder / "masked.icd").symlink_to("/dev/null")
    (folder / "stale.icd.bak").write_text("libgone.so\n")
    answer = scan(icd.using(folder))
    assert (answer.alarms, taken(answer)) == ([], 1)


def test_a_vendor_that_only_a_lazy_loader_takes(tmp_path, loaders):
    lazy = icd.c_vendor(tmp_path, "lazy", top="void never(void); void unused(void) { never(); }")
    folder = icd.vendor_folder(tmp_path / "v", lazy=lazy)
    assert scan(icd.using(folder, LD_LIBRARY_PATH=loaders["ocl-icd"])).alarms == []
    (finding,) = scan(icd.using(folder, LD_LIBRARY_PATH=loaders["Khronos"])).alarms
    assert (finding["verdict"], "never" in finding["cause"]) == ("confirmed", True)


@pytest.mark.parametrize(
    ("winner", "loser", "severity"), [("ocl-icd", "NVIDIA", "error"), ("NVIDIA", "ocl-icd", "info")]
)
def test_loaders_that_disagree(tmp_path, loaders, good, winner, loser, severity):
    path = f"{loaders[winner]}:{loaders[loser]}"
    answer = scan(icd.using(icd.vendor_folder(tmp_path), OCL_ICD_FILENAMES=good, LD_LIBRARY_PATH=path))
    finding = answer.one("opencl.loaders-disagree")
    assert (finding["severity"], finding["verdict"]) == (severity, "confirmed")
    assert "ignores OCL_ICD_FILENAMES" in finding["cause"]
    assert remedies_tested(finding)[0]["devices"] == ["good device (good)"]


def test_loaders_that_agree(tmp_path, loaders, good):
    path = ":".join(map(str, loaders.values()))
    assert scan(icd.using(icd.vendor_folder(tmp_path, good=good), LD_LIBRARY_PATH=path))["findings"] == []


def test_condas_loader_does_not_see_the_systems_vendors():
    prefix = conda("ocl-icd=2.3.3", deps=False)
    answer = scan({"LD_LIBRARY_PATH": prefix / "lib", "OCL_ICD_VENDORS": None}, "--static")
    (finding,) = answer.alarms
    assert finding["id"] == "opencl.loaders-disagree"
    assert f"{prefix}/etc/OpenCL/vendors" in finding["cause"]


def test_the_slash_that_nvidias_loader_needs(tmp_path, loaders, good):
    folder = icd.vendor_folder(tmp_path, good=good)
    (finding,) = scan(icd.using(folder, OCL_ICD_VENDORS=folder, LD_LIBRARY_PATH=loaders["NVIDIA"])).alarms
    assert (finding["id"], finding["verdict"]) == ("opencl.bad-setting", "confirmed")
    assert remedies_tested(finding)[0]["changes"][0]["value"] == f"{folder}/"


def test_hiding_every_vendor_on_purpose_is_no_alarm(tmp_path):
    answer = scan(icd.using(tmp_path / "nonexistent"))
    assert answer.one("opencl.bad-setting")["severity"] == "info"


def test_intels_runtime_without_its_dependencies_is_dropped(tmp_path):
    (finding,) = scan(
        icd.using(icd.vendor_folder(tmp_path, intel=intel("intel-opencl-rt") / "libintelocl.so"))
    ).alarms
    assert (finding["key"], finding["verdict"]) == ("opencl.vendor-dropped:intel-cpu", "confirmed")
    assert "cannot open shared object file" in finding["cause"]


@pytest.mark.parametrize(("options", "verdict"), [((), "confirmed"), (("--static",), "predicted")])
def test_a_loader_that_cannot_load_is_blamed_on_no_vendor(tmp_path, good, options, verdict):
    variables = icd.using(icd.vendor_folder(tmp_path, good=good), LD_LIBRARY_PATH=intel("intel-opencl-rt"))
    (finding,) = scan(variables, *options).alarms
    assert (finding["id"], finding["severity"], finding["verdict"]) == (
        "opencl.loader-broken",
        "error",
        verdict,
    )
