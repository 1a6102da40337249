from dataclasses import replace

from envaudit.report import records as r
from envaudit.report.records.report import FailedHost, Fleet, HostGroup
from envaudit.report.redact import redact
from envaudit.report.render import FORMATS, Style, render
from tests.support import cc
from tests.support.cli import envaudit
from tests.support.reports import full_report

SECRETS = ("mkim", "gpu-node7", "example.org", "/scratch/u/", "8f2c41aa", "1324021001234", "otheruser")
LEAKY = (
    "/scratch/u/mkim/env/lib/x.so on GPU-NODE7, gpu-node7.example.org, /home/otheruser/a "
    "GPU-8f2c41aa-0b1c-4d2e-9f30-123456789abc Serial Number: 1324021001234 /tmp/pytest-of-mkim"
)


def test_no_format_gives_a_name_or_a_serial_away():
    host = r.Host("gpu-node7.example.org", user="mkim", home="/scratch/u/mkim", variables={"PATH": LEAKY})
    report = redact(replace(full_report(LEAKY), host=host))
    for name in FORMATS:
        text = render(report, name, Style(verbose=True)).lower()
        assert [secret for secret in SECRETS if secret in text] == []
    assert "/env/lib/x.so" in report.notes[0]


def test_grouped_hosts_stay_apart():
    fleet = Fleet(
        (HostGroup(("n01", "n02")), HostGroup(("n03",))), (FailedHost("n04", "out/n04.json", "empty"),)
    )
    redacted = redact(r.Report(fleet=fleet)).fleet
    names = [*(name for group in redacted.groups for name in group.hosts), redacted.failed[0].host]
    assert len(set(names)) == 4
    assert "n0" not in repr(redacted)


def test_a_user_who_is_named_like_a_probe_does_not_change_rules_or_keys():
    report = replace(full_report(), host=r.Host("box", "Fedora Linux", user="opencl", home="/home/opencl"))
    redacted = redact(report)
    assert [(f.id, f.key, f.probe) for f in redacted.findings] == [
        (f.id, f.key, f.probe) for f in report.findings
    ]
    assert "opencl" not in repr(redacted.host)


def test_this_machine_is_left_out_of_a_report_on_another(monkeypatch):
    monkeypatch.setenv("HOME", "/data/people/x7")
    monkeypatch.setenv("USER", "x7user")
    (note,) = redact(r.Report(notes=("/data/people/x7/root by x7user, not /data/people/x70",))).notes
    assert note.startswith("/home/USER")
    assert "x7user" not in note
    assert note.endswith("/data/people/x70")


def test_a_home_that_is_a_link_is_redacted_by_its_real_path_too(tmp_path):
    app = cc.program(tmp_path / "gpfs/asmith42/app", "int main(void) {}")
    (tmp_path / "alice").symlink_to(app.parent)
    arguments, env = ("scan", "--only", "linkage", "--format", "json", app), {"HOME": tmp_path / "alice"}
    assert "asmith42" in envaudit(*arguments, env=env).stdout
    assert "asmith42" not in envaudit(*arguments, "--redact", env=env).stdout


def test_a_prompt_tells_the_names_though_it_is_not_quoted():
    log = "jdoe@node17:~$ ./app\nnode17: /scratch/jdoe/libstdc++.so.6: version `GLIBCXX_3.4.30' not found\n"
    assert "HOST: /scratch/USER/libstdc++.so.6" in envaudit("triage", "--redact", "-", input=log).stdout


def test_markdown_is_redacted_unless_that_is_turned_off():
    log = "/home/jdoe/libstdc++.so.6: version `GLIBCXX_3.4.30' not found\n"
    assert "jdoe" not in envaudit("triage", "--format", "markdown", "-", input=log).stdout
    assert "jdoe" in envaudit("triage", "--format", "markdown", "--no-redact", "-", input=log).stdout
