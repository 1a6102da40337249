"""Which GPUs are out of action, by the kernel's log and by NVML."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from envaudit import Reader
from envaudit.toolkit import kernel_faults, kernel_log, read_table

from .machine import Machine

States = Sequence[Mapping[str, Any]]
"""The fact `nvml.gpus` of NVML's canary."""


def events(reader: Reader, machine: Machine, states: States, *, works: bool) -> list[kernel_log.Event] | None:
    """The gravest of each GPU. None if neither source tells anything. `works` says that a kernel has run."""
    table = read_table(__file__, "hardware.toml")
    lines = kernel_faults.log_lines(reader)
    # NVML knows the present, and the log only the past.
    sound = {state["address"] for state in states if state["recovery"] == 0 or (works and not state["error"])}
    unbound = [gpu.address for gpu in machine.gpus if gpu.driver is None]
    logged = [event for event in kernel_log.events(lines or (), table, unbound) if event.address not in sound]
    # NVML cannot name a GPU that it has lost, so there the log goes first.
    unnamed_too = not any(event.lasting for event in logged)
    current = [event for event in _of_nvml(states, table["nvml"]) if event.address or unnamed_too]
    gravest = {event.address: event for event in sorted([*current, *logged], key=lambda each: each.weight)}
    return None if lines is None and not (gravest or sound) else list(gravest.values())


def _of_nvml(states: States, table: Mapping[str, Any]) -> Iterator[kernel_log.Event]:
    for state in states:
        for field in ("error", "recovery", "remap_failed"):
            if row := table[field].get(str(state[field])):
                said = f"NVML answers {field} {state[field]}"
                yield kernel_log.Event(state["address"], said=said, lasting=True, **row)
