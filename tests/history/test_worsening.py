"""A fault that keeps its key, and breaks more."""

import math
import shutil
import time

import pytest

from envaudit import scan
from envaudit.audit import registry
from envaudit.history import hook as hooks
from envaudit.history.compare import compare
from tests.support import amdtree, cc

KEY = "linkage.missing-symbol:libfoo.so.1"


class System:
    """libfoo has lost `foo_a`, which has long broken oldtool."""

    def __init__(self, folder):
        self.history, self.root = folder / "history", amdtree.system(folder / "root")
        self.whole = cc.library(folder / "libfoo.so.1", self._defining("a", "b", "c"))
        self.upgrade("b", "c")
        self.oldtool = self.program("usr/bin/oldtool", "a")

    @staticmethod
    def _defining(*names):
        return "".join(f"int foo_{name}(void) {{ return 0; }}" for name in ("keep", *names))

    def upgrade(self, *names):
        (self.root / "usr/lib64/libfoo.so.1").unlink(missing_ok=True)
        cc.library(self.root / "usr/lib64/libfoo.so.1", self._defining(*names))
        amdtree.link_cache(self.root)

    def program(self, path, *names):
        calls = [f"foo_{name}()" for name in ("keep", *names)]
        (self.root / path).unlink(missing_ok=True)
        return cc.program(
            self.root / path, f"int {','.join(calls)}; int main() {{ return {'+'.join(calls)}; }}", self.whole
        )

    def scan(self, *targets):
        return scan(*targets, root=str(self.root), all=not targets, only=["linkage"])

    def hook(self, deadline=math.inf):
        lines = hooks.after_transaction(self.history, str(self.root), min(deadline, time.monotonic() + 1e6))
        # File times advance by the kernel's tick, and what follows has to be later than this scan.
        time.sleep(0.05)
        return lines


@pytest.fixture
def system(tmp_path):
    registry.working()
    return System(tmp_path)


def news(old, new):
    result = compare(old, new)
    assert [f.key for f in (*result.findings, *result.comparison.persisting) if f.is_fault] == [KEY]
    return [finding.title.partition("; ")[2] for finding in result.findings]


def test_a_further_victim_is_new_even_if_the_old_one_has_gone(system):
    system.program("usr/bin/solver", "b")
    old = system.scan()
    system.upgrade("b")
    assert news(old, system.scan()) == []
    system.upgrade()
    assert news(old, system.scan()) == ["it now also breaks solver"]
    assert news(system.scan(), old) == []
    system.oldtool.unlink()
    assert news(old, system.scan()) == ["it now also breaks solver"]


def test_a_further_symbol_is_new(system):
    system.program("usr/bin/oldtool", "a", "b")
    old = system.scan()
    system.upgrade()
    assert news(old, system.scan()) == ["oldtool now also lacks foo_b"]


def test_a_victim_with_another_version_or_path_is_not_new_but_a_second_copy_is(system):
    old = system.scan()
    (folder := system.root / "opt/tools-2/bin").mkdir(parents=True)
    shutil.copy(system.oldtool, folder / "oldtool-2.1")
    assert news(old, system.scan()) == ["it now also breaks oldtool-2.1"]
    system.oldtool.unlink()
    assert news(old, system.scan()) == []


def test_a_victim_outside_the_old_scope_is_not_new(system):
    system.program("opt/solver", "a")
    system.program("usr/bin/other", "b")
    old = system.scan("/usr/bin")
    assert news(old, system.scan("/usr/bin", "/opt/solver")) == news(old, system.scan()) == []
    system.upgrade()
    assert news(old, system.scan("/usr/bin", "/opt/solver")) == ["it now also breaks other"]


def test_a_victim_that_could_not_even_start_is_not_new(system, tmp_path):
    gone = cc.library(tmp_path / "libgone.so.1", "")
    cc.program(
        system.root / "usr/bin/solver",
        "int foo_keep(), foo_a(); int main() { foo_keep(); foo_a(); }",
        system.whole,
        gone,
    )
    old = system.scan()
    shutil.copy(gone, system.root / "usr/lib64")
    amdtree.link_cache(system.root)
    assert news(old, system.scan()) == []


def test_past_the_files_that_a_finding_names_their_number_decides(system):
    for number in range(110):
        shutil.copy(system.oldtool, system.root / f"usr/bin/tool{number}")
    system.program("usr/bin/zsolver", "b")
    old = system.scan()
    system.oldtool.unlink()
    assert news(old, system.scan()) == []
    old = system.scan()
    system.upgrade()
    assert news(old, system.scan()) == ["it now breaks 1 more file"]


def test_the_hook_tells_of_a_further_victim_once(system):
    system.program("usr/bin/solver", "b")
    system.hook()
    system.upgrade("b")
    assert system.hook() == []
    system.upgrade()
    (line,) = system.hook()
    assert "it now also breaks solver" in line
    system.upgrade()
    assert system.hook() == []
    assert news(*hooks.last_change(system.history, str(system.root))) == ["it now also breaks solver"]


def test_a_victim_that_the_hooks_reach_late_is_not_new(system, monkeypatch):
    monkeypatch.setattr(hooks, "_BATCH", 1)
    time.sleep(0.05)
    system.program("usr/bin/newer", "a")
    assert system.hook(0.0) == system.hook() == []
    earlier, newest = hooks.last_change(system.history, str(system.root))
    assert ["oldtool" in str(report.findings) for report in (earlier, newest)] == [False, True]
    assert news(earlier, newest) == []
