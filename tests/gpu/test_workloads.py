"""PyTorch, JAX, CuPy and numba-cuda on the GPU, and the variables that break them."""

import functools
import subprocess

import pytest

from tests.gpu.frameworks import new_alarms, subject
from tests.support.cli import scan_json

ON_THE_GPU = {"torch": "PyTorch", "jax": "JAX", "cupy": "CuPy", "numba": "numba"}
# Variables that break different frameworks share a scan.
SCANS = (
    {
        "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb=128",
        "JAX_PLATFORMS": "cpu",
        "CUPY_CACHE_DIR": "/proc/cupy",
        "NUMBA_DISABLE_CUDA": "1",
    },
    {"NCCL_SOCKET_IFNAME": "ib7", "XLA_FLAGS": "--xla_gpu_simplify_all_fp_conversions=true"},
)


def lines(report):
    return {done["subject"].rpartition(" ")[0]: done["summary"] for done in report["checked"]}


@functools.cache
def scan_with(prefix, index):
    return scan_json("--only", "workload", prefix, env=SCANS[index])


def test_each_framework_that_works_does_its_job_on_the_gpu(baseline, broken):
    on_gpu = {
        name for name, label in ON_THE_GPU.items() if lines(baseline).get(label, "").endswith("the GPU")
    }
    assert on_gpu == ON_THE_GPU.keys() - broken
    for finding in baseline.alarms:
        assert finding["verdict"] == "confirmed"


def test_a_thorough_scan_runs_torch_compile(torch_prefix, baseline):
    report = scan_json("--thorough", "--only", "workload", torch_prefix)
    assert new_alarms(report, baseline) == []
    assert lines(report)["PyTorch"].endswith("all-reduce and torch.compile on the GPU")


@pytest.mark.parametrize(
    ("variable", "framework", "severity"),
    [
        ("PYTORCH_CUDA_ALLOC_CONF", "torch", "error"),
        ("JAX_PLATFORMS", "jax", "warning"),
        ("CUPY_CACHE_DIR", "cupy", "error"),
        ("NUMBA_DISABLE_CUDA", "numba", "error"),
        ("NCCL_SOCKET_IFNAME", "torch", "error"),
        ("XLA_FLAGS", "jax", "error"),
    ],
)
def test_one_finding_names_the_variable(torch_prefix, baseline, broken, variable, framework, severity):
    index = next(index for index, env in enumerate(SCANS) if variable in env)
    new = new_alarms(scan_with(torch_prefix, index), baseline)
    assert len(new) == len(SCANS[index]), [finding["title"] for finding in new]
    (finding,) = [each for each in new if subject(each) == framework]
    found = finding["severity"], finding["verdict"], finding["cause_kind"]
    assert found == (severity, "confirmed", "setting"), finding["title"]
    remedy = finding["remedies"][0]
    assert [change["subject"] for change in remedy["changes"]] == [variable]
    assert remedy["tested"] == (framework not in broken)


def test_a_hidden_gpu_is_not_given_to_a_framework(torch_prefix, baseline):
    report = scan_json("--only", "workload", torch_prefix, env={"CUDA_VISIBLE_DEVICES": ""})
    assert new_alarms(report, baseline) == []
    assert not any(done["summary"].endswith("on the GPU") for done in report["checked"])


@pytest.mark.parametrize("package", ON_THE_GPU)
def test_an_import_opens_no_gpu_and_so_needs_no_turn(gpu, torch_prefix, package):
    code = f"import {package}, os; os.system(f'ls -l /proc/{{os.getpid()}}/fd')"
    open_files = subprocess.check_output([torch_prefix / "bin/python", "-B", "-c", code], text=True)
    assert "pipe:" in open_files
    assert "/dev/nvidia" not in open_files
