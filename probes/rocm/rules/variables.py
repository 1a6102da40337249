"""The variables that disguise a GPU or hide it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from envaudit import Evidence, Finding, new_finding
from envaudit.toolkit import (
    counted,
    in_job,
    listed,
)

from .. import remedies
from ..facts import Facts, isa
from ..facts.gpus import (
    OPENCL_FILTER,
    OVERRIDE,
    RUNTIME_FILTER,
    Gpu,
    View,
    opencl_view,
    override_of,
)
from ..facts.libraries import Stack


def malformed_overrides(facts: Facts) -> Iterator[Finding]:
    """The runtime reads the variable for each GPU, hidden ones too, and not at all where there is none."""
    in_force = {override_of(facts.machine, facts.habits, node, facts.env) for node in facts.machine.counted}
    for name, value in sorted(facts.env.items()):
        if re.fullmatch(rf"{OVERRIDE}(_[0-9]+)?", name) and isa.parse_override(value) is None:
            yield new_finding(
                "rocm.override-malformed",
                name,
                "error" if name in in_force else "info",
                "predicted",
                f"ROCm {'cannot' if name in in_force else 'would not'} start on a GPU: {name} is malformed",
                cause=f'It is "{value}", and has to be three decimal numbers with dots, such as '
                "9.0.10 for gfx90a. Anything else, even an empty value, makes hsa_init fail.",
                evidence=[Evidence("variable", f"{name}={value}", name=name)],
                remedies=[remedies.respell_override(facts, name), remedies.unset(name)],
            )


def wrong_overrides(facts: Facts) -> Iterator[Finding]:
    """Passing for a near relative is the usual way to use a consumer GPU, and no fault."""
    wrong: dict[str, list[Gpu]] = {}
    for gpu in facts.view.gpus:
        if gpu.override and gpu.is_misfit:
            wrong.setdefault(gpu.override, []).append(gpu)
    for name, gpus in wrong.items():
        value, real = facts.env[name], listed(dict.fromkeys(str(gpu.node.gfx) for gpu in gpus))
        certain = any(gpu.is_dangerous for gpu in gpus)
        fitting = [gpu for gpu in facts.view.gpus if gpu.override == name and gpu not in gpus]
        yield new_finding(
            "rocm.override-wrong",
            name,
            "error" if certain and facts.view.gpus[0] in gpus else "warning",
            "predicted" if certain else "suspected",
            f"{name} makes the {real} pass for a {isa.parse_override(value)}, "
            f"whose code it {'cannot' if certain else 'may not'} run",
            cause="They are of different generations, so kernels end in a memory access fault or a hang."
            if certain
            else "They are not known to share an instruction set.",
            caveat="no kernel was launched under it, since that can hang the GPU" if certain else "",
            evidence=[Evidence("variable", f"{name}={value}", name=name)],
            remedies=[remedies.override_only(fitting, value), remedies.unset(name)],
        )


def hidden_from_opencl(facts: Facts, stack: Stack) -> Iterator[Finding]:
    has_opencl = facts.copies("opencl") if facts.target.kind == "host" else stack.first("opencl")
    view = opencl_view(facts.machine, facts.habits, facts.env)
    if has_opencl and view.hidden_by == OPENCL_FILTER:
        yield devices_hidden(facts, view)


def devices_hidden(facts: Facts, view: View) -> Finding:
    """For a view with `hidden_by`."""
    name = str(view.hidden_by)
    value, who = facts.env[name], {RUNTIME_FILTER: "ROCm", OPENCL_FILTER: "ROCm's OpenCL"}.get(name, "HIP")
    effect = "That selects none."
    if value.strip() not in ("", "-1"):
        stacked = name != RUNTIME_FILTER and RUNTIME_FILTER in facts.env
        after = f" after {RUNTIME_FILTER} has made its choice" if stacked else ""
        choices = f"{counted(view.choices, 'GPU')} to choose from, numbered from 0{after}"
        effect = f"The list ends at its first invalid entry, and has {choices}."
    for_nvidia = name.startswith("CUDA") and facts.machine.has_nvidia
    unallocated = in_job(facts.env) and value in ("", "-1", "NoDevFiles")
    return new_finding(
        "rocm.devices-hidden",
        name,
        "info" if unallocated or (for_nvidia and facts.target.kind == "host") else "warning",
        "predicted",
        f"{who} sees no GPU, because {name} hides them all",
        cause=f'{name} is "{value}". {effect}',
        evidence=[Evidence("variable", f"{name}={value}", name=name)],
        remedies=[remedies.show_gpus(facts, view, unallocated=unallocated, for_nvidia=for_nvidia)],
    )
