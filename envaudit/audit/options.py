"""What the user asked a scan to do."""

from __future__ import annotations

import math

from ..errors import AuditError
from ..lazy import dataclass

DEFAULT_TIMEOUT = 30.0
DEFAULT_BUDGET, LONG_BUDGET = 120.0, 600.0
LARGEST_IMAGE = 64.0
"""In GiB."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The options of `envaudit scan`, under the same names."""

    targets: tuple[str, ...] = ()
    all: bool = False
    pid: int | None = None
    unit: str | None = None
    jupyter: str | None = None
    root: str = "/"
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    static: bool = False
    no_gpu: bool = False
    thorough: bool = False
    execute: bool = False
    timeout: float = DEFAULT_TIMEOUT
    budget: float | None = None
    """None for the default, which depends on the work."""
    host: str | None = None
    max_size: float = LARGEST_IMAGE

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise AuditError(f"--timeout must be a number of seconds above 0, not {self.timeout:g}")
        if self.budget is not None and not self.budget > 0:
            raise AuditError(f"--budget must be a number of seconds above 0, not {self.budget:g}")
        if not 0 < self.max_size < math.inf:
            raise AuditError(f"--max-size must be a number of GiB above 0, not {self.max_size:g}")
        if "" in (self.unit, self.jupyter):
            raise AuditError("the name of the service or kernel is empty")
        if self.pid is not None and (self.unit or self.jupyter):
            raise AuditError("--pid cannot be combined with --unit or --jupyter")
        if self.host is not None and self.root == "/":
            raise AuditError("--host says where an image is to run, so it needs --root IMAGE")

    @property
    def max_bytes(self) -> int:
        """The most that an image, or the packages of a `check`, may unpack to."""
        return int(self.max_size * (1 << 30))
