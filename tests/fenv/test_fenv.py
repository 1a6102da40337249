"""The fenv probe on small C providers and consumers. NVIDIA's own are in tests/real."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from envaudit.audit import scanner
from envaudit.audit.options import Options
from envaudit.canary.spec import Canary
from envaudit.elf import ElfFile
from envaudit.kernels.fenv import CALLS
from envaudit.linker import Linker
from envaudit.probes.fenv.facts import passes_marker
from envaudit.report.records import Step
from envaudit.report.render import render
from envaudit.report.status import exit_status
from tests.support import canaries, cc
from tests.support.cli import Answer, culprit_paths, environment, remedies_tested, scan_json
from tests.support.fenv import FAULTY_FESETENV, FORWARDING_FESETENV, faulty_provider
from tests.support.tree import copy_with_libraries

RESETS = "#include <fenv.h>\nint work(void) { return fesetenv(FE_DFL_ENV); }"
RESTORES = "#include <fenv.h>\nint work(void) { fenv_t e; fegetenv(&e); return fesetenv(&e); }"
MAIN = "int work(void); int main(void) { return work(); }"
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="call sites are read on x86-64")


@pytest.fixture(autouse=True)
def no_installed_compilers(monkeypatch):
    """NVIDIA's compilers on this machine would be consumers too."""
    monkeypatch.setattr(Linker, "cached", lambda *_: ())
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


def scan(*targets, env=None, **options):
    """In this process, since starting the command would cost more than most of these scans."""
    chosen = Options(targets=tuple(map(str, targets)), only=("fenv",), **options)
    report = scanner.scan(chosen, env=environment(env))
    assert not report.failures, report.failures[0].traceback
    return Answer(render(report, "json"), exit_status(report, "error", ()))


def status(program):
    return subprocess.run([program], check=False, capture_output=True).returncode


def application(folder, *ahead, consumer=RESETS, main=MAIN, flags=()):
    """A program whose library was built against glibc, with `ahead` on the link line before libm."""
    library = cc.library(folder / "libwork.so", consumer, "-O1", "-fno-builtin", "-lm")
    return cc.program(folder / "app", main, *ahead, library, "-lm", f"-Wl,-rpath,{folder}", *flags)


@x86_only
def test_a_faulty_provider_ahead_of_libm_is_confirmed(tmp_path):
    provider = faulty_provider(tmp_path)
    app = application(tmp_path, provider)
    answer = scan_json("--only", "fenv", app)
    found = answer.one("fenv")
    assert status(app) == -11
    assert (found["key"], found["severity"], found["verdict"]) == (
        "fenv.contract:libfastenv",
        "error",
        "confirmed",
    )
    assert culprit_paths(found) == {str(provider), str(tmp_path / "libwork.so")}
    assert found["experiments"][-1]["crash"]["frames"][0]["symbol"] == "fesetenv"
    assert [r["summary"] for r in remedies_tested(found)] == [
        "Put libm.so.6 first in LD_PRELOAD",
        "Link app with -lm ahead of libfastenv.so.1",
    ]
    assert answer.status == 1


def test_the_same_provider_after_libm_is_no_finding(tmp_path):
    app = application(tmp_path, "-lm", faulty_provider(tmp_path))
    answer = scan(app)
    assert (status(app), answer["findings"], answer.reasons("fenv")) == (0, [], "")


@x86_only
def test_a_break_that_no_consumer_meets_is_no_alarm(tmp_path):
    app = application(tmp_path, faulty_provider(tmp_path), consumer=RESTORES)
    found = scan(app).one("fenv.contract")
    assert (status(app), found["severity"], found["verdict"]) == (0, "info", "confirmed")


@pytest.mark.parametrize("static", [False, True])
def test_a_forwarder_is_no_alarm(tmp_path, static):
    app = application(tmp_path, cc.library(tmp_path / "libopenlibm.so.3", FORWARDING_FESETENV))
    answer = scan(app, static=static)
    assert (status(app), answer.alarms) == (0, [])
    assert static or "acted as glibc's do" in answer["checked"][0]["summary"]


