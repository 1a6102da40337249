"""Scans of a host with an NVIDIA GPU, beside the first release and PyTorch multiplying two matrices.

ENVAUDIT_TORCH_PREFIX names the virtual environment, as for the GPU tests.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

from ._first_release import first_release
from ._measure import ENVAUDIT, Command, compare, machine, meets

_PRODUCT = "import torch; x = torch.ones(32, 32, device='cuda'); (x @ x).sum().item()"


def main(rounds: int = 3) -> bool:
    prefix = os.environ.get("ENVAUDIT_TORCH_PREFIX")
    if not (prefix and shutil.which("nvidia-smi")):
        print("not run: this benchmark needs an NVIDIA GPU, and ENVAUDIT_TORCH_PREFIX")
        return True
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    print(f"{subprocess.check_output(query, text=True).splitlines()[0]}; {machine()}")
    scans = {
        "scan VENV": ([prefix], 10),
        "scan --static VENV": (["--static", prefix], 2.5),
        "scan": ([], 8),
    }
    commands = {
        name + release: Command([*program, "scan", "--fail-on", "never", *words])
        for name, (words, _) in scans.items()
        for release, program in (("", ENVAUDIT), (", 0.1.0", first_release()))
    }
    peer = Command([f"{prefix}/bin/python", "-B", "-c", _PRODUCT])
    costs = compare({**commands, "a matrix product in PyTorch": peer}, rounds)
    results = [
        meets(f"{name}, seconds", costs[name].seconds, at_most=goal) for name, (_, goal) in scans.items()
    ]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
