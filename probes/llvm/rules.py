"""The rule on an LLVM that cannot compile 128-bit integers for a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from envaudit import Evidence, Finding, Remedy, Target, new_finding
from envaudit.toolkit import Proof, listed

from .facts import CASES, Case, Llvm
from .remedies import newer_release


def expected_to_fail(llvm: Llvm) -> list[Case]:
    """The cases in use that its release is too old for. Vendors carry patches, so this is only a hint."""
    if not (major := re.match(r"\d+", llvm.version or "")):
        return []
    return [c for c in CASES if c.back_end in llvm.used_for and int(major[0]) < (c.passes_from or 0)]


def int128_defect(
    target: Target, llvm: Llvm, failed: Sequence[Case], proof: Proof, workarounds: Iterable[Remedy | None]
) -> Finding:
    back_ends = listed(dict.fromkeys(case.back_end for case in failed))
    causes = "; ".join(dict.fromkeys(case.cause for case in failed))
    in_use = any(case.back_end in llvm.used_for for case in failed)
    release = f"LLVM {llvm.version}" if llvm.version else "LLVM"
    return new_finding(
        "llvm.int128-defect",
        llvm.subject,
        "warning" if in_use else "info",
        proof,
        f"{release} ({llvm.name}) fails on 128-bit integers in {back_ends} code",
        target=target,
        cause=f"Defects of the code generator, not of the installation: {causes}.",
        files=[llvm.elf.path],
        evidence=[Evidence("note", llvm.user)] if in_use else [],
        remedies=[newer_release(failed), *workarounds],
    )
