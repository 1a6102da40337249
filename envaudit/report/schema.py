"""The JSON Schema of a report, from the records and their docstrings. `report.schema.json` is its output."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import itertools
import json
import typing
from collections.abc import Mapping
from typing import Any, Literal

from .codec import required_fields, without_none
from .records import SCHEMA_VERSION, Finding, Remedy, Report

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
# Scripts may count on these, although the records give them defaults.
_PROMISED: dict[type, list[str]] = {
    Report: ["schema_version", "findings", "not_checked"],
    Finding: ["culprits", "evidence", "experiments", "remedies"],
    Remedy: ["tested", "automatic"],
}


def schema_text() -> str:
    definitions: dict[str, Any] = {}
    report = _record(Report, definitions)
    report["properties"]["schema_version"] = {"const": SCHEMA_VERSION}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "envaudit report"}
    return json.dumps({**head, **report, "$defs": dict(sorted(definitions.items()))}, indent=1) + "\n"


def _record(record: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    hints = typing.get_type_hints(record)
    properties = {name: _describe(hint, definitions) for name, hint in hints.items()}
    schema = {
        "type": "object",
        "required": required_fields(record) + _PROMISED.get(record, []),
        "properties": properties,
    }
    # Python keeps no docstring of a field, so they are read from the source.
    definition = ast.parse(inspect.getsource(record)).body[0]
    assert isinstance(definition, ast.ClassDef)
    for field, following in itertools.pairwise(definition.body):
        match field, following:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                properties[name]["description"] = inspect.cleandoc(text)
    description = ast.get_docstring(definition)
    return {"description": description, **schema} if description else schema


def _describe(annotation: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return {}
    if (inner := without_none(annotation)) is not None:
        return {"anyOf": [_describe(inner, definitions), {"type": "null"}]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return {"type": "array", "items": _describe(arguments[0], definitions)}
    if origin is Mapping:
        return {"type": "object", "additionalProperties": _describe(arguments[1], definitions)}
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        definitions[annotation.__name__] = _record(annotation, definitions)
        return {"$ref": f"#/$defs/{annotation.__name__}"}
    return {"type": _SCALARS[annotation]}


if __name__ == "__main__":
    print(schema_text(), end="")
