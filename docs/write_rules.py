"""Write rules.md, the index of the pages that `envaudit explain` shows: `make docs`."""

from pathlib import Path

from envaudit.audit.pages import all_pages

_CHECKOUT = Path(__file__).resolve().parents[1]
_OPENING = """# The rules

<!-- Written by write_rules.py. Edit a rule's own page, and run `make docs`. -->

Each page gives a rule's symptom, cause, proof, limits and fixes. `envaudit explain ID` shows it in a
terminal. The headings are the probes' names for `--only` and `--skip`, except that `package` and `run` belong
to the commands `check` and `run`. `envaudit explain triage` lists the causes that a log can point to."""


def index() -> str:
    files = {
        file.stem: file.relative_to(_CHECKOUT)
        for pattern in ("probes/*/pages/*.md", "envaudit/*/rules/*.md")
        for file in _CHECKOUT.glob(pattern)
    }
    groups: dict[str, list[str]] = {}
    for page in all_pages().values():
        line = f"- [`{page.id}`](../{files[page.id]}): {page.title}"
        groups.setdefault(page.id.partition(".")[0], []).append(line)
    sections = [f"## {name}\n\n" + "\n".join(lines) for name, lines in groups.items()]
    return "\n\n".join([_OPENING, *sections]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("rules.md").write_text(index(), encoding="utf-8")
