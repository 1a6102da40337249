"""What in a target uses MPI, the library that it gets, and the launchers that could start it."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import replace

from envaudit import Reader, Scenario, Target
from envaudit.toolkit import Root, dataclass, find_program, standin

_LAUNCHERS = ("mpiexec", "mpirun")
_LIBRARY = re.compile(r"libmpi(ch|_abi)?\.so[.\d]*")
_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")


@dataclass(frozen=True, slots=True)
class Facts:
    user: str
    """"mpi4py", or the name of the program or library."""
    file: str
    scenario: Scenario
    """In which the launcher is started."""
    library: str | None
    """The MPI library, as the files tell. None for an mpi4py that chooses one at run time."""
    launcher: str | None
    """The one that the user would get."""
    chooses_library: bool = False
    """It is an mpi4py with a module for each MPI, of which no other probe knows which one has to load."""

    @property
    def is_mpi4py(self) -> bool:
        return self.user == "mpi4py"


def gather(reader: Reader, target: Target) -> Facts | None:
    """None for a target that does not use MPI."""
    root = reader.root
    # A rank's variables tie it to its job. The launcher has the user's.
    scenario = standin.bare(replace(target.scenario, env=reader.env) if target.command else target.scenario)
    if target.kind == "python" or (target.kind == "process" and target.site_packages):
        packages = (f"{site}/mpi4py/__init__.py" for site in target.site_packages)
        file, user = next(filter(root.is_file, packages), ""), "mpi4py"
        folder = f"{root.realpath(os.path.dirname(file))}/MPI."
        modules = [path for path in target.files if file and root.realpath(path).startswith(folder)]
        whole = target.kind == "python" and target.name not in target.files
        if not (modules or (file and whole)):
            return None
        library = _library_in(reader, scenario.opening(*modules)) if len(modules) == 1 else None
        return Facts(user, file, scenario, library, _launcher(root, target, scenario), len(modules) != 1)
    if target.kind in ("program", "library", "process"):
        file = target.scenario.executable or target.files[0] if target.files else ""
        user, library = os.path.basename(file), _library_in(reader, target.scenario)
        if library:
            return Facts(user, file, scenario, library, _launcher(root, target, scenario))
    return None


def launchers_beside(root: Root, library: str) -> list[str]:
    """The launchers that may belong to this library. Debian keeps several, as `mpiexec.mpich` and so on."""
    prefix = re.split(r"/lib(?:64)?/(?!.*/lib(?:64)?/)", library)[0]
    prefix = "/usr" if prefix == "" or prefix.startswith("/usr/lib/") else prefix
    found = [f"{prefix}/bin/mpiexec", *root.glob(f"{glob.escape(prefix)}/bin/mpiexec.*mpi*")]
    return list(filter(root.is_file, found))


def _library_in(reader: Reader, scenario: Scenario) -> str | None:
    loaded = reader.linker.load(scenario).objects
    return next((obj.path for obj in loaded if _LIBRARY.fullmatch(os.path.basename(obj.path))), None)


def _launcher(root: Root, target: Target, scenario: Scenario) -> str | None:
    """The watched command's, or the first on the PATH, or that which activating the environment gives."""
    if target.command:
        return target.command if os.path.basename(target.command).startswith(_LAUNCHERS) else None
    on_path = next(filter(None, (find_program(name, scenario) for name in _LAUNCHERS)), None)
    own = f"{target.prefix}/bin/mpiexec"
    inactive = f"{target.prefix}/bin" not in scenario.env.entries("PATH")
    only_the_systems = on_path is None or os.path.dirname(on_path) in _SYSTEM_FOLDERS
    return own if target.prefix and inactive and only_the_systems and root.is_file(own) else on_path
