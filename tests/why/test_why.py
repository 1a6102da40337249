"""`envaudit why`, checked against what the real loader does with the same files."""

import json
import os
import subprocess
import sys
import venv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.audit.options import Options
from envaudit.errors import AuditError
from envaudit.why import answer, matching_symbols
from tests.support import cc
from tests.support.cli import envaudit, environment
from tests.support.tree import copy_with_libraries

MAIN = "int value(void); int main(void) { return value(); }"


@pytest.fixture(autouse=True)
def plain_variables(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.delenv("LD_PRELOAD", raising=False)


def why(name, target, **options):
    return answer(name, Options(targets=(str(target),), **options))


def value(path, number, *flags):
    return cc.library(path, f"int value(void) {{ return {number}; }}", *flags)


def status(program):
    return subprocess.run([program], env=environment(), check=False, capture_output=True).returncode


@pytest.mark.parametrize(
    ("tag", "number", "winner", "loser"), [("enable", 2, "b", "a"), ("disable", 1, "a", "b")]
)
def test_the_order_of_a_search_and_the_copy_that_lost(tmp_path, monkeypatch, tag, number, winner, loser):
    own, _ = value(tmp_path / "a/libv.so.1", 1), value(tmp_path / "b/libv.so.1", 2)
    app = cc.program(tmp_path / "app", MAIN, own, f"-Wl,--{tag}-new-dtags,-rpath,$ORIGIN/a")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/none:{tmp_path}/b")
    found = why("libv.so.1", app)
    assert (status(app), found.provider) == (number, f"{tmp_path}/{winner}/libv.so.1")
    assert [each.path for each in found.losers] == [f"{tmp_path}/{loser}/libv.so.1"]
    (lookup,) = found.lookups
    variable = [("LD_LIBRARY_PATH", ""), ("LD_LIBRARY_PATH", "")]
    order = [*variable, ("the RUNPATH of app", "$ORIGIN/a")]
    order = order if tag == "enable" else [("the RPATH of app", "$ORIGIN/a"), *variable]
    assert [(visit.setting, visit.entry) for visit in lookup.searched[:3]] == order
    assert [link.path for link in lookup.asked_by] == [str(app)]


def test_the_command_prints_a_tree_or_json(tmp_path):
    own, other = value(tmp_path / "a/libv.so.1", 1), value(tmp_path / "b/libv.so.1", 2)
    middle = cc.library(tmp_path / "libmiddle.so", "", own, f"-Wl,-rpath,{own.parent}")
    app = cc.program(tmp_path / "app", "int main() {}", middle, f"-Wl,-rpath,{tmp_path}")
    how = {"env": {"LD_LIBRARY_PATH": other.parent, "LC_ALL": "C.UTF-8"}}
    lines = envaudit("why", "libv", "--in", app, **how).stdout.splitlines()
    assert lines[0] == f"libv.so.1 comes from {other}"
    assert lines[3:8] == [
        f"  {app}  the program",
        f"  └─ {middle}  needed by app",
        "     └─ asks for libv.so.1; in order:",
        f"        ├─ ✓ {other}  [LD_LIBRARY_PATH]  wins",
        f"        ├─ ✗ {own}  [the RUNPATH of libmiddle.so]  too late",
    ]
    done = envaudit("why", "libv.so.1", "--in", app, "--format", "json", **how)
    assert (done.returncode, json.loads(done.stdout)["provider"]) == (0, str(other))


def test_a_missing_library_has_no_provider_and_status_1(tmp_path):
    app = cc.program(tmp_path / "app", MAIN, value(tmp_path / "gone/libv.so.1", 1))
    done = envaudit("why", "libv.so.1", "--in", app, "--format", "json")
    assert (status(app), done.returncode, json.loads(done.stdout)["provider"]) == (127, 1, None)
    assert not why("libother.so.1", app).lookups[0].fails


def test_a_loaded_soname_beats_the_search_of_a_later_library(tmp_path):
    old, new = value(tmp_path / "old/libv.so.1", 1), value(tmp_path / "new/libv.so.1", 2)
    user = cc.library(tmp_path / "libuser.so", "", new, f"-Wl,-rpath,{new.parent}")
    app = cc.program(tmp_path / "app", MAIN, old, user, f"-Wl,-rpath,{old.parent}:{tmp_path}")
    found = why("libv.so.1", app)
    assert (status(app), found.provider, found.lookups[0].also_asked_by) == (1, str(old), (str(user),))
    assert found.losers[0].path == str(new)
    assert "is loaded by then" in found.losers[0].reason


def test_a_damaged_copy_ends_the_search(tmp_path):
    good = value(tmp_path / "good/libv.so.1", 1)
    app = cc.program(tmp_path / "app", MAIN, good, f"-Wl,-rpath,{tmp_path}:{good.parent}")
    (tmp_path / "libv.so.1").touch()
    found = why("libv.so.1", app)
    assert (status(app), found.provider) == (127, None)
    assert [visit.result for visit in found.lookups[0].searched[:2]] == ["bad-file", "hidden"]


def test_a_preloaded_symbol_wins(tmp_path, monkeypatch):
    own, first = value(tmp_path / "libv.so", 1), value(tmp_path / "libfirst.so", 2)
    app = cc.program(tmp_path / "app", MAIN, own, f"-Wl,-rpath,{tmp_path}")
    monkeypatch.setenv("LD_PRELOAD", str(first))
    found = why("value", app)
    assert (status(app), found.kind, found.provider) == (2, "symbol", str(first))
    assert [loser.path for loser in found.losers] == [str(own)]
    assert "LD_PRELOAD" in found.lookups[0].reason


def test_another_version_of_a_symbol_is_passed_over(tmp_path, monkeypatch):
    libraries = []
    for number in (1, 2):
        (script := tmp_path / f"{number}.map").write_text(f"V{number} {{ value; }};")
        libraries.append(value(tmp_path / f"libv{number}.so", number, f"-Wl,--version-script={script}"))
    app = cc.program(tmp_path / "app", MAIN, libraries[0], f"-Wl,-rpath,{tmp_path}")
    monkeypatch.setenv("LD_PRELOAD", str(libraries[1]))
    found = why("value@V1", app)
    assert (status(app), found.provider) == (1, str(libraries[0]))
    assert found.losers[0].reason == "it has it only in V2"
    # No file asks for these versions.
    assert [why(name, app).provider for name in ("value@V2", "value@V3")] == [str(libraries[1]), None]


def test_a_winner_that_is_too_old_is_said_to_be(tmp_path, monkeypatch):
    for number in (1, 2):
        (script := tmp_path / f"{number}.map").write_text(f"V{number} {{ value; }};")
        newest = value(tmp_path / f"{number}/libv.so.1", 0, f"-Wl,--version-script={script}")
    app = cc.program(tmp_path / "app", MAIN, newest)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/1:{tmp_path}/2")
    found = why("libv.so.1", app)
    assert (status(app), found.provider) == (1, f"{tmp_path}/1/libv.so.1")
    assert "V2" in found.lookups[0].reason.partition("will not do")[2]
    assert why("value", app).lookups[0].fails


@pytest.fixture(scope="module")
def cxx_app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cxx")
    declared = "namespace geo { int area(int); int area(double); template <class T> T twice(T); }"
    how = {"compiler": "g++", "language": "c++"}
    whole = "int geo::area(int) { return 0; } template <class T> T geo::twice(T x) { return x; }"
    first = cc.library(folder / "libint.so", declared + whole + "template int geo::twice(int);", **how)
    second = cc.library(folder / "libreal.so", declared + "int geo::area(double) { return 0; }", **how)
    main = "int main() { return geo::area(1) + geo::area(1.0) + geo::twice(*new int); }"
    return cc.program(folder / "app", declared + main, first, second, f"-Wl,-rpath,{folder}", **how)


@pytest.mark.parametrize(
    ("written", "providers"),
    [
        ("_ZN3geo4areaEd", ["libreal.so"]),
        ("geo::area(double)", ["libreal.so"]),
        ("geo::area( int )", ["libint.so"]),
        ("geo::area", ["libreal.so", "libint.so"]),
        ("geo::twice<int>(int)", ["libint.so"]),
        ("geo::twice", ["libint.so"]),
        ("operator new(unsigned long)", ["libstdc++.so"]),
        ("geo::volume", [None]),
    ],
)
def test_a_symbol_may_be_mangled_or_not(cxx_app, written, providers):
    found = (lookup.provider for lookup in why(written, cxx_app).lookups)
    assert [path and os.path.basename(path).partition(".so")[0] + ".so" for path in found] == providers


@given(st.text(max_size=30))
def test_any_text_can_be_asked_for(written):
    assert set(matching_symbols(written, {"_ZN3geo4areaEd", "value"})) <= {"_ZN3geo4areaEd", "value"}


def test_a_library_that_is_opened_later_is_traced_to_its_opener(tmp_path):
    compiler = cc.library(
        tmp_path / "libnvidia-ptxjitcompiler.so.1", "double cos(double); void *p = cos;", "-lm"
    )
    driver = cc.library(tmp_path / "libcuda.so.1", "", "-Wl,-rpath,$ORIGIN")
    app = cc.program(tmp_path / "app", "int main() {}", driver, f"-Wl,-rpath,{tmp_path}")
    found = why(compiler.name, app)
    assert (found.provider, found.lookups[0].asked_by[-1].path) == (str(compiler), str(driver))
    assert "opened later by libcuda.so.1" in found.lookups[0].reason
    assert why("cos", app).lookups[0].asked_by[-1].path == str(compiler)
    compiler.unlink()
    assert not why(compiler.name, app).lookups[0].fails


def test_another_root_is_searched_alone(tmp_path):
    own = value(tmp_path / "lib/libv.so.1", 1)
    app = cc.program(tmp_path / "app", MAIN, own, f"-Wl,-rpath,{own.parent}")
    root = copy_with_libraries(app, tmp_path / "root")
    assert why("libv.so.1", app, root=str(root)).provider == str(own)
    inside = root / str(own)[1:]
    inside.unlink()
    inside.symlink_to("../" * 20 + str(own))
    assert why("libv.so.1", app, root=str(root)).provider is None


def test_a_venv_answers_for_its_modules(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    site = tmp_path / "env/lib/python{}.{}/site-packages".format(*sys.version_info)
    bundled = value(site / "pkg.libs/libv.so.1", 1)
    module = cc.library(site / "pkg/_fast.abi3.so", MAIN, bundled, "-Wl,-rpath,$ORIGIN/../pkg.libs")
    for name in ("libv.so.1", "value"):
        found = why(name, tmp_path / "env")
        assert (found.provider, found.lookups[0].asked_by[-1].path) == (str(bundled), str(module))


def test_a_running_process_answers_with_its_own_variables(tmp_path):
    own, other = value(tmp_path / "a/libv.so.1", 1), value(tmp_path / "b/libv.so.1", 2)
    source = '#include <stdio.h>\nint main() { puts(""); fflush(0); getchar(); }'
    app = cc.program(tmp_path / "app", source, own, f"-Wl,--enable-new-dtags,-rpath,{own.parent}")
    how = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"LD_LIBRARY_PATH": str(other.parent)}}
    with subprocess.Popen([app], **how) as child:
        child.stdout.readline()
        assert answer("libv.so.1", Options(pid=child.pid)).provider == str(other)


def test_what_cannot_be_answered_is_an_error_that_names_the_cause(tmp_path):
    (script := tmp_path / "script").write_text("#!/bin/sh\nif true; then exec ls; fi\n")
    static = cc.program(tmp_path / "static", "void _start() {}", "-static", "-nostdlib")
    for name, target, cause in [
        ("", static, "is empty"),
        ("value", tmp_path / "absent", "no such file"),
        ("value", static, "not dynamically linked"),
        ("value", script, "cannot be followed"),
    ]:
        with pytest.raises(AuditError, match=cause):
            why(name, target)
    done = envaudit("why", "value", "--in", static)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
