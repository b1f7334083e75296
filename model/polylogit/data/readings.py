"""From the evidence of a whole input to how each of its columns is read."""

from collections import Counter
from collections.abc import Collection, Mapping

from polylogit.data.evidence import MANY, Evidence
from polylogit.data.options import ReadOptions
from polylogit.dates import ISO, order_of
from polylogit.errors import DataError, quoted
from polylogit.numerals import PERCENT, commonest, decimal_mark, is_plain_unit, is_same_unit
from polylogit.schema.fields import Field
from polylogit.table import CellType, Reading

_FEW = 3  # this many distinct words among measurements are notes, however often they appear
_STEPS = 10  # up to here, whole numbers with a unit are categories, such as 36 months and 60 months


def decide(
    evidence: Mapping[str, Evidence],
    wanted: Mapping[str, CellType | None],
    options: ReadOptions,
    delimiter: str | None,
    trained: Mapping[str, Field],
) -> dict[str, Reading]:
    """A reading for each wanted column. What one column leaves open, the input's other columns may settle."""
    kinds = {name: kind or _kind(evidence[name], options.date_format) for name, kind in wanted.items()}
    marks = {mark for name in wanted if kinds[name] == "number" for mark in commonest(evidence[name].marks)}
    forms = {name: commonest(evidence[name].forms) for name in wanted if kinds[name] == "date"}
    settled = {order_of(best[0]) for best in forms.values() if len(best) == 1}

    def numbers(name: str, column: Evidence, known: Field | None) -> Reading:
        mark = options.decimal or decimal_mark(
            name,
            column.marks,
            column.unclear,
            elsewhere=marks,
            delimiter=delimiter,
            trained=(known and known.format) or ".",
            seems_grouped=not known and column.whole > 0 and not column.long,
        )
        if known:
            return Reading("number", decimal=mark, unit=known.unit)
        if wanted[name] is None:  # 950 beside 1.2k is not in the same unit
            unit = _unit(column.units)
            return Reading("number", decimal=mark, unit=unit, needs_unit=bool(unit), padded=column.padded)
        unit = _unit(column.units - Counter({"": column.numbers}))
        return Reading("number", decimal=mark, unit=unit, needs_unit=unit == PERCENT)

    def dates(name: str, column: Evidence, known: Field | None) -> Reading:
        own = (known and known.format) or ""
        stated = options.date_format
        if stated and (column.forms[stated] or not column.forms):
            return Reading("date", form=stated)
        orders = [{options.date_order or ""}, settled, {order_of(own)}]
        return Reading("date", form=_form(name, column, orders))

    def reading(name: str, kind: CellType) -> Reading:
        column = evidence[name]
        known = trained.get(name)
        if kind == "number":
            return numbers(name, column, known)
        if kind == "date":
            return dates(name, column, known)
        if kind == "vector":
            size = known.size if known else 0
            return Reading(kind, size=size or max(commonest(column.sizes), default=0))
        return Reading(kind)

    return {name: reading(name, kind) for name, kind in kinds.items()}


def _unit(units: Counter[str]) -> str:
    return min(commonest(units), default="")


def _nearly_all(count: int, total: int, one_in: int) -> bool:
    return 2 * count > total and total - count <= max(1, total // one_in)


def _kind(column: Evidence, stated_form: str | None) -> CellType:
    """What nearly all of the cells are. The few that are not are then refused by name, as stray cells."""
    if stated_form and _nearly_all(column.iso + column.forms[stated_form], column.present, 10):
        return "date"
    if _holds_numbers(column):
        return "number"
    dates = column.iso + max(column.forms.values(), default=0)
    if _nearly_all(dates, column.present, 10) or _mixed_orders(column):
        return "date"
    return "vector" if _nearly_all(max(column.sizes.values(), default=0), column.present, 10) else "string"


def _holds_numbers(column: Evidence) -> bool:
    unit = _unit(column.units)
    alike = sum(count for each, count in column.units.items() if is_same_unit(each, unit))
    distinct = len(column.some_numbers)
    has_fractions = column.marks.total() > 0 or bool(column.unclear)
    if unit and distinct <= _STEPS and (alike < column.present or not (has_fractions or is_plain_unit(unit))):
        return False
    # A check letter, as in 160721575V, is no unit.
    if len(unit) == 1 and unit.isupper() and not has_fractions and not column.repeats:
        return False
    if column.bracketed == column.numbers:  # (1,25) alone could as well be a pair
        return False
    if _nearly_all(alike, column.present, 50):
        return True
    is_mostly_numbers = _nearly_all(alike, column.present, 10) or len(column.some_words) <= _FEW
    return distinct > MANY and is_mostly_numbers and _nearly_all(alike, column.numbers, 10)


def _mixed_orders(column: Evidence) -> bool:
    """Whether the cells are dates, some with the day first and some with the month."""
    counts: dict[str, int] = {}
    for form, count in column.forms.items():
        counts[order_of(form)] = max(count, counts.get(order_of(form), 0))
    if not {"dmy", "mdy"} <= counts.keys():
        return False
    return column.iso + counts["dmy"] + counts["mdy"] >= column.present


def _form(name: str, column: Evidence, orders: list[set[str]]) -> str:
    """The form that fits most cells. Of several, the first of `orders` to leave one chooses."""
    # By order, since May is both a month's whole name and its short one.
    fitting = {order_of(form): form for form in sorted(commonest(column.forms))}
    for preferred in orders:
        if len(chosen := [order for order in fitting if order in preferred]) == 1:
            return fitting[chosen[0]]
    likely = [form for form in fitting.values() if _is_likely(form, fitting.values(), column)]
    if len(likely) <= 1:
        return likely[0] if likely else ISO
    start = f"In column {quoted(name)}, dates such as {quoted(column.date)} could have"
    if set(map(order_of, likely)) == {"dmy", "mdy"}:
        raise DataError(
            f"{start} the day or the month first. Say which with --date-order dmy or --date-order mdy."
        )
    choices = " or ".join(f"--date-format {quoted(form)}" for form in likely)
    raise DataError(f"{start} the year first or last. Say which with {choices}.")


def _is_likely(form: str, rivals: Collection[str], column: Evidence) -> bool:
    """Some forms are seldom meant where another fits as well."""
    if form.startswith("%m.") and any(rival.startswith("%d.") for rival in rivals):
        return False
    if not form.startswith("%y") or len(rivals) == 1:
        return True
    # The first part is taken for the year only if the last looks like days, and it does not itself.
    first = {year % 100 for each, year in column.years if each == form}
    last = {year % 100 for each, year in column.years if each in rivals and each != form}
    return _look_like_days(last) and not _look_like_days(first)


def _look_like_days(numbers: set[int]) -> bool:
    return numbers == {1} or max(numbers, default=0) >= 28
