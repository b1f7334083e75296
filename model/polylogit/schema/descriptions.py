"""A schema as JSON.

A client gets the `Feature`s and the `InputFormat`, from which it reads a frame or a file just as the model
would. The prediction log holds a `LoggedSchema`, which is enough to read each logged cell as the server did.
The keys of all three are sent or stored, so they cannot be renamed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict  # pydantic needs this one below Python 3.12

from polylogit.schema.date_field import DateField
from polylogit.schema.fields import CategoryField, Field, StringField, TextField, VectorField
from polylogit.schema.indexed import IndexedField, IndexedSchema
from polylogit.schema.labels import Classes
from polylogit.schema.number_field import NumberField
from polylogit.schema.picture_field import PictureField
from polylogit.schema.picture_schema import PictureSchema
from polylogit.schema.schema import SavedReadOptions, Schema, TrainingFile
from polylogit.values.dates import ISO
from polylogit.values.missing import Missing

_KINDS: dict[str, type[Field]] = {
    kind.kind: kind
    for kind in (
        NumberField,
        DateField,
        VectorField,
        CategoryField,
        TextField,
        StringField,
        IndexedField,
        PictureField,
    )
}


class Feature(TypedDict):
    """One column. `ignored` is why the model does not use it, and a record may then leave it out."""

    name: str
    kind: str
    ignored: str | None


class InputFormat(TypedDict):
    """How training's file was written. The keys after `sizes` are left out if they are empty.

    `layout` is all its columns, with the `label`. `formats` has each date format and decimal separator.
    `flags` are the numbers that held only 0 and 1, and `sizes` the lengths of the vectors. `stated` has the
    read options. `image_shape` is that of the pixels, if the model takes pictures. With `whole_files`, a text
    file is one row. The others hold one attribute of each column's field.
    """

    layout: list[str]
    label: str | None
    header_rows: int | None
    formats: dict[str, str]
    flags: list[str]
    sizes: dict[str, int]
    units: NotRequired[dict[str, str]]
    grouped: NotRequired[dict[str, bool]]
    first_years: NotRequired[dict[str, int]]
    utc_offsets: NotRequired[dict[str, int | None]]
    ranges: NotRequired[dict[str, tuple[float, float]]]
    monotone: NotRequired[dict[str, str]]
    stated: NotRequired[SavedReadOptions]
    image_shape: NotRequired[list[int]]
    whole_files: NotRequired[bool]


# For each key of an `InputFormat`, the attribute that it holds in each kind of field.
_FIELD_ATTRIBUTES: dict[str, dict[type[Field], str]] = {
    "formats": {NumberField: "decimal", DateField: "format"},
    "sizes": {VectorField: "size", IndexedField: "size"},
    "units": {NumberField: "unit"},
    "grouped": {NumberField: "grouped"},
    "first_years": {DateField: "first_year"},
    "utc_offsets": {DateField: "utc_offset"},
    "ranges": {NumberField: "span", DateField: "span"},
    "monotone": {NumberField: "monotone", DateField: "monotone"},
}


def schema_of(fields: Sequence[Field], training: TrainingFile) -> Schema:
    """Build the kind of schema that suits these fields."""
    if "missing" in training.read_options:
        missing = Missing.of(training.read_options["missing"])
        fields = [replace(field, missing=missing) for field in fields]
    if isinstance(fields[0], IndexedField):
        return IndexedSchema(fields[0], training)
    picture = fields[0] if isinstance(fields[0], PictureField) else training.picture
    if picture:
        return PictureSchema(fields, picture, training)
    return Schema(fields, training)


def features_of(schema: Schema) -> list[Feature]:
    return [Feature(name=field.name, kind=field.kind, ignored=field.ignored) for field in schema.fields]


def input_format_of(schema: Schema) -> InputFormat:
    by_column: dict[str, dict[str, Any]] = {"formats": {}, "sizes": {}}
    for field in schema.used:
        for key, attribute in _attributes(type(field)).items():
            value = getattr(field, attribute)
            is_default = value == getattr(type(field), attribute)
            # Sizes and date formats are always listed.
            if not is_default or key == "sizes" or value == ISO:
                by_column.setdefault(key, {})[field.name] = value
    training = schema.training
    input_format: dict[str, Any] = {
        "layout": list(training.columns),
        "label": training.label,
        "header_rows": training.header_rows,
        "flags": [field.name for field in schema.used if isinstance(field, NumberField) and field.flag],
        **by_column,
    }
    if training.read_options:
        input_format["stated"] = training.read_options
    if schema.picture:
        input_format["image_shape"] = list(schema.picture.shape)
    if training.whole_files:
        input_format["whole_files"] = True
    return cast(InputFormat, input_format)


def described_schema(features: Iterable[Feature], input_format: InputFormat, classes: Classes) -> Schema:
    """Build a client's schema. It finds and parses columns, but knows no levels: the server judges values."""
    by_column = cast(dict[str, dict[str, Any]], input_format)
    flags = set(input_format["flags"])
    picture = None
    if "image_shape" in input_format:
        picture = PictureField(shape=tuple(input_format["image_shape"]))
    fields: list[Field] = []
    for feature in features:
        name = feature["name"]
        kind = _KINDS[feature["kind"]]
        attributes: dict[str, Any] = {}
        if name in flags:
            attributes["flag"] = True
        if picture and kind is PictureField:
            attributes["shape"] = picture.shape
        for key, attribute in _attributes(kind).items():
            if name in by_column.get(key, ()):
                attributes[attribute] = by_column[key][name]
        fields.append(kind(name=name, ignored=feature["ignored"], **attributes))
    training = TrainingFile(
        columns=input_format["layout"],
        label=input_format["label"],
        header_rows=input_format["header_rows"],
        read_options=input_format.get("stated", {}),
        classes=classes,
        picture=picture,
        whole_files=input_format.get("whole_files", False),
    )
    return schema_of(fields, training)


def _attributes(kind: type[Field]) -> dict[str, str]:
    """Return the attribute of this kind of field that each key of an `InputFormat` holds."""
    return {key: attributes[kind] for key, attributes in _FIELD_ATTRIBUTES.items() if kind in attributes}


class LoggedSchema(TypedDict):
    """What a client is told of a model, and by column what only the server knows."""

    features: list[Feature]
    reading: InputFormat
    levels: dict[str, list[str]]  # of each category, by which the number 7 is the level `007`
    means: dict[str, list[float]]  # of each vector, to four digits. They stand in for its missing numbers
    first_indices: dict[str, int]  # of LIBSVM rows


def logged_schema(schema: Schema) -> LoggedSchema:
    logged = LoggedSchema(
        features=features_of(schema), reading=input_format_of(schema), levels={}, means={}, first_indices={}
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
    """Rebuild the schema that `logged_schema` wrote."""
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
