"""OpenCL through an ICD loader: enumerate, build, run, and check the values.

Arguments: `loader`, and either `vendor` (a library) with its `label` and the loader's `lazy`, to exercise
that vendor's platforms, or neither, to exercise those that no earlier step has claimed. With `until`
"devices" it lists them and builds nothing. A Python package that has its own loader comes with the `module`
that links it, and the `variables` that an import would set.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, Callable

from .icd import as_the_loader
from .native import load
from .reply import CallError, Reply, WrongValueError

_PLATFORM_NAME, _PLATFORM_VERSION = 0x0902, 0x0901
_DEVICE_TYPE, _DEVICE_COMPILER_AVAILABLE, _DEVICE_NAME = 0x1000, 0x1028, 0x102B
_BUILD_LOG = 0x1183
_TYPE_ALL, _TYPE_CPU, _TYPE_GPU, _TYPE_CUSTOM = 0xFFFFFFFF, 2, 4, 16
_MEM_READ_WRITE = 1
# CL_DEVICE_NOT_AVAILABLE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES and CL_OUT_OF_HOST_MEMORY.
# NVIDIA answers CL_INVALID_DEVICE for a GPU that another process holds exclusively.
_BUSY = (-2, -4, -5, -6, -33)
_MOST = 64
_ITEMS = 4
# Far above the 3 or 4 ulp that OpenCL allows: the canary looks for broken stacks, not for conformance.
_TOLERANCE = 1e-3
_FUNCTIONS: tuple[tuple[str, Callable[[float], float]], ...] = (
    ("3x+1", lambda x: 3 * x + 1),
    ("exp", math.exp),
    ("sin", math.sin),
)


class _BusyError(Exception):
    pass


class _Loader:
    """What one process learns from its loader. Like clinfo, it lists every device before it uses any."""

    def __init__(self, path: str, reply: Reply) -> None:
        _use_empty_cuda_cache()
        reply.stage("open the OpenCL loader")
        self.path, self.api = path, load(path, lazy=True)
        reply.stage("clGetPlatformIDs")
        platforms = _handles(self.api.clGetPlatformIDs)
        reply.stage("clGetDeviceIDs")
        get_devices = self.api.clGetDeviceIDs
        self.devices = {p: _handles(get_devices, c_void_p(p), c_uint64(_TYPE_ALL)) for p in platforms}
        self.unclaimed = list(platforms)
        self.skipped: list[str] = []
        self.devices_by_label: dict[str, list[str]] = {}


_loaders: dict[str, _Loader] = {}


def _use_empty_cuda_cache() -> None:
    """With its cache off, NVIDIA's clCreateContext takes 2 s longer. An empty one hides no compilation."""
    folder = os.environ.get("CUDA_CACHE_PATH")
    if folder and not os.path.exists(folder) and os.path.isdir("/proc/driver/nvidia"):
        os.makedirs(folder)
        os.environ["CUDA_CACHE_DISABLE"] = "0"


def run(arguments: dict[str, Any], reply: Reply) -> str:
    path = arguments["loader"]
    if path not in _loaders:
        os.environ.update(arguments.get("variables", {}))
        if "module" in arguments:
            reply.stage("open the module that links the OpenCL loader")
            load(arguments["module"], lazy=True)
        _loaders[path] = _Loader(path, reply)
    loader = _loaders[path]
    if "vendor" in arguments:
        reply.stage(f"{arguments['label']}: find its platform")
        with as_the_loader(reply):
            platforms = _platforms_of(arguments["vendor"], arguments["lazy"], loader)
    else:
        platforms = loader.unclaimed
    loader.unclaimed = [platform for platform in loader.unclaimed if platform not in platforms]
    build = arguments.get("until") != "devices"
    worked = [_exercise(loader, platform, arguments.get("label"), reply, build) for platform in platforms]
    if any(worked):
        return "kernel ran" if build else "devices listed"
    if platforms:
        return "no device"
    return "no platform" if "vendor" in arguments or not loader.devices else ""


def _handles(query: Callable[..., int], *leading: Any) -> list[int]:
    """OpenCL's two-call idiom. Any error means "none": vendors use several codes for that."""
    count = c_uint()
    if query(*leading, 0, None, byref(count)) or not count.value:
        return []
    found = (c_void_p * min(count.value, _MOST))()
    return [] if query(*leading, len(found), found, None) else [handle for handle in found if handle]


def _text(query: Callable[..., int], *leading: Any, size: int = 1024) -> str:
    buffer = ctypes.create_string_buffer(size + 1)
    query(*leading, c_size_t(size), buffer, None)
    return buffer.value.decode(errors="replace").strip()


def _platforms_of(vendor: str, lazy: bool, loader: _Loader) -> list[int]:
    """The loader drops a vendor without a word, so this repeats what it did, to hear the reason."""
    library = load(vendor, lazy=lazy, by=loader.path)
    look_up = getattr(library, "clGetExtensionFunctionAddress", None)
    if look_up is None:
        raise CallError("it exports no clGetExtensionFunctionAddress")
    look_up.restype = c_void_p
    address = look_up(b"clIcdGetPlatformIDsKHR")
    prototype = ctypes.CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)
    query = prototype(address) if address else getattr(library, "clIcdGetPlatformIDsKHR", None)
    if query is None:
        raise CallError("it offers no clIcdGetPlatformIDsKHR")
    # Every object of a vendor starts with a pointer to that vendor's dispatch table.
    tables = {c_void_p.from_address(platform).value for platform in _handles(query)}
    listed = [platform for platform in loader.devices if c_void_p.from_address(platform).value in tables]
    if tables and not listed:
        raise CallError("the loader does not list its platform")
    return listed


