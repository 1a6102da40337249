"""The probe `mpi`: which MPI a target is bound to, and whether the user's launcher can start it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from envaudit import Audit, Checked, Finding, Item, NotChecked, Outcome, Probe, Target
from envaudit.toolkit import GapKind, Result, advice, in_job

from . import canaries, rules
from .facts import Facts, gather, launchers_beside


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        if facts := audit.facts(gather, target):
            yield from _examine(audit, target, facts)


def _examine(audit: Audit, target: Target, facts: Facts) -> Iterator[Result]:
    def gap(reason: str, kind: GapKind = "partial") -> NotChecked:
        return NotChecked("mpi", f"starting two ranks of {facts.user}: {reason}", target.name, kind)

    identity = audit.lab.run(canaries.identify(facts))
    library = identity.facts.get("mpi.library") or facts.library
    version = identity.facts.get("mpi.version")
    if library:
        yield Item("mpi", "library", "MPI", target.name, library, version)
        yield Checked("mpi", f"{facts.user} is bound to {version or library}", target.name)
    if identity.failed and facts.chooses_library:
        yield audit.settle(rules.library_fails(target, facts), canaries.loading(facts))
    elif not identity.passed:
        yield gap(identity.detail, identity.gap)
    elif in_job(facts.scenario.env):
        yield gap("inside a job, the launcher would go through the scheduler")
    elif facts.launcher is None:
        yield gap("there is no mpiexec or mpirun on the PATH")
    elif (launch := audit.lab.run(canaries.two_ranks(facts, facts.launcher))).passed:
        yield Checked("mpi", f"{facts.launcher} started two ranks that see each other", target.name)
    elif launch.failed:
        yield _settled(audit, target, facts, facts.launcher, identity)
    else:
        yield gap(launch.detail, launch.gap)


def _settled(audit: Audit, target: Target, facts: Facts, launcher: str, identity: Outcome) -> Finding:
    """The finding, with the library's own launcher as its control and its fix where that works."""
    root, lab = audit.root, audit.lab
    beside = launchers_beside(root, identity.facts["mpi.library"] or "")
    others = (path for path in beside if root.realpath(path) != root.realpath(launcher))
    own = next((path for path in others if lab.run(canaries.two_ranks(facts, path)).passed), None)
    controls = [canaries.two_ranks(facts, own)] if own else []
    cure = lab.try_remedy(advice(f"Start {facts.user} with {own}"), controls[0]) if own else None
    launch = lab.run(canaries.two_ranks(facts, launcher))
    found = rules.launcher_fails(target, facts, identity, launch, cure)
    return audit.settle(found, canaries.trial(facts, launcher), controls=controls)


PROBE = Probe(
    "mpi",
    "which MPI a program or mpi4py is bound to, and whether the launcher starts two ranks",
    examine,
    Path(__file__).with_name("pages"),
    gather=gather,
    libraries=("libmpi.so*", "libmpich.so*", "libmpi_abi.so*"),
    symptoms=True,
    early=True,
)
