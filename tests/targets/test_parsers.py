"""The readers behind targets: scripts against the real shell, and all of them against noise."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.audit.targets.wrapper import NotPlainError, follow
from envaudit.host import process, python
from envaudit.host.root import Root
from envaudit.scenario import Environment, Scenario
from tests.support import cc
from tests.support.tree import write_tree

SHOWS = """
#include <stdio.h>
#include <stdlib.h>
int main() { puts(getenv("V") ?: "unset"); }
"""
VARIABLES = {"PATH": "/usr/bin:/bin", "HOME": "/home/me", "SET": "a b", "EMPTY": ""}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrappers")
    cc.program(folder / "real", SHOWS)
    return write_tree(folder, links={"links/start": "../start"})


def followed(folder, body):
    write_tree(folder, {"start": f"#!/usr/bin/env bash\n{body}\n".replace("REAL", f"{folder}/real")})
    return follow(f"{folder}/links/start", Scenario(Root(), env=Environment(VARIABLES)))


def assert_agrees_with_the_shell(folder, body):
    scenario = followed(folder, body)
    real = subprocess.run([f"{folder}/links/start"], env=VARIABLES, cwd="/", capture_output=True, check=True)
    assert os.path.realpath(scenario.executable) == str(folder / "real")
    assert scenario.env.get("V", "unset") + "\n" == real.stdout.decode(), body


@pytest.mark.parametrize(
    "body",
    [
        'export V="$( cd -- "$( dirname -- "${BASH_SOURCE[0]}" )" &> /dev/null && pwd )"\nexec REAL "$@"',
        'V=$(CDPATH= cd "$(dirname "$0")/.." >/dev/null 2>&1 && pwd -P) exec REAL ${1+"$@"}',
        'set -euo pipefail\ncd "$(dirname "$(realpath "$0")")" || exit 1\nV=$PWD ./real 2>/dev/null',
        "V=hidden\nREAL # not exported",
        "export V\nV=${UNSET:-x}${SET:+:$SET}${EMPTY-y}; exec -a name REAL",
        "export V=1; unset V\nexec env V=~/lib \\\n  REAL",
        "export V=`basename $0`:${0%/*}\nREAL\nexit 0",
    ],
)
def test_a_plain_wrapper_is_followed_as_the_shell_runs_it(folder, body):
    assert_agrees_with_the_shell(folder, body)


_VALUES = [
    "a",
    "$SET",
    "${SET}",
    "${UNSET:-d}",
    "${EMPTY:-d}",
    "${EMPTY+p}",
    "\\$",
    "\\a",
    ":",
    "#",
    "~/",
    "'",
]


@given(st.lists(st.tuples(st.sampled_from(["", '"', "'"]), st.sampled_from(_VALUES)), max_size=4))
def test_a_value_is_expanded_as_the_shell_does_or_not_at_all(folder, pieces):
    value = "".join(quote + text + quote for quote, text in pieces if text != "'" or quote == '"')
    assert_agrees_with_the_shell(folder, f"V={value}\nexport V\nexec REAL")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (". ./settings\nexec REAL", "`.`"),
        ("export V=$(uname -m)\nexec REAL", "output of uname"),
        ('export V="$1"\nexec REAL', "argument"),
        ("REAL --setup\nexec REAL", "more than one"),
        ("REAL || exec ls", "uses |"),
        ("exec nice -n 5 REAL", "through nice"),
        ('exec sh -c "REAL"', "through sh"),
        ("exec ./absent", "does not exist"),
    ],
)
def test_a_wrapper_that_is_not_plain_is_refused_with_its_cause(folder, body, cause):
    with pytest.raises(NotPlainError) as refusal:
        followed(folder, body)
    assert cause in str(refusal.value)


_TOKENS = [*"\"'`$(){}\\\n;=#~/\0 ", "exec ", "env ", "cd ", "export ", "$(", "${", "V", "-u ", "REAL", "pwd"]


@given(st.lists(st.sampled_from(_TOKENS), max_size=14))
def test_any_script_is_followed_or_refused(folder, tokens):
    try:
        assert followed(folder, "".join(tokens)).executable
    except NotPlainError as error:
        assert str(error)


def test_the_code_of_a_memory_map():
    maps = (
        "1000-2000 r-xp 0 08:01 1   /opt/my app/lib\\012x.so (deleted)\n"
        "2000-3000 r--p 0 08:01 2   /usr/share/locale-archive\n"
        "3000-4000 r-xs 0 00:01 3   /memfd:jit (deleted)\n"
        "4000-5000 r-xp 0 00:00 0   [vdso]\n"
        "5000-6000 r-xp 0 00:17 4   /dev/shm/libunpacked.so\n"
    )
    assert process.code_files(maps) == ["/dev/shm/libunpacked.so", "/opt/my app/lib\nx.so (deleted)"]


@given(st.text("0-x r/\n(deleted)", max_size=80))
def test_any_memory_map_gives_paths(maps):
    assert all(path.startswith("/") for path in process.code_files(maps))


@given(st.binary(max_size=40) | st.text("home=/\n\r\0 import.", max_size=40).map(str.encode))
def test_a_venv_with_damaged_settings_is_still_one(tmp_path_factory, noise):
    site = "env/lib/python3.12/site-packages"
    files = {"env/pyvenv.cfg": noise, "env/bin/python": "", f"{site}/a.pth": noise}
    root = Root(str(write_tree(tmp_path_factory.mktemp("venv"), files)))
    environment = python.in_prefix(root, "/env", {})
    assert environment.sites == (f"/{site}",)
    assert all(path.startswith("/") for path in python.added_paths(root, environment))


_PARTS = st.lists(st.sampled_from(["a", "b", "d", "..", ".", ""]), min_size=1, max_size=4).map("/".join)


@given(st.dictionaries(st.sampled_from(["a", "b", "d/a", "d/b"]), _PARTS.filter(bool)), _PARTS)
def test_no_chain_of_links_leads_out_of_a_root(tmp_path_factory, links, path):
    tree = write_tree(tmp_path_factory.mktemp("root"), {"d/file": ""}, links)
    root = Root(str(tree))
    if root.exists(f"/{path}"):
        assert os.path.commonpath([tree, os.path.realpath(root.host_path(f"/{path}"))]) == str(tree)
