"""The CDI specifications by which Podman, Docker and containerd give NVIDIA's GPUs to containers."""

from __future__ import annotations

import collections
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from envaudit.toolkit import Root, dataclass

from .releases import DRIVER_FILE

KIND = "nvidia.com/gpu"
# A device in a later folder overrides one of the same name (container-device-interface, pkg/cdi/cache.go).
_FOLDERS = (("/etc/cdi",), ("/var/run/cdi", "/run/cdi"))
# The other nodes are made on demand, which a new specification would not change.
_NUMBERED_NODE = re.compile(r"/dev/(nvidia\d+|dri/\w+)")
_LIMIT, _DEEPEST = 4 << 20, 32


@dataclass(frozen=True, slots=True)
class Specification:
    path: str
    error: str = ""
    """Why it cannot be read."""
    devices: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """The files that it names, and that are gone."""
    version: str | None = None
    """Of the libcuda that it mounts."""
    rival: str | None = None
    """Another in the same folder that defines one of its devices, so that neither counts."""


def specifications(root: Root) -> list[Specification]:
    """Those for NVIDIA's GPUs that are not wholly overridden, and those that cannot be read."""
    found, taken = list[Specification](), set[str]()
    for folders in reversed(_FOLDERS):
        folder = next(filter(root.is_dir, folders), folders[0])
        paths = root.glob(f"{folder}/*.yaml") + root.glob(f"{folder}/*.json")
        peers = [each for path in paths if (each := _read(root, path))]
        owners = collections.defaultdict[str, str](str)
        for each in peers:
            own = [name for name in each.devices if name not in taken]
            rival = next((owners[name] for name in own if name in owners), None)
            owners.update(dict.fromkeys(own, each.path))
            if own or each.error or not each.devices:
                found.append(replace(each, rival=rival))
        taken.update(owners)
    return found


def _read(root: Root, path: str) -> Specification | None:
    try:
        data = root.read_bytes(path, _LIMIT + 1)
        if len(data) > _LIMIT:
            raise ValueError(f"it is larger than {_LIMIT >> 20} MiB")
        if b"nvidia" not in data and "nvidia" not in os.path.basename(path):
            return None
        document = json.loads(data) if path.endswith(".json") else _yaml(data)
        return _described(root, path, document) if document["kind"] == KIND else None
    except OSError as error:
        return Specification(path, error.strerror or "it cannot be read")
    except (ValueError, RecursionError) as error:
        return Specification(path, " ".join(str(error).split())[:200])
    except (KeyError, TypeError, AttributeError):
        return Specification(path, "it is not laid out as a CDI specification")


def _yaml(data: bytes) -> Any:
    # Imported late: only a machine with such a file pays for it.
    import yaml

    loader, depth = getattr(yaml, "CBaseLoader", yaml.BaseLoader), 0
    try:
        # libyaml builds a document by recursion, with no limit of its own.
        for event in yaml.parse(data, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise ValueError("it is nested too deeply")
        return next(yaml.load_all(data, loader), None)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from error


def _described(root: Root, path: str, document: Any) -> Specification:
    devices = document.get("devices") or ()
    # YAML's aliases let many devices share their edits.
    edits = {id(e): e for each in (document, *devices) if (e := each.get("containerEdits"))}.values()
    files = list(dict.fromkeys(name for each in edits for name in _host_files(root, each)))
    versions = (DRIVER_FILE.search(name) for name in files if os.path.basename(name).startswith("libcuda."))
    return Specification(
        path,
        devices=tuple(str(device["name"]) for device in devices),
        missing=tuple(name for name in files if not root.exists(name)),
        version=next((match[1] for match in versions if match), None),
    )


def _host_files(root: Root, edits: Any) -> Iterator[str]:
    names = [mount["hostPath"] for mount in edits.get("mounts") or ()]
    names += [hook["path"] for hook in edits.get("hooks") or ()]
    nodes = (node.get("hostPath") or node["path"] for node in edits.get("deviceNodes") or ())
    names += filter(_NUMBERED_NODE.fullmatch, nodes)
    for name in names:
        # A saved tree may lack all that exists only while the machine runs.
        is_volatile = name.startswith(("/dev/", "/run/", "/var/run/"))
        if name.startswith("/") and (root.live or not is_volatile or root.is_dir(os.path.dirname(name))):
            yield name
