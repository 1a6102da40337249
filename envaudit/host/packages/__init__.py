"""The package databases: rpm, dpkg, pacman, conda and pip. Only this package reads them."""

from __future__ import annotations

from collections.abc import Sequence

from ..root import Root
from .conda import Conda
from .dpkg import Dpkg
from .metadata import Manager, PackageInfo
from .owners import Owners
from .pacman import Pacman
from .pip import Pip
from .rpm import Rpm

__all__ = ["Owners", "installed"]


def installed(root: Root, manager: Manager, folders: Sequence[str] = ()) -> list[PackageInfo]:
    """The packages that a manager has installed. Raises `AuditError` if rpm's database is damaged.

    `folders` are the prefixes for conda, and those such as `site-packages` for pip.
    """
    databases: dict[Manager, Sequence[Rpm | Dpkg | Pacman | Conda | Pip]] = {
        "rpm": [Rpm(root)],
        "dpkg": [Dpkg(root)],
        "pacman": [Pacman(root)],
        "conda": [Conda(root, prefix) for prefix in folders],
        "pip": [Pip(root, site) for site in folders],
    }
    return [package for database in databases.get(manager, ()) for package in database.installed()]
