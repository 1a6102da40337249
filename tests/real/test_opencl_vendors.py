"""The opencl probe on small vendors that misbehave, behind the real loader."""

import os

import psutil
import pytest

from tests.support import cc, icd
from tests.support.cli import culprit_paths, remedies_tested, scan_json

CRASH = "*(volatile int *)0 = 0"
NO_PLATFORM = """
int clIcdGetPlatformIDsKHR(unsigned room, void *platforms, unsigned *count) { *count = 0; return -1001; }
void *clGetExtensionFunctionAddress(void) { return clIcdGetPlatformIDsKHR; }
"""


@pytest.fixture
def vendor(tmp_path):
    return lambda name, *flags, **hooks: icd.c_vendor(tmp_path / "lib", name, *flags, **hooks)


@pytest.fixture
def scan(tmp_path):
    def run(*libraries, options=(), ordered=False, **variables):
        named = {library.name[3:-3]: library for library in libraries}
        folder = tmp_path / "vendors"
        icd.ordered_folder(folder, *libraries) if ordered else icd.vendor_folder(folder, **named)
        answer = scan_json("--only", "opencl", *options, env=icd.using(folder, MARK=tmp_path, **variables))
        assert not [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("MARK") == str(tmp_path)
        ]
        return answer

    return run


def loaded(*names):
    """A C expression: whether all these vendors are in the process."""
    return " && ".join(f'getenv("LOADED_{name}")' for name in names)


def marking(name):
    return f'setenv("LOADED_{name}", "1", 1)'


@pytest.mark.parametrize(
    ("hooks", "severity", "outcome"),
    [
        ({"load": CRASH}, "error", "signal"),
        ({"build": "abort()"}, "error", "signal"),
        ({"load": "exit(0)"}, "error", "exit"),
        ({"build": "_exit(0)"}, "error", "exit"),
        ({"build": "return CL_BUILD_PROGRAM_FAILURE"}, "error", "error"),
        ({"build": "for (;;) puts(NAME)"}, "error", "timeout"),
        ({"read": "out[4] += 1"}, "warning", "wrong-value"),
        ({"read": "out[2] = NAN"}, "warning", "wrong-value"),
    ],
)
def test_a_vendor_that_fails_alone_is_never_blamed_on_a_pair(scan, vendor, hooks, severity, outcome):
    answer = scan(vendor("good"), vendor("bad", **hooks))
    (finding,) = answer.alarms
    assert (finding["key"], finding["severity"], finding["verdict"]) == (
        "opencl.vendor-broken:bad",
        severity,
        "confirmed",
    )
    assert [(e["role"], e["outcome"]) for e in finding["experiments"]] == [
        ("control", "passed"),
        ("trial", outcome),
    ]
    assert [remedy["devices"] for remedy in remedies_tested(finding)] == [["good device (good)"]]
    assert answer.status == (severity == "error")


def test_a_vendors_last_words_are_quoted(scan, vendor):
    (finding,) = scan(vendor("bad", build='fputs("first\\nno linker\\n", stderr); abort()')).alarms
    assert "it last printed: no linker" in [evidence["text"] for evidence in finding["evidence"]]


def test_a_vendor_that_hangs(scan, vendor):
    answer = scan(vendor("stuck", build="for (;;) pause()"), options=("--timeout", 4), RUSTICL_ENABLE=None)
    finding = answer.one("opencl.vendor-broken")
    assert (finding["verdict"], finding["experiments"][-1]["outcome"]) == ("confirmed", "timeout")


@pytest.mark.parametrize(
    "hooks",
    [
        {"load": "if (!fork()) { setsid(); for (;;) pause(); }"},
        {"build": "fork()"},
        {"build": 'for (int i = 0; i < 200000; i++) puts("{\\"outcome\\": \\"error\\"}")'},
        {"device": "0"},
    ],
)
def test_odd_but_working_vendors_raise_no_alarm(scan, vendor, hooks):
    answer = scan(vendor("good"), vendor("odd", **hooks))
    assert (answer.status, answer.alarms, answer["not_checked"]) == (0, [], [])


