"""The probe `blas`."""

from pathlib import Path

from envaudit.audit.probe import Probe

from .probe import NAME, examine

PROBE = Probe(
    NAME,
    "A BLAS with 64-bit integers that captures 32-bit calls",
    examine,
    Path(__file__).with_name("rules"),
    libraries=("lib*blas*", "libmkl*", "libblis*", "liblapack*"),
)
