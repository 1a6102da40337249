"""What the workloads' drivers share: choosing the device, importing, and checking a result.

Every workload takes the argument `gpu`, such as `{"vendor": "nvidia", "index": 0}`. It then sees that GPU
alone, and without the argument it sees none of NVIDIA's or AMD's.

Facts:
  workload.version     of the package
  workload.build       the vendor of the GPUs that the framework is built for, or "" for a CPU build
  workload.skipped     the parts of the job that were left out, each with its reason
  workload.failure     after an exception: `files` (the native ones at fault), `origin` (the file that raised
                       it), `unimported` (the packages that were sought in vain), `missing` (a module)
                       and `mismatch` (see `mismatch.py`)
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
import traceback
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any, Callable, Iterator, Sequence

from .mismatch import mismatch
from .reply import CallError, Reply, UnavailableError, WrongValueError

FIND_GPU = "find the GPU"
"""The stage at which a framework fails that would go on with the CPU."""
LOAD_BACKEND = "load the back end"
"""The stage at which ggml opens a library that it can do without, unless that is linked."""

# Small whole numbers, whose products are exact even where a GPU rounds its inputs to 10 bits.
SIZE = 32
MATRIX = [[float((3 * row + column) % 7 - 3) for column in range(SIZE)] for row in range(SIZE)]
SQUARE = [[sum(a * b for a, b in zip(row, column)) for column in zip(*MATRIX)] for row in MATRIX]
WINDOW_SUMS = [
    [sum(sum(row[left : left + 3]) for row in MATRIX[top : top + 3]) for left in range(SIZE - 2)]
    for top in range(SIZE - 2)
]
"""The convolution of `MATRIX` with 3 × 3 ones."""
# A convolution may go through a Fourier or Winograd transform, which is not exact.
_TOLERANCE = 0.05
_FRAMES_SHOWN = 3

_VISIBLE = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES"}
_CACHES = ("CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")
_SETTINGS = {
    # Left to themselves, JAX and TensorFlow reserve most of the GPU's memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    # Importing mpi4py would otherwise join the user's job.
    "MPI4PY_RC_INITIALIZE": "0",
}
_NEEDS_GPU = re.compile(
    r"libcuda\.so|libnvidia-|NVIDIA driver|0 active drivers|\bno (CUDA|GPU|HIP|ROCm)\b"
    r"|(cuda|hip)_?Error_?(No_?Device|Insufficient_?Driver)",
    re.IGNORECASE,
)
_GPU_FULL = re.compile(r"out.?of.?memory|ALLOC_FAILED|RESOURCE_EXHAUSTED|is/are busy", re.IGNORECASE)
_LIBRARY = re.compile(r"(?<![\w.])/[^\s:'\"]+\.so\b[.\d]*")


class Imports:
    """Watches which packages are sought, and which extension modules are loaded or fail."""

    def __init__(self) -> None:
        self.sought: set[str] = set()
        self.loaded: set[str] = set()
        self.failed: dict[str, BaseException] = {}
        sys.meta_path.insert(0, self)
        for name in ("create_module", "exec_module"):
            setattr(ExtensionFileLoader, name, self._watched(getattr(ExtensionFileLoader, name)))

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        self.sought.add(name)
        return None

    def files_behind(self, error: BaseException) -> list[str]:
        """The extension modules that raised this exception or one that led to it, and the libraries named."""
        chain = _chain(error)
        modules = [path for path, raised in self.failed.items() if raised in chain]
        named = [path for each in chain for path in _LIBRARY.findall(str(each)) if os.path.isfile(path)]
        return list(dict.fromkeys(modules + named))

    def mismatch_behind(self, error: BaseException) -> dict[str, Any] | None:
        """The name that a module lacks, if that is what this exception or one that led to it is about."""
        for each in _chain(error):
            extension = next((path for path, raised in self.failed.items() if raised is each), None)
            if found := mismatch(each, extension):
                return found
            # An error that only rewords an earlier one is raised `from` it, or is a hand-made ImportError.
            if not (each.__cause__ or (isinstance(each, ImportError) and each.name is None)):
                break
        return None

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def watched(loader: ExtensionFileLoader, *arguments: Any) -> Any:
            self.loaded.add(loader.path)
            try:
                return method(loader, *arguments)
            except BaseException as error:
                self.failed[loader.path] = error
                raise

        return watched


class Work:
    """One workload under way."""

    def __init__(self, arguments: dict[str, Any], reply: Reply) -> None:
        self.reply = reply
        self.on_gpu = "gpu" in arguments
        self.thorough = bool(arguments.get("thorough"))
        self.imports = Imports()
        self._done: list[str] = []
        self._skipped: list[str] = []

    def load(self, package: str) -> Any:
        """Import the package under test, report its version, and wait until the GPU may be used."""
        self.reply.stage(f"import {package}")
        module = import_module(package)
        version = vars(module).get("__version__")
        self.reply.fact("workload.version", str(version) if isinstance(version, str) else "")
        self.reply.await_gpu()
        return module

    def built_for(self, vendor: str) -> None:
        self.reply.fact("workload.build", vendor)

    def require_gpu(self, found: object) -> None:
        """Fail unless the framework has `found` the GPU that it was given."""
        self.reply.stage(FIND_GPU)
        if not found:
            raise WrongValueError("it finds no GPU, and would use the CPU")

    def check(self, name: str, compute: Callable[[], Any], expected: Sequence[Sequence[float]]) -> None:
        """Carry out one part of the job. `compute` gives a matrix that has the method `tolist`."""
        self.reply.stage(name)
        values = [value for row in compute().tolist() for value in row]
        wanted = [value for row in expected for value in row]
        if len(values) != len(wanted):
            raise WrongValueError(f"{name} gave {len(values)} values, not {len(wanted)}")
        for value, right in zip(values, wanted):
            if not abs(value - right) <= _TOLERANCE:
                raise WrongValueError(f"{name} gave {value:g} in place of {right:g}")
        self._done.append(name)

    def skip(self, reason: str) -> None:
        self._skipped.append(reason)
        self.reply.fact("workload.skipped", self._skipped)

    def summary(self, place: str = "") -> str:
        """The line on what worked, such as "matrix product and convolution on the GPU"."""
        if not self._done:
            return "imported"
        parts = " and ".join(filter(None, [", ".join(self._done[:-1]), self._done[-1]]))
        return f"{parts} {place or ('on the GPU' if self.on_gpu else 'on the CPU')}"


@contextlib.contextmanager
def workload(arguments: dict[str, Any], reply: Reply) -> Iterator[Work]:
    """Prepare the process. An exception in the block is the package's failure, and no driver's defect."""
    os.environ.update(_SETTINGS)
    _show_only(arguments.get("gpu", {}))
    for variable in _CACHES:
        _make_private(variable)
    work = Work(arguments, reply)
    try:
        yield work
    except (UnavailableError, WrongValueError):
        raise
    except BaseException as error:
        raise _judged(error, work) from error


def _chain(error: BaseException) -> list[BaseException]:
    """The exception, and those that led to it."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    return chain


