"""The static TLS block: the room that start-up leaves, and what each `dlopen` takes (elf/dl-tls.c)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..elf import Segment
from .binding import look_up, relocation_order, scope_at_load
from .loader import Loader
from .records import Batch, Loaded

_TCB_ALIGNMENT = 64
_OPTIONAL, _NAMESPACES, _PER_NAMESPACE, _SURPLUS = 512, 4, 2 * 144, 1664
# Here the blocks lie below the thread pointer. Elsewhere they follow it.
_DOWNWARD = ("x86_64", "x32", "i386", "s390x")


def first_without_room(
    batches: Sequence[Batch], loader: Loader, tunables: Mapping[str, str]
) -> tuple[Loaded, int] | None:
    """The object of the last batch whose block does not fit, and the bytes that were left for it."""
    surplus, optional = _reserve(loader, tunables)
    late = [obj.elf.tls for batch in batches[1:] for obj in batch.new if obj.elf.tls]
    small = all(block.align <= _TCB_ALIGNMENT for block in late)
    if small and sum(block.memory_size + block.align for block in late) <= surplus:
        return None
    downward = loader.machine in _DOWNWARD
    early = [obj.elf.tls for obj in batches[0].new if obj.elf.tls]
    alignment = max([_TCB_ALIGNMENT, *(block.align for block in early)])
    used = _start_up_size(early, downward)
    size = _round_up(used + surplus, alignment)
    placed = set(batches[0].new)
    for owner, block, required in _requests(batches[1:]):
        if owner in placed:
            continue
        end = _end(used, block, downward)
        if end <= size and block.align <= alignment and (required or end - used <= optional):
            optional -= 0 if required else end - used
            used = end
            placed.add(owner)
        elif required:
            return owner, size - used
    return None


def _reserve(loader: Loader, tunables: Mapping[str, str]) -> tuple[int, int]:
    """The bytes kept for later loads, and how many of them may go to those that could do without."""
    if "tls-tunables" not in loader.features:
        return _SURPLUS, _SURPLUS
    optional = _number(tunables.get("glibc.rtld.optional_static_tls"), _OPTIONAL)
    namespaces = _number(tunables.get("glibc.rtld.nns"), _NAMESPACES)
    extra = (namespaces - _NAMESPACES) * _PER_NAMESPACE if 1 <= namespaces <= 16 else 0
    return _SURPLUS + optional - _OPTIONAL + extra, optional


def _requests(batches: Sequence[Batch]) -> Iterator[tuple[Loaded, Segment, bool]]:
    """The static TLS that a batch asks for, counted for the objects that define the variables."""
    for batch in batches:
        for obj in relocation_order(batch):
            if not obj.elf.tls and "static-tls" not in obj.elf.flags:
                continue
            for symbol, required in obj.elf.static_tls_uses:
                found = look_up(scope_at_load(obj), symbol.name, symbol.version) if symbol else None
                owner = found[0] if found else obj
                if owner.elf.tls:
                    yield owner, owner.elf.tls, required


def _start_up_size(blocks: Sequence[Segment], downward: bool) -> int:
    """`_dl_determine_tlsoffset`, which fills the largest gap that alignment has left."""
    used = gap_start = gap_end = 0
    for block in blocks:
        if (end := _end(gap_start, block, downward)) <= gap_end:
            gap_start = end
            continue
        end = _end(used, block, downward)
        if end - block.memory_size - used > gap_end - gap_start:
            gap_start, gap_end = used, end - block.memory_size
        used = end
    return used


def _end(used: int, block: Segment, downward: bool) -> int:
    align = max(block.align, 1)
    if downward:
        skew = -block.address % align
        return _round_up(used + block.memory_size - skew, align) + skew
    return _round_up(used, align) + block.memory_size


def _round_up(value: int, align: int) -> int:
    return -(-value // align) * align


def _number(text: str | None, default: int) -> int:
    try:
        return int(text or "", 0)
    except ValueError:
        return default
