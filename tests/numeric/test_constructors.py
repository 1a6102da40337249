"""Reading what initialisers do to the floating-point state from stripped files."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envaudit.elf import ElfError, ElfFile
from envaudit.probes.fpmode.facts import writes_on_load
from tests.support import cc
from tests.support.numeric import on_load, start_file

FLUSH = "_MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);"


def firm(path):
    return {(w.effect, w.certainty) for w in writes_on_load(ElfFile(str(path))) if w.certainty != "possible"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("crtfastmath.o", {("flush-to-zero", "certain")}),
        ("crtprec32.o", {("x87 precision", "certain")}),
        ("crtprec64.o", {("x87 precision", "certain")}),
        ("crtprec80.o", set()),
    ],
)
def test_the_compilers_start_files(tmp_path, name, expected):
    assert firm(cc.library(tmp_path / "liba.so", "int a;", "-s", start_file(name))) == expected


@pytest.mark.parametrize(
    "flags", [["-O0"], ["-O2"], ["-O2", "-mavx"], ["-O2", "-fno-plt", "-fcf-protection"]]
)
@pytest.mark.parametrize(
    ("code", "effect"),
    [
        (FLUSH, "flush-to-zero"),
        ("fesetround(FE_UPWARD);", "rounding"),
        ("feenableexcept(FE_INVALID);", "traps"),
    ],
)
def test_initialisers_written_by_hand(tmp_path, flags, code, effect):
    library = cc.library(tmp_path / "liba.so", on_load(code), "-s", "-lm", *flags)
    assert {found for found, _ in firm(library)} == {effect}


def test_an_exported_initialiser_and_its_helper(tmp_path):
    source = f"""#include <xmmintrin.h>
        static __attribute__((noinline)) void helper(void) {{ {FLUSH} }}
        __attribute__((constructor)) void exported(void) {{ helper(); }}"""
    assert firm(cc.library(tmp_path / "liba.so", source, "-O1", "-s")) == {("flush-to-zero", "likely")}


@pytest.mark.parametrize(
    "source",
    [
        on_load(f"unsigned old = _mm_getcsr(); {FLUSH} getpid(); _mm_setcsr(old);"),
        on_load("int old = fegetround(); fesetround(FE_UPWARD); getpid(); fesetround(old);"),
        on_load("volatile long double real = 2.5; volatile long whole = real;"),
        on_load("getpid();") + f"void on_request(void) {{ {FLUSH} feenableexcept(FE_INVALID); }}",
    ],
    ids=["restored", "rounding restored", "x87 conversion", "not on load"],
)
def test_near_misses(tmp_path, source):
    assert not firm(cc.library(tmp_path / "liba.so", source, "-O2", "-s", "-lm"))


def test_a_program_may_choose_its_own_state(tmp_path):
    assert not firm(cc.program(tmp_path / "app", "int main(void) {}", start_file("crtfastmath.o")))


def test_a_file_without_section_headers(tmp_path):
    library = cc.library(tmp_path / "liba.so", "int a;", start_file("crtfastmath.o"))
    subprocess.run(["strip", library], check=True)
    data = bytearray(library.read_bytes())
    data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)
    library.write_bytes(data)
    assert firm(library) == {("flush-to-zero", "certain")}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    flags = ("-s", "-lm", "-Wl,-z,noseparate-code,-z,norelro", start_file("crtfastmath.o"))
    return cc.library(tmp_path_factory.mktemp("fuzz") / "liba.so", on_load("fesetround(FE_UPWARD);"), *flags)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 1 << 16), st.binary(min_size=1, max_size=8)), max_size=12))
def test_damage_gives_no_traceback(sample, edits):
    data = bytearray(sample.read_bytes())
    for place, content in edits:
        at = place % (len(data) - 8)
        data[at : at + len(content)] = content
    damaged = sample.with_name("damaged.so")
    damaged.write_bytes(data)
    try:
        elf = ElfFile(str(damaged))
    except ElfError:
        return
    assert len(writes_on_load(elf)) < 100
