"""Rules on `HSA_OVERRIDE_GFX_VERSION` and the visibility variables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from envaudit.audit.findings import advice, finding, remedy
from envaudit.host.isolation import in_job
from envaudit.report.records import Change, Evidence, Finding, Remedy, Severity
from envaudit.report.words import counted, listed

from . import isa
from .machine import Machine
from .visibility import OPENCL_FILTER, OVERRIDE, RUNTIME_FILTER, Gpu, View, override_of


def malformed_overrides(machine: Machine, env: Mapping[str, str]) -> Iterator[Finding]:
    """The runtime reads the variable for each GPU, hidden ones too, and not at all where there is none."""
    in_force = {override_of(node, env) for node in machine.given}
    for name in sorted(name for name in env if re.fullmatch(rf"{OVERRIDE}(_[0-9]+)?", name)):
        if isa.parse_override(env[name]) is None:
            meant = _meant(env[name])
            yield finding(
                "rocm.override-malformed",
                name,
                "error" if name in in_force else "info",
                "predicted",
                f"ROCm {'cannot' if name in in_force else 'would not'} start on a GPU: {name} is malformed",
                cause=f'It is "{env[name]}", and has to be three decimal numbers with dots, such as '
                "9.0.10 for gfx90a. Anything else, even an empty value, makes hsa_init fail.",
                evidence=[_setting(name, env)],
                remedies=[
                    remedy(f"Set {name}={meant}", Change("set-variable", name, meant))
                    if meant and all(_kin(node.gfx, isa.parse_override(meant)) for node in machine.given)
                    else None,
                    _unset(name),
                ],
            )


def _meant(value: str) -> str | None:
    """The well-formed spelling of "gfx1030", "10.3", "9.0.a" or a value with stray quotes."""
    text = value.strip().strip("\"'").lower().removeprefix("gfx")
    processor = f"gfx{text.replace('.', '')}{'0' if text.count('.') == 1 else ''}"
    return isa.as_override(processor) if isa.is_known(processor) else None


def wrong_overrides(view: View, env: Mapping[str, str]) -> Iterator[Finding]:
    """Passing for a near relative is the usual way to use a consumer GPU, and no fault."""
    wrong: dict[str, list[Gpu]] = {}
    for gpu in view.gpus:
        if gpu.override and gpu.isa and not _kin(gpu.node.gfx, gpu.isa.processor):
            wrong.setdefault(gpu.override, []).append(gpu)
    for name, gpus in wrong.items():
        claimed = str(isa.parse_override(env[name]))
        real = listed(dict.fromkeys(str(gpu.node.gfx) for gpu in gpus))
        certain = any(map(is_dangerous, gpus))
        fitting = [gpu for gpu in view.gpus if gpu.override == name and gpu not in gpus]
        yield finding(
            "rocm.override-wrong",
            name,
            "error" if certain and view.gpus[0] in gpus else "warning",
            "predicted" if certain else "suspected",
            f"{name} makes the {real} pass for a {claimed}, "
            f"whose code it {'cannot' if certain else 'may not'} run",
            cause="They are of different generations, so kernels end in a memory access fault or a hang."
            if certain
            else "They are not known to share an instruction set.",
            caveat="no kernel was launched under it, since that can hang the GPU" if certain else "",
            evidence=[_setting(name, env)],
            remedies=[_only_for(fitting, env[name]) if fitting else None, _unset(name)],
        )


def is_dangerous(gpu: Gpu) -> bool:
    """Whether it would be fed the machine code of another generation."""
    if not (gpu.isa and gpu.node.gfx):
        return False
    return isa.generation(gpu.isa.processor) != isa.generation(gpu.node.gfx)


def _kin(real: str | None, claimed: str | None) -> bool:
    """A GPU that the tables do not know has the benefit of the doubt within its generation."""
    if real is None or claimed is None or real == claimed:
        return True
    if not isa.is_known(real):
        return isa.generation(real) == isa.generation(claimed)
    return isa.family(real) is not None and isa.family(real) == isa.family(claimed)


def _only_for(gpus: list[Gpu], value: str) -> Remedy:
    names = [f"{OVERRIDE}_{gpu.node.number}" for gpu in gpus]
    return remedy(
        f"Override only the GPUs that it fits, with {listed(names)} in place of {OVERRIDE}",
        Change("unset-variable", OVERRIDE),
        *(Change("set-variable", name, value) for name in names),
    )


def devices_hidden(machine: Machine, view: View, env: Mapping[str, str], *, named: bool) -> Finding:
    """For a view with `hidden_by`. `named` is for a target that is known to use ROCm."""
    name = str(view.hidden_by)
    who = {RUNTIME_FILTER: "ROCm", OPENCL_FILTER: "ROCm's OpenCL"}.get(name, "HIP")
    cause = f'{name} is "{env[name]}". '
    if env[name].strip() in ("", "-1"):
        cause += "That selects none."
    else:
        cause += (
            f"The list ends at its first invalid entry, and has {counted(view.choices, 'GPU')} to choose from"
        )
        stacked = name != RUNTIME_FILTER and RUNTIME_FILTER in env
        cause += f", numbered from 0{f' after {RUNTIME_FILTER} has made its choice' if stacked else ''}."
    for_nvidia = name.startswith("CUDA") and machine.has_nvidia
    unallocated = in_job(env) and env[name] in ("", "-1", "NoDevFiles")
    severity: Severity = "info" if unallocated or (for_nvidia and not named) else "warning"
    if in_job(env):
        fix = advice(
            "Ask the scheduler for a GPU" if unallocated else f"Leave {name} as the scheduler sets it"
        )
    elif for_nvidia:
        every = ",".join(map(str, range(view.choices)))
        change = Change("set-variable", "HIP_VISIBLE_DEVICES", every)
        fix = remedy(f"Set HIP_VISIBLE_DEVICES={every}, which HIP reads in its place", change)
    else:
        fix = _unset(name)
    return finding(
        "rocm.devices-hidden",
        name,
        severity,
        "predicted",
        f"{who} sees no GPU, because {name} hides them all",
        cause=cause,
        evidence=[_setting(name, env)],
        remedies=[fix],
    )


def _setting(name: str, env: Mapping[str, str]) -> Evidence:
    return Evidence("variable", f"{name}={env[name]}", name=name)


def _unset(name: str) -> Remedy:
    return remedy(f"Unset {name}", Change("unset-variable", name))
