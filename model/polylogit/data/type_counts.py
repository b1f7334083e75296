"""Counts what a column's cells could be: numbers, dates, vectors or words. The counts of chunks add up."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import arrow_cells
from polylogit.data.arrow_cells import MIXED
from polylogit.data.stack import ColumnStack, stacks
from polylogit.values.dates import ISO, date_formats, has_time, parse_date, resembles_iso
from polylogit.values.missing import USUAL, Missing
from polylogit.values.numerals import CLOCK, CURRENCY_SIGNS, NUMBER, VECTOR, parse_numeral
from polylogit.values.table import Array

MAX_CATEGORY_CODES = 20  # more distinct numbers than this are measurements, not the codes of categories
_PROBE_CELLS = 256  # the cells of a chunk that suggest what to try on all of it
_SHORT_PROBE_CELLS = 8  # the same, for what is slow to try
_MAX_UNITS = 8
_LONG_CELL_BYTES = 50  # bytes
_WORD_START = 100  # enough characters to tell words apart, and more than any date has
_EARLY_DIGIT = re.compile("[^0-9]{0,24}[0-9]")  # after a weekday and a month, at the latest
_MAYBE_PLAIN = r"(?i)[-+.0-9e]+|[-+]?(?:inf|nan).*"  # every cell that Arrow casts to a number, and more


@dataclass(frozen=True)
class TypeHints:
    """What the user says of the columns, before any cell is seen."""

    missing: Missing = USUAL
    numbers: Collection[str] = ()  # the columns that hold numbers
    date_format: str | None = None


@dataclass(frozen=True)
class TypeCounts:
    """Counts of one column's cells that are not missing."""

    present: int = 0
    numbers: int = 0  # with either decimal separator, and any unit
    units: Counter[str] = field(default_factory=Counter)  # those by their unit, for the commonest units
    bracketed: int = 0  # those in parentheses
    repeats: int = 0  # those that came before in their chunk, counted only beside words or units
    whole: int = 0  # those with no separator, but for 0
    long: int = 0  # those with no separator, and four digits or more
    padded: str = ""  # one of three digits or more that starts with a zero
    separators: Counter[str] = field(default_factory=Counter)  # numbers that fit only this decimal separator
    unclear: Mapping[str, str] = field(default_factory=dict)  # by its separator, a number that fits both
    iso: int = 0  # dates that fit every pattern
    formats: Counter[str] = field(default_factory=Counter)  # the other dates that fit each pattern
    years: frozenset[tuple[str, int]] = frozenset()  # each pattern with the years of two digits that it finds
    date: str = ""  # one that is not in ISO form
    utc_offsets: frozenset[int] = frozenset()  # in minutes, those that a sample of the dates gives
    word_lists: int = 0
    sparse_rows: int = 0
    sizes: Counter[int] = field(default_factory=Counter)  # vectors of each size
    some_numbers: frozenset[object] = frozenset()  # distinct values, only enough to tell few from many
    some_words: frozenset[object] = frozenset()

    def __add__(self, other: "TypeCounts") -> "TypeCounts":
        both = {name: _merge_values(getattr(self, name), getattr(other, name)) for name in _COUNT_NAMES}
        both["units"] = _commonest_units(both["units"])
        both["some_numbers"] = _capped(both["some_numbers"])
        both["some_words"] = _capped(both["some_words"])
        return TypeCounts(**both)


_COUNT_NAMES = [each.name for each in fields(TypeCounts)]


def _merge_values(first: Any, second: Any) -> Any:
    """Add counts, unite sets and mappings, and keep the first of two examples."""
    if not first:
        return second
    if not second or isinstance(first, str):
        return first
    if isinstance(first, int | Counter):
        return first + second
    return second | first


def _capped(values: Collection[object]) -> frozenset[object]:
    return frozenset(list(values)[: MAX_CATEGORY_CODES + 1])


