"""How a version differs from the live one, in what callers send and get."""

from collections.abc import Sequence

from polylogit.errors import listed
from polylogit.schema.fields import Field
from polylogit_service.models.served import ServedModel

_MOST_NAMED = 5


def differences(model: ServedModel, live: ServedModel) -> str:
    """In words, or empty if a caller of one can call the other."""
    live_fields = {field.name: field for field in live.schema.fields}
    changed = [
        field.name for field in model.schema.used if _takes_other_cells(field, live_fields.get(field.name))
    ]
    found = _of_lists("columns", model.schema.names, live.schema.names)
    if changed:
        found.append(f"it takes another kind of value in {listed(changed, _MOST_NAMED)}")
    return "; ".join(found + _of_lists("classes", model.predictor.classes, live.predictor.classes))


def _takes_other_cells(field: Field, live: Field | None) -> bool:
    """A record for the live version may leave out a column which that one ignores."""
    if live is None:
        return False
    return bool(live.ignored) or (field.kind, field.size) != (live.kind, live.size)


def _of_lists(what: str, own: Sequence[object], live: Sequence[object]) -> list[str]:
    found = []
    for verb, having, lacking in (("adds", own, live), ("lacks", live, own)):
        written = set(map(repr, lacking))  # True, 1 and 1.0 are equal in Python, but not in a reply
        if items := [item for item in having if repr(item) not in written]:
            found.append(f"it {verb} the {what} {listed(items, _MOST_NAMED)}")
    if not found and list(own) != list(live):
        found.append(f"its {what} are in another order")
    return found
