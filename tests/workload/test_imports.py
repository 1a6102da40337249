"""Importing each native package of an environment, and what comes of a failure."""

import json
import os
import shlex

import pytest

from envaudit.toolkit import unlisted
from tests.support.cc import library
from tests.support.cli import culprit_paths, remedies_tested, scan_json
from tests.support.extensions import Venv
from tests.support.runs import run_json
from tests.support.tree import write_tree

REFUSES = 'RAISE("this module was compiled for another layout")'
READS_MODE = f'if (getenv("SOLVER_MODE")) {REFUSES}'


@pytest.fixture
def venv(tmp_path, monkeypatch):
    # Each variable of this shell would be one more for the cause search to try.
    for name in unlisted(os.environ):
        if not name.startswith(("PATH", "PYTHON", "LANG", "LC_")):
            monkeypatch.delenv(name)
    return Venv(tmp_path / "venv")


def scan(venv, *options, only="workload", **env):
    return scan_json("--only", only, *options, venv.prefix, env=env)


def faults(report):
    return [(finding["key"], finding["severity"], finding["verdict"]) for finding in report.alarms]


def subjects(report):
    return [done["subject"] for done in report["checked"] if done["subject"]]


def test_each_package_is_imported_alone_and_static_runs_none(venv, tmp_path):
    mark = tmp_path / "ran"
    for name, other in (("first", "second"), ("second", "first")):
        source = f"import sys; assert {other!r} not in sys.modules; open({str(mark)!r}, 'a').write('x')"
        venv.package(name, source)
    write_tree(venv.site, {"pure/__init__.py": "raise SystemExit(1)"})
    static = scan(venv, "--static")
    assert not mark.exists()
    assert [gap["kind"] for gap in static["not_checked"] if gap["probe"] == "workload"] == ["excluded"]
    report = scan(venv)
    assert (report["findings"], subjects(report), mark.read_text()) == ([], ["2 native packages"], "xx")


@pytest.mark.parametrize("start", [REFUSES, "abort()"])
def test_packages_that_fail_through_a_dependency_are_no_findings_of_their_own(venv, start):
    module = venv.package("solver", "from . import _core", start)
    venv.package("app", "import solver")
    venv.package(
        "wraps", "try:\n    import solver\nexcept ValueError:\n    raise ImportError('no') from None"
    )
    venv.package("sound")
    report = scan(venv)
    assert faults(report) == [("workload.import-fails:solver", "error", "confirmed")]
    assert str(module) in culprit_paths(report.alarms[0])
    assert {each["name"] for each in report.alarms[0]["evidence"]} == {"app", "wraps"}
    assert (subjects(report), report.status) == (["1 native package"], 1)


def test_an_import_that_the_loader_refuses_is_part_of_the_linkage_finding(venv, tmp_path):
    gone = library(tmp_path / "libgone.so.1", "int f;")
    venv.package("solver", "from . import _core", "", gone)
    gone.unlink()
    finding = scan(venv, only="linkage,workload").one("")
    assert (finding["id"], finding["verdict"]) == ("linkage.missing-library", "confirmed")
    assert finding["explains"] == ["workload.import-fails:solver"]


def test_native_code_that_a_package_leaves_for_later_is_reached(venv):
    write_tree(venv.site, {"lazy/__init__.py": "", "lazy/sparse/__init__.py": "from . import _core"})
    venv.module("lazy.sparse._core", REFUSES)
    venv.package("app", "import lazy.sparse")
    assert faults(scan(venv)) == [("workload.import-fails:lazy", "error", "confirmed")]
    ran = run_json(venv.python, "-c", "import lazy.sparse")
    assert ran["run"]["explained_by"] == ["workload.import-fails:lazy"]


def test_optional_modules_are_notes_at_most(venv):
    venv.package("guarded", "try:\n    from . import _core\nexcept ValueError:\n    pass", REFUSES)
    venv.package("mostly")
    venv.module("mostly.extra", "abort()")
    venv.module("_speedups", REFUSES)
    venv.package("for_gpu", "raise RuntimeError('Found no NVIDIA driver on your system')")
    report = scan(venv)
    assert (faults(report), report.status) == ([], 0)
    assert [gap["kind"] for gap in report["not_checked"]] == ["no-hardware"]


def test_a_variable_that_no_table_lists_is_named_without_its_value(venv):
    venv.package("solver", "from . import _core", READS_MODE)
    venv.package("other", "import os; assert 'SOLVER_MODE' not in os.environ")
    report = scan(venv, SOLVER_MODE="private-words", INNOCENT="1")
    finding = report.one("")
    assert (finding["cause_kind"], len(finding["explains"])) == ("setting", 1)
    changes = remedies_tested(finding)[0]["changes"]
    assert [(change["kind"], change["subject"]) for change in changes] == [("unset-variable", "SOLVER_MODE")]
    assert "private-words" not in json.dumps(report)


def test_the_search_keeps_credentials_guards_and_allocations(venv, tmp_path):
    kept, lost = ["HUB_TOKEN", "HF_HUB_OFFLINE", "https_proxy", "SLURM_JOB_ID"], tmp_path / "lost"
    source = f"import os\nif set({kept}) - set(os.environ): open({str(lost)!r}, 'w')\nfrom . import _core"
    venv.package("solver", source, REFUSES)
    assert scan(venv, **dict.fromkeys(kept, "1")).one("")["cause_kind"] == "unknown"
    assert not lost.exists()


