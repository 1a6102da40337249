"""The hooks' scan, on a root whose files are replaced as a package manager replaces them."""

import fcntl
import math
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from envaudit.audit import registry
from envaudit.errors import AuditError
from envaudit.history import hook as hooks
from envaudit.history.compare import compare
from envaudit.history.store import Store
from tests.support import amdtree, cc, pythons, upgrades
from tests.support.cli import envaudit, environment
from tests.support.rpms import stage
from tests.support.tree import write_tree

HOOKS = Path(__file__).parents[2] / "packaging/hooks"
NO_TIME = 0.0


class System:
    def __init__(self, folder):
        self.build, self.history = folder / "build", folder / "history"
        self.root = amdtree.system(folder / "root")
        self.libraries = self.root / "usr/lib64"
        self.upgrade("1.0")

    def upgrade(self, version):
        for old in self.libraries.glob("libfoo*"):
            old.unlink()
        stage(self.root, upgrades.libfoo(self.build, version) if version else {})

    def install_app(self, **how):
        stage(self.root, upgrades.libapp(self.build, **how))

    def crowd(self):
        """Programs that use libfoo but not what it drops, more than one batch holds."""
        source = "int foo_keep(void); int main(void) { return foo_keep(); }"
        built = cc.program(self.build / "user", source, self.libraries / "libfoo.so.1")
        stage(self.root, {f"/usr/bin/user{number}": built for number in range(12)})

    def hook(self, deadline=math.inf):
        amdtree.link_cache(self.root)
        lines = hooks.after_transaction(self.history, str(self.root), min(deadline, time.monotonic() + 1e6))
        assert not self.newest.failures, self.newest.failures[0].traceback
        # File times advance by the kernel's tick, and what follows has to be later than this scan.
        time.sleep(0.05)
        return lines

    @property
    def newest(self):
        return next(Store(self.history).newest_of_each())

    @property
    def faults(self):
        return [finding.key for finding in self.newest.findings if finding.is_fault]

    @property
    def waiting(self):
        return [gap.reason for gap in self.newest.not_checked if gap.target == "/"]


@pytest.fixture
def system(tmp_path, monkeypatch):
    # Imported once here, the probes need not be imported in each process that a hook forks.
    registry.working()
    monkeypatch.setattr(hooks, "_BATCH", 4)
    return System(tmp_path)


@pytest.mark.parametrize("evident", [False, True])
def test_a_fault_is_told_once_kept_and_resolved(system, evident):
    system.install_app(evident=evident)
    assert system.hook() == []
    system.upgrade("1.1")
    assert system.hook() == []
    system.upgrade("2.0")
    (line,) = system.hook()
    assert line.startswith("new error: libapp.so.1")
    system.upgrade("2.0")
    assert (system.hook(), system.faults) == ([], [upgrades.KEY])
    assert [f.key for f in compare(*hooks.last_change(system.history, str(system.root))).findings] == [
        upgrades.KEY
    ]
    system.upgrade("1.1")
    assert (system.hook(), system.faults) == ([], [])


@pytest.mark.parametrize("change", ["removed", "link removed", "emptied"])
def test_other_ways_to_break_a_library(system, change):
    system.install_app()
    system.hook()
    if change == "link removed":
        (system.libraries / "libfoo.so.1").unlink()
    else:
        (system.libraries / "libfoo.so.1.0").unlink()
    if change == "emptied":
        (system.libraries / "libfoo.so.1.0").touch()
    assert "libapp.so.1" in system.hook(NO_TIME)[0]
    system.upgrade("1.0")
    assert (system.hook(), system.faults) == ([], [])


def test_a_plugin_that_always_counted_on_its_host_is_no_fault(system):
    system.hook()
    source = "int host(void), foo_keep(void); int f(void) { return host() + foo_keep(); }"
    cc.library(system.libraries / "libplugin.so.1", source, system.libraries / "libfoo.so.1")
    system.upgrade("1.1")
    assert system.hook() == []
    system.upgrade("2.0")
    assert (system.hook(), system.faults) == ([], [])


def test_removing_the_victim_resolves_the_fault(system):
    system.install_app(evident=True)
    system.upgrade("2.0")
    assert (system.hook(), system.faults) == ([], [upgrades.KEY])
    (system.libraries / "libapp.so.1").unlink()
    assert (system.hook(), system.faults) == ([], [])


def test_with_no_time_the_user_of_a_dropped_symbol_comes_first(system):
    system.crowd()
    stage(system.root, {"/usr/lib64/libzz.so.1": upgrades.libapp(system.build)["/usr/lib64/libapp.so.1"]})
    system.hook()
    system.upgrade("2.0")
    assert len(system.hook(NO_TIME)) == 1
    assert "next transaction or boot" in system.waiting[0]
    assert (hooks.after_boot(system.history, str(system.root)), system.waiting) == ([], [])


def test_an_old_fault_that_is_reached_late_is_not_called_new(system):
    system.install_app(evident=True)
    system.upgrade("2.0")
    time.sleep(0.05)
    system.crowd()
    assert (system.hook(NO_TIME), system.faults) == ([], [])
    assert (system.hook(), system.faults) == ([], [upgrades.KEY])
    assert not compare(*hooks.last_change(system.history, str(system.root))).findings


