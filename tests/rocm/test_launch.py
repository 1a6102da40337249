"""The canaries, against a C stand-in for AMD's runtimes on a machine whose /sys shows a gfx1031."""

import functools
import sys
import sysconfig
import venv

import pytest

from tests.support import amdtree, cc
from tests.support.bundles import bundle, with_code
from tests.support.cli import culprit_paths, remedies_tested, scan_json
from tests.support.tree import write_tree


@pytest.fixture(scope="module")
def hip(tmp_path_factory):
    return amdtree.stand_in(tmp_path_factory.mktemp("rocm") / "lib", "gfx1031")


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory, audit, hip):
    machine = amdtree.hardware(tmp_path_factory.mktemp("machine"), "gfx1031")
    return functools.partial(audit, machine=machine, LD_LIBRARY_PATH=hip.parent)


def only(answer, rule, severity="error"):
    finding = answer.one("rocm.")
    assert (finding["id"], finding["severity"], finding["verdict"]) == (rule, severity, "confirmed"), finding[
        "caveat"
    ]
    return finding


def cures(finding):
    return [remedy["summary"] for remedy in remedies_tested(finding)]


def test_a_kernel_runs_and_its_values_are_checked(on_gpu):
    answer = on_gpu()
    assert (answer["findings"], answer["not_checked"]) == ([], [])
    assert "kernel ran on gfx1031" in [done["summary"] for done in answer["checked"]]
    canaries = {item["name"]: item["state"] for item in answer["inventory"] if item["kind"] == "canary"}
    assert canaries == dict.fromkeys(["hiprtc for gfx1031", "hsa_init", "HIP kernel"], "passed")


@pytest.mark.parametrize(
    ("fault", "rule", "severity", "detail"),
    [
        ("wrong-value", "rocm.launch-fails", "warning", "computed 63 × 63 + 0.5 as 3970.5"),
        ("launch", "rocm.launch-fails", "error", "hipModuleLaunchKernel returned 719"),
        ("crash-in-init", "rocm.init-fails", "error", "SIGSEGV"),
        ("unknown-gpu", "rocm.init-fails", "error", "shows no GPU"),
        ("compile", "rocm.compile-fails", "error", "'limits' file not found"),
        ("old", "rocm.gpu-unsupported", "error", "hiprtcCompileProgram returned 6"),
    ],
)
def test_each_layers_failure_gives_one_finding(on_gpu, hip, fault, rule, severity, detail):
    finding = only(on_gpu(STAND_IN_FAULT=fault), rule, severity)
    assert detail in finding["experiments"][-1]["detail"]
    assert {path.rpartition("/")[0] for path in culprit_paths(finding)} == {str(hip.parent)}


def test_a_full_gpu_is_not_checked(on_gpu):
    answer = on_gpu(STAND_IN_FAULT="full")
    assert not answer["findings"]
    assert "out of memory" in answer.reasons("rocm")


def test_a_variable_that_no_rule_knows_is_found_by_trial(on_gpu):
    finding = only(on_gpu(HSA_STAND_IN_POISON=1, HSA_ENABLE_SDMA=0), "rocm.init-fails")
    assert cures(finding) == ["Unset HSA_STAND_IN_POISON"]
    assert finding["cause_kind"] == "setting"


def test_the_cause_search_launches_nothing_under_another_generations_override(on_gpu, tmp_path):
    """Taking the override of node 1 away would put the general one in force."""
    overrides = {"HSA_OVERRIDE_GFX_VERSION": "11.0.0", "HSA_OVERRIDE_GFX_VERSION_1": "10.3.1"}
    answer = on_gpu(STAND_IN_FAULT="launch", STAND_IN_LAUNCHES=tmp_path / "log", **overrides)
    assert only(answer, "rocm.launch-fails")["cause_kind"] == "unknown"
    assert set((tmp_path / "log").read_text().split()) == {"gfx1031"}


def test_a_malformed_override_is_confirmed_and_cured(on_gpu):
    finding = only(on_gpu(HSA_OVERRIDE_GFX_VERSION="gfx1030"), "rocm.override-malformed")
    assert cures(finding) == ["Set HSA_OVERRIDE_GFX_VERSION=10.3.0", "Unset HSA_OVERRIDE_GFX_VERSION"]


def test_no_kernel_is_launched_under_another_generations_override(on_gpu, tmp_path):
    finding = on_gpu(HSA_OVERRIDE_GFX_VERSION="11.0.0", STAND_IN_LAUNCHES=tmp_path / "log").one("rocm.")
    assert (finding["id"], finding["verdict"]) == ("rocm.override-wrong", "predicted")
    assert cures(finding) == ["Unset HSA_OVERRIDE_GFX_VERSION"]
    assert (tmp_path / "log").read_text() == "gfx1031\n"


