"""Finding libraries of different CUDA releases in one process, and trying them."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envaudit.audit import standin
from envaudit.audit.probe import Result
from envaudit.canary.spec import Canary
from envaudit.elf import ElfError, ElfFile
from envaudit.linker import Failure, Loaded
from envaudit.report.records import Checked, Finding, Step
from envaudit.report.words import counted
from envaudit.scenario import Open, Scenario

from . import libraries, releases, wheels
from . import mix_rules as rules
from .driver_check import DriverCheck
from .libraries import Family
from .mix_rules import Copy
from .redirect import redirections
from .stack import Stack, Use, objects_of, opened, yields_to_wheel
from .trials import Bench, Trial


class Mixes:
    def __init__(self, bench: Bench, stack: Stack, driver: DriverCheck) -> None:
        self._bench, self._stack, self._driver = bench, stack, driver
        self._linker, self._root = bench.audit.linker, bench.audit.root
        sites = stack.target.site_packages
        self._overwrites = [found for site in sites for found in wheels.overwrites(self._root, site)]

    def results(self) -> Iterator[Result]:
        broken = self._link_failures()
        for provider, (scenario, failures) in broken.items():
            yield self._lacking(provider, scenario, failures)
        blamed = {libraries.family_of(provider.elf.soname) for provider in broken}
        for use in self._stack.uses:
            if use.family not in blamed:
                yield from self._parts(use) or self._shadowing(use)
        if self._stack.uses and not broken:
            summary = (
                f"{counted(len(self._stack.uses), 'CUDA library', 'CUDA libraries')}: no symbol is lacking"
            )
            yield Checked("cuda", summary, self._bench.target.name)
        # Where an overwritten file has broken something, that finding has told of all of them.
        if self._overwrites and not {each.path for each in self._overwrites} & {obj.path for obj in broken}:
            yield wheels.overwritten(self._overwrites, self._required()).finding(self._bench.target)

    def _link_failures(self) -> dict[Loaded, tuple[Scenario, list[Failure]]]:
        """For each library that lacks what is asked of it, the first process in which it does."""
        found: dict[str, tuple[Loaded, Scenario, list[Failure]]] = {}
        for scenario in self._stack.processes:
            process, by_provider = self._linker.load(scenario), defaultdict(list)
            members = [
                obj
                for obj in objects_of(process)
                if libraries.family_of(obj.elf.soname)
                and not yields_to_wheel(self._root, self._stack.target, obj, self._stack.folders)
            ]
            for failure in process.failures:
                if provider := _provider(failure, members):
                    by_provider[provider].append(failure)
            for provider, failures in by_provider.items():
                found.setdefault(provider.path, (provider, scenario, failures))
        return {provider: (scenario, failures) for provider, scenario, failures in found.values()}

    def _lacking(self, provider: Loaded, scenario: Scenario, failures: list[Failure]) -> Finding:
        family, name = _family(provider), provider.elf.soname or provider.name
        suspicion = rules.lacks_symbols(family, self._copy(provider), failures)
        asker = failures[0].requester
        good = [elf.path for elf in self._copies(name, scenario) if _satisfies(elf, failures)]
        remedies = [*redirections(self._linker, scenario, name, None, good), *suspicion.remedies]
        if overwrite := next((each for each in self._overwrites if each.path == provider.path), None):
            suspicion = replace(suspicion, cause=f"{suspicion.cause} {wheels.explanation(overwrite)}")
            remedies[-1] = wheels.reinstall(self._overwrites, self._required())
        suspicion = replace(suspicion, remedies=tuple(remedies), files=(*suspicion.files, *good[:1]))
        if asker is None or asker.role == "program" or failures[0].deferred:
            return suspicion.finding(self._bench.target)

        def canary(changed: Scenario) -> Canary:
            label, now = f"{os.path.basename(asker.path)} with {name}", self._linker.load(changed)
            same = [obj for obj in now.attempted if obj.name == asker.name]
            if not same:
                return self._bench.canary(changed, label, opens=[asker.opened_as])
            return Canary(standin.binding_at_once(standin.holding(self._linker, now, (), same)), label=label)

        alone = self._bench.canary(scenario, f"{name} alone", opens=[provider.opened_as])
        return self._bench.settle(suspicion, Trial(scenario, canary, alone), [provider.path, asker.path])

    def _parts(self, use: Use) -> list[Finding]:
        parts = self._parts_of(use, use.scenario)
        # cuDNN's main library only passes calls on, and takes all its parts from another release alike.
        members = parts if use.family.floor and parts else [use.loaded, *parts]
        anchor = self._copy(members[0]) if len({os.path.dirname(obj.path) for obj in members}) > 1 else None
        if anchor is None or use.family.canary is None:
            return []
        home = os.path.dirname(anchor.loaded.path)
        others = (self._copy(obj) for obj in members if os.path.dirname(obj.path) != home)
        if not (strays := [copy for copy in others if not _same_release(copy.version, anchor.version)]):
            return []
        suspicion = rules.parts_differ(use.family, anchor, strays)
        own = os.path.dirname(use.path)
        foreign = next(obj for obj in members if os.path.dirname(obj.path) != own)
        good = [self._root.realpath(f"{own}/{foreign.name}")]
        remedies = redirections(self._linker, use.scenario, foreign.name, use.name, good)
        suspicion = replace(suspicion, remedies=(*remedies, *suspicion.remedies))
        found = self._bench.settle(suspicion, self._parts_trial(use), [copy.loaded.path for copy in strays])
        return [replace(found, severity="warning") if found.verdict == "suspected" else found]

    def _parts_of(self, use: Use, scenario: Scenario) -> list[Loaded]:
        """Parts are asked for by the whole version first, which only a toolkit's file names have."""
        suffixes = dict.fromkeys((libraries.suffix_of(use.path), libraries.suffix_of(use.name)))
        found = []
        for part in use.family.parts:
            names = [f"{part}.so.{suffix}" for suffix in suffixes]
            linked = [name for name in names if name in use.loaded.elf.needed]
            copies = (opened(self._linker, scenario, name, use.path) for name in linked or names)
            if obj := next(filter(None, copies), None):
                found.append(obj)
        return found

    def _parts_trial(self, use: Use) -> Trial:
        on_gpu = use.family.name == "cublas" and self._driver.outcome.passed

        def canary(scenario: Scenario) -> Canary:
            now = opened(self._linker, scenario, use.name) or use.loaded
            arguments = {"library": now.opened_as} | ({} if on_gpu else {"until": "version"})
            step = Step(use.family.canary or "", arguments)
            return self._bench.with_driver(scenario, f"{use.family.label} with its parts", step, gpu=on_gpu)

        return Trial(use.scenario, canary, self._bench.bare(use.scenario))

    def _shadowing(self, use: Use) -> list[Finding]:
        """An older copy from outside takes the place of the environment's own."""
        working = (
            next(iter(self._parts_of(use, use.scenario)), use.loaded) if use.family.floor else use.loaded
        )
        name = working.elf.soname or working.name
        own = self._own_copies(name)
        if not (own and self._stack.target.kind == "python" and use.chosen) or working.path in own:
            return []
        winner, version = self._copy(working), libraries.version_of(own[0], self._bench.audit.owners)
        if (
            not (winner.version and version)
            or releases.parse(winner.version)[:2] >= releases.parse(version)[:2]
        ):
            return []
        suspicion = rules.older_wins(use.family, winner, own[0], version)
        remedies = redirections(self._linker, use.scenario, name, use.name, own)

        def canary(scenario: Scenario) -> Canary:
            return self._bench.canary(scenario, "", opens=[*scenario.opens, Open(name, by=use.name)])

        trial = Trial(use.scenario, canary, self._bench.bare(use.scenario))
        tested = self._bench.tested(remedies, trial, lambda outcome: working.path not in outcome.mapped)
        return [suspicion.finding(self._bench.target, remedies=tested)]

    def _copy(self, loaded: Loaded) -> Copy:
        return Copy(loaded, libraries.version_of(loaded.path, self._bench.audit.owners))

    def _own_copies(self, name: str) -> list[str]:
        found = (
            self._linker.readable(f"{folder}/{os.path.basename(name)}") for folder in self._stack.folders
        )
        return list(dict.fromkeys(elf.path for elf in found if elf))

    def _copies(self, name: str, scenario: Scenario) -> list[ElfFile]:
        toolkits = libraries.toolkit_folders(self._root, libraries.toolkits(self._root, scenario.env))
        paths = [*self._own_copies(name), *self._linker.copies(name, scenario)]
        found = map(self._linker.readable, (*paths, *(f"{folder}/{name}" for folder in toolkits)))
        return list({elf.path: elf for elf in found if elf}.values())

    def _required(self) -> set[str]:
        sites = self._stack.target.site_packages
        return {name for site in sites for name in wheels.required_wheels(self._root, site)}


def _family(obj: Loaded) -> Family:
    family = libraries.family_of(obj.elf.soname)
    assert family
    return family


def _provider(failure: Failure, members: Sequence[Loaded]) -> Loaded | None:
    """The NVIDIA library that should have had the symbol. NCCL's have no version that would name it."""
    if failure.kind not in ("missing-symbol", "missing-version") or failure.requester is None:
        return None
    if failure.path:
        return next((obj for obj in members if obj.path == failure.path), None)
    needed = {obj.path for obj in failure.requester.needs.values()}
    fitting = (obj for obj in members if obj.path in needed and failure.name.startswith(_family(obj).symbols))
    return next(fitting, None)


def _satisfies(elf: ElfFile, failures: Sequence[Failure]) -> bool:
    with contextlib.suppress(ElfError):
        return all(
            f.version in elf.version_names if f.kind == "missing-version" else elf.defines(f.name, f.version)
            for f in failures
        )
    return False


def _same_release(one: str | None, other: str | None) -> bool:
    return bool(one and other) and releases.parse(one)[:3] == releases.parse(other)[:3]
