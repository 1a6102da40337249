"""Under `envaudit run`, a command has the input, output, signals and terminal that it would have had."""

import os
import pty
import re
import select
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import confine
from tests.support.canaries import DEFAULT_SIGNALS, PATIENT, is_alive, wait_until
from tests.support.cli import COMMAND, envaudit

RUN = [*COMMAND, "run", "--"]
COUNT_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("ready", flush=True)
count = 0
while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
    count += 1
    print("interrupted", flush=True)
sys.exit(count)
"""


def start(*command):
    """Once the command has printed its first line."""
    process = subprocess.Popen(
        [*DEFAULT_SIGNALS, *RUN, *command], stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    return process, process.stdout.readline()


def test_a_command_that_works_is_left_alone():
    done = envaudit("run", "sh", "-c", 'cat; echo "$@" >&2', "sh", "-o", "--help", input="one\ntwo")
    assert (done.returncode, done.stdout, done.stderr) == (0, "one\ntwo", "-o --help\n")


def test_it_gets_the_same_variables_descriptors_and_signal_settings(tmp_path):
    script = "env; ls /proc/self/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status"
    ignoring = ["sh", "-c", "trap '' HUP; exec \"$@\" 7</dev/null", "sh"]
    env = {"PATH": os.defpath, "ODD": "a\n\udcff"}
    direct, traced = (
        subprocess.check_output([*ignoring, *prefix, "sh", "-c", script], env=env) for prefix in ([], RUN)
    )
    assert sorted(traced.splitlines()) == sorted(direct.splitlines())


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -TERM $$", 143)])
def test_the_status_is_the_commands(script, status):
    done = envaudit("run", "--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (status, "")


def test_a_script_without_an_interpreter_line(tmp_path):
    (tmp_path / "plain").write_text("echo $1")
    (tmp_path / "plain").chmod(0o755)
    assert envaudit("run", "--", tmp_path / "plain", "word").stdout == "word\n"


def test_with_standard_error_closed_the_report_stays_out_of_the_output():
    command = ["sh", "-c", 'exec "$@" 2>&-', "sh", *RUN, "sh", "-c", "echo data; exit 3"]
    done = subprocess.run(command, capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (3, b"data\n")


def test_a_command_that_cannot_start(tmp_path):
    absent = envaudit("run", "--", "no-such-command")
    assert absent.returncode == 127
    assert "No such file" in absent.stderr
    assert envaudit("run", "--", tmp_path).returncode == 126


@pytest.mark.parametrize("option", [("-o", "/absent/report"), ("--timeout", "0")])
def test_a_bad_option_is_refused_before_the_command_runs(option):
    done = envaudit("run", *option, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(send):
    process, _ = start(sys.executable, "-Sc", COUNT_SIGNALS)
    with process:
        send(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        os.kill(process.pid, signal.SIGUSR1)
    assert process.returncode == 1


def test_the_command_ends_when_envaudit_is_killed():
    process, line = start("sh", "-c", "echo $$; exec sleep 600")
    with process:
        process.kill()
    wait_until(lambda: not is_alive(int(line)))


def test_what_it_leaves_running_goes_on_working(tmp_path):
    os.mkfifo(tmp_path / "go")
    script = "(read word < go; echo $word >&2) > /dev/null 2> log &"
    assert envaudit("run", "--", "sh", "-c", script, cwd=tmp_path).returncode == 0
    (tmp_path / "go").write_text("later\n")
    assert wait_until((tmp_path / "log").read_text) == "later\n"


def test_without_ptrace_it_still_runs_and_says_what_it_missed(tmp_path):
    command = [*confine.without_ptrace(tmp_path), *RUN, "sh", "-c", "echo said >&2; kill -SEGV $$"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 139
    assert done.stderr.startswith("said\n")
    assert "crashed with SIGSEGV" in done.stderr
    assert "ptrace is not allowed" in done.stderr


def test_an_ordinary_user_gets_the_loaders_message(tmp_path):
    code = "import ctypes; ctypes.CDLL('libabsent.so.4')"
    command = [*confine.unprivileged(), *RUN, sys.executable, "-Sc", code]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert re.search(r"Loader +OSError: libabsent.so.4: cannot open", done.stderr)


class Terminal:
    def __init__(self, *command):
        self._keys, theirs = pty.openpty()
        self.shell = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        self._seen = ""

    def send(self, keys):
        os.write(self._keys, keys.encode())

    def expect(self, text):
        while text not in self._seen:
            assert select.select([self._keys], [], [], PATIENT)[0], self._seen
            self._seen += os.read(self._keys, 4096).decode()
        self._seen = self._seen.partition(text)[2]

    def close(self):
        os.close(self._keys)
        self.shell.wait()


def test_a_terminal_with_job_control(tmp_path):
    (tmp_path / "ask").write_text(
        "test -t 0 && test -t 1 && test -t 2 && echo $$ > $0.pid && echo ready\n"
        'while read word; do echo "got $word"; done'
    )
    terminal = Terminal(*DEFAULT_SIGNALS, "PS1=prompt>", "HISTFILE=", "bash", "--norc", "--noediting", "-i")
    try:
        terminal.expect("prompt>")
        terminal.send(f"{' '.join(RUN)} sh {tmp_path}/ask\n")
        terminal.expect("ready")
        asking = psutil.Process(int((tmp_path / "ask.pid").read_text()))
        terminal.send("one\n")
        terminal.expect("got one")
        terminal.send("\x1a")
        terminal.expect("Stopped")
        wait_until(lambda: asking.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP))
        terminal.send("fg\n")
        wait_until(lambda: asking.status() == psutil.STATUS_SLEEPING)
        terminal.send("two\n")
        terminal.expect("got two")
        terminal.send("\x03")
        terminal.expect("prompt>")
        terminal.send("echo status $?\n")
        terminal.expect("status 130")
    finally:
        terminal.close()
