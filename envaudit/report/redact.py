"""Taking user names, host names, home folders and GPU serial numbers out of a report."""

from __future__ import annotations

import dataclasses
import os
import pwd
import re
from collections.abc import Callable, Iterable, Iterator

from .codec import T, parts, rewritten
from .records import Host, Report

HOME = "/home/USER"
# These identify nobody, and are ordinary words in a report.
_ANONYMOUS = frozenset({"", "root", "nobody", "user", "localhost", "localhost.localdomain", "USER", "HOST"})
# The rule in a finding's key. A host with a port is no key, and neither is a file with a line number.
_KEY = re.compile(r"[a-z]+\.[a-z]+(-[a-z+]+)+:(?!\d)")
_HOME = re.compile(r"/(?:home\d*|Users|users|run/media)/(\w[\w.@-]*\w|\w)")
# In pasted logs: a shell's prompt, and the "[node:pid]" that MPI puts before a line.
_PROMPT = re.compile(r"(?<![\w.-])([a-z_][\w.-]*)@([A-Za-z][\w.-]*)(?::[~/]| [^\s\]]*\][$#])")
_MPI = re.compile(r"^\[([A-Za-z][\w.-]*):\d{4,7}\]", re.MULTILINE)
_SERIAL = re.compile(
    r"(?P<label>\b(?:serial(?:[ _]?(?:number|no))?|unique[ _]id|uuid)"
    r"[\"']?[ \t]*[:= ][ \t]*[\"']?(?:GPU-|MIG-)?)"
    r"(?P<labelled>(?=[\w-]*\d)\w[\w-]{5,})"
    r"|(?<=GPU-|MIG-)[0-9a-f]{8}[0-9a-f-]*"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    re.IGNORECASE,
)


def redact(report: Report, source: str = "") -> Report:
    """The report with stand-ins: USER, HOST, /home/USER and SERIAL, numbered where there are several.

    The names are those of this machine, of the hosts in the report, and those that its paths
    and quoted logs give away. `source` holds further lines of such a log, which are not in the report.
    """
    contents = [part for _, part in parts(report)]
    hosts = [part for part in contents if isinstance(part, Host)]
    if report.fleet:
        grouped = [name for group in report.fleet.groups for name in group.hosts]
        hosts += [Host(name) for name in (*grouped, *(failed.host for failed in report.fleet.failed))]
    scrub = _Scrubber(
        [*hosts, *_this_machine()], [source, *(part for part in contents if isinstance(part, str))]
    )
    redacted = rewritten(report, lambda _, text: scrub(text))
    host = redacted.host
    name, user = host.name and scrub.host(report.host.name), host.user and scrub.user(report.host.user)
    return dataclasses.replace(redacted, host=dataclasses.replace(host, name=name, user=user))


def redact_line(text: str) -> str:
    """A line that belongs to no report, with the same stand-ins."""
    return _Scrubber(list(_this_machine()), [text])(text)


def without_home(record: T, host: Host) -> T:
    """The record with `HOME` for the user's home folder and no other change, so that it can be reversed."""
    homes = {account.home.rstrip("/") for account in (host, *_this_machine())} - {""}
    pattern = re.compile(_any_of(homes, _folder))
    return rewritten(record, lambda _, text: pattern.sub(HOME, text))


class _Scrubber:
    """Replaces every name in one pass, so that no stand-in is taken for a name."""

    def __init__(self, hosts: list[Host], texts: list[str]) -> None:
        text = "\n".join(dict.fromkeys(texts))
        lower = text.lower()
        prompts = _PROMPT.findall(text)
        users = [*(host.user for host in hosts), *_HOME.findall(text), *(user for user, _ in prompts)]
        names = [*(host.name for host in hosts), *(name for _, name in prompts), *_MPI.findall(text)]
        self._users = _numbered("USER", [user for user in users if user in text])
        self._hosts = _numbered("HOST", [name.lower() for name in names if _short(name) in lower])
        for name, stand_in in list(self._hosts.items()):
            self._hosts.setdefault(_short(name), stand_in)
        self._homes = {h.home.rstrip("/"): f"/home/{self.user(h.user)}" for h in hosts if h.home.strip("/")}
        self._serials: dict[str, str] = {}
        groups = {
            "home": _any_of(self._homes, _folder),
            "host": f"(?i:{_any_of(self._hosts.keys() - _ANONYMOUS, _word)})",
            "user": _any_of(self._users, _word),
        }
        self._names = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in groups.items()))

    def __call__(self, text: str) -> str:
        rule = key[0] if (key := _KEY.match(text)) else ""
        return rule + self._names.sub(self._stand_in, _SERIAL.sub(self._serial, text[len(rule) :]))

    def user(self, name: str) -> str:
        return self._users.get(name, "USER")

    def host(self, name: str) -> str:
        return self._hosts.get(name.lower(), "HOST")

    def _stand_in(self, match: re.Match[str]) -> str:
        if match["home"]:
            return self._homes[match[0]]
        return self.host(match[0]) if match["host"] else self.user(match[0])

    def _serial(self, match: re.Match[str]) -> str:
        serial = (match["labelled"] or match[0]).lower()
        return (match["label"] or "") + self._serials.setdefault(serial, f"SERIAL{len(self._serials) + 1}")


def _numbered(stand_in: str, names: Iterable[str]) -> dict[str, str]:
    distinct = [name for name in dict.fromkeys(names) if name not in _ANONYMOUS]
    return {name: f"{stand_in}{n if len(distinct) > 1 else ''}" for n, name in enumerate(distinct, 1)}


def _short(host: str) -> str:
    """A host name without its domain. An address has no shorter form."""
    first = host.partition(".")[0]
    return (host if first.isdigit() else first).lower()


def _any_of(names: Iterable[str], pattern: Callable[[str], str]) -> str:
    return "|".join(map(pattern, sorted(names, key=len, reverse=True))) or "(?!)"


def _folder(path: str) -> str:
    # A home such as /root is also a common name further down a path.
    return (r"(?<![\w.])" if path.count("/") == 1 else "") + rf"{re.escape(path)}(?![\w-])"


def _word(name: str) -> str:
    # A name such as "a" or "in" is also a word, so it counts only in a path or beside an @.
    if len(name) <= 2 and name.isalpha():
        return rf"(?<=[/@~]){re.escape(name)}(?![\w.-])|(?<![\w.-]){re.escape(name)}(?=@)"
    return rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])"


def _this_machine() -> Iterator[Host]:
    """This machine's name with each of the user's accounts and homes, which any report's paths may hold."""
    accounts = [(os.environ.get("USER", ""), os.environ.get("HOME", ""))]
    for uid in {str(os.geteuid()), os.environ.get("SUDO_UID", "")}:
        try:
            account = pwd.getpwuid(int(uid))
        except (KeyError, ValueError, OverflowError):
            continue
        accounts.append((account.pw_name, account.pw_dir))
    for user, home in accounts:
        # A report holds real paths, and on a cluster a home is often a link.
        for path in (home, home and os.path.realpath(home)):
            yield Host(name=os.uname().nodename, user=user, home=path)
