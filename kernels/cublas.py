"""Multiplies two small matrices with cuBLAS, which leaves the work to cuBLASLt, and checks the product.

Arguments: `library`. With `until` "version" it touches no GPU, and passes if the two have one version.
"""

from __future__ import annotations

import ctypes
from typing import Any

from .cuda import BUSY, COMPUTE_MODE, Driver, list_gpus
from .native import load
from .nvidia import function
from .reply import CallError, Reply, UnavailableError, WrongValueError

_SIDE = 16
_Matrix = ctypes.c_float * (_SIDE * _SIDE)
_ALLOC_FAILED = 3


def run(arguments: dict[str, Any], reply: Reply) -> str:
    reply.stage("load cuBLAS")
    library = load(arguments["library"])
    own, light = (_version(library, name) for name in ("cublasGetProperty", "cublasLtGetProperty"))
    pair = f"cuBLAS {own} with cuBLASLt {light}"
    if arguments.get("until") == "version":
        if own != light:
            raise UnavailableError(f"only a GPU can try {pair}", "no-hardware")
        return f"cuBLAS and cuBLASLt are both {own}"

    driver = Driver(load("libcuda.so.1"), reply)
    gpu = list_gpus(driver, reply, need_device=False)[0]
    device, context = driver.number("cuDeviceGet", 0), ctypes.c_void_p()
    if driver.number("cuDeviceGetAttribute", COMPUTE_MODE, device):
        raise UnavailableError("the GPU is in exclusive or prohibited compute mode", "blocked")
    try:
        driver.stage("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        driver.call("cuCtxSetCurrent", context)
        _square_ones(library, driver, reply)
    except CallError as error:
        # No status of cuBLAS has one of these numbers.
        if error.code in BUSY:
            raise UnavailableError(f"the GPU {BUSY[error.code]}", "blocked") from error
        raise
    reply.device(gpu["name"], gpu=True)
    return f"{pair} multiplied on {gpu['name']}"


def _version(library: ctypes.CDLL, name: str) -> str:
    numbers = [ctypes.c_int() for _ in range(3)]
    for which, number in enumerate(numbers):
        function(library, name)(which, ctypes.byref(number))
    return ".".join(str(number.value) for number in numbers)


def _square_ones(library: ctypes.CDLL, driver: Driver, reply: Reply) -> None:
    def call(name: str, *values: object) -> None:
        reply.stage(name)
        code = function(library, name)(*values)
        if code == _ALLOC_FAILED:
            raise UnavailableError("the GPU is out of memory", "blocked")
        if code:
            raise CallError(f"{name} returned {code}", code)

    values, handle = _Matrix(*[1.0] * _SIDE * _SIDE), ctypes.c_void_p()
    size = ctypes.c_size_t(ctypes.sizeof(values))
    ones, product = ctypes.c_uint64(), ctypes.c_uint64()
    for memory in (ones, product):
        driver.call("cuMemAlloc_v2", ctypes.byref(memory), size)
        driver.call("cuMemcpyHtoD_v2", memory, values, size)
    alpha, beta = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    call("cublasCreate_v2", ctypes.byref(handle))
    call("cublasSgemm_v2", handle, 0, 0, *[_SIDE] * 3, alpha, ones, _SIDE, ones, _SIDE, beta, product, _SIDE)
    driver.call("cuMemcpyDtoH_v2", values, product, size)
    call("cublasDestroy_v2", handle)
    if set(values) != {_SIDE}:
        raise WrongValueError(f"cuBLAS summed {_SIDE} ones to {max(values, key=lambda v: v != _SIDE)}")
