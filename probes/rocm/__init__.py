"""The probe `rocm`: AMD's compute stack, from the kernel driver to the code objects."""

from pathlib import Path

from envaudit.audit.probe import Probe

from .examine import components, examine

PROBE = Probe(
    "rocm",
    "AMD's compute stack: amdgpu, the HSA and HIP runtimes, their compilers and code objects",
    examine,
    Path(__file__).with_name("rules"),
    components,
    libraries=("libhsa-runtime*", "libamdhip*", "libamd_comgr*", "libhiprtc*", "librocblas*"),
)
