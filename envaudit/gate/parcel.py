"""The metadata of a package that is checked."""

from ..host.packages.metadata import Dependency, Digest, Manager, Relation
from ..host.packages.metadata import PackageInfo as Parcel

__all__ = ["Dependency", "Digest", "Manager", "Parcel", "Relation"]
