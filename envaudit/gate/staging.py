"""The two roots of a check: the system as it is, and as installing the packages would leave it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..audit.targets.files import binaries_in
from ..errors import AuditError
from ..host import python
from ..host.packages import installed
from ..host.packages.dpkg import Dpkg
from ..host.packages.metadata import Manager, PackageInfo, Relation
from ..host.python import PythonEnvironment
from ..host.root import Root
from ..linker import Linker
from .formats import unpack_all, wheel_destination
from .overlay import Cached, Ldconfig, Overlay
from .store import Member, Store
from .versions import satisfies


@dataclass(frozen=True)
class Side:
    root: Overlay
    linker: Linker
    cached: Sequence[Cached]

    @functools.cached_property
    def public(self) -> frozenset[str]:
        """The libraries that any program can link to."""
        return frozenset(self.root.realpath(entry.path) for entry in self.cached)


@dataclass(frozen=True)
class Stage:
    before: Side
    """With a rebuilt linker cache too, so that a stale one is not held against the packages."""
    after: Side
    transaction: Transaction
    python: PythonEnvironment | None
    """Where the wheels went."""

    @functools.cached_property
    def binaries(self) -> dict[str, PackageInfo]:
        """The programs and libraries in the new packages."""
        root, added = self.after.root, self.transaction.added
        files = [
            path for path in added if root.readlink(path) is None and not path.startswith("/usr/lib/debug/")
        ]
        return {path: added[path] for path in binaries_in(root, files).files}


@contextlib.contextmanager
def staged(names: Sequence[str], base: Root, env: Mapping[str, str], limit: int) -> Iterator[Stage]:
    """Unpack the packages, at most `limit` bytes, and lay them over `base` while the context lasts."""
    with _scratch(env) as scratch:
        store = Store(scratch / "store", limit)
        packages, notes = unpack_all(names, store)
        environment = _place_wheels(packages, base, env)
        managers = {package.manager for package in packages}
        present = {m: installed(base, m, environment.sites if environment else ()) for m in managers}
        before, after = Overlay(base, scratch / "before"), Overlay(base, scratch / "after")
        transaction = _install(packages, present, base, after)
        transaction.notes[:0] = notes
        if "pip" in managers and environment is None:
            transaction.notes.append(
                "No Python here suits the wheels, so their modules were judged without one."
            )
        # Where rpm is not at home, its library folder is searched as it would be where it is.
        ldconfig = Ldconfig(scratch, ["/usr/lib64", "/lib64"] if present.get("rpm") == [] else [])
        try:
            old, new = ldconfig.run(before), ldconfig.run(after)
        except OSError as error:
            raise AuditError(f"cannot rebuild the linker cache: {error.strerror}") from error
        yield Stage(
            Side(before, Linker(before), old), Side(after, Linker(after), new), transaction, environment
        )


@contextlib.contextmanager
def _scratch(env: Mapping[str, str]) -> Iterator[Path]:
    # /tmp is often in memory, and a GPU library unpacks to gigabytes.
    parent = "/var/tmp" if "TMPDIR" not in env and os.access("/var/tmp", os.W_OK) else None
    try:
        folder = tempfile.TemporaryDirectory(prefix="envaudit-check-", dir=parent)
    except OSError as error:
        raise AuditError(f"cannot make a folder to unpack in: {error.strerror}") from error
    with folder as name:
        # Under sudo, canaries run as the user.
        os.chmod(name, 0o711)
        yield Path(os.path.realpath(name))


def _place_wheels(
    packages: dict[PackageInfo, list[Member]], root: Root, env: Mapping[str, str]
) -> PythonEnvironment | None:
    """Give the members of wheels their paths in the first environment that could install all of them."""
    if not (wheels := [package for package in packages if package.manager == "pip"]):
        return None
    wanted = [package.tags for package in wheels if package.tags]
    suitable = (
        e for e in _environments(root, env) if all(f"cp{e.version.replace('.', '')}" in t for t in wanted)
    )
    environment = next(suitable, None)
    if environment is None:
        prefix, site = "/opt/wheels", "/opt/wheels/site-packages"
    else:
        prefix = "/usr/local" if environment.prefix == "/usr" else environment.prefix
        own = (site for site in environment.sites if site.startswith(prefix + "/"))
        site = next(own, f"{prefix}/lib/python{environment.version}/site-packages")
    for package in wheels:
        packages[package] = [
            replace(m, path=wheel_destination(m.path, prefix, site)) for m in packages[package]
        ]
    return environment


def _environments(root: Root, env: Mapping[str, str]) -> Iterator[PythonEnvironment]:
    """The active one, the system's, and last the one that envaudit runs in."""
    active = [env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name) and root.live]
    yield from filter(None, (python.in_prefix(root, prefix, {}) for prefix in active))
    programs = ["/usr/bin/python3", *root.glob("/usr/bin/python3.*"), *root.glob("/usr/local/bin/python3.*")]
    programs += [os.path.realpath(sys.executable)] if root.live else []
    yield from filter(None, (python.of_interpreter(root, program, {}) for program in programs))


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


def _install(
    packages: Mapping[PackageInfo, Sequence[Member]],
    installed: Mapping[Manager, Sequence[PackageInfo]],
    base: Root,
    overlay: Overlay,
) -> Transaction:
    """Install the packages into the overlay as their managers would, but run no scriptlet."""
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
