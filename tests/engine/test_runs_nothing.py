"""No library on the user's path runs in envaudit's own processes, whatever the command."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from envaudit.cli.app import COMMANDS
from tests.support.cc import library, program
from tests.support.cli import COMMAND, envaudit, environment
from tests.support.debs import build_deb

REPORT = Path(__file__).parents[1] / "history/report-v1.json"
SYMBOL = "_ZN3geo4areaEd"
# What the demangler and Python's modules load.
NAMES = (
    "stdc++.so.6",
    "gcc_s.so.1",
    "z.so.1",
    "bz2.so.1.0",
    "bz2.so.1",
    "lzma.so.5",
    "ffi.so.8",
    "sqlite3.so.0",
)
NAMES += ("crypto.so.3", "expat.so.1")
ARGUMENTS = {
    "scan": ["--static", "--only", "linkage", "app"],
    "why": [SYMBOL, "--in", "app"],
    "run": ["--verbose", "--", "true"],
    "triage": ["log"],
    "fix": ["--static", "--only", "linkage", "app"],
    "undo": [],
    "diff": [REPORT, REPORT],
    "check": ["--root", "tree", "new.deb"],
    "report": [REPORT],
    "explain": ["linkage.missing-symbol"],
    "hook": ["--help"],
}


def marking(folder, name):
    """A library that leaves the file `ran` if it is loaded."""
    body = f'creat("{folder}/ran", 0644);'
    source = f"#include <fcntl.h>\n__attribute__((constructor)) static void start(void) {{ {body} }}"
    return library(folder / "lib" / name, source)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    marker = marking(folder, "libmarker.so")
    for name in NAMES:
        shutil.copy(marker, folder / f"lib/lib{name}")
    newer = library(folder / "new/libstdc++.so.6", f"int {SYMBOL}(void) {{ return 0; }}")
    app = program(folder / "app", f"int {SYMBOL}(void); int main(void) {{ return {SYMBOL}(); }}", newer)
    (folder / "log").write_text(f"app: symbol lookup error: app: undefined symbol: {SYMBOL}\n")
    (folder / "tree/var/lib/dpkg").mkdir(parents=True)
    (folder / "tree/var/lib/dpkg/status").touch()
    Path(build_deb(folder, "app", "1", {"/usr/bin/app": app})).rename(folder / "new.deb")
    return folder


@pytest.mark.parametrize("command", COMMANDS)
def test_no_library_on_the_path_runs(folder, command):
    (folder / "ran").unlink(missing_ok=True)
    # Some interpreters are linked against one of these themselves, before any of envaudit runs.
    own = subprocess.check_output(["ldd", sys.executable], text=True)
    for name in filter(own.__contains__, NAMES):
        (folder / f"lib/lib{name}").unlink(missing_ok=True)
    done = envaudit(command, *ARGUMENTS[command], env={"LD_LIBRARY_PATH": folder / "lib"}, cwd=folder)
    assert "Traceback" not in done.stderr
    assert "Error:" not in done.stderr
    assert not (folder / "ran").exists()
    if command in ("scan", "why"):
        assert "geo::area" in done.stdout


def test_an_interpreter_gets_only_the_libraries_that_it_cannot_do_without(tmp_path):
    """As on a cluster, where the module system puts Python's own libraries on the path."""
    needed = library(tmp_path / "lib/libsite.so", "int site;")
    marking(tmp_path, "libffi.so.8")
    source = "int execv(const char *, char **); int main(int n, char **words) { execv(PYTHON, words); }"
    python = program(tmp_path / "python", source, needed, f'-DPYTHON="{os.path.realpath(sys.executable)}"')
    packages = os.pathsep.join([sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    script = (
        f"import os, site, sys; [site.addsitedir(p) for p in {packages!r}.split(':')];"
        f"sys.executable = {str(python)!r}; from envaudit.__main__ import main; main()"
    )
    command = [COMMAND[0], "-c", script, "run", "--", "sh", "-c", 'echo "$LD_LIBRARY_PATH,$LD_PRELOAD"']
    env = environment({"LD_LIBRARY_PATH": needed.parent, "LD_PRELOAD": None})
    assert subprocess.check_output(command, env=env, text=True) == f"{needed.parent},\n"
    assert not (tmp_path / "ran").exists()
