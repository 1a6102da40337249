"""The orphaned environments of a target, and what it takes to make each again."""

from __future__ import annotations

import json
import os
import re
from urllib.parse import unquote, urlparse

from envaudit import Reader, Target
from envaudit.toolkit import (
    SHARED_SITE,
    Distribution,
    Orphan,
    Root,
    current_user,
    dataclass,
    frameworks,
    invoking_user,
    orphan_at,
    orphaned_scripts,
    pip,
    python,
)

_HOME = re.compile(r"(?:/var)?/home/([^/]+)|/(root)(?=/)")
# An abi3 or a pure wheel serves later versions too.
_FOR_ONE_VERSION = re.compile(r"cp\d+-cp\d+")


@dataclass(frozen=True, slots=True)
class Case:
    orphan: Orphan
    name: str
    """Its place with `~` for the user's home, and `~NAME` for another's."""
    compiled: tuple[str, ...]
    """The packages that were built for the old version alone."""
    editable: tuple[str, ...]
    """The source folders of its editable installs."""
    not_wanted: tuple[str, ...]
    """The other packages in its folders, of which the new Python has its own."""
    indexes: dict[str, list[str]]
    """For the index of each build that PyPI lacks, such as PyTorch's for ROCm, its "name>=version"."""


@dataclass(frozen=True, slots=True)
class Facts:
    environments: int
    orphans: list[Case]


def gather(reader: Reader, target: Target) -> Facts:
    root = reader.root
    folders = dict.fromkeys(filter(None, (target.prefix, *target.environments)))
    judged = [folder for folder in folders if python.is_venv(root, folder) or SHARED_SITE.fullmatch(folder)]
    found = (orphan_at(root, folder) for folder in judged if not _is_pipx_own(root, folder))
    # The `lib` and the `lib64` of one prefix are one environment.
    orphans = {orphan.path: orphan for orphan in found if orphan}
    commands = [folder for folder in target.environments if folder.endswith(("/bin", "/sbin"))]
    scripts = [orphan for folder in commands for orphan in orphaned_scripts(root, folder)]
    cases = [_case(reader, orphan) for orphan in (*map(orphans.__getitem__, sorted(orphans)), *scripts)]
    return Facts(len(judged), cases)


def _is_pipx_own(root: Root, folder: str) -> bool:
    """Whether it is the venv in which pipx keeps pip, and which pipx makes again by itself."""
    return folder.endswith("pipx/shared") and root.is_dir(f"{os.path.dirname(folder)}/venvs")


def _case(reader: Reader, orphan: Orphan) -> Case:
    compiled = (each.name for each in orphan.packages if any(map(_FOR_ONE_VERSION.match, each.wheel_tags())))
    editable = filter(None, map(_source_folder, orphan.packages))
    beside = {each.name for site in orphan.sites for each in pip.distributions(reader.root, site)}
    # `pip freeze` never lists pip.
    not_wanted = sorted(beside - {"pip", *(each.name for each in orphan.packages)})
    name = _without_home(reader, orphan.path)
    if orphan.kind == "scripts":
        name += f"/python{orphan.made_for}"
    return Case(orphan, name, tuple(compiled), tuple(editable), tuple(not_wanted), _indexes(orphan))


def _indexes(orphan: Orphan) -> dict[str, list[str]]:
    rows = frameworks().values()
    bases = {
        name: row["index"] for row in rows if "index" in row for name in (row["name"], *row["companions"])
    }
    found: dict[str, list[str]] = {}
    for package in orphan.packages:
        release, _, build = package.version.partition("+")
        if build and package.name in bases:
            found.setdefault(bases[package.name] + build, []).append(f"{package.name}>={release}")
    return found


def _without_home(reader: Reader, path: str) -> str:
    own = (invoking_user(reader.env) or current_user(reader.env)).home.rstrip("/")
    if own and reader.root.folder == "/" and path.startswith(f"{own}/"):
        return "~" + path.removeprefix(own)
    home = _HOME.match(path)
    return f"~{home[1] or home[2]}{path[home.end() :]}" if home else path


def _source_folder(package: Distribution) -> str | None:
    """Where an editable install leads (PEP 610). None for any other install."""
    try:
        origin = json.loads(package.root.read_text(f"{package.folder}/direct_url.json") or "{}")
        return unquote(urlparse(origin["url"]).path) if origin["dir_info"]["editable"] else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
