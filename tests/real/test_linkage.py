"""The linkage probe on real failures, and on healthy systems."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support import cc, nvidia
from tests.support.cli import culprit_paths, remedies_tested, scan_json
from tests.support.packages import cached, conda, deb, debian_root, venv, wheel
from tests.support.realloader import traced


def linkage(*arguments, env=None):
    return scan_json("--only", "linkage", *arguments, env={"LD_LIBRARY_PATH": None, **(env or {})})


def changes(remedies):
    return [(change["kind"], change["subject"]) for remedy in remedies for change in remedy["changes"]]


def files_checked(report):
    summaries = " ".join(done["summary"] for done in report["checked"])
    return sum(int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", summaries))


def test_condas_old_libstdcxx_hides_the_systems_from_pocl():
    prefix = conda("python=3.9.7", "libstdcxx-ng=11.2.0")
    found = linkage(prefix).one("linkage.shadowed-library")
    assert (found["key"], found["verdict"]) == ("linkage.shadowed-library:libstdc++.so.6", "confirmed")
    owners = {culprit["package"]["name"] for culprit in found["culprits"] if culprit["package"]}
    assert {"libstdcxx-ng", "libstdc++6", "libpocl2"} <= owners
    first, *others = changes(remedies_tested(found))
    assert (first, [kind for kind, _ in others]) == (("prepend-entry", "LD_PRELOAD"), ["load-first"])
    assert not any("LD_LIBRARY_PATH" in remedy["summary"] for remedy in found["remedies"])
    preload = remedies_tested(found)[0]["changes"][0]
    assert preload["while_older"].startswith(str(prefix))
    assert not linkage(prefix, env={"LD_PRELOAD": preload["value"]}).alarms


def test_cusparse_12_4_against_nvjitlink_12_1():
    old = nvidia.nvjitlink("12.1.105")
    report = linkage(nvidia.cusparse(), env={"LD_LIBRARY_PATH": old.parent})
    found = report.one("linkage")
    assert (report.status, found["id"], found["verdict"]) == (1, "linkage.shadowed-library", "confirmed")
    assert "_12_4" in found["experiments"][-1]["detail"]
    assert {str(old), str(nvidia.cusparse())} < culprit_paths(found)
    assert changes(remedies_tested(found))[0] == ("remove-entry", "LD_LIBRARY_PATH")
    assert not linkage(nvidia.cusparse()).alarms


def trixie_with_ctranslate2():
    """Debian 13 with Debian 12's Python, since ctranslate2 4.4 has no wheel for a newer one than 3.12."""

    def fill(folder):
        # Unlike copytree, cp copies a device node and not what can be read from it.
        subprocess.run(["cp", "--archive", debian_root("trixie", "python3"), folder], check=True)
        python = deb("python3.11-minimal", "libpython3.11-minimal", "libpython3.11-stdlib")
        for part in ("usr/bin", "usr/lib/python3.11"):
            shutil.copytree(python / part, folder / part, symlinks=True, dirs_exist_ok=True)
        for version in ("4.4.0", "4.6.0"):
            prefix = folder / "opt" / version
            shutil.copytree(
                wheel(f"ctranslate2=={version}", python="3.11"), prefix / "lib/python3.11/site-packages"
            )
            (prefix / "pyvenv.cfg").write_text("home = /usr/bin\n")
            (prefix / "bin").mkdir()
            (prefix / "bin/python").symlink_to("/usr/bin/python3.11")

    return cached("root", ("trixie", "ctranslate2"), fill)


def test_ctranslate2_4_4_against_glibc_2_41():
    root = trixie_with_ctranslate2()
    report = linkage("--root", root, "--execute", "/opt/4.4.0")
    found = report.one("linkage")
    assert (report.status, found["key"], found["verdict"]) == (
        1,
        "linkage.execstack:libctranslate2",
        "confirmed",
    )
    assert changes(remedies_tested(found)) == [("prepend-entry", "GLIBC_TUNABLES")]
    assert not linkage("--root", root, "/opt/4.6.0").alarms


def test_this_machine_is_quiet():
    report = linkage("--all")
    assert not report.alarms and files_checked(report) > 500


def test_debian_13_is_quiet():
    report = linkage("--all", "--root", debian_root("trixie", "python3"))
    assert not report.alarms and files_checked(report) > 500


def sysroot(version):
    return next(conda(f"sysroot_linux-64={version}", deps=False).glob("x86_64-*/sysroot"))


def test_the_almalinux_9_sysroot_is_quiet():
    report = linkage("--all", "--root", sysroot("2.34"))
    assert not report.alarms and files_checked(report) > 200


