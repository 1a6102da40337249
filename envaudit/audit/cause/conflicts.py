"""Why components fail together, where the evidence shows it, and the remedies for any such conflict.

Copies meet and symbols cross in healthy processes too, so neither counts unless the failure points to it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product, takewhile
from typing import Any, Generic, Protocol, TypeVar

from ...canary.demangle import demangle, without_parameters
from ...canary.lab import side_by_side
from ...canary.spec import LOST_DEVICE, Canary, Outcome, SeenBinding, telling_frame
from ...canary.survey import Conflict, Survey
from ...elf import ElfError, ElfFile
from ...host import kfd
from ...lazy import dataclass
from ...report.records import Change, Evidence, Remedy
from ...report.words import counted, listed
from ..context import Audit
from ..findings import remedy
from .copies import preloading

NOT_ESTABLISHED = "cause not established"
_OPTION_TWICE = re.compile(r"Option '([^'\n]+)' (?:registered more than once|already exists)")
_UNDEFINED = re.compile(r"undefined symbol: ([^\s,]+)")
_EXAMPLES = 3
# What radeonsi prints when the kernel refuses its first mapping.
_MESA_REFUSED = "radeonsi: can't create gfx_cs"
_VERBS = {
    "signal": ("crash", "crashes"),
    "timeout": ("hang", "hangs"),
    "exit": ("exit", "ends the program"),
    "wrong-value": ("give wrong values", "gives wrong values"),
}


class Member(Hashable, Protocol):
    """A vendor or a component."""

    @property
    def name(self) -> str: ...

    @property
    def label(self) -> str: ...

    @property
    def files(self) -> tuple[str, ...]: ...


M = TypeVar("M", bound=Member)


@dataclass(frozen=True)
class ConflictCase(Generic[M]):
    """A conflict, with the survey that found it."""

    audit: Audit
    survey: Survey[M]
    conflict: Conflict[M]
    always_together: bool = True
    """Every process gets all the survey's members, so a remedy has to work with all of them."""

    @property
    def members(self) -> tuple[M, ...]:
        return self.conflict.members

    @property
    def canary(self) -> Canary:
        return self.survey.canary(self.members)

    @property
    def outcome(self) -> Outcome:
        return self.conflict.proof.outcome or self.audit.lab.run(self.canary)

    @property
    def may_run_again(self) -> bool:
        """Not after a hang on a GPU."""
        return self.conflict.reverse is not None

    @property
    def fails_both_ways(self) -> bool:
        return self.conflict.reverse is not None and self.conflict.reverse.failed

    @property
    def in_given_order(self) -> bool:
        """Whether the members fail in the order in which the survey got them."""
        return list(self.members) == sorted(self.members, key=self.survey.working.index)

    @property
    def subject(self) -> str:
        return "+".join(sorted(member.name for member in self.members))

    def with_the_rest(self, kept: Iterable[M], dropped: M | None = None) -> list[Canary]:
        """`kept` among all the others that have no conflict of their own, in each order that failed."""
        others = [member for member in self.survey.working if self.always_together and member is not dropped]
        group: Sequence[M] = self.survey.peaceful(kept, others, apart_from=self.conflict)
        orders = [group, group[::-1]] if self.in_given_order else [group[::-1], group]
        return [self.survey.canary(order) for order in orders[: 1 + self.fails_both_ways]]

    def tried(self, remedy: Remedy, canaries: Sequence[Canary]) -> Remedy | None:
        """The remedy marked as tested, or None if any of the canaries still fails with it."""
        results = []
        for canary in canaries:
            if (result := self.audit.lab.try_remedy(remedy, canary)) is None:
                return None
            results.append(result)
        return min(results, key=lambda result: result.tested)


@dataclass(frozen=True, slots=True)
class Explanation:
    text: str = NOT_ESTABLISHED
    evidence: tuple[Evidence, ...] = ()
    files: tuple[str, ...] = ()
    cure: Remedy | None = None
    """The tested remedy that is part of the proof."""

    @property
    def established(self) -> bool:
        return bool(self.evidence or self.files)


def explain_conflict(case: ConflictCase[Any]) -> Explanation:
    """Why the members fail together. It is not `established` where the evidence shows no cause."""
    try:
        causes = (_option_twice, _gpu_addresses, _captured_soname, _crossed_bindings)
        return next(filter(None, (cause(case) for cause in causes)), Explanation())
    except ElfError:
        return Explanation()


