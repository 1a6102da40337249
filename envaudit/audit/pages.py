"""The page of each rule: symptom, cause, how it is proved, fixes and sources."""

from __future__ import annotations

from pathlib import Path

from ..lazy import dataclass
from . import registry


@dataclass(frozen=True, slots=True)
class RulePage:
    id: str
    markdown: str

    @property
    def title(self) -> str:
        return self.markdown.partition("\n")[0].lstrip("# ")


def all_pages() -> dict[str, RulePage]:
    """The rules of the installed probes, and of the commands that have rules of their own."""
    folders = [probe.pages for probe in registry.working()]
    folders += Path(__file__).parent.parent.glob("*/rules")
    files = sorted((file for folder in folders for file in folder.glob("*.md")), key=lambda file: file.stem)
    return {file.stem: RulePage(file.stem, file.read_text(encoding="utf-8")) for file in files}
