"""What `envaudit run` says about a failure."""

import platform
import sys
import sysconfig

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.diagnose.failure import loader_error_in
from tests.support.cc import library, program
from tests.support.cli import culprit_paths, envaudit
from tests.support.fenv import faulty_provider
from tests.support.runs import NULL_DEREFERENCE, run_json, symbols


@pytest.fixture(scope="module")
def null(tmp_path_factory):
    return program(tmp_path_factory.mktemp("null") / "null app", NULL_DEREFERENCE)


def test_a_null_dereference_is_not_blamed_on_the_environment(null, tmp_path):
    """Not even with a real fault in the process that has no part in the crash."""
    answer = run_json(null, env={"LD_PRELOAD": faulty_provider(tmp_path)})
    run = answer["run"]
    assert (answer.status, answer["findings"], run["explained_by"]) == (139, [], [])
    assert symbols(answer)[:2] == ["fetch", "main"]
    assert "null pointer" in run["meaning"]
    assert "itself" in run["conclusion"]
    assert str(tmp_path / "libfastenv.so.1") in [each["path"] for each in run["libraries"]]


def test_the_report_goes_to_standard_error(null):
    done = envaudit("run", "--", null)
    assert (done.returncode, done.stdout) == (139, "")
    assert "crashed with SIGSEGV in fetch (null app)" in done.stderr
    assert "No errors" not in done.stderr


def test_a_report_that_is_passed_on_shows_the_crash(null):
    assert (
        f"envaudit run -- '{null}'"
        in envaudit("run", "--format", "markdown", "--no-redact", "--", null).stderr
    )
    for command, failures in ((null, 1), ("true", 0)):
        assert (
            f'failures="{failures}"'
            in envaudit("run", "--format", "junit", "--", command).stderr.split("\n")[1]
        )


@pytest.mark.parametrize(
    ("script", "status"), [('"$0"; exit 4', 4), ('"$0" | cat', 0), ('exec timeout 600 "$0"', 139)]
)
def test_the_child_that_crashed_is_the_one_shown(null, script, status):
    answer = run_json("sh", "-c", script, null)
    assert (answer.status, answer["run"]["program"], symbols(answer)[0]) == (status, str(null), "fetch")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="most other processors do not trap")
@pytest.mark.parametrize(
    ("expression", "code", "words"),
    [("zero / zero", "FPE_FLTINV", "FE_INVALID"), ("7 / (int)zero", "FPE_INTDIV", "integer division")],
)
def test_the_kind_of_arithmetic_fault(tmp_path, expression, code, words):
    source = f"""#define _GNU_SOURCE
    #include <fenv.h>
    volatile double zero;
    int main(void) {{ feenableexcept(FE_INVALID); zero = {expression}; }}"""
    answer = run_json(program(tmp_path / "app", source, "-lm"), options=["--no-gpu"])
    assert (answer.status, answer["run"]["crash"]["code_name"], answer.alarms) == (136, code, [])
    assert words in answer["run"]["meaning"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="most other processors do not trap")
def test_a_library_that_turns_traps_on_is_suspected(tmp_path):
    source = "int feenableexcept(int); __attribute__((constructor)) void on(void) { feenableexcept(1); }"
    path = library(tmp_path / "libstrict.so", source, "-lm")
    source = "volatile double zero; int main(void) { zero = zero / zero; }"
    answer = run_json(program(tmp_path / "app", source, path, f"-Wl,-rpath,{tmp_path}"))
    finding = answer.one("fpmode.changed-on-load")
    assert (finding["verdict"], culprit_paths(finding)) == ("suspected", {str(path)})
    assert answer["run"]["conclusion"].startswith("Probably")


def test_a_report_on_a_success_when_one_is_asked_for():
    answer = run_json("true")
    assert (answer.status, answer["run"]["summary"], answer["findings"]) == (0, "succeeded", [])


def test_faults_that_a_runtime_handles_are_no_crash(tmp_path):
    source = """#include <setjmp.h>
    #include <signal.h>
    static sigjmp_buf back;
    static void on(int n) { siglongjmp(back, 1); }
    int main(void) {
        signal(SIGSEGV, on);
        for (int n = 0; n < 200; n++) if (!sigsetjmp(back, 1)) *(volatile int *)8 = 1;
        return 5;
    }"""
    answer = run_json(program(tmp_path / "app", source))
    assert (answer.status, answer["run"]["crash"]) == (5, None)


def test_pythons_fault_handler_does_not_hide_the_crash(tmp_path):
    path = library(tmp_path / "libbad.so", "int bad(void) { return *(volatile int *)24; }")
    code = f"import ctypes, threading; threading.Thread(target=ctypes.CDLL({str(path)!r}).bad).start()"
    answer = run_json(sys.executable, "-X", "faulthandler", "-c", code)
    assert (answer.status, symbols(answer)[0], answer["run"]["crash"]["address"]) == (139, "bad", "0x18")
    assert answer.alarms == []


