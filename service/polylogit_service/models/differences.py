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
    """The live version and an older one differ in order, and nothing says which order callers expect."""

    live: str
    columns: str | None  # an older version that has the same columns in another order
    classes: str | None  # an older version that has the same classes in another order

    def describe(self) -> str:
        reordered = []
        if self.columns:
            reordered.append(f"the columns of version {self.columns}")
        if self.classes:
            reordered.append(f"the classes of version {self.classes}")
        older = " and ".join(reordered)
        return (
            f"version {self.live} has {older} in another order, so a request that relies on that order is "
            "refused until `polylogit route` names the live version"
        )

    def check_columns(self) -> None:
        """Refuse rows whose values have no names, if the order of the columns is ambiguous."""
        if self.columns:
            raise Conflict(f"{self.describe()}. Meanwhile, name the columns or a version")

    def check_classes(self) -> None:
        """Refuse a reply whose probabilities have no names, if the order of the classes is ambiguous."""
        if self.classes:
            raise Conflict(f"{self.describe()}. Meanwhile, ask /predict for JSON, or name a version")


def ambiguity(live: ServedModel, older: Iterable[ServedModel]) -> Ambiguity | None:
    """Return the ambiguity of order between the live version and older ones, if there is any."""
    columns = None
    classes = None
    for model in older:
        if _is_reordered(model.schema.names, live.schema.names):
            columns = model.version
        if _is_reordered(model.predictor.classes, live.predictor.classes):
            classes = model.version
    return Ambiguity(live.version, columns, classes) if columns or classes else None


def _is_reordered(own: Sequence[object], live: Sequence[object]) -> bool:
    return list(own) != list(live) and set(map(repr, own)) == set(map(repr, live))


def differences(model: ServedModel, live: ServedModel) -> str:
    """Describe how a version differs from the live one.

    The text is empty if the live one's callers can call it.
    """
    live_fields = {field.name: field for field in live.schema.fields}
    shared = [field for field in model.schema.fields if field.name in live_fields]
    changed = [field.name for field in shared if not _reads_alike(field, live_fields[field.name])]
    phrases = _list_differences("columns", model.schema.names, live.schema.names)
    if changed:
        phrases.append(f"it takes another kind of value in {listed(changed, _MAX_NAMED)}")
    if live.pictures and not model.pictures and not phrases:
        phrases.append("it takes no pictures")
    phrases += _list_differences("classes", model.predictor.classes, live.predictor.classes)
    return "; ".join(phrases)


def _reads_alike(field: Field, live: Field) -> bool:
    """Return whether the cells that callers send to the live version are accepted, and mean the same.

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


def _list_differences(what: str, own: Sequence[object], live: Sequence[object]) -> list[str]:
    phrases = []
    if added := _not_in(live, own):
        phrases.append(f"it adds the {what} {listed(added, _MAX_NAMED)}")
    if missing := _not_in(own, live):
        phrases.append(f"it lacks the {what} {listed(missing, _MAX_NAMED)}")
    if _is_reordered(own, live):
        phrases.append(f"its {what} are in another order")
    return phrases


def _not_in(known: Sequence[object], items: Sequence[object]) -> list[object]:
    """Return the items that are not known. True, 1 and 1.0 are equal in Python, but not in a reply."""
    written = set(map(repr, known))
    return [item for item in items if repr(item) not in written]
