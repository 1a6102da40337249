"""Each rule on a program of this machine, with the real loader as the canary."""

import subprocess

import pytest

from tests.support import cc
from tests.support.cli import remedies_tested, scan_json
from tests.support.elfwriter import Sym, write_elf
from tests.support.linkage import alarms, culprits, cures, library, linkage, only, program, reasons
from tests.support.tree import write_tree

NEW = Sym("dep_new", "DEP_2", "libdep.so.1")


def releases(folder):
    old = library(folder / "old/libdep.so.1", defines=[Sym("dep_old", "DEP_1")])
    new = library(folder / "new/libdep.so.1", defines=[Sym("dep_old", "DEP_1"), Sym("dep_new", "DEP_2")])
    return old, new


def test_a_forgotten_variable_is_proved_and_cured_without_starting_the_program(tmp_path):
    old = cc.library(tmp_path / "old/libdep.so.1", "int a(void) { return 0; }")
    trap = (
        f'#include <stdio.h>\n__attribute__((constructor)) void t(void) {{ fopen("{tmp_path}/ran", "w"); }}\n'
    )
    new = cc.library(tmp_path / "new/libdep.so.1", trap + "int b(void) { return 0; }")
    app = cc.program(
        tmp_path / "app", trap + "int b(void); int main() { return b(); }", new, f"-Wl,-rpath,{new.parent}"
    )
    report = scan_json("--only", "linkage", app, env={"LD_LIBRARY_PATH": old.parent})
    found = report.one("linkage")
    assert (report.status, found["key"]) == (1, "linkage.shadowed-library:libdep.so.1")
    assert (found["severity"], found["verdict"]) == ("error", "confirmed")
    assert {culprit["path"] for culprit in found["culprits"]} == {str(old), str(new), str(app)}
    assert remedies_tested(found)[0]["summary"] == f"Remove {old.parent} from LD_LIBRARY_PATH"
    assert not (tmp_path / "ran").exists()


def test_an_older_copy_that_has_all_that_is_needed_is_only_listed(tmp_path):
    old, new = releases(tmp_path)
    app = program(
        tmp_path / "app", ["libdep.so.1"], [Sym("dep_old", "DEP_1", "libdep.so.1")], runpath=new.parent
    )
    report = linkage(app, env={"LD_LIBRARY_PATH": old.parent})
    assert not report.findings
    item = next(item for item in report.inventory if item.name == "libdep.so.1")
    assert (item.path, item.losers) == (str(old), (str(new),))


def test_an_rpath_is_not_beaten_by_the_library_path_so_only_a_preload_is_offered(tmp_path):
    old, new = releases(tmp_path)
    app = program(tmp_path / "app", ["libdep.so.1"], [NEW], rpath=f"{old.parent}:{new.parent}")
    found = only(linkage(app), "shadowed-library")
    assert cures(found) == [("prepend-entry", "LD_PRELOAD", str(new))]
    assert found.remedies[0].changes[0].while_older == str(old)
    assert [(e.source, e.target) for e in found.evidence if e.bad] == [(str(app), str(old))]


def test_every_entry_that_leads_to_a_bad_copy_is_removed_and_the_others_stay(tmp_path):
    old, new = releases(tmp_path)
    older = library(tmp_path / "older/libdep.so.1", defines=[Sym("dep_old", "DEP_1")])
    app = program(tmp_path / "app", ["libdep.so.1"], [NEW])
    found = only(
        linkage(app, env={"LD_LIBRARY_PATH": f"{old.parent}:/x:{older.parent}:{new.parent}"}),
        "shadowed-library",
    )
    assert [change.value for change in found.remedies[0].changes] == [str(old.parent), str(older.parent)]


def test_an_empty_entry_is_the_working_folder(tmp_path, monkeypatch):
    old, new = releases(tmp_path)
    monkeypatch.chdir(old.parent)
    app = program(tmp_path / "app", ["libdep.so.1"], [NEW])
    found = only(linkage(app, env={"LD_LIBRARY_PATH": f":{new.parent}"}), "shadowed-library")
    assert cures(found)[0] == ("remove-entry", "LD_LIBRARY_PATH", "")


def test_a_remedy_that_breaks_another_program_is_not_offered(tmp_path):
    old, new = releases(tmp_path)
    library(old.parent / "libextra.so.1")
    program(tmp_path / "bin/app", ["libdep.so.1"], [NEW], runpath=new.parent)
    program(tmp_path / "bin/other", ["libextra.so.1"])
    found = only(linkage(tmp_path / "bin", env={"LD_LIBRARY_PATH": old.parent}), "shadowed-library")
    assert {kind for kind, _, _ in cures(found)} == {"prepend-entry"}


