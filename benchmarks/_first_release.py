"""Release 0.1.0, taken from this checkout's history, as a peer."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.installed import CHECKOUT
from tests.support.packages import cached

_COMMIT = "c0d9e3b"


def first_release() -> tuple[str, ...]:
    """The words that start it. Without a network, ENVAUDIT_FIRST_RELEASE names a venv that holds it."""

    def install(prefix: Path) -> None:
        with tempfile.TemporaryDirectory() as sources:
            archive = subprocess.check_output(["git", "archive", _COMMIT], cwd=CHECKOUT)
            subprocess.run(["tar", "--extract"], input=archive, cwd=sources, check=True)
            subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
            subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", sources], check=True)

    prefix = os.environ.get("ENVAUDIT_FIRST_RELEASE") or cached("envaudit", [_COMMIT], install, sys.version)
    # Without -I, `-m` would find this checkout in the working folder.
    return f"{prefix}/bin/python", "-I", "-m", "envaudit"
