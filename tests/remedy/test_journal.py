import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.errors import AuditError
from envaudit.host.user import is_real_root
from envaudit.remedy import drafts, journal
from envaudit.remedy.folders import may_change, read_text
from envaudit.remedy.journal import Journal, reminders
from envaudit.remedy.steps import Step, fingerprint
from tests.support.cli import envaudit
from tests.support.confine import with_tmpfs
from tests.support.fixing import HOSTILE, snapshot, undo
from tests.support.tree import write_tree

VERSION_1 = Path(__file__).with_name("journal-version-1.json").read_text()
CHANGING = ("open", "mkdir", "rmdir", "rename", "replace", "link", "symlink", "unlink", "fsync", "fchmod")
NOBODY = 65534
as_root = pytest.mark.skipif(not is_real_root(), reason="only root has to beware of other users")


@pytest.fixture
def folder(tmp_path):
    files = {"off.icd": "off\n", "flawed.icd": b"lib\xff.so\r\n", "elsewhere/real.icd": "real\r\n"}
    folder = write_tree(
        tmp_path / HOSTILE, files, {"linked.icd": "elsewhere/real.icd", "gone.icd": "nowhere"}
    )
    os.link(folder / "flawed.icd", folder / "elsewhere/other-name")
    (folder / "flawed.icd").chmod(0o604)
    if is_real_root():
        os.chown(folder / "flawed.icd", NOBODY, NOBODY)
    return folder


def moving(path):
    return Step("move", str(path), drafts.free_name(str(path), "disabled"), fingerprint(str(path)))


def every_kind(folder):
    return [
        moving(folder / "off.icd"),
        moving(folder / "gone.icd"),
        *drafts.writing(f"{folder}/flawed.icd", "lib\udcff.so\n"),
        *drafts.writing(f"{folder}/linked.icd", "real\n"),
        *drafts.writing(f"{folder}/new/deep/run", "#!/bin/sh\n", 0o755),
        Step("link", f"{folder}/new/link", content="../off.icd"),
    ]


def fix(steps):
    book = Journal(os.environ)
    with book.locked(print):
        book.commit(book.begin("2026-01-02T03:04:05+00:00", ["rule:subject"], steps))


def take_back():
    book = Journal(os.environ)
    with book.locked(print):
        if entry := book.last():
            book.take_back(entry)
    assert os.listdir(book.folder) == ["lock"]


def killed_at(number, work):
    """Whether a process that does the work got as far as that call which could change a file."""
    if (pid := os.fork()) == 0:
        calls, watched = itertools.count(), {getattr(os, name) for name in CHANGING}

        def watch(_frame, event, function):
            if event == "c_call" and function in watched and next(calls) == number:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(watch)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.fixture
def plain_paths(monkeypatch):
    """Root opens each folder of a path in turn, which only multiplies the calls between two changes."""
    monkeypatch.setattr("envaudit.remedy.folders.is_real_root", lambda: False)
    monkeypatch.setattr(journal, "is_real_root", lambda: False)


def test_undo_restores_bytes_mode_owner_times_and_links(folder):
    before, old = snapshot(folder), (folder / "flawed.icd").stat()
    fix(every_kind(folder))
    new = (folder / "flawed.icd").stat()
    assert (new.st_mode, new.st_uid) == (old.st_mode, old.st_uid)
    assert (folder / "flawed.icd").read_bytes() == b"lib\xff.so\n"
    assert (folder / "elsewhere/real.icd").read_bytes() == b"real\r\n"
    assert sorted(path.name for path in folder.glob("*.icd")) == ["flawed.icd", "linked.icd"]
    assert undo()["fix"]["state"] == "undone"
    assert snapshot(folder) == before
    assert undo()["fix"]["state"] == "nothing"


@pytest.mark.parametrize("name", ["", "off.icd.disabled"])
def test_what_is_away_for_a_while_is_undone_once_it_is_back(folder, tmp_path, name):
    before = snapshot(folder)
    fix(every_kind(folder))
    (folder / name).rename(tmp_path / "away")
    done = envaudit("undo", "--yes")
    assert (done.returncode, "nothing was taken back" in done.stderr) == (2, True)
    (tmp_path / "away").rename(folder / name)
    assert undo()["fix"]["state"] == "undone"
    assert snapshot(folder) == before


def test_a_fix_whose_folder_is_gone_for_good_can_be_forgotten(folder):
    fix(every_kind(folder))
    shutil.rmtree(folder)
    assert len(undo("--keep-edited")["fix"]["problems"]) == 1
    assert undo()["fix"]["state"] == "nothing"


