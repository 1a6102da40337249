"""A predicted process, and the questions that it can answer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..elf import Reference, Symbol
from ..scenario import Scenario
from .binding import GapFinder, look_up, ordered_scope, relocation_order, scope_at_load
from .loader import Loader
from .records import Attempt, Batch, Binding, Failure, Loaded, Opened
from .search import Searcher


@dataclass(eq=False, slots=True, repr=False)
class Process:
    """What the loader would make of a scenario. `Linker.load` builds it, and it never changes afterwards.

    A start-up failure does not end the prediction: as in the loader's trace mode, the rest is still loaded.
    Questions about symbols raise `ElfError` if they meet a damaged symbol table.
    """

    scenario: Scenario
    gap_finder: GapFinder
    searcher: Searcher | None = None
    unmodelled: str = ""
    """Why nothing can be predicted, as for musl. There are then no failures, which is no pass."""
    program: Loaded | None = None
    objects: tuple[Loaded, ...] = ()
    """In load order, without those of failed opens."""
    start_failures: tuple[Failure, ...] = ()
    ignored: tuple[Failure, ...] = ()
    """Preloads that cannot be loaded. The loader prints an error and goes on."""
    opened: tuple[Opened, ...] = ()
    """One for each of the scenario's opens."""
    global_scope: tuple[Loaded, ...] = ()
    batches: tuple[Batch, ...] = ()
    tunables: Mapping[str, str] = field(default_factory=dict)
    names: dict[str, Loaded] = field(default_factory=dict)
    """Every name that an object answers to without a search."""
    identities: dict[tuple[int, int], Loaded] = field(default_factory=dict)

    def fork(self, scenario: Scenario) -> Process:
        return replace(self, scenario=scenario, names=self.names.copy(), identities=self.identities.copy())

    @property
    def loader(self) -> Loader | None:
        return self.searcher.loader if self.searcher else None

    @property
    def failures(self) -> tuple[Failure, ...]:
        """Those of start-up, then those of each open."""
        return self.start_failures + tuple(failure for opened in self.opened for failure in opened.failures)

    @property
    def attempted(self) -> tuple[Loaded, ...]:
        """Its objects, then those that were found for opens that failed."""
        groups = (obj for opened in self.opened for obj in opened.group)
        return tuple(dict.fromkeys((*self.objects, *groups)))

    def follows_from_another(self, failure: Failure) -> bool:
        """Whether a library is only missing because the open that would have brought it has failed."""
        refused = (obj for each in self.opened[:-1] if not each.object for obj in each.group)
        return failure.kind == "missing-library" and any(obj.elf.soname == failure.name for obj in refused)

    def find(self, name_or_path: str) -> Loaded | None:
        """The object that is loaded under this name or SONAME, or from this file."""
        if (found := self.names.get(name_or_path)) or "/" not in name_or_path:
            return found
        real = self.scenario.root.realpath(name_or_path)
        return next((obj for obj in self.objects if obj.path == real), None)

    def candidates(self, name: str, requester: Loaded | None = None) -> tuple[Attempt, ...]:
        """Every place that `requester` (or the program) would search, even those after the winner."""
        return self.searcher.candidates(name, requester or self.program) if self.searcher else ()

    def scope(self, obj: Loaded, *, late: bool = False) -> tuple[Loaded, ...]:
        """Where its references are looked up, in order: when it is loaded, or `late`, after all opens."""
        if not late or obj.batch not in self.batches:
            return tuple(dict.fromkeys(scope_at_load(obj)))
        scope = ordered_scope(obj, self.global_scope)
        if obj.batch.open:
            # Each later dlopen that depends on it lends it that whole group (`update_scopes`).
            scope += tuple(other for batch in self.batches[1:] if obj in batch.group for other in batch.group)
        return tuple(dict.fromkeys(scope))

    def provider(self, obj: Loaded, symbol: str) -> Loaded | None:
        """Who supplies this symbol to the object. For one that it never names, what `dlsym` would find."""
        return self.binding(obj, symbol).provider

    def binding(self, obj: Loaded, symbol: str) -> Binding:
        if reference := obj.elf.referenced.get(symbol):
            return self._bind(obj, reference, self.scope(obj, late=self._bound_late(obj, reference)))
        found = look_up(self.scope(obj, late=True), symbol, None, newest=True) or (None, None)
        return Binding(obj, Symbol(symbol, defined=False), *found)

    def bindings(self, obj: Loaded) -> Iterator[Binding]:
        """One for each symbol that the object's relocations name, its own included.

        A lazily bound function is taken to be first called after the scenario's last open.
        """
        scopes = self.scope(obj), self.scope(obj, late=True)
        for reference in obj.elf.references:
            yield self._bind(obj, reference, scopes[self._bound_late(obj, reference)])

    def unresolved(self, obj: Loaded) -> tuple[Reference, ...]:
        """The references, weak ones aside, that nothing supplies when the object is loaded."""
        return self.gap_finder.unresolved(obj)

    def _bound_late(self, obj: Loaded, reference: Reference) -> bool:
        return reference.call and obj.batch.lazy and "now" not in obj.elf.flags

    def _bind(self, obj: Loaded, reference: Reference, scope: tuple[Loaded, ...]) -> Binding:
        symbol = reference.symbol
        if symbol.defined and symbol.visibility != "default":
            return Binding(obj, symbol, obj, symbol)
        if reference.copy:
            scope = tuple(other for other in scope if other is not obj)
        found = look_up(
            scope, symbol.name, symbol.version, weak_yields="LD_DYNAMIC_WEAK" in self.scenario.env
        )
        if found and found[1].binding == "unique" and not reference.copy:
            found = self._first_unique(obj, symbol.name) or found
        return Binding(obj, symbol, *(found or (None, None)))

    def _first_unique(self, asker: Loaded, name: str) -> tuple[Loaded, Symbol] | None:
        """One table holds unique symbols by bare name, and keeps what the first lookup found."""
        for batch in (*self.batches, asker.batch):
            for obj in relocation_order(batch):
                reference = obj.elf.referenced.get(name)
                if reference and not self._bound_late(obj, reference):
                    found = look_up(scope_at_load(obj), name, reference.symbol.version)
                    if found and found[1].binding == "unique":
                        return found
        return None
