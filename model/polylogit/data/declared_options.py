"""How an option is declared: as a dataclass's field, annotated with its `Help`.

Flags, signatures and docstrings are derived from such records. No other library is imported here or by the
records, so that `--help` stays quick.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar, get_args

P = ParamSpec("P")
Result = TypeVar("Result")

Col: TypeAlias = str | int  # a column's name, or its position from 1
Cols: TypeAlias = Col | Sequence[Col] | None

# The headings of `--help`, in order.
GENERAL = ""
DECISIONS = "Classes and decisions"
COLUMNS = "Columns (COL is a name, or a position from 1)"
FIT = "The fit"
VALIDATION = "Validation"
LARGE_DATA = "Large data"
FILES = "Reading files (worked out from the file unless given)"
SECTIONS = (GENERAL, DECISIONS, COLUMNS, FIT, VALIDATION, LARGE_DATA, FILES)


class Help(NamedTuple):
    """How an option is presented. `text` names other options as flags, which docstrings show as keywords."""

    section: str
    metavar: str
    text: str
    repeatable: bool = False  # whether the flag may be given several times
    python: str = ""  # more text for docstrings alone
    is_flag: bool = True  # whether the command has it


class DeclaredOption(NamedTuple):
    """One field of a record of options."""

    parameter: inspect.Parameter  # its name, default and plain type
    help: Help


def declared_options(record: type) -> dict[str, DeclaredOption]:
    """Return a record's options by name, in the order of `--help`."""
    options = []
    for parameter in inspect.signature(record).parameters.values():
        plain_type, help = get_args(parameter.annotation)
        options.append(DeclaredOption(parameter.replace(annotation=plain_type), help))
    options.sort(key=lambda option: SECTIONS.index(option.help.section))
    return {option.parameter.name: option for option in options}


def with_parameters(docstring: str | None, record: type) -> str:
    """Return the docstring with the record's options in place of its `{parameters}`, in NumPy's style."""
    lines = []
    for name, (parameter, help) in declared_options(record).items():
        if parameter.default is parameter.empty:
            lines.append(name)
        else:
            lines.append(f"{name} : default={parameter.default!r}")
        text = _flags_as_keywords(help.text)
        if help.python:
            text += f" {help.python}"
        elif help.repeatable:
            text += " Give one or a list."
        lines += textwrap.wrap(text, 100, initial_indent="    ", subsequent_indent="    ")
    return inspect.cleandoc(docstring or "").replace("{parameters}", "\n".join(lines))


def function_of(record: Callable[P, Any]) -> Callable[[Callable[..., Result]], Callable[P, Result]]:
    """Give a function the record's parameters, for `help()` and for type checkers."""
    return lambda function: _with_signature(function, record)


def method_of(
    record: Callable[P, Any],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, P], Result]]:
    """Do the same for a method."""
    return lambda method: _with_signature(method, record)


def _with_signature(function: Any, record: Any) -> Any:
    signature = inspect.signature(function)
    parameters = [option.parameter for option in declared_options(record).values()]
    if "self" in signature.parameters:
        parameters.insert(0, signature.parameters["self"])
    function.__signature__ = signature.replace(parameters=parameters)
    function.__doc__ = with_parameters(function.__doc__, record)
    return function


def _flags_as_keywords(text: str) -> str:
    text = re.sub(r"--no-(\w+)", r"`\1=False`", text)
    return re.sub(r"--([\w-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", text)
