"""AMD's GPU targets, and which code runs on which (LLVM's AMDGPUUsage, "Target ID")."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from envaudit.toolkit import dataclass, read_table

# The runtime compiles this portable form for whichever GPU it finds.
_SPIRV = "amdgcnspirv"


@dataclass(frozen=True, slots=True)
class Isa:
    """A GPU as the runtime sees it. A feature is None where the GPU lacks it, or its state is not known."""

    processor: str
    sramecc: bool | None = None
    xnack: bool | None = None
    takes_portable: bool = True
    """Its HIP loads generic code and SPIR-V."""

    def __str__(self) -> str:
        return self.processor + "".join(f":{name}{'+' if on else '-'}" for name, on in self._features())

    def runs(self, target: str) -> bool | None:
        """Whether it runs code for a target such as "gfx90a:xnack-". None if the tables cannot tell."""
        processor, *features = target.split(":")
        if is_portable(target) and not self.takes_portable:
            return False
        if processor == _SPIRV:
            return True
        if any(f"{name}{'-' if on else '+'}" in features for name, on in self._features()):
            return False
        if processor in (self.processor, family(self.processor)):
            return True
        open_question = processor.endswith("-generic") and not is_known(self.processor)
        return None if open_question and generation(processor) == generation(self.processor) else False

    def runs_any(self, targets: Collection[str]) -> bool | None:
        answers = set(map(self.runs, targets))
        return True if True in answers else None if None in answers else False

    def _features(self) -> list[tuple[str, bool]]:
        return [(n, on) for n, on in (("sramecc", self.sramecc), ("xnack", self.xnack)) if on is not None]


def is_portable(target: str) -> bool:
    return target == _SPIRV or target.partition(":")[0].endswith("-generic")


def family(processor: str) -> str | None:
    """The generic target that covers it."""
    families = _table()["generic"]["members"]
    return next((name for name, members in families.items() if processor in members), None)


def is_known(processor: str) -> bool:
    return bool(family(processor)) or processor in _table()["without_generic"]["targets"]


def generation(processor: str) -> str:
    """ "9" for gfx90a and for gfx9-generic, "10" for gfx1030."""
    return re.split("[-.]", processor[3:])[0] if re.search("[-.]", processor) else processor[3:-2]


def are_compatible(real: str | None, claimed: str | None) -> bool:
    """Whether a GPU may pass for another. One that the tables lack may do so within its generation."""
    if real is None or claimed is None or real == claimed:
        return True
    if not is_known(real):
        return generation(real) == generation(claimed)
    return family(real) is not None and family(real) == family(claimed)


def has_sramecc(processor: str) -> bool:
    return processor in _table()["sramecc"]["targets"]


def xnack_off_by_default(processor: str) -> bool:
    return processor in _table()["xnack_off"]["targets"]


def forbids_xnack(processor: str, *, retry_allowed: bool) -> bool:
    """Whether this GPU has the kernel refuse xnack, which is one setting for all the GPUs of a process."""
    if generation(processor) not in ("7", "8", "9"):
        return True
    per_process = processor in _table()["xnack_per_process"]["targets"]
    return xnack_off_by_default(processor) and not (per_process or retry_allowed)


def stand_in(processor: str, targets: Collection[str]) -> str | None:
    """The processor among these targets whose code is reported to run on this one."""
    held = {target.partition(":")[0] for target in targets}
    rows = _table()["stand_in"]
    return next((row["code"] for row in rows if processor in row["gpus"] and row["code"] in held), None)


def parse_override(value: str) -> str | None:
    """The processor that `HSA_OVERRIDE_GFX_VERSION` names. None if the runtime's `sscanf` would refuse it."""
    match = re.fullmatch(r"\.".join([r"\s*\+?0*([0-9]{1,3})"] * 3), value)
    if not match:
        return None
    major, minor, stepping = map(int, match.groups())
    if major > 63 or minor > 255 or stepping > 255:
        return None
    # Past 15 a number is no single digit, and 9.0.16 must not pass for gfx9010.
    digits = f"{minor:x}{stepping:x}" if max(minor, stepping) < 16 else f".{minor}.{stepping}"
    return f"gfx{major}{digits}"


def as_override(processor: str) -> str:
    """gfx90a is 9.0.10."""
    return f"{processor[3:-2]}.{int(processor[-2], 16)}.{int(processor[-1], 16)}"


def _table() -> dict[str, Any]:
    return read_table(__file__, "isa.toml")