def test_one_old_library_is_one_finding_however_many_programs_it_breaks(tmp_path):
    old, _ = releases(tmp_path)
    apps = [program(tmp_path / f"bin/app{n}", ["libdep.so.1"], [NEW], runpath=old.parent) for n in range(5)]
    found = only(linkage(tmp_path / "bin"), "missing-version")
    assert (found.verdict, culprits(found)) == ("confirmed", {str(old), *map(str, apps)})


@pytest.mark.parametrize("use", ["data", "call"])
def test_a_partial_upgrade_leaves_a_symbol_missing(tmp_path, use):
    dep = library(tmp_path / "libdep.so.1", defines=["dep_old"])
    mid = library(
        tmp_path / "libmid.so.1", ["libdep.so.1"], ["dep_old", Sym("dep_new", use=use)], runpath="$ORIGIN"
    )
    found = only(linkage(program(tmp_path / "app", ["libmid.so.1"], runpath="$ORIGIN")), "missing-symbol")
    assert (found.severity, found.verdict) == ("error", "confirmed")
    assert {str(dep), str(mid)} <= culprits(found)
    assert ("at run time" in found.title) == (use == "call")


def test_a_weak_symbol_may_be_missing(tmp_path):
    assert not linkage(program(tmp_path / "app", uses=[Sym("maybe", binding="weak")])).findings


def test_a_soname_bump_names_the_release_that_is_installed(tmp_path):
    new = library(tmp_path / "libdep.so.2")
    found = only(linkage(program(tmp_path / "app", ["libdep.so.1"], runpath="$ORIGIN")), "missing-library")
    assert (found.key, found.verdict) == ("linkage.missing-library:libdep.so.1", "confirmed")
    assert "libdep.so.2" in found.cause and str(new) in culprits(found) and not cures(found)


def test_libraries_in_a_folder_that_is_not_searched_are_one_finding(tmp_path):
    names = [library(tmp_path / f"lib/lib{name}.so.1").name for name in "ab"]
    found = only(linkage(program(tmp_path / "bin/app", names)), "missing-library")
    assert cures(found) == [("prepend-entry", "LD_LIBRARY_PATH", str(tmp_path / "lib"))]


def test_two_faults_of_one_program_each_get_their_own_proof_and_cure(tmp_path):
    old, new = releases(tmp_path)
    app = program(tmp_path / "app", ["libdep.so.1", "libgone.so.1"], [NEW], runpath=new.parent)
    found = {f.id: f for f in linkage(app, env={"LD_LIBRARY_PATH": old.parent}).findings}
    assert [f.verdict for f in found.values()] == ["confirmed", "confirmed"]
    assert cures(found["linkage.shadowed-library"])


@pytest.mark.parametrize("kept", [0, 20, 1100])
def test_an_empty_or_truncated_library_ends_the_search(tmp_path, kept):
    good = library(tmp_path / "good/libdep.so.1", padding=9000)
    bad = write_tree(tmp_path / "bad", {good.name: good.read_bytes()[:kept]}) / good.name
    app = program(tmp_path / "app", [good.name], runpath=good.parent)
    found = only(linkage(app, env={"LD_LIBRARY_PATH": bad.parent}), "damaged-library")
    assert found.verdict == "confirmed" and {str(bad), str(good)} <= culprits(found)
    assert cures(found)[0] == ("remove-entry", "LD_LIBRARY_PATH", str(bad.parent))


def test_a_library_of_the_other_class_is_passed_over(tmp_path):
    write_elf(tmp_path / "lib32/libdep.so.1", machine="i386")
    app = program(tmp_path / "app", [library(tmp_path / "libdep.so.1").name], runpath="$ORIGIN")
    assert not linkage(app, env={"LD_LIBRARY_PATH": tmp_path / "lib32"}).findings


def test_a_preload_that_is_gone_is_a_warning(tmp_path):
    found = only(
        linkage(program(tmp_path / "app"), env={"LD_PRELOAD": tmp_path / "gone.so"}), "ignored-preload"
    )
    assert (found.severity, found.verdict) == ("warning", "confirmed")
    assert cures(found) == [("remove-entry", "LD_PRELOAD", str(tmp_path / "gone.so"))]


