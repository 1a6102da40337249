"""Starts the HSA runtime, on which HIP and ROCm's OpenCL are built, and lists its GPUs.

Arguments: `library`; optionally `need_device`, which makes finding no GPU a failure.
Facts: `hsa.gpus`, their targets.
"""

from __future__ import annotations

import ctypes
from typing import Any

from .native import load
from .nvidia import function
from .reply import CallError, Reply, UnavailableError

# From hsa.h.
AGENT_INFO_NAME, AGENT_INFO_DEVICE = 0, 17
DEVICE_TYPE_GPU = 1
ERRORS = {0x1000: "HSA_STATUS_ERROR", 0x1008: "HSA_STATUS_ERROR_OUT_OF_RESOURCES"}
_NAME_SIZE = 64
# hsa_agent_t is a structure of one 64-bit number, and is passed as that number is.
_AgentCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p)


def run(arguments: dict[str, Any], reply: Reply) -> str:
    reply.stage("load the HSA runtime")
    library = load(arguments["library"])

    def call(name: str, *values: object) -> None:
        code = function(library, name)(*values)
        if code:
            raise CallError(f"{name} returned {ERRORS.get(code, hex(code))}", code)

    agents: list[int] = []

    def collect(agent: int, _: object) -> int:
        agents.append(agent)
        return 0

    reply.stage("hsa_init")
    try:
        call("hsa_init")
    except CallError as error:
        # This is how it answers where there is no /dev/kfd.
        if arguments.get("need_device"):
            raise
        raise UnavailableError(f"no AMD GPU ({error})", "no-hardware") from error
    reply.stage("hsa_iterate_agents")
    call("hsa_iterate_agents", _AgentCallback(collect), None)
    gpus = []
    for agent in map(ctypes.c_uint64, agents):
        kind, name = ctypes.c_int(), ctypes.create_string_buffer(_NAME_SIZE + 1)
        call("hsa_agent_get_info", agent, AGENT_INFO_DEVICE, ctypes.byref(kind))
        if kind.value == DEVICE_TYPE_GPU:
            call("hsa_agent_get_info", agent, AGENT_INFO_NAME, name)
            gpus.append(name.value.decode(errors="replace"))
    reply.fact("hsa.gpus", gpus)
    if not gpus:
        message = "the HSA runtime shows no GPU"
        raise CallError(message) if arguments.get("need_device") else UnavailableError(message, "no-hardware")
    for gpu in gpus:
        reply.device(gpu, gpu=True)
    return f"the HSA runtime shows {', '.join(gpus)}"
