"""What a column's cells could be, counted chunk by chunk."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import cells
from polylogit.data.objects import MIXED
from polylogit.data.stack import Stack, stacks
from polylogit.dates import ISO, forms_of, parse_date, resembles_iso
from polylogit.missing import USUAL, Missing
from polylogit.numerals import NUMBER, quantity
from polylogit.table import Array

MANY = 20  # more distinct numbers than this are measurements, not the codes of categories
_PROBE = 256  # the cells of a chunk that suggest what to try on all of it
_SHORT_PROBE = 8  # the same, for what is slow to try
_MOST_UNITS = 8
_LONG = 50  # bytes
_WORD_START = 100  # enough characters to tell words apart, and more than any date has
_EARLY_DIGIT = re.compile("[^0-9]{0,24}[0-9]")  # after a weekday and a month, at the latest
_MAYBE_PLAIN = r"(?i)[-+.0-9e]+|[-+]?(?:inf|nan).*"  # every cell that Arrow casts to a number, and more


@dataclass(frozen=True)
class Known:
    """What the user or a model says of the columns, before any cell is seen."""

    missing: Missing = USUAL
    numbers: Collection[str] = ()  # the columns that hold numbers
    forms: Mapping[str, Collection[str]] = field(default_factory=dict)  # by column, forms that it may have


@dataclass(frozen=True)
class Evidence:
    """Counts of one column's cells that are not missing."""

    present: int = 0
    numbers: int = 0  # with either decimal mark, and any unit
    units: Counter[str] = field(default_factory=Counter)  # those by their unit, for the commonest units
    bracketed: int = 0  # those in parentheses
    repeats: int = 0  # those that came before in their chunk, counted only beside words or units
    whole: int = 0  # those with no mark, but for 0
    long: int = 0  # those with no mark, and four digits or more
    padded: str = ""  # one of three digits or more that starts with a zero
    marks: Counter[str] = field(default_factory=Counter)  # numbers that fit only this decimal mark
    unclear: Mapping[str, str] = field(default_factory=dict)  # by its mark, a number that fits both
    iso: int = 0  # dates that fit every form
    forms: Counter[str] = field(default_factory=Counter)  # the other dates that fit each form
    years: frozenset[tuple[str, int]] = frozenset()  # each form with the years of two digits that it finds
    date: str = ""  # one that is not in ISO form
    sizes: Counter[int] = field(default_factory=Counter)  # vectors of each size
    some_numbers: frozenset[object] = frozenset()  # distinct values, only enough to tell few from many
    some_words: frozenset[object] = frozenset()

    def __add__(self, other: "Evidence") -> "Evidence":
        both = {name: _joined(getattr(self, name), getattr(other, name)) for name in _PARTS}
        both["units"] = _commonest_units(both["units"])
        both["some_numbers"] = _some(both["some_numbers"])
        both["some_words"] = _some(both["some_words"])
        return Evidence(**both)


_PARTS = [each.name for each in fields(Evidence)]


def _joined(first: Any, second: Any) -> Any:
    """Counts are added, sets are united, and of examples the first is kept."""
    if not (first and second) or isinstance(first, str):
        return first or second
    return first + second if isinstance(first, int | Counter) else second | first


def _some(values: Collection[object]) -> frozenset[object]:
    return frozenset(list(values)[: MANY + 1])


def _commonest_units(units: Counter[str]) -> Counter[str]:
    return units if len(units) <= _MOST_UNITS else Counter(dict(units.most_common(_MOST_UNITS)))


def gather(columns: Mapping[str, pa.Array], known: Known) -> dict[str, Evidence]:
    evidence: dict[str, Evidence] = {}
    for stack in stacks(_written(columns)):
        text = _present(stack, known.missing)
        plain = _all_plain(text)
        plain &= ~_mark_is_open(_only(text, plain))
        evidence.update(_from_plain_numbers(text, plain))
        evidence.update(_from_text(text, ~plain, known))
    for name, column in columns.items():
        if column.type == MIXED:
            evidence[name] += _from_type(column.field(0))
        elif name not in evidence:
            evidence[name] = _from_type(column)
        # Such as %Y%m%d, which no cell suggests, since it looks like any other number.
        if (forms := known.forms.get(name)) and not cells.is_date(column.type):
            text = cells.without(cells.as_text(column), known.missing.among_numbers)
            probe = text.drop_null()[:_PROBE].to_pylist()
            if fitting := [form for form in forms if any(parse_date(cell, form) for cell in probe)]:
                evidence[name] = _with_dates(evidence[name], text, fitting)
    return {name: evidence[name] for name in columns}


def leaves_mark_open(columns: Mapping[str, pa.Array], missing: Missing) -> bool:
    """Whether the numbers in any of these columns could as well have a decimal comma as a point."""
    marked = (stack for stack in stacks(_written(columns)) if _has_marks(stack))
    return any(_mark_is_open(_present(stack, missing), dressed=True).any() for stack in marked)


