"""A canary cannot write in the user's folder, and still finds what the user's process would find there."""

import os
from dataclasses import replace

import pytest

from envaudit.canary.spec import Canary
from envaudit.canary.supervisor import workdir
from tests.canary.test_reproducer import written
from tests.support.canaries import c_canary, calling, python_canary, run, scenario
from tests.support.cc import library, program
from tests.support.cli import scan_json
from tests.support.runs import reproduce
from tests.support.tree import write_tree

EMPTIES_LOGS = """
#include <stdio.h>
__attribute__((constructor)) static void start(void) {
    const char *names[] = {"solver.log", "logs/a.log", "link.log", "../above.log", "new.log"};
    for (int i = 0; i < 5; i++) fclose(fopen(names[i], "w"));
}
"""
USES_DEP = "int dep(void); int work(void) { return dep(); }"


@pytest.fixture
def job(tmp_path):
    write_tree(tmp_path, {"job/solver.log": "kept", "job/logs/a.log": "kept", "above.log": "kept"})
    (tmp_path / "job/link.log").symlink_to(tmp_path / "above.log")
    return tmp_path / "job"


def logs(job):
    return {path: path.read_text() for path in job.parent.rglob("*.log")}


def inside(folder, canary, **variables):
    return replace(canary, scenario=replace(canary.scenario.setting(**variables), cwd=str(folder)))


def test_a_scan_leaves_the_files_alone(job):
    before = logs(job)
    path = library(job / "liblog.so", EMPTIES_LOGS)
    answer = scan_json(
        "--only", "fpmode", program(job / "solver", "int main(void) {}", path, f"-Wl,-rpath,{job}"), cwd=job
    )
    assert (answer.status, bool(answer["checked"])) == (0, True)
    assert logs(job) == before


def test_so_does_a_preload_and_a_write_through_pwd(job):
    before = logs(job)
    library(job / "liblog.so", EMPTIES_LOGS)
    canary = python_canary(job, "open(os.environ['PWD'] + '/' + os.environ['OUT'], 'w').close()")
    outcome = run(inside(job, canary, LD_PRELOAD="./liblog.so", PWD=str(job), OUT="solver.log"))
    assert str(job / "liblog.so") in outcome.mapped
    assert outcome.passed
    assert logs(job) == before


@pytest.mark.parametrize("name", ["job", "a:b c"])
@pytest.mark.parametrize(("value", "place"), [("lib", "lib"), ("/none:", "."), ("../up", "../up")])
def test_relative_library_paths(tmp_path, name, value, place):
    (job := tmp_path / name).mkdir()
    dep = library(job / place / "libdep.so", "int dep(void) { return 0; }")
    outcome = run(inside(job, c_canary(tmp_path / "far", USES_DEP, dep), LD_LIBRARY_PATH=value))
    assert outcome.passed, outcome.detail
    assert os.path.realpath(dep) in outcome.mapped


@pytest.mark.parametrize("place", ["lib", ".hidden", "../up"])
@pytest.mark.parametrize("way", ["runpath", "needed", "dlopen", "open"])
def test_relative_names_in_a_library(tmp_path, job, way, place):
    deep = library(job / place / "../deep/libdeep.so", "int deep(void) { return 0; }")
    soname = [f"-Wl,-soname,{place}/libdep.so"] if way == "needed" else []
    source = "int deep(void); int dep(void) { return deep(); }"
    dep = library(job / place / "libdep.so", source, deep, "-Wl,-rpath,$ORIGIN/../deep", *soname)
    if way == "open":
        canary = Canary(scenario().opening(f"{place}/libdep.so"))
    elif way == "dlopen":
        source = f'#include <dlfcn.h>\nint work(void) {{ dlopen("{place}/libdep.so", RTLD_NOW); return 0; }}'
        canary = c_canary(tmp_path / "far", source, "-ldl")
    else:
        canary = c_canary(tmp_path / "far", USES_DEP, dep, f"-Wl,-rpath,{place}")
    outcome = run(inside(job, canary))
    assert outcome.passed, outcome.detail
    assert {os.path.realpath(dep), os.path.realpath(deep)} <= outcome.mapped


def test_a_library_that_is_really_missing_still_fails(tmp_path, job):
    dep = library(tmp_path / "elsewhere/libdep.so", "int dep(void) { return 0; }")
    assert run(inside(job, c_canary(tmp_path / "far", USES_DEP, dep, "-Wl,-rpath,logs"))).kind == "error"


def test_modules_and_data_files_are_found(tmp_path, job):
    write_tree(job, {"src/mine.py": "", "settings.ini": "1", ".named": "2"})
    body = "import mine; return open('settings.ini').read() + open(os.environ['SETTINGS']).read()"
    canary = python_canary(tmp_path, body, site=True)
    assert run(inside(job, canary, PYTHONPATH="src", SETTINGS=".named")).detail == "12"


@pytest.mark.parametrize(("size", "kind"), [(1 << 20, "passed"), (1 << 30, "unavailable")])
def test_a_large_data_file_gives_no_false_failure(tmp_path, job, size, kind):
    with open(job / "table.bin", "wb") as file:
        file.truncate(size)
    body = "if not os.path.exists('table.bin'): raise CallError('cannot open table.bin')"
    assert run(inside(job, python_canary(tmp_path, body))).kind == kind


def test_nor_does_one_that_a_library_opens_without_a_check(tmp_path, job):
    write_tree(job, {".data/table.bin": "0"})
    source = 'int work(void) { return fgetc(fopen(".data/table.bin", "r")) - 48; }'
    assert run(inside(job, c_canary(tmp_path / "far", source))).passed


def test_only_search_paths_are_made_absolute(job):
    env = {"LD_PRELOAD": "liba.so ./libb.so", "LD_LIBRARY_PATH": "$ORIGIN/a:b", "LOG_PATH": "logs"}
    assert workdir.variables_for(env, str(job), "/top") == {
        "LD_PRELOAD": f"liba.so:{job}/./libb.so",
        "LD_LIBRARY_PATH": f"$ORIGIN/a:{job}/b",
        "LOG_PATH": "logs",
    }


def test_a_reproducer_does_the_same(tmp_path, job):
    before = logs(job)
    dep = library(tmp_path / "up/libdep.so", EMPTIES_LOGS + "int dep(void) { return *(volatile int *)8; }")
    trial = calling(library(tmp_path / "far/libcase.so", USES_DEP, dep, "-Wl,-rpath,../up"))
    done = reproduce(written(tmp_path, inside(job, trial)))
    assert done.stdout.splitlines()[-2:] == ["stage: 'call'", "FAILED: SIGSEGV"]
    assert logs(job) == before
