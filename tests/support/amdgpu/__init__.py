"""A machine with AMD GPUs, on which AMD's real libraries run.

It is a bubblewrap sandbox with its own /sys, /dev and /etc/ld.so.preload. The last names the stand-in for the
kernel driver (driver.h), so that no variable shows the stand-in, and no search for a cause can take it away.

These parts are real: HSA, HIP, comgr and hiprtc of Debian 12's ROCm 5.2 and conda-forge's 6.0 and 6.3, and
Debian 13's clr 5.7, Mesa 25.0, libdrm and clinfo. The hiprtc of that 6.0 always aborts, and is not used.
The kernel driver, the topology in /sys, a device cgroup's refusal and the GPU are stand-ins.

No GPU instruction is ever executed. A thread reads the runtime's queues, recognises envaudit's kernels by
name and computes their results in C. A pass shows that the runtime compiled, loaded and dispatched a kernel
with the right arguments. It does not show that the code is right, that an override is safe, or that a real
driver answers as the stand-in does. Hangs, memory faults, APUs, SDMA and shared virtual memory are not
modelled.

On its gfx803, clinfo crashes as in github.com/ROCm/clr/issues/155. The real libraries choose the addresses,
and the stand-in has no rule about Mesa, but its check for overlaps was written with that crash in mind. It
copies these behaviours from Linux 6.12:

- Each open of a render node gets its own address space (`amdgpu_driver_open_kms`).
- High addresses are offered only if the space exceeds 47 bits, and a gfx803 has at most 40
  (`amdgpu_info_ioctl`, `gmc_v8_0_sw_init`).
- KFD may acquire a space that already has mappings (`amdgpu_vm_make_compute`).
- Both sides may allocate from 64 KiB or less (`kfd_init_apertures_vi`, `AMDGPU_VA_RESERVED_BOTTOM`).
- A mapping that overlaps another is refused (`amdgpu_vm_bo_map`).
"""

import hashlib
import subprocess
import sys
from pathlib import Path

from ..cli import Answer
from ..packages import cache_folder, cached, deb
from . import topology

_HERE = Path(__file__).parent
_CHECKOUT = _HERE.parents[2]
_OWN_FOLDERS = {"dev", "etc", "proc", "run", "sys", "tmp"}
ORDINARY_USER = 1000


def _driver():
    """The stand-in, built once for each state of its source."""
    sources = sorted(_HERE.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    headers = deb("libdrm-dev") / "usr/include/libdrm"

    def build(folder):
        folder.mkdir()
        (folder / "drm").symlink_to(headers)
        # The C library's headers promise that paths are never null, and yet programs pass null.
        checks = ["-Wall", "-Werror", "-Wno-nonnull-compare", "-fno-delete-null-pointer-checks"]
        output = ["-O1", "-g", "-shared", "-fPIC", "-o", folder / "libamdgpu.so"]
        units = [path for path in sources if path.suffix == ".c"]
        subprocess.run(
            ["gcc", *checks, "-U_FORTIFY_SOURCE", "-I", folder, *output, *units, "-lm"], check=True
        )

    return cached("amdgpu", (), build, digest) / "libamdgpu.so"


def _mirrored(source, place, leaving_out):
    """bubblewrap's options that show a folder entry by entry, so that entries can be added to it."""
    options = []
    for path in sorted(source.iterdir()):
        if path.name not in leaving_out and not path.name.startswith("."):
            how = ["--symlink", path.readlink()] if path.is_symlink() else ["--ro-bind", path]
            options += [*how, place / path.name]
    return options


class Machine:
    """The software of `root` with GPUs such as "gfx90a" or "gfx90a:closed". Only `folder` can be written."""

    def __init__(self, folder, *gpus, root=Path("/"), user=ORDINARY_USER, **variables):
        self.folder, self.python = folder, sys.executable
        self.hardware = topology.write(folder / "hardware", gpus)
        self._variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": folder,
            "XDG_STATE_HOME": folder / "state",
            **variables,
        }
        self._log, preload = folder / "amdgpu.log", folder / "ld.so.preload"
        self._log.touch()
        preload.write_text(f"{_driver()}\n")
        (self.hardware / "sys/devices/system").mkdir()

        ours = [_CHECKOUT, cache_folder(), Path(sys.prefix)]
        # Another root's /home, /root and the like are empty, and have to make room for the tests' files.
        in_the_way = set() if root == Path("/") else {path.parts[1] for path in ours} - {"usr"}
        options = ["--die-with-parent", "--unshare-user", "--uid", user, "--gid", user]
        options += _mirrored(root, Path("/"), _OWN_FOLDERS | in_the_way)
        options += _mirrored(root / "etc", Path("/etc"), {preload.name})
        options += ["--ro-bind", preload, "/etc/ld.so.preload", "--bind", self._log, "/run/amdgpu.log"]
        options += ["--bind", "/proc", "/proc", "--tmpfs", "/tmp", "--dev", "/dev"]
        for path in ("sys", "dev/kfd", "dev/dri"):
            options += ["--bind", self.hardware / path, f"/{path}"]
        for path in ("/sys/devices/system", *ours):
            options += ["--ro-bind", path, path]
        self._options = [*options, "--bind", folder, folder, "--chdir", folder]

    def mount(self, source, place):
        """Put a file or folder of the test in the place of one of the root's."""
        self._options += ["--bind", source, place]

    def run(self, *command, **variables):
        env = self._variables | variables
        # What steers a loader must not reach bubblewrap itself.
        settings = [word for name, value in env.items() for word in ("--setenv", name, value)]
        unhurried = ["--setenv", "ENVAUDIT_BUDGET", "inf"]
        words = ["bwrap", *self._options, "--clearenv", *unhurried, *settings, "--", *command]
        how = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 900}
        return subprocess.run(list(map(str, words)), check=False, **how)

    def report(self, command, *arguments, **variables):
        """Run a command of envaudit that reports. A probe that raised fails the test."""
        done = self.run(self.python, "-m", "envaudit", command, "--format", "json", *arguments, **variables)
        assert done.stdout, done.stderr
        answer = Answer(done.stdout, done.returncode)
        assert not answer["failures"], answer["failures"][0]["traceback"]
        return answer

    @property
    def kernels_run(self):
        """The names of the kernels that have been dispatched to any GPU."""
        return [words[1].removesuffix(".kd") for words in self._logged("ran")]

    @property
    def machines_run(self):
        """The targets of those kernels, as LLVM's EF_AMDGPU_MACH numbers them."""
        return {int(words[-1], 16) for words in self._logged("ran")}

    @property
    def refused_mappings(self):
        return len(self._logged("refused"))

    def _logged(self, verb):
        return [words for words in map(str.split, self._log.read_text().splitlines()) if words[0] == verb]
