"""Programs that use ptrace themselves, under `envaudit run`."""

import subprocess

import pytest

from tests.support.cc import program
from tests.support.cli import environment
from tests.support.runs import run_json

# It has a second thread, and opens a library after a check in mid-run.
SANITISED = """
#include <dlfcn.h>
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <stdlib.h>
#include <unistd.h>
void *volatile kept;
void *idle(void *unused) { for (;;) pause(); }
void *leak(void *unused) { for (int i = 0; i < 9; i++) kept = malloc(99); return 0; }
int main(int count, char **words) {
    pthread_t thread;
    pthread_create(&thread, 0, idle, 0);
    if (__lsan_do_recoverable_leak_check() || !dlopen("libresolv.so.2", RTLD_NOW)) return 9;
    if (count > 1) { pthread_create(&thread, 0, leak, 0); pthread_join(thread, 0); }
}
"""
WRAPPERS = [(), ("sh", "-c", '"$@"; exit $?', "sh")]


@pytest.fixture
def sanitised(tmp_path):
    app = program(tmp_path / "app", SANITISED, "-fsanitize=address", "-pthread", "-ldl")
    if subprocess.run([app], env=environment(None), check=False).returncode:
        pytest.skip("AddressSanitizer does not work on this kernel")
    return app


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_clean_program_succeeds(sanitised, wrapper):
    answer = run_json(*wrapper, sanitised)
    assert (answer.status, answer.stderr, answer["not_checked"]) == (0, "", [])


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_leaking_program_keeps_its_report_and_status(sanitised, wrapper):
    answer = run_json(*wrapper, sanitised, "leak", env={"ASAN_OPTIONS": "exitcode=23"})
    assert (answer.status, answer["findings"]) == (23, [])
    assert "detected memory leaks" in answer.stderr


TRACING = """
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    int status;
    if (!fork()) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) != 0);
    wait(&status);
    return status != 0;
}
"""


@pytest.mark.parametrize(("name", "status"), [("strace", 0), ("unknown-tracer", 1)])
def test_a_debugger_runs_untraced_and_any_other_tracer_is_reported(tmp_path, name, status):
    answer = run_json(program(tmp_path / name, TRACING))
    assert answer.status == status
    assert "run" in [gap["probe"] for gap in answer["not_checked"]]
