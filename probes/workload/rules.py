"""From failed workloads to findings: one for each package that fails by itself."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from envaudit import Evidence, Finding, Package, Remedy, Target, new_finding
from envaudit.kernels.workload import FIND_GPU, LOAD_BACKEND
from envaudit.toolkit import (
    AT_EXIT,
    Owners,
    Severity,
    advice,
    dataclass,
    distributions_of,
    listed,
    normalize_name,
    package_remedies,
    telling_frame,
)

from .canaries import GgmlRun, Run
from .remedies import for_lacking_name, for_refused_release

_RELEASE = re.compile(r"([A-Za-z][\w-]*)(?: is)?(?: version)?[ =:]+v?(\d+(?:\.\d+)+)")


@dataclass(frozen=True, slots=True)
class _Blame:
    """What an exception says of its cause."""

    cause: str = ""
    remedies: tuple[Remedy, ...] = ()
    headline: str = ""
    """The cause for the title, if it is established."""
    files: tuple[str, ...] = ()
    """With a headline: the file that asks for something, and that of the package which cannot give it."""


def by_origin(failed: Sequence[Run]) -> list[tuple[Run, list[Run]]]:
    """Each run that fails by itself, with those that fail only because they import its package."""

    def dependencies_first(run: Run) -> tuple[bool, bool, int]:
        # A crash does not tell what was being imported, but a package loads more than its dependencies do.
        return _needs_any(run, failed), not _failed_in_itself(run), len(run.outcome.mapped)

    ordered = sorted(failed, key=dependencies_first)
    groups: list[tuple[Run, list[Run]]] = []
    for run in ordered:
        for head, followers in groups:
            if _needs_any(run, [head, *followers]) or _signature(run) == _signature(head):
                followers.append(run)
                break
        else:
            groups.append((run, []))
    return groups


def fails(owners: Owners, target: Target, run: Run, followers: Sequence[Run]) -> Finding:
    """The finding for a failed run. Unless its exception tells the cause, that is for others to find."""
    workload, outcome = run.workload, run.outcome
    name = label(run, owners.of([workload.file])[workload.file])
    stopped = [each.workload.package for each in followers]
    frame = telling_frame(outcome.crash) if outcome.crash else None
    native = *run.failure.get("files", ()), frame.library if frame else None
    at_odds = _lacking_name(owners, target, run) or _refused_release(owners, target, run)
    blame = at_odds or _missing_module(owners, run) or _Blame()
    rule, title = _symptom(run, "it" if at_odds and workload.holds(at_odds.files[0]) else name)
    if blame.headline:
        title = f"{blame.headline}, so {title}"
    return new_finding(
        f"workload.{rule}",
        workload.package,
        min((_severity(each) for each in (run, *followers)), key=("error", "warning", "info").index),
        "suspected",
        title + (f", which also stops {listed(stopped, 3)}" if stopped else ""),
        target=target,
        cause=blame.cause,
        established=bool(blame.headline),
        files=[*native, *(blame.files or [workload.file])],
        evidence=[Evidence("note", f"{name} fails because it imports this", name=name) for name in stopped],
        remedies=blame.remedies,
    )


def hidden_by_users_copy(suspicion: Finding, folders: Sequence[str], cure: Remedy) -> Finding:
    """The finding, once the workload has passed without the user's own packages."""
    cause = f"`pip install --user` has left {listed(folders, 3)}, which hides the environment's own copy."
    return replace(suspicion, cause=cause, cause_kind="files", remedies=(cure,))


def ggml_fails(target: Target, run: GgmlRun) -> Finding:
    """The finding for a failed job of ggml. It goes on with the CPU unless it crashes or cannot start."""
    outcome, backend = run.outcome, run.backend
    survives = not outcome.crash and outcome.kind != "timeout"
    is_passed_over = outcome.stage == FIND_GPU or (outcome.stage == LOAD_BACKEND and not backend.linked)
    severity: Severity = "warning" if outcome.kind == "wrong-value" or outcome.stage == AT_EXIT else "error"
    rule, title = "job-fails", f"{run.name} fails at the step '{outcome.stage}'"
    if run.gpu and survives and is_passed_over:
        rule, severity, title = "cpu-fallback", "warning", f"{run.name} runs on the CPU beside {run.gpu.name}"
    frame = telling_frame(outcome.crash) if outcome.crash else None
    # Only its log says why a back end has no device.
    said = [line for line in outcome.output.splitlines() if line.startswith("ggml_")]
    return new_finding(
        f"workload.{rule}",
        f"ggml-{backend.name}",
        severity,
        "suspected",
        title,
        target=target,
        cause=f"It says: {said[-1]}" if said and outcome.stage == FIND_GPU else "",
        established=False,
        files=[frame.library if frame else None, backend.path],
    )


