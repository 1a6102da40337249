"""How something other than the user's shell starts a program: a systemd service, or a notebook kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, NamedTuple

from ..lazy import dataclass
from .limits import Limit
from .user import User


class Flaw(NamedTuple):
    """Something wrong in the files that describe a start. No text holds the value of a variable."""

    subject: str
    """The setting or variable, such as "EnvironmentFile"."""
    file: str
    problem: str
    advice: str
    unset: bool = False
    """The cure is to do without the variable."""


@dataclass(frozen=True, slots=True)
class Confinement:
    """What a service is kept from."""

    private_devices: bool = False
    closed_by: str = ""
    """The setting that closes all devices but the `allowed` ones. Empty if none does."""
    allowed: tuple[str, ...] = ()
    """What `DeviceAllow=` opens for reading and writing: paths, and groups such as `char-drm`."""
    hides_homes: bool = False
    bound: tuple[str, ...] = ()
    """The paths that are mounted into the service, in spite of the other settings."""
    caps: tuple[str, ...] = ()
    """Its settings of resource limits, as they are written."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Launch:
    kind: Literal["unit", "kernel"]
    name: str
    file: str
    """The unit file or `kernel.json`."""
    argv: tuple[str, ...] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    origins: Mapping[str, str]
    """The file that sets each variable. Those that are inherited or made up by systemd have none."""
    inherited: frozenset[str] = frozenset()
    """The variables that a kernel gets from its server, whether or not it sets them too."""
    shell: Mapping[str, str] | None = field(default=None, repr=False)
    """The variables of the user's shell. None in another root, where there is no shell to compare with."""
    final: Mapping[str, str] = field(default_factory=dict)
    """The variables that `Environment=` in a drop-in cannot set, each with the file that overrides it."""
    cwd: str = "/"
    user: User | None = None
    """None for whoever starts Jupyter."""
    drop_in: str = ""
    """The file for a remedy's settings, which systemd reads last."""
    user_manager: bool = False
    limits: tuple[Limit, ...] = ()
    confinement: Confinement = Confinement()
    obstacles: tuple[Flaw, ...] = ()
    """Each keeps it from starting."""
    ignored: tuple[Flaw, ...] = ()
    """Assignments that do not do what their author meant."""
    gaps: tuple[str, ...] = ()
    """What could not be read, so that the process may differ from this description."""

    @property
    def label(self) -> str:
        """Its name as a target."""
        return f"{self.kind} {self.name}"
