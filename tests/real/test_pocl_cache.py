"""PoCL's cache folder, which canaries otherwise replace with a private one."""

import subprocess

import pytest

from tests.support import icd
from tests.support.cli import COMMAND, Answer, environment, remedies_tested, scan_json
from tests.support.confine import unprivileged


@pytest.fixture
def variables(tmp_path):
    folder = icd.vendor_folder(tmp_path / "vendors", pocl=icd.POCL)
    unset = dict.fromkeys(("POCL_CACHE_DIR", "XDG_CACHE_HOME"))
    return icd.using(folder, HOME=tmp_path / "home", XDG_RUNTIME_DIR=tmp_path / "run", **unset)


def has_device(variables):
    done = subprocess.run(["clinfo", "-l"], env=environment(variables), capture_output=True, check=True)
    return b"Device" in done.stdout


def test_a_home_folder_that_cannot_be_made(tmp_path, variables):
    variables["HOME"] = "/proc/none"
    assert not has_device(variables)
    (shared,) = scan_json("--only", "opencl", env=variables | {"TMPDIR": "/tmp"}).one("opencl")["remedies"]
    assert shared["tested"] and "mktemp -d" in shared["summary"]
    (tmp_path / "run").mkdir(0o700)
    finding = scan_json("--only", "opencl", env=variables).one("opencl.cache-unusable")
    assert (finding["severity"], finding["verdict"]) == ("error", "confirmed")
    assert not (tmp_path / "run/pocl").exists()
    (change,) = remedies_tested(finding)[0]["changes"]
    assert has_device(variables | {change["subject"]: change["value"]})


def test_a_folder_that_an_ordinary_user_may_not_write(tmp_path, variables):
    (tmp_path / "closed").mkdir(0o555)
    command = [*unprivileged(), *COMMAND, "scan", "--only", "opencl", "--static", "--format", "json"]
    env = environment(variables | {"POCL_CACHE_DIR": tmp_path / "closed/pocl"})
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)
    finding = Answer(done.stdout).one("opencl.cache-unusable")
    assert (finding["verdict"], finding["remedies"][0]["summary"]) == ("predicted", "Unset POCL_CACHE_DIR")


def test_a_folder_that_could_be_made_is_no_fault_and_is_not_made(tmp_path, variables):
    variables |= {"HOME": "/proc/none", "XDG_CACHE_HOME": tmp_path / "cache"}
    assert scan_json("--only", "opencl", env=variables)["findings"] == []
    assert not (tmp_path / "cache").exists()
