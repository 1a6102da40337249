"""Generic work on records, driven by their type annotations: to JSON values and back, and rewriting text."""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeVar, cast

T = TypeVar("T")
_Reader = Callable[[Any], Any]
_NAMES = {str: "a string", int: "an integer", float: "a number", bool: "true or false"}
_SCALARS = frozenset({*_NAMES, types.NoneType})


class ShapeError(ValueError):
    """A JSON value does not fit its record. The message starts with the place, such as `findings[2].id`."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.place = ""

    def __str__(self) -> str:
        return f"{self.place.lstrip('.') or 'the top level'} {self.args[0]}"


def encode(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {name: encode(item) for name, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {name: encode(getattr(value, name)) for name in _field_names(value.__class__)}
    return value


@functools.cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def decode(record: type[T], value: Any) -> T:
    """Build a record. Unknown fields are passed over, so that a later release may add some."""
    return cast("T", _reader(cast("Any", record))(value))


def without_none(annotation: Any) -> Any | None:
    """The `X` of `X | None`, or None if the annotation is not of that form."""
    if typing.get_origin(annotation) not in (typing.Union, types.UnionType):
        return None
    (inner,) = (member for member in typing.get_args(annotation) if member is not types.NoneType)
    return inner


def required_fields(record: Any) -> list[str]:
    missing = dataclasses.MISSING
    return [
        f.name for f in dataclasses.fields(record) if f.default is missing and f.default_factory is missing
    ]


@functools.cache
def _reader(annotation: Any) -> _Reader:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return lambda value: value
    if (inner := without_none(annotation)) is not None:
        read = _reader(inner)
        return lambda value: None if value is None else read(value)
    if origin is Literal:
        return functools.partial(_read_choice, arguments)
    if origin is tuple:
        return functools.partial(_read_list, _reader(arguments[0]))
    if origin is Mapping:
        return functools.partial(_read_mapping, _reader(arguments[1]))
    if dataclasses.is_dataclass(annotation):
        readers = {name: _reader(hint) for name, hint in typing.get_type_hints(annotation).items()}
        return functools.partial(_read_record, annotation, readers, required_fields(annotation))
    return functools.partial(_read_scalar, annotation)


def _read_scalar(kind: type, value: Any) -> Any:
    # Python's reader of JSON also takes NaN and Infinity, which no JSON writer may give.
    if kind is float and type(value) is float and not math.isfinite(value):
        raise ShapeError("should be a finite number")
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ShapeError(f"should be {_NAMES[kind]}")


def _read_choice(choices: tuple[str, ...], value: Any) -> Any:
    if value in choices:
        return value
    raise ShapeError(f"should be one of {', '.join(choices)}")


def _read_list(read: _Reader, value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list):
        raise ShapeError("should be a list")
    items = []
    try:
        for item in value:
            items.append(read(item))
    except ShapeError as error:
        error.place = f"[{len(items)}]{error.place}"
        raise
    return tuple(items)


def _read_mapping(read: _Reader, value: Any) -> dict[str, Any]:
    return _read_members(dict.fromkeys(value, read) if isinstance(value, dict) else {}, value)


def _read_record(record: Any, readers: dict[str, _Reader], required: list[str], value: Any) -> Any:
    members = _read_members(readers, value)
    for name in required:
        if name not in members:
            raise ShapeError(f"lacks the field {name}")
    return record(**members)


def _read_members(readers: dict[str, _Reader], value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ShapeError("should be an object")
    members = {}
    for name, item in value.items():
        if read := readers.get(name):
            try:
                members[name] = read(item)
            except ShapeError as error:
                error.place = f".{name}{error.place}"
                raise
    return members


# Reading and rewriting the text in a record, however deep it lies.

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
    if isinstance(value, (tuple, list)):
        return type(value)([_rewritten(item, field, change) for item in value])
    if isinstance(value, Mapping):
        return {change(field, name): _rewritten(item, name, change) for name, item in value.items()}
    changes = {}
    for name in _free_fields(value.__class__):
        item = getattr(value, name)
        if item and (new := _rewritten(item, name, change)) is not item and new != item:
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
    # `get_type_hints` would compile every annotation, in every command that prints a report.
    names = vars(sys.modules[kind.__module__])
    hints = {field.name: names.get(str(field.type), field.type) for field in dataclasses.fields(kind)}
    return [name for name, hint in hints.items() if name not in _OWN_WORDS and not _is_literal(hint)]


def _is_literal(hint: object) -> bool:
    """Whether a type, or the text of an annotation, allows only fixed words."""
    if isinstance(hint, str):
        return hint.startswith("Literal[") and hint.endswith("]")
    return typing.get_origin(hint) is Literal
