"""Stacks that share a process: the components of all probes, together."""

from __future__ import annotations

from pathlib import Path

from envaudit.audit.probe import Probe

from .examine import examine

PROBE = Probe(
    name="coexist",
    summary="the stacks of all probes in one process, in both orders",
    examine=examine,
    pages=Path(__file__).with_name("rules"),
    libraries=("libOpenCL*", "libvulkan*", "libEGL*", "libtriton*", "libamd_comgr*", "libnvrtc*", "libLLVM*"),
)
