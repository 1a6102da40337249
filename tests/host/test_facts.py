"""Variables, the state folder, users, the distribution and devices."""

import os
import pwd
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envaudit.host import devices, kfd, machine, user, variables
from envaudit.host.root import Root
from envaudit.host.state import state_folder
from tests.support.tree import write_tree

NODES = "sys/devices/virtual/kfd/kfd/topology/nodes"


def test_only_variables_that_matter_are_kept():
    kept = {"CUDA_VISIBLE_DEVICES": "", "KMP_DUPLICATE_LIB_OK": "TRUE", "LD_PRELOAD": "a.so"}
    dropped = {
        "HOME": "/h",
        "OLD_PRELOAD": "x",
        "TRITON_API_KEY": "s",
        "CUDA_REPO_TOKEN": "s",
        "LDFLAGS": "-s",
    }
    assert variables.relevant(dropped | kept) == kept


@pytest.mark.parametrize(
    ("uid", "env", "base"),
    [
        (0, {"XDG_STATE_HOME": "/state"}, "/state/envaudit"),
        (0, {"HOME": "/root"}, "/var/lib/envaudit"),
        (1000, {"HOME": "/home/a", "XDG_STATE_HOME": "relative"}, "/home/a/.local/state/envaudit"),
    ],
)
def test_state_is_kept_by_host(monkeypatch, uid, env, base):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    assert state_folder(env) == Path(base, os.uname().nodename)


def test_the_invoking_user_counts_only_for_root(monkeypatch):
    other = next(entry for entry in pwd.getpwall() if entry.pw_uid)
    env = {"SUDO_UID": str(other.pw_uid)}
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert (user.invoking_user(env).name, user.invoking_user(env).gid) == (other.pw_name, other.pw_gid)
    assert user.invoking_user({"SUDO_UID": "987654", "SUDO_GID": "77"}).groups == (77,)
    assert [user.invoking_user({"SUDO_UID": text}) for text in ("0", "", "-1", "x")] == [None] * 4
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert user.invoking_user(env) is None


def test_a_foreign_root_is_described_by_its_own_files(tmp_path):
    files = {
        "usr/lib/os-release": '# c\nNAME=Fedora\nPRETTY_NAME="Fedora Linux 43"\n',
        "etc/hostname": "node7\n",
        "bin/sh": b"\x7fELF\2\1" + bytes(12) + b"\xb7\0",
    }
    write_tree(tmp_path, files, {"etc/os-release": "/usr/lib/os-release"})
    host = machine.describe(Root(str(tmp_path)), {"LD_PRELOAD": "a.so", "HOME": "/h"})
    assert (host.name, host.distribution, host.architecture) == ("node7", "Fedora Linux 43", "aarch64")
    assert (host.kernel, host.home, host.variables) == ("", "", {})


@pytest.mark.parametrize(
    ("content", "expected"),
    [('NAME="A \\"B\\""\r\nVERSION_ID=9\r\n', 'A "B" 9'), ('NAME="unclosed\n', ""), (b"NAME=\xff\n", "")],
)
def test_os_release_is_read_as_a_shell_would_or_not_at_all(tmp_path, content, expected):
    write_tree(tmp_path, {"etc/os-release": content})
    assert machine.describe(Root(str(tmp_path)), {}).distribution == expected


def pci(address, kind, vendor):
    values = {"class": kind, "vendor": vendor, "device": "0x67df"}
    return {f"sys/bus/pci/devices/{address}/{name}": f"{value}\n" for name, value in values.items()}


def test_gpus_are_display_devices_and_amds_accelerators(tmp_path):
    files = pci("1", "0x030200", "0x10de") | pci("2", "0x120000", "0x1002") | pci("3", "0x120000", "0x8086")
    files |= pci("4", "0x040300", "0x1002") | {"sys/bus/pci/devices/2/drm/renderD129/dev": ""}
    write_tree(tmp_path, files, {"sys/bus/pci/devices/2/driver": "../../drivers/amdgpu"})
    assert devices.gpus(Root(str(tmp_path))) == (
        devices.Gpu("1", "nvidia", 0x67DF, None),
        devices.Gpu("2", "amd", 0x67DF, "amdgpu", "/dev/dri/renderD129"),
    )


def test_kfd_names_its_gpus_and_skips_cpus(tmp_path):
    files = {
        f"{NODES}/0/properties": "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n",
        f"{NODES}/2/properties": "simd_count 144\ngfx_target_version 0\n",
        f"{NODES}/2/name": "polaris10\n",
        f"{NODES}/10/properties": "simd_count 440\ngfx_target_version 90010\ndrm_render_minor 128\n",
    }
    found = kfd.nodes(Root(str(write_tree(tmp_path, files))))
    assert [(n.number, n.gfx, n.render_node) for n in found] == [
        (2, "gfx803", None),
        (10, "gfx90a", "/dev/dri/renderD128"),
    ]
    assert [kfd.gfx_name(number) for number in (80003, 90402, 110000)] == ["gfx803", "gfx942", "gfx1100"]


@settings(max_examples=30)
@given(st.binary(max_size=40))
def test_damaged_system_files_give_no_devices(tmp_path_factory, noise):
    names = [f"{NODES}/1/properties", "sys/bus/pci/devices/1/vendor", "etc/os-release", "bin/sh"]
    root = Root(str(write_tree(tmp_path_factory.mktemp("root"), dict.fromkeys(names, noise))))
    assert (kfd.nodes(root), devices.gpus(root), machine.describe(root, {}).architecture) == ((), (), "")
