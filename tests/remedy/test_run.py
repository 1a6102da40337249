"""`envaudit fix --run`."""

import os

import pytest

from tests.support.cc import library, program
from tests.support.cli import envaudit
from tests.support.fixing import apply, chosen, plan, shell, undo
from tests.support.runs import NULL_DEREFERENCE, run_json

USER = "int part(void); int main(void) { return part(); }"
OPENER = """
#include <dlfcn.h>
#include <stdio.h>
int main(void) { if (!dlopen("libcore.so", RTLD_NOW)) { fprintf(stderr, "%s\\n", dlerror()); return 1; } }
"""
BIG_TLS = '__thread char a[4000] __attribute__((tls_model("initial-exec"))); char *get(void) { return a; }'


@pytest.fixture
def shadowed(tmp_path):
    """A program, and variables under which it gets a copy of its library that crashes."""
    library(tmp_path / "bad/libpart.so", "int part(void) { return *(volatile int *)8; }")
    good = library(tmp_path / "good/libpart.so", "int part(void) { return 0; }")
    return program(tmp_path / "app", USER, good), {"LD_LIBRARY_PATH": f"{tmp_path}/bad:{tmp_path}/good"}


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_a_library_that_only_the_run_shows_is_fixed_and_undone(tmp_path):
    library(tmp_path / "libcore.so", BIG_TLS)
    app = program(tmp_path / "app", OPENER, "-ldl", f"-Wl,-rpath,{tmp_path}")
    assert f"envaudit fix --run --apply -- {app}" in envaudit("run", "--", app).stderr
    answer = apply("--run", "--", app)
    assert (answer.status, answer["fix"]["state"], answer["findings"]) == (0, "applied", [])
    (launcher,) = answer["fix"]["use"]
    assert shell(launcher).returncode == 0
    assert undo()["fix"]["state"] == "undone"
    assert shell(launcher).returncode == 127


def test_what_a_bisection_found_is_fixed_in_front_of_a_wrapper(tmp_path, shadowed):
    app, env = shadowed
    wrapper = script(tmp_path / "start", f'echo hello; LD_LIBRARY_PATH=/nowhere:$LD_LIBRARY_PATH "{app}"')
    options = run_json(wrapper, bisect=True, env=env)["run"]["options"]
    answer = apply("--run", *options, "--", wrapper, env=env)
    assert (answer.status, answer["fix"]["state"], chosen(answer)[0]["via"]) == (0, "applied", ["launcher"])
    done = shell(answer["fix"]["use"][0], env=env)
    assert (done.returncode, done.stdout) == (0, "hello\n")


def test_the_launcher_is_for_the_program_that_env_starts(tmp_path):
    library(tmp_path / "libcore.so", BIG_TLS)
    app = program(tmp_path / "app", OPENER, "-ldl", f"-Wl,-rpath,{tmp_path}")
    (launcher,) = apply("--run", "--", "env", "COLOUR=red", app)["fix"]["use"]
    assert (os.path.basename(launcher), shell(launcher).returncode) == ("app", 0)


def test_a_plan_runs_the_command_once_and_changes_nothing(tmp_path):
    library(tmp_path / "libcore.so", BIG_TLS)
    app = program(tmp_path / "app", OPENER, "-ldl", f"-Wl,-rpath,{tmp_path}")
    answer = plan("--run", "--", script(tmp_path / "start", f'echo >>"$0.runs"; "{app}"'))
    assert (answer.status, answer["fix"]["state"]) == (1, "planned")
    assert (tmp_path / "start.runs").read_text() == "\n"
    assert shell(answer["fix"]["use"][0]).returncode == 127


def test_a_fix_is_taken_back_if_the_command_still_fails(tmp_path):
    library(tmp_path / "libcore.so", BIG_TLS)
    app = program(tmp_path / "app", OPENER, "-ldl", f"-Wl,-rpath,{tmp_path}")
    answer = apply("--run", "--", script(tmp_path / "start", f'"{app}" && exit 3'))
    assert (answer.status, answer["fix"]["state"]) == (1, "rolled-back")
    assert shell(answer["fix"]["use"][0]).returncode == 127


@pytest.mark.parametrize(("source", "status"), [("int main(void) {}", 0), (NULL_DEREFERENCE, 2)])
def test_with_nothing_to_fix_only_a_command_that_works_passes(tmp_path, source, status):
    answer = apply("--run", "--", program(tmp_path / "app", source))
    assert (answer.status, answer["fix"]["state"]) == (status, "nothing")


@pytest.mark.parametrize("options", [["--run", "--static"], ["--run", "--save"], ["--bisect"]])
def test_options_that_do_not_fit_are_refused_before_the_command_runs(tmp_path, options):
    assert envaudit("fix", *options, "--", "touch", tmp_path / "ran").returncode == 2
    assert not (tmp_path / "ran").exists()
