"""Giving a GPU build the GPU. The driver and the framework are stand-ins; tests/gpu has the real ones."""

import json
from pathlib import Path

import pytest

from envaudit.audit.options import Options
from envaudit.audit.scanner import scan
from envaudit.report.codec import encode
from tests.support.amdtree import WithHardware
from tests.support.cc import library
from tests.support.cli import Answer, remedies_tested
from tests.support.extensions import Venv
from tests.support.tree import write_tree

DRIVER = (Path(__file__).parents[1] / "cuda/libcuda.c").read_text()
JAX = """
import os, sys, types
__version__ = "1.0"
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
class Matrix(list):
    def tolist(self): return self
    def __matmul__(self, other):
        drift = int(os.environ.get("DRIFT", 0))
        return Matrix([sum(a * b for a, b in zip(r, c)) + drift for c in zip(*other)] for r in self)
sys.modules["jax.numpy"] = types.SimpleNamespace(array=Matrix)
def jit(function): return function
def default_backend():
    if os.environ["CUDA_VISIBLE_DEVICES"] == "-1" or os.environ.get("JAX_PLATFORMS") == "cpu":
        return "cpu"
    open(os.environ["SEEN"], "w").write(os.environ["CUDA_VISIBLE_DEVICES"])
    return "gpu"
"""


@pytest.fixture
def audit(tmp_path):
    venv = Venv(tmp_path / "venv")
    write_tree(venv.site, {"jax/__init__.py": JAX})

    def audit(*flags, plugin=True, no_gpu=False, driver=DRIVER, only=("workload",), **variables):
        write_tree(venv.site, {"jax_plugins/xla_cuda13/__init__.py": ""} if plugin else {})
        libcuda = library(tmp_path / "driver/libcuda.so.1", driver, *flags)
        venv.package("jaxlib", "", "", "-Wl,--no-as-needed", libcuda)
        seen = tmp_path / "seen"
        env = {
            "LD_LIBRARY_PATH": str(libcuda.parent),
            "SEEN": str(seen),
            "XDG_STATE_HOME": str(tmp_path),
            **variables,
        }
        options = Options(targets=(str(venv.prefix),), only=only, no_gpu=no_gpu)
        machine = WithHardware(write_tree(tmp_path / "machine", {"dev/nvidia0": ""}))
        answer = Answer(json.dumps(encode(scan(options, env=env, root=machine))))
        assert not answer["failures"], answer["failures"][0]["traceback"]
        answer.given = seen.read_text() if seen.exists() else None
        answer.gaps = [gap["kind"] for gap in answer["not_checked"]]
        return answer

    return audit


def test_a_job_gets_one_of_the_visible_gpus_and_the_rest_is_not_checked(audit):
    answer = audit(driver=DRIVER.replace("*count = 1", "*count = 2"), CUDA_VISIBLE_DEVICES="5,3")
    assert (answer["findings"], answer.given, answer.gaps) == ([], "5", ["partial"])


def test_the_driver_runs_one_kernel_for_two_probes(audit, tmp_path):
    log = tmp_path / "launches"
    counting = DRIVER.replace("void **extra) {", f'void **extra) {{ system("echo >>{log}");')
    answer = audit(driver=counting, only=("cuda", "workload"))
    assert (answer.given, log.read_text()) == ("0", "\n")


@pytest.mark.parametrize(("code", "gap"), [(100, "no-hardware"), (999, "partial")])
def test_a_driver_that_does_not_start_is_asked_once(audit, tmp_path, code, gap):
    log = tmp_path / "starts"
    counting = DRIVER.replace("return INIT", f'system("echo >>{log}"); return INIT')
    answer = audit(f"-DINIT={code}", driver=counting)
    assert (answer.gaps, log.read_text()) == ([gap], "\n")


def test_a_variable_that_keeps_a_gpu_build_on_the_cpu_is_a_warning(audit):
    finding = audit(JAX_PLATFORMS="cpu").one("workload.cpu-fallback")
    assert (finding["severity"], finding["verdict"]) == ("warning", "confirmed")
    assert [change["subject"] for change in remedies_tested(finding)[0]["changes"]] == ["JAX_PLATFORMS"]


@pytest.mark.parametrize("plugin", [True, False])
def test_only_a_cpu_build_is_said_to_leave_the_gpu_unused(audit, plugin):
    (line,) = (done["summary"] for done in audit(plugin=plugin)["checked"] if done["subject"] == "JAX 1.0")
    assert ("CPU build" in line) != plugin


def test_wrong_values_are_found(audit):
    finding = audit(DRIFT="1").one("workload.job-fails")
    assert "wrong-value" in [experiment["outcome"] for experiment in finding["experiments"]]


@pytest.mark.parametrize(
    ("flags", "how", "gaps"),
    [
        (["-DCOMPUTE_MODE=3"], {}, ["blocked"]),
        (["-DINIT=100"], {}, ["no-hardware"]),
        ([], {"no_gpu": True}, ["excluded"]),
        ([], {"plugin": False}, []),
    ],
    ids=["exclusive", "hidden", "no-gpu", "cpu-build"],
)
def test_a_gpu_that_is_not_for_the_job_is_left_alone(audit, flags, how, gaps):
    answer = audit(*flags, **how)
    assert (answer["findings"], answer.given, answer.gaps) == ([], None, gaps)
    assert "JAX 1.0" in [done["subject"] for done in answer["checked"]]
