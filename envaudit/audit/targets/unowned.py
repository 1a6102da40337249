"""Where to look for software that no package manager knows, and where not to."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath

from ...host import julia, python
from ...host.homes import homes, remote_folders
from ...host.orphans import SHARED_SITE, orphan_at
from ...host.root import Root
from ...host.user import invoking_user
from ...report.records import NotChecked
from ...report.words import listed

SEARCH = "search"
"""Stands for the probe in `not_checked`, for the folders that the search left out."""
SHARED_PLACES = ("/usr/local", "/opt")
FOLDERS_EACH, FOLDERS_IN_ALL = 50_000, 500_000
"""The bounds for one place and for all. A large folder counts once for each block of its listing."""

_BLOCK = 4096
_MOST_LISTED = 100
# The hidden folders of a home in which tools install software.
_INSTALLED_HIDDEN = (
    *(f".local/{name}" for name in ("bin", "lib", "lib64", "libexec", "opt", "pipx")),
    *(f".local/share/{name}" for name in ("gem", "hatch", "mamba", "pipx", "uv", "virtualenvs")),
    *(".cache/pypoetry/virtualenvs", ".cargo/bin", ".conda/envs", ".mamba/envs", ".venvs", ".virtualenvs"),
    *(".julia/conda", ".julia/juliaup", ".julia/packages", ".gem", ".rvm/gems", ".rvm/rubies"),
    *(".asdf/installs", ".local/share/mise/installs", ".pyenv/versions", ".rbenv/versions"),
)
# Any application may keep a venv in its own hidden folder, which is looked through this far for one.
_VENV_DEPTH, _VENV_ENTRIES = 4, 100
_DISPOSABLE = (".cache", ".local/share/Trash")
_ON_THE_WAY = {str(parent) for path in _INSTALLED_HIDDEN for parent in PurePath(path).parents} - {"."}
# These hold builds for other systems, or for a runtime of their own.
_NOT_INSTALLED = ("/node_modules", "/testdata", "/go/pkg", "/snap")
_REMOTE, _HIDDEN, _CACHE = "network file systems", "hidden folders", "caches and downloaded dependencies"
_BEYOND = "folders beyond the search's limit"


class Search:
    """Decides which folders a walk enters, and notes the environments and the gaps that it meets.

    A walk asks `admits` about each folder, parents first. It is kept out of orphaned Python environments,
    whose files all fail for one reason. Within the `places`, it is also kept out of network file systems,
    caches and most hidden folders, and within a bound.
    """

    def __init__(self, root: Root, homes: Iterable[str] = (), shared: Iterable[str] = ()) -> None:
        self._root = root
        self.environments: list[str] = []
        """Venvs, conda prefixes, Julia installs, and the `lib/pythonX.Y` of `sudo pip` and `pip --user`.

        Also each place's own `bin`, for the scripts in it.
        """
        self._left_out: dict[str, list[str]] = {}
        self._spent: Counter[str] = Counter()
        homes, shared = list(homes), list(shared)
        self._remote = tuple(f"{point}/" for point in remote_folders(root)) if homes or shared else ()
        self.homes = self._local(homes)
        self.places = list(dict.fromkeys([*self._local(shared), *self.homes]))
        self._places = set(self.places)
        self._tops = tuple({"/".join(place.split("/")[:3]) for place in self.places})

    @classmethod
    def for_unowned(cls, root: Root, env: Mapping[str, str]) -> Search:
        """The search of `--all`: in /usr/local, /opt, and the homes that this user is to look at."""
        return cls(root, homes(root, env, remote_folders(root)), SHARED_PLACES)

    def others_homes(self, env: Mapping[str, str]) -> list[str]:
        """The homes that belong to another user than the one who asked for the scan."""
        invoker = invoking_user(env)
        uid = invoker.uid if invoker else os.geteuid()
        return [home for home in self.homes if (status := self._root.stat(home)) and status.st_uid != uid]

    def is_remote(self, path: str) -> bool:
        """Whether it is on a network file system, which is then noted. The path itself is not touched."""
        point = next((point for point in self._remote if f"{path}/".startswith(point)), None)
        if point:
            self._leave_out(_REMOTE, point.rstrip("/"))
        return point is not None

    def admits(self, folder: str) -> bool:
        """Whether to enter this folder, given by its real path."""
        place = self._place_of(folder)
        if self.places and place is None:
            return True
        if folder.endswith("/__pycache__") or self.is_remote(folder):
            return False
        in_package = "-packages/" in folder
        is_venv = not in_package and python.is_venv(self._root, folder)
        if is_venv or SHARED_SITE.fullmatch(folder):
            self.environments.append(folder)
            return orphan_at(self._root, folder) is None
        self._note_install(folder)
        if place and folder in (f"{place}/bin", f"{place}/sbin", f"{place}/.local/bin"):
            self.environments.append(folder)
        if place is None or folder == place:
            return True
        reason = (None if in_package else self._unwanted(folder, place)) or self._spend(folder, place)
        if reason:
            self._leave_out(reason, folder)
        if reason == _HIDDEN and _is_applications(folder.removeprefix(f"{place}/")):
            self.environments += self._venvs_in(folder)
        return reason is None

    def gaps(self, target: str) -> Iterator[NotChecked]:
        """What was left out, with one entry for each reason."""
        for reason, noted in self._left_out.items():
            folders = sorted(set(noted))
            text = f"{reason} are searched only when named: {listed(folders, 2)}"
            yield NotChecked(SEARCH, text, target, "partial", tuple(folders[:_MOST_LISTED]))

    def _local(self, folders: list[str]) -> list[str]:
        real = (self._root.realpath(folder) for folder in folders if not self.is_remote(folder))
        return [path for path in dict.fromkeys(real) if not self.is_remote(path) and self._root.is_dir(path)]

    def _place_of(self, folder: str) -> str | None:
        if not folder.startswith(self._tops):
            return None
        while folder and folder not in self._places:
            folder = folder.rpartition("/")[0]
        return folder or None

    def _note_install(self, folder: str) -> None:
        """Note the conda prefix or the Julia that this folder is a mark of."""
        parent, _, name = folder.rpartition("/")
        if name == "conda-meta":
            self.environments.append(parent)
        elif name == "julia" and (install := julia.in_prefix(self._root, os.path.dirname(parent))):
            self.environments.append(install.prefix)

    def _venvs_in(self, folder: str) -> Iterator[str]:
        """The venvs among the shallowest entries below a folder. No link is followed."""
        pending, left = deque([(folder, 0)]), _VENV_ENTRIES
        while pending:
            parent, depth = pending.popleft()
            names = self._root.listdir(parent)
            if "pyvenv.cfg" in names:
                yield parent
            elif depth < _VENV_DEPTH and len(names) <= left:
                paths = (f"{parent}/{name}" for name in sorted(names) if not name.startswith("."))
                local = [path for path in paths if not (self.is_remote(path) or self._root.readlink(path))]
                pending += ((path, depth + 1) for path in local)
                left -= len(local)

    def _unwanted(self, folder: str, place: str) -> str | None:
        """Why a folder is not taken to hold installed software, or None if it may."""
        parent, _, name = folder.rpartition("/")
        if place in self.homes:
            relative = folder.removeprefix(f"{place}/")
            if relative in _ON_THE_WAY or relative in _INSTALLED_HIDDEN or name == ".pixi":
                return None
            is_hidden = name.startswith(".") or os.path.dirname(relative) in _ON_THE_WAY
            if is_hidden and not python.is_conda(self._root, folder):
                return _HIDDEN
            if folder.endswith(_NOT_INSTALLED):
                return _CACHE
        is_conda_cache = name == "pkgs" and self._root.is_file(f"{folder}/urls.txt")
        is_conda_cache |= name == "pkgs" and python.is_conda(self._root, parent)
        is_tagged = self._root.is_file(f"{folder}/CACHEDIR.TAG") and not python.is_conda(self._root, folder)
        return _CACHE if is_conda_cache or is_tagged else None

    def _spend(self, folder: str, place: str) -> str | None:
        """Count the folder against its place's bound. Gives the reason if it does not fit."""
        status = self._root.stat(folder)
        cost = max(1, status.st_size // _BLOCK if status else 0)
        if self._spent[place] + cost > min(FOLDERS_EACH, FOLDERS_IN_ALL // len(self.places)):
            return _BEYOND
        self._spent[place] += cost
        return None

    def _leave_out(self, reason: str, folder: str) -> None:
        self._left_out.setdefault(reason, []).append(folder)


def _is_applications(relative: str) -> bool:
    """Whether this hidden folder of a home holds an application's lasting data.

    Those in a project, such as `.tox`, are made again when they are needed.
    """
    return os.path.dirname(relative) in ("", ".local/share") and relative not in _DISPOSABLE
