"""Findings in a service or a notebook kernel: how it differs from the shell, and where a remedy goes.

Probes and the cause search change a scenario. No shell starts these processes, so the last step of a scan
turns each such change into a drop-in or a line of `kernel.json`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..host import variables
from ..host.launch import Launch
from ..report.credentials import is_secret_name, without_values
from ..report.records import Change, Evidence, Finding, Remedy, Report
from ..report.words import listed, shell_word
from ..scenario import split_list
from .context import Audit
from .merge import targets_of
from .target import Target


def explained(audit: Audit, report: Report) -> Report:
    """The report with its remedies put in place, and without the values of unrecorded variables."""
    for target in audit.targets:
        if launch := target.launch:
            findings = (
                _finding(target, launch, each) if targets_of(each) & {target.name, None} else each
                for each in report.findings
            )
            report = without_values(replace(report, findings=tuple(findings)), _private_values(launch))
    return report


def _private_values(launch: Launch) -> Iterator[str]:
    """Those that reports do not record. A plain word such as "render" may also be a part of a remedy."""
    for name in launch.origins.keys() - {*variables.relevant(launch.env), "PATH"}:
        if is_secret_name(name) or not launch.env[name].isalpha():
            yield launch.env[name]


def drop_in(launch: Launch, lines: Sequence[str]) -> Change:
    """The command that adds these settings to the service."""
    sudo, scope = ("", " --user") if launch.user_manager else ("sudo " if _needs_sudo(launch) else "", "")
    text = " ".join(map(shell_word, ("[Service]", *lines)))
    steps = (
        f"{sudo}mkdir -p {shell_word(os.path.dirname(launch.drop_in))}",
        f"printf '%s\\n' {text} | {sudo}tee -a {shell_word(launch.drop_in)}",
        f"{sudo}systemctl{scope} daemon-reload",
    )
    return Change("command", " && ".join(steps))


def _needs_sudo(launch: Launch) -> bool:
    return os.geteuid() != 0 or launch.shell is None or "SUDO_UID" in launch.shell


def _finding(target: Target, launch: Launch, finding: Finding) -> Finding:
    cures = [each for each in finding.remedies if each.tested] or finding.remedies
    differences = next(filter(None, (list(_differences(target, launch, each)) for each in cures)), [])
    remedies = tuple(_placed(target, launch, each) for each in finding.remedies)
    if not differences or finding.severity == "info":
        return replace(finding, remedies=remedies)
    return replace(
        finding,
        cause=" ".join(filter(None, [finding.cause, *(each.text for each in differences)])),
        cause_kind="setting",
        evidence=(*finding.evidence, *differences),
        remedies=remedies,
    )


def _differences(target: Target, launch: Launch, remedy: Remedy) -> Iterator[Evidence]:
    """A sentence for each change that takes back a setting of the launch, or brings one of the shell."""
    who = "the service" if launch.kind == "unit" else "the kernel"
    shell, own = launch.shell, target.scenario.env
    for change in remedy.changes:
        name, origin = change.subject, launch.origins.get(change.subject)
        in_shell = split_list(name, (shell or {}).get(name, ""))
        text = ""
        if change.kind == "prepend-entry" and change.value in in_shell:
            if change.value not in own.entries(name):
                text = f"Your shell has {change.value} in {name}, and {who} has not."
        elif change.kind == "set-variable" and shell and shell.get(name) == change.value:
            text = f"Your shell has {name}={change.value}, and {who} has not."
        elif change.kind in ("unset-variable", "set-variable") and origin:
            alike = shell is None or shell.get(name) == own.get(name)
            text = f"{origin} sets {name}" + ("." if alike else " to a value that your shell does not have.")
        elif change.kind == "remove-entry" and origin:
            alike = shell is None or change.value in in_shell
            text = f"{origin} puts {change.value} in {name}" + (
                "." if alike else ", and your shell does not."
            )
        if text:
            yield Evidence("variable", text, target=origin, name=name)


def _placed(target: Target, launch: Launch, remedy: Remedy) -> Remedy:
    changes = remedy.changes
    if changes and all(change.is_cache for change in changes):
        moves = (
            f"mv -n {shell_word(each.subject)} {shell_word(f'{each.subject}.disabled')}" for each in changes
        )
        return replace(remedy, automatic=False, changes=(Change("command", " && ".join(moves)),))
    limits = {limit.name for limit in launch.limits}
    if not changes or not all(change.is_variable or change.subject in limits for change in changes):
        return replace(remedy, automatic=False)
    remedy = replace(remedy, automatic=False, reach="program")
    before, after = target.scenario, target.scenario.changed(changes)
    values = {change.subject: after.env.get(change.subject) for change in changes if change.is_variable}
    if inner := [name for name in values if before.env.get(name) != launch.env.get(name)]:
        return _advice(remedy, f"{remedy.summary}, in the command or script that sets {listed(inner)} itself")
    if launch.kind == "kernel" and values:
        edits = listed(_kernel_edits(launch, values))
        exact = (
            Change("unset-variable" if v is None else "set-variable", k, v or "") for k, v in values.items()
        )
        return replace(
            remedy, summary=f"In {launch.file}, {edits}; then restart the kernel", changes=tuple(exact)
        )
    # Neither an environment file nor UnsetEnvironment= yields to Environment=.
    if files := [launch.final[name] for name in values if name in launch.final and values[name] is not None]:
        return _advice(remedy, f"{remedy.summary}, by editing {listed(dict.fromkeys(files))}")
    from ..host.systemd import quoted

    lines = [change.value for change in changes if change.subject in limits]
    lines += [
        f"UnsetEnvironment={name}" if value is None else f"Environment={quoted(f'{name}={value}')}"
        for name, value in values.items()
    ]
    summary = f"{remedy.summary}, in a drop-in; then restart the service"
    return replace(remedy, summary=summary, changes=(drop_in(launch, lines),))


def _advice(remedy: Remedy, sentence: str) -> Remedy:
    return replace(remedy, summary=sentence, changes=(Change("advice", sentence),))


def _kernel_edits(launch: Launch, values: dict[str, str | None]) -> Iterator[str]:
    unset = []
    for name, value in values.items():
        is_own = launch.origins.get(name) == launch.file
        if value is not None:
            yield f'put {json.dumps(name)}: {json.dumps(value.replace("$", "$$"))} in "env"'
        elif is_own and name not in launch.inherited:
            yield f'delete {json.dumps(name)} from "env"'
        else:
            unset += ["-u", name]
    if unset:
        # "env" cannot take away what the kernel inherits.
        words = ", ".join(map(json.dumps, ["env", *unset, launch.argv[0]]))
        yield f'replace the first word of "argv" with {words}'
