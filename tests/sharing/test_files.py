"""No input is written over, and no copy is more readable than its original."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from envaudit.host import state
from envaudit.remedy import drafts
from envaudit.remedy.journal import Journal
from tests.support import cc
from tests.support.cli import COMMAND, envaudit
from tests.support.fixing import snapshot

SCAN = "scan --static --only linkage"


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


@pytest.fixture
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    library = cc.library(folder / "libone.so", "int one(void) { return 1; }")
    cc.program(folder / "app", "int one(void); int main(void) { return one(); }", library)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (folder / "reports").mkdir()
    for name in ("log", "job.py", "envaudit.toml", "other.toml", "reports/a.json"):
        (folder / name).write_text("# text\n")
    (folder / "link").symlink_to("log")
    (folder / "second-name").hardlink_to(folder / "log")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "triage log -o log",
        "triage log -o link",
        "triage link -o second-name",
        "triage - -o log",
        "diff reports/a.json -o reports/a.json",
        "report reports -o reports/a.json",
        f"{SCAN} app -o app",
        f"{SCAN} app -o libone.so",
        f"{SCAN} app -o envaudit.toml",
        f"{SCAN} app --config other.toml -o other.toml",
        f"{SCAN} venv -o venv/pyvenv.cfg",
        "why libone.so --in app -o app",
        "run -o job.py -- touch ran --config=job.py",
        "run -o result -- touch ran result",
    ],
)
def test_the_output_replaces_no_input(folder, command):
    before = snapshot(folder)
    with open(folder / "log" if " - " in command else os.devnull) as stdin:
        done = envaudit(*command.split(), cwd=folder, stdin=stdin)
    assert (done.returncode, "-o would replace" in done.stderr) == (2, True), done.stderr
    assert snapshot(folder) == before


def test_the_output_replaces_no_saved_report(folder):
    envaudit(*SCAN.split(), "app", "--save", cwd=folder)
    (saved,) = Path(os.environ["XDG_STATE_HOME"]).rglob("*.json")
    before = saved.read_bytes()
    assert envaudit("diff", *SCAN.split()[1:], "app", "-o", saved, cwd=folder).returncode == 2
    assert saved.read_bytes() == before


def test_an_earlier_report_in_a_scanned_folder_is_replaced_and_keeps_its_mode(tmp_path):
    cc.program(tmp_path / "app", "int main(void) {}")
    (report := tmp_path / "report").write_text("earlier " * 20)
    report.chmod(0o640)
    assert envaudit(*SCAN.split(), tmp_path, "-o", report).returncode == 0
    assert ("earlier earlier" in report.read_text(), mode(report)) == (False, 0o640)


@pytest.mark.parametrize("rights", [0o600, 0o644])
def test_a_report_on_a_private_log_is_private(tmp_path, open_umask, rights):
    (log := tmp_path / "log").write_text("ImportError: libx.so: cannot open shared object file")
    log.chmod(rights)
    subprocess.run([*COMMAND, "triage", log, "-o", tmp_path / "out"], stdin=subprocess.DEVNULL, check=True)
    assert mode(tmp_path / "out") == rights


@pytest.mark.parametrize(
    ("linked", "file_mode", "folder_mode", "expected"),
    [
        (False, 0o600, 0o755, 0o600),
        (True, 0o600, 0o755, 0o600),
        (True, 0o644, 0o700, 0o600),
        (True, 0o644, 0o755, 0o644),
    ],
)
def test_a_fix_exposes_no_script(tmp_path, open_umask, linked, file_mode, folder_mode, expected):
    (tmp_path / "own").mkdir(folder_mode)
    (original := tmp_path / "own/activate").write_text("export ANY=MADEUP\n")
    original.chmod(file_mode)
    script = tmp_path / "activate" if linked else original
    if linked:
        script.symlink_to(original)
    before, journal = snapshot(tmp_path), Journal(os.environ)
    with journal.locked(print):
        journal.commit(journal.begin("now", [], drafts.writing(str(script), "export ANY=MADEUP\nX=1\n")))
    (record,) = journal.folder.glob("*.json")
    assert mode(script) == expected
    assert "MADEUP" not in record.read_text()
    assert (mode(record), mode(journal.folder), mode(journal.folder.parent)) == (0o600, 0o700, 0o700)
    journal.take_back(journal.last())
    assert snapshot(tmp_path) == before


def test_state_that_is_open_is_closed_by_any_command(open_umask):
    (journal := Journal(os.environ).folder).mkdir(parents=True)
    envaudit("explain")
    assert [mode(folder) for folder in (journal, *journal.parents[:2])] == [0o700] * 3


def test_roots_launchers_stay_within_reach_and_its_records_do_not(tmp_path, open_umask, monkeypatch):
    monkeypatch.setattr(state, "SYSTEM", tmp_path / "envaudit")
    env = {"XDG_STATE_HOME": str(tmp_path)}
    state.make_folder(reports := state.state_folder(env) / "reports")
    state.close_state(env)
    assert [mode(folder) for folder in (reports, *reports.parents[:2])] == [0o700, 0o755, 0o755]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_journal_that_an_editor_saved_is_read(tmp_path, encoding):
    journal = Journal(os.environ)
    with journal.locked(print):
        entry = journal.begin("now", [], drafts.writing(str(tmp_path / "new"), "text"))
    (record,) = journal.folder.glob("*.json")
    record.write_text(record.read_text(), encoding=encoding)
    assert journal.last() == entry
