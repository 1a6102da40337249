"""The rules, a module for each layer of the stack, and the wording that the layers share."""

from __future__ import annotations

from envaudit import Canary, Outcome
from envaudit.toolkit import telling_frame

from ..facts.libraries import Stack


def libraries_of(stack: Stack, canary: Canary) -> tuple[str, ...]:
    """The library that the canary drives, and for hiprtc the comgr that it runs."""
    step, comgr = canary.steps[0], stack.first("comgr")
    library = step.arguments["library"]
    return (library, comgr.path) if comgr and step.driver == "hiprtc" else (library,)


def meaning(outcome: Outcome) -> str:
    if outcome.facts.get("hsa.gpus") == []:
        return "It starts but passes the GPU over, as it does one that its release does not know."
    # These are clang's words.
    if "file not found" in outcome.detail:
        return "It needs a header that is not installed. C++ headers are in libstdc++'s development package."
    return "cause not established"


def crashed_in(outcome: Outcome) -> str | None:
    frame = telling_frame(outcome.crash) if outcome.crash else None
    return frame.library if frame else None


def named_folder(path: str, variable: str | None) -> str:
    return f"{path}, which {variable} names," if variable else path
