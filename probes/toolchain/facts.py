"""The compiler that a target's builds would get, and the other toolkits and host compilers of the machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from envaudit import Scenario, Target
from envaudit.toolkit import dataclass, distributions_of, find_program, numbers, read_table, torch_build

# Fedora's compatibility packages have g++-13, its CUDA repositories cuda-g++, and conda's a triple in front.
_HOST_COMPILER = re.compile(r"(cuda-|\w+-conda-linux-gnu-)?(g|clang)\+\+(-?\d+)?")
_HOST_FOLDERS = ("/usr/bin", "/usr/local/bin", "/opt/rh/*/root/usr/bin", "/usr/local/gcc*/bin")


@dataclass(frozen=True, slots=True)
class Toolchain:
    probe: str
    target: Target
    on_path: str | None
    """The compiler that a build finds if no variable names a toolkit."""
    torch_release: str = ""
    """That of the toolkit that the target's PyTorch was built with. Empty for the host."""
    is_cmakes: bool = False
    """It is the one that CMake gets, which heeds variables of its own."""

    @property
    def row(self) -> Mapping[str, Any]:
        return dict(_table()[self.probe])

    def compiler(self, scenario: Scenario) -> str | None:
        """The one that builds get with these variables. PyTorch prefers a named toolkit to the PATH."""
        if self.is_cmakes and (words := scenario.env.get(self.row["cmake_compiler"], "").split()):
            # Options may follow the program, whose path may hold spaces too.
            return find_program(" ".join(words), scenario) or find_program(words[0], scenario) or words[0]
        home = next(filter(None, map(scenario.env.get, self.row["homes"])), None)
        named = home and os.path.join(scenario.cwd, home, "bin", self.row["program"])
        if named and (self.torch_release or (not self.on_path and scenario.root.is_file(named))):
            # With no compiler at all, the variable is only there for the toolkit's libraries.
            return named if self.on_path or scenario.root.is_file(named) else None
        # A changed PATH counts only if it leads to the same compiler in another way.
        found, real = find_program(self.row["program"], scenario), scenario.root.realpath
        return found if found and self.on_path and real(found) == real(self.on_path) else self.on_path

    def host_variable(self, scenario: Scenario) -> str | None:
        """The variable from which builds name the host compiler themselves, if it is set."""
        if self.is_cmakes:
            return self.row["cmake_host"] if scenario.env.get(self.row["cmake_host"]) else None
        return "CC" if self.probe == "cuda" and self.torch_release and "CC" in scenario.env else None


def toolchains_of(probe: str, target: Target) -> list[Toolchain]:
    """For the host, and for a Python whose PyTorch is built for this toolkit. Each has a compiler."""
    scenario, row = target.scenario, _table()[probe]
    build = torch_build(target) if target.kind == "python" and not target.command else None
    release = (build.cuda if probe == "cuda" else build.hip) if build else ""
    if not (release or target.kind == "host"):
        return []
    # An environment's own comes first once that is activated.
    places = [f"{target.prefix}/bin/"] if target.prefix else []
    places += ["", *([f"{row['installs'][0]}/bin/"] if release else [])]
    on_path = next(filter(None, (find_program(place + row["program"], scenario) for place in places)), None)
    chains = [Toolchain(probe, target, on_path, release)]
    if not release and any(scenario.env.get(row.get(key, "")) for key in ("cmake_compiler", "cmake_host")):
        chains.append(Toolchain(probe, target, on_path, is_cmakes=True))
    return [chain for chain in chains if chain.compiler(scenario)]


def builders_in(target: Target) -> list[str]:
    """The installed packages that compile extensions."""
    return sorted(distributions_of(target).keys() & _table()["builders"])


def other_toolkits(chain: Toolchain) -> list[str]:
    """The folders of the toolkits that have a compiler, the newest first."""
    root, program = chain.target.scenario.root, chain.row["program"]
    found = [path for pattern in chain.row["installs"] for path in root.glob(f"{pattern}/bin/{program}")]
    compilers = _each_once(chain, [*filter(None, [chain.on_path]), *sorted(found, key=numbers, reverse=True)])
    return [os.path.dirname(os.path.dirname(path)) for path in compilers]


def host_compilers(chain: Toolchain, apart_from: str) -> list[str]:
    """The C++ compilers that nvcc could be given: GCC before clang, and the newest name first."""
    scenario = chain.target.scenario
    root = scenario.root
    folders = [*filter(os.path.isabs, scenario.env.entries("PATH"))]
    folders += [folder for pattern in _HOST_FOLDERS for folder in root.glob(pattern)]
    failed = root.realpath(re.sub(r"gcc([^/]*)$", r"g++\1", apart_from))
    paths = [f"{f}/{name}" for f in folders for name in root.listdir(f) if _HOST_COMPILER.fullmatch(name)]
    # A name with its version comes first, since it still means that compiler after the next upgrade.
    paths.sort(key=lambda path: ("clang" not in os.path.basename(path), _version_in(path)), reverse=True)
    return [path for path in _each_once(chain, paths) if root.realpath(path) != failed]


def gcc_installs(chain: Toolchain) -> list[str]:
    """The GCC folders from which clang could take its C++ library, the newest first. One leaves no choice."""
    folders = chain.target.scenario.root.glob(f"/usr/lib*/gcc/{os.uname().machine}-*/[0-9]*")
    return sorted(folders, key=_version_in, reverse=True) if len(folders) > 1 else []


def _version_in(path: str) -> int:
    found = re.search(r"\d+$", path)
    return int(found[0]) if found else 0


def _each_once(chain: Toolchain, paths: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    for path in filter(chain.target.scenario.root.is_file, paths):
        first.setdefault(chain.target.scenario.root.realpath(path), path)
    return list(first.values())


def _table() -> dict[str, Any]:
    return read_table(__file__, "toolkits.toml")