def test_a_folder_that_the_fix_made_may_have_been_deleted(folder):
    before = snapshot(folder)
    fix(every_kind(folder))
    shutil.rmtree(folder / "new")
    assert undo()["fix"]["problems"] == []
    assert snapshot(folder) == before


def test_a_kill_at_any_point_of_a_fix_loses_nothing(folder, plain_paths):
    before, steps = snapshot(folder), every_kind(folder)
    for number in itertools.count():
        killed = killed_at(number, lambda: fix(steps))
        assert (folder / "flawed.icd").read_bytes() in (b"lib\xff.so\r\n", b"lib\xff.so\n")
        take_back()
        assert snapshot(folder) == before, number
        if not killed:
            break
    assert number > 3 * len(steps)


def test_a_kill_at_any_point_of_an_undo_loses_nothing(folder, plain_paths):
    before, steps = snapshot(folder), every_kind(folder)
    for number in itertools.count():
        fix(steps)
        killed = killed_at(number, take_back)
        take_back()
        assert snapshot(folder) == before, number
        if not killed:
            break
    assert number > 2 * len(steps)


@pytest.mark.parametrize("call", ["mkdir", "rename", "link", "symlink", "fsync", "fchmod"])
def test_a_call_that_finds_the_disk_full_leaves_all_or_nothing(folder, monkeypatch, call):
    before, steps, real = snapshot(folder), every_kind(folder), getattr(os, call)
    take_back()
    for number in itertools.count():
        calls = itertools.count()

        def failing(*arguments, calls=calls, number=number, **named):
            if next(calls) == number:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments, **named)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, failing)
            try:
                fix(steps)
                assert (folder / "new/deep/run").exists()
            except AuditError as error:
                assert "No space left" in str(error)
                assert "journal" in str(error) or snapshot(folder) == before
        take_back()
        assert snapshot(folder) == before
        if next(calls) <= number:
            break


@pytest.mark.parametrize("full", ["journal", "target"])
def test_a_really_full_disk_stops_a_fix_and_not_an_undo(tmp_path, full):
    script = """if True:
        import os, sys
        from pathlib import Path
        from envaudit.errors import AuditError
        from envaudit.remedy import drafts
        from envaudit.remedy.journal import Journal
        small, target, book = Path(sys.argv[1]), Path(sys.argv[2]), Journal(os.environ)
        def fix(text):
            with book.locked(print):
                book.commit(book.begin("", [], drafts.writing(str(target), text)))
        def fill():
            try:
                (small / "ballast").write_bytes(bytes(1 << 20))
            except OSError:
                pass
        target.write_text("old")
        fix("first")
        fill()
        try:
            fix("second")
        except AuditError as error:
            print(error)
        print(target.read_text())
        book.take_back(book.last())
        print(target.read_text(), book.last(), list(target.parent.glob("*envaudit*.*")))
    """
    small = tmp_path / "small"
    small.mkdir()
    env = {**os.environ, "XDG_STATE_HOME": f"{small}/state"} if full == "journal" else None
    target = (tmp_path if full == "journal" else small) / "a.icd"
    command = [*with_tmpfs(small, "64k"), sys.executable, "-c", script, small, target]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines()[1:] == ["first", "old None []"], done.stderr
    assert "No space left" in done.stdout


def test_an_edited_file_stops_the_whole_undo_until_it_is_kept(folder):
    fix(every_kind(folder))
    (folder / "flawed.icd").write_text("mine\n")
    edited = snapshot(folder)
    done = envaudit("undo", "--yes")
    assert (done.returncode, snapshot(folder)) == (2, edited)
    assert "flawed.icd was edited" in done.stderr
    assert len(undo("--keep-edited")["fix"]["problems"]) == 1
    assert (folder / "flawed.icd").read_text() == "mine\n"
    assert (folder / "off.icd").exists()


def test_a_manifest_that_comes_back_is_noticed_and_never_overwritten(folder):
    fix([moving(folder / "off.icd")])
    assert reminders(os.environ) == []
    (folder / "off.icd").write_text("newer\n")
    assert "off.icd is back" in reminders(os.environ)[0]
    with pytest.raises(AuditError, match="come back with other contents"):
        take_back()
    (folder / "off.icd").write_text("off\n")
    take_back()
    assert [path.name for path in folder.glob("off*")] == ["off.icd"]


