"""A JSON decoder for one model's records, which finds their keys without making a dict of each."""

from typing import Any

import msgspec

from polylogit.schema.schema import Schema

# msgspec looks for a key that is out of order among all the others, which is slow for a wide model.
MOST_FIELDS = 128


def records_decoder(schema: Schema) -> "msgspec.json.Decoder[Any] | None":
    """It takes {"instances": [RECORD, ...]} with the fields' exact names, and leaves the values to `bind`."""
    if not 0 < len(schema.record_keys) == len(schema.fields) <= MOST_FIELDS:
        return None
    names = {f"field_{place}": field.name for place, field in enumerate(schema.fields)}
    fields: list[Any] = [
        (attribute, Any, None) if field.ignored else (attribute, Any)
        for attribute, field in zip(names, schema.fields, strict=True)
    ]
    try:
        record: Any = msgspec.defstruct("Record", fields, rename=names, kw_only=True, gc=False)
    except ValueError:  # a name has a quote, a backslash or a control character
        return None
    body = msgspec.defstruct("Body", [("instances", list[record])], forbid_unknown_fields=True)
    return msgspec.json.Decoder(body)
