"""envaudit as it is shipped: the wheel, the spec, the manual, the completions and the tmt plan."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from envaudit.version import VERSION
from tests.support import cc, packages
from tests.support.dnf5 import Dnf5System
from tests.support.rpms import LIBDIR, base_files, build_rpm

CHECKOUT = Path(__file__).parents[2]
PACKAGING = CHECKOUT / "packaging"
PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
FOLDERS = {"envaudit": "envaudit", "probes": "envaudit/probes", "kernels": "envaudit/kernels"}


def run(*command, status=0, env=None, **how):
    variables = {**os.environ, "PATH": PATH, **(env or {})}
    done = subprocess.run(
        list(map(str, command)), env=variables, capture_output=True, text=True, check=False, **how
    )
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A new repository with the checkout's sources, since a build writes beside them."""
    folder = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "CHANGELOG.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "--message=Copy"]):
        run(*git, *words)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_and_data_file_and_no_other_top_level_name(source, wheel):
    expected = {
        f"{installed}/{path.relative_to(source / name)}"
        for name, installed in FOLDERS.items()
        for path in (source / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_scans_from_outside_the_checkout(source, wheel, way, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    what = wheel if way == "wheel" else f"git+file://{source}"
    run(
        sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "--no-compile", what
    )
    program = cc.program(
        tmp_path / "app", "int main(void) {}", cc.library(tmp_path / "libgone.so.1", "int g;")
    )
    command, how = tmp_path / "venv/bin/envaudit", {"cwd": tmp_path, "env": {"PYTHONPATH": ""}}
    run(command, "scan", program, "--format", "json", "-o", "report.json", status=1, **how)
    report = json.loads((tmp_path / "report.json").read_text())
    assert not report["failures"]
    assert (report["findings"][0]["id"], report["findings"][0]["verdict"]) == (
        "linkage.missing-library",
        "confirmed",
    )
    assert "prefers-color-scheme" in run(
        command, "report", "report.json", "--format", "html", status=1, **how
    )
    assert "## Fixes" in run(command, "explain", "package.exports-fenv", **how)


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    """rpmbuild's folder, after a build with stand-ins for Fedora's macros and a few tests in `%check`."""
    tmp_path = tmp_path_factory.mktemp("rpmbuild")
    (tmp_path / "SOURCES").mkdir()
    tree = shutil.copytree(source, tmp_path / f"envaudit-{VERSION}", ignore=shutil.ignore_patterns(".git"))
    for name in ("docs", "packaging", "tests"):
        shutil.copytree(CHECKOUT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.make_archive(tmp_path / "SOURCES" / tree.name, "gztar", tmp_path, tree.name)
    macros = [f"--load={Path(__file__).with_name('fedora.macros')}", f"--define=_topdir {tmp_path}"]
    few = {"PYTEST_ADDOPTS": os.environ.get("SPEC_PYTEST_ADDOPTS", "-k 'test_excuses or test_files'")}
    log = run("rpmbuild", "-ba", "--nodeps", *macros, PACKAGING / "envaudit.spec", env=few)
    assert re.search(r"\d+ passed", log)
    return tmp_path


def test_rpmlint_has_only_the_remarks_that_the_spec_accounts_for(built, tmp_path):
    system = Dnf5System(tmp_path)
    shutil.copy(PACKAGING / "envaudit.rpmlintrc", built)
    shutil.copy(Path(__file__).with_name("rpmlint.toml"), built)
    shutil.copy(Path(__file__).with_name("fedora.macros"), system.path / "etc/rpm/macros.fedora")
    options = "--strict --config rpmlint.toml --rpmlintrc envaudit.rpmlintrc"
    script = f"cd /srv/built; rpmlint {options} SRPMS/*.rpm RPMS/noarch/*.rpm"
    assert "3 packages" in system.run(script, confined=["--ro-bind", built, "/srv/built"]).stdout


def test_the_spec_builds_the_command_and_the_hooks(built):
    main, hooks = (run("rpm", "-qlp", path).split() for path in sorted(built.glob("RPMS/noarch/*.rpm")))
    assert {"/usr/bin/envaudit", "/usr/share/man/man1/envaudit.1"} <= set(main)
    assert "/etc/dnf/libdnf5-plugins/actions.d/envaudit.actions" in set(hooks) - set(main)
    assert "/usr/lib/systemd/system/multi-user.target.wants/envaudit-boot.service" in hooks


def test_the_links_of_the_installed_manual_lead_to_installed_files(built, tmp_path):
    for package in built.glob("RPMS/noarch/*.rpm"):
        run("sh", "-c", 'rpm2archive - <"$0" | tar xz', package, cwd=tmp_path)
    pages = tmp_path.glob("usr/share/doc/**/*.md")
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    files = {tmp_path / link[1:] if link[0] == "/" else page.parent / link for page, link in links}
    assert any(file.name == "fenv.interposed.md" for file in files)
    assert [file for file in files if not file.exists()] == []


def test_the_man_page_is_clean():
    assert run("groff", "-man", "-ww", "-z", PACKAGING / "envaudit.1") == ""


@pytest.mark.parametrize(
    ("typed", "offered"), [("ch", "check"), ("check --max", "--max-size"), ("scan --format sa", "sarif")]
)
def test_completions_in_real_shells(typed, offered, tmp_path):
    folder, line = PACKAGING / "completions", f"envaudit {typed}"
    bash = f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}; _envaudit envaudit; echo ${{COMPREPLY[*]}}"
    assert run("bash", "-c", f". {folder}/envaudit.bash; {bash}").split() == [offered]
    fish = f"source {folder}/envaudit.fish; complete --do-complete '{line}'"
    assert (
        run("fish", "--no-config", "-c", fish, cwd=tmp_path, env={"HOME": str(tmp_path)}).split()[0]
        == offered
    )
    # zsh completes only at a terminal, so its own helper is replaced by one that prints.
    zsh = f"_arguments() {{ print -r -- $@ }}; words=({line}); CURRENT=$#words; . {folder}/_envaudit"
    assert f'"{offered}"' in run("zsh", "-f", "-c", zsh)


@pytest.fixture(scope="module")
def tmt(tmp_path_factory):
    """Runs the real tmt on a copy of the plan."""
    folder = tmp_path_factory.mktemp("tmt")
    shutil.copytree(PACKAGING / "tmt", folder / "tree")
    (folder / ".rpmmacros").write_text("%_dbpath /usr/lib/sysimage/rpm\n")
    command, env = (
        packages.venv("tmt==1.78.0") / "bin/tmt",
        {"HOME": str(folder), "TMT_WORKDIR_ROOT": str(folder)},
    )
    return lambda *words, status=0: run(command, *words, status=status, cwd=folder / "tree", env=env)


def test_tmt_accepts_the_plan(tmt):
    assert "pass C000" in tmt("lint", "--enforce-check", "C000")


def test_the_plan_passes_a_harmless_build_fails_a_breaking_one_and_cannot_pass_unchecked(tmt, tmp_path):
    def libfoo(folder, version, text, *flags):
        library = cc.library(tmp_path / version / "libfoo.so.1", text, *flags)
        return build_rpm(tmp_path / folder, "libfoo", version, {f"{LIBDIR}/libfoo.so.1": library})

    released = tmp_path / "released"
    build_rpm(released, "glibc", "2.36", base_files(), tags=["AutoReq: no", "Provides: rtld(GNU_HASH)"])
    libfoo("released", "1", "int old(void) { return 1; }")
    user = cc.program(
        tmp_path / "app", "int old(void); int main() { return old(); }", tmp_path / "1/libfoo.so.1"
    )
    build_rpm(released, "app", "1", {"/usr/bin/app": user})
    run("createrepo_c", released)
    libfoo("harmless", "2", "int old(void) { return 2; }")
    libfoo("breaking", "3", "int renamed(void) { return 3; }")
    libfoo(
        "unchecked", "4", "int old(void) { return 4; }", cc.library(tmp_path / "libunknown.so.1", "int u;")
    )
    options = f"DNF_OPTIONS='--setopt=reposdir=/dev/null --repofrompath=released,{released} --nogpgcheck'"
    for folder, status, text in (
        ("harmless", 0, "1 test passed"),
        ("breaking", 1, "app would break"),
        ("unchecked", 2, "could not check"),
    ):
        settings = ["--environment", f"PACKAGES={tmp_path / folder}", "--environment", options]
        settings += ["--environment", f"PATH={PATH}"]
        steps = ["discover", "provision", "--how", "local", "execute", "report", "-vvv", "finish"]
        assert text in tmt("--feeling-safe", "run", *settings, *steps, status=status)