def test_a_doubtful_override_that_works_is_cleared(on_gpu):
    assert on_gpu(HSA_OVERRIDE_GFX_VERSION="10.1.0").one("rocm.override-wrong")["verdict"] == "cleared"


def test_hidden_gpus_are_listed_but_never_used(on_gpu, tmp_path):
    answer = on_gpu(HIP_VISIBLE_DEVICES=1, STAND_IN_LAUNCHES=tmp_path / "log")
    assert cures(only(answer, "rocm.devices-hidden", "warning")) == ["Unset HIP_VISIBLE_DEVICES"]
    assert not (tmp_path / "log").exists()


def test_a_schedulers_choice_is_not_tried(on_gpu):
    finding = on_gpu(ROCR_VISIBLE_DEVICES=3, SLURM_JOB_ID=1).one("rocm.devices-hidden")
    assert (finding["verdict"], finding["experiments"], cures(finding)) == ("predicted", [], [])


@pytest.mark.parametrize("target", ["gfx1030", "gfx1031"])
def test_a_programs_code_is_loaded_through_its_own_rpath(on_gpu, hip, tmp_path, target):
    main, rpath = "int main(void) { return 0; }", f"-Wl,-rpath,{hip.parent}"
    app = with_code(tmp_path / "app", bundle(target), hip, rpath, source=main, build=cc.program)
    answer = on_gpu(app, LD_LIBRARY_PATH="")
    if target == "gfx1031":
        assert (answer["findings"], answer["not_checked"]) == ([], [])
    else:
        finding = only(answer, "rocm.no-code-object")
        assert "hipErrorNoBinaryForGpu" in finding["experiments"][-1]["detail"]
        assert cures(finding) == ["Have it pass for a gfx1030: set HSA_OVERRIDE_GFX_VERSION=10.3.0"]


def test_rocblas_without_data_is_confirmed_and_cured(on_gpu, hip, tmp_path):
    source = """#include <stdlib.h>
    void rocblas_initialize(void) { if (!getenv("HSA_OVERRIDE_GFX_VERSION")) abort(); }"""
    amdtree.install(tmp_path, "librocblas.so.4.2", "librocblas.so.4", hip, source=source)
    write_tree(tmp_path, {"rocblas/library/TensileLibrary_lazy_gfx1030.dat": ""})
    finding = only(on_gpu(LD_LIBRARY_PATH=f"{tmp_path}:{hip.parent}"), "rocm.no-rocblas-data")
    assert cures(finding) == ["Have it pass for a gfx1030: set HSA_OVERRIDE_GFX_VERSION=10.3.0"]


@pytest.mark.parametrize("breaks", [True, False])
def test_a_mix_is_settled_by_a_kernel(on_gpu, hip, tmp_path, breaks):
    source = "#include <stdlib.h>\n__attribute__((constructor)) static void f(void) {"
    source += 'setenv("STAND_IN_FAULT", "launch", 1); }' if breaks else "}"
    amdtree.install(tmp_path, "libhsa-runtime64.so.1.11.50700", "libhsa-runtime64.so.1", source=source)
    answer = on_gpu(LD_LIBRARY_PATH=f"{tmp_path}:{hip.parent}")
    if breaks:
        assert cures(only(answer, "rocm.mixed-releases"))[0] == f"Remove {tmp_path} from LD_LIBRARY_PATH"
    else:
        assert answer.one("rocm.")["verdict"] == "cleared"


def test_a_wheels_own_rocm_is_what_its_environment_is_tried_with(on_gpu, tmp_path):
    venv.create(tmp_path, symlinks=True)
    site = tmp_path / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
    own = amdtree.stand_in(site / "fast.libs", "gfx1031", release="5.7")
    module = site / f"fast/_gpu{sysconfig.get_config_var('EXT_SUFFIX')}"
    with_code(
        module, bundle("gfx90a"), own, "-Wl,-rpath,$ORIGIN/../fast.libs", source="void PyInit__gpu(void) {}"
    )
    answer = on_gpu(tmp_path, LD_LIBRARY_PATH="")
    finding = only(answer, "rocm.no-code-object")
    assert finding["experiments"][-1]["recipe"]["interpreter"].startswith(str(tmp_path))
    assert str(own) in [item["path"] for item in answer["inventory"]]


def test_no_gpu_starts_no_runtime(hip):
    env = {"LD_LIBRARY_PATH": hip.parent, "STAND_IN_FAULT": "crash-in-init"}
    answer = scan_json("--only", "rocm", "--no-gpu", env=env)
    assert (answer.status, answer["findings"]) == (0, [])
    assert "hsa_init" in answer.reasons("rocm")
