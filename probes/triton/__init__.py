"""The probe `triton`."""

from pathlib import Path

from envaudit.audit.probe import Probe

from .probe import NAME, components, examine

PROBE = Probe(
    NAME,
    "Triton compiles and runs arithmetic and math functions",
    examine,
    Path(__file__).with_name("rules"),
    components,
    libraries=("libtriton*",),
)
