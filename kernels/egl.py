"""EGL through libglvnd: on each device, initialise a display and make a context current.

Arguments: `loader`, and the `vendor` library that the loader should have been able to open.
With `need_display`, it is an error if displays refuse and none works; otherwise the fact `refused`.
The first step in a process uses the devices of all vendors. Displays stay open, as in a program that renders.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_char_p, c_int, c_void_p
from typing import Any

from .icd import require_entry_point
from .native import load
from .reply import CallError, Reply

_PLATFORM_DEVICE, _PLATFORM_SURFACELESS = 0x313F, 0x31DD
_EXTENSIONS, _NONE, _GL_RENDERER = 0x3055, 0x3038, 0x1F01
_SURFACE_TYPE, _RENDERABLE_TYPE, _CLIENT_VERSION = 0x3033, 0x3040, 0x3098
_BAD_ALLOC = 0x3003
# The API, its bit in a configuration, and the context's attributes: OpenGL ES 2, then OpenGL.
_APIS: tuple[tuple[int, int, list[int]], ...] = ((0x30A0, 0x4, [_CLIENT_VERSION, 2]), (0x30A2, 0x8, []))
_MOST = 64

_results: dict[str, str] = {}


def run(arguments: dict[str, Any], reply: Reply) -> str:
    path = arguments["loader"]
    if path not in _results:
        reply.stage("open the EGL loader")
        _results[path] = _exercise(load(path, lazy=True), reply, "need_display" in arguments)
    require_entry_point(arguments, "__egl_Main", reply)
    return _results[path]


def _function(api: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Any:
    api.eglGetProcAddress.restype = c_void_p
    address = api.eglGetProcAddress(name.encode())
    return ctypes.CFUNCTYPE(result, *parameters)(address) if address else None


def _attributes(*values: int) -> ctypes.Array[c_int]:
    return (c_int * (len(values) + 1))(*values, _NONE)


def _displays(api: ctypes.CDLL) -> list[tuple[int, bool]]:
    """A display that needs no window system for each device, and whether that is hardware."""
    get_display = _function(api, "eglGetPlatformDisplayEXT", c_void_p, c_int, c_void_p, c_void_p)
    query = _function(api, "eglQueryDevicesEXT", c_int, c_int, c_void_p, c_void_p)
    describe = _function(api, "eglQueryDeviceStringEXT", c_char_p, c_void_p, c_int)
    if not get_display:
        return []
    count, devices = c_int(), (c_void_p * _MOST)()
    if not (query and describe and query(_MOST, devices, byref(count)) and count.value):
        return [(get_display(_PLATFORM_SURFACELESS, None, None), False)]
    return [
        (
            get_display(_PLATFORM_DEVICE, device, None),
            b"software" not in (describe(device, _EXTENSIONS) or b""),
        )
        for device in devices[: count.value]
    ]


def _exercise(api: ctypes.CDLL, reply: Reply, need_display: bool) -> str:
    reply.stage("eglQueryDevicesEXT")
    refusals, worked, busy = {}, False, False
    for display, gpu in _displays(api):
        reply.stage("eglInitialize")
        if not display:
            continue
        # Mesa also lists the GPUs that it has no driver for, so only the scan can judge a refusal.
        if not api.eglInitialize(c_void_p(display), None, None):
            refusals["hardware" if gpu else "software"] = _refusal(api, "eglInitialize")
            continue
        try:
            reply.device(f"{_renderer(api, c_void_p(display), reply)} (EGL)", gpu=gpu)
            worked = True
        except CallError as error:
            if not (gpu and error.code == _BAD_ALLOC):
                raise
            reply.fact("skipped", [f"a GPU is busy or full ({error})"])
            busy = True
    if refusals and not (worked or busy):
        kind = "software" if "software" in refusals else "hardware"
        reply.fact("refused", kind)
        if need_display:
            raise refusals[kind]
        reply.fact("skipped", [f"{refusals[kind]} on a {kind} device"])
    return "context made current" if worked else "no device"


def _renderer(api: ctypes.CDLL, display: c_void_p, reply: Reply) -> str:
    reply.stage("eglCreateContext")
    api.eglCreateContext.restype = c_void_p
    context = None
    for name, bit, attributes in _APIS:
        config, count = c_void_p(), c_int()
        wanted = _attributes(_SURFACE_TYPE, 0, _RENDERABLE_TYPE, bit)
        if not context and api.eglBindAPI(name):
            api.eglChooseConfig(display, wanted, byref(config), 1, byref(count))
            context = api.eglCreateContext(display, config, None, _attributes(*attributes))
    if not context:
        raise _refusal(api, "eglCreateContext")
    reply.stage("eglMakeCurrent")
    if not api.eglMakeCurrent(display, None, None, c_void_p(context)):
        raise _refusal(api, "eglMakeCurrent")
    renderer: bytes = _function(api, "glGetString", c_char_p, c_int)(_GL_RENDERER) or b"unnamed device"
    api.eglMakeCurrent(display, None, None, None)
    api.eglDestroyContext(display, c_void_p(context))
    return renderer.decode(errors="replace")


def _refusal(api: ctypes.CDLL, call: str) -> CallError:
    code = api.eglGetError()
    return CallError(f"{call} failed with {code:#x}", code)
