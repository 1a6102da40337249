"""`make test` as a newcomer runs it: in a fresh copy, as an ordinary user, with only what the README names.

The machine is a Debian 12 root that also has ROCm, which the tests must not notice. ROCm is not installed on
the host for this, since its comgr truly conflicts with the Mesa that the tests on real packages use.
The arguments go to pytest.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from envaudit.data import tomllib

from .packages import debian_root, wheel_files

CHECKOUT = Path(__file__).parents[2]
README_NAMES = ("binutils", "g++", "gcc", "make", "python3-venv")
ROCM = "libamdhip64-5"
DEBIANS_PYTHON = "3.11"
NOBODY = 65534


def wheels():
    """All that the Makefile installs, so that the root needs no network."""
    settings = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    project = settings["project"]
    needed = [*settings["build-system"]["requires"], *project["dependencies"]]
    needed += project["optional-dependencies"]["dev"]
    return wheel_files("pip", *needed, python=DEBIANS_PYTHON, deps=True)


def sources():
    """A tar archive of the files that git tracks."""
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT)
    return subprocess.check_output(["tar", "--create", "--null", "--files-from=-"], input=names, cwd=CHECKOUT)


def main(arguments):
    sandbox = ["bwrap", "--die-with-parent", "--ro-bind", debian_root("bookworm", *README_NAMES, ROCM), "/"]
    sandbox += ["--dev", "/dev", "--bind", "/proc", "/proc", "--ro-bind", "/sys", "/sys"]
    sandbox += ["--ro-bind", wheels(), "/mnt", "--chdir", "/home"]
    for folder in ("/dev/shm", "/home", "/tmp", "/var/tmp"):
        sandbox += ["--perms", "1777", "--tmpfs", folder]
    if os.geteuid() == 0:
        sandbox += ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    variables = {
        "PATH": "/usr/bin:/bin",
        "HOME": "/home/user",
        "LANG": "C.UTF-8",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": "/mnt",
        "ARGS": shlex.join(arguments),
    }
    script = "mkdir -p ~/envaudit && cd ~/envaudit && tar --extract && make test </dev/null"
    done = subprocess.run([*sandbox, "sh", "-c", script], input=sources(), env=variables, check=False)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
