"""What a launch's settings mean for its program's files and for the GPUs' device nodes."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from envaudit import Reader, Target
from envaudit.toolkit import (
    Flaw,
    Launch,
    Root,
    User,
    dataclass,
    ggml_builds,
    group_name,
    inventory_of,
    mode_permits,
    python,
    relevant,
)

_HOMES = ("/home/", "/root/", "/run/user/")
_GPU_LIBRARY = re.compile(
    r"lib(cuda|cudart|cublas|nvidia-ml|amdhip64|hsa-runtime64|OpenCL|vulkan|EGL|va|ze_loader)[.-]"
)
_UNEXPANDED = re.compile(r"\$\{?(?!ORIGIN|LIB\b|PLATFORM)[A-Za-z_]\w*\}?|(?:^|(?<=:))~(?=/)")
# Each node, with its group in /proc/devices. Those that are numbered stand for one GPU each.
_NODES = (
    ("/dev/nvidiactl", "nvidia*"),
    ("/dev/nvidia-uvm", "nvidia-uvm"),
    ("/dev/nvidia[0-9]*", "nvidia*"),
    ("/dev/kfd", "kfd"),
    ("/dev/dxg", "misc"),
    ("/dev/dri/renderD*", "drm"),
)
_NVIDIA_GROUPS = ("nvidia", "nvidiactl", "nvidia-frontend")


@dataclass(frozen=True, slots=True)
class Node:
    """A device node that the service cannot open, with each reason."""

    path: str
    hidden: bool
    filtered: bool
    forbidden: bool
    group: str
    """The group that may open it, if the node is `forbidden` and there is one."""


@dataclass(frozen=True, slots=True)
class Facts:
    obstacles: tuple[Flaw, ...] = ()
    ignored: tuple[Flaw, ...] = ()
    node_count: int = 0
    closed: tuple[Node, ...] = ()
    uses_gpu: bool = False


def gather(reader: Reader, target: Target) -> Facts:
    if (launch := target.launch) is None:
        return Facts()
    root = reader.root
    nodes = {pattern: root.glob(pattern) for pattern, _ in _NODES}
    closed = tuple(_closed(root, launch, nodes))
    return Facts(
        obstacles=(
            *launch.obstacles,
            *_out_of_reach(reader, target, launch),
            *_python_flaws(root, target, launch),
        ),
        ignored=(*(flaw for flaw in launch.ignored if _matters(flaw.subject)), *_unexpanded(launch)),
        node_count=sum(map(len, nodes.values())),
        closed=closed,
        uses_gpu=bool(closed) and _uses_gpu(reader, target),
    )


def _matters(name: str) -> bool:
    return name == "PATH" or bool(relevant({name: ""}))


def _unexpanded(launch: Launch) -> Iterator[Flaw]:
    """The variables that were written for a shell. Jupyter leaves only those as they are that are not set."""
    for name, file in launch.origins.items():
        found = _UNEXPANDED.search(launch.env[name]) if _matters(name) else None
        if found and (launch.kind == "unit" or found[0] == "~"):
            problem = f"its value holds {found[0]} as it stands, since no shell expands it"
            yield Flaw(name, file, problem, f"Write out what {found[0]} stands for")


def _python_flaws(root: Root, target: Target, launch: Launch) -> Iterator[Flaw]:
    interpreter, env = target.scenario.executable, target.scenario.env
    environment = python.of_interpreter(root, interpreter, env) if interpreter else None
    if environment is None:
        return
    home = os.path.join(target.scenario.cwd, env.get("PYTHONHOME", "").partition(":")[0])
    if env.get("PYTHONHOME") and not root.glob(
        f"{glob.escape(home)}/lib*/python{environment.version}*/os.py*"
    ):
        problem = f"PYTHONHOME names {home}, which lacks the library of Python {environment.version}"
        file = launch.origins.get("PYTHONHOME", launch.file)
        yield Flaw("PYTHONHOME", file, problem, "Unset PYTHONHOME", unset=True)
    elif {"ipykernel", "ipykernel_launcher"} & set(launch.argv):
        folders = (*env.entries("PYTHONPATH"), *environment.sites, *python.added_paths(root, environment))
        if not any(name.startswith("ipykernel") for folder in folders for name in root.listdir(folder)):
            advice = f"Install ipykernel in {environment.prefix}"
            yield Flaw("ipykernel", launch.file, f"{interpreter} has no ipykernel", advice)


def _out_of_reach(reader: Reader, target: Target, launch: Launch) -> Iterator[Flaw]:
    """The first of the program and its libraries that the service's user cannot come to."""
    if launch.user is None or target.scenario.executable is None:
        return
    root, user = reader.root, launch.user
    loaded = [obj.path for obj in reader.linker.load(target.scenario).objects]
    for path in dict.fromkeys([*filter(os.path.isabs, launch.argv[:1]), target.scenario.executable, *loaded]):
        if _is_bound(launch, path):
            continue
        if launch.confinement.hides_homes and path.startswith(_HOMES):
            advice = "Set ProtectHome=read-only, or move it out of the home folder"
            yield Flaw("ProtectHome", launch.file, f"ProtectHome= hides {path}", advice)
            return
        # The owners in another root are often those of whoever unpacked it.
        if root.live and (folder := _closed_folder(root, path, user)):
            problem = f"{user.name} may not enter {folder}, which holds {path}"
            yield Flaw("User", launch.file, problem, "Move it to a shared folder, or run it as its owner")
            return


