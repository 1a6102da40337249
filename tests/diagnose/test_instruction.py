"""SIGILL under `envaudit run`."""

import platform
import signal
import subprocess

import pytest

from envaudit.diagnose.instruction import decode
from tests.support.cc import library, program
from tests.support.cli import culprit_paths
from tests.support.runs import run_json

pytest.importorskip("iced_x86")
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the instructions are x86-64's")

RULE = "run.instruction-set"
# No processor has both.
RARE = {"XOP": "vprotd $1, %xmm1, %xmm0", "AVX512_4VNNIW": "vp4dpwssd (%rsp), %zmm4, %zmm0"}


def calling(folder, body):
    source = f"#include <signal.h>\nvoid kernel(void) {{ {body}; }}"
    kernel = library(folder / "libopenblas-0123abcd.so.1", source)
    main = "void kernel(void); int main(void) { kernel(); }"
    return program(folder / "app", main, kernel, f"-Wl,-rpath,{folder}"), kernel


def test_the_missing_extension_and_its_library_are_named(tmp_path):
    built = {name: calling(tmp_path / name, f'__asm__("{code}")') for name, code in RARE.items()}
    extension = next(name for name in built if subprocess.run(built[name][0], check=False).returncode)
    app, kernel = built[extension]
    answer = run_json("sh", "-c", '"$0"; exit $?', app)
    (finding,) = answer["findings"]
    assert answer.status == 128 + signal.SIGILL
    assert (finding["key"], finding["variant"], finding["severity"]) == (
        f"{RULE}:libopenblas",
        extension,
        "error",
    )
    assert list(culprit_paths(finding)) == [str(kernel)]
    assert answer["run"]["explained_by"] == [finding["key"]]
    assert finding["remedies"][0]["changes"][0]["kind"] == "advice"
    (forced,) = run_json(app, env={"OPENBLAS_CORETYPE": "Bulldozer"})["findings"]
    assert forced["remedies"][0]["changes"][0]["subject"] == "OPENBLAS_CORETYPE"


@pytest.mark.parametrize("body", ["__builtin_trap()", "raise(SIGILL)", '__asm__(".byte 0x06")'])
def test_other_illegal_instructions_blame_no_extension(tmp_path, body):
    answer = run_json(calling(tmp_path, body)[0])
    assert answer["run"]["crash"]["signal"] == "SIGILL"
    assert not [f for f in answer["findings"] if f["id"] == RULE or f["severity"] != "info"]


@pytest.mark.parametrize(
    ("code", "flags", "lacking"),
    [
        ("c5fc58c1", "sse2", ("AVX",)),
        ("c5fdfec1", "avx", ("AVX2",)),
        ("c4e27199c2", "avx avx2", ("FMA",)),
        ("c4e3796ac210", "avx fma", ("FMA4",)),
        ("62f17d28fcc1", "avx512f", ("AVX512VL", "AVX512BW")),
        ("62f27d4850c1", "avx512f", ("AVX512_VNNI",)),
        ("c4e27b49c0", "avx512f", ("AMX_TILE",)),
        ("c4e27b49c0", "amx_tile", ()),
        ("c4e2fbf5c1", "bmi1", ("BMI2",)),
        ("660f3837c1", "sse4_1", ("SSE4_2",)),
        ("f20f7cc1", "pni", ()),
    ],
)
def test_only_what_the_processor_does_not_report_is_lacking(code, flags, lacking):
    instruction = decode(bytes.fromhex(code), flags.split())
    assert instruction.needs
    assert (instruction.lacking, instruction.is_trap) == (lacking, False)


def test_ud2_is_a_trap():
    assert decode(bytes.fromhex("0f0b"), []).is_trap
