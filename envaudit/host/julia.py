"""Julia's installs, those that juliaup keeps, and the depots that hold its packages' artifacts."""

from __future__ import annotations

import glob
import json
import os
from collections.abc import Mapping
from typing import Any

from ..lazy import dataclass
from .root import Root

_LIBRARY_FOLDERS = ("lib", "lib64", "lib/*-linux-gnu*")
_JULIAUP_CONFIG = "juliaup.json"
# What a juliaup.json of another shape raises on its way through the functions below.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class JuliaupError(Exception):
    """It cannot be told which Julia juliaup would start."""


@dataclass(frozen=True, slots=True)
class Install:
    """One Julia. All three are real paths."""

    prefix: str
    program: str
    private: str
    """The folder of its own libraries, such as `lib/julia`."""


def in_prefix(root: Root, folder: str) -> Install | None:
    """The Julia that is installed in this folder, if there is one. A link to one elsewhere does not count."""
    install = of_program(root, f"{folder}/bin/julia")
    return install if install and install.prefix == root.realpath(folder) else None


def of_program(root: Root, path: str | None) -> Install | None:
    """The install whose program this path leads to. None for any other file, juliaup's launcher included."""
    program = root.realpath(path or "/")
    if os.path.basename(program) not in ("julia", "julia-debug") or root.read_text(program, 4) != "\x7fELF":
        return None
    prefix = os.path.dirname(os.path.dirname(program))
    for pattern in _LIBRARY_FOLDERS:
        for private in root.glob(f"{glob.escape(prefix.rstrip('/'))}/{pattern}/julia"):
            if root.glob(f"{glob.escape(os.path.dirname(private))}/libjulia*.so*"):
                return Install(prefix, program, root.realpath(private))
    return None


def depots(env: Mapping[str, str]) -> list[str]:
    """The user's depots, in Julia's order (`init_depot_path` in base/initdefs.jl)."""
    home = env.get("HOME", "")
    value = env.get("JULIA_DEPOT_PATH", ":")
    # Before 1.11, any empty entry stands for ~/.julia. Since then only a leading one does.
    entries = [entry or "~/.julia" for entry in value.split(":")] if value else []
    return list(dict.fromkeys(home + entry[1:] if entry.startswith("~/") else entry for entry in entries))


def artifact_folders(root: Root, install: Install, env: Mapping[str, str]) -> list[str]:
    """The library folder of each artifact, in the user's depots and in those that come with the install."""
    bundled = (f"{install.prefix}/local/share/julia", f"{install.prefix}/share/julia")
    places = dict.fromkeys(map(root.realpath, filter(os.path.isabs, (*depots(env), *bundled))))
    patterns = (f"{glob.escape(depot)}/artifacts/*/{name}" for depot in places for name in ("lib", "lib64"))
    return [folder for pattern in patterns for folder in sorted(root.glob(pattern))]


# juliaup (src/bin/julialauncher.rs and src/config_file.rs).


def is_juliaup_launcher(root: Root, path: str) -> bool:
    """Whether this is the `julia` that juliaup puts on `PATH`, which only starts the chosen release."""
    folder, name = os.path.split(root.realpath(path))
    beside_juliaup = name == "julia" and root.is_file(f"{folder}/juliaup")
    return name == "julialauncher" or (beside_juliaup and not of_program(root, path))


def juliaup_choice(root: Root, env: Mapping[str, str], cwd: str) -> str:
    """The command that juliaup's launcher starts in this working folder. Raises `JuliaupError`."""
    depot = env.get("JULIAUP_DEPOT_PATH", "").strip() or f"{env.get('HOME', '')}/.julia"
    home = f"{depot}/juliaup"
    path = f"{home}/{_JULIAUP_CONFIG}"
    try:
        config = json.loads(root.read_bytes(path))
        name = env.get("JULIAUP_CHANNEL") or _override(config, root.realpath(cwd)) or config["Default"]
        channels = config["InstalledChannels"]
        if name not in channels:
            raise JuliaupError(
                f"juliaup has no channel {name} installed" if name else f"{path} has no default"
            )
        channel = channels[channels[name].get("Target", name)]
        if "Command" in channel:
            return str(channel["Command"])
        release = channel if "Path" in channel else config["InstalledVersions"][channel["Version"]]
        return os.path.normpath(os.path.join(home, release["Path"], "bin/julia"))
    except OSError as error:
        raise JuliaupError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None
    except _MALFORMED:
        raise JuliaupError(f"{path} is damaged") from None


def kept_by_juliaup(root: Root, folder: str) -> list[Install]:
    """The installs in juliaup's folder, which is this one or the one in this depot."""
    homes = (home for home in (folder, f"{folder}/juliaup") if root.is_file(f"{home}/{_JULIAUP_CONFIG}"))
    found = (in_prefix(root, f"{home}/{name}") for home in homes for name in sorted(root.listdir(home)))
    return list(filter(None, found))


def _override(config: Mapping[str, Any], cwd: str) -> str | None:
    """The channel that is set for the nearest folder at or above `cwd`."""
    rows = [row for row in config.get("Overrides", ()) if f"{cwd}/".startswith(row["Path"].rstrip("/") + "/")]
    return str(max(rows, key=lambda row: len(row["Path"]))["Channel"]) if rows else None
