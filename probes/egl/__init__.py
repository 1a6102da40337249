"""EGL: libglvnd and its vendors."""

from __future__ import annotations

from pathlib import Path

from envaudit.audit.probe import Probe

from ..icd import json_manifest
from ..icd.api import Api
from ..icd.examine import examine
from ..icd.plugins import plugins
from ..icd.stack import components
from .discovery import FILES, FOLDERS, discover
from .refusal import refusals

API = Api(
    name="egl",
    title="EGL",
    noun="vendor",
    soname="libEGL.so.1",
    entry_point="__egl_Main",
    discover=discover,
    renamed=json_manifest.renamed,
    folder_variable=FILES,
    as_list=True,
    selectors=(FILES, FOLDERS),
)
PROBE = Probe(
    name="egl",
    summary="EGL vendors, alone and together",
    examine=lambda audit: examine(audit, API, refusals),
    pages=Path(__file__).with_name("rules"),
    components=lambda audit, target: components(audit, API, target),
    plugins=lambda audit, target: plugins(audit, API, target),
    libraries=("libEGL*",),
)
