import os
import pty
import subprocess
from pathlib import Path

import pytest

from envaudit.remedy.drafts import writing
from envaudit.remedy.journal import Journal
from tests.support import cc
from tests.support.cli import COMMAND, envaudit, environment
from tests.support.fixing import HOSTILE, apply, chosen, plan, shell, snapshot, undo
from tests.support.tree import write_tree

LINKAGE = ("--only", "linkage")


class Shadowed:
    """A program whose library is hidden by an older copy in LD_LIBRARY_PATH."""

    def __init__(self, folder, on_load=""):
        self.folder, self.stale = folder, folder / HOSTILE
        cc.library(self.stale / "libsum.so.1", "int old(void) { return 1; }")
        source = f"""#include <stdlib.h>
            #include <unistd.h>
            __attribute__((constructor)) void load(void) {{ {on_load} }}"""
        good = cc.library(folder / "lib/libsum.so.1", f"{source} int sum(void) {{ return 0; }}")
        flags = (good, f"-Wl,-rpath,{good.parent},--enable-new-dtags,-z,now")
        self.program = cc.program(folder / "app", "int sum(void); int main(void) { return sum(); }", *flags)
        self.plugin = cc.library(
            folder / "plugin.so", "int sum(void); int use(void) { return sum(); }", *flags
        )
        self.env = {"LD_LIBRARY_PATH": self.stale, "HOME": folder}

    def status(self, command):
        return shell(command, env=self.env, cwd=self.folder).returncode


@pytest.fixture
def case(tmp_path):
    return Shadowed(tmp_path)


@pytest.fixture
def state():
    return Path(os.environ["XDG_STATE_HOME"])


def made(state):
    return sorted(path.name for path in state.rglob("*") if not path.is_dir() and path.name != "lock")


def test_the_plan_is_exact_and_touches_nothing(case, state):
    before = snapshot(case.folder)
    answer = plan(case.program, *LINKAGE, env=case.env)
    assert (answer.status, answer["fix"]["state"], chosen(answer)[0]["via"]) == (1, "planned", ["launcher"])
    assert answer["fix"]["changes"][-1]["lines"][-1] == f'+ exec {case.program} "$@"'
    assert (snapshot(case.folder), os.listdir(state)) == (before, [])


@pytest.mark.parametrize(("via", "start"), [("launcher", "{}"), ("environment", "{} && ./app")])
def test_a_script_cures_the_program_until_it_is_undone(case, state, via, start):
    assert case.status("./app") == 127
    answer = apply(case.program, *LINKAGE, "--via", via, env=case.env)
    assert (answer.status, answer["fix"]["state"], answer.alarms) == (0, "applied", [])
    assert case.status(start.format(*answer["fix"]["use"])) == 0
    undone = undo()
    assert (undone.status, "open a new one" in str(undone["notes"])) == (0, via == "environment")
    assert made(state) == []
    assert not (case.folder / "pwned").exists()


def test_the_plan_names_what_else_only_that_folder_supplies(case):
    assert chosen(plan(case.program, *LINKAGE, env=case.env))[0]["cost"] == ""
    cc.library(case.stale / "libcodec.so.1", "int codec;")
    removal, *others = plan(case.program, *LINKAGE, env=case.env)["fix"]["offers"]
    assert (removal["objection"], "libcodec.so.1" in removal["cost"]) == ("drops-library", True)
    assert [offer["via"] for offer in others if offer["chosen"]] == [["launcher"]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fix", "--apply"], "--yes"),
        (["undo"], "--yes"),
        (["fix", "--apply", "--yes", "--static"], "--static runs nothing"),
        (["fix", "--remedy", "1"], "needs a --finding"),
    ],
)
def test_what_cannot_be_asked_or_checked_is_refused(state, arguments, cause):
    done = envaudit(*arguments, input="y\n")
    assert (done.returncode, os.listdir(state)) == (2, [])
    assert cause in done.stderr


@pytest.mark.parametrize(("reply", "status"), [(b"y\n", 0), (b"\n", 1)])
def test_on_a_terminal_it_shows_the_plan_and_asks(case, state, reply, status):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, reply)
    done = envaudit("fix", case.program, *LINKAGE, "--apply", env=case.env, stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert done.returncode == status
    assert "+ exec" in done.stderr.partition("Make these changes? [y/N]")[0]
    assert bool(made(state)) == (status == 0)


def test_a_fix_that_passes_its_trial_but_not_its_check_is_rolled_back(tmp_path, state):
    script = Journal(os.environ).folder.parent / "environment.sh"
    case = Shadowed(tmp_path, on_load=f'if (!access("{script}", F_OK)) abort();')
    answer = apply(case.plugin, *LINKAGE, env=case.env)
    assert (answer.status, answer["fix"]["state"], made(state)) == (1, "rolled-back", [])
    assert "SIGABRT" in answer["fix"]["problems"][0]
    assert answer.alarms


def test_a_second_fix_waits_and_takes_an_interrupted_one_back_first(case, state):
    book = Journal(os.environ)
    command = [*COMMAND, "fix", case.program, *LINKAGE, "--apply", "--yes"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with book.locked(print):
        second = subprocess.Popen(command, env=environment(case.env), **pipes)
        assert "waiting for another" in second.stderr.readline()
        book.begin("", [], writing(str(state / "half-done"), "text"))
    assert "interrupted" in second.communicate()[1]
    assert (second.returncode, made(state)) == (0, ["000001.json", "app"])


def test_a_remedy_is_picked_by_its_number(case):
    offers = plan(case.program, *LINKAGE, env=case.env)["fix"]["offers"]
    key, other = offers[0]["finding"], next(o["number"] for o in offers if o["via"] and not o["chosen"])
    answer = apply(case.program, *LINKAGE, "--finding", key, "--remedy", other, env=case.env)
    assert [offer["number"] for offer in chosen(answer)] == [other]
    assert case.status(*answer["fix"]["use"]) == 0
    done = envaudit("fix", case.program, *LINKAGE, "--static", "--finding", key, "--remedy", 9, env=case.env)
    assert (done.returncode, f"{key} has {len(offers)} remedies" in done.stderr) == (2, True)


def test_a_variable_that_the_programs_own_script_sets_is_left_to_it(tmp_path):
    case = Shadowed(tmp_path)
    (tmp_path / "old").symlink_to(case.stale)
    write_tree(
        tmp_path, {"start": f"#!/bin/sh\nexport LD_LIBRARY_PATH={tmp_path}/old\nexec {case.program}\n"}
    )
    answer = apply(tmp_path / "start", *LINKAGE, env={"HOME": tmp_path})
    assert "Preload" in chosen(answer)[0]["summary"]
    assert shell(*answer["fix"]["use"]).returncode == 0
    assert f"{tmp_path}/start:2 puts" in str(answer["fix"]["manual"])


@pytest.mark.parametrize("name", ["markdown", "html"])
def test_other_formats_show_the_plan(case, name):
    done = envaudit("fix", case.program, *LINKAGE, "--static", "--format", name, env=case.env)
    assert "The plan" in done.stdout
