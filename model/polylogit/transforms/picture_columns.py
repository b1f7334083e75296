"""A picture's terms: its pixels as they are, or the vector that a pretrained encoder gives it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field

from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.picture_field import (
    MAX_MODEL_SIDE,
    STRETCHED,
    WHITE,
    PictureField,
    Resizing,
    as_json,
    is_picture_shape,
)
from polylogit.schema.picture_files import B64
from polylogit.schema.schema import Schema
from polylogit.transforms.base import BaseColumn, Term, Transform
from polylogit.transforms.embeddings import Embedding
from polylogit.transforms.numeric import Numeric
from polylogit.transforms.onnx_conversion.builder import GraphBuilder, Value
from polylogit.values.table import Array

Side: TypeAlias = Annotated[int, Field(ge=1, le=MAX_MODEL_SIDE)]
Brightness: TypeAlias = Annotated[float, Field(ge=0, le=WHITE)]

_GREY_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
_COLOURS = ("red", "green", "blue")
_MADE_UP_PICTURES = 4


class PictureColumn(BaseColumn):
    """The one column of a model that takes pictures."""

    shape: tuple[Side, ...]  # height and width, and then 3 if it is in colour

    def field(self) -> PictureField:
        return PictureField(name=self.name, example={B64: _GREY_PIXEL}, shape=self.shape)

    def notes(self) -> list[str]:
        return [self.field().description]

    def common_values(self, limit: int) -> list[Any]:
        """Make blurred noise of the model's size, which is about as slow to decode as real pictures."""
        from PIL import Image

        height, width, _ = self.field().dimensions
        grains = np.random.default_rng(0).integers(WHITE, size=(_MADE_UP_PICTURES, 7, 7, 3), dtype=np.uint8)
        return [as_json(Image.fromarray(grain).resize((width, height))) for grain in grains[:limit]]


class Picture(PictureColumn):
    kind: Literal["picture"] = "picture"
    # The least and the greatest mean pixel in a sample of the training pictures.
    brightness: tuple[Brightness, Brightness] | None = None

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list[Transform]:
        return [Pixels(column) for column in columns]


class EmbeddedPicture(PictureColumn):
    kind: Literal["picture_embedding"] = "picture_embedding"
    resizing: Resizing = STRETCHED
    size: int

    @property
    def width(self) -> int:
        return self.size

    def field(self) -> PictureField:
        return PictureField(
            name=self.name, example={B64: _GREY_PIXEL}, shape=self.shape, resizing=self.resizing
        )

    @classmethod
    def transforms(cls, columns: Sequence[Self], schema: Schema) -> list[Transform]:
        return [Embedding(column.name, column.size, schema) for column in columns]

    def notes(self) -> list[str]:
        return [*super().notes(), f"{self.size:,} numbers from the encoder"]


class Pixels:
    """Passes on a picture's pixels. An explanation credits each pixel, with its colours together."""

    sparse = False

    def __init__(self, column: Picture) -> None:
        self._name = column.name
        self._shape = column.shape
        self.width = column.width

    def terms(self) -> list[Term]:
        terms = []
        for row, column, *colour in np.ndindex(self._shape):
            pixel = f"{self._name}[{row}, {column}]"
            name = f"{pixel} {_COLOURS[colour[0]]}" if colour else pixel
            terms.append(Term(name, (self._name,), (pixel,), scaled=True))
        return terms

    def apply(self, rows: ValidatedBatch) -> Array:
        return rows.numbers

    def to_onnx(self, graph: GraphBuilder) -> Value:
        return graph.cast(graph.op("Flatten", graph.inputs[self._name]))


def picture_of_columns(
    columns: Sequence[BaseColumn], shape: Sequence[int], spans: Mapping[str, tuple[float, float]]
) -> PictureField | None:
    """Return the field for a model trained on an array of this `shape`, if its columns are all the pixels."""
    pixels = [column for column in columns if isinstance(column, Numeric)]
    if not is_picture_shape(shape) or not len(pixels) == len(columns) == math.prod(shape):
        return None
    return PictureField(shape=tuple(shape), white=_infer_white(pixels, spans.values()))


def _infer_white(pixels: Sequence[Numeric], spans: Iterable[tuple[float, float]]) -> int | None:
    """Infer the top of training's scale. An older file has no ranges, but a mean above 16 says enough."""
    means = [column.fill or 0 for column in pixels]
    bounds = list(chain.from_iterable(spans))
    if min(bounds + means) < 0:
        return None
    brightest = max(bounds + means)
    if brightest <= 1:
        return 1
    if bounds and brightest in (15, 16):
        return int(brightest)
    darkest_white = 64 if bounds else 16  # that 8-bit pictures can be expected to pass
    if darkest_white < brightest <= WHITE:
        return WHITE
    if 2**14 < brightest < 2**16:
        return 65_535
    return None
