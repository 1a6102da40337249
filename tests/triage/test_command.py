import gzip
import os
import subprocess

import pytest

from envaudit.triage import cause_pages
from envaudit.triage.reading import LIMIT
from tests.support import cc
from tests.support.cli import envaudit, report_json

TLS = "setting up\nImportError: libgomp.so.1: cannot allocate memory in static TLS block\n"


@pytest.fixture
def broken(tmp_path):
    """A program whose library is gone, and what the real loader says about it."""
    library = cc.library(tmp_path / "libgone.so.1", "int gone(void) { return 0; }")
    program = cc.program(tmp_path / "app", "int gone(void); int main(void) { return gone(); }", library)
    library.unlink()
    return program, subprocess.run([program], capture_output=True, text=True, check=False).stderr


def test_a_match_is_suspected_and_gives_its_line_and_its_scan():
    answer = report_json("triage", "-", input=TLS)
    finding = answer.one("triage.static-tls")
    assert (answer.status, finding["verdict"]) == (0, "suspected")
    assert finding["evidence"][0]["text"].startswith("line 2: ImportError: libgomp")
    assert answer["triage"]["suspicions"][0]["scan"] == "envaudit scan --only linkage PROGRAM"


@pytest.mark.parametrize("log", ["", "Segmentation fault (core dumped)\n"])
def test_no_known_cause_is_said_in_so_many_words(log):
    done = envaudit("triage", "-", "--verify", input=log)
    assert done.returncode == 0
    assert "no known cause" in done.stdout
    assert "No errors" not in done.stdout


def test_a_log_with_only_hints_is_not_said_to_match_a_cause():
    assert "weak lead" in envaudit("triage", "-", input="Cannot load libcuda.so.1\n").stdout
    assert "weak lead" not in envaudit("triage", "-", input=TLS).stdout


def test_a_weak_lead_is_no_error():
    assert "1 known cause" in envaudit("triage", "-", input=TLS + "Failed to open GLFW window").stdout
    weak, firm = (report_json("triage", "-", input=log) for log in ("Failed to open GLFW window", TLS))
    assert [answer.one("triage.")["severity"] for answer in (weak, firm)] == ["info", "error"]


def test_verify_reads_the_program_that_the_log_names(broken):
    _, message = broken
    answer = report_json("triage", "-", "--verify", input=message)
    (suspicion,) = answer["triage"]["suspicions"]
    assert (answer.status, suspicion["verified"]) == (1, "faults")
    assert suspicion["faults"] == [answer.one("linkage.")["key"]]
    assert answer.one("triage.missing-library")["verdict"] == "suspected"


def test_verify_settles_nothing_until_it_has_the_program(broken, tmp_path):
    program, message = broken
    elsewhere = message.replace(str(program), "app")

    def verified(*options):
        answer = report_json("triage", "-", "--verify", *options, input=elsewhere)
        return answer["triage"]["suspicions"][0]["verified"]

    assert verified() == "not-checked"
    assert verified("--in", program) == "faults"
    assert verified("--in", cc.program(tmp_path / "other", "int main(void) { return 0; }")) == "not-checked"
    assert verified("--in", cc.program(program, "int main(void) { return 0; }")) == "no-fault"


def test_verify_hands_a_library_that_would_not_open_to_the_cause_search(tmp_path):
    log = "OSError: libplugin.so.3: cannot open shared object file: No such file or directory"

    def verify(**variables):
        return report_json("triage", "-", "--verify", input=log, env={**os.environ, **variables})

    answer = verify()
    repeat, suspicion = (f for f in answer["findings"] if f["id"] == "triage.missing-library")
    assert (repeat["verdict"], suspicion["verdict"]) == ("confirmed", "suspected")
    assert suspicion["cause"] not in repeat["cause"]
    assert not repeat["remedies"]
    (absent,) = answer["triage"]["suspicions"]
    assert (absent["verified"], absent["faults"][0]) == ("faults", "triage.missing-library:libplugin.so.3")
    cc.library(tmp_path / "libplugin.so.3", "int plugin(void) { return 0; }")
    (present,) = verify(LD_LIBRARY_PATH=str(tmp_path))["triage"]["suspicions"]
    assert present["verified"] == "no-fault"


@pytest.mark.parametrize(
    "log", ["AppImages require FUSE to run.", "solver: symbol lookup error: solver: undefined symbol: lost"]
)
def test_a_clean_scan_does_not_overrule_a_lead_that_it_did_not_test(log):
    (suspicion,) = report_json("triage", "-", "--verify", input=log)["triage"]["suspicions"]
    assert suspicion["verified"] == "not-checked"


def test_verify_never_runs_a_file_that_only_the_log_names(tmp_path):
    source = f"""#include <fcntl.h>
        void lost(void); void use(void) {{ lost(); }}
        __attribute__((constructor)) void mark(void) {{ creat("{tmp_path}/ran", 0600); }}"""
    library = cc.library(tmp_path / "libnamed.so", source)
    answer = report_json("triage", "-", "--verify", input=f"OSError: {library}: undefined symbol: lost")
    assert str(library) in {done["target"] for done in answer["checked"]}
    assert not (tmp_path / "ran").exists()


def test_what_is_no_log_is_refused_with_its_cause(tmp_path):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", LIMIT + 1)
    (tmp_path / "packed").write_bytes(gzip.compress(TLS.encode()))
    for name, cause in {
        "large": "100 MB",
        "packed": "zcat",
        "absent": "no such file",
        ".": "directory",
    }.items():
        done = envaudit("triage", tmp_path / name)
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr


def test_an_endless_stream_is_refused():
    with open("/dev/zero", "rb") as zeros:
        done = envaudit("triage", "-", stdin=zeros)
    assert done.returncode == 2
    assert "100 MB" in done.stderr


def test_each_cause_has_a_page():
    assert "initial-exec" in envaudit("explain", "triage.static-tls:log").stdout
    assert len(envaudit("explain", "triage").stdout.splitlines()) == len(cause_pages())
