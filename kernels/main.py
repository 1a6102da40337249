"""A canary process: `python main.py JOB [FD [GATE]]`.

JOB is a JSON file with the `opens` and `steps` of a recipe, the user's `cwd`, and the `stand_in` for it.
`bytecode` is a folder that the scan's canaries share.
With `libpython`, an interpreter that is no PIE first starts again as one, with the `flags` that it was given.
The replies go to the descriptor FD, or else to standard output, as one JSON object a line; the last holds the
`outcome`. The status is 1 after a failure. With the descriptor GATE, it has yet to get its turn on the GPU,
and waits for that before it loads any library, unless the job `prepares`.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    # Drivers bear the names of what they drive, so their folder must not stay on the module path.
    _folder = __file__.rpartition("/")[0] or "."
    if not sys.flags.isolated and not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    # An audited interpreter has no envaudit installed, so the two packages are made up here.
    for _name, _path in (("envaudit", []), ("envaudit.kernels", [_folder])):
        sys.modules[_name] = type(sys)(_name)
        sys.modules[_name].__path__ = _path
    __package__ = "envaudit.kernels"
    # Until the drivers are loaded, a `random.py` on PYTHONPATH must not take the place of Python's own.
    _STANDARD_LIBRARY = sys.modules["encodings"].__path__[0].rpartition("/")[0]
    _AT_START = set(sys.modules)
    sys.path.insert(0, _STANDARD_LIBRARY)

import contextlib
import itertools
import json
import os
from importlib import import_module
from importlib.machinery import PathFinder, SourceFileLoader
from typing import Any, Callable

from . import pie
from .reply import CHANNEL_LOST, CallError, Reply, UnavailableError, WrongValueError

_PACKAGE = "envaudit.kernels"


class _Channel:
    def __init__(self, descriptor: int, gate: int | None) -> None:
        self._descriptor, self._gate = descriptor, gate
        self._pid = os.getpid()

    def send(self, message: dict[str, Any]) -> None:
        # A library may fork and return twice. The copy must not answer for the original.
        if os.getpid() != self._pid:
            os._exit(0)
        line = f"\n{json.dumps(message)}\n".encode()
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError:
            os._exit(CHANNEL_LOST)

    def await_gpu(self) -> None:
        gate, self._gate = self._gate, None
        if gate is not None:
            self.send({"awaits": "gpu"})
            with contextlib.suppress(OSError):
                if os.read(gate, 1):
                    return
            os._exit(CHANNEL_LOST)


def _driver(name: str) -> Callable[[Any, Reply], str | None]:
    if not os.path.isabs(name):
        module = import_module(f"{_PACKAGE}.{name}")
    else:
        # Inside the package, it can import `.reply`, `.native` and the files beside it.
        sys.modules[_PACKAGE].__path__.append(os.path.dirname(name))
        module = type(sys)(f"{_PACKAGE}._driver{len(sys.modules)}")
        module.__file__, module.__package__ = name, _PACKAGE
        sys.modules[module.__name__] = module
        SourceFileLoader(module.__name__, name).exec_module(module)
    run: Callable[[Any, Reply], str | None] = module.run
    return run


def _restore_module_path() -> None:
    """From here on, imports get what the user's would, even where that hides a standard module."""
    sys.path.remove(_STANDARD_LIBRARY)
    ahead = list(itertools.takewhile(_STANDARD_LIBRARY.__ne__, sys.path))
    imported = [name for name in sys.modules if name not in _AT_START and not name.startswith("envaudit")]
    copies = (PathFinder.find_spec(name, ahead) for name in imported if "." not in name)
    if "PYTHONPATH" in os.environ and any(copy and copy.origin for copy in copies):
        # Any of them may hold the module that is hidden. The drivers keep the ones that they have.
        for name in imported:
            del sys.modules[name]


def _defect(name: str, error: Exception) -> str:
    """An exception that the driver did not expect says nothing about the machine, so it is no failure."""
    sys.excepthook(type(error), error, error.__traceback__)
    return f"the driver {os.path.basename(name)} raised {type(error).__name__}: {error}"


def _carry_out(steps: list[dict[str, Any]], reply: Reply) -> dict[str, Any]:
    drivers = []
    for step in steps:
        # All come first, so that no library under test can disturb an import.
        try:
            drivers.append(_driver(step["driver"]))
        except Exception as error:
            return {"outcome": "unavailable", "detail": _defect(step["driver"], error)}
    _restore_module_path()
    worked, skipped, gaps = [], [], []
    for step, driver in zip(steps, drivers):
        try:
            worked.append(driver(step.get("arguments", {}), reply))
        except UnavailableError as error:
            skipped.append(str(error))
            gaps.append(error.gap)
        except WrongValueError as error:
            return {"outcome": "wrong-value", "detail": str(error)}
        except CallError as error:
            signal = getattr(error, "signal", None)
            return {"outcome": "error", "detail": str(error), "code": error.code, "signal": signal}
        except Exception as error:
            skipped.append(_defect(step["driver"], error))
            gaps.append("blocked")
    if skipped:
        gap = "blocked" if "blocked" in gaps else gaps[0]
        return {"outcome": "unavailable", "detail": "; ".join(dict.fromkeys(skipped)), "gap": gap}
    # The opens are only worth a mention when they are all that was done.
    lines = [line for line in worked[1:] if line] or [worked[0] or "ran to its end"]
    return {"outcome": "passed", "detail": "; ".join(dict.fromkeys(map(str, lines)))}


def _result(job: dict[str, Any], reply: Reply) -> dict[str, Any]:
    try:
        from . import native
    except (ImportError, AttributeError, OSError) as error:
        return {"outcome": "unavailable", "detail": f"{sys.executable} cannot use ctypes: {error}"}
    for name in ("LD_DEBUG", "LD_DEBUG_OUTPUT"):
        if name in os.environ:
            native.LOADER_LOG[name] = os.environ.pop(name)
    native.FOLDERS.update({name: job[name] for name in native.FOLDERS if name in job})
    if job.get("bytecode"):
        import_module(f"{_PACKAGE}.bytecode").share(job["bytecode"])
    opens = {"driver": "load", "arguments": {"opens": job.get("opens", [])}}
    result = _carry_out([opens, *job.get("steps", [])], reply)
    if job.get("steps") and pie.displaced_a_driver():
        reply.fact("displaced", True)
    return result


def main(arguments: list[str]) -> None:
    with open(arguments[0], encoding="utf-8") as file:
        job = json.load(file)
    if job.get("libpython") and pie.is_fixed():
        pie.restart(job["libpython"], [*job["flags"], __file__, *arguments])
    descriptor = int(arguments[1]) if arguments[1:] else os.dup(1)
    os.set_inheritable(descriptor, False)
    channel = _Channel(descriptor, int(arguments[2]) if arguments[2:] else None)
    channel.send({"started": True})
    if not job.get("prepares"):
        channel.await_gpu()
    result = _result(job, Reply(channel.send, channel.await_gpu))
    channel.send(result)
    # After a pass it leaves as any program does, because some conflicts strike only in destructors.
    if result["outcome"] != "passed":
        sys.stdout.flush()
        os._exit(int(result["outcome"] != "unavailable"))


if __name__ == "__main__":
    main(sys.argv[1:])
