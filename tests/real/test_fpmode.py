"""gevent's fast-math wheel, and clang's SIGFPE."""

import os
import signal
import subprocess

import pytest

from envaudit.elf import ElfFile
from envaudit.probes.fpmode.facts import writes_on_load
from tests.support import amd, cc
from tests.support.cli import culprit_paths, remedies_tested, scan_json
from tests.support.numeric import gevent_venv
from tests.support.packages import deb

MAYTRAP = "-ffp-exception-behavior=maytrap"
DIVIDES = """int feenableexcept(int);
__attribute__((noinline)) void halve(float *restrict a, float *restrict b) { a[0] /= b[0]; a[1] /= b[1]; }
int main(int argc, char **argv) {
    float a[] = {argc, argc}, b[] = {argc, argc}; feenableexcept(13); halve(a, b); return a[0] != 1; }"""


def scan(*arguments, **how):
    return scan_json("--only", "fpmode", *arguments, **how)


def test_gevent_21_flushes_to_zero_and_22_does_not():
    found = scan(gevent_venv("21.12.0")).one("fpmode")
    assert found["key"] == "fpmode.changed-on-load:gevent"
    assert (found["severity"], found["verdict"], len(found["culprits"])) == ("warning", "confirmed", 17)
    assert scan("--static", gevent_venv("21.12.0")).one("fpmode")["verdict"] == "predicted"
    assert not scan(gevent_venv("22.10.2"))["findings"]


def test_clang_traps_and_gcc_does_not():
    answer = scan()
    found = next(f for f in answer["findings"] if os.path.realpath("/usr/bin/clang-15") in culprit_paths(f))
    assert (found["severity"], found["verdict"]) == ("info", "confirmed")
    assert found["experiments"][-1]["crash"]["code_name"] == "FPE_FLTINV"
    assert MAYTRAP in remedies_tested(found)[0]["summary"]
    assert any("no spurious trap in the code of gcc" in done["summary"] for done in answer["checked"])
    assert not answer.alarms


def test_hipcc_traps_too():
    usr = amd.debian_tree() / "usr"
    variables = dict.fromkeys(("HIP_PATH", "ROCM_PATH"), usr) | dict.fromkeys(
        ("LIBRARY_PATH", "LD_LIBRARY_PATH"), amd.debian()
    )
    answer = scan(env={**variables, "HIP_CLANG_PATH": "/usr/bin", "PATH": f"{deb('hipcc')}/usr/bin:/usr/bin"})
    found = next(f for f in answer["findings"] if f["key"] == "fpmode.compiler-traps:hipcc")
    assert found["verdict"] == "confirmed"
    assert MAYTRAP in remedies_tested(found)[0]["summary"]


def test_a_program_with_traps_that_clang_built(tmp_path):
    app = cc.program(tmp_path / "app", DIVIDES, "-O2", "-lm", compiler="clang-15")
    assert subprocess.run([app], check=False).returncode == -signal.SIGFPE
    found = scan(app).one("fpmode")
    assert (found["id"], found["severity"], found["verdict"]) == (
        "fpmode.spurious-sigfpe",
        "warning",
        "confirmed",
    )
    assert MAYTRAP in remedies_tested(found)[0]["summary"]
    assert scan("--static", app).one("fpmode")["verdict"] == "suspected"


def test_a_library_that_clang_built_is_named_in_place_of_its_program(tmp_path):
    function, _, main = DIVIDES.partition("int main")
    library = cc.library(tmp_path / "libhalve.so", function, "-O2", compiler="clang-15")
    source = f"int feenableexcept(int); void halve(float *, float *); int main{main}"
    app = cc.program(tmp_path / "app", source, library, f"-Wl,-rpath,{tmp_path}", "-lm")
    assert subprocess.run([app], check=False).returncode == -signal.SIGFPE
    found = scan(app).one("fpmode")
    assert "the compiler of libhalve.so" in found["title"]
    assert "not libhalve.so;" in found["caveat"]


@pytest.mark.parametrize(
    ("compiler", "source", "flags"),
    [
        ("gcc", DIVIDES, []),
        ("clang-15", DIVIDES.replace("feenableexcept(13);", ""), []),
        ("clang-15", DIVIDES, [MAYTRAP, "-frecord-command-line"]),
    ],
    ids=["gcc", "no traps", "maytrap on record"],
)
def test_programs_that_are_safe(tmp_path, compiler, source, flags):
    app = cc.program(tmp_path / "app", source, "-O2", "-lm", *flags, compiler=compiler)
    assert subprocess.run([app], check=False).returncode == 0
    assert not scan(app)["findings"]


def test_an_aarch64_library_linked_by_lld(tmp_path):
    """lld leaves the list of initialisers empty in the file, to be filled by relocations."""
    source = """__attribute__((constructor)) static void init(void) {
        unsigned long control = 1 << 24; __asm__ volatile("msr fpcr, %0" : : "r"(control)); }"""
    flags = ("--target=aarch64-linux-gnu", "-O2", "-s", "-nostdlib", "--ld-path=/usr/bin/ld.lld-15")
    library = cc.library(tmp_path / "liba.so", source, *flags, compiler="clang-15")
    assert [(w.effect, w.certainty) for w in writes_on_load(ElfFile(str(library)))] == [
        ("flush-to-zero", "certain")
    ]
