"""The rules on the driver, the device nodes and the variables, on root trees."""

import os
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.host import kfd
from envaudit.host.root import Root
from envaudit.host.user import User
from envaudit.probes.rocm import PROBE
from envaudit.probes.rocm.facts import gpus, isa
from envaudit.probes.rocm.rules.kernel import kernel_driver
from tests.support import amdtree
from tests.support.cli import scan_json
from tests.support.tree import write_tree


def fixes(finding):
    return " | ".join(remedy["summary"] for remedy in finding["remedies"])


def test_fedora_41_with_a_gfx803_is_healthy_and_listed(tmp_path):
    answer = scan_json("--only", "rocm", "--root", amdtree.fedora41(tmp_path))
    assert (answer.status, answer["findings"]) == (0, [])
    items = {item["name"]: item for item in answer["inventory"]}
    assert items["gfx803 (KFD node 1)"]["state"] == "usable"
    assert (items["ROCm in /usr/lib64"]["version"], items["ROCm in /usr/lib64"]["state"]) == ("6.2", "in use")
    assert items["libamd_comgr.so.2"]["path"] == "/usr/lib64/libamd_comgr.so.2.8.60200"
    assert "only read" in answer.reasons("rocm")


def test_rocm_without_a_gpu_is_not_checked(tree, audit):
    answer = audit(root=tree(), HIP_VISIBLE_DEVICES="", HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert not answer["findings"]
    assert not answer["checked"]
    assert "no AMD GPU" in answer.reasons("rocm")


def test_a_gpu_without_rocm_raises_no_alarm(tmp_path, audit):
    answer = audit(root=amdtree.system(amdtree.hardware(tmp_path, "gfx1030", driver=None)))
    assert not answer["findings"]
    assert answer.reasons("rocm") == "ROCm is not installed"
    assert answer["inventory"][0]["state"] == "not in KFD; driver: none"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "No driver is bound"),
        ({"proc/cmdline": "ro nomodeset quiet\n"}, "started with nomodeset"),
        ({"proc/cmdline": "modprobe.blacklist=nouveau,amdgpu\n"}, "started with modprobe.blacklist"),
        ({"etc/modprobe.d/b.conf": "# blacklist radeon\nblacklist amdgpu\n"}, "/etc/modprobe.d/b.conf keeps"),
        ({"etc/modprobe.d/b.conf": "# blacklist amdgpu\n"}, "No driver is bound"),
        ({"usr/lib/modules/6.14.0/modules.dep": ""}, "has no amdgpu module on disk"),
        ({"proc/modules": "amdgpu 1 0 - Live 0x0\n"}, "loaded but not bound"),
    ],
)
def test_amdgpu_not_loaded(tree, audit, files, cause):
    finding = audit(root=write_tree(tree("gfx1030", driver=None), files)).one("rocm.driver-not-loaded")
    assert (finding["severity"], finding["verdict"]) == ("error", "predicted")
    assert cause in finding["cause"]


@pytest.mark.parametrize(("driver", "files"), [("vfio-pci", {}), ("radeon", {}), (None, {".dockerenv": ""})])
def test_a_gpu_that_is_not_this_systems_to_use_raises_no_alarm(tree, audit, driver, files):
    assert not audit(root=write_tree(tree("gfx803", driver=driver), files)).alarms


@pytest.mark.parametrize("node", ["dev/kfd", "dev/dri/renderD128"])
@pytest.mark.parametrize("container", [False, True])
def test_a_missing_node(tree, audit, node, container):
    root = write_tree(tree("gfx90a"), {"run/.containerenv": ""} if container else {})
    (root / node).unlink()
    finding = audit(root=root).one("rocm.device-access")
    assert f"/{node}" in finding["title"]
    assert finding["severity"] == ("info" if container and node == "dev/kfd" else "error")
    assert ("--device" in fixes(finding)) == container


def test_a_container_with_no_gpu_or_with_one_of_two_is_healthy(tree, audit):
    root = write_tree(tree("gfx90a", "gfx90a"), {".dockerenv": ""})
    (root / "dev/dri/renderD128").unlink()
    assert not audit(root=root)["findings"]
    (root / "dev/dri/renderD129").unlink()
    (root / "dev/kfd").unlink()
    answer = audit(root=root)
    assert not answer["findings"]
    assert "given no AMD GPU" in answer.reasons("rocm")


