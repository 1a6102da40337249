"""The commands that a report offers for pasting into a POSIX shell. Every word from the machine is quoted."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

from ..data import read_table
from .records import Change, Culprit, Finding, Remedy, Report
from .records.remedy import LIBRARY_VARIABLES
from .words import shell_word

_NO_FILES = ("pid ", "unit ", "kernel ")
_ACTIVE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX")
SCOPE_FLAGS = ("all", "static", "no_gpu", "thorough", "execute")
_MASK = "***"


def command_line(report: Report, findings: Iterable[Finding]) -> str:
    """The command that repeats the report, with its variables and only the probes behind `findings`.

    Empty if it scanned nothing.
    """
    scope, variables = report.scope, report.host.variables
    settings = [f"{name}={shell_word(value)}" for name, value in variables.items() if name.isidentifier()]
    if report.run:
        flags = ["--bisect"] if report.run.bisection else []
        return " ".join([*settings, "envaudit", "run", *flags, "--", *map(shell_word, report.run.argv)])
    if not scope.probes:
        return ""
    if report.command == "check":
        return " ".join([*settings, "envaudit", "check", *_arguments(report, ())])
    behind = {finding.probe for finding in findings}
    only = [probe for probe in scope.probes if probe in behind] or scope.probes
    return " ".join([*settings, "envaudit", "scan", *_arguments(report, only)])


def _arguments(report: Report, only: Sequence[str]) -> list[str]:
    """The options and targets of the report's scan, quoted."""
    scope = report.scope
    words = ["--only", ",".join(only)] if only else []
    words += scope_options(scope)
    words += ["--pending"] if scope.pending else []
    words += [word for name in scope.remove for word in ("--remove", name)]
    targets = [target for target in named_targets(report) if not target.startswith(_NO_FILES)]
    active = {report.host.variables.get(name) for name in _ACTIVE_ENVIRONMENT}
    # With no target, a scan takes the host and the active environment, which is more than naming it does.
    if not (scope.with_host and set(targets) <= active):
        words += targets
    return list(map(shell_word, words))


def scope_options(scope: object) -> list[str]:
    """The options that a report's `Scope` and a scan's `Options` both hold, under the same names."""
    values = ((name, getattr(scope, name)) for name in ("root", "host", "pid", "unit", "jupyter"))
    words = [word for name, value in values if value and value != "/" for word in (f"--{name}", str(value))]
    return words + [f"--{flag.replace('_', '-')}" for flag in SCOPE_FLAGS if getattr(scope, flag)]


def named_targets(report: Report) -> list[str]:
    """The scan's targets, without the `bin` folder that comes with an environment."""
    targets = report.scope.targets
    implied = {f"{target}/bin" for target in targets}
    return [target for target in targets if target not in implied]


def remedy_command(report: Report, finding: Finding, number: int, only: Sequence[str] = ()) -> str:
    """The command that carries out the finding's remedy of this number, counted from 1.

    `only` holds the probes of `--only`. Empty where the report does not tell enough for a safe command.
    """
    remedy = finding.remedies[number - 1]
    changes = remedy.changes
    if not changes or remedy.objection == "breaks":
        return ""
    if (root := report.scope.root) != "/":
        # Any other command would act on this machine instead of that root.
        enters_root = changes[0].subject.startswith(f"sudo chroot {shell_word(root)} ")
        if enters_root and len(changes) == 1:
            return changes[0].subject
        # As a comment, which does nothing if it is pasted here.
        if [change.kind for change in changes] == ["command"] and changes[0].subject.isprintable():
            said = remedy.summary.endswith(changes[0].subject)
            return "" if said else f"# where this root runs: {changes[0].subject}"
        return _moved_aside(report, finding, remedy)
    # The program's own start script has the last word on these variables, and has to be edited.
    if (
        all(change.is_variable for change in changes)
        and remedy.reach
        and not (remedy.automatic or remedy.objection)
    ):
        return ""
    # A library that was checked for one program must not reach the others in the user's shell.
    confined = remedy.reach == "program" and any(change.adds_libraries for change in changes)
    if confined and report.run:
        return _for_one_run(changes, report.host.variables, report.run.argv)
    steps = [_step(change, finding, report) for change in changes]
    # Each step starts from the recorded value, so a second one would undo the first.
    independent = len({change.subject for change in changes}) == len(changes)
    if all(steps) and independent and not confined:
        return " && ".join(steps)
    # Moving a cache's entry loses nothing, and `fix` checks the result.
    is_safe = remedy.tested or all(change.is_cache for change in changes)
    if not (is_safe and all(change.automatic for change in changes)):
        return _moved_aside(report, finding, remedy)
    scope = report.scope
    apply = f"envaudit fix --apply --finding {shell_word(finding.key)} --remedy {number}"
    if report.run:
        options = map(shell_word, report.run.options)
        return " ".join([apply, "--run", *options, "--", users_command(report.run.argv)])
    # `triage --verify` also makes trials of its own, which the scan of `fix` would not repeat.
    is_verified = report.command == "triage" and finding.probe in scope.probes
    is_fixable = not (scope.static or scope.pid or scope.unit or scope.jupyter)
    if is_fixable and (is_verified or report.command in ("scan", "diff")):
        return " ".join([apply, *_arguments(report, scope.probes if is_verified else only)])
    return _moved_aside(report, finding, remedy)


