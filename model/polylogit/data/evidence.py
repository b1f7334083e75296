"""What a column's cells could be, counted chunk by chunk, and the reading that the whole input settles on."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import cells
from polylogit.data.options import ReadOptions
from polylogit.data.stack import Stack, stacks
from polylogit.dates import FORMS, ISO, MONTH_FIRST, parse_date
from polylogit.errors import DataError, quoted
from polylogit.numerals import MEASURE, NUMBER, commonest, decimal_mark
from polylogit.schema.fields import Field
from polylogit.table import NO_NUMBER, Array, CellType

_MANY = 20  # more distinct numbers than this are measurements, not the codes of categories
_FEW = 3  # this many distinct words among measurements are notes, however often they appear
_PROBE = 256  # the cells of a chunk that suggest what to try on all of it
_WORD_START = 100  # enough characters to tell words apart, and more than any date has
_MAYBE_PLAIN = r"(?i)[-+.0-9e]+|[-+]?(?:inf|nan).*"  # every cell that Arrow casts to a number, and more
_THREE_PARTS = re.compile(r"\W*\w+\W+\w+\W+\w")  # as a day, a month and a year are in every form


@dataclass(frozen=True)
class Reading:
    """How one column is to be read."""

    kind: CellType
    decimal: str = "."
    form: str = ISO
    size: int = 0


@dataclass(frozen=True)
class Evidence:
    """Counts of one column's cells that are not missing."""

    present: int = 0
    numbers: int = 0  # with either decimal mark
    measures: int = 0
    marks: Counter[str] = field(default_factory=Counter)  # numbers that fit only this decimal mark
    unclear: Mapping[str, str] = field(default_factory=dict)  # by its mark, a number that fits both
    forms: Counter[str] = field(default_factory=Counter)  # dates that fit each form
    date: str = ""  # one that is not in ISO form
    sizes: Counter[int] = field(default_factory=Counter)  # vectors of each size
    some_numbers: frozenset[object] = frozenset()  # distinct values, only enough to tell few from many
    some_words: frozenset[object] = frozenset()

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.present + other.present,
            self.numbers + other.numbers,
            self.measures + other.measures,
            self.marks + other.marks,
            {**other.unclear, **self.unclear},
            self.forms + other.forms,
            self.date or other.date,
            self.sizes + other.sizes,
            _some(self.some_numbers | other.some_numbers),
            _some(self.some_words | other.some_words),
        )


def _some(values: Collection[object]) -> frozenset[object]:
    return frozenset(list(values)[: _MANY + 1])


def gather(columns: Mapping[str, pa.Array]) -> dict[str, Evidence]:
    evidence: dict[str, Evidence] = {}
    for stack in stacks(columns):
        text = _present(stack)
        plain = _all_plain(text)
        plain &= ~_mark_is_open(_only(text, plain))
        evidence.update(_from_plain_numbers(text, plain))
        evidence.update(_from_text(text, ~plain))
    return {name: evidence.get(name) or _from_type(column) for name, column in columns.items()}


def leaves_mark_open(columns: Mapping[str, pa.Array]) -> bool:
    """Whether the numbers in any of these columns could as well have a decimal comma as a point."""
    marked = (stack for stack in stacks(columns) if _has_marks(stack))
    return any(_mark_is_open(_present(stack)).any() for stack in marked)


def _from_type(column: pa.Array) -> Evidence:
    present = len(column) - column.null_count
    if cells.is_number(column.type):
        return Evidence(present, present, some_numbers=_distinct(column))
    if cells.is_date(column.type):
        return Evidence(present, forms=Counter(dict.fromkeys(FORMS, present)))
    if cells.is_vector(column.type):
        return Evidence(present, sizes=_sizes(column))
    return Evidence()


def _distinct(column: pa.Array) -> frozenset[object]:
    return frozenset(column[:_PROBE].drop_null().unique()[: _MANY + 1].to_pylist())