def _symptom(run: Run, name: str) -> tuple[str, str]:
    """The rule and the title."""
    workload, stage = run.workload, run.outcome.stage
    if run.gpu and stage == FIND_GPU:
        return "cpu-fallback", f"{name} is a GPU build, and runs on the CPU beside {run.gpu.name}"
    if stage == AT_EXIT:
        return "job-fails" if workload.framework else "import-fails", f"{name} fails when Python exits"
    if stage in (None, f"import {workload.package}"):
        return "import-fails", f"{name} cannot be imported"
    if run.is_importing:
        return "import-fails", f"{name} cannot load its native code"
    place = f" on {run.gpu.name}" if run.gpu else ""
    return "job-fails", f"{name} fails{place} at the step '{stage}'"


def _lacking_name(owners: Owners, target: Target, run: Run) -> _Blame | None:
    """One package uses a name that another package lacks, or that Python does."""
    if not (found := run.failure.get("mismatch")):
        return None
    files = found["user"], found["supplier"]
    user, supplier = map(owners.of(files).get, files)
    if not user or user == supplier or not (supplier or found["standard"]):
        return None
    supplier = None if found["standard"] else supplier
    other = f"{supplier.name} {supplier.version}" if supplier else "this Python"
    return _Blame(
        f"{user.name} was written for another release of {supplier.name if supplier else 'Python'}.",
        tuple(for_lacking_name(target, user, supplier)),
        f"{user.name} {user.version} uses {found['name']}, which {other} lacks",
        files if supplier else files[:1],
    )


def _refused_release(owners: Owners, target: Target, run: Run) -> _Blame | None:
    """A package raises an exception that names the installed release of another, as in "Got NumPy 2.2"."""
    origin = run.failure.get("origin")
    # Where native code has failed, a release in the message is only a part of its account.
    if run.failure.get("files") or not (origin and (user := owners.of([origin])[origin])):
        return None
    installed = distributions_of(target)
    for name, version in _RELEASE.findall(run.outcome.detail):
        other = installed.get(normalize_name(name))
        if not (other and f"{other.version.partition('+')[0]}.".startswith(f"{version}.")):
            continue
        file = other.metadata_path
        if (supplier := owners.of([file])[file]) and supplier != user:
            return _Blame(
                f"{user.name} was written for another release of {supplier.name}.",
                tuple(for_refused_release(target, user, supplier)),
                f"{user.name} {user.version} refuses {supplier.name} {supplier.version}",
                (origin, file),
            )
    return None


def _missing_module(owners: Owners, run: Run) -> _Blame | None:
    if not (missing := run.failure.get("missing")):
        return None
    if f"{missing}.".startswith(f"{run.workload.package}."):
        reinstall = package_remedies(owners, [run.workload.file], reinstall=True)
        return _Blame(f"Python does not find its own module {missing}.", tuple(reinstall))
    install = advice(f"Install the package that supplies the module {missing}")
    return _Blame(f"It needs the module {missing}, which Python does not find.", (install,))


def label(run: Run, owner: Package | None = None) -> str:
    """Such as "PyTorch 2.11.0+cu130"."""
    version = run.outcome.facts.get("workload.version") or (owner.version if owner else "")
    return f"{run.workload.framework or run.workload.package} {version}".strip()


def _severity(run: Run) -> Severity:
    outcome, workload = run.outcome, run.workload
    if not workload.public:
        return "info"
    if outcome.stage in (FIND_GPU, AT_EXIT) or outcome.kind == "wrong-value":
        return "warning"
    if outcome.stage in [f"import {module}" for module in workload.modules]:
        # A module that the loader refuses may be optional, and the probe `linkage` knows whether it is.
        refused = not outcome.mapped.issuperset(run.failure.get("files", ()))
        return "info" if refused else "error"
    return "error"


def _failed_in_itself(run: Run) -> bool:
    frame = telling_frame(run.outcome.crash) if run.outcome.crash else None
    files = [frame.library or ""] if frame else run.failure.get("files", ())
    return any(map(run.workload.holds, files))


def _needs_any(run: Run, others: Sequence[Run]) -> bool:
    """Whether it failed to import the package of one of the others, or failed inside that package."""
    unimported, origin = run.failure.get("unimported", ()), run.failure.get("origin", "")
    workloads = (other.workload for other in others if other is not run)
    return any(each.package in unimported or each.holds(origin) for each in workloads)


def _signature(run: Run) -> tuple[object, ...]:
    """Equal for two runs that end in the very same place. Wrong values never do."""
    own = run.workload.package if run.outcome.kind == "wrong-value" else None
    return run.outcome.detail, *map(run.failure.get, ("origin", "files", "mismatch")), own
