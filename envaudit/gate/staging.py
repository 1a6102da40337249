"""The two roots of a check: the system as it is, and as installing the packages would leave it.

- The files of the installed version go. So do those of a package named in `Obsoletes`, in both `Conflicts`
  and `Replaces`, or in `--remove`. `Breaks` with `Replaces` removes a package that the new one also
  `Provides`, or that it breaks in every version. Of a boolean RPM dependency only the names count.
- An older build (`--against`) is laid over the system first, and must have the format of the new one.
- An edited `%config(noreplace)` file or conffile stays, and dpkg's diversions apply.
- An installed package that pins the old version, or that the new one `Breaks`, is listed as not checked.
- A conda package goes into the active conda environment, or else `/opt/conda`, with its placeholder
  replaced. Build strings, `constrains` and link scripts are ignored.
- A wheel goes into the active environment, or else the first Python that suits its tags.
- A build root declares nothing, and replaces only the files at its own paths. Source packages are left out.
"""

from __future__ import annotations

import contextlib
import difflib
import functools
import glob
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..audit.targets.files import binaries_in
from ..elf import ElfFile
from ..errors import AuditError
from ..host.packages import installed
from ..host.packages.dpkg import Dpkg
from ..host.packages.metadata import Manager, PackageInfo, Relation
from ..host.python import PythonEnvironment
from ..host.root import Root
from ..linker import Linker
from ..report.records import PackageChange
from ..unpacking import Member, Store, scratch_folder
from .alternatives import choose_again
from .environments import place_conda_packages, place_wheels
from .formats import unpack_all
from .overlay import Cached, Ldconfig, Overlay
from .pending import Pending
from .versions import satisfies

_REMOVING: tuple[Manager, ...] = ("rpm", "dpkg")
# Most of an upgrade's files lie here, and neither the dynamic linker nor a driver's loader reads any.
_NEVER_LOADED = (
    *(f"/usr/share/{name}/" for name in ("doc", "fonts", "help", "icons", "locale", "man", "zoneinfo")),
    *(f"{lib}/{name}/" for lib in ("/lib", "/usr/lib") for name in (".build-id", "firmware", "modules")),
    "/usr/include/",
    "/usr/src/",
)


@dataclass(frozen=True)
class Side:
    root: Overlay
    linker: Linker
    cached: Sequence[Cached]
    prefix: str | None = None
    """Where the conda packages go."""

    @functools.cached_property
    def public(self) -> frozenset[str]:
        """The libraries that any program can link to, or any in the conda prefix."""
        paths = [entry.path for entry in self.cached]
        paths += self.root.glob(f"{glob.escape(self.prefix)}/lib/lib*.so*") if self.prefix else []
        return frozenset(map(self.root.realpath, paths))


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

    def predecessor(self, new: ElfFile) -> ElfFile | None:
        """The file that a new one takes the place of: by its path, or by its SONAME in its folder."""
        paths = [new.path, f"{os.path.dirname(new.path)}/{new.soname}"]
        return next(filter(None, map(self.before.linker.readable, paths)), None)

    @functools.cached_property
    def updated_programs(self) -> list[ElfFile]:
        """The installed programs that a new one replaces under the same path."""
        old = filter(None, map(self.before.linker.readable, self.binaries))
        return [elf for elf in old if elf.kind == "program"]


