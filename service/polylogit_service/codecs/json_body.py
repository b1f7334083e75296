"""The general reader of JSON bodies, which defines what is valid, and JSON replies."""

import codecs
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from polylogit.errors import DataError, PolylogitError, RowError, quoted
from polylogit.schema.batches import RawRows
from polylogit.schema.schema import Schema
from polylogit_service.codecs.media import JSON, content_type_header
from polylogit_service.engine.request import Reply
from polylogit_service.engine.result import to_json
from polylogit_service.errors import Unreadable

JSON_HEADERS = content_type_header(JSON)
# Looked up now, since a server that is out of file descriptors could not import it.
UTF_8 = codecs.lookup("utf-8-sig").name

# What msgspec raises. Its own limit on depth is far above ours. In 0.20 a DecodeError is no ValueError.
DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)

_SHORT_BYTES = 2048  # below this, a call to NumPy costs more than it saves

Body = TypeVar("Body", bound=BaseModel)

# Each bracket's change of depth, as a signed byte. A quote has 0.
_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))


class JsonShape(BaseModel):
    """The base of the JSON bodies, whose class names are their names in OpenAPI.

    Each is compiled when first used, so that the server is ready sooner.
    """

    model_config = ConfigDict(defer_build=True)


class _Instances(msgspec.Struct):
    instances: msgspec.Raw


_decode_instances = msgspec.json.Decoder(_Instances).decode


class Document(NamedTuple):
    """A parsed JSON body."""

    value: Any
    has_nan: bool  # whether it holds NaN or Infinity, which JSON does not allow

    def finite(self, schema: Schema, rows: RawRows) -> RawRows:
        """Return the rows that were found in this document, or refuse them if it holds NaN or Infinity."""
        if self.has_nan:
            raise nan_error(schema, rows)
        return rows


def json_reply(document: object) -> Reply:
    """Return a reply with the document as its body. That may hold C-contiguous NumPy arrays."""
    return Reply(to_json(document), JSON_HEADERS)


def instances_json(body: bytes) -> bytes:
    """Return the text of ROWS in a valid body of the form `{"instances": ROWS}`."""
    end = body.find(b"]") + 1
    if body.find(b"]", end) < 0:  # the only list, so no second `instances` can have taken its place
        return body[body.find(b"[") : end]
    return bytes(_decode_instances(body).instances)


def read_json(text: bytes, max_depth: int) -> Document:
    """Parse a body, and refuse it if it is invalid or nested too deeply."""
    try:
        value = msgspec.json.decode(text)  # orjson would round a long code to a float
    except DECODE_ERRORS:
        check_depth(text, max_depth)
    else:
        check_depth(text, max_depth, _count_rows(value))
        return Document(value, has_nan=False)

    literals = set()

    def note_literal(literal: str) -> float:
        literals.add(literal)
        return float(literal)

    # msgspec cannot say in which row it met NaN or 1e999, and it refuses a byte-order mark.
    try:
        value = json.loads(text.decode(UTF_8), parse_constant=note_literal, parse_int=_integer)
    except ValueError as error:
        if text.startswith(b"\x89PNG"):
            raise Unreadable(
                "the body is not valid JSON, and starts like a PNG file. If the model takes pictures, "
                "send one with curl's --data-binary or -F, since -d damages it"
            ) from None
        raise Unreadable(f"the body is not valid JSON: {error}") from None
    return Document(value, has_nan=bool(literals))


def nan_error(schema: Schema, rows: Any) -> PolylogitError:
    """Return the error for the first NaN or Infinity in the rows.

    NaN could be taken for a missing value, but in JSON it is nearly always the sender's bug.
    """
    problem = "is not a finite number; send null for a missing value"
    names = schema.names
    if isinstance(rows, Mapping):
        names = list(rows)
        rows = zip(*rows.values(), strict=False)
    for index, row in enumerate(rows):
        for name, value in _values(row, names):
            if isinstance(value, float | np.floating) and not math.isfinite(value):
                literal = "NaN" if math.isnan(value) else "Infinity"
                return RowError(index, name, f"{literal} {problem}", code="not_finite")
    return DataError(f"a value in the body {problem}", code="not_finite")


def _values(row: object, names: list[str]) -> Iterable[tuple[str, object]]:
    """Yield each value of a row with its column's name. A vector gives each of its elements."""
    if not isinstance(row, Iterable):
        return
    cells = row.items() if isinstance(row, Mapping) else zip(names, row, strict=False)
    for name, cell in cells:
        if isinstance(cell, list):
            for value in cell:
                yield name, value
        else:
            yield name, cell


def _integer(digits: str) -> int | float:
    """Parse an integer.

    Python refuses thousands of digits, so those become infinity, and are refused by row and column.
    """
    return int(digits) if len(digits) < 500 else float(digits)


def check_depth(text: bytes, limit: int, siblings: int = 1) -> None:
    """Refuse JSON that is nested too deeply. It is known to hold `siblings` lists or objects side by side."""
    if len(text) < _SHORT_BYTES:
        opened = text.count(b"[") + text.count(b"{")
    else:  # "[" and "{" differ only in the bit 0x20
        opened = int(np.count_nonzero(np.frombuffer(text, np.uint8) | 0x20 == ord("{")))
    # Only one of the siblings can be on the way to the deepest value.
    if opened - (siblings - 1) > limit and _depth(text) > limit:
        raise Unreadable(f"the JSON is nested more than {limit} levels deep")


def _count_rows(document: Any) -> int:
    """Return how many rows an object such as {"instances": ROWS} holds, or 1 for any other document."""
    if type(document) is not dict:
        return 1
    rows = next(iter(document.values()), None)
    if type(rows) is list and rows and set(map(type, rows)) <= {list, dict}:
        return len(rows)
    return 1


def _depth(text: bytes) -> int:
    """Return the deepest nesting of brackets outside strings, without parsing the text."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(text.translate(_STEPS, _NOT_MARKS), np.int8)
    in_string = np.logical_xor.accumulate(steps == 0)
    return int(np.cumsum(steps[~in_string], dtype=np.int32).max(initial=0))


def validate(shape: type[Body], document: Any) -> Body:
    """Return the document as that shape, or raise an error that names its first problem."""
    try:
        return shape.model_validate(document)
    except ValidationError as error:
        detail = error.errors()[0]
    if not isinstance(document, dict):
        keys = ", ".join(shape.model_fields)
        raise DataError(
            f"the body must be a JSON object ({keys}), not {quoted(document)}", code="invalid_body"
        )
    location = quoted(".".join(map(str, detail["loc"]))) if detail["loc"] else "the body"
    got = "" if detail["type"] == "missing" else f", got {quoted(detail['input'])}"
    raise DataError(f"{location}: {detail['msg']}{got}", code="invalid_body")