def test_a_static_scan_suspects_and_runs_nothing(tmp_path):
    marker = tmp_path / "ran"
    touch = (
        f'int creat(const char *, int); __attribute__((constructor)) void f() {{ creat("{marker}", 0600); }}'
    )
    provider = cc.library(tmp_path / "libfast.so", FAULTY_FESETENV + touch)
    answer = scan(application(tmp_path, provider), static=True)
    found = answer.one("fenv")
    assert (found["severity"], found["verdict"], answer.status) == ("warning", "suspected", 0)
    assert "--static" in found["caveat"]
    assert found["remedies"]
    assert not remedies_tested(found)
    assert not marker.exists()


def test_a_preload_is_found_on_the_host_and_its_removal_is_tested(tmp_path):
    provider = faulty_provider(tmp_path)
    found = scan(env={"LD_PRELOAD": provider}).one("fenv")
    assert found["severity"] != "info"
    assert found["verdict"] == "confirmed"
    change = remedies_tested(found)[0]["changes"][0]
    assert (change["kind"], change["subject"], change["value"]) == (
        "remove-entry",
        "LD_PRELOAD",
        str(provider),
    )
    assert scan(env={"LD_PRELOAD": f"libm.so.6 {provider}"})["findings"] == []


@x86_only
def test_a_library_is_judged_in_its_own_scope(tmp_path):
    provider = faulty_provider(tmp_path / "a folder")
    consumer = cc.library(tmp_path / "libwork.so", RESETS, "-lm")
    rpath = f"-Wl,-rpath,{tmp_path}:{provider.parent}"
    found = scan(cc.library(tmp_path / "libtop.so", "", provider, consumer, rpath)).one("fenv")
    assert (found["severity"], found["verdict"]) == ("error", "confirmed")


@pytest.mark.parametrize(
    ("provider", "consumer", "call"),
    [
        (
            "int fesetround(int mode) { return mode > 3 ? -1 : 0; }",
            "#include <fenv.h>\nint work(void) { return fesetround(FE_UPWARD); }",
            "fesetround",
        ),
        (
            "int fegetenv(void *e) { __builtin_memset(e, 0, 200); return 0; }",
            RESTORES,
            "fegetenv",
        ),
        (
            "double sin(double x) { return x - x * x * x / 6; }",
            "#include <math.h>\nint work(void) { return sin(3) < 0; }",
            "sin",
        ),
        (
            "double frexp(double x, int *e) { *e = 0; return x; }",
            "#include <math.h>\nint work(void) { int e; return frexp(8, &e) > 1; }",
            "frexp",
        ),
        (
            "float exp2f(float x) { return 1 << (int)x; }",
            "#include <math.h>\nint work(void) { return exp2f(1.5) == 2; }",
            "exp2f",
        ),
    ],
)
def test_a_wrong_effect_is_a_warning(tmp_path, provider, consumer, call):
    app = application(tmp_path, cc.library(tmp_path / "libquick.so", provider), consumer=consumer)
    found = scan(app).one("fenv.contract")
    assert (found["severity"], found["verdict"]) == ("warning", "confirmed")
    assert found["title"].endswith(f" {call}")
    assert remedies_tested(found)


def test_a_name_that_is_meant_for_something_else_is_no_alarm(tmp_path):
    provider = cc.library(
        tmp_path / "libcolour.so", "double gamma(double x) { return x * x; }", "-fno-builtin"
    )
    source = "double gamma(double); int main(void) { return gamma(2) != 4; }"
    app = cc.program(tmp_path / "app", source, "-fno-builtin", provider, "-lm", f"-Wl,-rpath,{tmp_path}")
    assert (status(app), scan(app).alarms, scan(tmp_path)["findings"]) == (0, [], [])


