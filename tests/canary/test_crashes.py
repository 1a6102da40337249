"""What a crash yields, with no debugger."""

import os
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.canary.demangle import demangle, without_parameters
from envaudit.canary.stack.cfi import row_at
from envaudit.canary.stack.symbols import symbol_at
from envaudit.elf import ElfFile
from envaudit.host.root import Root
from tests.support.canaries import c_canary, open_runner, scenario
from tests.support.cc import library

CHAIN = """
__attribute__((noinline)) static int inner(volatile int *p) { return *p + 1; }
__attribute__((noinline)) static int middle(volatile int *p) { return inner(p) * 3; }
int work(void) { int *volatile p = (int *)16; return middle(p) + 5; }
"""


@pytest.fixture(scope="module")
def crash_of():
    with open_runner() as runner:

        def crash(canary):
            outcome = runner.run(canary)
            assert outcome.kind == "signal", outcome
            return outcome.crash

        yield crash


def names(crash, count):
    return [frame.symbol for frame in crash.frames[:count]]


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-fomit-frame-pointer", "-fno-ipa-sra"]])
def test_signal_code_address_and_frames(crash_of, tmp_path, flags):
    crash = crash_of(c_canary(tmp_path, CHAIN, *flags))
    assert (crash.signal, crash.si_code, crash.code_name, crash.address) == (
        "SIGSEGV",
        1,
        "SEGV_MAPERR",
        "0x10",
    )
    assert names(crash, 3) == ["inner", "middle", "work"]
    assert crash.frames[0].library == str(tmp_path / "libcase.so")
    assert not any(frame.guess for frame in crash.frames[:3])


def test_source_lines(crash_of, tmp_path):
    crash = crash_of(c_canary(tmp_path, '#line 1 "chain.c"' + CHAIN, "-g"))
    assert [frame.location for frame in crash.frames[:3]] == ["chain.c:1", "chain.c:2", "chain.c:3"]


def test_a_stripped_function_is_not_named_after_its_neighbour(crash_of, tmp_path):
    crash = crash_of(c_canary(tmp_path, "int before(void) { return 1; }" + CHAIN, "-s"))
    assert names(crash, 3) == [None, None, "work"]
    assert not crash.frames[2].guess


def test_frames_without_unwind_tables_are_guesses(crash_of, tmp_path):
    flags = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
    crash = crash_of(c_canary(tmp_path, CHAIN, *flags))
    assert [(frame.symbol, frame.guess) for frame in crash.frames[:2]] == [("inner", False), ("middle", True)]


def test_cxx_names_and_an_uncaught_exception(crash_of, tmp_path):
    source = """
    namespace clang { template <class T> struct Engine { int run(T) const { throw 1; } }; }
    extern "C" int work() { return clang::Engine<long>().run(2); }
    """
    crash = crash_of(c_canary(tmp_path, source, compiler="g++", language="c++"))
    assert crash.signal == "SIGABRT"
    assert "clang::Engine<long>::run(long) const" in names(crash, 64)


def test_a_stack_overflow(crash_of, tmp_path):
    source = "int work(void) { volatile char pad[4000]; pad[0] = 1; return work() + pad[0]; }"
    assert names(crash_of(c_canary(tmp_path, source)), 20) == ["work"] * 20


def test_the_thread_that_crashed_is_the_one_shown(crash_of, tmp_path):
    source = """
    static void *idle(void *p) { for (;;) pause(); }
    static void *faulty(void *p) { return *(void **)p; }
    int work(void) {
        pthread_t thread;
        for (int n = 0; n < 8; n++) pthread_create(&thread, 0, idle, 0);
        pthread_create(&thread, 0, faulty, 0);
        return pthread_join(thread, 0);
    }"""
    assert names(crash_of(c_canary(tmp_path, source, "-pthread")), 1) == ["faulty"]


def test_a_call_through_a_null_pointer_shows_its_caller(crash_of, tmp_path):
    crash = crash_of(c_canary(tmp_path, "int (*hook)(void); int work(void) { return hook() + 1; }"))
    assert [(frame.symbol, frame.guess) for frame in crash.frames[:2]] == [(None, False), ("work", False)]