def _closed_folder(root: Root, path: str, user: User) -> str | None:
    folders = (str(folder) for folder in reversed(PurePosixPath(path).parents))
    return next((folder for folder in folders if not mode_permits(root, folder, user, os.X_OK)), None)


def _is_bound(launch: Launch, path: str) -> bool:
    return any(PurePosixPath(path).is_relative_to(bound) for bound in launch.confinement.bound)


def _closed(root: Root, launch: Launch, nodes: dict[str, list[str]]) -> Iterator[Node]:
    """The closed nodes of the drivers of which the service can use no GPU, if it can use no other's either.

    A service is often given one GPU of several on purpose, and so one is enough.
    """
    shut = {
        pattern: [node for path in nodes[pattern] if (node := _node(root, launch, path, group))]
        for pattern, group in _NODES
    }
    lacking = {pattern for pattern in nodes if nodes[pattern] and len(shut[pattern]) == len(nodes[pattern])}
    drivers = [
        patterns
        for patterns in (
            ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia[0-9]*"),
            ("/dev/kfd", "/dev/dri/renderD*"),
            ("/dev/dxg",),
        )
        # Without a GPU's own node, the driver's others lead nowhere.
        if nodes[patterns[0]] and nodes[patterns[-1]]
    ] or [("/dev/dri/renderD*",)]
    if all(lacking.intersection(patterns) for patterns in drivers):
        yield from (
            node for patterns in drivers for each in patterns if each in lacking for node in shut[each]
        )


def _node(root: Root, launch: Launch, path: str, group: str) -> Node | None:
    confinement, status = launch.confinement, root.stat(path)
    if launch.user is None or status is None:
        return None
    names = [f"char-{name}" for name in (_NVIDIA_GROUPS if group == "nvidia*" else (group,))]
    allowed = any(
        root.realpath(entry) == path if entry.startswith("/") else fnmatch.filter(names, entry)
        for entry in confinement.allowed
    )
    hidden = confinement.private_devices and not _is_bound(launch, path)
    has_filter = confinement.closed_by or (confinement.private_devices and not launch.user_manager)
    filtered = bool(has_filter) and not allowed
    forbidden = not mode_permits(root, path, launch.user)
    by_group = forbidden and status.st_gid and status.st_mode & 0o060 == 0o060
    node = Node(path, hidden, filtered, forbidden, group_name(root, status.st_gid) if by_group else "")
    return node if hidden or filtered or forbidden else None


def _uses_gpu(reader: Reader, target: Target) -> bool:
    files = inventory_of(reader, target).files.values()
    names = (name for elf in files for name in (os.path.basename(elf.path), *elf.needed))
    return any(map(_GPU_LIBRARY.match, names)) or any(build.gpu for build in ggml_builds(reader, target))
