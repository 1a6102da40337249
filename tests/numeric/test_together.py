"""What the probes blas, fenv, fpmode and openmp have in common, on one faulty library for each."""

import pytest

from envaudit.audit import scanner
from envaudit.audit.options import Options
from tests.support import cc
from tests.support.cli import environment
from tests.support.fenv import faulty_provider
from tests.support.numeric import PARALLEL, linked_to, start_file

DOT = """double ddot_(INT *n, double *x) {
    double sum = 0; for (INT i = 0; i < *n; i++) sum += x[i] * x[i]; return sum; }"""
MAIN = """#include <fenv.h>
    double ddot_(); int main(void) { return fesetenv(FE_DFL_ENV) + ddot_(0) + work(); }"""
FAULTS = {
    "blas": lambda folder: cc.library(folder / "libblas64.so.3", DOT, "-DINT=long"),
    "fenv": faulty_provider,
    "fpmode": lambda folder: cc.library(folder / "libfast.so", "int fast;", start_file("crtfastmath.o")),
    "openmp": lambda folder: cc.library(
        folder / "libomp.so", "void __kmpc_fork_call(void) {} int omp_get_thread_num(void) { return 0; }"
    ),
}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    narrow = cc.library(folder / "libblas.so.3", DOT, "-DINT=int")
    worker = cc.library(folder / "libworker.so", PARALLEL, "-fopenmp")
    return cc.program(
        folder / "app", "int work(void);\n" + MAIN, *linked_to(worker), *linked_to(narrow), "-lm"
    )


def scan(app, probe, preload):
    chosen = Options(targets=(str(app),), only=(probe,))
    report = scanner.scan(chosen, env=environment({"LD_PRELOAD": preload}))
    assert not report.failures, report.failures[0].traceback
    return report


@pytest.mark.parametrize("probe", FAULTS)
def test_only_the_preload_that_brings_the_fault_is_removed(tmp_path, app, probe):
    faulty, harmless = FAULTS[probe](tmp_path), cc.library(tmp_path / "libharmless.so", "int harmless;")
    (found,) = scan(app, probe, f"{harmless}:{faulty}").findings
    removals = [r for r in found.remedies if r.changes[0].kind == "remove-entry"]
    assert found.verdict == "confirmed"
    assert [(r.changes[0].value, r.tested) for r in removals] == [(str(faulty), True)]


def test_the_same_ilp64_library_in_two_folders_is_cured_by_removing_both(tmp_path):
    narrow = cc.library(tmp_path / "libblas.so.3", DOT, "-DINT=int")
    source = "double ddot_(); int main(void) { return ddot_(0); }"
    program = cc.program(tmp_path / "app", source, narrow, f"-Wl,--enable-new-dtags,-rpath,{tmp_path}")
    folders = [str(cc.library(tmp_path / name / "libblas.so.3", DOT, "-DINT=long").parent) for name in "xy"]
    variables = environment({"LD_LIBRARY_PATH": ":".join(folders)})
    (found,) = scanner.scan(Options(targets=(str(program),), only=("blas",)), env=variables).findings
    assert found.remedies[0].tested
    assert sorted(change.value for change in found.remedies[0].changes) == folders
