"""Tests on a real NVIDIA GPU. A skip fails.

    ENVAUDIT_TORCH_PREFIX=~/venvs/torch make test-gpu

They stage their faults with variables and temporary folders only, and need:

- a GPU of sm_90 or later, and nvidia-smi;
- NVIDIA's OpenCL, Vulkan and EGL drivers, with the Vulkan loader and libglvnd;
- a toolkit with nvcc, and an older driver in its compat/ folder;
- that virtual environment, with CUDA builds of PyTorch, JAX, CuPy and numba-cuda.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.gpu.frameworks import broken_frameworks
from tests.support.cli import scan_json
from tests.support.no_skips import pytest_runtest_makereport

__all__ = ["pytest_runtest_makereport"]


@pytest.fixture(scope="session")
def gpu():
    """The first GPU's name and architecture, from nvidia-smi, which envaudit itself never asks."""
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    assert shutil.which(query[0]), "this suite needs an NVIDIA GPU, and nvidia-smi is not on the PATH"
    name, capability = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    return {"name": name, "sm": int(capability.replace(".", ""))}


@pytest.fixture(scope="session")
def toolkit():
    nvcc = shutil.which("nvcc")
    assert nvcc, "this suite needs a CUDA toolkit, and nvcc is not on the PATH"
    return Path(nvcc).resolve().parents[1]


@pytest.fixture(scope="session")
def torch_prefix():
    prefix = os.environ.get("ENVAUDIT_TORCH_PREFIX")
    assert prefix, "set ENVAUDIT_TORCH_PREFIX to a virtual environment with a CUDA build of PyTorch"
    return Path(prefix)


@pytest.fixture(scope="session")
def broken(gpu, torch_prefix):
    """The frameworks of that environment that fail on the GPU in a plain script, without envaudit."""
    names = broken_frameworks(torch_prefix / "bin/python")
    assert "torch" not in names, "this suite needs a PyTorch that works"
    return names


@pytest.fixture(scope="session")
def baseline(gpu, torch_prefix, tmp_path_factory):
    """One whole scan of that environment as it is, for all the tests."""
    env = dict.fromkeys(("VIRTUAL_ENV", "CONDA_PREFIX", "DISPLAY"))
    return scan_json(torch_prefix, env={**env, "XDG_STATE_HOME": tmp_path_factory.mktemp("state")})
