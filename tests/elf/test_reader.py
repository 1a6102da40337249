"""The ELF reader on sound files: written ones of every class and byte order, and compiled ones."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.elf import ElfFile, VersionNeed
from envaudit.elf.symbols import hashed
from tests.support import cc
from tests.support.elfwriter import MACHINES, Sym, gnu_hash, write_elf
from tests.support.oracle import assert_agrees_with_pyelftools

SOURCE = """
#include <iostream>
#include <cmath>
thread_local int counter = 3;
inline int shared_inline = 1;
__attribute__((visibility("protected"))) int guarded() { return shared_inline; }
__attribute__((weak)) extern int maybe();
double wave(double x) { std::cout << x; return std::exp(x) + counter + (maybe ? maybe() : 0); }
int main() { return 0; }
"""


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
@pytest.mark.parametrize("machine", MACHINES)
def test_every_class_and_byte_order_without_section_headers(tmp_path, machine, hash_style):
    path = write_elf(
        tmp_path / "libx.so.1",
        machine=machine,
        hash_style=hash_style,
        needed=["libdep.so.2"],
        rpath="/discarded",
        runpath="$ORIGIN:/opt",
        defines=[Sym("f", "V1", default=False), Sym("f", "V2"), Sym("inner", visibility="hidden"), "größe"],
        uses=[Sym("g", "DEP_1", "libdep.so.2", use="call"), Sym("w", binding="weak")],
        flags=["now", "static-tls"],
        stack="rwx",
        tls=(40, 8),
        notes=[("GNU", 3, b"\xab\xcd")],
    )
    elf = ElfFile(str(path))
    assert (elf.machine, elf.bits, elf.kind, elf.sections) == (machine, MACHINES[machine][0], "library", ())
    assert (elf.soname, elf.needed, elf.rpath, elf.runpath) == (
        path.name,
        ("libdep.so.2",),
        (),
        ("$ORIGIN", "/opt"),
    )
    assert (elf.flags, elf.wants_executable_stack, elf.build_id) == ({"now", "static-tls"}, True, "abcd")
    assert (elf.versions_defined, elf.versions_needed) == (
        ("V1", "V2"),
        (VersionNeed("libdep.so.2", "DEP_1", False),),
    )
    for _ in ("through the hash table", "after decoding"):
        assert [(s.version, s.default) for s in elf.exports["f"]] == [("V1", False), ("V2", True)]
        assert elf.exports.lacking(["f", "g", "inner", "größe"], None) == {"g", "inner"}
        assert set(elf.exports) == {"f", "größe"}
    assert {name: symbol.weak for name, symbol in elf.imports.items()} == {"g": False, "w": True}
    assert elf.required_names() == [("DEP_1", "libdep.so.2", ["g"])]
    assert (elf.tls.memory_size, elf.referenced["g"].call) == (40, machine != "ppc")
    assert elf.static_tls_uses == (((None, True),) if machine != "ppc" else ())


@pytest.mark.parametrize("filler", [0, 3000])
def test_questions_about_a_few_names_in_small_and_large_string_tables(tmp_path, filler):
    others = [f"{'n' * 100}{number}" for number in range(filler)]
    elf = ElfFile(str(write_elf(tmp_path / "libx.so", defines=["own", *others], uses=["taken"])))
    names = ["own", "taken", "aken", "absent"]
    for _ in ("before its exports are read", "after"):
        assert (elf.imported_among(names), elf.exported_among(names)) == ({"taken"}, {"own"})
        assert elf.exports.lacking(names, None) == {"taken", "aken", "absent"}


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        (["-shared", "-fPIC"], "library"),
        (["-shared", "-fPIC", "-Wl,--hash-style=sysv"], "library"),
        (["-no-pie", "-rdynamic"], "program"),
    ],
)
def test_compiled_files_read_as_pyelftools_reads_them(tmp_path, flags, kind):
    path = cc.program(tmp_path / "file", SOURCE, *flags, compiler="g++", language="c++")
    assert ElfFile(str(path)).kind == kind
    assert_agrees_with_pyelftools(path)
    data = bytearray(path.read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    (stripped := tmp_path / "stripped").write_bytes(data)
    bare, whole = ElfFile(str(stripped)), ElfFile(str(path))
    assert (bare.sections, dict(bare.exports), bare.references) == ((), dict(whole.exports), whole.references)


@pytest.mark.parametrize(
    ("flag", "kind"), [("-c", "object"), ("-static", "static"), ("-static-pie", "static")]
)
def test_files_that_no_loader_links(tmp_path, flag, kind):
    assert ElfFile(str(cc.program(tmp_path / "file", "void _start(void) {}", "-nostdlib", flag))).kind == kind


@given(st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"])), st.sampled_from([1, 90]))
def test_the_fast_hash_is_the_gnu_hash(text, times):
    assert hashed(text * times)[0] == gnu_hash(text * times)


def test_a_name_is_found_at_the_end_of_a_long_chain(tmp_path):
    elf = ElfFile(str(write_elf(tmp_path / "libx.so", defines=[f"s{number}" for number in range(500)])))
    assert elf.defines("s499") and not elf.defines("s500")
