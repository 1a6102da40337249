"""What the files and the package records of a target say of how its packages go together."""

from __future__ import annotations

from dataclasses import field

from envaudit import Reader, Target
from envaudit.toolkit import dataclass

from .copies import Substitute, TwoCopies, substitutes_in, two_copies_in
from .records import Clash, Loss, clashes_in, installed_in, losses_in
from .requirements import OldNumpyBuilds, Unsuited, old_numpy_builds_in, unsuited_in


@dataclass(frozen=True, slots=True)
class Facts:
    substitutes: list[list[Substitute]]
    """Grouped by the entry of the variable that brings them."""
    two_copies: list[TwoCopies]
    native_packages: int = 0
    old_numpy_builds: list[OldNumpyBuilds] = field(default_factory=list)
    unsuited: list[Unsuited] = field(default_factory=list)
    clashes: list[Clash] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)


def gather(reader: Reader, target: Target) -> Facts:
    installed = installed_in(reader, target)
    old_builds = list(old_numpy_builds_in(reader, installed))
    explained = {user for each in old_builds if not each.by_bindings for user in each.users}
    clashes = clashes_in(reader, installed)
    # Of two flavours in one folder, only the one whose module has survived loads its libraries.
    mixed = {package for clash in clashes for package in clash.packages}
    return Facts(
        substitutes=substitutes_in(reader, target),
        two_copies=[
            each for each in two_copies_in(reader, installed) if each.plugin or each.bundler not in mixed
        ],
        native_packages=len(installed.native),
        old_numpy_builds=old_builds,
        unsuited=[pair for pair in unsuited_in(reader, installed) if pair.user not in explained],
        clashes=clashes,
        losses=losses_in(reader, installed),
    )