def _sizes(column: pa.Array) -> Counter[int]:
    return Counter(size for size in pc.list_value_length(cells.lists(column)).to_pylist() if size)


def _present(text: Stack) -> Stack:
    nulled = cells.without(text.cells, NO_NUMBER)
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
    return list(map(frozenset, distinct.first(_MANY + 1).lists()))


def _all_plain(text: Stack) -> Array:
    """Which columns hold only numbers as programs write them."""
    firsts = text.first(1)  # a cast that fails is slow, and most that would can be told from one cell
    plain: Array = firsts.totals(~cells.matches(firsts.cells, _MAYBE_PLAIN)) == 0
    if cells.plain_numbers(_only(text, plain).cells) is None:
        for index in np.flatnonzero(plain).tolist():
            plain[index] = cells.plain_numbers(text.column(index)) is not None
    return plain


def _mark_is_open(text: Stack) -> Array:
    """Which columns have cells with a point or a comma, of which the first all fit a decimal comma."""
    if not _has_marks(text):
        return np.zeros(len(text.names), bool)
    probe = text.where(_containing(text, ".") | _containing(text, ",")).first(_PROBE)
    misfits = probe.totals(~cells.matches(probe.cells, NUMBER[","]))
    is_open: Array = (probe.lengths > 0) & (misfits == 0)
    return is_open


def _from_plain_numbers(text: Stack, chosen: Array) -> Iterator[tuple[str, Evidence]]:
    text = _only(text, chosen)
    present = text.lengths.tolist()
    pointed = text.totals(_containing(text, ".")).tolist()
    some = _some_distinct(text)
    for at in np.flatnonzero(chosen).tolist():
        marks = Counter({".": pointed[at]})
        yield text.names[at], Evidence(present[at], present[at], marks=marks, some_numbers=some[at])


def _from_text(text: Stack, chosen: Array) -> Iterator[tuple[str, Evidence]]:
    if not chosen.any():
        return
    levels, counts = _only(text, chosen).distinct()
    point = cells.matches(levels.cells, NUMBER["."])
    comma = cells.matches(levels.cells, NUMBER[","])
    measure = cells.matches(levels.cells, MEASURE) & ~(point | comma)
    figure = point | comma | measure

    # Each of these lists has an item for every column.
    present = text.lengths.tolist()
    numbers = levels.totals(counts * (point | comma)).tolist()
    measures = levels.totals(counts * measure).tolist()
    only_point = levels.totals(counts * (point & ~comma)).tolist()
    only_comma = levels.totals(counts * (comma & ~point)).tolist()
    both = levels.where(point & comma)
    unclear = {mark: both.where(_containing(both, mark)).first(1).lists() for mark in ".,"}
    some_numbers = _some_distinct(levels.where(figure))
    words = levels.where(~figure).first(_PROBE)
    some_words = _some_distinct(words.with_cells(pc.utf8_slice_codeunits(words.cells, 0, _WORD_START)))
    probes = [[word for word in column if any(map(str.isdigit, word[:12]))] for column in words.lists()]

    for at in np.flatnonzero(chosen).tolist():
        maybe_dates = probes[at][:8]
        maybe_vectors = any(word.startswith("[") for word in probes[at])
        evidence = Evidence(
            present=present[at],
            numbers=numbers[at],
            measures=measures[at],
            marks=Counter({".": only_point[at], ",": only_comma[at]}),
            unclear={mark: found[at][0] for mark, found in unclear.items() if found[at]},
            forms=_forms(text, at, maybe_dates),
            date=next((word for word in maybe_dates if ISO not in _fitting_forms(word)), ""),
            sizes=_sizes(text.column(at)) if maybe_vectors else Counter(),
            some_numbers=some_numbers[at],
            some_words=some_words[at],
        )
        yield text.names[at], evidence


