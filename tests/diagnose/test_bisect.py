"""`envaudit run --bisect`."""

import os

import pytest

from tests.support.cc import library, program
from tests.support.cli import culprit_paths, envaudit, remedies_tested
from tests.support.runs import NULL_DEREFERENCE, causes, run_json

GOOD, BAD = "int part(void) { return 0; }", "int part(void) { return *(volatile int *)8; }"
USER = "int part(void); int main(void) { return part(); }"


@pytest.fixture
def folders(tmp_path):
    made = [tmp_path / f"lib {number} $(x)" for number in range(10)]
    for folder in made:
        folder.mkdir()
    return made


def search_path(folders):
    return {"LD_LIBRARY_PATH": ":".join(map(str, folders))}


def test_the_one_bad_entry_among_ten(tmp_path, folders):
    """The good copy is on the same path, so a run with no entries fails too."""
    bad = library(folders[3] / "libpart.so", BAD)
    app = program(tmp_path / "app", USER, library(folders[7] / "libpart.so", GOOD))
    answer = run_json(app, bisect=True, env=search_path(folders))
    assert answer.status == 139
    assert causes(answer) == {("LD_LIBRARY_PATH", str(folders[3]))}
    (finding,) = answer["findings"]
    assert (finding["verdict"], finding["severity"]) == ("confirmed", "error")
    assert str(bad) in culprit_paths(finding)
    assert remedies_tested(finding)[0]["changes"][0]["value"] == str(folders[3])


def test_the_same_bad_copy_in_two_entries(tmp_path, folders):
    for folder in folders[2], folders[5]:
        library(folder / "libpart.so", BAD)
    app = program(tmp_path / "app", USER, library(folders[7] / "libpart.so", GOOD))
    answer = run_json(app, bisect=True, env=search_path(folders))
    assert causes(answer) == {("LD_LIBRARY_PATH", str(folders[n])) for n in (2, 5)}


def test_an_entry_that_the_program_only_needs_is_not_blamed(tmp_path, folders):
    app = program(tmp_path / "app", NULL_DEREFERENCE, library(folders[7] / "libpart.so", GOOD))
    answer = run_json(app, bisect=True, env=search_path(folders))
    assert (answer["run"]["bisection"]["result"], answer["findings"]) == ("not-environment", [])


def test_a_preload_and_a_variable_that_fail_only_together(tmp_path):
    source = '#include <stdlib.h>\nint part(void) { if (getenv("APP_MODE")) abort(); return 0; }'
    preloads = [library(tmp_path / "libidle.so", "int idle;"), library(tmp_path / "libhook.so", source)]
    app = program(tmp_path / "app", USER, library(tmp_path / "libpart.so", GOOD), f"-Wl,-rpath,{tmp_path}")
    answer = run_json(
        app,
        options=["--vary", "APP_MODE"],
        env={"LD_PRELOAD": " ".join(map(str, preloads)), "APP_MODE": "hunter2"},
    )
    assert causes(answer) == {("LD_PRELOAD", str(preloads[1])), ("APP_MODE", "")}
    assert len(remedies_tested(answer.one("run.environment"))) == 2
    assert "hunter2" not in str(answer)


def test_piped_input_is_given_to_every_rerun():
    script = 'read word; echo "$word"; test "$word$OMP_NUM_THREADS" != hello3'
    answer = run_json("sh", "-c", script, bisect=True, input="hello\n", env={"OMP_NUM_THREADS": "3"})
    assert (answer.status, answer.stdout, causes(answer)) == (1, "hello\n", {("OMP_NUM_THREADS", "3")})


def test_it_never_reruns_without_the_flag_or_after_a_success(tmp_path):
    envaudit("run", "--", "sh", "-c", "echo ran >> log; kill -SEGV $$", cwd=tmp_path)
    assert (
        "nothing to bisect" in envaudit("run", "--bisect", "sh", "-c", "echo ran >> log", cwd=tmp_path).stderr
    )
    assert (tmp_path / "log").read_text() == "ran\nran\n"


@pytest.mark.parametrize("failures", [1, 2])
def test_a_failure_that_goes_away_blames_nothing(tmp_path, failures):
    script = f"echo >> log; test $(wc -l < log) -gt {failures}"
    answer = run_json("sh", "-c", script, bisect=True, cwd=tmp_path, env={"OMP_NUM_THREADS": "3"})
    assert (answer["run"]["bisection"]["result"], answer["findings"]) == ("unsettled", [])


def test_withheld_devices_and_named_folders_are_never_taken_away(tmp_path):
    script = 'echo "${CUDA_VISIBLE_DEVICES-unset} $OUTPUT" >> log; exit 1'
    env = {"CUDA_VISIBLE_DEVICES": "1", "OUTPUT": tmp_path, "OMP_NUM_THREADS": "2"}
    run_json("sh", "-c", script, bisect=True, cwd=tmp_path, env=env)
    lines = (tmp_path / "log").read_text().splitlines()
    assert len(lines) > 2
    assert set(lines) == {f"1 {tmp_path}"}


