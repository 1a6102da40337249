"""The changes that give a consumer a BLAS of its own width."""

from __future__ import annotations

from envaudit import Change, Remedy
from envaudit.toolkit import Linker, advice, preloading, remedy_of, removals

from .facts import MKL_VARIABLE, Capture, Widths, captures_in, is_mkl_dispatcher

_REBUILD = "Use an ILP64 build whose symbols have a suffix (such as dgemm_64_), or one width throughout"


def for_capture(linker: Linker, capture: Capture, widths: Widths) -> list[Remedy]:
    """Untested remedies, after each of which the model finds the consumer loaded and no longer captured."""

    def cures(offer: Remedy) -> bool:
        after = linker.reload(capture.process, capture.process.scenario.changed(offer.changes))
        consumer = after and after.find(capture.consumer.path)
        if not after or not consumer:
            return False
        remaining = captures_in(linker, after, Widths(after.scenario.env, widths.measured))
        return all(each.consumer is not consumer for each in remaining)

    offers = removals(capture.process, capture.wide)
    if is_mkl_dispatcher(capture.wide.elf):
        offers.insert(0, remedy_of(Change("unset-variable", MKL_VARIABLE)))
    if capture.narrow:
        loses = "code that was built for 64-bit integers then gets the 32-bit library"
        offers.append(preloading(linker, capture.narrow, loses=loses))
    return [*filter(cures, offers), advice(_REBUILD)]
