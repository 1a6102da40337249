"""A fix does no harm: what is checked before a remedy is `tested`, and which ones are `automatic`."""

import os
import subprocess
import sys

import pytest

from envaudit.audit import reach
from envaudit.audit.options import Options
from envaudit.audit.scanner import open_audit
from envaudit.canary.spec import Canary
from envaudit.host.load_first import LoadFirst, first_opens
from envaudit.host.root import Root
from envaudit.report.records import Change, Finding, Remedy
from tests.support import cc
from tests.support.cli import envaudit
from tests.support.fixing import HOSTILE, apply, chosen, plan, shell, snapshot, undo
from tests.support.linkage import alarms, linkage

LINKAGE = ("--only", "linkage")
OLD, NEW = "int f(void) { return 0; }", "int f(void) { return 0; } int g(void) { return 0; }"


class Venv:
    """A venv whose module `ext` needs the `libv.so.1` in good/, which an older one in old/ hides."""

    def __init__(self, folder):
        self.folder, self.prefix = folder, folder / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.prefix], check=True)
        (self.site,) = self.prefix.glob("lib/python3*/site-packages")
        self.good = cc.library(folder / "good/libv.so.1", NEW)
        self.old = cc.library(folder / "old/libv.so.1", OLD)
        self.module("ext", "g", self.good)
        self.env = {"LD_LIBRARY_PATH": self.old.parent, "PATH": f"{folder}/tools:{os.defpath}"}

    def module(self, name, function, library):
        source = f"int {function}(void); void *PyInit_{name}(void) {{ {function}(); return 0; }}"
        runpath = f"-Wl,-rpath,{library.parent},--enable-new-dtags,-z,now"
        cc.program(self.site / f"{name}.so", source, "-shared", "-fPIC", library, runpath)

    def tool(self, function, library):
        """A program on the PATH that has nothing to do with the venv."""
        source = f"int {function}(void); int main(void) {{ return {function}(); }}"
        runpath = f"-Wl,-rpath,{library.parent},--enable-new-dtags"
        cc.program(self.folder / "tools/tool", source, library, runpath)

    def remedies(self):
        """Those that envaudit can carry out, by their first change."""
        (finding,) = alarms(linkage(self.prefix, env=self.env))
        changes = ((remedy.changes[0], remedy) for remedy in finding.remedies if remedy.reach)
        return {change.subject if change.adds_libraries else change.kind: each for change, each in changes}

    def opens(self, library):
        code = f"import ctypes; ctypes.CDLL({str(library)!r})"
        start = f'. {self.prefix}/bin/activate && python -c "$CODE"'
        return shell(start, env={**self.env, "CODE": code}).returncode == 0


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path)


def state(remedy):
    return remedy.tested, remedy.automatic, remedy.objection, bool(remedy.loses)


HARMLESS, HARMFUL = (True, True, None, False), (False, False, "breaks", True)


def test_giving_the_users_own_folder_up_is_the_default_if_nothing_is_lost(venv):
    remedies = venv.remedies()
    assert next(iter(remedies)) == "remove-entry"
    assert state(remedies["remove-entry"]) == state(remedies["load-first"]) == HARMLESS


def test_the_default_keeps_a_library_that_the_program_may_open(venv):
    cc.library(venv.old.parent / "libextra.so.1", "int extra;")
    assert state(venv.remedies()["remove-entry"]) == (True, False, "drops-library", True)
    before = snapshot(venv.prefix)
    answer = apply(venv.prefix, *LINKAGE, env=venv.env)
    assert (answer["fix"]["state"], chosen(answer)[0]["via"], answer.alarms) == (
        "applied",
        ["interpreter"],
        [],
    )
    assert venv.opens(venv.site / "ext.so")
    assert venv.opens("libextra.so.1")
    assert alarms(linkage(venv.prefix, env=venv.env)) == []
    assert (undo().status, snapshot(venv.prefix)) == (0, before)
    assert not venv.opens(venv.site / "ext.so")


def test_a_remedy_with_an_objection_is_carried_out_only_when_it_is_named(venv):
    cc.library(venv.old.parent / "libextra.so.1", "int extra;")
    arguments = (venv.prefix, *LINKAGE, "--via", "activation")
    answer = apply(*arguments, env=venv.env)
    assert (answer.status, answer["fix"]["state"]) == (1, "nothing")
    (offer,) = (offer for offer in answer["fix"]["offers"] if offer["objection"] == "drops-library")
    named = apply(*arguments, "--finding", offer["finding"], "--remedy", offer["number"], env=venv.env)
    assert (named.status, named["fix"]["state"]) == (0, "applied")


def test_the_plan_says_why_nothing_was_chosen(venv):
    cc.library(venv.old.parent / "libextra.so.1", "int extra;")
    said = envaudit("fix", venv.prefix, *LINKAGE, "--via", "activation", "--format=markdown", env=venv.env)
    assert "drops a library" in said.stdout


def test_a_variable_that_breaks_a_program_on_the_path_is_not_tested(venv):
    venv.tool("own", cc.library(venv.folder / "own/libw.so.1", "int own(void) { return 0; }"))
    assert venv.remedies()["LD_LIBRARY_PATH"].tested
    cc.library(venv.good.parent / "libw.so.1", "int other;")
    remedies = venv.remedies()
    assert state(remedies["LD_LIBRARY_PATH"]) == HARMFUL
    assert "tool" in remedies["LD_LIBRARY_PATH"].loses
    assert list(remedies)[-1] == "LD_LIBRARY_PATH"


