"""Package databases, as small trees. tests/real/test_owners.py compares with the managers themselves."""

import json
import os
import sqlite3
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envaudit.host.packages import Owners, installed
from envaudit.host.packages.rpm import Header, HeaderError
from envaudit.host.root import Root
from envaudit.report.records import Package
from tests.support.tree import write_tree

STATUS = """\
Package: libfoo1
Architecture: amd64
Version: 1:2.0-3
Description: a library
 Version: not this one

Package: libfoo1
Architecture: i386
Version: 1:2.0-2

Package: vendor-foo
Architecture: amd64
Version: 9
"""
FOO = Package("libfoo1", "1:2.0-3", "dpkg")
SITE = "env/lib/python3.11/site-packages"


def owner(folder, path, prefixes=()):
    return Owners(Root(str(folder)), prefixes).of([path])[path]


@pytest.fixture
def debian(tmp_path):
    files = {
        "usr/lib/libfoo.so.1": "",
        "usr/lib32/libfoo.so.1": "",
        "opt/libfoo.so.1": "",
        "var/lib/dpkg/status": STATUS,
        "var/lib/dpkg/info/libfoo1:amd64.list": "/.\n/lib\n/lib/libfoo.so.1\n/lib/libgone.so\n",
        "var/lib/dpkg/info/libfoo1:i386.list": "/usr/lib32/libfoo.so.1\n",
    }
    links = {
        "lib": "usr/lib",
        "usr/lib/libfoo.so": "/etc/alternatives/foo",
        "etc/alternatives/foo": "/lib/libfoo.so.1",
        "usr/lib/libgone.so": "libgone.so.1",
    }
    return write_tree(tmp_path, files, links)


@pytest.mark.parametrize(
    "path", ["/usr/lib/libfoo.so.1", "/lib/libfoo.so.1", "/lib/libfoo.so", "/lib/libgone.so"]
)
def test_dpkg_sees_through_merged_usr_alternatives_and_dangling_links(debian, path):
    assert owner(debian, path) == FOO


def test_dpkg_tells_architectures_and_namesakes_apart(debian):
    assert owner(debian, "/usr/lib32/libfoo.so.1").version == "1:2.0-2"
    assert owner(debian, "/opt/libfoo.so.1") is None


def test_a_large_batch_answers_as_a_small_one(debian):
    found = Owners(Root(str(debian))).of(["/lib/libfoo.so", *(f"/usr/lib/lib{n}.so" for n in range(100))])
    assert {path: package for path, package in found.items() if package} == {"/lib/libfoo.so": FOO}


@pytest.mark.parametrize(
    ("diverter", "expected"), [("vendor-foo", Package("vendor-foo", "9", "dpkg")), (":", None)]
)
def test_a_diversion_moves_the_owner_with_the_file(debian, diverter, expected):
    files = {
        "usr/lib/libfoo.distrib": "",
        "var/lib/dpkg/diversions": f"/lib/libfoo.so.1\n/lib/libfoo.distrib\n{diverter}\n",
        "var/lib/dpkg/info/vendor-foo.list": "/lib/libfoo.so.1\n" if expected else "",
    }
    write_tree(debian, files)
    assert owner(debian, "/usr/lib/libfoo.distrib") == FOO
    assert owner(debian, "/usr/lib/libfoo.so.1") == expected


def test_dpkgs_journal_is_newer_than_its_status(debian):
    write_tree(debian, {"var/lib/dpkg/updates/0001": "Package: libfoo1\nArchitecture: amd64\nVersion: 3\n"})
    assert owner(debian, "/lib/libfoo.so.1").version == "3"


@pytest.mark.parametrize(
    ("setting", "folder"), [("#DBPath = /db/", "var/lib/pacman"), ("DBPath = /db/", "db")]
)
def test_pacman(tmp_path, setting, folder):
    files = {
        "etc/pacman.conf": f"[options]\n{setting}\n",
        "usr/lib/libGL.so.1": "",
        f"{folder}/local/ALPM_DB_VERSION": "9\n",
        f"{folder}/local/lib-gl-1:25.1-2/desc": "%NAME%\nlib-gl\n\n%VERSION%\n1:25.1-2\n\n",
        f"{folder}/local/lib-gl-1:25.1-2/files": "%FILES%\nusr/\nusr/lib/\nusr/lib/libGL.so.1\n",
    }
    write_tree(tmp_path, files, {"lib64": "usr/lib"})
    assert owner(tmp_path, "/lib64/libGL.so.1") == Package("lib-gl", "1:25.1-2", "pacman")
    assert owner(tmp_path, "/opt/libGL.so.1") is None


def wheel(name, version, record):
    folder = f"{SITE}/{name.replace('-', '_')}-{version}.dist-info"
    return {
        f"{folder}/METADATA": f"Name: {name}\nVersion: {version}\n\nName: prose\n",
        f"{folder}/RECORD": record,
    }


def conda_record(name, version, *files):
    return {
        f"env/conda-meta/{name}-{version}-h0_0.json": json.dumps(
            {"name": name, "version": version, "files": files}
        )
    }