def _written(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    return {name: cells.written(column) for name, column in columns.items()}


def _from_type(column: pa.Array) -> Evidence:
    present = len(column) - column.null_count
    if cells.is_number(column.type):
        return Evidence(present, present, Counter({"": present}), some_numbers=_distinct(column))
    if cells.is_date(column.type):
        return Evidence(present, iso=present)
    if cells.is_vector(column.type):
        return Evidence(present, sizes=_sizes(column))
    return Evidence()


def _distinct(column: pa.Array) -> frozenset[object]:
    return frozenset(column[:_PROBE].drop_null().unique()[: MANY + 1].to_pylist())


def _sizes(column: pa.Array) -> Counter[int]:
    return Counter(size for size in pc.list_value_length(cells.lists(column)).to_pylist() if size)


def _present(text: Stack, missing: Missing) -> Stack:
    nulled = cells.without(text.cells, missing.among_numbers)
    return text.where(np.asarray(nulled.is_valid()))


def _only(text: Stack, chosen: Array) -> Stack:
    """The stack with all but the `chosen` columns emptied."""
    return text.where(text.spread(chosen))


def _containing(text: Stack, mark: str) -> Array:
    return np.asarray(pc.match_substring(text.cells, mark))


def _has_marks(text: Stack) -> bool:
    utf8 = cells.text_bytes(text.cells)
    return ord(".") in utf8 or ord(",") in utf8


def _some_distinct(text: Stack) -> list[frozenset[object]]:
    distinct, _ = text.first(_PROBE).distinct()
    return list(map(frozenset, distinct.first(MANY + 1).lists()))


def _all_plain(text: Stack) -> Array:
    """Which columns hold only numbers as programs write them."""
    firsts = text.first(1)  # a cast that fails is slow, and most that would can be told from one cell
    plain: Array = firsts.totals(~cells.matches(firsts.cells, _MAYBE_PLAIN)) == 0
    if cells.plain_numbers(_only(text, plain).cells) is None:
        for index in np.flatnonzero(plain).tolist():
            plain[index] = cells.plain_numbers(text.column(index)) is not None
    return plain


def _mark_is_open(text: Stack, dressed: bool = False) -> Array:
    """Which columns have cells with a point or a comma, of which the first all fit a decimal comma.

    With `dressed`, they may have anything around them, such as a unit.
    """
    if not _has_marks(text):
        return np.zeros(len(text.names), bool)
    probe = text.where(_containing(text, ".") | _containing(text, ",")).first(_PROBE)
    around = "[^0-9.,]*" if dressed else ""
    misfits = probe.totals(~cells.matches(probe.cells, f"{around}(?:{NUMBER[',']}){around}"))
    is_open: Array = (probe.lengths > 0) & (misfits == 0)
    return is_open


def _whole_numbers(whole: Stack) -> list[dict[str, Any]]:
    """For each column, what its numbers with no mark tell."""
    first, lengths = cells.first_bytes(whole.cells)
    is_long = lengths - (first < ord("0")) > 3  # a sign is no digit
    has_zero = first == ord("0")
    padded = whole.where(has_zero & (lengths > 2)).first(1).lists()
    counts = zip(whole.totals(~has_zero).tolist(), whole.totals(is_long).tolist(), padded, strict=True)
    return [{"whole": count, "long": long, "padded": "".join(cell)} for count, long, cell in counts]


def _from_plain_numbers(text: Stack, chosen: Array) -> Iterator[tuple[str, Evidence]]:
    text = _only(text, chosen)
    present = text.lengths.tolist()
    pointed = text.totals(_containing(text, ".")) if _has_marks(text) else np.zeros(len(present), int)
    whole = _whole_numbers(_only(text, pointed == 0))
    some = _some_distinct(text)
    for at in np.flatnonzero(chosen).tolist():
        count = present[at]
        marks = Counter({".": int(pointed[at])})
        evidence = Evidence(
            count, count, Counter({"": count}), marks=marks, some_numbers=some[at], **whole[at]
        )
        yield text.names[at], evidence


def _from_text(text: Stack, chosen: Array, known: Known) -> Iterator[tuple[str, Evidence]]:
    if not chosen.any():
        return
    levels, counts = _levels(_only(text, chosen))
    digits, point, comma, units = _numbers_in(levels, counts, known)
    is_number = point | comma

    # Each of these lists has an item for every column.
    present = text.lengths.tolist()
    numbers = levels.totals(counts * is_number).tolist()
    bracketed = levels.totals(
        counts * (is_number & (cells.first_bytes(levels.cells)[0] == ord("(")))
    ).tolist()
    repeats = levels.totals((counts - 1) * is_number).tolist()
    only_point = levels.totals(counts * (point & ~comma)).tolist()
    only_comma = levels.totals(counts * (comma & ~point)).tolist()
    both = digits.where(point & comma)
    has = {mark: _containing(both, mark) for mark in ".,"}
    unclear = {mark: both.where(has[mark]).first(1).lists() for mark in has}
    whole = _whole_numbers(both.where(~(has["."] | has[","])))
    some_numbers = _some_distinct(levels.where(is_number))
    words = _first_words(levels.where(~is_number))
    some_words = _some_distinct(words)
    probes = list(map(_with_digits, words.lists()))

    for at in np.flatnonzero(chosen).tolist():
        maybe_vectors = any(word.startswith(("[", "(", "{")) for word in probes[at])
        evidence = Evidence(
            present=present[at],
            numbers=numbers[at],
            units=_with_bare(units[at], numbers[at]),
            bracketed=bracketed[at],
            repeats=repeats[at],
            marks=Counter({".": only_point[at], ",": only_comma[at]}),
            unclear={mark: found[at][0] for mark, found in unclear.items() if found[at]},
            sizes=_sizes(text.column(at)) if maybe_vectors else Counter(),
            some_numbers=some_numbers[at],
            some_words=some_words[at],
            **whole[at],
        )
        suggested = {word: _suggested_forms(word) for word in probes[at][:_SHORT_PROBE]}
        if forms := {form for fitting in suggested.values() for form in fitting}:
            example = next((word for word, fitting in suggested.items() if fitting not in ([], [ISO])), "")
            evidence = _with_dates(replace(evidence, date=example), text.column(at), forms)
        yield text.names[at], evidence


def _with_bare(units: Counter[str], numbers: int) -> Counter[str]:
    """The counts, with the numbers that have no unit."""
    if bare := numbers - units.total():
        units[""] = bare
    return _commonest_units(units)


def _levels(text: Stack) -> tuple[Stack, Array]:
    """The distinct cells and their counts. Long cells are slow to compare, and are all kept."""
    if len(cells.text_bytes(text.cells)) > _LONG * len(text.cells):
        return text, np.ones(len(text.cells), int)
    return text.distinct()


def _first_words(words: Stack) -> Stack:
    first = words.first(_PROBE)
    return first.with_cells(pc.utf8_slice_codeunits(first.cells, 0, _WORD_START))


def _with_digits(words: list[str]) -> list[str]:
    return list(filter(_EARLY_DIGIT.match, words))


def _numbers_in(levels: Stack, counts: Array, known: Known) -> tuple[Stack, Array, Array, list[Counter[str]]]:
    """The cells with each quantity as its digits, which fit each decimal mark, and each column's units."""
    point = cells.matches(levels.cells, NUMBER["."])
    comma = cells.matches(levels.cells, NUMBER[","])
    units: list[Counter[str]] = [Counter() for _ in levels.names]
    probes = _first_words(levels.where(~(point | comma)).first(4 * _SHORT_PROBE)).lists()
    named = zip(levels.names, probes, strict=True)
    dressed = np.array([_share_a_unit(probe, name in known.numbers) for name, probe in named])
    if not dressed.any():
        return levels, point, comma, units
    is_tried = levels.spread(dressed) & ~(point | comma)
    owners = levels.spread(np.arange(len(units)))[is_tried].tolist()
    found = list(map(quantity, levels.cells.filter(is_tried).to_pylist()))
    for owner, count, each in zip(owners, counts[is_tried].tolist(), found, strict=True):
        if each and each.unit:
            units[owner][each.unit] += count
    digits = pa.array([each.digits if each else "" for each in found], pa.string())
    point[is_tried] = cells.matches(digits, NUMBER["."])
    comma[is_tried] = cells.matches(digits, NUMBER[","])
    return levels.with_cells(pc.replace_with_mask(levels.cells, is_tried, digits)), point, comma, units


def _share_a_unit(words: list[str], is_numeric: bool) -> bool:
    """Whether many of these are numbers that are dressed alike. It is slow to look into every word."""
    with_digits = _with_digits(words)
    if 3 * len(with_digits) <= len(words):
        return False
    found = filter(None, map(quantity, with_digits))
    units = Counter(each.unit for each in found if is_numeric or not each.is_named)
    return 3 * max(units.values(), default=0) > len(words)


@lru_cache(maxsize=1 << 12)  # trying forms is slow, and many columns may share their words
def _suggested_forms(word: str) -> list[str]:
    """A date in ISO form fits all, and so suggests no other."""
    return [ISO] if parse_date(word) else forms_of(word)


def _with_dates(evidence: Evidence, text: pa.Array, forms: Collection[str]) -> Evidence:
    """The evidence, with how many of the column's cells fit each of these forms."""
    is_iso = cells.matches(text, cells.ISO_START)
    if any(map(resembles_iso, forms)):
        is_iso[:] = False
    is_iso[is_iso.copy()] = ~np.isnat(cells.dates(text.filter(is_iso), ISO))
    counts = Counter(evidence.forms)
    years = set(evidence.years)
    others = text.filter(~is_iso)
    for form in set(forms) - set(counts):
        moments = cells.dates(others, form)
        moments = moments[~np.isnat(moments)]
        counts[form] = len(moments)
        if "%y" in form:
            years.update(
                (form, year) for year in np.unique(moments.astype("datetime64[Y]").view(int) + 1970).tolist()
            )
    return replace(evidence, iso=int(is_iso.sum()), forms=+counts, years=frozenset(years))