def _judged(error: BaseException, work: Work) -> Exception:
    traceback.print_exc(limit=-_FRAMES_SHOWN)
    kind = "" if isinstance(error, CallError) else f"{type(error).__name__}: "
    message = kind + " ".join(str(error).split())
    if work.on_gpu and _GPU_FULL.search(message):
        return UnavailableError(f"the GPU is full or busy ({message})", "blocked")
    if not work.on_gpu and _NEEDS_GPU.search(message):
        return UnavailableError(f"it needs a GPU ({message})", "no-hardware")
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    failure = {
        "files": work.imports.files_behind(error),
        "origin": [path for path in files if not path.startswith("<")][-1],
        "unimported": sorted(work.imports.sought - set(sys.modules)),
        "missing": error.name if isinstance(error, ModuleNotFoundError) else None,
        "mismatch": work.imports.mismatch_behind(error),
    }
    work.reply.fact("workload.failure", failure)
    return CallError(message)


def _show_only(gpu: dict[str, Any]) -> None:
    """Narrow the visibility variables down to this GPU. Its `index` counts among those that they show."""
    if gpu.get("vendor") == "amd":
        # HIP applies NVIDIA's variable on top of ROCr's, so both stay as the user has them.
        return
    for vendor, variable in _VISIBLE.items():
        if vendor != gpu.get("vendor"):
            os.environ[variable] = "-1"
        elif variable in os.environ:
            os.environ[variable] = os.environ[variable].split(",")[gpu["index"]]
        else:
            os.environ[variable] = str(gpu["index"])


def _make_private(variable: str) -> None:
    """Point a cache at an empty folder. One that cannot be written stays, to fail as for the user."""
    folder = os.path.abspath(os.path.expanduser(os.environ.get(variable) or tempfile.gettempdir()))
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    with contextlib.suppress(OSError):
        tempfile.TemporaryFile(dir=folder).close()
        os.environ[variable] = tempfile.mkdtemp()
