"""What is inferred of a version whose schema no line holds, as in a log that version 0.1.0 wrote."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from polylogit.data.formats.log_statistics import LoggedRowStats, Place
from polylogit.data.options import ReadOptions
from polylogit.dates import parse_date
from polylogit.errors import DataError, PolylogitWarning, listed
from polylogit.numerals import PLAIN_NUMBER, is_plain_unit, quantity
from polylogit.schema.indexed import IndexedField, is_index
from polylogit.schema.names import numbered
from polylogit.schema.schema import Schema

_UNNAMED = "unnamed_columns"
_TO_NAME_THEM = "To name them, serve that model again, send it one row, and add that log to the input."


def list_keys(schema: Schema) -> list[str]:
    """What the values of a row that is a list stand for."""
    field = schema.fields[0]
    return indices(field.first, field.size) if isinstance(field, IndexedField) else schema.names


def indices(first: int, count: int) -> list[str]:
    return list(map(str, range(first, first + count)))


def guess_list_keys(
    unnamed: Collection[LoggedRowStats], known: Collection[str], model: Schema | None
) -> tuple[list[str] | None, list[PolylogitWarning]]:
    """For lists that no line names. None leaves them out. `known` has the keys of all other rows."""
    widths = sorted({width for each in unnamed for width in each.widths})
    count = sum(each.lists for each in unnamed)
    problem = f"The prediction log does not name the columns of the rows that were sent as lists ({count:,})"
    if model is not None:
        if widths != [model.row_width]:
            raise DataError(
                f"{problem}. They have {listed(widths)} values, and this model takes {model.row_width:,}. "
                f"{_TO_NAME_THEM}",
                code=_UNNAMED,
            )
        keys = list_keys(model)
        if isinstance(model.fields[0], IndexedField) or keys == numbered(len(keys)):
            return keys, []
        message = f"{problem}. They are read in this model's order: {listed(keys)}."
        return keys, [PolylogitWarning(message, code=_UNNAMED)]

    keys = numbered(widths[0])
    if len(widths) == 1 and set(keys).issubset(known):
        return keys, []
    if known:
        return None, [PolylogitWarning(f"{problem}, so they are left out. {_TO_NAME_THEM}", code=_UNNAMED)]
    if len(widths) > 1:
        message = f"{problem}, and they differ in length: {listed(widths)}. {_TO_NAME_THEM}"
        raise DataError(message, code=_UNNAMED)
    message = f"{problem}. They are named {listed(keys, 3)}. {_TO_NAME_THEM}"
    return keys, [PolylogitWarning(message, code=_UNNAMED)]


def guess_bare_key(stats: LoggedRowStats, model: Schema | None) -> tuple[str | None, list[PolylogitWarning]]:
    """The only column in use, whose bare value was sent for a row. None leaves such rows out."""
    candidates = stats.columns or list(stats.keys)
    if stats.records:
        candidates = [key for key in candidates if stats.keys[key] == stats.records]
    if len(candidates) == 1:
        return candidates[0], []
    if model and model.sole_field:
        return model.sole_field.name, []
    message = (
        f"The prediction log does not name the column of the bare values ({stats.bare_values:,}), "
        f"so they are left out. {_TO_NAME_THEM}"
    )
    return None, [PolylogitWarning(message, code=_UNNAMED)]


def seems_sparse(versions: Collection[LoggedRowStats], keys: Counter[str]) -> bool:
    """A table's model needs every column in every record, so indices that come and go are LIBSVM's."""
    if any(each.first_index is not None for each in versions):
        return True
    are_mostly_indices = 2 * sum(map(is_index, keys)) > len(keys)
    come_and_go = any(
        is_index(key) and count < each.records for each in versions for key, count in each.keys.items()
    )
    return are_mostly_indices and come_and_go


@dataclass(frozen=True)
class GuessedKinds:
    """Columns whose kind follows from what the server takes."""

    codes: list[str]  # with a string such as "007", which it takes for no number
    flags: list[str]  # with booleans among numbers, which it takes for 1 and 0
    amounts: list[str]  # with strings such as "17.5%" among numbers


def guess_kinds(
    versions: Sequence[tuple[LoggedRowStats, Mapping[Place, str]]], options: ReadOptions
) -> GuessedKinds:
    """Each version comes with the column of each place."""
    types: dict[str, set[type]] = defaultdict(set)
    strings: dict[str, set[str]] = defaultdict(set)
    for stats, names in versions:
        for place, kind in stats.types:
            if place in names:
                types[names[place]].add(kind)
                strings[names[place]].update(stats.strings.get(place, ()))
    found = GuessedKinds([], [], [])
    for name, kinds in types.items():
        texts = strings[name].difference(options.missing or ())
        has_numbers = int in kinds or float in kinds
        if any(_is_code(text, options.date_format) for text in texts):
            found.codes.append(name)
        elif has_numbers and bool in kinds and not texts:
            found.flags.append(name)
        elif has_numbers and texts and all(_is_amount(text, float in kinds) for text in texts):
            found.amounts.append(name)
    return found


def _is_code(text: str, date_format: str | None) -> bool:
    return bool(re.fullmatch(PLAIN_NUMBER, text)) and not (date_format and parse_date(text, date_format))


def _is_amount(text: str, is_beside_floats: bool) -> bool:
    """Beside whole numbers, 12 A may be a category."""
    found = quantity(text)
    return found is not None and (is_beside_floats or is_plain_unit(found.unit))
