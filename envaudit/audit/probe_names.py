"""The names of the built-in probes and rules that `check`, `diff`, `run`, the hooks and `triage` rely on."""

LINKAGE = "linkage"
"""Each of its faults follows from the files, so a scan that runs nothing sees them too."""
MISSING_SYMBOL = f"{LINKAGE}.missing-symbol"
EXECUTABLE_STACK = f"{LINKAGE}.execstack"
MISSING_LIBRARY = f"{LINKAGE}.missing-library"
LOADER_POLICIES = (EXECUTABLE_STACK, f"{LINKAGE}.static-tls", f"{LINKAGE}.unsuitable-build")
"""The rules whose files may be refused by one release of the loader, and accepted by another."""
PYTHON = "python"
ORPHANED = f"{PYTHON}.orphaned"
PACKAGES = "packages"
OTHER_RELEASE, TWO_COPIES = f"{PACKAGES}.other-release", f"{PACKAGES}.two-copies"
COEXIST = "coexist"
FLOATING_POINT_PROBES = ("fenv", "fpmode")
FILE_PROBES = (LINKAGE, *FLOATING_POINT_PROBES)
"""Those that examine any program or library, and so run in every `check`."""
MANIFEST_PROBES = {"opencl": "OpenCL/vendors/*", "vulkan": "vulkan/*.d/*", "egl": "glvnd/egl_vendor.d/*"}
"""Those of the ICD loaders, each with the pattern of its manifests below /etc or /usr/share."""
GRAPHICS_PROBES = ("egl", "glx", "vulkan", "vaapi")
"""Those of drawing and video."""
FENV_RULES = ("fenv.interposed", "fenv.contract")
"""Those that report a library which takes the place of libm's functions."""
SPURIOUS_SIGFPE, CHANGED_ON_LOAD = "fpmode.spurious-sigfpe", "fpmode.changed-on-load"
FIRST_PROBES = (
    *(LINKAGE, COEXIST, *FLOATING_POINT_PROBES, "opencl", "vulkan", "egl"),
    *("cuda", "rocm", "llvm", "triton", "openmp", "blas"),
)
"""Those of the first release, whose names are part of the folders' names in a store of reports."""
HOST_PROBES = ("cuda", "rocm", "container")
"""Those whose inventory says what a machine gives to its containers."""