def _moved_aside(report: Report, finding: Finding, remedy: Remedy) -> str:
    """The command for a remedy that only disables a manifest, if no package owns that. Else ""."""
    change, root = remedy.changes[0], report.scope.root
    is_plain = change.kind == "disable-manifest" and len(remedy.changes) == 1 and not remedy.objection
    if not is_plain or report.command == "check" or Culprit(change.subject) not in finding.culprits:
        return ""
    words = ["mv", "-n", change.subject, f"{change.subject}.disabled"]
    if root != "/":
        words[:0] = ["sudo", "chroot", root]
    elif report.host.user != "root":
        words[:0] = ["sudo"]
    return " ".join(map(shell_word, words))


def fix_command(report: Report, finding: Finding) -> str:
    """The command that makes the tested fixes of a `run` last. It is given once, with the first of them."""
    curable = (f for f in report.findings if f.is_fault and any(r.tested and r.automatic for r in f.remedies))
    if not report.run or finding != next(curable, None):
        return ""
    if remedy_command(report, finding, 1).startswith("envaudit fix"):
        return ""
    command = users_command(report.run.argv)
    return " ".join(["envaudit fix --run", *map(shell_word, report.run.options), "--apply --", command])


def _step(change: Change, finding: Finding, report: Report) -> str:
    if change.is_variable:
        setting = _setting(change, report.host.variables)
        return setting and f"{'export' if '=' in setting else 'unset'} {setting}"
    action, _, what = change.kind.partition("-")
    if change.command:
        return change.command
    if what == "package":
        prefix = _prefix(finding, report, change.value)
        if change.value in ("pip", "conda") and not prefix:
            return ""
        tool = package_tool(change.value, report.host.distribution, report.host.image_tool)
        python = f"{prefix}/bin/python3"
        return package_command(action, tool, [change.subject], prefix, python, report.host.user != "root")
    return {"command": change.subject, "raise-limit": change.value}.get(change.kind, "")


def _setting(change: Change, variables: Mapping[str, str]) -> str:
    """`NAME=VALUE`, or `NAME` for a variable that has to go. Empty if the user's shell cannot make it."""
    name, value = change.subject, shell_word(change.value)
    if not (name.isascii() and name.isidentifier()) or _MASK in change.value + variables.get(name, ""):
        return ""
    if change.kind == "unset-variable":
        return name if name in variables else ""
    if change.kind == "remove-entry":
        entries = variables.get(name, "").split(":")
        rest = ":".join(entry for entry in entries if entry != change.value)
        if name not in variables or change.value not in entries:
            return ""
        return f"{name}={shell_word(rest)}" if rest else name
    known_unset = name in LIBRARY_VARIABLES and name not in variables
    if change.kind == "prepend-entry" and not known_unset:
        return f'{name}={value}"${{{name}:+:${name}}}"'
    return f"{name}={value}"


def _for_one_run(changes: Sequence[Change], variables: Mapping[str, str], argv: Sequence[str]) -> str:
    """The user's command with the changes before it. Empty unless each gives a variable a value."""
    settings = [_setting(change, variables) if change.is_variable else "" for change in changes]
    if not all("=" in setting for setting in settings):
        return ""
    # The command's own setting, as after `env`, would override the one in front of it.
    if any(word.startswith(f"{change.subject}=") for word in argv for change in changes):
        return ""
    return " ".join([*settings, users_command(argv)])


def users_command(argv: Sequence[str]) -> str:
    """The user's command, quoted. With arguments withheld it would be another, so a shell must refuse it."""
    return "<the same command>" if any(_MASK in word for word in argv) else " ".join(map(shell_word, argv))


def _prefix(finding: Finding, report: Report, manager: str) -> str:
    """The environment that holds the finding's packages of this manager. Empty if the report names none."""
    programs = [finding.target or "", *(report.run.argv[:1] if report.run else ())]
    candidates = [
        *report.scope.targets,
        *(report.host.variables.get(name, "") for name in _ACTIVE_ENVIRONMENT),
        *(os.path.dirname(os.path.dirname(program)) for program in programs),
    ]
    paths = [c.path for c in finding.culprits if c.package and c.package.manager == manager]
    for prefix in filter(None, candidates):
        # pip's folder for one user has no interpreter.
        if not prefix.endswith("/.local") and any(path.startswith(f"{prefix}/lib/") for path in paths):
            return prefix
    return ""


def package_tool(manager: str, distribution: str, image_tool: str) -> str:
    """The program that changes this manager's packages. The other arguments are fields of `Host`."""
    if manager == "rpm":
        return image_tool or ("zypper" if "suse" in distribution.lower() else "dnf")
    return "apt" if manager == "dpkg" else manager


def package_command(
    action: str,
    tool: str,
    names: Sequence[str],
    prefix: str,
    python: str,
    sudo: bool,
    project: str = "",
    index: str = "",
    root: str = "/",
) -> str:
    """The command to update, install, reinstall or remove packages in `root`. Empty if there is none."""
    row = read_table(__file__, "packages.toml").get(tool, {})
    template: str = row.get(action, "")
    if template and root != "/":
        in_chroot = f"sudo chroot {{root}} env {template}"
        template = template.replace(*row["elsewhere"]) if "elsewhere" in row else in_chroot
    # A container that is run as root seldom has sudo.
    if not sudo:
        template = template.replace("sudo ", "")
    words = [shell_word(name) for name in names]
    return template.format(
        names=" ".join(words),
        bare=" ".join(shell_word(name.partition("==")[0]) for name in names),
        each=" ".join(f"{row.get('each')} {word}" for word in words),
        prefix=shell_word(prefix),
        environment=shell_word(os.path.basename(prefix)),
        python=shell_word(python),
        project=shell_word(project),
        index=shell_word(index),
        root=shell_word(root),
    )
