"""The fast way to read JSON records: straight into column order, without making a dict of each.

It takes {"instances": [RECORD, ...]} with the fields' exact names, and leaves the values to `bind`. Any other
body is left to the protocol's general reader.
"""

from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec.structs import astuple

from polylogit.runtime.predictor import Predictor
from polylogit.schema.fields import CategoryField, Field
from polylogit.schema.schema import Schema
from polylogit.schema.shapes import RawRows
from polylogit_service.codecs.json_body import check_depth, instances_json
from polylogit_service.engine.request import ParserSpeed, Reader, Request

# msgspec looks for a key that is out of order among all the others, which is slow for a wide model.
MOST_FIELDS = 128
# Listing more levels of a category would hold up the request that first needs the decoder.
MOST_LEVELS = 1000

_NUMBER: Any = bool | float | None  # an integer becomes a float here, where that costs least
_NOT_TEXT: Any = _NUMBER | int


class RecordDecoders:
    def __init__(self, schema: Schema) -> None:
        self.usual = _decoder(schema, _usual_cell, forbid_unknown_fields=True)
        """Takes no other key, and no nesting but a vector's. So what it takes needs no further check."""
        self.lenient = _decoder(schema, _any_cell, forbid_unknown_fields=False)
        """Takes any text too, and skips other keys."""


def read_records(request: Request) -> RawRows | None:
    if request.options.ambiguity:  # which must tell records from lists
        return None
    decoders: RecordDecoders | None = request.model.derived[_decoders_for]
    if decoders is None:
        return None
    try:
        records = decoders.usual(request.body).instances
    except ValueError:
        records = _unusual_records(request, decoders)
    if records is not None and request.options.is_logged:
        request.rows_json = instances_json(request.body)
    return None if records is None else [*map(astuple, records)]


def _unusual_records(request: Request, decoders: RecordDecoders) -> list[Any] | None:
    body = request.body
    try:
        records: list[Any] = decoders.lenient(body).instances
        if not body.isascii():
            body.decode()  # msgspec does not check the values that it skips
    except (ValueError, RecursionError):
        return None
    check_depth(body, request.options.limits.depth, max(1, len(records)))
    return records


def _decoders_for(predictor: Predictor) -> RecordDecoders | None:
    schema = predictor.schema
    if not 0 < len(schema.record_keys) == len(schema.fields) <= MOST_FIELDS:
        return None
    try:
        return RecordDecoders(schema)
    except ValueError:  # a name has a quote, a backslash or a control character
        return None


def _usual_cell(field: Field) -> Any:
    if field.holds_list:
        return list[_NUMBER] | None
    if field.is_numeric:
        return _NUMBER
    if isinstance(field, CategoryField) and not field.ignored and len(field.codes) <= MOST_LEVELS:
        # msgspec gives the model's own string for a literal, and so makes and hashes no new one.
        return Literal[tuple(cell for cell in field.codes if isinstance(cell, str))] | _NOT_TEXT
    return str | _NOT_TEXT


def _any_cell(field: Field) -> Any:
    """But a list where one value belongs, which some protocols unwrap."""
    if field.ignored:
        return Any
    return list[_NOT_TEXT] | None if field.holds_list else str | _NOT_TEXT


def _decoder(
    schema: Schema, type_of: Callable[[Field], Any], *, forbid_unknown_fields: bool
) -> Callable[[bytes], Any]:
    names = {f"field_{place}": field.name for place, field in enumerate(schema.fields)}
    fields: list[Any] = [
        (attribute, type_of(field), None) if field.ignored else (attribute, type_of(field))
        for attribute, field in zip(names, schema.fields, strict=True)
    ]
    record: Any = msgspec.defstruct(
        "Record", fields, rename=names, kw_only=True, gc=False, forbid_unknown_fields=forbid_unknown_fields
    )
    body = msgspec.defstruct("Body", [("instances", list[record])], forbid_unknown_fields=True)
    return msgspec.json.Decoder(body).decode


READER = Reader(read_records, ParserSpeed.OBJECTS)
