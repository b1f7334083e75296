"""How a version differs from the live one, in what callers send and get."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from polylogit.errors import listed
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import CategoryField, Field, TextField
from polylogit.schema.number_field import NumberField
from polylogit.schema.numbers import CellError
from polylogit.values.dates import RIVAL_ORDERS, order_of
from polylogit.values.numerals import is_same_unit
from polylogit_service.errors import Conflict
from polylogit_service.models.served_model import ServedModel

_MAX_NAMED = 5


class Ambiguity(NamedTuple):
    """Nothing says whether callers expect the order of the live version, or that of an older one."""

    live: str
    columns: str | None  # an older version that has the same columns in another order
    classes: str | None  # and one that has the same classes so

    def describe(self) -> str:
        reordered = {"columns": self.columns, "classes": self.classes}
        older = " and ".join(f"the {what} of version {each}" for what, each in reordered.items() if each)
        return (
            f"version {self.live} has {older} in another order, so a request that relies on that order is "
            "refused until `polylogit route` names the live version"
        )

    def check_columns(self) -> None:
        """For rows whose values have no names."""
        if self.columns:
            raise Conflict(f"{self.describe()}. Meanwhile, name the columns or a version")

    def check_classes(self) -> None:
        """For a reply whose probabilities have no names."""
        if self.classes:
            raise Conflict(f"{self.describe()}. Meanwhile, ask /predict for JSON, or name a version")


def ambiguity(live: ServedModel, older: Iterable[ServedModel]) -> Ambiguity | None:
    columns = classes = None
    for model in older:
        if _is_reordered(model.schema.names, live.schema.names):
            columns = model.version
        if _is_reordered(model.predictor.classes, live.predictor.classes):
            classes = model.version
    return Ambiguity(live.version, columns, classes) if columns or classes else None


def _is_reordered(own: Sequence[object], live: Sequence[object]) -> bool:
    return list(own) != list(live) and set(map(repr, own)) == set(map(repr, live))


def differences(model: ServedModel, live: ServedModel) -> str:
    """In words, or empty if a caller of one can call the other."""
    live_fields = {field.name: field for field in live.schema.fields}
    shared = [field for field in model.schema.fields if field.name in live_fields]
    changed = [field.name for field in shared if not _reads_alike(field, live_fields[field.name])]
    found = _of_lists("columns", model.schema.names, live.schema.names)
    if changed:
        found.append(f"it takes another kind of value in {listed(changed, _MAX_NAMED)}")
    if live.pictures and not model.pictures and not found:
        found.append("it takes no pictures")
    return "; ".join(found + _of_lists("classes", model.predictor.classes, live.predictor.classes))


def _reads_alike(field: Field, live: Field) -> bool:
    """Whether the cells that callers send to the live version are taken, and mean the same.

    Training chooses a column's kind from its rows, so a retrain may well choose another.
    """
    if live.ignored or not field.is_read:
        return True
    if isinstance(live, CategoryField | TextField):
        return isinstance(field, CategoryField | TextField)
    if isinstance(live, NumberField) and isinstance(field, CategoryField):
        return _takes_numbers(field)  # as postcodes are, once one has a leading zero
    if isinstance(live, NumberField) and isinstance(field, NumberField):
        keeps_unit = not live.unit or is_same_unit(field.unit, live.unit)
        return keeps_unit and {field.decimal, live.decimal} != {".", ","}
    if isinstance(live, DateField) and isinstance(field, DateField):
        order = order_of(live.format)
        return order not in RIVAL_ORDERS or order == order_of(field.format)
    return (field.kind, field.size) == (live.kind, live.size)


def _takes_numbers(field: CategoryField) -> bool:
    try:
        field.read(1)
    except CellError:
        return False
    return True


def _of_lists(what: str, own: Sequence[object], live: Sequence[object]) -> list[str]:
    found = []
    for verb, having, lacking in (("adds", own, live), ("lacks", live, own)):
        written = set(map(repr, lacking))  # True, 1 and 1.0 are equal in Python, but not in a reply
        if items := [item for item in having if repr(item) not in written]:
            found.append(f"it {verb} the {what} {listed(items, _MAX_NAMED)}")
    if _is_reordered(own, live):
        found.append(f"its {what} are in another order")
    return found
