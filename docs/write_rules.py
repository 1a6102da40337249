"""Write rules.md from the pages that `envaudit explain` shows: `make docs`."""

import itertools
import re
from pathlib import Path

from envaudit.audit.pages import RulePage, all_pages
from envaudit.triage import cause_pages

_OPENING = """# The rules

<!-- Written by write_rules.py. Edit a rule's own page, and run `make docs`. -->

`envaudit explain ID` shows the same pages. Those under `triage` are the causes that a log can point to.
"""


def manual() -> str:
    pages = sorted((all_pages() | cause_pages()).values(), key=lambda page: page.id.split("."))
    groups = {name: list(own) for name, own in itertools.groupby(pages, lambda page: page.id.split(".")[0])}
    parts = [_OPENING, " · ".join(f"[{name}](#{name})" for name in groups) + "\n"]
    for name, own in groups.items():
        parts += [f"## {name}\n", *map(_section, own)]
    return "\n".join(parts)


def _section(page: RulePage) -> str:
    body = re.sub(r"^## (.*)", r"#### \1", page.markdown.partition("\n")[2], flags=re.MULTILINE)
    return f"### `{page.id}`\n\n{page.title}.\n{body}"


if __name__ == "__main__":
    Path(__file__).with_name("rules.md").write_text(manual(), encoding="utf-8")