def test_a_call_that_lands_in_a_variable_is_predicted(tmp_path):
    provider = cc.library(tmp_path / "libplot.so", "int y1 = 7;", "-fno-builtin")
    app = application(tmp_path, provider, consumer="#include <math.h>\nint work(void) { return y1(2) > 0; }")
    found = scan(app).one("fenv")
    assert (status(app), found["id"], found["verdict"]) == (-11, "fenv.variable", "predicted")
    assert not any(remedy["automatic"] for remedy in found["remedies"])


@x86_only
@pytest.mark.parametrize("flags", [("-fPIE", "-pie"), ("-fno-pie", "-no-pie")])
def test_a_program_that_exports_the_fault_is_confirmed_without_being_started(tmp_path, flags):
    marker = tmp_path / "ran"
    touch = (
        f'int creat(const char *, int); __attribute__((constructor)) void f() {{ creat("{marker}", 0600); }}'
    )
    app = application(tmp_path, main=FAULTY_FESETENV + touch + MAIN, flags=flags)
    found = scan(app).one("fenv")
    assert not marker.exists()
    assert (status(app), found["severity"], found["verdict"]) == (-11, "error", "confirmed")
    assert found["experiments"][-1]["crash"]["frames"][0]["library"] == str(app)
    assert not any(remedy["automatic"] for remedy in found["remedies"])


def test_a_program_that_forwards_is_no_alarm(tmp_path):
    answer = scan(application(tmp_path, main=FORWARDING_FESETENV + MAIN))
    assert (answer["findings"], answer.reasons("fenv")) == ([], "")