def test_a_tree_without_dev_is_not_checked_for_access(tree, audit):
    shutil.rmtree((root := tree("gfx803")) / "dev")
    answer = audit(root=root)
    assert not answer["findings"]
    assert "has no /dev" in answer.reasons("rocm")


def test_access_follows_the_mode_and_the_users_groups(tree):
    root = tree("gfx1030")
    group = os.getegid() or amdtree.RENDER_GROUP
    os.chown(root / "dev/kfd", -1, group)
    (root / "dev/kfd").chmod(0o660)
    (root / "etc/group").write_text(f"render:x:{group}:\n")

    def findings(*groups):
        user = User("ada", 54321, 54321, groups, "/")
        return list(kernel_driver(gpus.read_machine(Root(str(root)), user), {}))

    (denied,) = findings()
    assert (denied.key, denied.severity) == ("rocm.device-access:denied", "error")
    assert denied.remedies[0].changes[0].subject == 'sudo usermod -aG render "$USER"'
    assert findings(group) == []


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("gfx1030", "10.3.0"),
        ("10.3", "10.3.0"),
        ('"10.3.0"', "10.3.0"),
        ("10.3.0 ", "10.3.0"),
        ("", None),
        ("64.0.0", None),
    ],
)
def test_malformed_override(tree, audit, value, meant):
    finding = audit(root=tree("gfx1031"), HSA_OVERRIDE_GFX_VERSION=value).one("rocm.")
    assert (finding["id"], finding["severity"]) == ("rocm.override-malformed", "error")
    unset = "Unset HSA_OVERRIDE_GFX_VERSION"
    assert fixes(finding) == (f"Set HSA_OVERRIDE_GFX_VERSION={meant} | {unset}" if meant else unset)


def test_a_malformed_override_that_no_gpu_reads_is_only_mentioned(tree, audit):
    answer = audit(root=tree("gfx1031"), HSA_OVERRIDE_GFX_VERSION="x", HSA_OVERRIDE_GFX_VERSION_1="10.3.0")
    assert answer.one("rocm.")["severity"] == "info"


@pytest.mark.parametrize(
    ("targets", "value", "expected"),
    [
        (["gfx90a"], "10.3.0", ("error", "predicted")),
        (["gfx803"], "9.0.0", ("error", "predicted")),
        (["gfx1010"], "10.3.0", ("warning", "suspected")),
        (["gfx1100"], "11.0.9", ("warning", "suspected")),
        (["gfx1100", "gfx1036"], "11.0.0", ("warning", "predicted")),
        (["gfx1031"], "10.3.0", None),
        (["gfx1103"], "11.0.2", None),
        (["gfx90c"], "9.0.0", None),
        (["gfx90a"], "9.0.10", None),
        (["gfx803"], "8.0.3", None),
        (["gfx1172"], "11.0.0", None),
    ],
)
def test_wrong_override(tree, audit, targets, value, expected):
    found = audit(root=tree(*targets), HSA_OVERRIDE_GFX_VERSION=value)["findings"]
    assert [(f["id"], f["severity"], f["verdict"]) for f in found] == (
        [("rocm.override-wrong", *expected)] if expected else []
    )
    if len(targets) > 1:
        assert "HSA_OVERRIDE_GFX_VERSION_1 in place" in fixes(found[0])


def test_an_override_that_misfits_only_a_hidden_gpu_is_fine(tree, audit):
    assert not audit(
        root=tree("gfx1100", "gfx1036"), HSA_OVERRIDE_GFX_VERSION="11.0.0", ROCR_VISIBLE_DEVICES=0
    )["findings"]