def _commonest_units(units: Counter[str]) -> Counter[str]:
    if len(units) <= _MAX_UNITS:
        return units
    return Counter(dict(units.most_common(_MAX_UNITS)))


def count_types(columns: Mapping[str, pa.Array], hints: TypeHints) -> dict[str, TypeCounts]:
    """Count the cells of one chunk's columns."""
    found: dict[str, TypeCounts] = {}
    for stack in stacks({name: arrow_cells.text_only(column) for name, column in columns.items()}):
        text = _present(stack, hints.missing)
        plain = _all_plain(text)
        plain &= ~_may_have_decimal_commas(_only(text, plain))
        found.update(_from_plain_numbers(text, plain))
        found.update(_from_text(text, ~plain, hints))
    for name, column in columns.items():
        if column.type == MIXED:
            found[name] += _from_type(column.field(0))
        elif name not in found:
            found[name] = _from_type(column)
        # The user's format may be one such as %Y%m%d, which no cell suggests since it looks like a number.
        if hints.date_format and name not in hints.numbers and not arrow_cells.is_date(column.type):
            text = arrow_cells.null_if_missing(arrow_cells.as_text(column), hints.missing.among_numbers)
            probe = text.drop_null()[:_PROBE_CELLS].to_pylist()
            if any(parse_date(cell, hints.date_format) for cell in probe):
                found[name] = _with_dates(found[name], text, [hints.date_format])
    return {name: found[name] for name in columns}


def _from_type(column: pa.Array) -> TypeCounts:
    """Count a column that is not text, by its Arrow type."""
    present = len(column) - column.null_count
    if arrow_cells.is_number(column.type):
        return TypeCounts(present, present, Counter({"": present}), some_numbers=_distinct(column))
    if pa.types.is_duration(column.type):
        return TypeCounts(present, present, Counter({CLOCK: present}))
    if arrow_cells.is_date(column.type):
        return TypeCounts(present, iso=present, utc_offsets=_typed_offsets(column))
    if arrow_cells.is_vector(column.type):
        return TypeCounts(present, sizes=_sizes(column))
    if arrow_cells.is_word_list(column.type):
        return TypeCounts(present, word_lists=present)
    return TypeCounts(sparse_rows=present if arrow_cells.is_sparse(column.type) else 0)


