"""Installing packages into an overlay, as their managers would, but with no scriptlet."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..errors import AuditError
from ..host.packages.dpkg import Dpkg
from ..host.packages.metadata import Manager, PackageInfo, Relation
from ..host.root import Root
from .overlay import Overlay
from .store import Member
from .versions import satisfies


@dataclass
class Transaction:
    installed: Mapping[Manager, Sequence[PackageInfo]]
    replaces: dict[PackageInfo, list[PackageInfo]] = field(default_factory=dict)
    """Each new package, with those that it upgrades or obsoletes."""
    added: dict[str, PackageInfo] = field(default_factory=dict)
    """Files and links, by real path."""
    removed: dict[str, PackageInfo] = field(default_factory=dict)
    """The files and links of replaced packages, each with the new package that takes it away or renews it."""
    notes: list[str] = field(default_factory=list)
    left_out: dict[PackageInfo, PackageInfo] = field(default_factory=dict)
    """Each package that is left out, with the new one beside which it cannot be installed."""
    shipped_by: dict[str, list[tuple[PackageInfo, Member]]] = field(default_factory=dict)
    """For each real path in `added`, every new package that ships it. The last one's copy is in place."""

    def afterwards(self, manager: Manager) -> list[PackageInfo]:
        gone = {old for olds in self.replaces.values() for old in olds}
        staying = [package for package in self.installed[manager] if package not in gone]
        return [*staying, *(package for package in self.replaces if package.manager == manager)]


def install(
    packages: Mapping[PackageInfo, Sequence[Member]],
    installed: Mapping[Manager, Sequence[PackageInfo]],
    base: Root,
    overlay: Overlay,
) -> Transaction:
    done = Transaction(installed)
    for package in packages:
        if twin := next((p for p in packages if p is not package and _same_package(p, package)), None):
            raise AuditError(f"{package} and {twin} cannot be installed together; give one of them")
        if successor := next((p for p in packages if p is not package and _obsoletes(p, package)), None):
            if _obsoletes(package, successor):
                raise AuditError(f"{package} and {successor} replace each other; check them one at a time")
            done.notes.append(f"{package} is left out, since {successor} obsoletes it.")
            continue
        olds = installed[package.manager]
        done.replaces[package] = [
            old for old in olds if _same_package(package, old) or _obsoletes(package, old)
        ]
    _leave_out_conflicting(done)
    dpkg = Dpkg(base)
    kept = {path for new, olds in done.replaces.items() for old in olds for path in _kept(base, old, new)}
    _take_away(done, overlay, dpkg, kept)
    for package in done.replaces:
        # Links first: other members may lie behind them.
        for member in sorted(packages[package], key=lambda member: member.link is None):
            if member.path in kept:
                done.notes.append(
                    f"{member.path} was edited here, so the copy in {package} would not replace it."
                )
            else:
                _place(done, overlay, package, member, destination(dpkg, member.path, package))
    return done


def _same_package(new: PackageInfo, old: PackageInfo) -> bool:
    architectures = {new.architecture, old.architecture} - {""}
    return (
        (new.name, new.manager) == (old.name, old.manager)
        and new.manager != "tree"
        and len(architectures) < 2
    )


def _obsoletes(new: PackageInfo, old: PackageInfo) -> bool:
    """Whether installing `new` removes `old`. Only dpkg also goes by what a package provides."""
    return refers_to(new, new.obsoletes, old, provided=new.manager == "dpkg")


def rule_each_other_out(first: PackageInfo, second: PackageInfo) -> bool:
    return any(refers_to(a, a.breaks, b, provided=True) for a, b in ((first, second), (second, first)))


def refers_to(
    package: PackageInfo, relations: Sequence[Relation], other: PackageInfo, *, provided: bool = False
) -> bool:
    """Whether a relation matches the other package's name, or with `provided` a name that it provides."""
    if package.manager != other.manager or package.name == other.name:
        return False
    names = [Relation(other.name, "=", other.version), *(other.provides if provided else ())]
    return any(
        name.name == wanted.name and satisfies(name.version, wanted, package.manager)
        for wanted in relations
        for name in names
    )


def _leave_out_conflicting(done: Transaction) -> None:
    """Of variants such as foo and foo-minimal, the installed one is updated, or else the first by name."""
    chosen: list[PackageInfo] = []
    for package in sorted(
        done.replaces, key=lambda p: not any(_same_package(p, o) for o in done.replaces[p])
    ):
        if conflicting := next((other for other in chosen if rule_each_other_out(package, other)), None):
            done.left_out[package] = conflicting
            del done.replaces[package]
        else:
            chosen.append(package)


def _kept(base: Root, old: PackageInfo, new: PackageInfo) -> Iterator[str]:
    """The old settings that outlive the upgrade, and so can name a library that is gone."""
    for path, digest in old.settings.items():
        if path not in new.settings:
            # dpkg leaves a conffile behind unless the package asks for its removal.
            if new.manager == "dpkg" and path not in new.scripts:
                yield path
        elif digest and len(digest.value) >= 32:
            with contextlib.suppress(OSError, ValueError):
                now = hashlib.new(digest.algorithm, base.read_bytes(path), usedforsecurity=False)
                if now.hexdigest() != digest.value:
                    yield path


def _take_away(done: Transaction, overlay: Overlay, dpkg: Dpkg, kept: set[str]) -> None:
    # What a new package owns without shipping it, such as a link that a scriptlet makes, stays.
    still_owned = {path for package in done.replaces for path in package.listed()}
    for package, olds in done.replaces.items():
        for old in olds:
            for path in set(old.listed()) - kept - still_owned:
                with contextlib.suppress(OSError, ValueError):
                    real = overlay.entry(destination(dpkg, path, old))
                    # dpkg lists /lib as a folder in each package that uses it, though it is a link.
                    if not overlay.is_dir(real):
                        done.removed[real] = package
    for real in done.removed:
        overlay.remove(real)


def _place(done: Transaction, overlay: Overlay, package: PackageInfo, member: Member, path: str) -> None:
    try:
        real = overlay.add(path, content=member.content, link=member.link)
    except OSError as error:
        raise AuditError(f"{package} cannot be installed: {path}: {error.strerror}") from error
    if real:
        done.added[real] = package
        done.shipped_by.setdefault(real, []).append((package, member))


def destination(dpkg: Dpkg, path: str, package: PackageInfo) -> str:
    """Where the package's file goes, which a diversion may change."""
    return dpkg.destination(path, package.name) if package.manager == "dpkg" else path