@contextlib.contextmanager
def staged(
    names: Sequence[str],
    base: Root,
    env: Mapping[str, str],
    limit: int,
    removals: Sequence[str] = (),
    pending: Pending | None = None,
    against: Sequence[str] = (),
) -> Iterator[Stage]:
    """Unpack the packages, at most `limit` bytes, and lay them over `base` while the context lasts.

    `removals` names installed packages that go as well. A `pending` transaction takes the place of `names`.
    The packages in `against` are installed first, on both sides.
    """
    present: dict[Manager, Sequence[PackageInfo]] = {pending.manager: pending.installed} if pending else {}
    if removals:
        present |= {manager: installed(base, manager) for manager in _REMOVING if manager not in present}
    unwanted = [package for name in removals for package in _installed_as(name, present)]
    with scratch_folder(env) as scratch:
        store = Store(scratch / "store", limit, _NEVER_LOADED if pending else ())
        packages, notes = unpack_all(pending.files if pending else names, store)
        older, _ = unpack_all(against, store)
        managers = _managers(packages, older)
        environment, prefix = place_wheels(packages, base, env), place_conda_packages(packages, base, env)
        folders = {"pip": environment.sites if environment else (), "conda": [prefix or ""]}
        present |= {each: installed(base, each, folders.get(each, ())) for each in managers - present.keys()}
        before, after = Overlay(base, scratch / "before"), Overlay(base, scratch / "after")
        if older:
            if place_wheels(older, base, env) != environment:
                raise AuditError("--against: the two builds are for different versions of Python")
            place_conda_packages(older, base, env)
            present = _install_first(older, present, (before, after), store)
        transaction = _as_resolved(packages, pending, present) if pending else _resolve(packages, present)
        _drop(transaction, unwanted)
        _install(transaction, packages, after, store)
        transaction.notes[:0] = notes
        if "pip" in managers and environment is None:
            transaction.notes.append(
                "No Python here suits the wheels, so their modules were judged without one."
            )
        # Where rpm is not at home, its library folder is searched as it would be where it is.
        is_foreign = "rpm" in managers and not present["rpm"]
        ldconfig = Ldconfig(scratch, ["/usr/lib64", "/lib64"] if is_foreign else [])
        try:
            old, new = ldconfig.run(before), ldconfig.run(after)
        except OSError as error:
            raise AuditError(f"cannot rebuild the linker cache: {error.strerror}") from error
        sides = Side(before, Linker(before), old, prefix), Side(after, Linker(after), new, prefix)
        yield Stage(*sides, transaction, environment)


def _managers(new: Iterable[PackageInfo], old: Iterable[PackageInfo]) -> set[Manager]:
    """Those of the new packages. Raises `AuditError` if the older build has a format that they lack."""
    managers = {package.manager for package in new}
    if other := next((package for package in old if package.manager not in managers), None):
        raise AuditError(f"--against: {other} is not in the format of the new packages, so none replaces it")
    return managers


def _install_first(
    older: Mapping[PackageInfo, Sequence[Member]],
    present: Mapping[Manager, Sequence[PackageInfo]],
    overlays: Sequence[Overlay],
    store: Store,
) -> dict[Manager, Sequence[PackageInfo]]:
    """Install the older build in each overlay, and give the packages that are then installed."""
    packages = {
        replace(package, listed=[member.path for member in members].copy): members
        for package, members in older.items()
    }
    for overlay in overlays:
        done = _resolve(packages, present)
        _install(done, packages, overlay, store)
    return {manager: done.afterwards(manager) for manager in present}


@dataclass
class Transaction:
    installed: Mapping[Manager, Sequence[PackageInfo]]
    replaces: dict[PackageInfo, list[PackageInfo]] = field(default_factory=dict)
    """Each new package, with those that it upgrades or obsoletes."""
    added: dict[str, PackageInfo] = field(default_factory=dict)
    """Files and links, by real path."""
    dropped: list[PackageInfo] = field(default_factory=list)
    """The installed packages that go with nothing in their place."""
    removed: dict[str, PackageInfo] = field(default_factory=dict)
    """The files and links that go, each with the new package that replaces its own, or else with its own."""
    notes: list[str] = field(default_factory=list)
    left_out: dict[PackageInfo, PackageInfo] = field(default_factory=dict)
    """Each package that is left out, with the new one beside which it cannot be installed."""
    shipped_by: dict[str, list[tuple[PackageInfo, Member]]] = field(default_factory=dict)
    """For each real path in `added`, every new package that ships it. The last one's copy is in place."""

    @property
    def changes(self) -> tuple[PackageChange, ...]:
        """Each package that comes, goes or changes its version."""
        going = [*self.dropped, *(old for olds in self.replaces.values() for old in olds)]
        old, new = ({p.name: p.version for p in side} for side in (going, self.replaces))
        managers = {package.name: package.manager for package in (*going, *self.replaces)}
        return tuple(PackageChange(n, managers[n], old.get(n), new.get(n)) for n in sorted(managers))

    def afterwards(self, manager: Manager) -> list[PackageInfo]:
        gone = {*self.dropped, *(old for olds in self.replaces.values() for old in olds)}
        staying = [package for package in self.installed[manager] if package not in gone]
        return [*staying, *(package for package in self.replaces if package.manager == manager)]


