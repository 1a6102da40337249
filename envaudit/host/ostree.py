"""Image-based systems such as Silverblue and bootc, which keep each version of the system as a deployment."""

from __future__ import annotations

import os

from ..lazy import dataclass
from .root import Root

_BOOTED = "/run/ostree-booted"
_DEPLOYMENTS = "/ostree/deploy/*/deploy/*"
_OWN_FOLDERS = ("usr", "etc")


@dataclass(frozen=True, slots=True)
class Deployment:
    path: str
    sealed: float
    """When its folder last changed, which is when ostree made it ready for booting."""

    @property
    def name(self) -> str:
        """The start of its commit's checksum, and its serial number."""
        checksum, _, serial = os.path.basename(self.path).partition(".")
        return f"{checksum[:12]}.{serial}"


@dataclass(frozen=True, slots=True)
class Deployments:
    booted: Deployment
    previous: Deployment | None
    """The newest of those that are older than the booted one."""
    is_newest: bool
    """No later one exists, so a rollback leads to the previous one."""


def image_tool(root: Root) -> str:
    """The program that changes an image-based system: "rpm-ostree" or "bootc". Empty for other systems."""
    tools = (tool for tool in ("rpm-ostree", "bootc") if root.exists(f"/usr/bin/{tool}"))
    return next(tools, "") if root.exists(_BOOTED) else ""


def deployments(root: Root) -> Deployments | None:
    """None unless the system was booted from a deployment that can be told."""
    if not root.exists(_BOOTED) or not (etc := root.stat("/etc")):
        return None
    found, booted = [], None
    for path in root.glob(_DEPLOYMENTS):
        # With composefs, / is no longer the deployment's folder, but /etc is still mounted from it.
        if (status := root.stat(path)) and (own_etc := root.stat(f"{path}/etc")):
            found.append(Deployment(path, status.st_ctime))
            if os.path.samestat(etc, own_etc):
                booted = found[-1]
    if booted is None:
        return None
    siblings = [each for each in found if os.path.dirname(each.path) == os.path.dirname(booted.path)]
    older = [each for each in siblings if each.sealed < booted.sealed]
    previous = max(older, key=lambda each: each.sealed, default=None)
    return Deployments(booted, previous, len(older) == len(siblings) - 1)


class DeployedRoot(Root):
    """The system as another deployment has it: with that one's /usr and /etc, and the shared /var."""

    def __init__(self, base: Root, deployment: Deployment) -> None:
        super().__init__(base.folder)
        self._base, self._deployment = base, base.realpath(deployment.path)

    @property
    def live(self) -> bool:
        return False

    def locate(self, real_path: str) -> str:
        is_own = real_path.split("/", 2)[1] in _OWN_FOLDERS
        return self._base.locate(self._deployment + real_path if is_own else real_path)