def test_a_program_whose_function_needs_its_constructor_is_not_blamed(tmp_path):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        static int (*real)(const void *);
        __attribute__((constructor)) static void find(void) { real = dlsym(RTLD_NEXT, "fesetenv"); }
        int fesetenv(const void *env) { return real(env); }
    """
    app = application(tmp_path, main=source + MAIN)
    answer = scan(app)
    assert (status(app), answer.alarms) == (0, [])
    assert "envaudit run" in answer.reasons("fenv")


@pytest.mark.parametrize("runtime", [(), ("-static-libasan",)])
def test_a_sanitizer_is_no_alarm(tmp_path, runtime):
    consumer = "#include <math.h>\nint work(void) { return lgamma(3) < 0; }"
    answer = scan(application(tmp_path, consumer=consumer, flags=("-fsanitize=address", *runtime)))
    assert answer["tables"][0]["rows"][0][2]["text"] == "lgamma"
    assert answer.alarms == []
    assert runtime or "acted as glibc's do" in answer["checked"][0]["summary"]


@x86_only
def test_a_foreign_file_under_the_name_of_libm_is_no_glibc(tmp_path):
    versions = tmp_path / "versions"
    versions.write_text("GLIBC_2.2.5 { fesetenv; };")
    app = application(tmp_path)
    fake = cc.library(tmp_path / "fake/libm.so.6", FAULTY_FESETENV, f"-Wl,--version-script={versions}")
    wrapper = tmp_path / "start"
    wrapper.write_text(f"#!/bin/sh\nLD_LIBRARY_PATH={fake.parent} exec {app}\n")
    found = scan(wrapper).one("fenv")
    assert found["severity"] != "info"
    assert str(fake) in culprit_paths(found)
    assert found["remedies"][0]["changes"][0]["subject"] == "LD_LIBRARY_PATH"


@x86_only
def test_a_running_process_is_judged_with_its_own_variables(tmp_path):
    provider = faulty_provider(tmp_path)
    main = '#include <stdio.h>\nint work(); int main(void) { puts(""); fflush(0); getchar(); work(); }'
    how = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"LD_PRELOAD": str(provider)}}
    with subprocess.Popen([application(tmp_path, main=main)], **how) as child:
        child.stdout.readline()
        found = scan(pid=child.pid).one("fenv")
    assert (child.returncode, found["severity"], found["verdict"]) == (-11, "error", "confirmed")


@x86_only
@pytest.mark.parametrize(("flag", "ending"), [("RTLD_GLOBAL", -11), ("RTLD_LOCAL", 0)])
def test_a_running_process_shows_how_it_opened_the_provider(tmp_path, flag, ending):
    consumer = cc.library(tmp_path / "libwork.so", RESETS, "-lm")
    main = f"""
        #include <dlfcn.h>
        #include <stdio.h>
        int main(void) {{
            dlopen("{faulty_provider(tmp_path)}", RTLD_NOW | {flag});
            int (*work)(void) = dlsym(dlopen("{consumer}", RTLD_NOW), "work");
            puts(""); fflush(0); getchar();
            return work();
        }}
    """
    app = cc.program(tmp_path / "app", main)
    with subprocess.Popen([app], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        answer = scan(pid=child.pid)
    assert child.returncode == ending
    if "has opened" not in answer.reasons("fenv"):  # Yama may keep the scan out of a sibling's memory.
        assert [found["verdict"] for found in answer.findings("fenv")] == ["confirmed"] * bool(ending)


@x86_only
def test_one_provider_in_a_folder_is_one_finding(tmp_path):
    provider = faulty_provider(tmp_path)
    application(tmp_path / "a-harmless", provider, consumer=RESTORES, flags=[f"-Wl,-rpath,{tmp_path}"])
    shutil.copy(application(tmp_path, provider), tmp_path / "other")
    found = scan(tmp_path).one("fenv")
    assert (found["severity"], found["verdict"]) == ("error", "confirmed")


def test_the_system_preload_of_another_root_is_read(tmp_path):
    app = application(tmp_path / "build")
    root = tmp_path / "root"
    copy_with_libraries(app, root)
    faulty_provider(root / "opt")
    assert scan(app, root=str(root))["findings"] == []
    (root / "etc").mkdir()
    (root / "etc/ld.so.preload").write_text("/opt/libfastenv.so.1\n")
    for targets in ([app], []):
        found = scan(*targets, root=str(root)).one("fenv")
        assert (found["severity"], found["verdict"]) == ("warning", "suspected")
        assert "/opt/libfastenv.so.1" in culprit_paths(found)
        assert "/etc/ld.so.preload" in found["cause"]


@x86_only
@pytest.mark.parametrize(
    "flags", [("-O0",), ("-O2",), ("-Os",), ("-O2", "-fno-plt"), ("-O2", "-fcf-protection", "-Wl,-z,ibtplt")]
)
def test_the_machine_code_shows_who_passes_the_default_environment(tmp_path, flags):
    other = "#include <fenv.h>\nint reset(void) { return feupdateenv(FE_NOMASK_ENV); }"
    resets, restores = (
        ElfFile(str(cc.library(tmp_path / name, f"{other}\n{source}", "-D_GNU_SOURCE", *flags, "-lm")))
        for name, source in (("liba.so", RESETS), ("libb.so", RESTORES))
    )
    calls = ("fesetenv(FE_DFL_ENV)", "feupdateenv(FE_NOMASK_ENV)", "feupdateenv(FE_DFL_ENV)")
    assert [passes_marker(resets, call) for call in calls] == [True, True, False]
    assert [passes_marker(restores, call) for call in calls] == [False, True, False]


def test_glibc_keeps_its_own_contract():
    libm = next(
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libm." in line
    )
    outcome = canaries.run(Canary(canaries.scenario(), (Step("fenv", {"libm": libm, "calls": CALLS}),)))
    assert (outcome.kind, outcome.detail) == ("passed", f"{len(CALLS)} calls act as glibc's do")


def test_a_profiler_that_forwards_every_fenv_function_is_no_finding(tmp_path):
    source = "#define _GNU_SOURCE\n#include <dlfcn.h>\ntypedef int (*call)(long, long);\n" + "\n".join(
        f'int {name}(long a, long b) {{ return ((call)dlsym(RTLD_NEXT, "{name}"))(a, b); }}'
        for name in CALLS
        if name.startswith("fe") and "(" not in name
    )
    answer = scan(application(tmp_path, cc.library(tmp_path / "libprofile.so", source, "-fno-builtin")))
    assert (answer["findings"], answer.reasons("fenv")) == ([], "")
    assert "22 calls to it acted as glibc's do" in answer["checked"][0]["summary"]
