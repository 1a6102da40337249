"""envaudit works under the very settings that break other programs."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.cc import library, program
from tests.support.cli import scan_json
from tests.support.runs import NULL_DEREFERENCE, run_json, symbols
from tests.support.tree import write_tree


# Not libz, which Debian links into the interpreter itself: no Python code could run there.
@pytest.fixture(params=["liblzma.so.5", "libffi.so.8"])
def broken(tmp_path, request):
    return {"LD_LIBRARY_PATH": str(write_tree(tmp_path / "bad", {request.param: ""}))}


def test_a_crash_is_traced_beside_a_library_that_python_needs(tmp_path, broken):
    answer = run_json(program(tmp_path / "app", NULL_DEREFERENCE), env=broken)
    assert (answer.status, symbols(answer)[0]) == (139, "fetch")


def test_the_command_gets_the_variables_unchanged(broken):
    lines = run_json("env", env=broken).stdout.splitlines()
    assert [line for line in lines if "LD_LIBRARY_PATH=" in line] == [
        f"LD_LIBRARY_PATH={broken['LD_LIBRARY_PATH']}"
    ]


def test_a_scan_blames_that_library(tmp_path):
    good = library(tmp_path / "good/liblzma.so.5", "int packed;")
    app = program(tmp_path / "app", "int main(void) {}", good, f"-Wl,-rpath,{good.parent}")
    bad = write_tree(tmp_path / "bad", {"liblzma.so.5": ""})
    answer = scan_json("--only", "linkage", app, env={"LD_LIBRARY_PATH": bad})
    assert answer.status == 1
    assert str(bad / "liblzma.so.5") in str(answer.alarms)


def test_a_package_on_pythonpath_hides_none_of_its_own(tmp_path):
    write_tree(tmp_path, {"typer/__init__.py": "raise ImportError('too old')"})
    answer = run_json("printenv", "PYTHONPATH", env={"PYTHONPATH": tmp_path})
    assert answer.stdout == f"{tmp_path}\n"


def test_a_python_that_ignores_a_wrong_pythonhome_can_diagnose_it(tmp_path):
    command = [sys.executable, "-E", "-m", "envaudit", "run", "--bisect", "--vary", "PYTHONHOME"]
    command += ["--format", "json", "-o", tmp_path / "report.json", "--", sys.executable, "-c", ""]
    subprocess.run(command, env=os.environ | {"PYTHONHOME": str(tmp_path)}, capture_output=True, check=False)
    bisection = json.loads((tmp_path / "report.json").read_text())["run"]["bisection"]
    assert (bisection["result"], bisection["causes"][0]["subject"]) == ("found", "PYTHONHOME")