def _spread_sample(column: pa.Array) -> pa.Array:
    present = column.drop_null()
    return present[:: 1 + len(present) // _PROBE_CELLS]


def _typed_offsets(column: pa.Array) -> frozenset[int]:
    if not getattr(column.type, "tz", None):
        return frozenset()
    sample = _spread_sample(column)
    ahead = arrow_cells.typed_dates(pc.local_timestamp(sample)) - arrow_cells.typed_dates(sample)
    return frozenset((ahead // np.timedelta64(1, "m")).tolist())


def _distinct(column: pa.Array) -> frozenset[object]:
    return frozenset(column[:_PROBE_CELLS].drop_null().unique()[: MAX_CATEGORY_CODES + 1].to_pylist())


def _sizes(column: pa.Array) -> Counter[int]:
    if not arrow_cells.is_vector(column.type):
        items = pc.utf8_trim(column.filter(arrow_cells.matches(column, VECTOR)), "[](){} \t\n")
        column = pc.ascii_split_whitespace(pc.replace_substring(items, ",", " "))
    return Counter(size for size in pc.list_value_length(column).to_pylist() if size)


def _present(text: ColumnStack, missing: Missing) -> ColumnStack:
    nulled = arrow_cells.null_if_missing(text.cells, missing.among_numbers)
    return text.where(np.asarray(nulled.is_valid()))


def _only(text: ColumnStack, chosen: Array) -> ColumnStack:
    """Return the stack with all but the `chosen` columns emptied."""
    return text.where(text.spread(chosen))


def _containing(text: ColumnStack, separator: str) -> Array:
    return np.asarray(pc.match_substring(text.cells, separator))


def _has_separators(text: ColumnStack) -> bool:
    utf8 = arrow_cells.text_bytes(text.cells)
    return ord(".") in utf8 or ord(",") in utf8


def _some_distinct(text: ColumnStack) -> list[frozenset[object]]:
    distinct, _ = text.first(_PROBE_CELLS).distinct()
    return list(map(frozenset, distinct.first(MAX_CATEGORY_CODES + 1).lists()))


def _all_plain(text: ColumnStack) -> Array:
    """Return which columns hold only numbers as programs write them."""
    firsts = text.first(1)  # a cast that fails is slow, and most that would can be told from one cell
    plain: Array = firsts.totals(~arrow_cells.matches(firsts.cells, _MAYBE_PLAIN)) == 0
    if arrow_cells.plain_numbers(_only(text, plain).cells) is None:
        for index in np.flatnonzero(plain).tolist():
            plain[index] = arrow_cells.plain_numbers(text.column(index)) is not None
    return plain


def _may_have_decimal_commas(text: ColumnStack) -> Array:
    """Return which columns have cells with a point or a comma, whose first all fit a decimal comma."""
    if not _has_separators(text):
        return np.zeros(len(text.names), bool)
    probe = text.where(_containing(text, ".") | _containing(text, ",")).first(_PROBE_CELLS)
    misfits = probe.totals(~arrow_cells.matches(probe.cells, NUMBER[","]))
    is_open: Array = (probe.lengths > 0) & (misfits == 0)
    return is_open


class _WholeNumbers(NamedTuple):
    """What one column's numbers with no separator tell. The fields are those of `TypeCounts`."""

    whole: int
    long: int
    padded: str


def _whole_numbers(whole: ColumnStack) -> list[_WholeNumbers]:
    first, lengths = arrow_cells.edge_bytes(whole.cells)
    is_long = lengths - (first < ord("0")) > 3  # a sign is no digit
    has_zero = first == ord("0")
    counts = whole.totals(~has_zero).tolist()
    long_counts = whole.totals(is_long).tolist()
    first_padded = whole.where(has_zero & (lengths > 2)).first(1).lists()
    padded = ["".join(cells) for cells in first_padded]
    return list(map(_WholeNumbers, counts, long_counts, padded))


def _from_plain_numbers(text: ColumnStack, chosen: Array) -> Iterator[tuple[str, TypeCounts]]:
    text = _only(text, chosen)
    present = text.lengths.tolist()
    pointed = np.zeros(len(present), int)
    if _has_separators(text):
        pointed = text.totals(_containing(text, "."))
    whole = _whole_numbers(_only(text, pointed == 0))
    some = _some_distinct(text)
    for index in np.flatnonzero(chosen).tolist():
        count = present[index]
        separators = Counter({".": int(pointed[index])})
        found = TypeCounts(
            present=count,
            numbers=count,
            units=Counter({"": count}),
            whole=whole[index].whole,
            long=whole[index].long,
            padded=whole[index].padded,
            separators=separators,
            some_numbers=some[index],
        )
        yield text.names[index], found


def _from_text(text: ColumnStack, chosen: Array, hints: TypeHints) -> Iterator[tuple[str, TypeCounts]]:
    if not chosen.any():
        return
    levels, counts = _levels(_only(text, chosen))
    digits, point, comma, units = _numbers_in(levels, counts, hints)
    is_number = point | comma
    first_bytes, _ = arrow_cells.edge_bytes(levels.cells)
    is_bracketed = is_number & (first_bytes == ord("("))
    # Each of these lists has an item for every column.
    present = text.lengths.tolist()
    numbers = levels.totals(counts * is_number).tolist()
    bracketed = levels.totals(counts * is_bracketed).tolist()
    repeats = levels.totals((counts - 1) * is_number).tolist()
    only_point = levels.totals(counts * (point & ~comma)).tolist()
    only_comma = levels.totals(counts * (comma & ~point)).tolist()
    both = digits.where(point & comma)
    has = {separator: _containing(both, separator) for separator in ".,"}
    unclear = {separator: both.where(has[separator]).first(1).lists() for separator in has}
    whole = _whole_numbers(both.where(~(has["."] | has[","])))
    some_numbers = _some_distinct(levels.where(is_number))
    words = _first_words(levels.where(~is_number))
    some_words = _some_distinct(words)
    probes = list(map(_with_digits, words.lists()))

    for index in np.flatnonzero(chosen).tolist():
        maybe_vectors = any(word.startswith(("[", "(", "{")) for word in probes[index])
        found = TypeCounts(
            present=present[index],
            numbers=numbers[index],
            units=_with_bare(units[index], numbers[index]),
            bracketed=bracketed[index],
            repeats=repeats[index],
            separators=Counter({".": only_point[index], ",": only_comma[index]}),
            unclear={separator: first[index][0] for separator, first in unclear.items() if first[index]},
            sizes=_sizes(text.column(index)) if maybe_vectors else Counter(),
            some_numbers=some_numbers[index],
            some_words=some_words[index],
            whole=whole[index].whole,
            long=whole[index].long,
            padded=whole[index].padded,
        )
        suggested = {word: _suggested_formats(word) for word in probes[index][:_SHORT_PROBE_CELLS]}
        formats = set(chain.from_iterable(suggested.values()))
        if formats:
            example = next((word for word, fitting in suggested.items() if fitting not in ([], [ISO])), "")
            found = _with_dates(replace(found, date=example), text.column(index), formats)
        yield text.names[index], found


def _with_bare(units: Counter[str], numbers: int) -> Counter[str]:
    """Add the numbers that have no unit to the counts of units."""
    if bare := numbers - units.total():
        units[""] = bare
    return _commonest_units(units)


def _levels(text: ColumnStack) -> tuple[ColumnStack, Array]:
    """Return the distinct cells and their counts. Long cells are slow to compare, and are all kept."""
    if len(arrow_cells.text_bytes(text.cells)) > _LONG_CELL_BYTES * len(text.cells):
        return text, np.ones(len(text.cells), int)
    return text.distinct()


def _first_words(words: ColumnStack) -> ColumnStack:
    first = words.first(_PROBE_CELLS)
    return first.with_cells(pc.utf8_slice_codeunits(first.cells, 0, _WORD_START))


def _with_digits(words: list[str]) -> list[str]:
    return list(filter(_EARLY_DIGIT.match, words))


def _numbers_in(
    levels: ColumnStack, counts: Array, hints: TypeHints
) -> tuple[ColumnStack, Array, Array, list[Counter[str]]]:
    """Find the numbers among the distinct cells.

    Returns the cells with each quantity as its digits, a mask of those that fit a decimal point, a mask of
    those that fit a decimal comma, and each column's counts of units.
    """
    point = arrow_cells.matches(levels.cells, NUMBER["."])
    comma = arrow_cells.matches(levels.cells, NUMBER[","])
    units = _currency_signs(levels.where(point | comma), counts[point | comma])
    probes = _first_words(levels.where(~(point | comma)).first(4 * _SHORT_PROBE_CELLS)).lists()
    named = zip(levels.names, probes, strict=True)
    has_unit = np.array([_share_a_unit(probe, name in hints.numbers) for name, probe in named])
    if not has_unit.any():
        return levels, point, comma, units
    is_tried = levels.spread(has_unit) & ~(point | comma)
    owners = levels.spread(np.arange(len(units)))[is_tried].tolist()
    quantities = list(map(parse_numeral, levels.cells.filter(is_tried).to_pylist()))
    for owner, count, each in zip(owners, counts[is_tried].tolist(), quantities, strict=True):
        if each and each.unit:
            units[owner][each.unit] += count
    digits = pa.array([each.digits if each else "" for each in quantities], pa.string())
    point[is_tried] = arrow_cells.matches(digits, NUMBER["."])
    comma[is_tried] = arrow_cells.matches(digits, NUMBER[","])
    return levels.with_cells(pc.replace_with_mask(levels.cells, is_tried, digits)), point, comma, units


def _currency_signs(numbers: ColumnStack, counts: Array) -> list[Counter[str]]:
    """Count for each column how many of its numbers have each currency sign."""
    units: list[Counter[str]] = [Counter() for _ in numbers.names]
    utf8 = arrow_cells.text_bytes(numbers.cells)
    for sign in CURRENCY_SIGNS:
        if sign.encode()[-1] in utf8:
            totals = numbers.totals(counts * _containing(numbers, sign))
            for index in np.flatnonzero(totals).tolist():
                units[index][sign] = int(totals[index])
    return units


def _share_a_unit(words: list[str], is_numeric: bool) -> bool:
    """Return whether many of these are numbers with the same unit. It is slow to parse every word."""
    with_digits = _with_digits(words)
    if 3 * len(with_digits) <= len(words):
        return False
    found = filter(None, map(parse_numeral, with_digits))
    units = Counter(each.unit for each in found if is_numeric or not each.is_named)
    return 3 * max(units.values(), default=0) > len(words)


@lru_cache(maxsize=1 << 12)  # trying formats is slow, and many columns may share their words
def _suggested_formats(word: str) -> list[str]:
    """Return the date formats that a word fits. One in ISO form fits all, and suggests no other."""
    return [ISO] if parse_date(word) else date_formats(word)


def _with_dates(found: TypeCounts, text: pa.Array, formats: Collection[str]) -> TypeCounts:
    """Add to the counts how many of the column's cells fit each of these date formats."""
    is_iso = arrow_cells.matches(text, arrow_cells.ISO_DATE)
    if any(map(resembles_iso, formats)):
        is_iso[:] = False
    iso_days = pc.utf8_slice_codeunits(text.filter(is_iso), 0, len("2000-01-01"))
    others = text.filter(~is_iso)
    days = others
    if ord(":") in arrow_cells.text_bytes(others):
        days, _ = arrow_cells.days_and_clocks(others)
    counts = Counter(found.formats)
    years = set(found.years)
    for pattern in set(formats) - set(counts):
        # Days repeat, where whole timestamps do not. But a year may follow the time.
        by_year = None if has_time(pattern) else _dates_by_year(days, pattern)
        if not by_year:
            by_year = _dates_by_year(others, pattern)
        counts[pattern] = by_year.total()
        if "%y" in pattern:
            years.update((pattern, year % 100) for year in by_year)
    return replace(
        found,
        iso=_dates_by_year(iso_days, ISO).total(),
        formats=+counts,
        years=frozenset(years),
        utc_offsets=found.utc_offsets | _text_offsets(text, formats),
    )


def _dates_by_year(text: pa.Array, pattern: str) -> Counter[int]:
    years: Counter[int] = Counter()
    distinct, counts = text.drop_null().value_counts().flatten()
    for cell, count in zip(distinct.to_pylist(), counts.to_pylist(), strict=True):
        if timestamp := parse_date(cell, pattern):
            years[timestamp.year] += count
    return years


def _text_offsets(text: pa.Array, formats: Collection[str]) -> frozenset[int]:
    """Return the offsets from UTC, in minutes, that a sample of the cells gives."""
    formats_have_time = any(map(has_time, formats))
    offsets = set()
    for cell in _spread_sample(text).to_pylist():
        if ":" not in cell and not formats_have_time:
            continue
        for pattern in formats:
            timestamp = parse_date(cell, pattern)
            offset = timestamp.utcoffset() if timestamp else None
            if offset is not None:
                offsets.add(offset // timedelta(minutes=1))
    return frozenset(offsets)
