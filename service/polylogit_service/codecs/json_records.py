"""The fast way to read JSON records: straight into column order, without making a dict of each.

It takes {"instances": [RECORD, ...]} with the fields' exact names, in any order and beside any other keys. It
checks only the cells' types, and leaves their meaning to `validate`. Any other body is left to the protocol's
general reader.
"""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Annotated, Any, Protocol

import msgspec
import orjson

from polylogit.errors import quoted
from polylogit.runtime.predictor import Predictor
from polylogit.schema.batches import TypedRow
from polylogit.schema.fields import CategoryField, Field
from polylogit.schema.number_field import NumberField
from polylogit.schema.numbers import FLOAT32_MAX
from polylogit.schema.schema import Schema
from polylogit_service.codecs.json_body import DECODE_ERRORS, check_depth, instances_json
from polylogit_service.engine.request import ParserSpeed, Reader, Request
from polylogit_service.models.served_model import ServedModel

# msgspec looks for a key that is out of order among all the others, which is slow for a wide model.
MAX_FIELDS = 128
# Listing more levels of a category would hold up the request that first needs the decoder.
MAX_LEVELS = 1000

_STRICT_DEPTH = 4  # the body, its list, a record and a vector
_LENIENT_BODIES = 16  # after which the strict decoder is tried again

# A larger number is left to the general reader, whose message shows it as it was written.
_NUMBER: Any = Annotated[float, msgspec.Meta(ge=-FLOAT32_MAX, le=FLOAT32_MAX)] | None
_NOT_TEXT: Any = int | float | bool | None  # a code keeps every digit, which it would not as a float


class _RecordsBody(Protocol):
    instances: list[Any]


class _Decoders:
    """A model's strict and lenient decoders of records.

    Only a body with other keys needs its depth and its UTF-8 checked, which adds a sixth or more. So the
    strict decoder goes first, unless it has lately failed where the lenient one did not. Both give the same
    rows, so it does no harm if threads race on that count.
    """

    def __init__(self, schema: Schema) -> None:
        self.strict = _compile(schema, is_lenient=False)
        self.lenient = _compile(schema, is_lenient=True)
        self.lenient_bodies_left = 0


def decode_records(
    body: bytes, model: ServedModel, max_depth: int, is_logged: bool = False
) -> list[Any] | None:
    """Return the body's rows, or None to leave it to the general reader.

    The rows may be joined with any others.
    """
    decoders: _Decoders | None = model.derived[_decoders_for]
    if decoders is None:
        return None
    if decoders.lenient_bodies_left <= 0 and max_depth >= _STRICT_DEPTH:
        try:
            return decoders.strict(body).instances
        except DECODE_ERRORS:
            decoders.lenient_bodies_left = _LENIENT_BODIES
    decoders.lenient_bodies_left -= 1
    try:
        rows = decoders.lenient(body).instances
        # msgspec does not check the values that it skips.
        if is_logged:
            orjson.loads(body)  # so that the log gets no number that other parsers refuse
        elif not body.isascii():
            body.decode()
    except DECODE_ERRORS:
        decoders.lenient_bodies_left = 0
        return None
    check_depth(body, max_depth, max(1, len(rows)))
    return rows


def read_records(request: Request) -> list[Any] | None:
    options = request.options
    if options.ambiguity:  # the check of the columns' order must tell records from lists
        return None
    rows = decode_records(request.body, request.model, options.limits.depth, options.is_logged)
    if rows is not None and options.is_logged:
        request.rows_json = instances_json(request.body)
    return rows


def _decoders_for(predictor: Predictor) -> _Decoders | None:
    """Return the model's decoders, or None if its columns do not suit them."""
    schema = predictor.schema
    has_key_for_each_field = len(schema.record_keys) == len(schema.fields)
    if schema.is_picture or not has_key_for_each_field or not 0 < len(schema.fields) <= MAX_FIELDS:
        return None
    try:
        return _Decoders(schema)
    except ValueError:  # a name has a quote, a backslash or a control character
        return None


def _compile(schema: Schema, *, is_lenient: bool) -> Callable[[bytes], _RecordsBody]:
    """Return a decoder.

    A lenient one skips other keys. A strict one takes none, and no nesting but a vector's.
    """
    names = {}
    attributes: list[Any] = []
    for index, field in enumerate(schema.fields):
        attribute = f"field_{index}"
        names[attribute] = field.name
        cell_type = Any if is_lenient and not field.is_read else _cell_type(field)
        # A constant column is read if it is there, and a skipped key could be it in another spelling.
        is_required = field.is_read if is_lenient else not field.ignored
        default = msgspec.NODEFAULT if is_required else None
        attributes.append((attribute, cell_type, default))
    row: Any = msgspec.defstruct(
        "Row", attributes, bases=(TypedRow,), rename=names, kw_only=True, forbid_unknown_fields=not is_lenient
    )
    body: Any = msgspec.defstruct("Body", [("instances", list[row])], forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(body).decode


def _cell_type(field: Field) -> Any:
    """Return the type of a field's cells.

    It is never a list for a single value, which some protocols unwrap.
    """
    if field.holds_list:
        return list[_NUMBER] | None
    if isinstance(field, NumberField) and field.is_read:
        return _NUMBER | bool if field.flag else _NUMBER
    if isinstance(field, CategoryField) and field.is_read and len(field.codes) <= MAX_LEVELS:
        return _any_string(cell for cell in field.codes if isinstance(cell, str)) | _NOT_TEXT
    return str | _NOT_TEXT


class _OtherString(StrEnum):
    """An enum that takes any string, and shows it as a message shows a plain one."""

    @classmethod
    def _missing_(cls, value: object) -> "_OtherString":
        return str.__new__(cls, value)

    def __repr__(self) -> str:
        return quoted(str(self))


def _any_string(known: Iterable[str]) -> Any:
    """Return a type for which msgspec reuses the model's own strings, instead of making and hashing new ones.

    `Literal` does that too, but refuses every other string. Members of an enum are slower to look up than the
    strings themselves, so those take their place in the table that msgspec copies.
    """

    class Level(_OtherString):
        pass

    Level._value2member_map_.update({text: text for text in known})  # type: ignore[misc]
    return Level


READER = Reader(read_records, ParserSpeed.OBJECTS)
