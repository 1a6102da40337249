"""A remedy, as changes that can be tried on a scenario before they are made on the machine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .experiment import Experiment

ChangeKind = Literal[
    "set-variable",
    "unset-variable",
    "prepend-entry",
    "remove-entry",
    "disable-manifest",
    "write-manifest",
    "raise-limit",
    "update-package",
    "install-package",
    "reinstall-package",
    "remove-package",
    "command",
    "advice",
]
_AUTOMATIC = frozenset(
    {"set-variable", "unset-variable", "prepend-entry", "remove-entry", "disable-manifest", "write-manifest"}
)


@dataclass(frozen=True, slots=True)
class Change:
    """One exact change.

    | kind                         | subject             | value                                        |
    |------------------------------|---------------------|----------------------------------------------|
    | set-variable, unset-variable | the variable        | its new value                                |
    | prepend-entry, remove-entry  | a list variable     | the entry                                    |
    | disable-manifest             | the manifest's path |                                              |
    | write-manifest               | the manifest's path | its new text                                 |
    | raise-limit                  | such as "ulimit -v" | the shell command that raises it             |
    | ...-package                  | name or requirement | the manager: rpm, dpkg, pacman, conda or pip |
    | command                      | a shell command     |                                              |
    | advice                       | a sentence          |                                              |
    """

    kind: ChangeKind
    subject: str
    value: str = ""
    while_older: str | None = None
    """For a preloaded library: the copy that it stands in for. The change lapses once that is new enough."""

    @property
    def automatic(self) -> bool:
        return self.kind in _AUTOMATIC


@dataclass(frozen=True, slots=True)
class Remedy:
    summary: str
    changes: tuple[Change, ...] = ()
    tested: bool = False
    """It was tried in a child process and cured the fault. One that failed its trial is never offered."""
    automatic: bool = False
    """`envaudit fix --apply` can carry it out."""
    loses: str = ""
    """What the user gives up. Empty for nothing."""
    hides_gpu: bool = False
    """It cures the fault by hiding the only GPU, and so ranks last."""
    devices: tuple[str, ...] = ()
    """The devices that worked in its trial."""
    experiments: tuple[Experiment, ...] = ()
