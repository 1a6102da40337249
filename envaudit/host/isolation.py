"""Whether something outside this system decides which GPUs it gets: a container, WSL or a scheduler."""

from __future__ import annotations

from collections.abc import Mapping

from . import kernel
from .root import Root

_CONTAINER_MARKS = (
    *("/.dockerenv", "/run/.containerenv", "/.singularity.d"),
    *("/run/systemd/container", "/run/secrets/kubernetes.io"),
)
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "_CONDOR_SLOT", "SGE_TASK_ID")


def in_container(root: Root) -> bool:
    return any(map(root.exists, _CONTAINER_MARKS))


def on_wsl(root: Root) -> bool:
    return "microsoft" in (kernel.release(root) or "").lower() or root.exists("/dev/dxg")


def in_job(env: Mapping[str, str]) -> bool:
    return any(name in env for name in _JOB_VARIABLES)
