"""Write envaudit.1 from the command line's own help: `python packaging/manpage.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main

from envaudit.cli.app import build_app
from envaudit.version import VERSION

_OPENING = r""".\" Written by manpage.py.
.TH ENVAUDIT 1 "" "envaudit {version}" "User Commands"
.nh
.ad l
.SH NAME
envaudit \- find, prove and fix conflicts between GPU and numeric libraries
.SH SYNOPSIS
.B envaudit
.I COMMAND
.RI [ OPTION ]...\&
.RI [ ARGUMENT ]...
.SH DESCRIPTION
.B envaudit
predicts from ELF files which library supplies each symbol.
It confirms a suspected conflict with a small kernel in a child process, beside a control,
and tries each fix in the same way before it offers it.
.PP
A finding is
.B confirmed
if a trial reproduced it,
.B predicted
if it follows from the files,
.B suspected
if only a trial could settle it and none did, and
.B cleared
if the trial passed.
What could not be checked is listed, and is never a pass.
.SH COMMANDS"""

_CLOSING = r""".SH EXIT STATUS
.TP
.B 0
Nothing at the \fB\-\-fail\-on\fR level is confirmed or predicted.
.TP
.B 1
Something is.
.TP
.B 2
No finding gave 1, and the audit could not be done: nothing was checked, a named target or an installed
driver could not be tried, a probe raised, or a probe named in \fB\-\-require\fR left something unchecked.
The first line of the report says why. Absent hardware, and what the options leave out, do not give 2.
.PP
.B envaudit run
exits as its command did.
.SH ENVIRONMENT
.TP
.BR VIRTUAL_ENV ", " CONDA_PREFIX
The environment that a scan with no target includes, and over which \fBcheck\fR lays wheels.
.TP
.B XDG_STATE_HOME
Saved reports and the journal of fixes go in its folder \fIenvaudit\fR.
.TP
.B TMPDIR
Where canaries work and \fBcheck\fR unpacks.
.TP
.B NO_COLOR
Turns colour off.
.SH FILES
.TP
.I ./envaudit.toml
Waivers: each \fB[[waiver]]\fR has a \fBkey\fR, a \fBreason\fR and perhaps a date in \fBexpires\fR.
.TP
.IR ~/.local/state/envaudit ", " /var/lib/envaudit
The state of a user, and that of root and of the package managers' hooks.
.SH EXAMPLES
.EX
envaudit scan \-\-save
envaudit diff
envaudit scan ./app \-\-format markdown
envaudit check results/*.rpm \-\-require linkage
.EE
.SH SEE ALSO
.BR ld.so (8),
.BR ldconfig (8),
.BR bwrap (1)"""


def page() -> str:
    commands = typer.main.get_command(build_app()).commands
    options = {name: list(map(_option, _visible(command, "option"))) for name, command in commands.items()}
    every = [option for own in options.values() for option in own]
    shared = {
        option: [n for n in options if option in options[n]] for option in every if every.count(option) > 1
    }
    lines = [_OPENING.format(version=VERSION)]
    for name, command in commands.items():
        arguments = list(_visible(command, "argument"))
        lines += [f".SS {_text(' '.join(['envaudit', name, *map(_name, arguments)]))}", _text(command.help)]
        lines += [f".TP\n.I {_text(_name(each))}\n{_text(each.help)}" for each in arguments if each.help]
        lines += [option for option in options[name] if option not in shared]
    lines.append(".SH SHARED OPTIONS")
    lines += [f"{option}\n.br\nFor {', '.join(names)}." for option, names in shared.items()]
    return "\n".join([*lines, _CLOSING, ""])


def _visible(command: Any, kind: str) -> Iterator[Any]:
    return (p for p in command.params if p.param_type_name == kind and not p.hidden)


def _name(parameter: Any) -> str:
    return parameter.metavar or "|".join(getattr(parameter.type, "choices", ())) or parameter.name.upper()


def _option(option: Any) -> str:
    names = ", ".join(rf"\fB{_text(name)}\fR" for name in (*option.opts, *option.secondary_opts))
    value = "" if option.is_flag else rf" \fI{_text(_name(option))}\fR"
    default = getattr(option.default, "value", option.default)
    return f".TP\n{names}{value}\n{_text(option.help)}" + (f"\nThe default is {default}." if default else "")


def _text(text: str) -> str:
    line = " ".join(text.split()).replace("\\", r"\e").replace("-", r"\-").replace("`", "'")
    return r"\&" + line if line.startswith((".", "'")) else line


if __name__ == "__main__":
    Path(__file__).with_name("envaudit.1").write_text(page(), encoding="utf-8")
