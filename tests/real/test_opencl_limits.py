"""Healthy vendors under a hard `ulimit -v`, which no canary can raise."""

import resource

import pytest

from tests.support import icd
from tests.support.cli import report_json

MB = 10**6
HAS_ROOM = "mmap(0, 1 << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED"
HUNGRY = {
    "crashes": {"top": "#include <sys/mman.h>", "build": f"if (!({HAS_ROOM})) abort()"},
    "loses its device": {"top": "#include <sys/mman.h>", "device": f"({HAS_ROOM} ? 2 : 0)"},
    "is dropped": {"top": "char room[1 << 30];"},
}


def under_limit(megabytes, command, folder):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes * MB, megabytes * MB))

    return report_json(command, "--only", "opencl", env=icd.using(folder), preexec_fn=limit)


@pytest.mark.parametrize("megabytes", [700, 1000])
def test_pocl_and_rusticl_are_not_blamed_and_nothing_is_planned(tmp_path, megabytes):
    folder = icd.vendor_folder(tmp_path, pocl=icd.POCL, rusticl=icd.RUSTICL)
    answer = under_limit(megabytes, "fix", folder)
    assert (answer["findings"], answer["fix"]["offers"]) == ([], [])
    devices = [item for item in answer["inventory"] if item["kind"] == "device"]
    # How much they need depends on the number of processors.
    assert "ulimit -v" in answer.reasons("opencl") or len(devices) == 2


@pytest.mark.parametrize("symptom", HUNGRY)
def test_a_vendor_that_needs_more_address_space_is_not_checked(tmp_path, symptom):
    vendors = {
        "good": icd.c_vendor(tmp_path, "good"),
        "big": icd.c_vendor(tmp_path, "big", **HUNGRY[symptom]),
    }
    folder = icd.vendor_folder(tmp_path / "vendors", **vendors)
    answer = under_limit(1000, "scan", folder)
    assert answer["findings"] == []
    assert "ulimit -v" in answer.reasons("opencl")
    free = report_json("scan", "--only", "opencl", env=icd.using(folder))
    assert (free["findings"], free["not_checked"]) == ([], [])
