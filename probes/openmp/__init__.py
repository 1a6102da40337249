"""The probe `openmp`."""

from pathlib import Path

from envaudit.audit.probe import Probe

from .probe import NAME, components, examine

PROBE = Probe(
    NAME,
    "Two OpenMP runtimes in one process",
    examine,
    Path(__file__).with_name("rules"),
    components,
    libraries=("libgomp*", "libomp*", "libiomp*"),
)