def test_a_remedy_that_breaks_another_module_is_never_called_tested(venv):
    cc.library(venv.old, f"{OLD} int legacy(void) {{ return 0; }}")
    source = "int legacy(void); int PyInit_other(void) { return legacy(); }"
    cc.program(venv.site / "other.so", source, "-shared", "-fPIC", venv.old, f"-Wl,-rpath,{venv.good.parent}")
    assert not any(remedy.tested or remedy.automatic for remedy in venv.remedies().values())


def test_a_preload_is_automatic_only_where_it_reaches_no_other_program(venv):
    assert state(venv.remedies()["LD_PRELOAD"]) == (True, False, "other-programs", True)
    offers = plan(venv.prefix, *LINKAGE, "--via", "launcher", env=venv.env)["fix"]["offers"]
    assert {offer["objection"] for offer in offers} == {None}


def test_a_library_that_is_only_missing_gets_a_pth_file_too(venv):
    venv.old.unlink()
    cc.program(
        venv.site / "ext.so", "int g(); int PyInit_ext() { return g(); }", "-shared", "-fPIC", venv.good
    )
    venv.good.rename(venv.prefix / "lib/libv.so.1")
    assert state(venv.remedies()["load-first"]) == HARMLESS


def judged(change, *, cause_kind="files", canary_opens=(), **fields):
    """A remedy for a fault of the host, after the step that judges it."""
    remedy = Remedy("a remedy", (change,), tested=True, automatic=True, **fields)
    finding = Finding("r", "r:s", "p", "error", "confirmed", "", remedies=(remedy,), cause_kind=cause_kind)
    with open_audit(Options(), env={"PATH": os.defpath}) as audit:
        if canary_opens:
            assert audit.lab.run(Canary(audit.targets[0].scenario.opening(*canary_opens), label="c")).passed
        return reach.check(audit, [finding])[0].remedies[0]


@pytest.mark.parametrize(
    ("cause_kind", "devices", "objection"),
    [
        ("files", ("cpu",), None),
        ("files", (), "only-driver"),
        ("unknown", ("cpu",), "cause"),
        ("setting", ("cpu",), "cause"),
        ("limit", ("cpu",), "cause"),
    ],
)
def test_a_vendor_is_disabled_only_for_a_known_cause_and_beside_another(cause_kind, devices, objection):
    change = Change("disable-manifest", "/etc/OpenCL/vendors/a.icd")
    remedy = judged(change, cause_kind=cause_kind, loses="a", devices=devices)
    assert (remedy.tested, remedy.automatic, remedy.objection) == (True, not objection, objection)


def test_a_harm_that_only_running_shows_is_found_by_a_canary(tmp_path):
    source = """#include <stdlib.h>
        __attribute__((constructor)) void load(void) { if (getenv("POCL_FATAL")) abort(); }"""
    opens = [str(cc.library(tmp_path / "libtouchy.so", source))]
    assert state(judged(Change("set-variable", "POCL_FATAL", "1"), canary_opens=opens)) == HARMFUL
    assert state(judged(Change("set-variable", "POCL_OTHER", "1"), canary_opens=opens)) == HARMLESS


def test_a_folder_may_be_exported_unless_it_hides_a_library_of_the_system(tmp_path):
    change = Change("prepend-entry", "LD_LIBRARY_PATH", str(tmp_path))
    cc.library(tmp_path / "libown.so.1", "int own;")
    assert state(judged(change)) == HARMLESS
    cc.library(tmp_path / "libm.so.6", "int nothing;")
    assert state(judged(change)) == HARMFUL


@pytest.mark.parametrize("event", ["nothing", "library removed", "old copy patched", "old copy caught up"])
def test_the_interpreter_and_the_scan_agree_on_when_a_pth_file_lapses(venv, event):
    good = cc.library(venv.folder / HOSTILE / "libv.so.1", NEW)
    info = venv.old.stat()
    load = LoadFirst(str(good), False, str(venv.old), info.st_size, int(info.st_mtime), ("V_2",))
    (venv.site / load.file_name).write_text(load.text())
    if event == "library removed":
        good.unlink()
    elif event != "nothing":
        with venv.old.open("ab") as file:
            file.write(b"V_2\0" if event == "old copy caught up" else b"V_1\0")
    code = "print('libv.so.1' in open('/proc/self/maps').read())"
    done = subprocess.run(
        [venv.prefix / "bin/python", "-c", code], capture_output=True, text=True, check=True
    )
    expected = event in ("nothing", "old copy patched")
    assert (done.stdout, done.stderr) == (f"{expected}\n", "")
    assert bool(first_opens(Root(), [str(venv.site)])) == expected


@pytest.mark.parametrize("record", ["{}", '{"library": 1}', '{"later": 1}', "{no json}"])
def test_a_damaged_pth_file_is_passed_over(tmp_path, record):
    (tmp_path / LoadFirst("x").file_name).write_text(f"# {record}\nimport os\n")
    assert first_opens(Root(), [str(tmp_path)]) == ()
