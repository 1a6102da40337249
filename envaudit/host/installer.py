"""The tool that made a Python or conda environment, and its commands for changing packages.

In a uv or pixi project, the command changes the project's own file, because the next sync would undo
anything else. An environment that `UV_PROJECT_ENVIRONMENT` has moved is taken for a plain venv.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from ..lazy import dataclass
from ..report.commands import package_command
from ..report.records import Culprit
from . import python
from .packages import conda
from .packages.metadata import bare_name
from .root import Root

_PIXI_PREFIX = re.compile(r"(.*)/\.pixi/envs/[^/]+")
_PIXI_MANIFEST = re.compile(r'"manifest_path": *"([^"\\]+)"')
_CONDA_COMMAND = re.compile(r"^# cmd: \S*?(micromamba|mamba)(?:\.exe)? ", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Installer:
    tool: str
    """A row of report/packages.toml, such as "pip", "uv", "uv-project", "micromamba" or "pixi"."""
    prefix: str
    interpreter: str
    project: str = ""
    """The folder or manifest of the project that the environment is synced with. Empty if there is none."""
    root: str = "/"
    """The root file system that holds the environment."""

    def command(self, action: str, *requirements: str, index: str = "") -> str:
        """The shell command to "install", "update", "reinstall" or "remove" these packages.

        A requirement is a name with perhaps a range, such as "numpy<2". The action "switch" installs
        another build of a release from the package index at `index`; it gives "" for a tool that cannot.
        """
        place = {"project": self.project, "index": index, "root": self.root}
        sudo = os.geteuid() != 0
        return package_command(action, self.tool, requirements, self.prefix, self.interpreter, sudo, **place)


def installer_of(root: Root, prefix: str, manager: str = "pip", interpreter: str = "") -> Installer:
    """The tool with which to change a package of the environment at `prefix`.

    `manager` is that of the package, "pip" or "conda", since a conda prefix may hold both kinds.
    """
    interpreter = interpreter or f"{prefix}/bin/python"
    tool, project = _tool(root, prefix, manager, interpreter)
    return Installer(tool, prefix, interpreter, project, root.folder)


def _tool(root: Root, prefix: str, manager: str, interpreter: str) -> tuple[str, str]:
    """The tool's row, and its project or ""."""
    # `pixi global` keeps its environments in ~/.pixi/envs, which looks like those of a project in the home.
    if root.is_file(f"{os.path.dirname(os.path.dirname(prefix))}/manifests/pixi-global.toml"):
        return "pixi-global" if manager == "conda" else "pip", ""
    if manifest := _pixi_project(root, prefix):
        return "pixi" if manager == "conda" else "pixi-pypi", manifest
    if manager == "conda":
        used = _CONDA_COMMAND.search(root.read_text(f"{prefix}/conda-meta/history", 1 << 16) or "")
        return used[1] if used else "conda", ""
    if not python.is_venv(root, prefix):
        return "pip", ""
    project, name = os.path.split(prefix)
    if name == ".venv" and root.is_file(f"{project}/uv.lock"):
        return "uv-project", project
    if "uv" in python.venv_settings(root, prefix):
        return "uv", ""
    environment = python.of_interpreter(root, interpreter, {})
    lacks_pip = environment and not any(root.is_dir(f"{site}/pip") for site in environment.sites)
    return "outside-pip" if lacks_pip else "pip", ""


def installer_for(root: Root, path: str, manager: str) -> Installer | None:
    """The tool for the package that owns this file. None if the file is in no Python or conda environment."""
    if manager == "conda":
        prefix = conda.prefix_above(root, path)
        return installer_of(root, prefix, manager) if prefix else None
    environment = python.around(root, path, {}) if manager == "pip" else None
    return installer_of(root, environment.prefix, manager, environment.interpreter) if environment else None


def installer_among(root: Root, culprits: Iterable[Culprit], manager: str, name: str) -> Installer | None:
    """The tool for a package of this name: that of its own files, or else of the manager's other culprits."""
    owned = {each.path: each.package for each in culprits if each.package and each.package.manager == manager}
    paths = sorted(owned, key=lambda path: owned[path].name != bare_name(name))
    return next(filter(None, (installer_for(root, path, manager) for path in paths)), None)


def _pixi_project(root: Root, prefix: str) -> str:
    """The project's folder, or its manifest for an environment that is kept elsewhere. Else ""."""
    if inside := _PIXI_PREFIX.fullmatch(prefix):
        return inside[1]
    recorded = _PIXI_MANIFEST.search(root.read_text(f"{prefix}/conda-meta/pixi", 1 << 16) or "")
    return recorded[1] if recorded else ""
