"""Vulkan: the loader, its drivers and the layers that are switched on."""

from __future__ import annotations

from pathlib import Path

from envaudit.audit.probe import Probe

from ..icd import json_manifest
from ..icd.api import Api
from ..icd.examine import examine
from ..icd.plugins import plugins
from ..icd.stack import components
from .discovery import discover
from .search import SEARCH_PATHS

API = Api(
    name="vulkan",
    title="Vulkan",
    noun="driver",
    soname="libvulkan.so.1",
    entry_point="vk_icdGetInstanceProcAddr",
    discover=discover,
    renamed=json_manifest.renamed,
    # Every release of the loader knows the older name.
    folder_variable="VK_ICD_FILENAMES",
    as_list=True,
    overrides=(
        "VK_DRIVER_FILES",
        "VK_ADD_DRIVER_FILES",
        "VK_LOADER_DRIVERS_SELECT",
        "VK_LOADER_DRIVERS_DISABLE",
    ),
    selectors=(
        "VK_DRIVER_FILES",
        "VK_ICD_FILENAMES",
        "VK_LOADER_DRIVERS_SELECT",
        "VK_LOADER_DRIVERS_DISABLE",
    ),
    search_paths=SEARCH_PATHS,
    layer_list="VK_INSTANCE_LAYERS",
    layers_off={"VK_LOADER_LAYERS_ENABLE": None},
)
PROBE = Probe(
    name="vulkan",
    summary="Vulkan drivers and implicit layers, alone and together",
    examine=lambda audit: examine(audit, API),
    pages=Path(__file__).with_name("rules"),
    components=lambda audit, target: components(audit, API, target),
    plugins=lambda audit, target: plugins(audit, API, target),
    libraries=("libvulkan*",),
)