def _option_twice(case: ConflictCase[Any]) -> Explanation | None:
    outcome = case.outcome
    if not (match := _OPTION_TWICE.search(outcome.output)):
        return None
    option, mapped = match[1], _libraries(case, outcome.mapped)
    registries = [elf for elf in mapped if (elf.soname or "").startswith("libLLVM")]
    users = [elf for elf in mapped if any(name.startswith("libLLVM") for name in elf.needed)]
    frames = {frame.library for frame in outcome.crash.frames} if outcome.crash else set()
    # A name as short as "h" is in every file, so only the stack can say who registered it.
    owners = [e.path for e in users if e.path in frames or (len(option) > 8 and e.contains(option.encode()))]
    registry = next((elf.path for elf in registries if elf.path in frames), None)
    where = f"one {os.path.basename(registry)}" if registry else "one LLVM"
    who = f" It comes from {listed(map(os.path.basename, owners))}." if owners else ""
    edges = [
        Evidence("load", f"{owner} registers its options in {registry}", owner, registry, bad=True)
        for owner in owners
        if registry
    ]
    return Explanation(
        f"The LLVM option '{option}' is registered twice in {where}, and LLVM then aborts.{who}",
        (Evidence("log", match[0], name=option), *edges),
        (*owners, *filter(None, [registry])),
    )


def _gpu_addresses(case: ConflictCase[Any]) -> Explanation | None:
    """The cause of github.com/ROCm/clr/issues/155, as `opencl.known-conflict` sets it out."""

    def loaded(member: Member, name: str) -> str | None:
        paths = case.survey.alone[member].mapped
        return next((path for path in paths if os.path.basename(path).startswith(name)), None)

    outcome, users = case.outcome, [member for member in case.members if loaded(member, "libdrm_amdgpu")]
    runtimes = {member: path for member in users if (path := loaded(member, "libhsa-runtime64"))}
    others = [member for member in users if member not in runtimes]
    old = [
        node.gfx for node in kfd.nodes(case.audit.root) if node.gfx and re.fullmatch("gfx[78]..", node.gfx)
    ]
    if not (old and runtimes and others):
        return None
    member, runtime = next(iter(runtimes.items()))
    frames = {frame.library for frame in outcome.crash.frames} if outcome.crash else set()
    if runtime not in frames and _MESA_REFUSED not in outcome.output:
        return None
    return Explanation(
        f"{others[0].label} and {member.label} share one GPU address space through libdrm_amdgpu. On a "
        f"{old[0]} both allocate from its lowest addresses, each unaware of the other, and the kernel "
        'refuses the second. If so, dmesg has a line "amdgpu: bo ... va ... conflict with ...".',
        (Evidence("note", "the cause is inferred from the GPU and from where it fails; dmesg was not read"),),
        (runtime,),
    )


def _captured_soname(case: ConflictCase[Any]) -> Explanation | None:
    outcome = case.outcome
    captures = sorted(_captures(case), key=lambda capture: not _two_builds(case, capture[1], capture[3]))

    def is_evident(own: ElfFile, other: ElfFile) -> bool:
        return _points_to(outcome, own, other) or bool(_two_builds(case, own, other))

    if not case.canary.gpu:
        # Most captures are harmless, so nearly every trial is needed. The lab keeps the results.
        unexplained = takewhile(lambda capture: not is_evident(capture[1], capture[3]), captures)
        side_by_side(lambda capture: _preload(case, capture[1]), unexplained)
    for victim, own, bringer, other in captures:
        cure = _preload(case, own)
        if cure or is_evident(own, other):
            soname = own.soname or ""
            alone = _libraries(case, case.survey.alone[victim].mapped)
            edges = [
                Evidence("load", f"{elf.path} gets {other.path}", elf.path, other.path, soname, bad=True)
                for elf in alone
                if soname in elf.needed
            ]
            return Explanation(
                f"A process holds one library of each SONAME. {bringer.label} loads its {soname} first, so "
                f"{victim.label} gets {other.path} in place of {own.path}.{_two_builds(case, own, other)}",
                tuple(edges),
                (other.path, own.path),
                cure,
            )
    return None


