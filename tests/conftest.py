"""Outside tests/real and tests/gpu, a test gives the same result on any machine.

The machine's GPUs, compute stacks, package databases and stack variables are hidden from envaudit, so that a
test meets only what it makes. tests/support/launch/bare_host.py lists the hidden paths.
"""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from envaudit.host.variables import relevant
from tests.support.cli import on_a_bare_host

ON_THE_REAL_HOST = [Path(__file__).with_name(name) for name in ("real", "gpu")]
# The interpreter itself may need these, as on a cluster.
KEPT_VARIABLES = {"LD_LIBRARY_PATH", "PYTHONHOME"}

# However busy the machine is, no scan runs out of time unless its test gives it a budget.
os.environ["ENVAUDIT_BUDGET"] = "inf"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test, with its fixtures of any scope, meets no stack and no stack's variable that it did not make."""
    if any(map(item.path.is_relative_to, ON_THE_REAL_HOST)):
        return (yield)
    with on_a_bare_host(), pytest.MonkeyPatch.context() as patch:
        for name in relevant(os.environ).keys() - KEPT_VARIABLES:
            patch.delenv(name)
        return (yield)


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """No test touches the user's saved reports, journal or display, or scans the environment that runs it."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "SUDO_USER", "SUDO_UID", "SUDO_GID", "DISPLAY"):
        monkeypatch.delenv(name, raising=False)
