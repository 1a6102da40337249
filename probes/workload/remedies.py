"""What to do about a workload that fails. None of these has been tried."""

from __future__ import annotations

import re
from collections.abc import Iterator

from envaudit import Change, Package, Remedy, Target, new_remedy
from envaudit.toolkit import advice, distributions_of, in_range, installer_in, normalize_name, offer


def for_lacking_name(target: Target, user: Package, supplier: Package | None) -> Iterator[Remedy]:
    """A `supplier` of None is Python itself. No file tells which release was the last to have the name."""
    named = _named_release(target, user, supplier) if supplier else None
    yield from filter(None, (named, _update(target, user)))
    if not supplier:
        yield advice("Use an older Python for this environment")
    elif not named and (series := re.match(r"\d+(\.\d+)?", supplier.version)):
        purpose = f"Hold {supplier.name} back: below {series[0]}, and further if that is not enough"
        yield _install(target, supplier, f"<{series[0]}", purpose)


def without_user_site() -> Remedy:
    change = Change("set-variable", "PYTHONNOUSERSITE", "1")
    return new_remedy("Set PYTHONNOUSERSITE=1", change, loses="the other packages from `pip install --user`")


def for_refused_release(target: Target, user: Package, supplier: Package) -> Iterator[Remedy]:
    quoted = advice(f"Install the release of {supplier.name} that the message asks for")
    yield _named_release(target, user, supplier) or quoted
    yield _update(target, user)


def _named_release(target: Target, user: Package, supplier: Package) -> Remedy | None:
    purpose = f"Install the {supplier.name} that {user.name} names"
    versions = _unmet(target, user, supplier)
    return _install(target, supplier, versions, purpose) if versions else None


def _update(target: Target, package: Package) -> Remedy:
    return _install(target, package, f">{package.version.partition('+')[0]}", f"Update {package.name}")


def _install(target: Target, package: Package, versions: str, purpose: str) -> Remedy:
    installer = installer_in(target, package)
    line = installer.command("install", package.name + versions) if installer else ""
    return offer(purpose, line) or advice(purpose)


def _unmet(target: Target, user: Package, supplier: Package) -> str:
    """The range of the supplier that the user's metadata names, if the installed one is outside it."""
    distribution = distributions_of(target).get(normalize_name(user.name))
    needs = (need.choices[0] for need in distribution.requirements() if not need.weak) if distribution else ()
    versions = next((need.version for need in needs if need.name == normalize_name(supplier.name)), "")
    return "" if in_range(supplier.version, versions) else versions
