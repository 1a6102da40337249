"""The rule `vendor-dropped`: what a loader passes over without a word."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from envaudit.audit.findings import finding, remedy
from envaudit.canary.proof import Proof
from envaudit.canary.spec import Canary
from envaudit.host import devices
from envaudit.report.records import Change, Evidence, Finding, Remedy, Severity
from envaudit.scenario import Scenario

from .bench import Bench, disabling, is_silent_loss
from .environment import variable_cure
from .moved import new_homes
from .vendors import Vendor


def dropped(bench: Bench, vendor: Vendor) -> Finding | None:
    stack, flaw = bench.stack, vendor.entry.flaw
    if not (vendor.lost or flaw or is_silent_loss(bench.alone(vendor))):
        return None
    repairs = list(_repairs(bench, vendor))
    if (proof := _proof(bench, vendor, [mended for _, mended in repairs])) is None:
        return None
    cures = [_tried(bench, untested, mended) for untested, mended in repairs]
    if not (flaw or any(cures)) and proof.verdict == "confirmed":
        cures.append(variable_cure(bench.lab, bench.canary([vendor])) or _preload(bench, vendor))
    if vendor.path and not any(cures):
        cures.append(reinstalling(bench, vendor.path))
    untested = replace(disabling(vendor), loses=vendor.label if vendor.path else "")
    fatal = bench.is_broken(vendor) and proof.verdict == "confirmed"
    variant, cause = _cause(bench, vendor)
    return finding(
        f"{stack.api.name}.vendor-dropped",
        vendor.name,
        "error" if fatal else _severity(bench, vendor, proof),
        proof,
        f"{stack.api.title} programs fail, because the loader cannot use the {bench.noun} {vendor.label}"
        if fatal
        else f"The {stack.api.title} loader drops the {bench.noun} {vendor.label} in silence",
        target=stack.target,
        cause=cause,
        variant=variant,
        files=[*vendor.files, vendor.failure.path if vendor.failure else None],
        evidence=_evidence(bench, vendor),
        remedies=[*cures, bench.tried_without(vendor, untested)],
    )


def _proof(bench: Bench, vendor: Vendor, mended: list[Vendor]) -> Proof | None:
    """None if the loader turns out to take the vendor after all."""
    lab, flaw = bench.lab, vendor.entry.flaw
    expected = Proof("predicted" if vendor.lost else "suspected")
    if vendor not in bench.survey.alone:
        return expected
    working = (canary for canary in (_as_control(bench, each) for each in mended) if lab.run(canary).passed)
    control = next(working, bench.canary(()))
    wanted = () if vendor.entry.layer else lab.run(control).devices
    trial = replace(bench.canary([vendor]), expects=wanted)
    if not lab.run(trial).passed:
        return lab.prove(trial, control, otherwise=expected.verdict)
    if (lab.run(trial).devices and not vendor.entry.layer) or not flaw:
        return None
    return replace(expected, caveat="it offers no device here, so no trial can show the loss")


def _as_control(bench: Bench, mended: Vendor) -> Canary:
    return replace(bench.canary([mended]), label=f"{mended.label} with a mended manifest")


def _repairs(bench: Bench, vendor: Vendor) -> Iterator[tuple[Remedy, Vendor]]:
    """Manifests that would do better, each with the vendor that it gives."""
    stack, entry = bench.stack, vendor.entry
    if not entry.manifest or not entry.library:
        return
    name, meant = os.path.basename(entry.manifest), entry.flaw.repaired if entry.flaw else entry.content
    options = []
    if meant and entry.flaw and vendor.path:
        options.append((f"Repair {name}", entry.library, meant))
    if meant and not vendor.path and not entry.layer:
        copies = new_homes(stack, entry.library)
        options += [(f"Point {name} at {copy}", copy, stack.api.renamed(meant, copy)) for copy in copies]
    for summary, library, text in options:
        mended = stack.resolver.vendor(replace(entry, library=library, content=text, flaw=None))
        if mended and not mended.lost:
            change = Change("write-manifest", entry.manifest, text)
            yield remedy(summary, change), replace(mended, name=vendor.name, label=vendor.label)


def _tried(bench: Bench, untested: Remedy, mended: Vendor) -> Remedy | None:
    if not bench.stack.loader:
        return untested
    others = [other for other in bench.peaceful() if other.entry.manifest != mended.entry.manifest]
    return bench.lab.try_remedy(untested, bench.canary([mended, *others]))


def _preload(bench: Bench, vendor: Vendor) -> Remedy | None:
    """The system's copy of a library, where the target's own is too old for the vendor."""
    linker, stale = bench.stack.audit.linker, vendor.failure.path if vendor.failure else None
    elf = linker.readable(stale) if stale else None
    good = linker.locate(elf.soname, Scenario(linker.root)) if elf and elf.soname else None
    if not (elf and good) or good == stale:
        return None
    # The SONAME's link outlives the next update.
    link = os.path.join(os.path.dirname(good), elf.soname or "")
    change = Change("prepend-entry", "LD_PRELOAD", link if linker.root.exists(link) else good)
    return _tried(bench, remedy(f"Preload {change.value} (LD_PRELOAD)", change), vendor)


def reinstalling(bench: Bench, path: str) -> Remedy | None:
    package = bench.stack.audit.owners.of([path])[path]
    if package is None:
        return None
    change = Change("reinstall-package", package.name, package.manager)
    return remedy(f"Reinstall {package.name}, with what it depends on", change)


def _severity(bench: Bench, vendor: Vendor, proof: Proof) -> Severity:
    stack, flaw = bench.stack, vendor.entry.flaw
    root = stack.audit.root
    if flaw:
        return "warning" if flaw.certain or proof.verdict == "confirmed" else "info"
    if not stack.loader and (root.live or vendor.path):
        return "info"
    waiting_for_a_gpu = (
        vendor.injected
        and root.live
        and not (vendor.path or vendor.gpu or "/" in (vendor.entry.library or ""))
        and (vendor.entry.manifest or "").startswith(("/etc/", "/usr/share/"))
        and all(gpu.vendor != "nvidia" for gpu in devices.gpus(root))
    )
    return "info" if waiting_for_a_gpu else "warning"


def _cause(bench: Bench, vendor: Vendor) -> tuple[str, str]:
    """The finding's variant, and its cause in words."""
    entry, failure = vendor.entry, vendor.failure
    origin = os.path.basename(entry.origin)
    if entry.flaw:
        return "bad-manifest", f"{origin} {entry.flaw.text}."
    if failure and failure.kind == "missing-library" and not vendor.path:
        lack = "does not exist" if "/" in failure.name else "is not on the library search path"
        return "missing-library", f"{origin} names {entry.library}, which {lack}."
    if failure:
        return "unloadable", f"{origin} names {entry.library}, which cannot be loaded: {failure.message}"
    if not vendor.has_entry_point:
        symbol = bench.stack.api.entry_point
        return "no-entry-point", f"{origin} names {entry.library}, which has no entry point {symbol}."
    return "rejected", f"{origin} names {entry.library}, but {bench.alone(vendor).detail}."


def _evidence(bench: Bench, vendor: Vendor) -> Iterator[Evidence]:
    entry, failure = vendor.entry, vendor.failure
    inner = failure if failure and failure.requester and failure.requester.path in vendor.loads else None
    text = (
        f"{entry.origin} holds {entry.content[:200]!r}"
        if entry.flaw
        else f"{entry.origin} names {entry.library}"
    )
    yield Evidence("manifest", text, entry.origin, vendor.path, entry.library, bad=not inner)
    if inner and inner.requester:
        yield Evidence("load", inner.message, inner.requester.path, inner.path, inner.name, bad=True)
