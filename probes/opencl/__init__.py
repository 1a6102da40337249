"""OpenCL: the ICD loaders and their vendors."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from envaudit.audit.probe import Probe, Result

from ..icd.api import Api
from ..icd.bench import Bench
from ..icd.examine import examine
from ..icd.plugins import plugins
from ..icd.stack import components
from . import pyopencl
from .cache import unusable_cache
from .disagreement import disagreements
from .discovery import discover
from .known import known_conflicts

API = Api(
    name="opencl",
    title="OpenCL",
    noun="vendor",
    soname="libOpenCL.so.1",
    entry_point="clGetExtensionFunctionAddress",
    discover=discover,
    renamed=lambda _, library: f"{library}\n",
    folder_variable="OCL_ICD_VENDORS",
    as_list=False,
    overrides=("OCL_ICD_FILENAMES", pyopencl.HOME),
    bundle=pyopencl.bundle,
    selectors=("OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH", "POCL_DEVICES"),
    layer_list="OPENCL_LAYERS",
    layers_off={"OPENCL_LAYER_PATH": "/dev/null"},
)


def _own_rules(bench: Bench) -> Iterator[Result]:
    yield from unusable_cache(bench)
    yield from disagreements(bench)
    yield from known_conflicts(bench)


PROBE = Probe(
    name="opencl",
    summary="OpenCL loaders and vendors, alone and together",
    examine=lambda audit: examine(audit, API, _own_rules),
    pages=Path(__file__).with_name("rules"),
    components=lambda audit, target: components(audit, API, target),
    plugins=lambda audit, target: plugins(audit, API, target),
    libraries=("libOpenCL*",),
)
