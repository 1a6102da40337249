"""Finding the line of a start-up file that sets a harmful variable. The files are read, never run."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence

from ..audit.context import Audit
from ..audit.target import Target
from ..host.user import current_user, invoking_user
from ..report.records import Change
from ..report.words import shell_word
from .routes import set_by_wrapper

_FILES = """
    /etc/environment /etc/environment.d/*.conf /etc/security/pam_env.conf /etc/profile /etc/profile.d/*.sh
    /etc/profile.d/*.csh /etc/bash.bashrc /etc/bashrc /etc/zshenv /etc/zsh/zshenv /etc/zshrc /etc/zsh/zshrc
    ~/.pam_environment ~/.config/environment.d/*.conf ~/.profile ~/.bash_profile ~/.bash_login ~/.bashrc
    ~/.bashrc.d/* ~/.zshenv ~/.zprofile ~/.zshrc ~/.zlogin ~/.xprofile ~/.xsessionrc ~/.cshrc ~/.tcshrc
    ~/.config/plasma-workspace/env/*.sh ~/.config/fish/config.fish ~/.config/fish/conf.d/*.fish
"""
_IN_PREFIX = ("bin/activate", "etc/conda/activate.d/*.sh", "etc/conda/env_vars.d/*.json", "conda-meta/state")
_SOURCED = re.compile(
    r"(?:^|[;&|]|\bthen)[ \t]*(?:\.|source)[ \t]+(\"[^\"\n]+\"|'[^'\n]+'|[^\s;&|]+)", re.MULTILINE
)
_REFERENCE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
# As sh, pam_env, csh, fish and conda's JSON files write it.
_SETTING = r'(?:^|[\s;])NAME(?:\+?=|\s+(?:DEFAULT|OVERRIDE)=)|\bset(?:env|(?: -\w+)+) NAME\b|"NAME":'
_ONLY_SETTING = (
    r"""\s*(?:(?:export\s+)?NAME=(?:"[^"]*"|'[^']*'|[^\s;&|\\"'])*(?:;\s*export NAME)?"""
    r"|set(?:env|(?: -\w+)+) [^;&|\\]*)(?:\s+#.*|\s*)"
)
_MOST_FILES = 300


def edits(
    audit: Audit, change: Change, targets: Sequence[Target], prefix: str | None
) -> Iterator[tuple[str, str]]:
    """For each line that sets what the change takes away: a sentence, and the command that disables it."""
    name = change.subject
    is_set = name in audit.env or any(name in target.scenario.env for target in targets)
    if change.kind not in ("unset-variable", "remove-entry", "set-variable") or not (
        is_set and audit.root.live
    ):
        return
    setting = re.compile(_SETTING.replace("NAME", re.escape(name)))
    wrappers = tuple(t.command or t.name for t in targets if t.name and set_by_wrapper(audit, t, name))
    files = audit.once(("start-up files", prefix, wrappers), lambda: _files(audit, prefix, wrappers))
    for path, text in files.items():
        variables = {**audit.env, "HOME": _home(audit)}
        for number, line in enumerate(text.split("\n"), 1):
            variables |= _assigned(line, variables)
            if (
                line.lstrip().startswith(("#", ": #"))
                or "_envaudit_" in line.lower()
                or not setting.search(line)
            ):
                continue
            if change.kind != "remove-entry":
                yield f"{path}:{number} sets {name}", _disabling(path, number, line, name)
                continue
            entries = _entries(line, name, variables)
            if change.value in entries:
                entry = change.value or "an empty entry"
                alone = set(filter(None, entries)) == {change.value}
                sentence = f"{path}:{number} puts {entry} into {name}{'' if alone else '; edit it out there'}"
                yield sentence, _disabling(path, number, line, name) if alone else ""


def _files(audit: Audit, prefix: str | None, wrappers: Sequence[str]) -> dict[str, str]:
    """The texts of the usual start-up files, and of those that they source, by path."""
    root, home = audit.root, _home(audit)
    patterns = [glob.escape(home) + name[1:] if name.startswith("~") else name for name in _FILES.split()]
    patterns += [f"{glob.escape(prefix)}/{name}" for name in _IN_PREFIX] if prefix else []
    patterns += map(glob.escape, wrappers)
    waiting, found = [path for pattern in patterns for path in root.glob(pattern)], dict[str, str]()
    while waiting and len(found) < _MOST_FILES:
        path = waiting.pop(0)
        if path not in found and (text := root.read_text(path, 1 << 20)) is not None:
            found[path] = text
            named = (_expanded(word, {**audit.env, "HOME": home}) for word in _SOURCED.findall(text))
            waiting += map(os.path.normpath, filter(os.path.isabs, named))
    return found


def _home(audit: Audit) -> str:
    return (invoking_user(audit.env) or current_user(audit.env)).home


def _expanded(text: str, variables: dict[str, str]) -> str:
    text = re.sub(r"(?<![^\s:=])~(?=/)", "${HOME}", re.sub("[\"']", "", text))
    return _REFERENCE.sub(lambda found: variables.get(found[1] or found[2], found[0]), text)


def _assigned(line: str, variables: dict[str, str]) -> dict[str, str]:
    """The variable that a line assigns, such as CUDA_HOME, which later lines may refer to."""
    found = re.fullmatch(r"\s*(?:export\s+)?(\w+)=(\"[^\"]*\"|'[^']*'|\S*)\s*", line)
    return {found[1]: _expanded(found[2], variables)[:4096]} if found else {}


def _entries(line: str, name: str, variables: dict[str, str]) -> list[str]:
    """What a line adds to a list. `$LIST:x` adds an empty entry too, when the list starts empty."""
    own = re.escape(name)
    text = re.sub(rf"\$\{{{own}:\+[^}}]*\}}+", "", re.sub(r'^(\+?=|":|\s+\w+=)', "", line.partition(name)[2]))
    word = re.match(r"(?:\"[^\"]*\"|'[^']*'|[^;#\"'])*", text)
    text = re.sub(rf"\$\{{{own}(?::?-)?\}}|\${own}\b", "", word[0] if word else text)
    whole = _expanded(text, variables).strip().rstrip(",}")
    return [*whole.split(":"), *(whole.split() if " " in whole and ":" not in whole else ())]


def _disabling(path: str, number: int, line: str, name: str) -> str:
    """A command that comments the line out. Empty if the line does more, or goes on in the next."""
    if not re.fullmatch(_ONLY_SETTING.replace("NAME", re.escape(name)), line):
        return ""
    # An `if` or a function must not be left empty, and only a shell knows the `:` that does nothing.
    mark = ": # " if "=" in line and not path.endswith((".conf", "environment")) else "# "
    sudo = "" if os.access(os.path.dirname(path), os.W_OK) else "sudo "
    return f"{sudo}sed --follow-symlinks -i '{number}s/^/{mark}/' {shell_word(path)}"
