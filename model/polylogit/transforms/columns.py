"""The kinds of column that a model file may hold, and the order of their terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Annotated, TypeAlias

from pydantic import Field

from polylogit.schema.description import schema_of
from polylogit.schema.schema import TrainingFile
from polylogit.transforms.base import BaseColumn, Transform
from polylogit.transforms.embedding import Embedded
from polylogit.transforms.encoder import Encoder
from polylogit.transforms.grids import Grid, Grids
from polylogit.transforms.indices import Indexed
from polylogit.transforms.numbers import Date, Numeric, Vector
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.pictures import EmbeddedPicture, Picture
from polylogit.transforms.raw import Raw
from polylogit.transforms.tf_idf import Text

Column: TypeAlias = Annotated[
    Numeric | Date | Vector | Categorical | Text | Embedded | Picture | EmbeddedPicture | Indexed | Raw,
    Field(discriminator="kind"),
]


def encoder_of(
    columns: Sequence[BaseColumn],
    training: TrainingFile | None = None,
    grids: Sequence[Grid] = (),
    spans: Mapping[str, tuple[float, float]] | None = None,
) -> Encoder:
    """The terms are the numeric columns, their indicators, other dense columns, sparse ones, and grids.

    So the features of a complete, all-numeric table are its raw columns.
    """
    fields = [column.field() for column in columns]
    if spans:
        fields = [replace(field, span=spans.get(field.name)) for field in fields]
    schema = schema_of(fields, training or TrainingFile())
    transforms: list[Transform] = []
    for (kind, _), run in groupby(_in_order_of_terms(columns), lambda column: (type(column), column.sparse)):
        transforms += kind.transforms(list(run), schema)
    if grids:
        transforms.append(Grids(grids, {column.name: column for column in columns}, schema))
    return Encoder(schema, transforms, grids)


def first_terms(columns: Sequence[BaseColumn]) -> dict[str, int]:
    """The place of each column's first term, without the cost of naming every term."""
    leading = [column for column in columns if column.leads]
    places = {column.name: place for place, column in enumerate(leading)}
    place = sum(column.width for column in leading)  # past their indicators too
    for column in _in_order_of_terms(columns)[len(leading) :]:
        places[column.name] = place
        place += column.width
    return places


def _in_order_of_terms(columns: Sequence[BaseColumn]) -> list[BaseColumn]:
    with_terms = [column for column in columns if column.has_terms]
    return sorted(with_terms, key=lambda column: (not column.leads, column.sparse))
