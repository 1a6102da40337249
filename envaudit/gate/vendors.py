"""The OpenCL, Vulkan and EGL vendors that a package registers, before and after."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..audit.findings import finding
from ..audit.names import family
from ..data import read_table
from ..host.packages.metadata import PackageInfo
from ..linker import later
from ..linker.later import named_libraries
from ..report.records import Evidence, Finding, NotChecked
from ..report.words import listed
from ..scenario import Scenario
from .dependencies import Dependencies
from .staging import Side, Stage


class _Vendor(NamedTuple):
    manifest: str
    library: str
    machine: str | None
    """None if the library is not there."""

    def replaces(self, old: _Vendor) -> bool:
        """Whether this is the old vendor: it keeps its manifest's name or its library's family."""
        names = os.path.basename(self.manifest), os.path.basename(old.manifest)
        alike = names[0] == names[1] or family(self.library) == family(old.library)
        return alike and self.machine in (None, old.machine)


def dropped_vendors(stage: Stage, dependencies: Dependencies) -> Iterator[Finding | NotChecked]:
    """A result for each package that takes manifests away. The probes judge only those that stay."""
    removed = stage.transaction.removed
    lost: dict[PackageInfo, dict[_Vendor, str]] = {}
    for row in read_table(later.__file__, "later.toml")["manifests"]:
        old = [each for each in _vendors(stage.before, row) if each.machine and each.manifest in removed]
        new = list(_vendors(stage.after, row)) if old else []
        for vendor in old:
            if not stage.after.root.exists(vendor.manifest) and not any(n.replaces(vendor) for n in new):
                lost.setdefault(removed[vendor.manifest], {})[vendor] = row["purpose"]
    for package, vendors in lost.items():
        names = listed(dict.fromkeys(os.path.basename(vendor.manifest) for vendor in vendors), 4)
        if possible := dependencies.may_supply_files(package, [vendor.manifest for vendor in vendors]):
            sources = listed(possible.sources, 4)
            reason = f"it no longer has {names}, which may come from {sources} ({possible.why})"
            yield NotChecked("package", reason, str(package))
            continue
        drivers = listed(dict.fromkeys(os.path.basename(vendor.library) for vendor in vendors), 3)
        yield finding(
            "package.dropped-vendor",
            package.name,
            "warning",
            "predicted",
            f"{package} would no longer register {drivers}",
            cause=f"The installed version has {names}. Without a manifest, no loader finds the driver.",
            files=(vendor.manifest for vendor in vendors),
            evidence=(
                Evidence("note", f"{v.manifest} names {v.library} {role}") for v, role in vendors.items()
            ),
        )


def as_shipped(stage: Stage, found: Finding) -> Finding:
    """Raises the package's own dead driver to a warning, since other machines do have a loader."""
    is_own = any(culprit.path in stage.transaction.added for culprit in found.culprits)
    is_dead = found.id.endswith(".vendor-dropped") and found.verdict == "predicted"
    return replace(found, severity="warning") if is_own and is_dead and found.severity == "info" else found


def _vendors(side: Side, row: Mapping[str, Any]) -> Iterator[_Vendor]:
    start = Scenario(side.root)
    for library, manifest in sorted(named_libraries(row, "/", start), key=str):
        path = library if "/" in library else side.linker.locate(library, start)
        elf = side.linker.readable(path) if path else None
        if manifest:
            yield _Vendor(side.root.entry(manifest), library, elf.machine if elf else None)
