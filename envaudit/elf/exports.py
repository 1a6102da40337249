"""The definitions that a lookup can find in one file (elf/dl-lookup.c)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property

from .dynamic import decode_names
from .hashing import hashed
from .source import Reader
from .symbols import Symbol, Table
from .versions import HIDDEN, INDEX, Versions

# Linkers keep chains to a few entries. A file with longer ones is served faster by decoding it.
_LONGEST_CHAIN = 64


class Exports(Mapping[str, tuple[Symbol, ...]]):
    """Each exported name with its definitions, one for each version.

    A name is looked up in the file's hash table, as the loader does it. Only listing them decodes them all.
    """

    def __init__(self, reader: Reader, table: Table, versions: Versions) -> None:
        self._path, self._table, self._version_names = reader.path, table, versions.names
        self._strings = table.read_strings(reader)
        self._hash = table.gnu_hash if table.gnu_hash and table.gnu_hash.count else None
        self._chain = table.read_chain(reader)
        self._supplied: dict[str | None, set[str]] = {}

    def __getitem__(self, name: str) -> tuple[Symbol, ...]:
        if not (indices := self._indices(name)):
            raise KeyError(name)
        return tuple([self._table.symbol(index, name) for index in indices])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._indices(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded)

    def __len__(self) -> int:
        return len(self._decoded)

    def find(self, name: str, version: str | None = None, *, newest: bool = False) -> Symbol | None:
        """The definition that a reference would take from this file. `newest` asks as `dlsym` does."""
        indices = self._indices(name)
        index = self._match(indices, version, 2 if newest else 3) if indices else None
        return None if index is None else self._table.symbol(index, name)

    def known(self, version: str | None) -> Set[str]:
        """The names that `lacking` has found here so far."""
        return self._supplied.get(version, frozenset())

    def lacking(self, names: Iterable[str], version: str | None) -> set[str]:
        """Those of the names that this file does not define. Answers are cached."""
        supplied = self._supplied.setdefault(version, set())
        if left := set(names) - supplied:
            table = self._hash
            for name in table.sift(left) if table else list(left):
                if (indices := self._indices(name)) and self._match(indices, version, 3) is not None:
                    supplied.add(name)
                    left.remove(name)
        return left

    def _indices(self, name: str) -> Sequence[int]:
        if (table := self._hash) is None:
            return self._decoded.get(name, ())
        value, encoded = hashed(name)
        index = table.buckets[value % len(table.buckets)]
        if not index or index < table.first:
            return ()
        found, value, at = [], value | 1, index - table.first
        for word in self._chain[at : at + _LONGEST_CHAIN]:
            if word | 1 == value and self._table.defines(index, self._strings, encoded):
                found.append(index)
            if word & 1:
                return found
            index += 1
        return self._decoded.get(name, ())

    @cached_property
    def _decoded(self) -> dict[str, tuple[int, ...]]:
        indices = self._table.exported()
        names = decode_names(self._path, self._strings, self._table.name_offsets(indices))
        found: dict[str, tuple[int, ...]] = dict(zip(names, zip(indices), strict=True))
        if len(found) < len(names):
            versions: dict[str, list[int]] = {}
            for name, index in zip(names, indices, strict=True):
                if found[name][0] != index:
                    versions.setdefault(name, []).append(index)
            found.update({name: (*earlier, *found[name]) for name, earlier in versions.items()})
        self._hash = None
        return found

    def _match(self, indices: Sequence[int], version: str | None, first_versioned: int) -> int | None:
        """The definition that suits the reference, by the rules of glibc's `check_match`."""
        defaults = []
        for index in indices:
            mark = self._table.marks[index]
            if version is not None:
                own = self._version_names.get(mark & INDEX)
                if own == version or (own is None and not mark & HIDDEN):
                    return index
            elif mark & INDEX < first_versioned:
                return index
            elif not mark & HIDDEN:
                defaults.append(index)
        return defaults[0] if len(defaults) == 1 else None
