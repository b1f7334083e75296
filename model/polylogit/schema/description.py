"""A schema as JSON, from which a client reads a frame or a file just as the model would."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NotRequired

from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.missing import Missing
from polylogit.schema.fields import CategoryField, DateField, Field, NumberField, TextField, VectorField
from polylogit.schema.indexed import IndexedField, IndexedSchema
from polylogit.schema.schema import Schema

_KINDS: dict[str, type[Field]] = {
    each.kind: each for each in (NumberField, DateField, VectorField, CategoryField, TextField, IndexedField)
}


class Feature(TypedDict):
    """One column. `ignored` is why the model does not use it, and a record may then leave it out."""

    name: str
    kind: str
    ignored: str | None


class Reading(TypedDict):
    """How training's file was written.

    `layout` is all its columns, with the `label`. `formats` has each date's form and each decimal comma.
    `flags` are the numbers that held only 0 and 1, and `sizes` the lengths of the vectors. `units` has
    what numbers were written with, `missing` the stated spellings of a missing cell, and `unquoted` the
    delimiter of a file whose quotation marks were ordinary characters. Those three are left out if unused.
    """

    layout: list[str]
    label: str | None
    formats: dict[str, str]
    flags: list[str]
    sizes: dict[str, int]
    units: NotRequired[dict[str, str]]
    missing: NotRequired[list[str]]
    unquoted: NotRequired[str]


def schema_of(
    fields: Sequence[Field],
    layout: Sequence[str] = (),
    label: str | None = None,
    missing: Sequence[str] | None = None,
    unquoted: str | None = None,
) -> Schema:
    if missing is not None:
        stated = Missing.of(missing)
        fields = [replace(field, missing=stated) for field in fields]
    if isinstance(fields[0], IndexedField):
        return IndexedSchema(fields[0], layout, label)
    return Schema(fields, layout, label, unquoted)


def features_of(schema: Schema) -> list[Feature]:
    return [Feature(name=field.name, kind=field.kind, ignored=field.ignored) for field in schema.fields]


def reading_of(schema: Schema) -> Reading:
    reading = Reading(
        layout=schema.layout,
        label=schema.label,
        formats={field.name: field.format for field in schema.used if field.format},
        flags=[field.name for field in schema.used if field.flag],
        sizes={field.name: field.size for field in schema.used if field.holds_list},
    )
    if units := {field.name: field.unit for field in schema.used if field.unit}:
        reading["units"] = units
    if schema.missing.stated is not None:
        reading["missing"] = list(schema.missing.stated)
    if schema.unquoted is not None:
        reading["unquoted"] = schema.unquoted
    return reading


def described_schema(features: Iterable[Feature], reading: Reading | None) -> Schema:
    """It finds and reads columns, but knows no levels: it is for the server to judge the values.

    An older server gives no `reading`.
    """
    reading = reading or Reading(layout=[], label=None, formats={}, flags=[], sizes={})
    flags = set(reading["flags"])
    fields = [
        _KINDS[each["kind"]](
            name=each["name"],
            ignored=each["ignored"],
            format=reading["formats"].get(each["name"]),
            unit=reading.get("units", {}).get(each["name"], ""),
            flag=each["name"] in flags,
            size=reading["sizes"].get(each["name"], 0),  # which leaves it to the input
        )
        for each in features
    ]
    return schema_of(
        fields, reading["layout"], reading["label"], reading.get("missing"), reading.get("unquoted")
    )
