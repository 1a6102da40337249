"""The one cause search, on C vendors under the real OpenCL loader."""

import resource

import pytest

from tests.support.cc import library
from tests.support.cli import culprit_paths, envaudit, remedies_tested, report_json, scan_json
from tests.support.icd import c_vendor, using, vendor_folder

GIB = 1 << 30
HUNGRY = "if (!malloc(6ul << 30)) abort()"


def vendors(tmp_path, **hooks):
    """The variables for a folder of C vendors, each with these statements in its build step."""
    made = {name: c_vendor(tmp_path, name, build=code) for name, code in hooks.items()}
    return using(vendor_folder(tmp_path / "vendors", **made))


def scan(env, *more, command="scan", limit=None):
    def confine():
        resource.setrlimit(resource.RLIMIT_AS, limit)

    return report_json(
        command, "--only", "opencl", *more, env=env, **({"preexec_fn": confine} if limit else {})
    )


def changes(finding):
    return [{(c["kind"], c["subject"]) for c in remedy["changes"]} for remedy in remedies_tested(finding)]


def test_failures_that_one_variable_causes_are_one_finding(tmp_path):
    env = vendors(tmp_path, one='if (getenv("OMP_A")) abort()', two='if (getenv("OMP_A")) return -11')
    (finding,) = scan({**env, "OMP_A": "1", "OMP_NUM_THREADS": "2"}).alarms
    assert (finding["verdict"], finding["cause_kind"]) == ("confirmed", "setting")
    assert {finding["key"], *finding["explains"]} == {"opencl.vendor-broken:one", "opencl.vendor-broken:two"}
    assert changes(finding) == [{("unset-variable", "OMP_A")}]


def test_a_failure_that_sometimes_hangs_is_confirmed_with_its_cause(tmp_path):
    """Open MPI's launcher does so in its own clean-up."""
    once = f'if (!mkdir("{tmp_path}/hung", 0700)) pause()'
    top = "#include <sys/stat.h>\n#include <unistd.h>"
    vendor = c_vendor(tmp_path, "one", top=top, build=f'if (getenv("OMP_A")) {{ {once}; abort(); }}')
    env = using(vendor_folder(tmp_path / "vendors", one=vendor), OMP_A="1", OMP_B="1")
    (finding,) = scan(env, "--timeout", 6).alarms
    assert (finding["verdict"], changes(finding)[0]) == ("confirmed", {("unset-variable", "OMP_A")})
    assert [each["runs"] for each in finding["experiments"] if each["role"] == "trial"] == [3]


def test_failures_with_a_variable_each_stay_apart(tmp_path):
    env = vendors(tmp_path, one='if (getenv("OMP_A")) abort()', two='if (getenv("OMP_B")) abort()')
    findings = scan({**env, "OMP_A": "1", "OMP_B": "1"}).alarms
    assert [changes(finding)[0] for finding in findings] == [
        {("unset-variable", n)} for n in ("OMP_A", "OMP_B")
    ]


@pytest.mark.parametrize(
    ("joint", "cures"), [("&&", [{"OMP_A"}, {"OMP_B"}]), ("||", [{"OMP_A", "OMP_B"}])], ids=["both", "either"]
)
def test_two_variables_are_both_named(tmp_path, joint, cures):
    env = vendors(tmp_path, one=f'if (getenv("OMP_A") {joint} getenv("OMP_B")) abort()')
    (finding,) = scan({**env, "OMP_A": "1", "OMP_B": "1", "OMP_C": "1"}).alarms
    assert {e["name"] for e in finding["evidence"] if e["kind"] == "variable"} == {"OMP_A", "OMP_B"}
    unsets = [{name for kind, name in each} for each in changes(finding) if ("unset-variable" in dict(each))]
    assert unsets == cures


@pytest.mark.parametrize("name", ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_PIPE_DIRECTORY"])
def test_a_variable_that_chooses_devices_is_never_taken_away(tmp_path, name):
    seen = tmp_path / "ran without it"
    env = vendors(tmp_path, one=f'if (!getenv("{name}")) fopen("{seen}", "w"); abort()')
    (finding,) = scan({**env, name: "0", "OMP_A": "1"}).alarms
    assert (finding["cause_kind"], seen.exists()) == ("unknown", False)


def test_a_library_that_crashes_gives_way_to_another_copy(tmp_path):
    """Both have the same symbols, so only a trial can tell them apart."""
    bad = library(tmp_path / "bad/libpart.so.1", "int part(void) { return *(volatile int *)8; }")
    good = library(tmp_path / "good/libpart.so.1", "int part(void) { return 0; }")
    paths = f"-Wl,--disable-new-dtags,-rpath,{bad.parent}:{good.parent}"
    vendor = c_vendor(tmp_path, "one", good, paths, top="int part(void);", build="part()")
    (finding,) = scan(using(vendor_folder(tmp_path / "vendors", one=vendor))).alarms
    assert finding["cause_kind"] == "files"
    assert {str(bad), str(good)} <= culprit_paths(finding)
    assert remedies_tested(finding)[0]["changes"][0]["value"] == str(good)


def test_a_soft_limit_is_named_as_the_cause(tmp_path):
    answer = scan(vendors(tmp_path, one=HUNGRY), command="fix", limit=(4 * GIB, resource.RLIM_INFINITY))
    (finding,) = answer.alarms
    assert (finding["verdict"], finding["cause_kind"]) == ("confirmed", "limit")
    assert changes(finding)[0] == {("raise-limit", "ulimit -v")}
    assert answer["fix"]["changes"] == []
    assert any("ulimit" in step["command"] for step in answer["fix"]["manual"])


def test_a_failure_under_a_hard_limit_is_not_checked(tmp_path):
    answer = scan(vendors(tmp_path, one=HUNGRY), command="fix", limit=(4 * GIB, 4 * GIB))
    assert (answer.status, answer.alarms, answer["fix"]["changes"]) == (2, [], [])
    assert "ulimit -v" in answer.reasons("opencl")


def test_a_limit_does_not_hide_another_cause(tmp_path):
    env = vendors(tmp_path, one='if (getenv("OMP_A")) abort()')
    (finding,) = scan({**env, "OMP_A": "1"}, limit=(4 * GIB, 4 * GIB)).alarms
    assert finding["cause_kind"] == "setting"


def test_debug_logs_canaries_and_decisions_without_credentials(tmp_path):
    env = vendors(tmp_path, one='if (getenv("OMP_A")) abort()') | {"OMP_A": "https://me:hunter2@example.org/"}
    done = envaudit("scan", "--only", "opencl", "--debug", "--format", "json", env=env)
    assert {"lab", "diagnosis"} <= {line.split()[2].rstrip(":") for line in done.stderr.splitlines()}
    assert "OMP_A" in done.stderr
    assert "hunter2" not in done.stderr + done.stdout


@pytest.mark.parametrize(("option", "shown"), [("--redact", False), ("--no-redact", True)])
def test_the_log_is_redacted_with_the_report(tmp_path, option, shown):
    env = vendors(tmp_path / "home/margarethe", one="")
    assert ("margarethe" in envaudit("scan", "--only", "opencl", "--debug", option, env=env).stderr) == shown


def test_without_debug_nothing_is_logged(tmp_path):
    assert scan_json("--only", "opencl", env=vendors(tmp_path, one="")).alarms == []
    assert envaudit("scan", "--only", "opencl", env=vendors(tmp_path, one="abort()")).stderr == ""
