"""Running the real command, as a user does.

These helpers fork it from a process that has already imported envaudit, and start a new process when a test
changes what the loader or Python reads at start-up. To test the start itself, or to send signals, pass
`COMMAND` to `subprocess`.
"""

import contextlib
import functools
import json
import subprocess
import sys
from importlib import resources

import jsonschema
import pytest

from . import forks
from .launch import bare_host
from .variables import environment

COMMAND = [sys.executable, "-m", "envaudit"]
"""Starts the command in a new process."""
_ON_A_BARE_HOST = [sys.executable, bare_host.__file__]


@contextlib.contextmanager
def on_a_bare_host():
    """Hide this machine's GPUs and compute stacks from envaudit, in this process and in its commands."""
    as_installed = COMMAND.copy()
    with pytest.MonkeyPatch.context() as patch:
        bare_host.hide_stacks(patch.setattr)
        COMMAND[:] = _ON_A_BARE_HOST
        try:
            yield
        finally:
            COMMAND[:] = as_installed


def envaudit(*arguments, env=None, **how):
    """Run the command. `env` holds changes to the environment; the rest goes to `subprocess.run`."""
    if "input" not in how:
        how.setdefault("stdin", subprocess.DEVNULL)
    how = {"text": True, "errors": "surrogateescape", "timeout": 900, **how}
    words, variables = list(map(str, arguments)), environment(env)
    if COMMAND == _ON_A_BARE_HOST and forks.will_do(variables, how):
        return forks.run(words, env=variables, capture_output=True, **how)
    return subprocess.run([*COMMAND, *words], env=variables, capture_output=True, check=False, **how)


@functools.cache
def _validator():
    schema = json.loads(resources.files("envaudit.report").joinpath("report.schema.json").read_text())
    return jsonschema.Draft202012Validator(schema)


class Answer(dict):
    """A JSON report that fits the shipped schema, with the exit status of its command."""

    def __init__(self, text, status=None):
        super().__init__(json.loads(text))
        _validator().validate(dict(self))
        self.status = status

    def findings(self, rule=""):
        """The findings whose id starts with `rule`."""
        return [finding for finding in self["findings"] if finding["id"].startswith(rule)]

    def one(self, rule):
        found = self.findings(rule)
        assert len(found) == 1, (found, [f["key"] for f in self["findings"]], self["not_checked"])
        return found[0]

    @property
    def alarms(self):
        """The errors and warnings, of any verdict."""
        return [finding for finding in self["findings"] if finding["severity"] != "info"]

    def reasons(self, probe):
        """Why this probe left things unchecked, as one text."""
        return "\n".join(gap["reason"] for gap in self["not_checked"] if gap["probe"] == probe)


def report_json(command, *arguments, **how):
    """Run a command that reports. A probe that raised fails the test."""
    done = envaudit(command, "--format", "json", *arguments, **how)
    assert done.stdout, done.stderr
    answer = Answer(done.stdout, done.returncode)
    assert not answer["failures"], "\n".join(failure["traceback"] for failure in answer["failures"])
    return answer


def scan_json(*arguments, **how):
    return report_json("scan", *arguments, **how)


def culprit_paths(finding):
    return {culprit["path"] for culprit in finding["culprits"]}


def remedies_tested(finding):
    return [remedy for remedy in finding["remedies"] if remedy["tested"]]
