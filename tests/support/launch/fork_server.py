"""Imports envaudit once, and forks a command for each client: the imports cost more than most commands.

Usage: `fork_server.py SOCKET`, a descriptor that `fork_client.py` writes to. It ends when that is closed.
"""

import atexit
import contextlib
import ctypes
import dataclasses
import gc
import importlib
import marshal
import os
import pkgutil
import socket
import sys
import tempfile
import threading
from pathlib import Path

import bare_host

import envaudit
from envaudit.triage.table import causes


def warm_up():
    """Import every module, read the tables and compile the patterns."""
    for package in (envaudit, importlib.import_module("envaudit.probes")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.startswith(("envaudit.kernels", "envaudit.__main__")):
                for value in vars(importlib.import_module(module.name)).values():
                    # Asking has `envaudit.lazy` finish the class.
                    dataclasses.is_dataclass(value)
    envaudit.to_json(envaudit.scan("/bin/sh", static=True))
    causes()
    tempfile.tempdir = None
    # A collection would touch, and so copy, every page in every fork.
    gc.freeze()


def serve(requests):
    """Returns only in a new process, with the descriptors that its client sent."""
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            requests.close()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        reap(os.WNOHANG)
    reap(0)
    sys.exit()


def reap(options):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def take_the_clients_place(descriptors):
    """Returns in a process with the client's streams, arguments, variables, folder and umask."""
    *streams, line = descriptors
    with open(line, "rb", closefd=False) as request:
        arguments, variables, folder, umask = marshal.load(request)
    if command := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        with contextlib.suppress(BrokenPipeError):
            os.write(line, b"%d" % status)
        os._exit(0)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    for descriptor in descriptors:
        os.close(descriptor)
    sys.argv[1:] = arguments
    sys.orig_argv = [sys.executable, bare_host.__file__, *arguments]
    set_variables(variables)
    os.chdir(folder)
    os.umask(umask)


def set_variables(block):
    """From the text of a /proc/PID/environ. This process's own shows them too, as after an exec."""
    os.environb.clear()
    os.environb.update(entry.split(b"=", 1) for entry in block.split(b"\0") if entry)
    # Fields 50 and 51 in proc_pid_stat(5). The server was started with a long variable to make the room.
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    assert len(block) <= end - start
    ctypes.memmove(start, block.ljust(end - start, b"\0"), end - start)


def restart_in_place(program, arguments, env, execve=os.execve):
    """The command restarts itself to be rid of the loader's variables. A fork was never under them."""
    if arguments != sys.orig_argv or any(name.startswith("LD_") for name in env):
        execve(program, arguments, env)
    set_variables(b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items()))
    run_command()


def run_command():
    """Ends as Python does, but without freeing each object, which would copy all the shared pages."""
    try:
        bare_host.run_command()
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code)
    sys.exit()


if __name__ == "__main__":
    del sys.path[0]
    bare_host.hide_stacks()
    warm_up()
    take_the_clients_place(serve(socket.socket(fileno=int(sys.argv[1]))))
    os.execve = restart_in_place
    run_command()
