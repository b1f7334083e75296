"""A schema as the prediction log holds it: enough to read each logged cell as the server did."""

from dataclasses import replace

from typing_extensions import TypedDict

from polylogit.schema.description import (
    Feature,
    Reading,
    described_schema,
    features_of,
    reading_of,
    schema_of,
)
from polylogit.schema.fields import CategoryField, Field, StringField, VectorField
from polylogit.schema.indexed import IndexedField
from polylogit.schema.schema import Schema


class LoggedSchema(TypedDict):
    """A model's description, and by column what that leaves to the server."""

    features: list[Feature]
    reading: Reading
    levels: dict[str, list[str]]  # of each category, by which the number 7 is the level `007`
    means: dict[str, list[float]]  # of each vector, to four digits. They stand in for its missing numbers
    first_indices: dict[str, int]  # of LIBSVM rows


def logged_schema(schema: Schema) -> LoggedSchema:
    logged = LoggedSchema(
        features=features_of(schema), reading=reading_of(schema), levels={}, means={}, first_indices={}
    )
    for field in schema.used:
        if isinstance(field, CategoryField):
            logged["levels"][field.name] = [*field.levels, *field.rare]
        elif isinstance(field, StringField):
            logged["levels"][field.name] = list(field.known)
        elif isinstance(field, VectorField):
            logged["means"][field.name] = field.example
        elif isinstance(field, IndexedField):
            logged["first_indices"][field.name] = field.first
    return logged


def restored_schema(logged: LoggedSchema) -> Schema:
    described = described_schema(logged["features"], logged["reading"], list[str]())
    fields = [_completed(field, logged) for field in described.fields]
    return schema_of(fields, described.training)


def _completed(field: Field, logged: LoggedSchema) -> Field:
    if field.ignored:
        return field
    if isinstance(field, CategoryField):
        return replace(field, levels=logged["levels"][field.name])
    if isinstance(field, StringField):
        return replace(field, known=logged["levels"][field.name])
    if isinstance(field, VectorField):
        return replace(field, example=logged["means"][field.name])
    if isinstance(field, IndexedField):
        return replace(field, first=logged["first_indices"][field.name])
    return field
