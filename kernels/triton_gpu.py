"""Running Triton's kernels on one GPU of each kind: as users do, or without PyTorch through libcuda."""

from __future__ import annotations

import contextlib
import ctypes
import math
from importlib import import_module
from typing import Any, Callable, Iterator, Sequence

from .cuda import BUSY, COMPUTE_MODE, Driver, list_gpus
from .native import load
from .reply import CallError, Reply, UnavailableError, WrongValueError
from .triton_compiler import Compiler

_INPUTS = [lane / 16 - 2 for lane in range(64)]
_EXPECTED: dict[str, Callable[[float], float]] = {"add": lambda x: x + 1, "exp": math.exp, "sin": math.sin}
# tl.exp is an approximation by design.
_TOLERANCE = 1e-4
_THREADS = 4 * 32


def import_torch(reply: Reply) -> Any:
    """None unless there is a PyTorch that sees a GPU. Either way, the GPU may be used afterwards."""
    reply.stage("import torch")
    with contextlib.suppress(Exception):
        torch = import_module("torch")
        reply.await_gpu()
        if torch.cuda.is_available():
            return torch
    reply.await_gpu()
    return None


def run_on_gpus(compiler: Compiler, torch: Any, kernels: Sequence[str], reply: Reply) -> str:
    """The names of the GPUs on which all gave the right values."""
    gpus = _amd_gpus(torch) if torch and torch.version.hip else _nvidia_gpus(compiler, reply)
    worked: dict[str, str] = {}
    for gpu in gpus:
        if gpu.architecture in worked:
            continue
        try:
            for kernel in kernels:
                values = gpu.run_jit(compiler, torch, kernel) if torch else gpu.run(compiler, kernel)
                reply.stage("check values")
                _check(kernel, values, gpu.name)
        except UnavailableError as error:
            compiler.skip(f"{gpu.name}: {error}")
        else:
            worked[gpu.architecture] = gpu.name
            reply.device(gpu.name, gpu=True)
    if not worked:
        raise UnavailableError("; ".join(compiler.skipped))
    return ", ".join(worked.values())


def _check(kernel: str, values: Sequence[float], gpu: str) -> None:
    for given, value in zip(_INPUTS, values):
        expected = _EXPECTED[kernel](given)
        if not math.isclose(value, expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE):
            raise WrongValueError(f"{gpu} computed {kernel}({given:g}) as {value:g}, not {expected:g}")


class _Gpu:
    def __init__(self, index: int, name: str, architecture: str, driver: Driver | None = None) -> None:
        self.name, self.architecture = name, architecture
        self._index, self._driver = index, driver

    def run_jit(self, compiler: Compiler, torch: Any, kernel: str) -> list[float]:
        try:
            torch.cuda.set_device(self._index)
            values = torch.tensor(_INPUTS, dtype=torch.float32, device="cuda")
        except RuntimeError as error:
            raise UnavailableError(f"PyTorch cannot use it: {str(error).splitlines()[0]}") from error
        compiler.find_linker("cuda" if self._driver else "hip", self.architecture)
        with compiler.judged("front end", kernel):
            getattr(compiler.kernels, kernel)[(1,)](values)
            return list(values.cpu().tolist())

    def run(self, compiler: Compiler, kernel: str) -> list[float]:
        assert self._driver
        code = compiler.compile(kernel, "cuda", self.architecture)
        try:
            return _launch(self._driver, self._index, code, kernel)
        except CallError as error:
            if error.code in BUSY:
                raise UnavailableError(f"it {BUSY[error.code]}") from error
            raise


def _amd_gpus(torch: Any) -> Iterator[_Gpu]:
    for index in range(torch.cuda.device_count()):
        found = torch.cuda.get_device_properties(index)
        yield _Gpu(index, found.name, getattr(found, "gcnArchName", found.name).partition(":")[0])


def _nvidia_gpus(compiler: Compiler, reply: Reply) -> Iterator[_Gpu]:
    reply.stage("load libcuda")
    try:
        driver = Driver(load("libcuda.so.1"), reply)
        gpus = list_gpus(driver, reply, need_device=False)
    except CallError as error:
        raise UnavailableError(f"neither PyTorch nor CUDA's driver gives a GPU ({error})") from error
    for index, gpu in enumerate(gpus):
        if driver.number("cuDeviceGetAttribute", COMPUTE_MODE, driver.number("cuDeviceGet", index)):
            compiler.skip(f"{gpu['name']}: it is in exclusive or prohibited compute mode")
        elif gpu["sm"] < 70:
            compiler.skip(f"{gpu['name']}: Triton does not support sm_{gpu['sm']}")
        else:
            yield _Gpu(index, gpu["name"], str(gpu["sm"]), driver)


def _launch(driver: Driver, index: int, code: bytes, kernel: str) -> list[float]:
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    memory, nothing = ctypes.c_uint64(), ctypes.c_uint64()
    values = (ctypes.c_float * len(_INPUTS))(*_INPUTS)
    size = ctypes.c_size_t(ctypes.sizeof(values))
    # Newer releases append pointers to scratch memory, which these kernels do not use.
    parameters = (ctypes.c_void_p * 8)(ctypes.addressof(memory), *[ctypes.addressof(nothing)] * 7)
    driver.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), driver.number("cuDeviceGet", index))
    driver.call("cuCtxSetCurrent", context)
    driver.call("cuModuleLoadData", ctypes.byref(module), code)
    driver.call("cuModuleGetFunction", ctypes.byref(function), module, kernel.encode())
    driver.call("cuMemAlloc_v2", ctypes.byref(memory), size)
    driver.call("cuMemcpyHtoD_v2", memory, values, size)
    driver.call("cuLaunchKernel", function, 1, 1, 1, _THREADS, 1, 1, 0, None, parameters, None)
    driver.call("cuCtxSynchronize")
    driver.call("cuMemcpyDtoH_v2", values, memory, size)
    return list(values)
