"""A schema as JSON, from which a client reads a frame or a file just as the model would."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NotRequired

from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.missing import Missing
from polylogit.schema.fields import (
    CategoryField,
    DateField,
    Field,
    NumberField,
    StringField,
    TextField,
    VectorField,
)
from polylogit.schema.indexed import IndexedField, IndexedSchema
from polylogit.schema.schema import Schema
from polylogit.schema.stated import Stated

_KINDS: dict[str, type[Field]] = {
    each.kind: each
    for each in (NumberField, DateField, VectorField, CategoryField, TextField, StringField, IndexedField)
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
    what numbers were written with, and `stated` the options for reading. Those two are left out if empty.
    """

    layout: list[str]
    label: str | None
    formats: dict[str, str]
    flags: list[str]
    sizes: dict[str, int]
    units: NotRequired[dict[str, str]]
    stated: NotRequired[Stated]


def schema_of(fields: Sequence[Field], layout: Sequence[str], label: str | None, stated: Stated) -> Schema:
    if "missing" in stated:
        missing = Missing.of(stated["missing"])
        fields = [replace(field, missing=missing) for field in fields]
    if isinstance(fields[0], IndexedField):
        return IndexedSchema(fields[0], layout, label)
    return Schema(fields, layout, label, stated)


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
    if schema.stated:
        reading["stated"] = schema.stated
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
    return schema_of(fields, reading["layout"], reading["label"], reading.get("stated", {}))
