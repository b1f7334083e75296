"""Which columns `--increasing` and `--decreasing` name, and what they cannot combine with."""

from collections.abc import Mapping
from typing import TypeAlias

from polylogit.data.declared_options import Cols
from polylogit.data.source import Source
from polylogit.errors import DataError, MessagePart, Option, PolylogitError, quoted
from polylogit.training.roles import Roles, find_columns, given_twice
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import Date, Monotone, Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit.values.numerals import looks_like_value

Constraints: TypeAlias = Mapping[str, Monotone]  # by column


def find_constraints(source: Source, roles: Roles, increasing: Cols, decreasing: Cols) -> Constraints:
    """Return the direction of each constrained column. It reads no rows, so a mistake shows at once."""
    options: dict[Monotone, Cols] = {"increasing": increasing, "decreasing": decreasing}
    constraints: dict[str, Monotone] = {}
    for option, given in options.items():
        for name in find_columns(option, given, source.names):
            if constraints.setdefault(name, option) != option:
                raise PolylogitError(
                    *given_twice(name, "increasing", "decreasing"), code="conflicting_options", column=name
                )
            if name not in roles.features:
                raise PolylogitError(
                    Option(option),
                    f" needs a column that the model learns from, and {quoted(name)} is not one.",
                    code="conflicting_options",
                    column=name,
                )
    return constraints


def check_classes(constraints: Constraints, classes: int) -> None:
    if constraints and classes != 2:
        name, option = next(iter(constraints.items()))
        raise PolylogitError(
            Option(option, name),
            f" needs two classes, and there are {classes:,}. Leave it out, or merge classes.",
            code="unsupported_by_model",
        )


def constrain(column: Column, constraints: Constraints) -> Column:
    """Return the column with its constraint, if it has one."""
    option = constraints.get(column.name)
    if option is None:
        return column
    if isinstance(column, Numeric | Date):
        return column.model_copy(update={"monotone": option})
    remedy: list[MessagePart] = []
    if (
        isinstance(column, Categorical)
        and len(column.levels) == 2
        and not any(map(looks_like_value, column.levels))
    ):
        remedy = [" Write its two values as 0 and 1."]
    elif isinstance(column, Categorical):
        remedy = [" If its cells are numbers, name it with ", Option("numeric"), "."]
    raise DataError(
        Option(option),
        f" needs a column of single numbers or dates, and {quoted(column.name)} is read as "
        f"{column.shown_kind}.",
        *remedy,
        code="conflicting_options",
        column=column.name,
    )
