"""The probe `llvm`."""

from pathlib import Path

from envaudit.audit.probe import Probe

from .probe import NAME, components, examine

PROBE = Probe(
    NAME,
    "Which LLVMs compile 128-bit integers for GPUs",
    examine,
    Path(__file__).with_name("rules"),
    components,
    libraries=("libLLVM*",),
)