def test_a_set_of_three_is_found_among_five(scan, vendor):
    trio = [vendor(name, load=marking(name), build=f"if ({loaded('a', 'b', 'c')}) {CRASH}") for name in "abc"]
    (finding,) = scan(vendor("d"), *trio, vendor("e")).alarms
    assert (finding["key"], finding["verdict"]) == ("opencl.vendor-conflict:a+b+c", "confirmed")
    assert finding["cause"] == "cause not established"
    assert [len(remedy["devices"]) for remedy in finding["remedies"]] == [4, 4, 4]


def test_it_goes_on_until_the_rest_pass(scan, vendor):
    def enemy(name, other):
        return vendor(name, load=marking(name), build=f"if ({loaded(other)}) abort()")

    answer = scan(enemy("a", "b"), enemy("b", "a"), enemy("c", "d"), enemy("d", "c"), vendor("e", load=CRASH))
    keys = {"opencl.vendor-conflict:a+b", "opencl.vendor-conflict:c+d", "opencl.vendor-broken:e"}
    assert {finding["key"] for finding in answer.alarms} == keys


@pytest.mark.parametrize(("step", "severity"), [(1, "error"), (-1, "warning")])
def test_a_conflict_in_one_order_only(scan, vendor, step, severity):
    pair = [vendor("first", load=marking("first")), vendor("second", load=f"if ({loaded('first')}) {CRASH}")]
    (finding,) = scan(*pair[::step], ordered=True).alarms
    assert (finding["id"], finding["severity"], finding["verdict"]) == (
        "opencl.vendor-conflict",
        severity,
        "confirmed",
    )


def test_thorough_finds_a_pair_that_a_third_vendor_masks(scan, vendor):
    masked = vendor("b", build=f"if ({loaded('a')} && !{loaded('mask')}) {CRASH}")
    vendors = vendor("a", load=marking("a")), masked, vendor("mask", load=marking("mask"))
    assert scan(*vendors).alarms == []
    (finding,) = scan(*vendors, options=["--thorough"]).alarms
    assert (finding["key"], finding["severity"]) == ("opencl.vendor-conflict:a+b", "warning")


@pytest.mark.parametrize("failure", [CRASH, "_exit(3);"])
def test_an_intermittent_failure_is_suspected_and_is_no_pass(scan, vendor, tmp_path, failure):
    counter = tmp_path / "runs"
    first_only = f'if (!mkdir("{counter}", 0700)) {failure}'
    answer = scan(vendor("flaky", top="#include <sys/stat.h>\n#include <unistd.h>", build=first_only))
    (finding,) = answer.alarms
    assert (answer.status, finding["verdict"]) == (2, "suspected")
    assert "1 of 5 runs" in finding["caveat"]


def test_a_crash_that_spares_the_first_run_is_no_pass(scan, tmp_path):
    later = f'__attribute__((constructor)) void start(void) {{ if (mkdir("{tmp_path}/ran", 0700)) {CRASH}; }}'
    answer = scan(cc.library(tmp_path / "lib/liblate.so", f"#include <sys/stat.h>\n{later}\n{NO_PLATFORM}"))
    (finding,) = answer.alarms
    (trial,) = (each for each in finding["experiments"] if each["role"] == "trial")
    assert (answer.status, finding["severity"], trial["outcome"]) == (1, "error", "signal")


def test_a_captured_soname_is_named_and_cured_by_the_newer_copy(scan, vendor, tmp_path):
    old = cc.library(tmp_path / "old/libshared.so.1", "void stays(void) {}")
    new = cc.library(tmp_path / "new/libshared.so.1", "void stays(void) {} void added(void) {}")
    first = vendor("first", old, f"-Wl,-rpath,{old.parent}")
    second = vendor("second", new, f"-Wl,-rpath,{new.parent}", top="void added(void);", build="added()")
    (finding,) = scan(first, second, ordered=True).alarms
    assert "libshared.so.1" in finding["cause"]
    assert {str(old), str(new)} <= culprit_paths(finding)
    assert remedies_tested(finding)[0]["changes"][0]["value"] == str(new)


@pytest.mark.parametrize("strikes", [True, False])
def test_a_device_that_is_lost_in_the_present_order_or_only_in_the_other(scan, vendor, strikes):
    shy = vendor("shy", top="static int late;", load=f"late = !!{loaded('loud')}", device="(late ? 0 : 2)")
    loud = vendor("loud", load=marking("loud"))
    (finding,) = scan(*((loud, shy) if strikes else (shy, loud)), ordered=True).alarms
    assert finding["title"].startswith(f"OpenCL programs {'' if strikes else 'can '}lose a device")
    assert any("present order passes" in each["text"] for each in finding["evidence"]) != strikes


