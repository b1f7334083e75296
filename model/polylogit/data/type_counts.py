"""What a column's cells could be, counted chunk by chunk."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import lru_cache
from typing import Any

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
_PROBE = 256  # the cells of a chunk that suggest what to try on all of it
_SHORT_PROBE = 8  # the same, for what is slow to try
_MAX_UNITS = 8
_LONG = 50  # bytes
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
        both = {name: _joined(getattr(self, name), getattr(other, name)) for name in _PARTS}
        both["units"] = _commonest_units(both["units"])
        both["some_numbers"] = _some(both["some_numbers"])
        both["some_words"] = _some(both["some_words"])
        return TypeCounts(**both)


_PARTS = [each.name for each in fields(TypeCounts)]


def _joined(first: Any, second: Any) -> Any:
    """Counts are added, sets are united, and of examples the first is kept."""
    if not (first and second) or isinstance(first, str):
        return first or second
    return first + second if isinstance(first, int | Counter) else second | first


def _some(values: Collection[object]) -> frozenset[object]:
    return frozenset(list(values)[: MAX_CATEGORY_CODES + 1])


def _commonest_units(units: Counter[str]) -> Counter[str]:
    return units if len(units) <= _MAX_UNITS else Counter(dict(units.most_common(_MAX_UNITS)))


def count_types(columns: Mapping[str, pa.Array], known: TypeHints) -> dict[str, TypeCounts]:
    found: dict[str, TypeCounts] = {}
    for stack in stacks({name: arrow_cells.text_only(column) for name, column in columns.items()}):
        text = _present(stack, known.missing)
        plain = _all_plain(text)
        plain &= ~_may_have_decimal_commas(_only(text, plain))
        found.update(_from_plain_numbers(text, plain))
        found.update(_from_text(text, ~plain, known))
    for name, column in columns.items():
        if column.type == MIXED:
            found[name] += _from_type(column.field(0))
        elif name not in found:
            found[name] = _from_type(column)
        # Such as %Y%m%d, which no cell suggests, since it looks like any other number.
        if known.date_format and name not in known.numbers and not arrow_cells.is_date(column.type):
            text = arrow_cells.null_if_missing(arrow_cells.as_text(column), known.missing.among_numbers)
            probe = text.drop_null()[:_PROBE].to_pylist()
            if any(parse_date(cell, known.date_format) for cell in probe):
                found[name] = _with_dates(found[name], text, [known.date_format])
    return {name: found[name] for name in columns}


def _from_type(column: pa.Array) -> TypeCounts:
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
    return present[:: 1 + len(present) // _PROBE]


def _typed_offsets(column: pa.Array) -> frozenset[int]:
    if not getattr(column.type, "tz", None):
        return frozenset()
    sample = _spread_sample(column)
    ahead = arrow_cells.typed_dates(pc.local_timestamp(sample)) - arrow_cells.typed_dates(sample)
    return frozenset((ahead // np.timedelta64(1, "m")).tolist())


def _distinct(column: pa.Array) -> frozenset[object]:
    return frozenset(column[:_PROBE].drop_null().unique()[: MAX_CATEGORY_CODES + 1].to_pylist())


def _sizes(column: pa.Array) -> Counter[int]:
    if not arrow_cells.is_vector(column.type):
        items = pc.utf8_trim(column.filter(arrow_cells.matches(column, VECTOR)), "[](){} \t\n")
        column = pc.ascii_split_whitespace(pc.replace_substring(items, ",", " "))
    return Counter(size for size in pc.list_value_length(column).to_pylist() if size)


def _present(text: ColumnStack, missing: Missing) -> ColumnStack:
    nulled = arrow_cells.null_if_missing(text.cells, missing.among_numbers)
    return text.where(np.asarray(nulled.is_valid()))


def _only(text: ColumnStack, chosen: Array) -> ColumnStack:
    """The stack with all but the `chosen` columns emptied."""
    return text.where(text.spread(chosen))


def _containing(text: ColumnStack, separator: str) -> Array:
    return np.asarray(pc.match_substring(text.cells, separator))


def _has_separators(text: ColumnStack) -> bool:
    utf8 = arrow_cells.text_bytes(text.cells)
    return ord(".") in utf8 or ord(",") in utf8


def _some_distinct(text: ColumnStack) -> list[frozenset[object]]:
    distinct, _ = text.first(_PROBE).distinct()
    return list(map(frozenset, distinct.first(MAX_CATEGORY_CODES + 1).lists()))


def _all_plain(text: ColumnStack) -> Array:
    """Which columns hold only numbers as programs write them."""
    firsts = text.first(1)  # a cast that fails is slow, and most that would can be told from one cell
    plain: Array = firsts.totals(~arrow_cells.matches(firsts.cells, _MAYBE_PLAIN)) == 0
    if arrow_cells.plain_numbers(_only(text, plain).cells) is None:
        for index in np.flatnonzero(plain).tolist():
            plain[index] = arrow_cells.plain_numbers(text.column(index)) is not None
    return plain


def _may_have_decimal_commas(text: ColumnStack) -> Array:
    """Which columns have cells with a point or a comma, of which the first all fit a decimal comma."""
    if not _has_separators(text):
        return np.zeros(len(text.names), bool)
    probe = text.where(_containing(text, ".") | _containing(text, ",")).first(_PROBE)
    misfits = probe.totals(~arrow_cells.matches(probe.cells, NUMBER[","]))
    is_open: Array = (probe.lengths > 0) & (misfits == 0)
    return is_open


def _whole_numbers(whole: ColumnStack) -> list[dict[str, Any]]:
    """For each column, what its numbers with no separator tell."""
    first, lengths = arrow_cells.edge_bytes(whole.cells)
    is_long = lengths - (first < ord("0")) > 3  # a sign is no digit
    has_zero = first == ord("0")
    padded = whole.where(has_zero & (lengths > 2)).first(1).lists()
    counts = zip(whole.totals(~has_zero).tolist(), whole.totals(is_long).tolist(), padded, strict=True)
    return [{"whole": count, "long": long, "padded": "".join(cell)} for count, long, cell in counts]


def _from_plain_numbers(text: ColumnStack, chosen: Array) -> Iterator[tuple[str, TypeCounts]]:
    text = _only(text, chosen)
    present = text.lengths.tolist()
    pointed = text.totals(_containing(text, ".")) if _has_separators(text) else np.zeros(len(present), int)
    whole = _whole_numbers(_only(text, pointed == 0))
    some = _some_distinct(text)
    for at in np.flatnonzero(chosen).tolist():
        count = present[at]
        separators = Counter({".": int(pointed[at])})
        found = TypeCounts(
            count, count, Counter({"": count}), separators=separators, some_numbers=some[at], **whole[at]
        )
        yield text.names[at], found


def _from_text(text: ColumnStack, chosen: Array, known: TypeHints) -> Iterator[tuple[str, TypeCounts]]:
    if not chosen.any():
        return
    levels, counts = _levels(_only(text, chosen))
    digits, point, comma, units = _numbers_in(levels, counts, known)
    is_number = point | comma

    # Each of these lists has an item for every column.
    present = text.lengths.tolist()
    numbers = levels.totals(counts * is_number).tolist()
    bracketed = levels.totals(
        counts * (is_number & (arrow_cells.edge_bytes(levels.cells)[0] == ord("(")))
    ).tolist()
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

    for at in np.flatnonzero(chosen).tolist():
        maybe_vectors = any(word.startswith(("[", "(", "{")) for word in probes[at])
        found = TypeCounts(
            present=present[at],
            numbers=numbers[at],
            units=_with_bare(units[at], numbers[at]),
            bracketed=bracketed[at],
            repeats=repeats[at],
            separators=Counter({".": only_point[at], ",": only_comma[at]}),
            unclear={separator: first[at][0] for separator, first in unclear.items() if first[at]},
            sizes=_sizes(text.column(at)) if maybe_vectors else Counter(),
            some_numbers=some_numbers[at],
            some_words=some_words[at],
            **whole[at],
        )
        suggested = {word: _suggested_formats(word) for word in probes[at][:_SHORT_PROBE]}
        if formats := {pattern for fitting in suggested.values() for pattern in fitting}:
            example = next((word for word, fitting in suggested.items() if fitting not in ([], [ISO])), "")
            found = _with_dates(replace(found, date=example), text.column(at), formats)
        yield text.names[at], found


def _with_bare(units: Counter[str], numbers: int) -> Counter[str]:
    """The counts, with the numbers that have no unit."""
    if bare := numbers - units.total():
        units[""] = bare
    return _commonest_units(units)


def _levels(text: ColumnStack) -> tuple[ColumnStack, Array]:
    """The distinct cells and their counts. Long cells are slow to compare, and are all kept."""
    if len(arrow_cells.text_bytes(text.cells)) > _LONG * len(text.cells):
        return text, np.ones(len(text.cells), int)
    return text.distinct()


def _first_words(words: ColumnStack) -> ColumnStack:
    first = words.first(_PROBE)
    return first.with_cells(pc.utf8_slice_codeunits(first.cells, 0, _WORD_START))


def _with_digits(words: list[str]) -> list[str]:
    return list(filter(_EARLY_DIGIT.match, words))


def _numbers_in(
    levels: ColumnStack, counts: Array, known: TypeHints
) -> tuple[ColumnStack, Array, Array, list[Counter[str]]]:
    """The cells with each quantity as its digits, which fit each separator, and each column's units."""
    point = arrow_cells.matches(levels.cells, NUMBER["."])
    comma = arrow_cells.matches(levels.cells, NUMBER[","])
    units = _currency_signs(levels.where(point | comma), counts[point | comma])
    probes = _first_words(levels.where(~(point | comma)).first(4 * _SHORT_PROBE)).lists()
    named = zip(levels.names, probes, strict=True)
    dressed = np.array([_share_a_unit(probe, name in known.numbers) for name, probe in named])
    if not dressed.any():
        return levels, point, comma, units
    is_tried = levels.spread(dressed) & ~(point | comma)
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
    """For each column, how many of its numbers have each sign."""
    units: list[Counter[str]] = [Counter() for _ in numbers.names]
    utf8 = arrow_cells.text_bytes(numbers.cells)
    for sign in CURRENCY_SIGNS:
        if sign.encode()[-1] in utf8:
            totals = numbers.totals(counts * _containing(numbers, sign))
            for place in np.flatnonzero(totals).tolist():
                units[place][sign] = int(totals[place])
    return units