@pytest.fixture
def needy(tmp_path):
    """A program and its library, which has since lost the function `later`."""
    path = library(tmp_path / "libpart.so.1", "int later(void) { return 0; }")
    source = "int later(void); int main(void) { return later(); }"
    app = program(tmp_path / "app", source, path, f"-Wl,-rpath,{tmp_path},-z,lazy")
    return app, library(path, "int earlier;")


def test_a_missing_library_under_a_script(needy):
    app, path = needy
    path.unlink()
    answer = run_json("sh", "-c", '"$0"; echo cleaning up >&2; exit 9', app)
    assert "libpart.so.1: cannot open shared object file" in answer["run"]["loader_error"]
    assert answer["run"]["explained_by"] == [answer.one("linkage.missing-library")["key"]]


def test_a_symbol_that_is_missing_at_its_first_call(needy):
    answer = run_json(needy[0])
    assert answer.status == 127
    assert "later" in answer.one("linkage.missing-symbol")["title"]


def test_an_import_error_is_traced_to_the_module_that_needs_the_library(tmp_path):
    part = library(tmp_path / "libpart.so.1", "int part;")
    module = library(tmp_path / f"fast{sysconfig.get_config_var('EXT_SUFFIX')}", "int PyInit_fast;", part)
    part.unlink()
    answer = run_json(sys.executable, "-c", "import fast", cwd=tmp_path)
    assert answer["run"]["loader_error"].startswith("ImportError: libpart.so.1")
    assert str(module) in culprit_paths(answer.one("linkage.missing-library"))


def test_a_program_whose_loader_is_missing(tmp_path):
    answer = run_json(program(tmp_path / "app", "int main() {}", "-Wl,--dynamic-linker=/absent/ld.so"))
    assert answer.status == 127
    assert "/absent/ld.so" in str(answer.one("linkage."))


def test_a_known_message_gives_a_suspicion():
    answer = run_json(
        sys.executable, "-c", "exit('CUDA driver version is insufficient for CUDA runtime version')"
    )
    assert answer.one("triage.")["verdict"] == "suspected"


MISSING = "libx.so: cannot open shared object file: No such file or directory"
TRACEBACK = 'Traceback (most recent call last):\n  File "app.py", line 1\n'
CHAIN = "The above exception was the direct cause of the following exception:"


def after_a_warning(ending):
    code = f"""import ctypes, os, sys
try: ctypes.CDLL("libabsent.so.7")
except OSError as error: print("OSError:", error, file=sys.stderr, flush=True)
{ending}"""
    return run_json(sys.executable, "-c", code)


@pytest.mark.parametrize("ending", ["ctypes.string_at(8)", "os.kill(os.getpid(), 9)", "open('/absent/data')"])
def test_a_warning_that_the_process_outlived_is_not_blamed(ending):
    answer = after_a_warning(ending)
    assert (answer["run"]["loader_error"], answer["run"]["explained_by"], answer.alarms) == ("", [], [])


@pytest.mark.parametrize("ending", ["exit(3)", "os.abort()"])
def test_a_message_on_which_it_gave_up_is(ending):
    answer = after_a_warning(ending)
    assert answer["run"]["explained_by"] == [answer.one("linkage.missing-library")["key"]]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"app: error while loading shared libraries: {MISSING}\n", True),
        (f'Exception in thread "main" java.lang.UnsatisfiedLinkError: {MISSING}\n\tat Main.main\n', True),
        (f"ImportError: {MISSING}\n\nPlease reinstall the package.\n", True),
        (f"W Could not load dynamic library; dlerror: {MISSING}\nValueError: bad shape\n", False),
        ("ERROR: ld.so: object 'x' cannot be preloaded (wrong ELF class: ELFCLASS32): ignored.\n", False),
        (f"OSError: {MISSING}\nepoch 1\n{TRACEBACK}FileNotFoundError: data.csv\n", False),
        (f"{TRACEBACK}OSError: {MISSING}\n\n{CHAIN}\n\n{TRACEBACK}RuntimeError: no back end\n", True),
        (f"Can't load 'X.so' for module X: {MISSING}\nCompilation failed in require.\nBEGIN failed.\n", True),
        (f"Error: {MISSING}\n    at Module.load\n}}\n\nmore\nNode.js v20.20.2\n", True),
        (f"ERROR:root:cannot start: {MISSING}\nERROR:root:exiting\n", True),
        (f"WARNING:root:error in a plugin: {MISSING}\nERROR:root:exiting\n", False),
        (f"[error] no plugin: {MISSING}\nstep 1\nstep 2\nbad input\n", False),
    ],
)
def test_only_a_loader_message_that_ended_the_process_counts(text, found):
    assert bool(loader_error_in(text)) == found


@given(st.text())
def test_any_text_may_come_before_it(text):
    assert loader_error_in(f"{text}\n{MISSING}") == MISSING
