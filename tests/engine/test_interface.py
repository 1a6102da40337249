"""What has been released stays. interface.txt lists it; lines are added there, and never taken out."""

import dataclasses
import inspect
import json
from pathlib import Path

import typer.main

import envaudit
from envaudit import api, toolkit
from envaudit.audit import registry
from envaudit.audit.pages import all_pages
from envaudit.cli.app import build_app
from envaudit.report import why
from envaudit.report.schema import schema_text

RELEASED = set(Path(__file__).with_name("interface.txt").read_text().splitlines())


def command_line():
    for name, command in typer.main.get_command(build_app()).commands.items():
        yield f"envaudit {name}"
        for option in (p for p in command.params if p.param_type_name == "option"):
            yield from (f"envaudit {name} {flag}" for flag in (*option.opts, *option.secondary_opts))
            yield from (f"choice {option.opts[0]} {word}" for word in getattr(option.type, "choices", ()))
    yield from (f"probe {probe.name}" for probe in registry.working())
    yield from (f"rule {rule}" for rule in all_pages())


def python_names():
    yield from (f"python toolkit.{name}" for name in toolkit.__all__ if hasattr(toolkit, name))
    for name in api.__all__:
        yield f"python {name}"
        value = getattr(envaudit, name)
        if inspect.isfunction(value) or (dataclasses.is_dataclass(value) and name != "Audit"):
            yield from (f"python {name}({word})" for word in inspect.signature(value).parameters)


def json_fields():
    schema = json.loads(schema_text())
    for name, record in {"Report": schema, **schema["$defs"]}.items():
        for field, shape in record["properties"].items():
            yield f"json {name}.{field}"
            yield from (f"json {name}.{field} {word}" for word in shape.get("enum", ()))
    for name, record in vars(why).items():
        if dataclasses.is_dataclass(record) and record.__module__ == why.__name__:
            yield from (f"json why {name}.{field.name}" for field in dataclasses.fields(record))


def present():
    return {*command_line(), *python_names(), *json_fields()}


def test_nothing_released_is_gone():
    assert sorted(RELEASED - present()) == []


def test_all_that_is_offered_is_listed():
    assert sorted(present() - RELEASED) == []