def test_a_preload_that_lacks_a_symbol_is_cured_by_leaving_it_out(tmp_path):
    hook = library(tmp_path / "libhook.so", uses=[Sym("gone", use="data")])
    found = only(linkage(program(tmp_path / "app"), env={"LD_PRELOAD": hook}), "missing-symbol")
    assert cures(found) == [("remove-entry", "LD_PRELOAD", str(hook))]


def test_the_cure_for_a_newer_processors_copy_is_tried_with_the_good_one(tmp_path):
    fast = library(tmp_path / "fast/libdep.so.1", x86_level=5)
    good = library(tmp_path / "lib/libdep.so.1")
    app = program(tmp_path / "app", [good.name], runpath=good.parent)
    found = only(linkage(app, env={"LD_LIBRARY_PATH": fast.parent}), "isa-level")
    assert cures(found)[0] == ("remove-entry", "LD_LIBRARY_PATH", str(fast.parent))
    assert [each.name for each in found.remedies[0].experiments[0].recipe.opens] == [str(good)]


def test_a_library_for_a_newer_processor_is_refused(tmp_path):
    # No processor has a level 5, so this holds wherever the test runs.
    library(tmp_path / "libdep.so.1", x86_level=5)
    app = program(tmp_path / "app", ["libdep.so.1"], runpath="$ORIGIN")
    assert only(linkage(app), "isa-level").verdict == "confirmed"
    library(tmp_path / "libdep.so.1", x86_level=1)
    assert not linkage(app).findings


def two_releases(folder, versioned):
    for number in (1, 2):
        version = f"DUP_{number}" if versioned else None
        dup = library(folder / f"libdup.so.{number}", defines=[Sym("work", version)], padding=number * 8)
        use = Sym("work", version, dup.name if versioned else None, use="call")
        library(folder / f"libuser{number}x.so", [dup.name], [use], runpath="$ORIGIN")
    return program(folder / "app", ["libuser1x.so", "libuser2x.so"], runpath="$ORIGIN")


def test_the_users_of_one_release_get_the_code_of_another(tmp_path):
    found = only(linkage(two_releases(tmp_path, versioned=False)), "duplicate-library")
    assert (found.key, found.verdict) == ("linkage.duplicate-library:libdup", "confirmed")
    assert culprits(found) == {
        str(tmp_path / name) for name in ("libdup.so.1", "libdup.so.2", "libuser2x.so")
    }


def test_a_release_that_comes_with_a_driver_is_only_noted(tmp_path):
    two_releases(tmp_path, versioned=False)
    library(tmp_path / "libvulkan.so.1")
    app = program(tmp_path / "app", ["libuser1x.so", "libvulkan.so.1"], runpath="$ORIGIN")
    write_tree(tmp_path, {"d.json": '{"ICD": {"library_path": "./libuser2x.so"}}'})
    (found,) = linkage(app, env={"VK_DRIVER_FILES": tmp_path / "d.json"}).findings
    assert (found.id, found.severity) == ("linkage.duplicate-library", "info")


def test_symbol_versions_keep_two_releases_apart(tmp_path):
    assert not linkage(two_releases(tmp_path, versioned=True)).findings


@pytest.mark.parametrize("identical", [True, False])
def test_only_copies_that_differ_are_duplicates(tmp_path, identical):
    first = library(tmp_path / "a/libdup.so.1", defines=["work"])
    second = library(tmp_path / "b/libdup.so.1", defines=["work"], padding=0 if identical else 8)
    report = linkage(program(tmp_path / "app", [str(second)], ["work"]), env={"LD_PRELOAD": first})
    if identical:
        assert not report.findings
    else:
        assert cures(only(report, "duplicate-library")) == [("remove-entry", "LD_PRELOAD", str(first))]


def test_a_static_scan_predicts_and_offers_untested_remedies(tmp_path):
    old, new = releases(tmp_path)
    app = program(tmp_path / "app", ["libdep.so.1"], [NEW], runpath=new.parent)
    found = only(linkage(app, env={"LD_LIBRARY_PATH": old.parent}, static=True), "shadowed-library")
    assert (found.verdict, found.experiments, cures(found)) == ("predicted", (), [])
    assert found.remedies[0].automatic


def test_a_loader_that_the_program_brings_is_never_run(tmp_path):
    source = f'int main() {{ __builtin_printf("%d", creat("{tmp_path}/ran", 0600)); }} int creat();'
    script = write_tree(tmp_path, {"v": "GLIBC_PRIVATE { global: main; };"}) / "v"
    loader = cc.program(
        tmp_path / "ld.so", "int creat();" + source, "-rdynamic", f"-Wl,--version-script={script}"
    )
    report = linkage(program(tmp_path / "app", ["libgone.so.1"], interpreter=str(loader)))
    assert {finding.verdict for finding in alarms(report)} == {"predicted"}
    assert not (tmp_path / "ran").exists()


