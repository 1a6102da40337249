"""Real releases of Triton before 3.0. They need a GPU and PyTorch to compile, and get stand-ins."""

import json
import os
import shutil
from pathlib import Path

import pytest

from envaudit.audit.options import Options
from envaudit.audit.scanner import scan
from envaudit.report.codec import encode
from tests import support
from tests.support import cc
from tests.support.amdtree import WithHardware
from tests.support.cli import Answer, remedies_tested
from tests.support.numeric import site_packages, triton_copy
from tests.support.tree import write_tree

SUPPORT = Path(support.__file__).parent
# 2.2 has a function for each stage, and 2.3 a class for each back end.
pytestmark = pytest.mark.parametrize("version", ["2.2.0", "2.3.1"])


@pytest.fixture
def driver(tmp_path):
    library = cc.library(tmp_path / "driver/libcuda.so.1", (SUPPORT / "cuda_stand_in.c").read_text(), "-lm")
    library.with_suffix("").symlink_to(library.name)
    return library.parent


@pytest.fixture
def audit(version, driver, tmp_path):
    def audit(replacing=(), **variables):
        prefix = triton_copy(version, tmp_path / "venv", dict(replacing))
        shutil.copy(SUPPORT / "torch_stand_in.py", site_packages(prefix) / "torch.py")
        env = {
            "PATH": os.environ["PATH"],
            "LD_LIBRARY_PATH": driver,
            "TRITON_LIBCUDA_PATH": driver,
        } | variables
        report = scan(
            Options(targets=(str(prefix),), only=("triton",), timeout=120),
            env={name: str(value) for name, value in env.items() if value},
            root=WithHardware(write_tree(tmp_path / "machine", {"dev/nvidia0": ""})),
        )
        assert not report.failures, report.failures[0].traceback
        return Answer(json.dumps(encode(report)))

    return audit


def test_the_kernels_go_through_triton_jit(version, audit):
    answer = audit()
    assert not answer["findings"]
    assert (
        answer["checked"][0]["summary"]
        == f"Triton {version}: add, exp, sin gave the right values on Stand-in"
    )


def test_damaged_bitcode_breaks_sin_and_not_addition(audit):
    found = audit({"third_party/cuda/lib/libdevice.10.bc": b"not bitcode"}).one("triton")
    assert (found["key"], found["verdict"]) == ("triton.bitcode-damaged:cuda", "confirmed")
    stages = {each["label"]: each["stage"] for each in found["experiments"]}
    assert (stages["Triton: addition on the GPU"], stages["Triton: tl.sin on the GPU"]) == (None, "llir")


def test_an_assembler_that_fails_is_named_by_its_stage(audit, tmp_path):
    write_tree(tmp_path, {"ptxas": '#!/bin/sh\n[ "$1" = --version ] && echo "release 12.1"\n'})
    found = audit(TRITON_PTXAS_PATH=tmp_path / "ptxas").one("triton.compile-fails")
    assert found["experiments"][-1]["stage"] == "cubin"
    assert remedies_tested(found)[0]["summary"] == "Unset TRITON_PTXAS_PATH"


def test_a_driver_without_the_link_that_triton_asks_for(audit, driver):
    (driver / "libcuda.so").unlink()
    found = audit(TRITON_LIBCUDA_PATH=None).one("triton.compile-fails")
    assert found["verdict"] == "confirmed"
    assert "libcuda.so" in found["cause"]