def _captures(case: ConflictCase[Any]) -> Iterator[tuple[Any, ElfFile, Any, ElfFile]]:
    """A member with a library that it loads alone, and the member whose copy took that one's place."""
    together = case.outcome.mapped
    alone = {member: case.survey.alone[member].mapped for member in case.members}
    for victim, files in alone.items():
        displaced = {elf.soname: elf for elf in _libraries(case, files - together) if elf.soname}
        for bringer, others in alone.items():
            for other in _libraries(case, (others & together) - files):
                own = displaced.get(other.soname or "")
                if own and (own.build_id is None or own.build_id != other.build_id):
                    yield victim, own, bringer, other


def _preload(case: ConflictCase[Any], own: ElfFile) -> Remedy | None:
    if not case.may_run_again:
        return None
    preload = preloading(case.audit.linker, own.path)
    untested = replace(preload, summary=f"{preload.summary}, which keeps them all")
    cure = case.tried(untested, case.with_the_rest(case.members))
    return cure if cure and cure.tested else None


def _points_to(outcome: Outcome, own: ElfFile, other: ElfFile) -> bool:
    """Whether the failure shows that `other` is no substitute for `own`."""
    said = f"{outcome.detail}\n{outcome.output}"
    frame = telling_frame(outcome.crash) if outcome.crash else None
    lacking = [name for name in _UNDEFINED.findall(said) if own.defines(name) and not other.defines(name)]
    refused = any(version in said for version in set(own.versions_defined) - set(other.versions_defined))
    # With symbol versions, the loader would have refused a copy that is not compatible.
    misbehaved = outcome.kind == "wrong-value" and not own.versions_defined
    return bool(lacking or refused or misbehaved or (frame and frame.library == other.path))


def _two_builds(case: ConflictCase[Any], own: ElfFile, other: ElfFile) -> str:
    """A sentence on it, if the copies rest on two builds of one library and the failure lies in either.

    Builds that go by different SONAMEs are known by the symbol version that both define.
    """
    outcome = case.outcome
    frames = outcome.crash.frames if outcome.crash else outcome.hung_in
    loaded = {elf.soname: elf for elf in _libraries(case, outcome.mapped)}
    mine = [loaded[name] for name in own.needed if name in loaded and name not in other.needed]
    theirs = [loaded[name] for name in other.needed if name in loaded and name not in own.needed]
    for one, another in product(mine, theirs):
        alike = set(one.versions_defined) & set(another.versions_defined)
        if alike and any(frame.library in (one.path, another.path) for frame in frames):
            return f" That copy uses {another.path}, so objects pass between it and {one.path}."
    return ""


def _crossed_bindings(case: ConflictCase[Any]) -> Explanation | None:
    if not case.may_run_again:
        return None
    watched = case.audit.lab.run(replace(case.canary, watch_bindings=True))
    if not watched.fails_like(case.outcome):
        return None
    frames = [frame.library for frame in watched.crash.frames if not frame.guess] if watched.crash else []
    crossings = {
        pair: crossing
        for pair, crossing in _crossings(case, watched).items()
        if (pair[0] in frames and pair[1] in frames)
        or (crossing.strong and (not frames or pair[0] in frames or pair[1] in frames))
    }
    if not crossings:
        return None
    (consumer, provider), crossing = max(
        crossings.items(), key=lambda item: (item[0][1] in frames, item[0][0] in frames, len(item[1].symbols))
    )
    names = [without_parameters(name) for name in demangle(crossing.symbols[-_EXAMPLES:])]
    user, supplier = os.path.basename(consumer), os.path.basename(provider)
    return Explanation(
        f"{crossing.victim} gets {counted(len(crossing.symbols), 'symbol')} from {supplier}, which "
        f"{crossing.bringer} brings, and not from the library that it was built for.",
        (
            *_load_edges(case, crossing, consumer, provider),
            *(
                Evidence(
                    "binding", f"{user} takes {name} from {supplier}", consumer, provider, name, bad=True
                )
                for name in dict.fromkeys(names)
            ),
        ),
        (consumer, provider),
    )


@dataclass(slots=True)
class _Crossing:
    victim: str
    bringer: str
    symbols: list[str]
    strong: bool = False
    """Some of them are no inline functions, which every C++ library has its own equal copies of."""


