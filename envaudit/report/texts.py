"""Reading and rewriting the text in a record, however deep it lies."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

T = TypeVar("T")
# Fields with envaudit's own vocabulary, which must survive a user named "cuda" or a host named "fedora".
_OWN_WORDS = frozenset({"id", "probe", "probes", "manager", "distribution", "architecture", "created"})


def parts(value: Any, field: str = "") -> Iterator[tuple[str, object]]:
    """The value and everything in it, each with the name of the field or mapping key that holds it."""
    yield field, value
    for name, item in _members(value, field):
        yield from parts(item, name)


def rewritten(record: T, change: Callable[[str, str], str]) -> T:
    """A copy in which each text is `change(field, text)`, with the fields as `parts` gives them."""
    return cast("T", _rewritten(record, "", change))


def _rewritten(value: Any, field: str, change: Callable[[str, str], str]) -> Any:
    if isinstance(value, str):
        return change(field, value)
    if isinstance(value, Mapping):
        return {change(field, name): _rewritten(item, name, change) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(_rewritten(item, field, change) for item in value)
    changes = {}
    for name, item in _members(value, field):
        if item and (new := _rewritten(item, name, change)) != item:
            changes[name] = new
    return dataclasses.replace(value, **changes) if changes else value


def _members(value: Any, field: str) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [*((field, name) for name in value), *value.items()]
    if isinstance(value, tuple | list):
        return [(field, item) for item in value]
    return [(name, getattr(value, name)) for name in _free_fields(value.__class__)]


@functools.cache
def _free_fields(kind: Any) -> list[str]:
    """The fields of a kind of record that may hold text from the machine. Other types have none."""
    if not dataclasses.is_dataclass(kind):
        return []
    hints = typing.get_type_hints(kind)
    names = (field.name for field in dataclasses.fields(kind) if field.name not in _OWN_WORDS)
    return [name for name in names if typing.get_origin(hints[name]) is not typing.Literal]