def _forms(text: Stack, index: int, probe: list[str]) -> Counter[str]:
    """How many of a column's cells fit each form. Only the forms that the probe suggests are tried."""
    fitting = {form for word in probe for form in _fitting_forms(word)}
    if not fitting:
        return Counter()
    counts = {form: int((~np.isnat(cells.dates(text.column(index), form))).sum()) for form in fitting}
    return Counter({form: counts.get(form, counts.get(ISO, 0)) for form in FORMS})


def _fitting_forms(word: str) -> list[str]:
    """The forms that one cell suggests. A date in ISO form fits all, and so suggests no other."""
    if len(word) > _WORD_START or not _THREE_PARTS.match(word):
        return []
    return _tried_forms(word)


@lru_cache(maxsize=1 << 12)  # trying every form takes milliseconds, and many columns may share their words
def _tried_forms(word: str) -> list[str]:
    return [ISO] if parse_date(word) else [form for form in FORMS if parse_date(word, form)]


def decide(
    evidence: Mapping[str, Evidence],
    wanted: Mapping[str, CellType | None],
    options: ReadOptions,
    delimiter: str | None,
    trained: Mapping[str, Field],
) -> dict[str, Reading]:
    """A reading for each wanted column. What one column leaves open, the input's other columns may settle."""
    kinds = {name: kind or _kind(evidence[name]) for name, kind in wanted.items()}
    marks = {mark for name in wanted if kinds[name] == "number" for mark in commonest(evidence[name].marks)}
    forms = {name: commonest(evidence[name].forms) for name in wanted if kinds[name] == "date"}
    settled = {best[0] for best in forms.values() if len(best) == 1}

    def reading(name: str, kind: CellType) -> Reading:
        column = evidence[name]
        known = trained.get(name)
        form = known.format if known else None
        if kind == "number":
            mark = options.decimal or decimal_mark(
                name, column.marks, column.unclear, elsewhere=marks, delimiter=delimiter, trained=form or "."
            )
            return Reading(kind, decimal=mark)
        if kind == "date":
            preferred = [_ORDERS.get(options.date_order or "", ()), settled, [form or ""]]
            return Reading(kind, form=_form(name, forms[name], preferred, column.date))
        if kind == "vector":
            size = known.size if known else 0
            return Reading(kind, size=size or max(commonest(column.sizes), default=0))
        return Reading(kind)

    return {name: reading(name, kind) for name, kind in kinds.items()}


_ORDERS: dict[str, Collection[str]] = {"dmy": MONTH_FIRST.keys(), "mdy": MONTH_FIRST.values()}


def _kind(column: Evidence) -> CellType:
    """What nearly all of the cells are. The few that are not are then refused by name, as stray cells."""

    def nearly_all(count: int, one_in: int) -> bool:
        return 2 * count > column.present and column.present - count <= max(1, column.present // one_in)

    figures = column.numbers + column.measures
    many = len(column.some_numbers) > _MANY
    if nearly_all(column.numbers, 50) or (
        many and (nearly_all(figures, 10) or len(column.some_words) <= _FEW)
    ):
        return "number"
    if nearly_all(max(column.forms.values(), default=0), 10) or _mixed_orders(column):
        return "date"
    return "vector" if nearly_all(max(column.sizes.values(), default=0), 10) else "string"


def _mixed_orders(column: Evidence) -> bool:
    """Whether the cells are dates, some with the day first and some with the month."""
    counts = [(column.forms[day], column.forms[month]) for day, month in MONTH_FIRST.items()]
    return any(min(pair) > 0 and sum(pair) >= column.present for pair in counts)


def _form(name: str, fitting: list[str], preferred: list[Collection[str]], example: str) -> str:
    if not any(day in fitting and month in fitting for day, month in MONTH_FIRST.items()) or ISO in fitting:
        return min(fitting, key=FORMS.index, default=ISO)
    for forms in preferred:
        if len(chosen := [form for form in fitting if form in forms]) == 1:
            return chosen[0]
    raise DataError(
        f"In column {quoted(name)}, dates such as {quoted(example)} could have the day or the month first. "
        "Say which with --date-order dmy or --date-order mdy."
    )
