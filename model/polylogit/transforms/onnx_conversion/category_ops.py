"""ONNX nodes that turn the cells of categories into the codes of their levels."""

import re
from collections.abc import Sequence

import numpy as np

from polylogit.schema.fields import UNSEEN, CategoryField
from polylogit.schema.spelling import BOOLEANS
from polylogit.transforms.onnx_conversion import strings
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, Value
from polylogit.transforms.onnx_conversion.strings import END

_NOT_FOUND = UNSEEN - 1
_FRACTION = re.compile(r"-?[0-9]{1,7}\.[0-9]+")


def level_codes(graph: GraphBuilder, fields: Sequence[CategoryField]) -> list[Value]:
    """Return, for each field, what its `read` gives as [N]. That method itself fills the look-up tables."""
    graph.add_limitation(
        "A category matches in any letter case and with spaces around it, but not in quotes, after a tab or "
        "a no-break space, or as another spelling of its number, such as 07 for 7. An unseen one gets no "
        "warning."
    )
    # All the columns are trimmed at once, and each distinct cell only once.
    stacked = graph.op("Concat", *(graph.inputs[field.name] for field in fields), axis=0)
    distinct, _, positions = graph.multiple("Unique", 3, strings.with_spare(graph, stacked, "a"))
    trimmed = strings.trimmed(graph, distinct)
    lower_case, _ = strings.lower_ascii(graph, trimmed)
    count = graph.length(graph.inputs[fields[0].name])
    shape = graph.op("Concat", [len(fields)], graph.op("Unsqueeze", count, [0]), axis=0)
    positions = graph.op("Reshape", strings.without_spare(graph, positions), shape, allowzero=1)
    for index, field in enumerate(fields):
        own = graph.op("Gather", positions, index)
        exact = graph.lookup(graph.op("Gather", trimmed, own), _as_written(field), _NOT_FOUND)
        loose = graph.lookup(graph.op("Gather", lower_case, own), _in_any_case(field), UNSEEN)
        graph.field_values[field.name] = graph.op("Where", graph.op("Equal", exact, _NOT_FOUND), loose, exact)
    return [graph.field_values[field.name] for field in fields]


def _as_written(field: CategoryField) -> dict[str, int]:
    """Build the table of the spellings that are looked up exactly."""
    levels = [*field.levels, *field.rare]
    numbers = [f"{number:g}" for number in field.missing.numbers]
    numbers += filter(_is_whole, levels)
    numbers += ["0", "1"]
    whole = [number.removesuffix(".0") for number in numbers]
    whole += [number.lstrip("0") or "0" for number in whole]  # 00501, once a program took it for a number
    cells = [*sorted(field.missing.among_strings), *levels, *strings.usual_cases(levels), *whole]
    cells += [f"{number}.0" for number in whole]
    cells += [repr(float(np.float32(level))) for level in levels if _FRACTION.fullmatch(level)]
    return {cell + END: field.read(cell) for cell in cells}


def _is_whole(level: str) -> bool:
    return level.removesuffix(".0").removeprefix("-").isdecimal()


def _in_any_case(field: CategoryField) -> dict[str, int]:
    """Build the table of the ASCII levels, which are looked up in lower case."""
    cells = [level.casefold() for level in [*field.levels, *field.rare, *BOOLEANS]]
    return {cell + END: field.read_loosely(cell) for cell in cells if cell.isascii()}
