"""Changes of variables as shell code. Every value is quoted, and no name but an identifier gets in."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from ..errors import AuditError
from ..linker import Linker
from ..report.records import Change
from ..scenario import Environment, split_list

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_VERSION = re.compile(r"([A-Za-z][A-Za-z0-9_]*?_)\d[\d.]*")
# Leaves ":entry" in $_envaudit_kept for each entry of the list $1 but $2. $3 holds the separators.
_WITHOUT = """\
_envaudit_without() {
    _envaudit_rest=${1:+$1:} _envaudit_kept=
    while [ -n "$_envaudit_rest" ]; do
        _envaudit_entry=${_envaudit_rest%%[$3]*} _envaudit_rest=${_envaudit_rest#*[$3]}
        [ "$_envaudit_entry" = "$2" ] || _envaudit_kept=$_envaudit_kept:$_envaudit_entry
    done
}"""
_TIDY = "unset -f _envaudit_without; unset _envaudit_rest _envaudit_entry _envaudit_kept"


def can_be_scripted(change: Change) -> bool:
    """Whether a shell can make the change. A layer's manifest may give its switch any name."""
    return bool(_IDENTIFIER.fullmatch(change.subject)) and "\0" not in change.value


@dataclass(frozen=True)
class Block:
    """POSIX shell code that makes some changes."""

    code: str
    names: tuple[str, ...]
    """The variables that it may change."""

    @property
    def mark(self) -> str:
        """A digest of the code, by which a script that has this block already is recognised."""
        return hashlib.sha256(os.fsencode(self.code)).hexdigest()[:8]

    def saving(self) -> Block:
        """The same, after saving each variable unless it is saved already. An empty copy stands for unset."""
        saves = (f'export {copy}="${{{copy}-${{{name}+=}}${{{name}-}}}}"\n' for name, copy in self._copies())
        return Block("".join(saves) + self.code, self._all_names())

    def restoring(self) -> Block:
        """The code that puts back what `saving` saved."""
        lines = (
            f'case ${{{copy}-none}} in "="*) export {name}="${{{copy}#?}}" ;; "") unset {name} ;; esac\n'
            f"unset {copy}\n"
            for name, copy in self._copies()
        )
        return Block("".join(lines), self._all_names())

    def for_fish(self) -> str:
        """The same for fish. It has sh work out the values, so that the two cannot differ."""
        script = "'" + re.sub(r"(['\\])", r"\\\1", self._reporting()) + "'"
        return (
            f"for _envaudit_line in (/bin/sh -c {script} | string split0)[2..]\n"
            "    set -l pair (string split -m 1 = -- $_envaudit_line)\n"
            "    if set -q pair[2]; set -gx $pair[1] $pair[2]; else; set -eg $pair[1]; end\n"
            "end\n"
            "set -e _envaudit_line; true\n"
        )

    def run(self, env: Mapping[str, str]) -> Environment:
        """The variables as a real shell leaves them."""
        try:
            done = subprocess.run(
                ["/bin/sh", "-c", self._reporting()],
                env=dict(env),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise AuditError("/bin/sh cannot run the script with these variables") from error
        # A library in LD_PRELOAD may print something first.
        pairs = (line.partition("=") for line in os.fsdecode(done.stdout).split("\0")[1:-1])
        return Environment(env).updated({name: value if equals else None for name, equals, value in pairs})

    def _reporting(self) -> str:
        return self.code + "printf '%s\\0' - " + " ".join(f'"{n}${{{n}+=}}${{{n}-}}"' for n in self.names)

    def _copies(self) -> list[tuple[str, str]]:
        return [(name, f"_ENVAUDIT_{name}_{self.mark}") for name in self.names]

    def _all_names(self) -> tuple[str, ...]:
        return tuple(name for pair in self._copies() for name in pair)


def block(changes: Sequence[Change], linker: Linker) -> Block:
    """The code for these changes of variables."""
    lines = [line for change in changes for line in _guarded(change, linker)]
    if any(change.kind.endswith("-entry") for change in changes):
        lines = [_WITHOUT, *lines, _TIDY]
    return Block("\n".join(lines) + "\n", tuple(dict.fromkeys(change.subject for change in changes)))


def missing_versions(old: str, new: str, linker: Linker) -> tuple[str, ...]:
    """The symbol versions that the library `new` defines, and `old` does not."""
    stale, good = linker.readable(old), linker.readable(new)
    if not stale or not good:
        return ()
    return tuple(version for version in good.versions_defined if version not in stale.versions_defined)


def stable_name(path: str, linker: Linker) -> str:
    """The link with a library's SONAME, if there is one. Its real name changes with each release."""
    elf = linker.readable(path)
    link = os.path.join(os.path.dirname(path), elf.soname) if elf and elf.soname else path
    return link if linker.root.realpath(link) == linker.root.realpath(path) else path


def _guarded(change: Change, linker: Linker) -> Iterable[str]:
    """The change's lines, under a test if it applies only while another copy is too old."""
    if not change.while_older:
        return _lines(change)
    return [
        f"if {_is_older(change.while_older, change.value, linker)}; then",
        *map("    {}".format, _lines(change)),
        "fi",
    ]


def _lines(change: Change) -> Iterator[str]:
    name, value = change.subject, quote(change.value)
    if change.kind == "set-variable":
        yield f"export {name}={value}"
    elif change.kind == "unset-variable":
        yield f"unset {name}"
    else:
        separators = "".join(sign for sign in ";: " if len(split_list(name, sign)) > 1)
        yield f'_envaudit_without "${{{name}-}}" {value} {quote(separators)}'
        if change.kind == "prepend-entry":
            yield f'export {name}={value}"$_envaudit_kept"'
        else:
            yield f'export {name}="${{_envaudit_kept#:}}"; [ -n "${name}" ] || unset {name}'


def _is_older(old: str, new: str, linker: Linker) -> str:
    """A test that holds while `old` lacks a symbol version of `new`. File names say too little.

    Where versions do not tell the two apart, it holds until `old` changes.
    """
    lacking = missing_versions(old, new, linker)
    old = stable_name(old, linker)
    there = f"[ -e {quote(old)} ] && [ -e {quote(new)} ]"
    if families := sorted({found[1] for name in lacking if (found := _VERSION.fullmatch(name))}):
        versions = f"LC_ALL=C command grep -aoE '({'|'.join(families)})[0-9.]+' --"
        lacks = f'command grep -vxF -e "$({versions} {quote(old)})" >/dev/null'
        return f"{there} &&\n    {versions} {quote(new)} |\n    {lacks}"
    info, now = os.stat(old), f'"$(command stat -Lc %s:%Y -- {quote(old)})"'
    return f"{there} &&\n    [ {now} = {info.st_size}:{int(info.st_mtime)} ]"
