"""Probes from other packages, found through their entry points."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import cc
from tests.support.cli import Answer, culprit_paths, envaudit, remedies_tested, scan_json
from tests.support.tree import write_tree


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The variables with which the example package is installed."""
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(Path(__file__).with_name("example"), folder / "source")
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target"]
    subprocess.run([*install, folder / "site", source], check=True, capture_output=True)
    return {"PYTHONPATH": folder / "site"}


def test_it_passes_a_good_library_and_confirms_a_bad_one(example, tmp_path):
    good, bad = (
        cc.library(tmp_path / f"{n}/libanswer.so.1", f"int answer(void) {{ return {n}; }}") for n in (42, 7)
    )
    answer = scan_json("--only", "answer", env={**example, "LD_LIBRARY_PATH": f"{good.parent}:{bad.parent}"})
    assert (answer["findings"], answer["checked"][0]["summary"]) == ([], "the answer is right")
    answer = scan_json("--only", "answer", env={**example, "LD_LIBRARY_PATH": f"{bad.parent}:{good.parent}"})
    finding = answer.one("answer.wrong")
    assert (finding["verdict"], culprit_paths(finding)) == ("confirmed", {str(bad)})
    assert remedies_tested(finding)


def test_its_rule_has_a_page(example):
    assert envaudit("explain", "answer.wrong", env=example).stdout.startswith(
        "# libanswer gives a wrong answer"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def examine(audit):\n    raise KeyError('oops')", "KeyError: 'oops'"),
        ("def examine(audit):\n    raise SystemExit(0)", "SystemExit: 0"),
        ("def examine(audit):\n    yield 'text'", "cannot yield str"),
        ("import absent_module", "absent_module"),
    ],
)
def test_a_probe_that_raises_leaves_the_others_to_report(tmp_path, source, message):
    probe = "PROBE = envaudit.Probe('broken', '', examine, pathlib.Path())"
    files = {
        "broken.py": f"import pathlib, envaudit\n{source}\n{probe}",
        "broken-1.dist-info/METADATA": "Name: broken\nVersion: 1\n",
        "broken-1.dist-info/entry_points.txt": "[envaudit.probes]\nbroken = broken:PROBE\n",
    }
    variables = {"PYTHONPATH": write_tree(tmp_path, files)}
    done = envaudit(
        "scan", "--only", "broken,linkage", "--static", "--format", "json", "/bin/sh", env=variables
    )
    answer = Answer(done.stdout)
    assert done.returncode == 2
    assert [(failure["probe"], message in failure["message"]) for failure in answer["failures"]] == [
        ("broken", True)
    ]
    assert {checked["probe"] for checked in answer["checked"]} == {"linkage"}
