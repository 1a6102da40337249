"""A package that goes on without its native part: which later exceptions are due to that."""

import sys
import sysconfig

import pytest

from tests.support.cc import library
from tests.support.runs import run_json

PACKAGE = """
try:
    from . import _fast
except ImportError:
    pass
class ParseError(Exception): pass
def parse(): raise ParseError("unexpected end of input")
def read(file): return file.read()
def check(): raise RuntimeError("the shapes differ")
def demand(): raise RuntimeError("Couldn't load custom C++ ops")
def use(): _fast.go()
"""


@pytest.fixture
def after_import(tmp_path):
    part = library(tmp_path / "libpart.so.1", "int part;")
    (tmp_path / "shapes").mkdir()
    library(tmp_path / f"shapes/_fast{sysconfig.get_config_var('EXT_SUFFIX')}", "int PyInit__fast;", part)
    part.unlink()
    (tmp_path / "shapes/__init__.py").write_text(PACKAGE)
    return lambda code: run_json(sys.executable, "-c", f"import shapes; {code}", cwd=tmp_path)


@pytest.mark.parametrize("code", ["pass", "{}[1]", "shapes.parse()", "shapes.read(None)", "shapes.check()"])
def test_success_and_plain_bugs_are_not_blamed_on_it(after_import, code):
    answer = after_import(code)
    assert (answer.status, answer["findings"]) == (int(code != "pass"), [])
    assert [load["mattered"] for load in answer["run"]["failed_loads"]] == [False]


@pytest.mark.parametrize("code", ["shapes.demand()", "shapes.use()"])
def test_an_exception_that_misses_the_part_is(after_import, code):
    answer = after_import(code)
    assert answer["run"]["explained_by"] == ["linkage.missing-library:libpart.so.1"]