def test_a_fix_that_loses_a_race_leaves_the_winners_change(folder, tmp_path):
    steps = [*drafts.writing(f"{folder}/mine", "text"), moving(folder / "off.icd")]
    (folder / "off.icd").rename(folder / "off.icd.disabled")
    theirs = snapshot(folder)
    with pytest.raises(AuditError, match="changed since the plan"):
        fix(steps)
    assert snapshot(folder) == theirs


def test_a_journal_of_version_1_is_undone(tmp_path):
    files = {"rusticl.icd.disabled": "old", "pocl.icd": "new", "pocl.icd.before-envaudit": "old"}
    folder = write_tree(
        tmp_path, {**files, "private/run": "#!/bin/sh\n"}, {"private/0-pocl.icd": "../pocl.icd"}
    )
    write_tree(Journal(os.environ).folder, {"000001.json": VERSION_1.replace("FOLDER", str(folder))})
    assert undo().status == 0
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "rusticl.icd": "old",
        "pocl.icd": "old",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VERSION_1.replace('version": 1', 'version": 2'), "needs a newer envaudit"),
        (VERSION_1[:200], "is damaged"),
        (VERSION_1.replace("FOLDER", "/none").replace("rusticl.icd.disabled", "../passwd"), "bad name"),
    ],
    ids=["newer", "cut-short", "leading-elsewhere"],
)
def test_a_journal_that_cannot_be_used_is_named_and_kept(text, cause):
    path = write_tree(Journal(os.environ).folder, {"000001.json": text}) / "000001.json"
    with pytest.raises(AuditError, match=cause):
        take_back()
    assert path.read_text() == text


@given(
    st.integers(0, 4),
    st.sampled_from(["action", "path", "aside", "content", "mode"]),
    st.from_type(int | str | None),
)
def test_any_value_in_a_journal_is_read_or_refused(index, field, value):
    record = json.loads(VERSION_1.replace("FOLDER", "/none"))
    record["steps"][index][field] = value
    try:
        assert getattr(journal._parse(json.dumps(record), Path("1.json")).steps[index], field) == value
    except AuditError as error:
        assert "damaged" in str(error)


@as_root
class TestAsRoot:
    @pytest.fixture
    def home(self, tmp_path):
        """A user's folder, beside one of root's that the user would like to reach."""
        write_tree(
            tmp_path, {"secret/a.icd": "secret", "secret/a.icd.disabled": "other", "home/v/a.icd": "a"}
        )
        for path in ("home", "home/v", "home/v/a.icd"):
            os.chown(tmp_path / path, NOBODY, NOBODY)
        return tmp_path / "home"

    def swap(self, home):
        (home / "v").rename(home / "was")
        (home / "v").symlink_to(home.parent / "secret")

    def test_a_folder_swapped_for_a_link_before_the_fix(self, home):
        steps, secret = drafts.writing(f"{home}/v/b.icd", "b"), snapshot(home.parent / "secret")
        self.swap(home)
        assert not may_change(f"{home}/v/b.icd")
        with pytest.raises(AuditError, match="link that another user controls"):
            fix(steps)
        assert snapshot(home.parent / "secret") == secret

    def test_a_folder_swapped_for_a_link_before_the_undo(self, home):
        fix([moving(home / "v/a.icd")])
        secret = snapshot(home.parent / "secret")
        self.swap(home)
        with pytest.raises(AuditError, match="link that another user controls"):
            take_back()
        assert snapshot(home.parent / "secret") == secret

    def test_a_link_in_place_of_a_script_is_not_read(self, home):
        (home / "activate").symlink_to(home.parent / "secret/a.icd")
        with pytest.raises(OSError, match="another user"):
            read_text(f"{home}/activate")

    def test_roots_own_link_is_followed_and_a_new_file_is_the_users(self, home):
        (home.parent / "short").symlink_to("home/v")
        fix(drafts.writing(f"{home.parent}/short/new/b.icd", "b"))
        assert {(home / path).stat().st_uid for path in ("v/new", "v/new/b.icd")} == {NOBODY}

    def test_a_journal_that_a_user_can_write_is_not_acted_on(self, home):
        book = Journal({"XDG_STATE_HOME": str(home)})
        with pytest.raises(AuditError, match="another user can write"), book.locked(print):
            pass
        write_tree(book.folder, {"000001.json": VERSION_1.replace("FOLDER", "/none")})
        with pytest.raises(AuditError, match="another user can write"):
            book.last()
