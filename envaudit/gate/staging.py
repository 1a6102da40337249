"""The two roots of a check: the system as it is, and as the packages would leave it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..audit.targets.files import binaries_in
from ..errors import AuditError
from ..host import python
from ..host.packages import installed
from ..host.packages.metadata import PackageInfo
from ..host.python import PythonEnvironment
from ..host.root import Root
from ..linker import Linker
from .formats import unpack_all, wheel
from .ldconfig import Cached, Ldconfig
from .overlay import Overlay
from .store import Member, Store
from .transaction import Transaction, install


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
    with _scratch(env) as scratch:
        store = Store(scratch / "store", limit)
        packages, notes = unpack_all(names, store)
        environment = _place_wheels(packages, base, env)
        managers = {package.manager for package in packages}
        present = {m: installed(base, m, environment.sites if environment else ()) for m in managers}
        before, after = Overlay(base, scratch / "before"), Overlay(base, scratch / "after")
        transaction = install(packages, present, base, after)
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
            replace(m, path=wheel.destination(m.path, prefix, site)) for m in packages[package]
        ]
    return environment


def _environments(root: Root, env: Mapping[str, str]) -> Iterator[PythonEnvironment]:
    """The active one, the system's, and last the one that envaudit runs in."""
    active = [env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name) and root.live]
    yield from filter(None, (python.in_prefix(root, prefix, {}) for prefix in active))
    programs = ["/usr/bin/python3", *root.glob("/usr/bin/python3.*"), *root.glob("/usr/local/bin/python3.*")]
    programs += [os.path.realpath(sys.executable)] if root.live else []
    yield from filter(None, (python.of_interpreter(root, program, {}) for program in programs))