def test_the_almalinux_8_sysroot_has_one_true_defect():
    root = sysroot("2.28")
    assert [alarm["key"] for alarm in linkage("--all", "--root", root).alarms] == [
        "linkage.missing-library:libselinux.so.1"
    ]
    assert traced("/usr/bin/makedb", root=root)[0].libraries == {"libselinux.so.1"}


@pytest.mark.parametrize(
    ("make", "imports"),
    [
        (lambda: venv("numpy==2.2.6", "scipy==1.15.3", "torch==2.13.0"), "scipy.linalg, torch"),
        (lambda: conda("python=3.12", "numpy", "scipy"), "scipy.linalg"),
    ],
    ids=["venv", "conda"],
)
def test_a_healthy_environment_is_quiet(make, imports):
    subprocess.run([make() / "bin/python", "-B", "-c", f"import {imports}"], check=True)
    report = linkage(make())
    assert not report.alarms and files_checked(report) > 100


@pytest.mark.parametrize(("release", "works"), [("2.4.1", True), ("2.2.0", False)])
def test_torchaudio_with_the_torch_that_it_was_built_for_or_another(release, works):
    prefix = venv("numpy==1.26.4", "torch==2.4.1")
    env = {"PYTHONPATH": str(wheel(f"torchaudio=={release}", "torchvision==0.19.1"))}
    imported = subprocess.run([prefix / "bin/python", "-B", "-c", "import torchaudio"], env=env, check=False)
    assert (imported.returncode == 0) == works
    found = [(alarm["id"], alarm["verdict"]) for alarm in linkage(prefix, env=env).alarms]
    assert found == ([] if works else [("linkage.missing-symbol", "confirmed")])


def test_a_bundled_library_that_was_deleted_from_scipy_is_one_error(tmp_path):
    prefix = shutil.copytree(venv(), tmp_path / "venv", symlinks=True)
    packages = next(prefix.glob("lib/python3*/site-packages"))
    source = next(venv("numpy==1.26.4", "scipy==1.11.4").glob("lib/python3*/site-packages"))
    shutil.copytree(
        source / "scipy/linalg", packages / "scipy/linalg", ignore=shutil.ignore_patterns("tests")
    )
    shutil.copytree(
        source / "scipy.libs", packages / "scipy.libs", ignore=shutil.ignore_patterns("libopenblas*")
    )
    found = linkage(prefix).one("linkage.missing-library")
    assert (found["severity"], found["verdict"]) == ("error", "confirmed")


@pytest.mark.parametrize("name", ["libstdc++.so.6", "libc.so.6"])
def test_a_library_of_debian_13_on_the_library_path(tmp_path, name):
    app = cc.program(tmp_path / "app", "int main() {}", "-lstdc++")
    (stray := tmp_path / "stray").mkdir()
    shutil.copy(next(debian_root("trixie", "python3").glob(f"usr/lib/*/{name}")), stray)
    assert subprocess.run([app], env={"LD_LIBRARY_PATH": stray}, capture_output=True, check=False).returncode
    # With that C library no Python would start, so the variable is a wrapper's.
    (tmp_path / "start").write_text(f"#!/bin/sh\nLD_LIBRARY_PATH={stray} exec {app}\n")
    found = linkage(tmp_path / "start").one("linkage")
    assert (found["key"], found["verdict"]) == (f"linkage.shadowed-library:{name}", "confirmed")
    assert changes(remedies_tested(found))[0] == ("remove-entry", "LD_LIBRARY_PATH")


def test_nvidias_stub_is_never_offered_as_the_copy_that_would_work(tmp_path):
    app = cc.program(tmp_path / "bin/app", "int main() {}", nvidia.driver_stub())
    (copy := tmp_path / "lib/libcuda.so.1").parent.mkdir()
    for source, offered in ((nvidia.driver_stub(), False), (nvidia.driver_folder() / "libcuda.so.1", True)):
        shutil.copy(source, copy)
        found = linkage("--static", app).one("linkage.missing-library")
        assert ("would work" in found["cause"]) == offered


@pytest.mark.parametrize(
    ("package", "name"), [("lightgbm==4.5.0", "lib_lightgbm.so"), ("llvmlite==0.43.0", "libllvmlite.so")]
)
def test_a_library_that_ctypes_opens_is_checked(tmp_path, package, name):
    prefix = shutil.copytree(venv(package, deps=False), tmp_path / "venv", symlinks=True)
    assert not linkage(prefix).alarms
    os.truncate(next(prefix.rglob(name)), 1 << 20)
    found = linkage(prefix).one("linkage.damaged-library")
    assert (found["severity"], found["verdict"]) == ("error", "confirmed")
