"""What every reporting command shares, tried through `scan`."""

import os
import pty
import subprocess
import sys

import pytest

from tests.support import cc
from tests.support.cli import COMMAND, Answer, envaudit, environment, scan_json

QUICK = ("--only", "linkage")


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A program whose library is gone."""
    folder = tmp_path_factory.mktemp("broken")
    gone = cc.library(folder / "libgone.so.1", "")
    program = cc.program(folder / "program", "int main(void) { return 0; }", gone)
    gone.unlink()
    return program


def on_a_terminal(*arguments, env):
    master, slave = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=slave,
        stderr=slave,
        env=environment({"TERM": "xterm", **env}),
    ):
        os.close(slave)
        with open(master, "rb", buffering=0) as screen:
            shown = b""
            while chunk := read_or_end(screen):
                shown += chunk
    return shown


def read_or_end(screen):
    try:
        return screen.read(4096)
    except OSError:
        return b""


@pytest.mark.parametrize("form", ["text", "json", "markdown", "html", "junit", "sarif"])
def test_the_status_is_the_same_in_every_format(broken, form):
    done = envaudit("scan", *QUICK, "--static", "--format", form, broken)
    assert (done.returncode, done.stderr, "libgone.so.1" in done.stdout) == (1, "", True)


def test_fail_on_and_require(broken):
    assert scan_json(*QUICK, "--fail-on", "never", broken).status == 0
    assert scan_json(*QUICK, "--require", "linkage", "/bin/sh").status == 0
    done = envaudit("scan", *QUICK, "--require", "cuda", "/bin/sh")
    assert (done.returncode, "cuda" in done.stderr) == (2, True)


def test_a_healthy_result_says_what_was_checked():
    lines = envaudit("scan", *QUICK, "/bin/sh").stdout.splitlines()
    assert lines[0].startswith("✓ No errors and no warnings")
    assert ["linkage"] in [line.split()[:1] for line in lines]


def test_a_file_gets_the_report_and_standard_output_nothing(broken, tmp_path):
    done = envaudit("scan", *QUICK, "--format", "json", "-o", tmp_path / "report", broken)
    assert (done.returncode, done.stdout) == (1, "")
    assert Answer((tmp_path / "report").read_text()).alarms


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only", "opnecl"], "did you mean opencl?"),
        (["--only", "nope"], "linkage"),
        (["--only", "cuda", "--skip", "cuda"], "no probe to run"),
        (["--timeout", "0"], "above 0"),
        (["--timeout", "nan"], "above 0"),
        (["-o", "/nonexistent/report"], "no folder /nonexistent"),
        (["--root", "/nonexistent"], "no such folder"),
        (["--format", "yaml"], "yaml"),
        (["/nonexistent"], "no such file"),
    ],
)
def test_bad_input_is_named(arguments, words):
    done = envaudit("scan", *arguments)
    assert (done.returncode, done.stdout, words in done.stderr, "Traceback" in done.stderr) == (
        2,
        "",
        True,
        False,
    )


def test_a_terminal_gets_progress_and_colour_unless_asked_not_to(broken):
    shown = on_a_terminal("scan", *QUICK, broken, env={"NO_COLOR": None})
    assert (b"Ctrl-C" in shown, b"\x1b[1;31m" in shown) == (True, True)
    plain = on_a_terminal("scan", *QUICK, broken, env={"NO_COLOR": "1"})
    assert (b"libgone.so.1" in plain, b"\x1b" in plain) == (True, False)


def test_a_closed_pipe_keeps_the_status(broken):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [*COMMAND, "scan", *QUICK, broken], stdout=writing, stderr=subprocess.PIPE, check=False
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_full_disk_is_an_audit_that_was_not_delivered():
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*COMMAND, "scan", *QUICK, "/bin/sh"], stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert (done.returncode, b"No space left" in done.stderr) == (2, True)


def test_an_ascii_terminal_gets_marks_that_it_can_show(broken):
    done = envaudit(
        "scan", *QUICK, broken, env={"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    )
    assert (done.stdout.isascii(), "\nx error - " in done.stdout) == (True, True)


def test_help_loads_neither_rich_nor_the_engine():
    command = [sys.executable, "-X", "importtime", "-m", "envaudit", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imported
    assert not {"rich", "envaudit.linker", "envaudit.api", "elftools"} & set(imported)


def test_a_small_static_scan_loads_only_what_it_needs():
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    program = f"{listing}; from envaudit.__main__ import main; main()"
    command = [sys.executable, "-c", program, "scan", "--static", "--only", "linkage", "/bin/true"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    unneeded = {
        *("rich", "ctypes", "hashlib", "multiprocessing", "tarfile"),
        *("elftools", "packaging", "psutil", "yaml", "zstandard"),
        *("envaudit.canary.runner", "envaudit.canary.reproducer", "envaudit.canary.survey"),
        *("envaudit.elf.fatbin", "envaudit.host.boot", "envaudit.history", "envaudit.probes.cuda"),
    }
    assert ("envaudit.probes.linkage" in loaded, loaded & unneeded) == (True, set())
