"""The manual against the product."""

import re
import runpy
from pathlib import Path

import pytest

from envaudit.audit.pages import all_pages

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def test_the_rules_are_those_that_explain_shows():
    index = runpy.run_path(str(CHECKOUT / "docs/write_rules.py"))["index"]
    assert (CHECKOUT / "docs/rules.md").read_text() == index(), "run `make docs`"


def test_each_command_and_option_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)
    released = (CHECKOUT / "tests/engine/interface.txt").read_text()
    words = set(re.findall(r"^envaudit (?:\w+ )?(\w+|--[\w-]+)$", released, re.M))
    assert words
    assert {word for word in words if word not in text} == set()


def test_each_rule_has_every_part():
    parts = ["Symptom", "Cause", "How it is proved", "Fixes", "Sources"]
    headings = {rule: re.findall(r"^## (.*)", page.markdown, re.M) for rule, page in all_pages().items()}
    assert {rule: found for rule, found in headings.items() if found != parts} == {}


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w.-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}
