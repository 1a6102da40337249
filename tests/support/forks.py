"""Starting the command as a fork of a process that has already imported it."""

import atexit
import functools
import os
import socket
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

_LAUNCH = Path(__file__).with_name("launch")
# The loader and the interpreter act on these as they start, which a fork has behind it.
_READ_AT_START = ("LD_", "GLIBC_", "MALLOC_", "PYTHON", "LANG", "LC_", "TZ")
# The arguments of `subprocess.run` whose effects the client hands on.
_HANDED_ON = {"cwd", "input", "stdin", "text", "errors", "timeout", "umask"}
_ROOM_FOR_VARIABLES = 64 << 10
_INTERPRETERS_FOLDERS = (
    "/lib64",
    "/usr/lib",
    f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}",
    f"{sys.base_prefix}/lib",
)
_FIRST_VARIABLES = dict(os.environ)
_starting = threading.Lock()


def will_do(env, how):
    """Whether a fork acts as a new process would, with these variables and arguments of `subprocess.run`."""
    changed = {name for name, _ in env.items() ^ _FIRST_VARIABLES.items()}
    if _is_harmless(env.get("LD_LIBRARY_PATH", "")) and "LD_LIBRARY_PATH" not in _FIRST_VARIABLES:
        changed.discard("LD_LIBRARY_PATH")
    size = sum(len(os.fsencode(f"{name}={value}\0")) for name, value in env.items())
    starts_alike = not any(name.startswith(_READ_AT_START) for name in changed)
    return starts_alike and how.keys() <= _HANDED_ON and size <= _ROOM_FOR_VARIABLES


def run(arguments, **how):
    """As `subprocess.run` of the command with these arguments."""
    with _starting:
        descriptor = _server().fileno()
    client = [sys.executable, "-I", "-S", _LAUNCH / "fork_client.py", str(descriptor)]
    return subprocess.run([*client, *arguments], pass_fds=[descriptor], check=False, **how)


def _is_harmless(search_path):
    """Whether none of its folders has a library that the interpreter might take for its own."""
    folders = search_path.split(":")
    if not all(os.path.isabs(folder) and os.path.isdir(folder) for folder in folders):
        return False
    names = (path.name for folder in folders for path in Path(folder).rglob("lib*.so*"))
    return not any(os.path.exists(f"{own}/{name}") for name in names for own in _INTERPRETERS_FOLDERS)


@functools.cache
def _server():
    requests, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with far_end:
        server = subprocess.Popen(
            [sys.executable, _LAUNCH / "fork_server.py", str(far_end.fileno())],
            env={**_FIRST_VARIABLES, "ROOM": "." * _ROOM_FOR_VARIABLES},
            # Pipes, since Python's streams remember the kind of file that they were opened on.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[far_end.fileno()],
        )

    @atexit.register
    def stop():
        requests.close()
        sys.stderr.write(server.communicate()[1].decode())

    return requests
