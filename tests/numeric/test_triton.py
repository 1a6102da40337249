"""What the probe triton makes of an installation that it cannot drive. Real releases are in tests/real."""

import pytest

from tests.support.cli import remedies_tested, scan_json
from tests.support.numeric import empty_venv, site_packages


def scan(*arguments, **how):
    return scan_json("--only", "triton", *arguments, **how)


@pytest.fixture
def package(tmp_path):
    folder = empty_venv(tmp_path) / "triton"
    folder.mkdir()
    (folder / "__init__.py").write_text('__version__ = "99.0"\n')
    return folder


def test_an_unknown_api_is_not_checked(tmp_path, package):
    answer = scan(tmp_path)
    assert not answer["findings"]
    assert "Triton 99.0 was not tried: this Triton's API is not known" in answer.reasons("triton")


def test_a_missing_python_dependency_is_not_checked(tmp_path, package):
    (package / "__init__.py").write_text("import torch\n")
    answer = scan(tmp_path)
    assert not answer["findings"]
    assert "without the module torch" in answer.reasons("triton")


def test_a_crash_on_import_names_the_variable_behind_it(tmp_path, package):
    (package / "__init__.py").write_text("import os\nif 'TRITON_ODD' in os.environ: os.abort()\n")
    found = scan(tmp_path, env={"TRITON_ODD": "1", "TRITON_HARMLESS": "1"}).one("triton.import-fails")
    assert (found["severity"], found["verdict"]) == ("error", "confirmed")
    assert [remedy["summary"] for remedy in remedies_tested(found)] == ["Unset TRITON_ODD"]
    assert found["cause_kind"] == "setting"


def test_bitcode_is_missing_only_if_the_wheel_had_it(tmp_path, package):
    assert not scan("--static", tmp_path)["findings"]
    metadata = site_packages(tmp_path) / "triton-99.0.dist-info"
    metadata.mkdir()
    (metadata / "RECORD").write_text("triton/backends/amd/lib/ocml.bc,,\n")
    found = scan("--static", tmp_path).one("triton.bitcode-damaged")
    assert found["verdict"] == "predicted"
    assert "ocml.bc is missing" in found["title"]
