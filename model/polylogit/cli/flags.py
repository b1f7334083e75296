"""Flags that several commands share, and flags that are derived from a record of options."""

import functools
import inspect
import signal
import sys
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

import typer

from polylogit.data.declared_options import DeclaredOption, Help, declared_options
from polylogit.data.file_options import FileOptions
from polylogit.errors import Option, PolylogitError, quoted
from polylogit.training.train_options import TrainOptions

Command: TypeAlias = Callable[..., None]

_TRAIN_OPTIONS = declared_options(TrainOptions)
_FILE_OPTIONS = declared_options(FileOptions)


def option(panel: str, metavar: str, text: str, *names: str) -> Any:
    """Describe a flag. `panel` is its heading in `--help`, and `names` override the parameter's name."""
    return typer.Option(
        *names, help=text, metavar=metavar or " ", rich_help_panel=panel or None, show_default=False
    )


def same_as_train(name: str, *names: str) -> Any:
    """Describe a flag as `train` describes its option of this name."""
    return _described(_TRAIN_OPTIONS[name].help, "", *names)


def _described(help: Help, panel: str, *names: str) -> Any:
    text = help.text
    if help.repeatable:
        text += " Repeatable."
    return option(panel, help.metavar, text, *names)


ModelPath = Annotated[
    str, typer.Argument(metavar="MODEL", help="The model's .onnx file.", show_default=False)
]
Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...",
        help="Files, folders, globs or URLs that have the same columns. - is standard input.",
        show_default=False,
    ),
]
Json = Annotated[bool, option("", "", "Print the result as JSON.", "--json")]
Threshold = Annotated[float | None, same_as_train("threshold")]
Cost = Annotated[list[str] | None, same_as_train("cost")]


def flag_parameter(name: str, kind: Any, default: object, description: Any) -> inspect.Parameter:
    """Make the parameter from which Typer makes a flag. `description` comes from `option`."""
    annotation = Annotated[kind, description]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def own_flags(record: type) -> list[inspect.Parameter]:
    """Derive a record's flags, apart from those that `reads_files` adds."""
    flags = []
    for name, declared in declared_options(record).items():
        if declared.help.is_flag and name not in _FILE_OPTIONS:
            flags.append(_flag(declared))
    return flags


def _flag(declared: DeclaredOption) -> inspect.Parameter:
    parameter, help = declared
    name = parameter.name
    kind = list[str] if help.repeatable else _flag_type(parameter.annotation)
    spelling = name.replace("_", "-")
    names = []
    if kind is bool and parameter.default is True:
        names = [f" /--no-{spelling}"]  # Typer's way to have only the negative form
    elif kind is bool:
        names = [f"--{spelling}/--no-{spelling}"]
    return flag_parameter(name, kind, parameter.default, _described(help, help.section, *names))


def _flag_type(annotation: Any) -> Any:
    """Return the type that Typer can parse. An option that takes several types is passed on as text."""
    kinds = [annotation]
    if get_origin(annotation) in (Union, UnionType):
        kinds = [kind for kind in get_args(annotation) if kind is not NoneType]
    if len(kinds) == 1 and (kinds[0] in (bool, int, float) or get_origin(kinds[0]) is Literal):
        return kinds[0]
    return str


def adds_flags(argument: str, flags: list[inspect.Parameter]) -> Callable[[Command], Command]:
    """Add flags to a command. It gets those that have a value as one dict, in its parameter `argument`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {}
            for flag in flags:
                value = arguments.pop(flag.name)
                if value is not None:
                    given[flag.name] = value
            command(**arguments, **{argument: given})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != argument]
        wrapper.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in own + flags}
        return wrapper

    return decorate


def costs_by_class(given: list[str] | None) -> dict[str, float]:
    """Parse the values of `--cost`."""
    costs: dict[str, float] = {}
    for text in given or ():
        label, _, number = text.rpartition("=")
        try:
            cost = float(number if label else "")
        except ValueError:
            raise PolylogitError(
                Option("cost"), f" is CLASS=NUMBER, such as bad=10, not {quoted(text)}."
            ) from None
        if costs.setdefault(label, cost) != cost:
            raise PolylogitError(Option("cost"), f" has two numbers for {quoted(label)}. Give one.")
    return costs


def reads_files(command: Command) -> Command:
    """Add the flags for reading files to a command. It gets those that were given as `reading`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        # Exit as on Ctrl-C, so that half-written files and local workers are cleared away.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        command(**arguments)

    return adds_flags("reading", list(map(_flag, _FILE_OPTIONS.values())))(wrapper)
