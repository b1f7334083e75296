"""What a column's cells could be, counted chunk by chunk, and the reading that the whole input settles on."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polylogit.data import cells
from polylogit.data.options import ReadOptions
from polylogit.dates import FORMS, ISO, MONTH_FIRST, parse_date
from polylogit.errors import DataError, quoted
from polylogit.table import NO_NUMBER

K = TypeVar("K")
CellType: TypeAlias = Literal["number", "date", "vector", "string", "verbatim"]

_MANY = 20  # more distinct numbers than this are measurements, not the codes of categories
_FEW = 3  # this many distinct words among measurements are notes, however often they appear
_PROBE = 256  # the cells of a chunk that suggest what to try on all of it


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


def gather(column: pa.Array) -> Evidence:
    present = len(column) - column.null_count
    if cells.is_number(column.type):
        return Evidence(present, present, some_numbers=_distinct(column))
    if cells.is_date(column.type):
        return Evidence(present, forms=Counter(dict.fromkeys(FORMS, present)))
    if cells.is_vector(column.type):
        return Evidence(present, sizes=_sizes(column))
    if cells.is_sparse(column.type):
        return Evidence()
    text = cells.without(column, NO_NUMBER).drop_null()
    if cells.plain_numbers(text) is not None:
        pointed = text.filter(pc.match_substring(text, "."))
        if not len(pointed) or not cells.matches(pointed[:_PROBE], cells.NUMBER[","]).all():
            return Evidence(
                len(text), len(text), marks=Counter({".": len(pointed)}), some_numbers=_distinct(text)
            )
    return _from_text(text)


def _distinct(column: pa.Array) -> frozenset[object]:
    return frozenset(column[:_PROBE].drop_null().unique()[: _MANY + 1].to_pylist())


def _sizes(column: pa.Array) -> Counter[int]:
    return Counter(size for size in pc.list_value_length(cells.lists(column)).to_pylist() if size)


def _from_text(text: pa.Array) -> Evidence:
    levels, tally = text.value_counts().flatten()
    counts = np.asarray(tally)
    point, comma = (cells.matches(levels, cells.NUMBER[mark]) for mark in ".,")
    measure = cells.matches(levels, cells.MEASURE) & ~(point | comma)
    both, words = levels.filter(point & comma), levels.filter(~(point | comma | measure))
    marked = {mark: both.filter(pc.match_substring(both, mark)) for mark in ".,"}
    probe = [word for word in words[:_PROBE].to_pylist() if any(map(str.isdigit, word[:12]))]
    return Evidence(
        present=len(text),
        numbers=int(counts[point | comma].sum()),
        measures=int(counts[measure].sum()),
        marks=Counter({".": int(counts[point & ~comma].sum()), ",": int(counts[comma & ~point].sum())}),
        unclear={mark: found[0].as_py() for mark, found in marked.items() if len(found)},
        forms=_forms(text, probe[:8]),
        date=next((word for word in probe[:8] if not parse_date(word)), ""),
        sizes=_sizes(text) if any(word.startswith("[") for word in probe) else Counter(),
        some_numbers=_distinct(levels.filter(point | comma | measure)),
        some_words=_distinct(pc.utf8_slice_codeunits(words[:_PROBE], 0, 100)),
    )


def _forms(text: pa.Array, probe: list[str]) -> Counter[str]:
    """How many cells fit each form. Only the forms that the probe suggests are tried."""
    others = [word for word in probe if not parse_date(word)]
    fitting = {form for form in FORMS if any(parse_date(word, form) for word in others)}
    counts = {form: int((~np.isnat(cells.dates(text, form))).sum()) for form in fitting}
    iso = int((~np.isnat(cells.dates(text, ISO))).sum()) if len(others) < len(probe) else 0
    return Counter({form: counts.get(form, iso) for form in FORMS})


def decide(
    evidence: Mapping[str, Evidence],
    wanted: Mapping[str, CellType | None],
    options: ReadOptions,
    delimiter: str | None,
    formats: Mapping[str, str],
) -> dict[str, Reading]:
    """A reading for each wanted column. What one column leaves open, the input's other columns may settle."""
    kinds = {name: kind or _kind(evidence[name]) for name, kind in wanted.items()}
    marks = {mark for name in wanted if kinds[name] == "number" for mark in _best(evidence[name].marks)}
    forms = {name: _best(evidence[name].forms) for name in wanted if kinds[name] == "date"}
    settled = {best[0] for best in forms.values() if len(best) == 1}

    def reading(name: str, kind: CellType) -> Reading:
        if kind == "number":
            mark = options.decimal or _decimal(name, evidence[name], marks, delimiter, formats.get(name, "."))
            return Reading(kind, decimal=mark)
        if kind == "date":
            preferred = [_ORDERS.get(options.date_order or "", ()), settled, [formats.get(name, "")]]
            return Reading(kind, form=_form(name, forms[name], preferred, evidence[name].date))
        if kind == "vector":
            return Reading(kind, size=max(_best(evidence[name].sizes), default=0))
        return Reading(kind)

    return {name: reading(name, kind) for name, kind in kinds.items()}


_ORDERS: dict[str, Collection[str]] = {"dmy": MONTH_FIRST.keys(), "mdy": MONTH_FIRST.values()}


def _best(counts: Counter[K]) -> list[K]:
    most = max(counts.values(), default=0)
    return [key for key, count in counts.items() if count == most > 0]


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


def _decimal(name: str, column: Evidence, elsewhere: set[str], delimiter: str | None, trained: str) -> str:
    if own := _best(column.marks):
        return own[0]
    if not column.unclear:
        return "."
    if len(elsewhere) == 1 and ("," in column.unclear or delimiter != "," or trained == ","):
        return next(iter(elsewhere))
    if trained == "," and "." not in column.unclear:
        return ","
    # Programs write decimal points, and semicolons are the only sign of a country that does not.
    if trained == "." and (delimiter == "," or ("," not in column.unclear and delimiter != ";")):
        return "."
    example = quoted(next(iter(column.unclear.values())))
    raise DataError(
        f"In column {quoted(name)}, {example} could have a decimal mark or a thousands separator. "
        "Name the decimal mark with --decimal . or --decimal ,"
    )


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