def test_a_symbol_bound_to_another_vendors_copy(scan, vendor, tmp_path):
    module = cc.library(tmp_path / "libmodule.so", "float scale(void) { return 2; }")
    exporter = vendor(
        "exporter", top="#include <dlfcn.h>", build=f'dlopen("{module}", RTLD_NOW | RTLD_GLOBAL)'
    )
    victim = vendor("victim", top="float scale(void) { return 1; }", read="out[0] *= scale()")
    (finding,) = scan(exporter, victim, ordered=True).alarms
    (edge,) = (evidence for evidence in finding["evidence"] if evidence["bad"])
    assert (edge["source"], edge["name"], edge["target"]) == (str(victim), "scale", str(module))
    assert remedies_tested(finding)[0]["changes"][0]["subject"] == "LD_BIND_NOW"


def test_the_variable_that_breaks_a_vendor_is_found(scan, vendor, tmp_path):
    harmless, harmful = (
        cc.library(tmp_path / "liba.so", ""),
        cc.library(tmp_path / "libb.so", "float sinf(float x) { return 0; }"),
    )
    (finding,) = scan(vendor("good"), LD_PRELOAD=f"{harmless}:{harmful}", POCL_DEBUG="0").alarms
    assert str(harmful) in culprit_paths(finding)
    assert [(c["kind"], c["value"]) for c in remedies_tested(finding)[0]["changes"]] == [
        ("remove-entry", str(harmful))
    ]


def test_a_preload_that_breaks_the_loader_is_blamed_on_no_vendor(scan, vendor, tmp_path):
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        void *opendir(const char *name) {{
            if (dlopen("libOpenCL.so.1", RTLD_LAZY | RTLD_NOLOAD)) {CRASH};
            return ((void *(*)(const char *))dlsym(RTLD_NEXT, "opendir"))(name);
        }}"""
    (finding,) = scan(vendor("a"), vendor("b"), LD_PRELOAD=cc.library(tmp_path / "libspy.so", source)).alarms
    assert (finding["id"], finding["verdict"]) == ("opencl.loader-broken", "confirmed")
    assert remedies_tested(finding)[0]["changes"][0]["subject"] == "LD_PRELOAD"


def test_a_program_is_tried_with_its_own_libraries(scan, vendor, tmp_path):
    own = cc.library(tmp_path / "app/libown.so", "float sinf(float x) { return 0; }")
    main = "int main(void) { return 0; }"
    user = cc.program(tmp_path / "user", main, own, f"-Wl,-rpath,{own.parent}", "-l:libOpenCL.so.1")
    other = cc.program(tmp_path / "other", main, own, f"-Wl,-rpath,{own.parent}")
    picky = vendor(
        "picky", top="#include <dlfcn.h>", build='if (dlopen("libown.so", RTLD_LAZY | RTLD_NOLOAD)) abort()'
    )
    assert scan(picky, options=[user]).one("opencl.vendor-broken")["target"] == str(user)
    assert scan(picky, options=[other]).alarms == []


def test_a_layer_that_crashes(scan, vendor, tmp_path):
    layer = cc.library(
        tmp_path / "liblayer.so", f"__attribute__((constructor)) static void f(void) {{ {CRASH}; }}"
    )
    (finding,) = scan(vendor("good"), OPENCL_LAYERS=layer).alarms
    assert (finding["id"], culprit_paths(finding)) == ("opencl.vendor-broken", {str(layer)})
    assert remedies_tested(finding)[0]["changes"][0]["subject"] == "OPENCL_LAYERS"


def test_a_pass_without_an_amd_gpu_does_not_clear_mesa_beside_rocm(scan, vendor):
    answer = scan(vendor("amdocl64"), vendor("MesaOpenCL"))
    finding = answer.one("opencl.known-conflict")
    assert (answer.status, finding["severity"], finding["verdict"]) == (0, "info", "suspected")


def test_static_runs_no_vendor(scan, vendor, tmp_path):
    answer = scan(vendor("noisy", load=f'fclose(fopen("{tmp_path}/ran", "w"))'), options=["--static"])
    assert not os.path.exists(tmp_path / "ran")
    assert "noisy not run: --static" in answer.reasons("opencl")
