"""Vulkan: the loader, its drivers and the layers that are switched on. Its rules are those of `icd`."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from envaudit import Probe

from .. import icd
from .facts import API, gather

PROBE = Probe(
    name="vulkan",
    summary="Vulkan drivers and implicit layers, alone and together",
    examine=partial(icd.examine, API, gather),
    pages=Path(__file__).with_name("pages"),
    components=partial(icd.components, gather),
    plugins=partial(icd.plugins, gather),
    gather=gather,
    libraries=("libvulkan*",),
    early=True,
)