@pytest.mark.parametrize(
    ("variables", "culprit"),
    [
        ({"ROCR_VISIBLE_DEVICES": ""}, "ROCR_VISIBLE_DEVICES"),
        ({"ROCR_VISIBLE_DEVICES": "2,0"}, "ROCR_VISIBLE_DEVICES"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000abc"}, "ROCR_VISIBLE_DEVICES"),
        ({"HIP_VISIBLE_DEVICES": "-1"}, "HIP_VISIBLE_DEVICES"),
        ({"HIP_VISIBLE_DEVICES": "all"}, "HIP_VISIBLE_DEVICES"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES"),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, "HIP_VISIBLE_DEVICES"),
        ({"ROCR_VISIBLE_DEVICES": "0,0,1", "HIP_VISIBLE_DEVICES": "1"}, "HIP_VISIBLE_DEVICES"),
        ({"ROCR_VISIBLE_DEVICES": "0,1,0", "HIP_VISIBLE_DEVICES": "1"}, None),
        ({"GPU_DEVICE_ORDINAL": "7"}, "GPU_DEVICE_ORDINAL"),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}, None),
        ({"ROCR_VISIBLE_DEVICES": " 0x1 , 9"}, None),
        ({"ROCR_VISIBLE_DEVICES": "gpu-000000000000ABC1"}, None),
        ({"HIP_VISIBLE_DEVICES": "GPU-000000000000abc0"}, None),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": ""}, None),
        ({"ROCR_VISIBLE_DEVICES": "", "SLURM_JOB_ID": "7"}, None),
    ],
)
def test_visibility(tree, audit, variables, culprit):
    alarms = audit(root=tree("gfx90a", "gfx90a"), **variables).alarms
    assert [finding["key"] for finding in alarms] == ([f"rocm.devices-hidden:{culprit}"] if culprit else [])


def test_cuda_visible_devices_beside_an_nvidia_gpu_is_taken_to_be_for_that(tree, audit):
    card = {
        f"sys/bus/pci/devices/0000:09:00.0/{name}": text
        for name, text in (("class", "0x030000"), ("vendor", "0x10de"))
    }
    finding = audit(root=write_tree(tree("gfx1036"), card), CUDA_VISIBLE_DEVICES=1).one("rocm.devices-hidden")
    assert finding["severity"] == "info"
    assert "HIP_VISIBLE_DEVICES=0" in fixes(finding)


values = st.text('0123456789xXabGPU-+,. "\n٣', max_size=24)


@given(st.dictionaries(st.sampled_from([gpus.OVERRIDE, gpus.RUNTIME_FILTER, *gpus.HIP_FILTERS]), values))
def test_any_variables_give_some_of_the_gpus_or_name_the_one_that_hides_them(variables):
    nodes = tuple(kfd.Node(n, "gfx90a", None, "", {"unique_id": 0xAB0 + n}) for n in (1, 2))
    view = gpus.hip_view(gpus.Machine(nodes=nodes), gpus.Habits(), variables)
    assert len({gpu.node for gpu in view.gpus}) == len(view.gpus)
    assert bool(view.gpus) != (view.hidden_by in variables)


@given(st.integers(0, 63), st.integers(0, 15), st.integers(0, 15))
def test_overrides_and_names_agree_with_the_kernels_numbering(major, minor, stepping):
    name = kfd.gfx_name(major * 10000 + minor * 100 + stepping)
    assert isa.parse_override(isa.as_override(name)) == name


@given(
    st.binary(max_size=200)
    | st.text("simd_count gfx_target_version 0123456789\n", max_size=200).map(str.encode)
)
def test_any_topology_file_is_read(tmp_path_factory, content):
    folder = write_tree(
        tmp_path_factory.getbasetemp() / "topology", {f"{amdtree.TOPOLOGY}/1/properties": content}
    )
    assert [node.number for node in kfd.nodes(Root(str(folder)))] in ([], [1])


def test_a_node_that_a_cgroup_makes_unreadable_takes_no_number(tree, audit):
    root = write_tree(tree("gfx90a", "gfx1031"), {f"{amdtree.TOPOLOGY}/1/properties": ""})
    assert audit(root=root, HSA_OVERRIDE_GFX_VERSION_1="11.0.0").one("rocm.")["id"] == "rocm.override-wrong"
    assert not audit(root=root, HSA_OVERRIDE_GFX_VERSION_2="11.0.0")["findings"]


def test_an_old_kernel_names_the_chip_in_place_of_its_target(tmp_path):
    node = f"{amdtree.TOPOLOGY}/1"
    write_tree(tmp_path, {f"{node}/properties": "simd_count 144\n", f"{node}/name": "polaris10\n"})
    assert [node.gfx for node in kfd.nodes(Root(str(tmp_path)))] == ["gfx803"]


def test_every_rule_has_a_page():
    sources = "".join(path.read_text() for path in PROBE.pages.parent.rglob("*.py"))
    ids = set(re.findall(r'"(rocm\.(?:[a-z]+-[a-z-]+|hardware))"', sources))
    shared = {"rocm.cannot-build", "rocm.toolkit-mismatch"}
    assert ids | shared == {page.stem for page in PROBE.pages.glob("*.md")}