def test_a_musl_program_is_not_checked(tmp_path):
    report = linkage(
        write_elf(tmp_path / "app", interpreter="/lib/ld-musl-x86_64.so.1", pie=True, needed=["x.so"])
    )
    assert not report.findings and not report.checked
    assert "musl" in reasons(report)


@pytest.mark.parametrize(
    ("change", "severities"), [("none", []), ("replace", ["warning"]), ("delete", ["info"])]
)
def test_a_library_that_changed_under_a_process(tmp_path, change, severities):
    plugin = cc.library(tmp_path / "lib/libplugin.so.1", "int f(void) { return 1; }")
    source = "#include <dlfcn.h>\n#include <unistd.h>\n"
    source += "int main(int n, char **a) { dlopen(a[1], 2); write(1, a, 1); return read(0, a, 1); }"
    app = cc.program(tmp_path / "app", source)
    with subprocess.Popen([app, plugin], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.read(1)
        if change != "none":
            plugin.unlink()
        if change == "replace":
            library(plugin)
        findings = linkage(pid=running.pid).findings
    assert [(f.id, f.severity, culprits(f)) for f in findings] == [
        ("linkage.replaced-library", severity, {str(plugin)}) for severity in severities
    ]


@pytest.mark.parametrize("lacks", ["library", "version"])
def test_a_stray_copy_that_cannot_load_is_blamed_and_not_what_it_needs(tmp_path, lacks):
    good = library(tmp_path / "lib/libdep.so.1")
    wants = (
        {"needed": ["libgone.so.1"]} if lacks == "library" else {"uses": [Sym("f", "GLIBC_9.9", "libc.so.6")]}
    )
    stray = library(tmp_path / "stray/libdep.so.1", **wants)
    app, env = program(tmp_path / "app", [good.name], runpath=good.parent), {"LD_LIBRARY_PATH": stray.parent}
    found = only(linkage(app, env=env), "shadowed-library")
    assert (found.key, found.verdict) == ("linkage.shadowed-library:libdep.so.1", "confirmed")
    assert cures(found)[0] == ("remove-entry", "LD_LIBRARY_PATH", str(stray.parent))
    good.unlink()
    only(linkage(app, env=env), f"missing-{lacks}")


def test_a_soname_link_that_was_not_copied(tmp_path):
    file = library(tmp_path / "lib/libdep.so.1.2", soname="libdep.so.1")
    app = program(tmp_path / "app", ["libdep.so.1"], runpath="$ORIGIN/lib")
    found = only(linkage(app), "missing-library")
    assert f"{file} would work, but the link to it is missing" in found.cause
    subprocess.run(cures(found)[0][1], shell=True, check=True)
    assert not linkage(app).findings


@pytest.mark.parametrize(
    ("names", "others", "count"),
    [
        (("libpng12.so.0", "libpng16.so.16"), [], 1),
        (("libh5.so.1", "libh5_serial.so.2"), [], 1),
        (("libssl.so.3", "libssl3.so"), ["a", "b"], 0),
    ],
)
def test_releases_under_different_names_are_told_by_their_exports(tmp_path, names, others, count):
    for number, name in enumerate(names):
        library(
            tmp_path / name, defines=["work", *(f"{other}{number}" for other in others)], padding=number * 8
        )
        library(tmp_path / f"libuser{number}x.so", [name], [Sym("work", use="call")], runpath="$ORIGIN")
    app = program(tmp_path / "app", ["libuser0x.so", "libuser1x.so"], runpath="$ORIGIN")
    assert [found.id for found in linkage(app).findings] == ["linkage.duplicate-library"] * count


@pytest.mark.parametrize(("length", "grown"), [(2, False), (4, False), (8, True)])
def test_a_variable_that_has_outgrown_the_programs_copy(tmp_path, length, grown):
    dep = cc.library(tmp_path / "libdep.so.1", "int table[4];")
    source = "extern int table[]; int main() { return table[0]; }"
    app = cc.program(tmp_path / "app", source, dep, "-no-pie", "-fno-pic", f"-Wl,-rpath,{tmp_path}")
    cc.library(dep, f"int table[{length}];")
    assert (b"different size" in subprocess.run([app], capture_output=True, check=True).stderr) == grown
    found = [(each.key, each.verdict) for each in linkage(app).findings]
    assert found == [("linkage.resized-variable:libdep.so.1", "confirmed")] * grown
