"""Real releases of Triton, ahead of time."""

import pytest

from tests.support.cli import culprit_paths, remedies_tested, scan_json
from tests.support.numeric import site_packages, triton_copy, triton_venv

OCML = "backends/amd/lib/ocml.bc"


def scan(*arguments, **how):
    return scan_json("--only", "triton", "--no-gpu", "--timeout", 120, *arguments, **how)


@pytest.mark.parametrize("version", ["3.1.0", "3.6.0", "3.9.0"])
def test_healthy_releases_compile_for_both_vendors(version):
    answer = scan(triton_venv(version))
    assert not answer["findings"]
    assert answer["checked"][0]["summary"] == f"Triton {version}: add, exp, sin compiled for gfx90a and sm_90"
    assert "there is no GPU" in answer.reasons("triton")


def test_newer_bitcode_breaks_sin_and_not_addition(tmp_path):
    newer = (site_packages(triton_venv("3.9.0")) / "triton" / OCML).read_bytes()
    prefix = triton_copy("3.1.0", tmp_path / "venv", {OCML: newer})
    found = scan(prefix).one("triton")
    assert (found["id"], found["severity"], found["verdict"]) == (
        "triton.bitcode-too-new",
        "error",
        "confirmed",
    )
    assert {e["label"]: (e["outcome"], e["stage"]) for e in found["experiments"]} == {
        "Triton: addition for gfx90a": ("passed", None),
        "Triton: tl.exp for gfx90a": ("passed", None),
        "Triton: tl.sin for gfx90a": ("error", "link bitcode"),
    }
    assert str(site_packages(prefix) / "triton" / OCML) in culprit_paths(found)
    assert scan("--static", prefix).one("triton.bitcode-too-new")["verdict"] == "suspected"


def test_a_crash_in_a_math_function_is_named_by_its_stage(tmp_path):
    """The symptom of ROCm/triton#595, staged in the code that links the bitcode."""
    name, call = "backends/nvidia/compiler.py", b"llvm.link_extern_libs(llvm_mod, paths)"
    source = (site_packages(triton_venv("3.6.0")) / "triton" / name).read_bytes()
    crashing = source.replace(call, b"__import__('ctypes').string_at(1)")
    found = scan(triton_copy("3.6.0", tmp_path / "venv", {name: crashing})).one("triton")
    assert (found["key"], found["verdict"]) == ("triton.math-fails:cuda", "confirmed")
    assert found["experiments"][-1]["crash"]["signal"] == "SIGSEGV"
    assert (found["experiments"][-1]["stage"], found["cause_kind"]) == ("llir", "unknown")


def test_a_variable_that_names_damaged_bitcode(tmp_path):
    (tmp_path / "libdevice.bc").write_text("not bitcode")
    found = scan(triton_venv("3.6.0"), env={"TRITON_LIBDEVICE_PATH": tmp_path / "libdevice.bc"}).one("triton")
    assert (found["key"], found["verdict"]) == ("triton.bitcode-damaged:cuda", "confirmed")
    assert remedies_tested(found)[0]["summary"] == "Unset TRITON_LIBDEVICE_PATH"


def test_a_linker_that_does_not_work(tmp_path):
    linker = tmp_path / "ld.lld"
    linker.write_text('#!/bin/sh\n[ "$1" = --version ]\n')
    linker.chmod(0o755)
    found = scan(triton_venv("3.1.0"), env={"TRITON_HIP_LLD_PATH": linker}).one("triton")
    assert (found["key"], found["verdict"]) == ("triton.compile-fails:hip", "confirmed")
    assert found["experiments"][-1]["stage"] == "hsaco"
    assert str(linker) in culprit_paths(found)
    assert any("Set TRITON_HIP_LLD_PATH=" in remedy["summary"] for remedy in remedies_tested(found))


def test_a_preloaded_llvm_crashes_the_import():
    found = scan(triton_venv("3.9.0"), env={"LD_PRELOAD": "libLLVM-15.so.1"}).one("triton")
    assert (found["id"], found["verdict"]) == ("triton.import-fails", "confirmed")
    assert remedies_tested(found)[0]["summary"] == "Remove libLLVM-15.so.1 from LD_PRELOAD"