def test_run_comes_to_the_finding_of_scan(venv):
    venv.package("solver", "from . import _core", READS_MODE)
    env = {"SOLVER_MODE": "1"}
    ran = run_json(venv.python, "-c", "import solver", env=env)
    assert ran["run"]["explained_by"] == [scan(venv, **env).one("")["key"]]
    assert ran.one("")["cause_kind"] == "setting"
    assert run_json(venv.python, "-c", "import solver; {}[1]")["findings"] == []


def test_a_variable_is_named_although_another_fault_lies_behind_it(venv):
    source = "import os; assert 'SOLVER_MODE' not in os.environ"
    write_tree(venv.site, {"lazy/__init__.py": source, "lazy/sparse/__init__.py": "from . import _core"})
    venv.module("lazy.sparse._core", REFUSES)
    finding = scan(venv, SOLVER_MODE="1", INNOCENT="1").one("")
    assert (finding["verdict"], finding["cause_kind"]) == ("confirmed", "setting")
    (remedy,) = finding["remedies"]
    assert ([change["subject"] for change in remedy["changes"]], remedy["tested"]) == (["SOLVER_MODE"], False)


def installed(venv, name, version, files, requires=""):
    about = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = f"Name: {name}\nVersion: {version}\n" + (requires and f"Requires-Dist: {requires}\n")
    record = "".join(f"{path},,\n" for path in (*files, f"{about}/METADATA"))
    write_tree(venv.site, {**files, f"{about}/METADATA": metadata, f"{about}/RECORD": record})


def scan_with_plugin(venv, source, requires=""):
    """The native package `solver` imports a plugin with this source, which may use the package `arrays`."""
    arrays = "class Array: pass\ndef __getattr__(name): raise AttributeError('that was removed', name=None)"
    installed(venv, "arrays", "2.5.2", {"arrays/__init__.py": arrays})
    installed(venv, "solver-plugin", "0.3", {"plugin/__init__.py": source}, requires)
    installed(venv, "solver", "1.0", {"solver/__init__.py": "import plugin"})
    venv.module("solver._core")
    return scan(venv).one("workload.import-fails")


def packages(finding):
    return [culprit["package"]["name"] for culprit in finding["culprits"]]


def requirements(finding):
    changes = (change for remedy in finding["remedies"] for change in remedy["changes"])
    return [shlex.split(change["subject"])[-1] for change in changes if change["kind"] == "command"]


@pytest.mark.parametrize(
    "source",
    [
        "import arrays; arrays.row_stack",
        "from arrays import row_stack",
        "import arrays.stacking",
        "import arrays; arrays.Array().ptp",
        "try:\n    from arrays import row_stack\nexcept ImportError:\n    raise ImportError('reinstall me')",
    ],
)
def test_a_name_that_another_package_lacks_blames_those_two(venv, source):
    finding = scan_with_plugin(venv, source)
    assert (packages(finding), finding["cause_kind"]) == (["solver-plugin", "arrays"], "files")
    assert requirements(finding) == ["solver-plugin>0.3", "arrays<2.5"]


def test_a_supplier_that_is_too_old_is_not_held_back(venv):
    finding = scan_with_plugin(venv, "from arrays import concat", "arrays>=3")
    assert requirements(finding) == ["arrays>=3", "solver-plugin>0.3"]


def test_a_package_that_refuses_the_installed_release_of_another_blames_those_two(venv):
    finding = scan_with_plugin(venv, "raise RuntimeError('needs Arrays 2.0, got Arrays 2.5')", "arrays<2.1")
    assert packages(finding) == ["solver-plugin", "arrays"]
    assert requirements(finding) == ["arrays<2.1", "solver-plugin>0.3"]


def test_a_name_that_python_lacks_blames_its_user_alone(venv):
    finding = scan_with_plugin(venv, "from collections import Mapping")
    assert (packages(finding), requirements(finding)) == (["solver-plugin"], ["solver-plugin>0.3"])


@pytest.mark.parametrize(
    "source",
    [
        "import solver; solver.not_yet_defined",
        "None.shape",
        "raise RuntimeError('no data; it came with arrays 2.4')",
        "try:\n    from arrays import row_stack\nexcept ImportError:\n    1 / 0",
    ],
)
def test_other_exceptions_blame_no_second_package_and_advise_nothing(venv, source):
    finding = scan_with_plugin(venv, source)
    assert (packages(finding), finding["cause_kind"], finding["remedies"]) == (["solver"], "unknown", [])


def test_a_module_is_compiled_once_in_a_scan_and_no_bytecode_is_left(venv, tmp_path):
    """Python warns of this source only while it compiles it."""
    venv.package("solver", "1 is 1\nfrom . import _core", REFUSES)
    warned = tmp_path / "warned"
    hook = f"import warnings; warnings.showwarning = lambda *_: open({str(warned)!r}, 'a').write('x')"
    write_tree(venv.site, {"hook.pth": hook})
    (scratch := tmp_path / "scratch").mkdir()
    assert scan(venv, TMPDIR=scratch).one("")["verdict"] == "confirmed"
    assert (warned.read_text(), list(venv.site.rglob("*.pyc")), list(scratch.iterdir())) == ("x", [], [])


@pytest.mark.parametrize("name", ["random", "json"])
def test_a_file_that_hides_a_standard_module_breaks_only_the_packages_that_use_it(venv, tmp_path, name):
    folder = write_tree(tmp_path / "mine", {f"{name}.py": ""})
    venv.package("plain", "from . import _core")
    assert scan(venv, PYTHONPATH=folder).status == 0
    venv.package("user", "import tempfile\nfrom json import loads")
    (finding,) = scan(venv, PYTHONPATH=folder).alarms
    assert (finding["verdict"], finding["cause_kind"]) == ("confirmed", "setting")
    assert remedies_tested(finding)[0]["changes"][0]["subject"] == "PYTHONPATH"
