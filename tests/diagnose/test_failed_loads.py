"""`run` takes failed loads from the loader itself, and tells those that mattered from probing."""

import subprocess
import sys

import pytest

from tests.support.cc import library, program
from tests.support.cli import culprit_paths, envaudit, remedies_tested
from tests.support.runs import run_json

HEADERS = "".join(
    f"#include <{name}.h>\n" for name in ("dlfcn", "pthread", "signal", "stdio", "stdlib", "unistd")
)


@pytest.fixture
def plugin(tmp_path):
    """It needs a library that is in a folder which nothing searches."""
    needed = library(tmp_path / "lib/libneeded.so.1", "int needed(void) { return 0; }")
    return library(tmp_path / "plugin.so", "int needed(void); int work(void) { return needed(); }", needed)


def host(tmp_path, body, top=""):
    return program(tmp_path / "bin/host", f"{HEADERS}{top}\nint main(void) {{ {body} }}", "-ldl", "-pthread")


def failed(answer):
    return {(load["library"], load["mattered"]) for load in answer["run"]["failed_loads"]}


def test_a_program_that_hides_the_loaders_message(tmp_path, plugin):
    app = host(tmp_path, f'if (!dlopen("{plugin}", RTLD_NOW)) return fputs("no backend\\n", stderr), 1;')
    answer = run_json("sh", "-c", f"{app} || exit 4")
    assert (answer.status, answer["run"]["program"], failed(answer)) == (4, str(app), {(str(plugin), True)})
    finding = answer.one("linkage.missing-library")
    assert (finding["verdict"], answer["run"]["explained_by"]) == ("confirmed", [finding["key"]])
    assert remedies_tested(finding)[0]["changes"][0]["value"] == str(tmp_path / "lib")


def test_the_error_is_the_one_that_dlerror_gives(tmp_path, plugin):
    app = host(tmp_path, f'dlopen("{plugin}", RTLD_NOW); fputs(dlerror(), stdout);')
    answer = run_json(app)
    assert [load["error"] for load in answer["run"]["failed_loads"]] == [answer.stdout]


def test_the_message_about_the_last_folder_is_not_believed(tmp_path, plugin):
    tries = f'dlopen("{plugin}", RTLD_NOW) || dlopen("/nowhere/plugin.so", RTLD_NOW)'
    answer = run_json(host(tmp_path, f'if (!({tries})) return fprintf(stderr, "%s\\n", dlerror()), 1;'))
    assert failed(answer) == {(str(plugin), True), ("/nowhere/plugin.so", False)}
    assert str(plugin) in culprit_paths(answer.one("linkage.missing-library"))


def test_probing_is_recorded_and_not_reported(tmp_path, plugin):
    body = (
        f'dlopen("libabsent.so.1", RTLD_LAZY); dlopen("{plugin}", RTLD_NOW); dlsym(RTLD_DEFAULT, "absent");'
    )
    app = host(tmp_path, body)
    assert envaudit("run", "--", app).stderr == ""
    answer = run_json("sh", "-c", f"{app}; true")
    assert (failed(answer), answer["findings"]) == ({("libabsent.so.1", False), (str(plugin), False)}, [])


def test_a_failure_after_the_program_has_found_another_backend_is_its_own(tmp_path, plugin):
    other = library(tmp_path / "other.so", "int work;")
    answer = run_json(host(tmp_path, f'dlopen("{plugin}", RTLD_NOW); dlopen("{other}", RTLD_NOW); return 3;'))
    assert (answer.status, answer["findings"], failed(answer)) == (3, [], {(str(plugin), False)})


def test_a_reason_of_the_programs_own_is_not_put_down_to_a_plugin(tmp_path, plugin):
    app = host(tmp_path, f'dlopen("{plugin}", RTLD_NOW); fopen("/no/input", "r"); perror("input"); return 2;')
    assert run_json(app)["findings"] == []


def test_a_script_that_fails_in_a_later_command_is_not_put_down_to_an_earlier_one(tmp_path, plugin):
    app = host(tmp_path, f'return !dlopen("{plugin}", RTLD_NOW);')
    assert run_json("sh", "-c", f"{app}; cat /no/input; exit", env={"LC_ALL": "C"})["findings"] == []


