"""What each format says, and that text from the machine stays text in it."""

import json
import os
import re
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from envaudit.report.commands import command_line
from envaudit.report.render import FORMATS, Style, render
from tests.support import cc
from tests.support.cli import envaudit
from tests.support.reports import HOSTILE, full_report

UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff]")
VERBOSE = Style(verbose=True)


def html_shape(text):
    """The tags and the names of their attributes, which no text may change."""
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, [name for name, _ in attributes]))
    parser.feed(text)
    return tags


def shape(report, name):
    text = render(report, name, VERBOSE)
    assert not UNSAFE.search(text)
    if name == "junit":
        return [(element.tag, sorted(element.attrib)) for element in ElementTree.fromstring(text).iter()]
    if name == "markdown":
        text = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    return html_shape(text) if name in ("html", "markdown") else None


@pytest.mark.parametrize("name", FORMATS)
def test_hostile_text_stays_text(name):
    assert shape(full_report(HOSTILE), name) == shape(full_report(), name)
    assert "document.title" in render(full_report(HOSTILE), name)


@settings(max_examples=30)
@given(st.text("\\`*_[]()<>&#|~-+=.!:1a \t\x1b\udc80", min_size=1, max_size=9).filter(str.strip))
def test_no_text_changes_the_structure(text):
    for name in ("markdown", "html", "junit"):
        assert shape(full_report(text), name) == shape(full_report(), name)


def test_a_terminal_gets_only_our_own_colours():
    text = render(full_report(HOSTILE), "text", Style(colour=True, verbose=True))
    assert "[bold red]b[/]" in text
    assert not UNSAFE.search(re.sub(r"\x1b\[[\d;]*m", "", text))


@pytest.mark.parametrize(("fail_on", "failures"), [("error", "1"), ("warning", "2"), ("never", "0")])
def test_junit_fails_what_the_exit_status_fails(fail_on, failures):
    top = ElementTree.fromstring(render(full_report(), "junit", Style(fail_on=fail_on)))
    assert (top.get("failures"), top.get("errors"), len(top.findall(".//skipped"))) == (failures, "1", 3)


def test_sarif_keeps_verdicts_and_waivers_apart():
    (run,) = json.loads(render(full_report(), "sarif"))["runs"]
    assert [(r["kind"], r["level"], len(r["suppressions"])) for r in run["results"]] == [
        *(("fail", "error", 0), ("fail", "warning", 0), ("fail", "error", 1)),
        *(("open", "none", 0), ("pass", "none", 0)),
    ]
    assert not run["invocations"][0]["executionSuccessful"]


def test_the_command_that_reproduces_gives_each_word_back():
    text = HOSTILE.replace("\x00", "")
    line = command_line(full_report(text), ())
    script = f'envaudit() {{ printf "%s\\0" "$LD_LIBRARY_PATH" "$@"; }}; {line}'
    words = subprocess.run(["sh", "-c", os.fsencode(script)], capture_output=True, check=True).stdout
    path = f"/usr/lib/{text}"
    assert os.fsdecode(words).split("\0") == [text, "scan", "--only", "opencl", "--root", path, path, ""]


@pytest.mark.parametrize("name", FORMATS)
def test_a_real_scan_of_hostile_names_in_the_c_locale(tmp_path, name):
    gone = cc.library(tmp_path / "gone.so", "int g;", "-Xlinker", "-soname=lib\x1b[2J<b>\udcff.so")
    program = cc.program(tmp_path / "app\udcfe[red]", "int main(void) {}", gone)
    options = ("--static", "--only", "linkage", "--redact", "--format", name)
    done = envaudit("scan", program, *options, env={"LC_ALL": "C"})
    assert (done.returncode, done.stderr) == (1, "")
    assert not UNSAFE.search(done.stdout)
    assert "2J" in done.stdout