def _exercise(loader: _Loader, platform: int, label: str | None, reply: Reply, build: bool) -> bool:
    api = loader.api
    label = label or _text(api.clGetPlatformInfo, c_void_p(platform), _PLATFORM_NAME)
    reply.fact(f"version of {label}", _text(api.clGetPlatformInfo, c_void_p(platform), _PLATFORM_VERSION))
    worked = False
    for device in map(c_void_p, loader.devices[platform]):
        reply.stage(f"{label}: clGetDeviceInfo")
        name, kind = f"{_text(api.clGetDeviceInfo, device, _DEVICE_NAME)} ({label})", c_uint64()
        api.clGetDeviceInfo(device, _DEVICE_TYPE, c_size_t(8), byref(kind), None)
        # A simulator claims to be every type at once.
        gpu = kind.value & (_TYPE_GPU | _TYPE_CPU) == _TYPE_GPU
        try:
            if build:
                _check(_compute(api, device, gpu, lambda call: reply.stage(f"{label}: {call}")), label)
        except (_BusyError, CallError) as error:
            if isinstance(error, CallError) and _compiles(api, device, kind.value):
                raise
            loader.skipped.append(f"{name}: {error}")
            reply.fact("skipped", loader.skipped)
        else:
            reply.device(name, gpu=gpu)
            loader.devices_by_label.setdefault(label, []).append(name)
            reply.fact("devices by label", loader.devices_by_label)
            worked = True
    return worked


def _compiles(api: ctypes.CDLL, device: c_void_p, kind: int) -> bool:
    """FPGAs and fixed-function devices take no source code, which is no fault."""
    available = c_uint(1)
    api.clGetDeviceInfo(device, _DEVICE_COMPILER_AVAILABLE, c_size_t(4), byref(available), None)
    return bool(available.value) and kind != _TYPE_CUSTOM


def _compute(api: ctypes.CDLL, device: c_void_p, gpu: bool, stage: Callable[[str], None]) -> list[float]:
    def create(call: str, *arguments: Any, may_be_busy: bool = False) -> c_void_p:
        stage(call)
        function, code = getattr(api, call), c_int()
        function.restype = c_void_p
        handle = function(*arguments, byref(code))
        if may_be_busy and code.value in _BUSY:
            raise _BusyError(f"busy, exclusive or full ({call} returned {code.value})")
        if code.value or not handle:
            raise CallError(f"{call} returned {code.value or 'no object'}", code.value)
        return c_void_p(handle)

    def do(call: str, *arguments: Any, explain: Callable[[], str] = str) -> None:
        stage(call)
        code = getattr(api, call)(*arguments)
        if code:
            raise CallError(f"{call} returned {code}{explain()}", code)

    values = (ctypes.c_float * (_ITEMS * len(_FUNCTIONS)))()
    size = c_size_t(ctypes.sizeof(values))
    context = create("clCreateContext", None, 1, byref(device), None, None, may_be_busy=gpu)
    queue = create("clCreateCommandQueue", context, device, c_uint64(0), may_be_busy=gpu)
    program = create("clCreateProgramWithSource", context, 1, byref(c_char_p(_source())), None)
    log = functools.partial(_build_log, api, program, device)
    do("clBuildProgram", program, 1, byref(device), b"", None, None, explain=log)
    kernel = create("clCreateKernel", program, b"canary")
    buffer = create("clCreateBuffer", context, c_uint64(_MEM_READ_WRITE), size, None, may_be_busy=gpu)
    do("clSetKernelArg", kernel, 0, c_size_t(ctypes.sizeof(buffer)), byref(buffer))
    do("clEnqueueNDRangeKernel", queue, kernel, 1, None, byref(c_size_t(_ITEMS)), None, 0, None, None)
    do("clEnqueueReadBuffer", queue, buffer, 1, c_size_t(0), size, values, 0, None, None)
    return list(values)


def _source() -> bytes:
    with open(os.path.join(os.path.dirname(__file__), "opencl.cl"), "rb") as file:
        return file.read()


def _build_log(api: ctypes.CDLL, program: c_void_p, device: c_void_p) -> str:
    lines = _text(api.clGetProgramBuildInfo, program, device, _BUILD_LOG, size=1 << 20).splitlines()
    telling = [line for line in lines if "error" in line.lower()] or lines
    return f": {telling[0].strip()[:200]}" if telling else ""


def _check(values: list[float], label: str) -> None:
    for index, value in enumerate(values):
        item, which = divmod(index, len(_FUNCTIONS))
        (name, function), x = _FUNCTIONS[which], 0.5 * (item + 1)
        if not math.isclose(value, function(x), rel_tol=_TOLERANCE):
            raise WrongValueError(f"{label} gave {value:g} for {name} at x={x:g}, not {function(x):g}")
