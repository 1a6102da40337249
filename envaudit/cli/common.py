"""The options that commands share. Ask for a group by its type: `options: ScanOptions, output: Reporting`."""

import functools
import inspect
import signal
import sys
import typing
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from typing import Annotated, Any

import typer

from ..audit.options import DEFAULT_BUDGET, DEFAULT_TIMEOUT, LARGEST_IMAGE, LONG_BUDGET, Options
from ..lazy import dataclass
from ..report.words import printable
from .output import Output


@dataclass(frozen=True, slots=True)
class Bundle:
    """A group of options, which Typer has no notion of.

    In `Annotated[T, Bundle(build)]`, `build` takes the options and gives the value.
    """

    build: Callable[..., Any]


def unbundled(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command, with a signature in which each bundle is replaced by its options."""
    own: list[inspect.Parameter] = []
    bundles: dict[str, tuple[Callable[..., Any], list[inspect.Parameter]]] = {}
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        marks = [mark for mark in typing.get_args(parameter.annotation) if isinstance(mark, Bundle)]
        if marks:
            build = unbundled(marks[0].build)
            bundles[parameter.name] = build, list(inspect.signature(build).parameters.values())
        else:
            own.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> Any:
        for name, (build, options) in bundles.items():
            values[name] = build(**{option.name: values.pop(option.name) for option in options})
        return command(**values)

    flat = own + [option for _, options in bundles.values() for option in options]
    call.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


class Format(str, Enum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"
    JUNIT = "junit"
    SARIF = "sarif"


class FailOn(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    NEVER = "never"


Targets = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TARGET]...",
        help="A program, library, folder, venv, conda prefix or Julia. Without one: this host's compute "
        "stacks and the active environment.",
        show_default=False,
    ),
]
RootOrImage = Annotated[
    str, typer.Option("--root", metavar="DIR|IMAGE", help="Examine another root file system, or an image.")
]
NoGpu = Annotated[bool, typer.Option("--no-gpu", help="Run no canary that could touch a GPU.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="The time limit of one canary.")]
Budget = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        show_default=False,
        help="The time for the whole scan; what does not fit is listed as not checked. The default is "
        f"{DEFAULT_BUDGET:g}, or {LONG_BUDGET:g} for --all, --thorough, check and fix --apply.",
    ),
]
OutputFile = Annotated[
    str | None, typer.Option("--output", "-o", metavar="FILE", help="Write the report to this file.")
]


def probe_names(values: list[str] | None) -> tuple[str, ...]:
    """The names in a repeatable, comma-separated option."""
    return tuple(name.strip().lower() for value in values or () for name in value.split(",") if name.strip())


def exit_on_termination() -> None:
    """Leave by an exception when told to end, so that a cancelled CI job leaves no unpacked gigabytes."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))


def _probe_options(
    only: Annotated[list[str] | None, typer.Option(metavar="P,Q", help="Run only these probes.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="P,Q", help="Leave these probes out.")] = None,
    static: Annotated[bool, typer.Option("--static", help="Only read files; run no canary.")] = False,
    no_gpu: NoGpu = False,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Also try every ordered pair, and the slow jobs.")
    ] = False,
    execute: Annotated[
        bool, typer.Option("--execute", help="Run canaries in another root too, under bubblewrap.")
    ] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    budget: Budget = None,
) -> Options:
    return Options(
        only=probe_names(only),
        skip=probe_names(skip),
        static=static,
        no_gpu=no_gpu,
        thorough=thorough,
        execute=execute,
        timeout=timeout,
        budget=budget,
    )


ProbeOptions = Annotated[Options, Bundle(_probe_options)]
"""How to scan, but not what."""


def _in_root(options: ProbeOptions, root: RootOrImage = "/") -> Options:
    if root != "/":
        exit_on_termination()
    return replace(options, root=root)


RootedOptions = Annotated[Options, Bundle(_in_root)]
"""How to scan, and in which root or image."""


def _scan_options(
    options: RootedOptions,
    everything: Annotated[
        bool, typer.Option("--all", help="Also all installed software, including that in /opt and in homes.")
    ] = False,
    pid: Annotated[int | None, typer.Option(metavar="N", help="Examine a running process.")] = None,
    unit: Annotated[
        str | None, typer.Option(metavar="NAME", help="Examine a systemd service, without starting it.")
    ] = None,
    jupyter: Annotated[
        str | None, typer.Option(metavar="NAME", help="Examine a notebook kernel, without starting it.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="REPORT", help="Judge the image against this scan of a machine.")
    ] = None,
    max_size: Annotated[
        float, typer.Option(metavar="GIB", help="Refuse an image that unpacks to more than this.")
    ] = LARGEST_IMAGE,
) -> Options:
    return replace(options, all=everything, pid=pid, unit=unit, jupyter=jupyter, host=host, max_size=max_size)


def _showing(
    context: typer.Context,
    format_name: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="The report's format.")
    ] = Format.TEXT,
    output: OutputFile = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show every detail.")] = False,
    redact: Annotated[
        bool | None,
        typer.Option(
            "--redact/--no-redact",
            help="Leave out user names, host names, home folders and serials. The default for Markdown.",
            show_default=False,
        ),
    ] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Log each canary and each decision.")] = False,
) -> Output:
    redact = format_name is Format.MARKDOWN if redact is None else redact
    if debug:
        _start_logging(redact)
    shown = Output.of(context, format_name.value, output, verbose)
    only = probe_names(context.params.get("only"))
    return replace(shown, only=only, redact=redact)


Showing = Annotated[Output, Bundle(_showing)]
"""For a report that does not decide the exit status."""


def _output(
    shown: Showing,
    fail_on: Annotated[
        FailOn, typer.Option(case_sensitive=False, help="Exit with 1 for a fault of this severity or worse.")
    ] = FailOn.ERROR,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="P,Q", help="Exit with 2 if these probes left anything unchecked."),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Take waivers from this file instead of ./envaudit.toml."),
    ] = None,
) -> Output:
    from ..audit.waivers import read_waivers

    return replace(shown, fail_on=fail_on.value, required=probe_names(require), waivers=read_waivers(config))


ScanOptions = Annotated[Options, Bundle(_scan_options)]
"""All the options of `scan`. The command adds its targets."""
Reporting = Annotated[Output, Bundle(_output)]


def _start_logging(redact: bool) -> None:
    """For `--debug`: log each canary and each decision on standard error."""
    import logging

    from ..report.credentials import mask
    from ..report.redact import redact_line

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            line = mask(super().format(record))
            return printable(redact_line(line) if redact else line)

    handler = logging.StreamHandler()
    handler.setFormatter(Formatter("%(relativeCreated)6d ms %(module)s: %(message)s"))
    logger = logging.getLogger("envaudit")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
