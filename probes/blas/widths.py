"""How wide the integers of each BLAS are: as its file suggests, and as a call shows."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.canary.spec import Canary
from envaudit.elf import ElfError, ElfFile
from envaudit.linker import Linker, Loaded, Process
from envaudit.report.records import Step

CALLABLE = ("ddot_", "cblas_ddot", "dlacpy_")
"""The routines that the canary can call. A library with suffixed or prefixed names clashes with nothing."""
MKL_VARIABLE = "MKL_INTERFACE_LAYER"
_WIDE_NAME = re.compile(r"ilp64|(blas|lapack|lapacke|blis|armpl)[a-z]?_?(int)?64")
# What openblas_get_config returns in a build with INTERFACE64=1.
_WIDE_OPENBLAS = b"USE64BITINT"
# Larger files are frameworks with a BLAS linked in, which take seconds to load.
_LARGEST_MEASURED = 128 << 20


def suggested(elf: ElfFile, env: Mapping[str, str]) -> int:
    names = f"{elf.soname} {os.path.basename(elf.path)}"
    if "mkl_rt" in names:
        return 64 if "ILP64" in env.get(MKL_VARIABLE, "").upper() else 32
    try:
        wide = _WIDE_NAME.search(names) or (
            elf.defines("openblas_get_config") and elf.contains(_WIDE_OPENBLAS)
        )
    except ElfError:
        wide = False
    return 64 if wide else 32


def alone(linker: Linker, process: Process, provider: Loaded, label: str, **arguments: object) -> Canary:
    """A call straight into one library, with only what it needs."""
    symbol = next(name for name in CALLABLE if provider.elf.defines(name))
    route = {"symbol": symbol, "library": provider.opened_as, "direct": True}
    return Canary(
        standin.alone(linker, process, provider), (Step("blas", {"routes": [route], **arguments}),), label
    )


def measured(audit: Audit, process: Process, provider: Loaded) -> int | None:
    """None if no call could be made."""
    if provider.role == "program" or provider.elf.size > _LARGEST_MEASURED:
        return None
    label = f"the integers of {os.path.basename(provider.path)}"
    bits = audit.lab.run(alone(audit.linker, process, provider, label, measure=True)).facts.get(
        "blas.bits", {}
    )
    return next(iter(bits.values()), None)
