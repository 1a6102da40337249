"""The Python API."""

from pathlib import Path

import pytest

import envaudit
from envaudit.report import schema
from tests.support import cc
from tests.support.cli import Answer


def test_a_scan_gives_records_that_survive_json(tmp_path):
    library = cc.library(tmp_path / "lib/libmine.so.1", "")
    program = cc.program(tmp_path / "program", "int main(void) { return 0; }", library)
    report = envaudit.scan(program, only=["linkage"], env={})
    assert [(f.id, f.is_fault) for f in report.findings] == [("linkage.missing-library", True)]
    assert envaudit.scan(program, only="linkage", env={"LD_LIBRARY_PATH": str(library.parent)}).findings == ()
    (tmp_path / "report.json").write_text(text := envaudit.to_json(report))
    assert Answer(text).alarms
    assert envaudit.read_report(str(tmp_path / "report.json")) == report


def test_bad_input_raises():
    with pytest.raises(envaudit.AuditError, match="no such file"):
        envaudit.scan("/nonexistent")


def test_every_public_name_is_there_and_no_other():
    assert all(hasattr(envaudit, name) for name in envaudit.__all__)
    assert not hasattr(envaudit, "scanner")


def test_the_shipped_schema_is_that_of_the_records():
    shipped = Path(schema.__file__).with_name("report.schema.json")
    assert shipped.read_text() == schema.schema_text(), "run `make docs`"