def test_pip_owns_files_inside_and_outside_site_packages(tmp_path):
    record = '"a/x,y.so",sha256=0,1\r\n../../../lib/libmkl.so,,\r\n'
    write_tree(tmp_path, {"env/pyvenv.cfg": "", **wheel("Some-Lib", "1.0", record)})
    expected = Package("Some-Lib", "1.0", "pip")
    assert owner(tmp_path, f"/{SITE}/a/x,y.so") == owner(tmp_path, "/env/lib/libmkl.so") == expected
    assert owner(tmp_path, f"/{SITE}/b/x,y.so") is None
    (found,) = installed(Root(str(tmp_path)), "pip", [f"/{SITE}"])
    assert (found.name, found.version) == ("some-lib", "1.0")
    assert found.listed() == [f"/{SITE}/a/x,y.so", "/env/lib/libmkl.so"]


@pytest.mark.parametrize(("content", "name"), [("old", "nccl-cu11"), ("newer", "nccl-cu12")])
def test_of_two_wheels_that_wrote_one_file_the_survivor_owns_it(tmp_path, content, name):
    wheels = wheel("nccl-cu11", "1", "libnccl.so.2,,3\n") | wheel("nccl-cu12", "2", "libnccl.so.2,,5\n")
    write_tree(tmp_path, {f"{SITE}/libnccl.so.2": content, **wheels})
    assert owner(tmp_path, f"/{SITE}/libnccl.so.2").name == name


@pytest.mark.parametrize(("by_pip", "expected"), [("1.0", ("1.0", "conda")), ("2.0", ("2.0", "pip"))])
def test_conda_owns_its_python_packages_until_pip_replaces_them(tmp_path, by_pip, expected):
    site = SITE.removeprefix("env/")
    record = conda_record("num", "1.0", f"{site}/num/core.so", f"{site}/num-1.0.dist-info/METADATA")
    write_tree(tmp_path, record | wheel("num", by_pip, "num/core.so,,\n"))
    assert owner(tmp_path, f"/{SITE}/num/core.so") == Package("num", *expected)


def test_conda_survives_a_damaged_record_and_finds_an_escaped_name(tmp_path):
    write_tree(
        tmp_path, {"env/conda-meta/bad-1-0.json": '{"libé.so', **conda_record("lib-e", "2.1", "lib/libé.so")}
    )
    assert owner(tmp_path, "/env/lib/libé.so") == Package("lib-e", "2.1", "conda")
    (found,) = installed(Root(str(tmp_path)), "conda", ["/env"])
    assert (found.name, found.version) == ("lib-e", "2.1")


def rpm_header():
    values = [(1000, b"foo\0", 1), (1001, b"2\0", 1), (1002, b"3.fc43\0", 1), (1003, b"\0\0\0\1", 1)]
    values += [(1116, struct.pack(">II", 1, 0), 2), (1118, b"/etc/\0/lib64/\0", 2)]
    index, data = b"", b""
    for tag, value, count in values:
        index += struct.pack(">IIII", tag, 0, len(data), count)
        data += value
    return struct.pack(">II", len(values), len(data)) + index + data


@pytest.mark.parametrize("still_open", [False, True])
def test_a_foreign_rpm_database_is_read_and_left_as_it_was(tmp_path, still_open):
    write_tree(tmp_path, {"usr/lib64/libfoo.so.1": "", "var/lib/rpm/.rpm.lock": ""}, {"lib64": "usr/lib64"})
    database = sqlite3.connect(tmp_path / "var/lib/rpm/rpmdb.sqlite")
    database.executescript(
        "PRAGMA journal_mode=WAL; CREATE TABLE Packages (hnum, blob);"
        "CREATE TABLE Basenames (key TEXT, hnum, idx);"
        f"INSERT INTO Packages VALUES (7, x'{rpm_header().hex()}'), (8, x'00');"
        "INSERT INTO Basenames VALUES ('libfoo.so.1', 8, 0), ('libfoo.so.1', 7, 0);"
    )
    if not still_open:
        database.close()
    before = sorted(os.listdir(tmp_path / "var/lib/rpm"))
    assert owner(tmp_path, "/usr/lib64/libfoo.so.1") == Package("foo", "1:2-3.fc43", "rpm")
    assert owner(tmp_path, "/etc/libfoo.so.1") is None
    assert sorted(os.listdir(tmp_path / "var/lib/rpm")) == before
    database.close()


def test_a_foreign_root_gets_no_owner_from_this_machine(tmp_path):
    assert owner(write_tree(tmp_path, {"bin/sh": ""}), "/bin/sh") is None


@given(st.integers(0, len(rpm_header())), st.binary(max_size=8), st.integers(-1, 3))
def test_a_damaged_rpm_header_raises_only_its_own_error(at, noise, index):
    blob = rpm_header()
    try:
        header = Header(blob[:at] + noise + blob[at + len(noise) :] if noise else blob[:at])
        text = header.name + header.evr + header.folder_of(index)
    except HeaderError:
        return
    assert "\0" not in text


@settings(max_examples=40)
@given(st.binary(max_size=60) | st.text('libx.so/,"\n\0{}[]:', max_size=40).map(str.encode))
def test_damaged_databases_own_nothing(tmp_path_factory, noise):
    names = [
        "var/lib/dpkg/status",
        "var/lib/dpkg/diversions",
        "var/lib/dpkg/info/a.list",
        "var/lib/rpm/rpmdb.sqlite",
    ]
    names += ["var/lib/pacman/local/a/files", "env/conda-meta/a-1-0.json", f"{SITE}/a-1.dist-info/RECORD"]
    tree = write_tree(tmp_path_factory.mktemp("root"), dict.fromkeys(names, noise))
    assert owner(tree, f"/{SITE}/deep/libx.so") is None
