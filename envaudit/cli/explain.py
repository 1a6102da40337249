"""`envaudit explain`."""

from typing import Annotated

import typer

from ..errors import AuditError
from .output import Output


def command(
    rule: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A rule, a finding's key, or a probe.", show_default=False),
    ] = None,
) -> None:
    """Show the page of a rule, or list the rules."""
    import difflib

    from ..audit.pages import all_pages
    from ..triage import cause_pages

    pages = all_pages() | cause_pages()
    name = (rule or "").partition(":")[0].lower()
    if name in pages:
        _show(pages[name].markdown)
        return
    listed = [page for page in pages.values() if not name or page.id.startswith(name + ".")]
    if not listed:
        close = [id_ for id_ in pages if id_.startswith(name)] or difflib.get_close_matches(name, pages, n=1)
        hint = f"did you mean {close[0]}?" if close else "`envaudit explain` lists them"
        raise AuditError(f"there is no rule named {rule!r}; {hint}")
    width = max(len(page.id) for page in listed)
    Output().write("".join(f"{page.id:<{width}}  {page.title}\n" for page in listed))


def _show(markdown: str) -> None:
    output = Output()
    if not output.style().colour:
        output.write(markdown)
        return
    from rich.console import Console
    from rich.markdown import Markdown

    console = Console()
    console.print(Markdown(markdown, hyperlinks=False), width=min(console.width, 100))