@pytest.mark.parametrize("ending", ["abort()", "_exit(1)", "signal(n, SIG_DFL); raise(n)"])
def test_a_handler_does_not_hide_the_fault(crash_of, tmp_path, ending):
    handler = f"""static void on(int n) {{ {ending}; }}
    __attribute__((constructor)) static void start(void) {{ signal(SIGSEGV, on); }}"""
    crash = crash_of(c_canary(tmp_path, handler + CHAIN))
    assert (crash.signal, crash.address, names(crash, 1)) == ("SIGSEGV", "0x10", ["inner"])


def test_a_handler_may_survive_faults_of_its_own(crash_of, tmp_path):
    handler = """#include <setjmp.h>
    static sigjmp_buf back;
    static int depth;
    static void on(int n) {
        if (depth++) siglongjmp(back, 1);
        for (int n = 0; n < 20; n++) if (!sigsetjmp(back, 1)) *(volatile int *)8 = 1;
        abort();
    }
    __attribute__((constructor)) static void start(void) {
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on, .sa_flags = SA_NODEFER}, 0);
    }"""
    assert crash_of(c_canary(tmp_path, handler + CHAIN)).address == "0x10"


def test_a_fault_that_was_survived_is_not_the_crash(crash_of, tmp_path):
    source = """#include <setjmp.h>
    static sigjmp_buf back;
    static void on(int n) { siglongjmp(back, 1); }
    int work(void) { signal(SIGSEGV, on); if (!sigsetjmp(back, 1)) *(volatile int *)8 = 1; abort(); }"""
    assert crash_of(c_canary(tmp_path, source)).signal == "SIGABRT"


def test_a_preload_that_crashes_before_python_starts(crash_of, tmp_path):
    early = library(
        tmp_path / "libearly.so", "__attribute__((constructor)) void early(void) { *(volatile int *)8 = 1; }"
    )
    canary = replace(c_canary(tmp_path, CHAIN), scenario=scenario(LD_PRELOAD=str(early)))
    assert names(crash_of(canary), 1) == ["early"]


def test_a_file_name_that_is_not_plain(crash_of, tmp_path):
    name = os.fsdecode(b"lib a\n\xff.so")
    assert crash_of(c_canary(tmp_path, CHAIN, name=name)).frames[0].library == str(tmp_path / name)


def test_demangling_agrees_with_binutils():
    mangled = [
        "_ZN5clang17DiagnosticsEngineD2Ev",
        "_ZNSt6vectorIiSaIiEE9push_backERKi",
        "_Z1fPFviE",
        "_Zz",
        "main",
    ]
    expected = subprocess.run(["c++filt", *mangled], capture_output=True, text=True, check=True).stdout
    assert demangle(mangled) == expected.splitlines()
    assert without_parameters("f(void (*)(int)) const") == "f"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    path = library(tmp_path_factory.mktemp("tables") / "libchain.so", CHAIN)
    elf = ElfFile(str(path), str(path))
    start = elf.section(".eh_frame_hdr").offset
    return path, path.read_bytes(), start, elf.section(".text")


@given(st.dictionaries(st.integers(0, 250), st.integers(0, 255), max_size=6))
def test_damaged_unwind_tables_give_a_row_or_none(tables, damage):
    path, whole, start, text = tables
    content = bytearray(whole)
    for at, byte in damage.items():
        content[start + at] = byte
    path.write_bytes(content)
    row = row_at(ElfFile(str(path), str(path)), text.address + text.size - 4)
    assert row or damage


def test_a_library_that_is_replaced_with_its_old_time_stamp_gets_its_new_names(tmp_path):
    installed, names = tmp_path / "libx.so", []
    for name in ("before", "afters"):
        source = f"int {name}(void) {{ return 1; }}"
        subprocess.run(
            ["gcc", "-shared", "-xc", "-", "-o", tmp_path / name], input=source.encode(), check=True
        )
        os.utime(tmp_path / name, (1, 1))
        (tmp_path / name).replace(installed)
        elf = ElfFile(str(installed))
        names.append(symbol_at(Root(), elf, elf.exports[name][0].address)[0])
    assert names == ["before", "afters"]
