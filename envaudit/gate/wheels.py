"""A wheel's files, judged as a scan of its environment judges them: by what Python would import."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..audit.merge import targets_of
from ..audit.names import is_bundled, module_name
from ..audit.target import Target
from ..audit.targets import Loading
from ..audit.targets.modules import python_target
from ..elf import ElfError
from ..host import python
from ..report.records import Finding
from ..scenario import Environment, Scenario
from .staging import Stage


class Wheels:
    def __init__(self, stage: Stage, label: str, env: Environment) -> None:
        self._stage, self._label = stage, label
        self.target = self._python_target(env)
        """The wheels' extension modules, in the interpreter that would import them."""
        self.imported = self._imported()
        """The wheels' files that are judged there."""
        own = {path for path, package in stage.binaries.items() if package.manager == "pip"}
        self._extras = {path for path in own - self.imported if not self._is_entry(path)}

    def adjusted(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """The findings less the machine's own, with those about optional plugins lowered to info."""
        added = self._stage.transaction.added
        for finding in findings:
            own = {culprit.path for culprit in finding.culprits if culprit.path in added}
            if self.target and targets_of(finding) == {self.target.name} and not own:
                # The machine's drivers are tried in the interpreter too, and are not the wheels' doing.
                continue
            is_extra = finding.target == self._label and own <= self._extras and self._is_outside(finding)
            yield replace(finding, severity="info") if own and is_extra else finding

    def _is_outside(self, finding: Finding) -> bool:
        """Whether the files lack only what they leave to the machine, as a plugin for a network card does."""
        edges, added = [edge for edge in finding.evidence if edge.bad], self._stage.transaction.added
        return finding.id.startswith("linkage.missing-") and not any(
            edge.source not in added or edge.target in added or is_bundled(edge.name or "") for edge in edges
        )

    def _python_target(self, env: Environment) -> Target | None:
        side, before = self._stage.after, self._stage.python
        # The wheels may be the first in their folder, which is then new among the sites.
        environment = before and python.of_interpreter(side.root, before.interpreter, {})
        if environment is None:
            return None
        whole = python_target(
            side.linker, f"modules of {self._label}", environment, Scenario(side.root, env=env)
        )
        files, by_hand = (tuple(filter(self._is_own, paths)) for paths in (whole.files, whole.by_hand))
        return replace(whole, files=files, by_hand=by_hand) if files or by_hand else None

    def _is_own(self, path: str) -> bool:
        package = self._stage.binaries.get(self._stage.after.root.realpath(path))
        return package is not None and package.manager == "pip"

    def _imported(self) -> set[str]:
        if self.target is None:
            return set()
        side, found = self._stage.after, set[str]()
        loading = Loading(side.linker, self.target)
        for path in (*self.target.files, *self.target.by_hand):
            found.add(side.root.realpath(path))
            opened = side.linker.load(loading.scenario(path)).opened
            found.update(obj.path for each in opened for obj in each.group)
        return set(filter(self._is_own, found))

    def _is_entry(self, path: str) -> bool:
        """Whether it is a command or, where no Python is there to decide, looks like a module."""
        if os.path.basename(os.path.dirname(path)) == "bin" and "-packages/" not in path:
            return True
        if self._stage.python is None and (module := module_name(path)):
            with contextlib.suppress(ElfError):
                return bool(module.tag) or self._stage.after.linker.elf(path).defines(f"PyInit_{module.name}")
        return False
