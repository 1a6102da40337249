"""Compiling the small C libraries and programs that tests are made of."""

import os
import subprocess
from pathlib import Path

# The linker may meet this machine's copy of what a test's library needs, whose own needs are no concern here.
_LINKING = "-Wl,--no-as-needed,--allow-shlib-undefined"
_built = {}


def program(path, source, *flags, compiler="gcc", language="c"):
    """Compile `source` to `path`. Flags come after it, so libraries among them are linked.

    A build that names no other file is done once, and copied for later tests.
    """
    path, flags = Path(path), list(map(str, flags))
    path.parent.mkdir(parents=True, exist_ok=True)
    command = (compiler, "-pipe", "-x", language, "-", "-x", "none", _LINKING, *flags)
    if contents := _built.get((source, command)):
        # A new file, as the linker makes, since the old one may be running or have other names.
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o777), "wb") as file:
            file.write(contents)
        return path
    done = subprocess.run([*command, "-o", path], input=source, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    if '#include "' not in source and ".incbin" not in source and not any("/" in word for word in command):
        _built[source, command] = path.read_bytes()
    return path


def library(path, source, *flags, **how):
    """Compile a shared library. Its SONAME is its file name, unless a flag gives another."""
    return program(path, source, "-shared", "-fPIC", "-Xlinker", f"-soname={Path(path).name}", *flags, **how)
