"""What changes when the scan runs as root."""

import os
import pwd
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from envaudit.host.user import is_real_root
from tests.support import confine
from tests.support.canaries import HEADERS, calling, finished_scan, open_runner, python_canary, run, scenario
from tests.support.cc import library

pytestmark = pytest.mark.skipif(not is_real_root(), reason="it needs root")
NOBODY = 65534


@pytest.fixture
def public():
    """A folder that other users can reach, which pytest's own are not."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def marking(folder, name="libmark.so"):
    """A library that leaves a file behind as soon as any of it runs."""
    source = f"""int work(void) {{ return 0; }}
    __attribute__((constructor)) static void start(void) {{ fopen("{folder}/ran", "w"); }}"""
    return library(folder / "lib" / name, HEADERS + source)


WEAKNESSES = {
    "owner": lambda path: os.chown(path, NOBODY, -1),
    "mode": lambda path: path.chmod(0o757),
    "group": lambda path: (os.chown(path, 0, NOBODY), path.chmod(0o775)),
    "folder": lambda path: path.parent.chmod(0o777),
}


@pytest.mark.parametrize("weakness", WEAKNESSES)
def test_root_runs_no_library_that_another_user_can_write(public, weakness):
    path = marking(public)
    WEAKNESSES[weakness](path)
    outcome = run(calling(path))
    assert outcome.kind == "unavailable"
    assert f"root does not run {path}" in outcome.detail
    assert not (public / "ran").exists()


def test_root_runs_its_own_library(public):
    assert run(calling(marking(public))).passed
    assert (public / "ran").exists()


def test_a_library_that_only_another_one_names_is_refused_too(public):
    os.chown(inner := marking(public), NOBODY, -1)
    source = f'#include <dlfcn.h>\nint work(void) {{ return !dlopen("{inner}", RTLD_NOW); }}'
    assert "root does not run" in run(calling(library(public / "libouter.so", source, "-ldl"))).detail
    assert not (public / "ran").exists()


def test_without_ptrace_the_model_stands_guard(public, tmp_path):
    os.chown(inner := marking(public), NOBODY, -1)
    outer = library(
        public / "libouter.so", "int work(void) { return 0; }", inner, f"-Wl,-rpath,{inner.parent}"
    )
    assert "root does not run" in finished_scan(outer, prefix=confine.without_ptrace(tmp_path))[2]
    assert not (public / "ran").exists()


def test_python_code_that_another_user_can_write_is_refused(public):
    (public / "modules").mkdir()
    os.chown(public / "modules", NOBODY, -1)
    canary = replace(
        python_canary(public, "pass", site=True), scenario=scenario(PYTHONPATH=str(public / "modules"))
    )
    assert "root does not run" in run(canary).detail


def test_one_weak_module_in_a_folder_of_roots_is_refused(public):
    (public / "weak.py").write_text(f"open('{public}/ran', 'w')")
    os.chown(public / "weak.py", NOBODY, -1)
    canary = replace(
        python_canary(public, "import weak", site=True), scenario=scenario(PYTHONPATH=str(public))
    )
    assert "root does not run" in run(canary).detail
    assert not (public / "ran").exists()


def test_a_script_that_another_user_can_write_is_refused(public):
    (tool := public / "cc").write_text(f"#!/bin/sh\ntouch {public}/ran")
    tool.chmod(0o777)
    assert f"root does not run {tool}" in run(python_canary(public, f"os.system('{tool}')")).detail
    assert not (public / "ran").exists()


@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="another user needs the system's Python")
def test_under_sudo_canaries_run_as_the_invoking_user(public):
    body = """
        open(os.environ["TMPDIR"] + "/mine", "w")
        reply.fact("who", [os.getresuid(), os.getresgid(), os.getgroups(), os.environ["HOME"]])
        os.abort()
    """
    user = pwd.getpwuid(NOBODY)
    with open_runner(SUDO_UID=str(NOBODY)) as runner:
        outcome = runner.run(python_canary(public, body))
        assert "variables were not seen" in runner.notes[0]
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    assert outcome.facts["who"] == [[NOBODY] * 3, [user.pw_gid] * 3, groups, user.pw_dir]
    assert outcome.crash.frames


def test_the_guard_leaves_a_librarys_signals_as_they_are(public):
    # A breakpoint in `dlopen`, as `run` sets them, would make the kernel reset this signal.
    source = """#include <dlfcn.h>
    #include <signal.h>
    int work(void) { signal(SIGTRAP, SIG_IGN); dlopen("libresolv.so.2", RTLD_NOW); return raise(SIGTRAP); }"""
    assert run(calling(library(public / "libtrap.so", source, "-ldl"))).passed