def _installed_as(name: str, present: Mapping[Manager, Sequence[PackageInfo]]) -> list[PackageInfo]:
    """The installed packages of this name, which may end in an architecture as dpkg or rpm writes it."""
    every = [package for packages in present.values() for package in packages]
    found = [p for p in every if name in (p.name, f"{p.name}:{p.architecture}", f"{p.name}.{p.architecture}")]
    if not found:
        similar = difflib.get_close_matches(name, {package.name for package in every}, n=1, cutoff=0.7)
        hint = f"; did you mean {similar[0]}?" if similar else ""
        raise AuditError(f"--remove {name}: neither rpm nor dpkg has such a package installed{hint}")
    return found


def _as_resolved(
    packages: Iterable[PackageInfo], pending: Pending, installed: Mapping[Manager, Sequence[PackageInfo]]
) -> Transaction:
    """The transaction in which exactly those packages go that the package manager has chosen."""
    done, by_name = Transaction(installed), dict[str, list[PackageInfo]]()
    for old in pending.leaving:
        by_name.setdefault(old.name, []).append(old)
    for package in packages:
        done.replaces[package] = [old for old in by_name.get(package.name, ()) if _same_package(package, old)]
    _drop(done, pending.leaving)
    return done


def _drop(done: Transaction, packages: Iterable[PackageInfo]) -> None:
    """Take these installed packages away, unless the transaction does so already."""
    gone = {*done.dropped, *(old for olds in done.replaces.values() for old in olds)}
    done.dropped += [package for package in dict.fromkeys(packages) if package not in gone]


def _resolve(
    packages: Collection[PackageInfo], installed: Mapping[Manager, Sequence[PackageInfo]]
) -> Transaction:
    """The transaction that installs these packages, with what each upgrades or obsoletes."""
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
        # A build root counts as installed only as the older build, whatever the two folders are called.
        done.replaces[package] = [
            old
            for old in olds
            if _same_package(package, old) or _obsoletes(package, old) or old.manager == "tree"
        ]
    _leave_out_conflicting(done)
    return done


def _install(
    done: Transaction,
    packages: Mapping[PackageInfo, Sequence[Member]],
    overlay: Overlay,
    store: Store,
) -> None:
    """Carry the transaction out in the overlay as the package managers would, but run no scriptlet."""
    dpkg = Dpkg(overlay)
    kept = {path for new, olds in done.replaces.items() for old in olds for path in _kept(overlay, old, new)}
    # Only a purge takes a removed package's conffiles away.
    kept.update(path for old in done.dropped if old.manager == "dpkg" for path in old.settings)
    _take_away(done, overlay, dpkg, kept, store)
    for package in done.replaces:
        # Links first: other members may lie behind them.
        for member in sorted(packages[package], key=lambda member: member.link is None):
            if member.path in kept:
                done.notes.append(
                    f"{member.path} was edited here, so the copy in {package} would not replace it."
                )
            elif store.reads(member.path) and (member.content or member.link):
                _place(done, overlay, package, member, destination(dpkg, member.path, package))
    choose_again(overlay)
    overlay.packages.update((path, owner) for path, new in done.added.items() if (owner := new.as_owner))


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


def _take_away(done: Transaction, overlay: Overlay, dpkg: Dpkg, kept: set[str], store: Store) -> None:
    # What a new package owns without shipping it, such as a link that a scriptlet makes, stays.
    still_owned = {path for package in done.replaces for path in package.listed()}
    for package, olds in (*done.replaces.items(), *((old, [old]) for old in done.dropped)):
        for old in olds:
            for path in filter(store.reads, set(old.listed()) - kept - still_owned):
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
