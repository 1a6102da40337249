"""Gathering the probes' facts in other processes, before the probes ask for them.

Facts travel as pickles. Files, the root and the linker model travel by name, so that what arrives
refers to this process's own, and a file's symbol tables are not copied.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import multiprocessing
import pickle
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from .context import Reader
from .target import Target

Gather = Callable[[Reader, Target], object]

_SHARED = ("root", "linker", "owners")
# Pickling follows a chain of loaded libraries by recursion.
_RECURSION_LIMIT = 10_000
_workers_reader: list[Reader] = []


def prefetch(reader: Reader, gathers: Iterable[Gather], processes: int) -> None:
    """Fill `reader.facts` for each function and target. It forks, so call it before any thread is started."""
    jobs = list(itertools.product(gathers, range(len(reader.targets))))
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(processes, context, _start_worker, (reader,)) as pool:
        futures = [pool.submit(_gather, gather, number) for gather, number in jobs]
    for (gather, number), future in zip(jobs, futures, strict=True):
        # An error is the probe's own, and is raised again when the probe asks for these facts.
        with contextlib.suppress(Exception):
            reader.once((gather, reader.targets[number]), partial(_received, reader, future.result))


def _start_worker(reader: Reader) -> None:
    _workers_reader.append(reader)
    sys.setrecursionlimit(_RECURSION_LIMIT)


def _gather(gather: Gather, number: int) -> bytes:
    reader, buffer = _workers_reader[0], io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> object:
            shared = (("shared", name) for name in _SHARED if value is getattr(reader, name))
            return next(shared, None) or reader.linker.reference(value)

    Pickler(buffer).dump(reader.facts(gather, reader.targets[number]))
    return buffer.getvalue()


def _received(reader: Reader, result: Callable[[], bytes]) -> object:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> object:
            kind, key = reference
            return getattr(reader, key) if kind == "shared" else reader.linker.resolve(kind, key)

    return Unpickler(io.BytesIO(result())).load()
