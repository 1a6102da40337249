"""The three kinds of script that carry changed variables to a program.

A later fix adds its block to the same script, so `undo` takes them out one at a time.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from shlex import quote

from ..audit.target import Target
from ..host.state import state_folder
from ..report.records.fix import Via
from ..report.words import shell_word
from .drafts import numbered, writing
from .folders import may_change, read_text
from .shell import Block
from .steps import Step

_DEACTIVATE = re.compile(r"^(?:deactivate ?\(\) ?\{|function deactivate\b.*)[ \t]*\n", re.MULTILINE)
# conda runs its activation scripts in the order of their names, and the others in reverse.
_CONDA_NAME = "zz-envaudit"


@dataclass(frozen=True)
class Script:
    """An activation script, a launcher or the environment file."""

    via: Via
    subject: str = ""
    """The prefix of an activation script, or the program of a launcher."""

    def reaches(self, target: Target, env: Mapping[str, str]) -> bool:
        """Whether the target gets its variables, when it is started as `use` says."""
        if self.via == "launcher":
            return self.subject == program_of(target)
        if self.via == "activation" and target.name is None:
            return self.subject in (env.get("VIRTUAL_ENV"), env.get("CONDA_PREFIX"))
        return self.via == "environment" or f"{target.name}/".startswith(f"{self.subject}/")

    def is_possible(self, env: Mapping[str, str]) -> bool:
        """Whether this user may write all its files."""
        try:
            return all(may_change(path) for path, _ in self._texts(Block("", ()), env))
        except OSError:
            return False

    def steps(self, block: Block, env: Mapping[str, str]) -> list[Step]:
        """The steps that add the block to its files. None if they have it."""
        mode = 0o755 if self.via == "launcher" else 0o644
        texts = (
            (path, text)
            for path, text in self._texts(block, env)
            if _heading(block) not in (read_text(path) or "")
        )
        return [step for path, text in texts for step in writing(path, text, mode)]

    def use(self, env: Mapping[str, str]) -> str:
        """The command that brings it into effect."""
        ending = _endings(env)[-1]
        source = "source" if ending == ".fish" else "."
        if self.via == "launcher":
            return shell_word(self.launcher(env))
        if self.via == "environment":
            return f"{source} {shell_word(_environment_file(env, ending))}"
        if self._is_conda:
            return f"conda deactivate; conda activate {shell_word(self.subject)}"
        return f"{source} {shell_word(self._venv_script(ending))}"

    def _texts(self, block: Block, env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Each file with its new text."""
        if self.via == "launcher":
            path = self.launcher(env)
            start = (read_text(path) or "#!/bin/sh\n").removesuffix(self._last_line)
            yield path, _after(start, _heading(block) + block.code) + self._last_line
            return
        for ending in _endings(env):
            plain, on, off = (
                _heading(block) + (part.for_fish() if ending == ".fish" else part.code)
                for part in (block, block.saving(), block.restoring())
            )
            if self.via == "environment":
                path = _environment_file(env, ending)
                yield path, _after(read_text(path), plain)
            elif self._is_conda:
                start, end = (
                    f"{self.subject}/etc/conda/{d}.d/{_CONDA_NAME}{ending}"
                    for d in ("activate", "deactivate")
                )
                yield end, off + (read_text(end) or "")
                yield start, _after(read_text(start), on)
            else:
                path = self._venv_script(ending)
                text = read_text(path) or ""
                if not (function := _DEACTIVATE.search(text)):
                    raise FileNotFoundError(f"{path} has no function `deactivate`")
                yield path, _after(text[: function.end()] + off + text[function.end() :], on)

    @property
    def _is_conda(self) -> bool:
        return os.path.isdir(f"{self.subject}/conda-meta")

    def _venv_script(self, ending: str) -> str:
        return f"{self.subject}/bin/activate{ending.removesuffix('.sh')}"

    @property
    def _last_line(self) -> str:
        return f'exec {quote(self.subject)} "$@"\n'

    def launcher(self, env: Mapping[str, str]) -> str:
        """The launcher's path. It has the program's name, so that its folder can go on the PATH."""
        paths = numbered(str(state_folder(env) / "bin" / os.path.basename(self.subject)))
        return next(
            p for p in paths if not os.path.lexists(p) or (read_text(p) or "").endswith(self._last_line)
        )


def program_of(target: Target) -> str | None:
    """What a launcher for this target would start."""
    if target.command:
        return target.command
    if target.kind == "python" and (target.name in target.files or os.path.isdir(target.name or "")):
        return target.scenario.executable
    return target.name if target.kind in ("program", "python") else None


def _endings(env: Mapping[str, str]) -> list[str]:
    return [".sh", ".fish"] if os.path.basename(env.get("SHELL", "")) == "fish" else [".sh"]


def _environment_file(env: Mapping[str, str], ending: str) -> str:
    return str(state_folder(env) / f"environment{ending}")


def _heading(block: Block) -> str:
    return f"# Added by `envaudit fix` ({block.mark}); `envaudit undo` takes it out.\n"


def _after(text: str | None, more: str) -> str:
    return (text.removesuffix("\n") + "\n" if text else "") + more