def _share_a_unit(words: list[str], is_numeric: bool) -> bool:
    """Whether many of these are numbers that are dressed alike. It is slow to look into every word."""
    with_digits = _with_digits(words)
    if 3 * len(with_digits) <= len(words):
        return False
    found = filter(None, map(parse_numeral, with_digits))
    units = Counter(each.unit for each in found if is_numeric or not each.is_named)
    return 3 * max(units.values(), default=0) > len(words)


@lru_cache(maxsize=1 << 12)  # trying formats is slow, and many columns may share their words
def _suggested_formats(word: str) -> list[str]:
    """A date in ISO form fits all, and so suggests no other."""
    return [ISO] if parse_date(word) else date_formats(word)


def _with_dates(found: TypeCounts, text: pa.Array, formats: Collection[str]) -> TypeCounts:
    """The counts, with how many of the column's cells fit each of these formats."""
    is_iso = arrow_cells.matches(text, arrow_cells.ISO_DATE)
    if any(map(resembles_iso, formats)):
        is_iso[:] = False
    iso_days = pc.utf8_slice_codeunits(text.filter(is_iso), 0, len("2000-01-01"))
    others = text.filter(~is_iso)
    days = arrow_cells.days_and_clocks(others)[0] if ord(":") in arrow_cells.text_bytes(others) else others
    counts = Counter(found.formats)
    years = set(found.years)
    for pattern in set(formats) - set(counts):
        # Days repeat, where whole moments do not. But a year may follow the time.
        by_year = Counter[int]() if has_time(pattern) else _dates_by_year(days, pattern)
        by_year = by_year or _dates_by_year(others, pattern)
        counts[pattern] = by_year.total()
        if "%y" in pattern:
            years.update((pattern, year % 100) for year in by_year)
    return replace(
        found,
        iso=_dates_by_year(iso_days, ISO).total(),
        formats=+counts,
        years=frozenset(years),
        utc_offsets=found.utc_offsets | _written_offsets(text, formats),
    )


def _dates_by_year(text: pa.Array, pattern: str) -> Counter[int]:
    years: Counter[int] = Counter()
    distinct, counts = text.drop_null().value_counts().flatten()
    for cell, count in zip(distinct.to_pylist(), counts.to_pylist(), strict=True):
        if moment := parse_date(cell, pattern):
            years[moment.year] += count
    return years


def _written_offsets(text: pa.Array, formats: Collection[str]) -> frozenset[int]:
    timed = [cell for cell in _spread_sample(text).to_pylist() if ":" in cell or any(map(has_time, formats))]
    moments = filter(None, (parse_date(cell, pattern) for cell in timed for pattern in formats))
    offsets = {moment.utcoffset() for moment in moments}
    return frozenset(offset // timedelta(minutes=1) for offset in offsets if offset is not None)