@pytest.mark.parametrize(("folder", "result"), [("modules", "unsettled"), ("output", "not-environment")])
def test_a_variable_that_was_never_taken_away_is_named(tmp_path, folder, result):
    part = library(tmp_path / "modules/libpart.so", BAD)
    app = program(tmp_path / "app", USER, part, f"-Wl,-rpath,{part.parent}")
    (tmp_path / "output").mkdir()
    bisection = run_json(app, bisect=True, env={"A_FOLDER": tmp_path / folder})["run"]["bisection"]
    assert bisection["result"] == result
    assert ("A_FOLDER" in bisection["summary"]) == (result == "unsettled")


def test_only_variables_of_the_stack_are_taken_from_the_command(tmp_path):
    """A job that is safe to repeat is not safe to run without its own variables."""
    own = {
        "DRY_RUN": "1",
        "RUN_ID": "run2",
        "LD_ENV": "staging",
        "RESULTS_PATH": "a:b",
        "MESA_DIR": tmp_path,
        "XDG_DATA_HOME": tmp_path / "data",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_MPS_PIPE_DIRECTORY": "/nowhere",
        "POCL_DEVICES": "basic",
    }
    script = f'echo {" ".join(f"${name}" for name in own)} >> own; echo "$OMP_NUM_THREADS" >> stack; exit 1'
    run_json("sh", "-c", script, bisect=True, cwd=tmp_path, env={**own, "OMP_NUM_THREADS": "3"})
    assert set((tmp_path / "own").read_text().splitlines()) == {" ".join(map(str, own.values()))}
    assert set((tmp_path / "stack").read_text().splitlines()) == {"3", ""}


@pytest.mark.parametrize("name", ["CUDA_VISIBLE_DEVICES", "HOME", "NOT_SET_ANYWHERE"])
def test_consent_to_a_variable_that_cannot_be_taken_away_is_refused_before_the_run(tmp_path, name):
    env = {"CUDA_VISIBLE_DEVICES": "1", "HOME": tmp_path}
    done = envaudit("run", "--vary", name, "--", "touch", "ran", cwd=tmp_path, env=env)
    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert name in done.stderr


def test_what_a_script_sets_by_itself_is_named(tmp_path):
    app = program(tmp_path / "app", USER, library(tmp_path / "bad/libpart.so", BAD))
    answer = run_json("env", f"LD_LIBRARY_PATH={tmp_path}/bad", app, bisect=True)
    assert answer["run"]["bisection"]["result"] == "unsettled"
    assert "itself sets LD_LIBRARY_PATH" in answer["run"]["bisection"]["summary"]


def test_a_rerun_that_works_does_not_warm_a_cache_for_the_next(tmp_path):
    script = 'cd "${TRITON_CACHE_DIR%/*}"; test -e compiled || { test -z "$OMP_BAD" && touch compiled; }'
    answer = run_json(
        "sh", "-c", script, bisect=True, env={"TRITON_CACHE_DIR": tmp_path / "x", "OMP_BAD": "1"}
    )
    assert causes(answer) == {("OMP_BAD", "1")}


def test_the_wrong_program_on_the_path(tmp_path):
    program(tmp_path / "true", NULL_DEREFERENCE)
    answer = run_json("true", bisect=True, env={"PATH": f"{tmp_path}:{os.defpath}"})
    assert causes(answer) == {("PATH", str(tmp_path))}


def test_a_cured_command_that_runs_on_is_stopped(tmp_path):
    source = (
        '#include <stdlib.h>\n#include <unistd.h>\nint main(void) { if (getenv("OMP_X")) abort(); pause(); }'
    )
    answer = run_json(
        program(tmp_path / "app", source), bisect=True, options=["--timeout=1"], env={"OMP_X": "1"}
    )
    if "too busy" not in answer["run"]["bisection"]["summary"]:
        assert causes(answer) == {("OMP_X", "1")}
        finding = answer.one("run.environment")
        assert "still running" in finding["experiments"][0]["detail"]
        assert (finding["verdict"], remedies_tested(finding)) == ("suspected", [])


def test_a_variable_is_suspected_of_a_crash_in_the_programs_own_code(tmp_path):
    source = 'char *getenv(const char *); int main(void) { return getenv("OMP_NUM_THREADS") && *(int *)8; }'
    app, env = program(tmp_path / "app", source), {"OMP_NUM_THREADS": "64", "DRY_RUN": "1"}
    suspects = {each["subject"] for each in run_json(app, env=env)["run"]["suspects"]}
    assert suspects & set(env) == {"OMP_NUM_THREADS"}
    assert {name for name, _ in causes(run_json(app, bisect=True, env=env))} == {"OMP_NUM_THREADS"}