def _crossings(case: ConflictCase[Any], watched: Outcome) -> dict[tuple[str, str], _Crossing]:
    """The bindings from one member's files to a file that only another member loads."""
    alone = {member.label: case.survey.alone[member].mapped for member in case.members}
    found: dict[tuple[str, str], _Crossing] = {}
    for seen in watched.bindings:
        users = [label for label, files in alone.items() if seen.consumer in files]
        bringers = [label for label, files in alone.items() if seen.provider in files]
        if users and bringers and not set(users) & set(bringers) and not _by_soname(case, seen):
            crossing = found.setdefault((seen.consumer, seen.provider), _Crossing(users[0], bringers[0], []))
            crossing.symbols.append(seen.symbol)
            definition = case.audit.linker.elf(seen.provider).exports.get(seen.symbol, ())
            crossing.strong |= any(symbol.binding != "weak" for symbol in definition)
    return found


def _load_edges(
    case: ConflictCase[Any], crossing: _Crossing, consumer: str, provider: str
) -> Iterator[Evidence]:
    """What the two sides load, so that the graph shows where the calls should have gone."""
    by_label = {member.label: member for member in case.members}
    own = _libraries(case, case.survey.alone[by_label[crossing.victim]].mapped - {consumer})
    meant = [elf.path for elf in own if elf.defines(crossing.symbols[-1])]
    bringer = [case.audit.root.realpath(path) for path in by_label[crossing.bringer].files[:1]]
    for source, target in (
        *((consumer, path) for path in meant[:1]),
        *((path, provider) for path in bringer),
    ):
        if source != target:
            text = f"{os.path.basename(source)} loads {os.path.basename(target)}"
            yield Evidence("load", text, source, target, os.path.basename(target))


def _by_soname(case: ConflictCase[Any], seen: SeenBinding) -> bool:
    """The consumer asked for a library of that name, so this is a matter of copies, not of symbols."""
    linker = case.audit.linker
    return linker.elf(seen.provider).soname in linker.elf(seen.consumer).needed


def _libraries(case: ConflictCase[Any], paths: frozenset[str]) -> list[ElfFile]:
    return list(filter(None, map(case.audit.linker.readable, sorted(paths))))


def keeping_all(case: ConflictCase[M], explanation: Explanation, programs: str) -> Iterator[Remedy | None]:
    """The tested remedies that give up no member. `programs` says in a few words which ones need them."""
    yield explanation.cure
    if case.may_run_again and not case.canary.scenario.env.get("LD_BIND_NOW"):
        bind_now = remedy(
            f"Set LD_BIND_NOW=1 for {programs} (keeps them all)", Change("set-variable", "LD_BIND_NOW", "1")
        )
        yield case.tried(bind_now, case.with_the_rest(case.members))


def leaving_one_out(case: ConflictCase[M], without: Callable[[M], Remedy]) -> list[Remedy | None]:
    """For each member, the remedy `without` it, tested with all the others. The smallest loss is first."""
    alone = case.survey.alone

    def leave_out(member: M) -> Remedy | None:
        rest = [other for other in case.members if other is not member]
        others = case.survey.working
        other_gpus = not case.always_together or any(
            alone[each].gpus for each in others if each is not member
        )
        untested = replace(
            without(member),
            loses=_loss(member.label, alone[member]) if case.always_together else member.label,
            hides_gpu=bool(alone[member].gpus) and not other_gpus,
        )
        return case.tried(untested, case.with_the_rest(rest, dropped=member))

    def loss(member: M) -> tuple[int, int, int]:
        # Between equals, the later one goes: it is the one that failed.
        return len(alone[member].gpus), len(alone[member].devices), -case.members.index(member)

    return side_by_side(leave_out, sorted(case.members, key=loss))


def _loss(label: str, alone: Outcome) -> str:
    if alone.failed:
        return f"{label}, which fails by itself too"
    if alone.gpus:
        return listed(alone.gpus)
    return (
        f"{label} and its {counted(len(alone.devices), 'CPU device')}"
        if alone.devices
        else f"{label}, which has no device"
    )


def failure_verb(outcome: Outcome, *, plural: bool) -> str:
    """How a title says what went wrong, such as "crash" or "crashes"."""
    if outcome.stage == LOST_DEVICE:
        return "lose a device" if plural else "loses a device"
    for_several, for_one = _VERBS.get(outcome.kind, ("fail", "fails"))
    return for_several if plural else for_one