@pytest.mark.parametrize(
    ("use", "blamed"), [('((int (*)(void))dlsym(handle, "work"))()', True), ("*(volatile int *)0", False)]
)
def test_a_call_through_what_an_unchecked_dlopen_gave(tmp_path, plugin, use, blamed):
    answer = run_json(host(tmp_path, f'void *handle = dlopen("{plugin}", RTLD_NOW); return {use};'))
    assert (bool(answer["run"]["explained_by"]), failed(answer)) == (blamed, {(str(plugin), blamed)})


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_workers_error_that_its_parent_raises_again(tmp_path, plugin, method):
    pool = f"multiprocessing.get_context({method!r}).Pool(1)"
    code = f"import ctypes, multiprocessing\nwith {pool} as pool: pool.map(ctypes.CDLL, ['{plugin}'])"
    finding = run_json(sys.executable, "-c", code).one("linkage.missing-library")
    assert str(plugin) in culprit_paths(finding)


@pytest.fixture
def provider(tmp_path):
    """It needs a library of CUDA's that is gone."""
    cublas = library(tmp_path / "gone/libcublas.so.99", "int gemm(void) { return 0; }")
    built = library(tmp_path / "provider.so", "int gemm(void); int work(void) { return gemm(); }", cublas)
    cublas.unlink()
    return built


@pytest.mark.parametrize(
    ("ending", "severity"),
    [("raise ValueError('no GPU')", "error"), ("[][0]", "warning"), ("sys.exit('usage: a')", "warning")],
)
def test_a_lost_gpu_provider_is_blamed_only_for_an_error_that_points_to_it(provider, ending, severity):
    code = f"import contextlib, ctypes, sys\nwith contextlib.suppress(OSError): ctypes.CDLL('{provider}')\n"
    answer = run_json(sys.executable, "-c", code + ending)
    assert answer.one("linkage.missing-library")["severity"] == severity
    assert bool(answer["run"]["explained_by"]) == (severity == "error")


def test_a_lost_gpu_provider_is_a_warning_after_a_success(tmp_path, provider):
    app = host(tmp_path, f'dlopen("{provider}", RTLD_NOW);')
    answer = run_json(app)
    assert (answer.status, answer.one("linkage.missing-library")["severity"]) == (0, "warning")
    assert "libcublas.so.99" in envaudit("run", "--", app).stderr


def test_threads_that_open_at_once_are_not_disturbed(tmp_path):
    top = """
    static void *probe(void *unused) {
        for (int turn = 0; turn < 200; turn++)
            if (dlopen("libabsent.so.1", RTLD_NOW) || !dlopen("libm.so.6", RTLD_NOW)) exit(1);
        return unused;
    }"""
    body = """
    pthread_t threads[8];
    for (int n = 0; n < 8; n++) pthread_create(threads + n, 0, probe, 0);
    for (int n = 0; n < 8; n++) pthread_join(threads[n], 0);"""
    answer = run_json(host(tmp_path, body, top))
    assert (answer.status, failed(answer)) == (0, {("libabsent.so.1", False)})


@pytest.mark.parametrize("trap", ["raise(SIGTRAP)", "__builtin_trap()"])
def test_a_programs_own_trap_still_reaches_it(tmp_path, trap):
    top = "static void leave(int number) { _exit(number); }"
    body = f'signal(SIGTRAP, leave); signal(SIGILL, leave); dlopen("libabsent.so.1", RTLD_NOW); {trap};'
    app = host(tmp_path, body, top)
    assert run_json(app).status == subprocess.run([app], check=False).returncode != 0


def test_an_entry_that_supplied_a_library_is_a_suspect(tmp_path):
    part = library(tmp_path / "used/libpart.so", "int part(void) { return 1; }")
    app = program(tmp_path / "app", "int part(void); int main(void) { return part(); }", part)
    answer = run_json(
        app, env={"LD_LIBRARY_PATH": f"{tmp_path}/unused:{part.parent}", "OMP_NUM_THREADS": "2"}
    )
    assert [suspect["value"] for suspect in answer["run"]["suspects"]] == [str(part.parent)]
    assert (
        f"envaudit run --bisect -- {app}" in envaudit("run", app, env={"LD_LIBRARY_PATH": part.parent}).stderr
    )
