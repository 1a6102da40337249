"""A remedy, as changes that can be tried on a scenario before they are made on the machine."""

from __future__ import annotations

from typing import Literal

from ...lazy import dataclass
from .experiment import Experiment

ChangeKind = Literal[
    "set-variable",
    "unset-variable",
    "prepend-entry",
    "remove-entry",
    "load-first",
    "disable-manifest",
    "write-manifest",
    "move-aside",
    "raise-limit",
    "update-package",
    "install-package",
    "reinstall-package",
    "remove-package",
    "command",
    "advice",
]
Reach = Literal["program", "environment", "user", "machine"]
"""What a remedy holds for, from the narrowest to the widest."""
Objection = Literal["breaks", "drops-library", "only-driver", "cause", "other-programs"]
"""Why `envaudit fix` does not pick a remedy by itself. `phrases.OBJECTIONS` says each in words."""
LIBRARY_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


@dataclass(frozen=True, slots=True)
class Change:
    """One exact change.

    | kind                         | subject             | value                                        |
    |------------------------------|---------------------|----------------------------------------------|
    | set-variable, unset-variable | the variable        | its new value                                |
    | prepend-entry, remove-entry  | a list variable     | the entry                                    |
    | load-first                   | a library's path    | "global" for `RTLD_GLOBAL`, or empty         |
    | disable-manifest             | the manifest's path |                                              |
    | write-manifest               | the manifest's path | its new text                                 |
    | move-aside                   | an entry of a cache | the cache's name for people                  |
    | raise-limit                  | such as "ulimit -v" | the shell command that raises it             |
    | ...-package                  | name or requirement | the manager: rpm, dpkg, pacman, conda or pip |
    | command                      | a shell command     |                                              |
    | advice                       | a sentence          |                                              |
    """

    kind: ChangeKind
    subject: str
    value: str = ""
    while_older: str | None = None
    """For a library that is loaded early: the copy that it stands in for, until that is new enough."""
    command: str = ""
    """For a package of pip or conda: the command of the tool that made its environment, if that is known."""

    @property
    def automatic(self) -> bool:
        """Whether envaudit can make it, and take it back."""
        return self.is_variable or self.is_manifest or self.is_cache or self.kind == "load-first"

    @property
    def is_variable(self) -> bool:
        return self.kind in ("set-variable", "unset-variable", "prepend-entry", "remove-entry")

    @property
    def is_manifest(self) -> bool:
        return self.kind in ("disable-manifest", "write-manifest")

    @property
    def is_cache(self) -> bool:
        """Whether it takes an entry out of a compile cache. In a trial, no subject stands for all of them."""
        return self.kind == "move-aside"

    @property
    def adds_libraries(self) -> bool:
        """Whether it puts a library, or a folder of them, in front of those that a program finds."""
        return self.kind in ("prepend-entry", "set-variable") and self.subject in LIBRARY_VARIABLES


@dataclass(frozen=True, slots=True)
class Remedy:
    summary: str
    changes: tuple[Change, ...] = ()
    tested: bool = False
    """It cured the fault in a child process, and what worked within its reach still works."""
    automatic: bool = False
    """`envaudit fix --apply` may pick it by itself."""
    loses: str = ""
    """What the user gives up. Empty for nothing."""
    hides_gpu: bool = False
    """It cures the fault by hiding the only GPU, and so ranks last."""
    devices: tuple[str, ...] = ()
    """The devices that worked in its trial."""
    experiments: tuple[Experiment, ...] = ()
    reach: Reach | None = None
    """What was checked for side effects. None for a remedy that only a person can carry out.

    program: that program or the interpreter's modules, and their drivers.
    environment: also the environment's programs, those on the PATH, and the system's.
    user: also every other target of the scan.
    machine: the remaining vendors, in the remedy's own trial.
    """
    objection: Objection | None = None
    """Why it is not automatic, although `envaudit fix` carries it out for a user who names it.

    breaks: it breaks something that works.
    drops-library: it removes the only folder that supplies some other library.
    only-driver: it hides the only GPU, or disables the only vendor that may work.
    cause: it changes the whole machine, although nothing installed is known to be the cause.
    other-programs: it changes which libraries unrelated programs get.
    """
