"""The man page and the spec against the real command line."""

import re
from pathlib import Path

import typer.main

from envaudit.cli.app import build_app
from envaudit.version import VERSION

PACKAGING = Path(__file__).parents[2] / "packaging"


def test_the_man_page_has_each_command_with_exactly_its_options():
    own, _, shared = (
        (PACKAGING / "envaudit.1").read_text().replace(r"\-", "-").partition(".SH SHARED OPTIONS")
    )
    option = r"\.TP\n\\fB(--[\w-]+)"
    sections = re.split(r"\.SS envaudit (\w+)", own)
    documented = {
        name: set(re.findall(option, text)) for name, text in zip(sections[1::2], sections[2::2], strict=True)
    }
    for name, commands in re.findall(option + r".*?\nFor ([\w, ]+)\.\n", shared, re.DOTALL):
        for command in commands.split(", "):
            documented[command].add(name)
    real = {
        name: {p.opts[0] for p in command.params if p.param_type_name == "option" and not p.hidden}
        for name, command in typer.main.get_command(build_app()).commands.items()
    }
    assert documented == real, "run `make docs`"


def test_the_spec_is_for_this_release_and_installs_files_that_exist():
    spec = (PACKAGING / "envaudit.spec").read_text()
    assert re.search(r"^Version: +(\S+)", spec, re.MULTILINE)[1] == VERSION
    installed = re.findall(r" ((?:hooks|completions)/\S+)", spec)
    assert len(installed) == 6
    assert all((PACKAGING / name).is_file() for name in installed)


def test_check_does_not_offer_the_images_that_it_refuses():
    commands = typer.main.get_command(build_app()).commands
    roots = {name: p.metavar for name, each in commands.items() for p in each.params if p.name == "root"}
    assert (roots["check"], roots["scan"]) == ("DIR", "DIR|IMAGE")
