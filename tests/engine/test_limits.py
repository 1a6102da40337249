"""Pipes, devices, memory limits and signals, as the command meets them."""

import os
import pty
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from envaudit.inputs import TooLargeError, read_input
from tests.support.canaries import DEFAULT_SIGNALS
from tests.support.cc import library
from tests.support.cli import COMMAND, envaudit, environment, report_json

REPORT = Path(__file__).parents[1] / "history/report-v1.json"
READERS = [["triage"], ["report"], ["diff"], ["scan", "--static", "--config"]]


@pytest.mark.parametrize("command", READERS)
def test_a_pipe_with_no_writer_is_refused(tmp_path, command):
    os.mkfifo(pipe := tmp_path / "pipe")
    done = envaudit(*command, pipe)
    assert (done.returncode, done.stdout) == (2, "")
    assert str(pipe) in done.stderr


def test_a_device_is_refused():
    with pytest.raises(OSError, match="device"):
        read_input("/dev/zero", 10)


def test_a_pipe_with_a_writer_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[REPORT.read_bytes()], daemon=True)
    writer.start()
    assert report_json("report", pipe).status == 1
    assert report_json("report", "/dev/stdin", input=REPORT.read_text()).status == 1


def test_the_limit_is_exact(tmp_path):
    (path := tmp_path / "input").write_bytes(b"1234")
    assert read_input(str(path), 4) == b"1234"
    with pytest.raises(TooLargeError):
        read_input(str(path), 3)


def test_a_small_file_takes_little_memory_whatever_its_limit():
    script = (
        "import sys; from envaudit.host.root import Root; from envaudit.inputs import read_input;"
        "print(len(read_input(sys.argv[1], 1 << 40)), len(Root().read_bytes(sys.argv[1], 1 << 40)))"
    )
    command = ["prlimit", "--as=200000000", sys.executable, "-c", script, REPORT]
    assert subprocess.check_output(command, text=True).split() == [str(REPORT.stat().st_size)] * 2


def test_ctrl_c_during_the_imports_is_silent():
    script = """
import sys
from envaudit.__main__ import main
def interrupt(event, arguments):
    if event == "import" and arguments[0] == "typer":
        raise KeyboardInterrupt
sys.addaudithook(interrupt)
main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (130, b"")


def test_a_killed_scan_leaves_the_cursor_shown(tmp_path):
    source = "#include <unistd.h>\n__attribute__((constructor)) static void hang(void) { for (;;) pause(); }"
    target = library(tmp_path / "libhang.so", source)
    screen, terminal = pty.openpty()
    command = [*DEFAULT_SIGNALS, *COMMAND, "scan", "--only", "fpmode", target]
    env = environment({"TERM": "xterm", "NO_COLOR": None, "CI": None})
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=env) as scan:
        os.close(terminal)
        shown = b""
        while b"Canary" not in shown:
            shown += os.read(screen, 4096)
        scan.send_signal(signal.SIGKILL)
    os.close(screen)
    assert re.findall(rb"\[\?25([lh])", shown)[-1] == b"h"


@pytest.mark.parametrize(("name", "quiet"), [("PIPE", True), ("SEGV", False)])
def test_run_is_silent_on_sigpipe(name, quiet):
    done = envaudit("run", "--", "sh", "-c", f"kill -{name} $$")
    assert done.returncode == 128 + signal.Signals[f"SIG{name}"]
    assert (not done.stderr) == quiet