def test_a_new_program_deep_in_opt_is_examined_however_late(system):
    system.hook()
    gone = cc.library(system.build / "libgone.so.1", "")
    cc.program(system.root / "opt/vendor/suite/2/bin/tool", "int main(void) { return 0; }", gone)
    (line,) = system.hook(NO_TIME)
    assert "libgone.so.1" in line


def test_a_private_library_is_judged_in_its_program(system):
    folder = system.root / "opt/suite"
    inner = cc.library(folder / "lib/libinner.so", "int host(void); int f(void) { return host(); }")
    cc.program(
        folder / "bin/suite",
        "int host(void) { return 0; } int main(void) { return 0; }",
        inner,
        "-Wl,-rpath,/opt/suite/lib",
    )
    system.hook()
    shutil.copy(inner, folder / "new")
    os.replace(folder / "new", inner)
    assert (system.hook(NO_TIME), system.newest.findings) == ([], ())


def test_a_lost_index_raises_no_alarm_and_loses_no_fault(system):
    system.install_app(evident=True)
    system.upgrade("2.0")
    system.hook()
    next(system.history.glob("*/index")).write_text('{"format": 1, "folders": 3')
    assert (system.hook(), system.faults) == ([], [upgrades.KEY])


def test_a_hook_that_cannot_save_its_report_leaves_the_fault_to_the_next(system, monkeypatch):
    def fail(*_):
        raise AuditError("the disk is full")

    system.install_app(evident=True)
    system.hook()
    system.upgrade("2.0")
    with monkeypatch.context() as patch, pytest.raises(AuditError):
        patch.setattr(Store, "save", fail)
        system.hook()
    assert (len(system.hook()), system.faults) == (1, [upgrades.KEY])


def test_a_hook_never_waits_for_another_and_marks_the_next_boot(system):
    system.history.mkdir()
    with open(system.history / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert hooks.after_transaction(system.history, str(system.root), math.inf) == []
    assert not list(system.history.glob("*/*.json"))
    condition = re.search("ConditionPathExists=.*/(.*)", (HOOKS / "envaudit-boot.service").read_text())[1]
    assert (system.history / condition).exists()
    hooks.after_boot(system.history, str(system.root))
    assert not (system.history / condition).exists()


def test_the_command_exits_with_0_whatever_happens(tmp_path):
    env = {"ENVAUDIT_HOOK_HISTORY": tmp_path}
    done = envaudit("hook", "--root", tmp_path / "nowhere", env=env)
    assert (done.returncode, done.stdout) == (0, "")
    assert "no such folder" in (tmp_path / "last-error.txt").read_text()
    assert envaudit("diff", "--hooks", env=env).returncode == 2


ENDED = "envaudit: the hook ended with status"


def shell_command(name):
    """The command in a hook's file, taken out as its package manager's documentation describes."""
    line = (HOOKS / name).read_text().splitlines()[-1]
    if name.endswith(".actions"):
        *fields, command = line.split(":", 4)
        assert fields == ["post_transaction", "", "", "enabled=host-only"]
        shell, option, text = (word.replace("\\ ", " ") for word in re.split(r"(?<!\\) ", command))
        assert (shell, option) == ("/usr/bin/sh", "-c")
        return text
    return line.split(":", 2)[2] if name.endswith(".action") else re.search("""["'](.*)["']""", line)[1]


@pytest.mark.parametrize("name", ["envaudit.actions", "envaudit.action", "80envaudit", "zz-envaudit.hook"])
@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("echo a fault; echo an error >&2; cat; exit 1", f"a fault\nan error\n{ENDED} 1\n"),
        ("trap '' TERM; sleep 600", f"{ENDED} 137\n"),
        (None, ""),
    ],
    ids=["fails", "hangs", "removed"],
)
def test_no_hook_fails_hangs_or_writes_to_standard_output(tmp_path, name, script, shown):
    write_tree(tmp_path, {"envaudit": f"#!/bin/sh\n{script}\n"} if script else {})
    write_tree(tmp_path, {"callers/envaudit": "#!/bin/sh\necho the caller chose it\n"})
    command = shell_command(name).replace("/usr/bin:/usr/local/bin:/bin", str(tmp_path))
    if script and "sleep" in script:
        command = command.replace("-k 2 20", "-k 0.1 0.1")
    for tool in ("timeout", "cat", "sleep"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    env = environment({"PATH": tmp_path / "callers"})
    done = subprocess.run(
        ["/bin/sh", "-c", command], env=env, input="keep", capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout, done.stderr.replace("Killed\n", "")) == (0, "", shown)


def test_it_covers_the_programs_and_environments_in_homes(system):
    pythons.install_python(system.root, "3.11")
    pythons.make_venv(system.root / "home/ann/venv")
    source = "int foo_drop(void); int main(void) { return foo_drop(); }"
    cc.program(system.root / "home/ann/bin/fit", source, system.libraries / "libfoo.so.1")
    assert system.hook() == []

    pythons.upgrade_python(system.root)
    system.upgrade(None)
    assert len(system.hook()) == 2
    assert sorted(system.faults) == ["linkage.missing-library:libfoo.so.1", "python.orphaned:~ann/venv"]

    shutil.rmtree(system.root / "home/ann/venv")
    assert system.hook() == []
    assert system.faults == ["linkage.missing-library:libfoo.so.1"]
