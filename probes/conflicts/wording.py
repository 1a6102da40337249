"""How a title says what went wrong."""

from __future__ import annotations

from envaudit.canary.spec import LOST_DEVICE, Outcome

_VERBS = {
    "signal": ("crash", "crashes"),
    "timeout": ("hang", "hangs"),
    "exit": ("end the program", "ends the program"),
    "wrong-value": ("give wrong values", "gives wrong values"),
}


def verb(outcome: Outcome, *, plural: bool) -> str:
    lost = ("lose a device", "loses a device") if outcome.stage == LOST_DEVICE else None
    return (lost or _VERBS.get(outcome.kind, ("fail", "fails")))[not plural]
