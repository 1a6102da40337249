import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from envaudit.report.records import NotChecked
from envaudit.report.sections import host_list
from tests.support.cli import envaudit, environment, report_json
from tests.support.tree import write_tree

SBATCH = Path(__file__).parents[2] / "packaging/cluster/envaudit.sbatch"


def groups(answer):
    return [group["hosts"] for group in answer["fleet"]["groups"]]


def test_hosts_are_grouped_and_the_odd_ones_explained(write, sample, tmp_path):
    for number in (1, 2, 10):
        host = replace(sample.host, name=f"gpu{number}", variables={"ROCR_VISIBLE_DEVICES": str(number)})
        write(host.name, findings=(), host=host, seconds=number)
    write("faulty")
    write(
        "gpu-lost", findings=(), inventory=tuple(item for item in sample.inventory if item.kind != "device")
    )
    write(
        "rebuilt",
        findings=(),
        inventory=tuple(replace(i, build_id="ff") if "comgr" in i.name else i for i in sample.inventory),
    )
    write("unchecked", findings=(), not_checked=(NotChecked("linkage", "no permission"),))
    answer = report_json("report", *sorted(tmp_path.glob("*.json")))
    assert groups(answer) == [["gpu1", "gpu2", "gpu10"], ["gpu-lost"], ["rebuilt"], ["unchecked"], ["faulty"]]
    first = [
        (group["differences"][0]["kind"], group["differences"][0]["subject"])
        for group in answer["fleet"]["groups"][1:]
    ]
    assert first == [
        ("vanished", "rocm device gfx90a (KFD node 1)"),
        ("version", "libamd_comgr.so.2"),
        ("state", "probe linkage"),
        ("finding", sample.findings[0].key),
    ]
    assert (answer.status, answer.one("")["evidence"][0]["text"]) == (1, "on faulty")
    text = envaudit("report", tmp_path).stdout
    assert all(
        words in text for words in ("7 hosts in 5 groups", "gpu[1-2],gpu10", "How group 5 (faulty) differs")
    )
    assert "gpu-lost" not in envaudit("report", tmp_path, "--redact").stdout


def test_a_host_without_a_report_is_listed_and_is_no_pass(write, tmp_path):
    good = write("good", findings=())
    write_tree(
        tmp_path,
        {"cut.json": good.read_text()[:300], "later.json": '{"schema_version": 9}', "silent.json": ""},
    )
    answer = report_json("report", tmp_path, tmp_path / "absent.json", good)
    assert (answer.status, groups(answer)) == (2, [["good"]])
    assert [failure["host"] for failure in answer["fleet"]["failed"]] == ["cut", "later", "silent", "absent"]
    assert "4 hosts without a report" in envaudit("report", tmp_path, tmp_path / "absent.json").stdout


def test_hosts_of_one_name_are_told_apart_by_their_files(write, sample):
    answer = report_json("report", write("a", host=sample.host), write("b", host=sample.host))
    assert groups(answer) == [["a", "b"]]


@pytest.mark.parametrize(
    ("hosts", "text"),
    [
        (["n01", "n02", "n03", "n07", "login"], "n[01-03,07],login"),
        (["r1n1.site", "r1n2.site", "r2n1.site"], "r1n[1-2].site,r2n1.site"),
        (["10.0.0.1", "10.0.0.2"], "10.0.0.1,10.0.0.2"),
    ],
)
def test_host_lists(hosts, text):
    assert host_list(hosts) == text


def test_the_slurm_script_lists_nodes_that_fail_or_never_start(tmp_path):
    """Slurm's two commands are stand-ins: srun starts the task here for each node but the last."""
    commands = {
        "scontrol": "printf '%s\\n' n1 n2 n3 n4",
        "srun": 'while [ "$1" != bash ]; do shift; done\n'
        'for n in n1 n2 n3; do SLURMD_NODENAME=$n "$@"; done; exit 1',
        "envaudit": '[ "$SLURMD_NODENAME" != n3 ] || { echo killed >&2; exit 137; }\n'
        f'exec {shlex.quote(sys.executable)} -m envaudit "$@"',
    }
    write_tree(tmp_path, {f"bin/{name}": f"#!/bin/sh\n{text}\n" for name, text in commands.items()})
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "n[1-4]"}
    job = ["bash", SBATCH, "--only", "linkage", "--static", "/bin/true"]
    done = subprocess.run(
        job, cwd=tmp_path, env=environment(env), capture_output=True, text=True, check=False
    )
    assert done.returncode == 2, done.stderr
    for words in (
        "2 hosts in 1 group",
        "n3  scan failed: status 137: killed",
        "n4  scan failed: the node did not",
    ):
        assert words in done.stdout
