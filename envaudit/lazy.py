"""Putting off the work of an import until its result is used. Most commands use little of what they load."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass", "import_on_demand"]

_FROZEN_WITH_SLOTS = {"frozen": True, "slots": True}
_OTHER_OPTIONS = ("eq", "kw_only")
# What `dataclasses` adds to such a class. Most that are used at all need only the first group or two.
_BASIC = ("__init__", "__setattr__", "__delattr__", "__getstate__", "__setstate__", "__dataclass_fields__")
_COMPARING = ("__eq__", "__hash__")
_GENERATED = (
    *_BASIC,
    *_COMPARING,
    *("__repr__", "__match_args__", "__dataclass_params__"),
    *(("__replace__",) if sys.version_info >= (3, 13) else ()),
)
_NO_FIELDS = ("ClassVar", "InitVar", "KW_ONLY")


def import_on_demand(namespace: dict[str, Any]) -> None:
    """Have a module, given by its `globals()`, import each name when it is first asked for.

    The names are those that the module's source imports under `if TYPE_CHECKING`, so they are listed once.
    """
    blocks = ast.parse(Path(namespace["__file__"]).read_bytes()).body
    sources = {
        alias.asname or alias.name: (line.module or "", line.level, alias.name)
        for block in blocks
        if isinstance(block, ast.If) and ast.unparse(block.test) == "TYPE_CHECKING"
        for line in block.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }

    def attribute(name: str) -> object:
        if name not in sources:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module, level, original = sources[name]
        namespace[name] = getattr(__import__(module, namespace, None, [original], level), original)
        return namespace[name]

    namespace.update(__getattr__=attribute, __dir__=lambda: list(sources), __all__=list(sources))


if TYPE_CHECKING:
    from dataclasses import dataclass
else:

    def dataclass(cls=None, /, **options):
        """`dataclasses.dataclass`, but a frozen class with slots gets its methods when one is first used.

        Compiling them takes a millisecond a class, and there are hundreds.
        """
        if cls is None:
            return functools.partial(dataclass, **options)
        main = {name: value for name, value in options.items() if name not in _OTHER_OPTIONS}
        if main == _FROZEN_WITH_SLOTS and _is_plain(cls):
            return _unfinished(cls, options)
        return dataclasses.dataclass(cls, **options)


def _is_plain(cls: type) -> bool:
    """Whether its fields are just its own annotations, and it replaces none of the generated methods."""
    annotations = str(inspect.get_annotations(cls))
    special = any(word in annotations for word in _NO_FIELDS) or any(name in vars(cls) for name in _GENERATED)
    return cls.__bases__ == (object,) and not special


def _unfinished(written: type, options: dict[str, bool]) -> type:
    """The class with its slots, and with a placeholder for all that `dataclasses` generates."""
    body = {name: value for name, value in vars(written).items() if name not in ("__dict__", "__weakref__")}
    body["__qualname__"] = written.__qualname__
    slots = tuple(inspect.get_annotations(written))

    def finish(wanted: str) -> Any:
        # Each call has its own copy for `dataclasses` to change, so threads that meet here need no lock.
        copy = type(written.__name__, (), body | {"__doc__": written.__doc__ or written.__name__})
        names, chosen = _group_of(wanted, options)
        model: type = dataclasses.dataclass(**chosen)(copy)
        for name in names:
            setattr(cls, name, getattr(model, name))
        return getattr(model, wanted)

    kept = {name: value for name, value in body.items() if name not in slots}
    placeholders = {name: _Placeholder(name, finish) for name in _GENERATED}
    cls = type(written.__name__, (), {**kept, **placeholders, "__slots__": slots})
    return cls


def _group_of(name: str, options: dict[str, bool]) -> tuple[tuple[str, ...], dict[str, bool]]:
    """The attributes that are made together with this one, and the options that make little else."""
    if name in _BASIC:
        return _BASIC, options | {"repr": False, "eq": False}
    if name in _COMPARING:
        compares = options.get("eq", True)
        return _COMPARING, {"init": False, "repr": False, "eq": compares, "unsafe_hash": compares}
    return _GENERATED, options


class _Placeholder:
    """An attribute of a class that `finish` replaces with the real one, which it returns."""

    def __init__(self, name: str, finish: Callable[[str], Any]) -> None:
        self._name, self._finish = name, finish

    def __get__(self, instance: object, owner: type) -> Any:
        real = self._finish(self._name)
        return real.__get__(instance, owner) if hasattr(real, "__get__") else real
