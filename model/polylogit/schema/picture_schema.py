"""Models that take pictures: one whose only field is a picture, and one that was trained on an array of them.

The second has a column of numbers for each pixel, and takes those as any model does.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from polylogit.errors import DataError, RowError, listed, quoted
from polylogit.schema.batches import RawRows, ValidatedBatch, as_matrix, as_objects, column_length
from polylogit.schema.fields import Field, is_list
from polylogit.schema.numbers import CellError, is_numeric
from polylogit.schema.picture_field import IMAGE, WHITE, PictureField
from polylogit.schema.picture_files import B64, is_file, is_pillow_image
from polylogit.schema.schema import Schema, TrainingFile
from polylogit.schema.spelling import Spellings
from polylogit.values.table import Array

_PROBED_PIXELS = 16  # for nearly every row, these few show that some pixel is above 1


class Pictures(list[Any]):
    """Rows as one cell of a `PictureField` each, which is yet to be decoded."""


class PictureSchema(Schema):
    picture: PictureField

    def __init__(self, fields: Sequence[Field], picture: PictureField, training: TrainingFile) -> None:
        super().__init__(fields, training)
        self.picture = picture
        if not self.is_picture:
            means = np.array([field.example or 0 for field in self.fields])
            self._probed = np.argsort(-means, kind="stable")[:_PROBED_PIXELS]
        else:
            self.offsets = {picture.name: 0}
            self._probed = np.linspace(0, picture.size - 1, _PROBED_PIXELS + 2, dtype=np.intp)[1:-1]

    def locate(self, keys: Collection[Any]) -> dict[Any, Field]:
        if self.is_picture or len(keys) < self.picture.size:
            key = _image_key(keys)
            if key is not None:
                return {key: self.picture}
        return super().locate(keys)

    def absent(self, located: Mapping[Any, Field]) -> Field | None:
        return None if self.picture in located.values() else super().absent(located)

    def disregards(self, header: Iterable[str]) -> bool:
        names = list(header)
        return IMAGE not in names and super().disregards(names)

    def explain_absence(self, field: Field, names: Sequence[str]) -> str:
        if not self.is_picture:
            return super().explain_absence(field, names)
        return f"The model takes pictures, and the input is a table of {listed(names, 5)}. Give their files."

    def flattened(self, array: Array) -> Array:
        if array.size and (array.ndim > 2 or self.is_picture):
            try:
                self.picture.check_shape(array.shape[1:])
            except CellError as error:
                raise error.at(0, IMAGE) from None
        return super().flattened(array)

    def pictures_in(self, rows: Any) -> Pictures | None:
        """Return each row's picture, or None if the rows are a matrix or the model's columns of numbers."""
        if type(rows) is Pictures:
            return rows
        if is_numeric(rows) or hasattr(rows, "toarray"):
            return None
        if isinstance(rows, Mapping):
            return self._column_of(rows)
        if not np.iterable(rows) or is_file(rows):
            raise DataError(f"expected a list of rows, got {quoted(rows)}: put a single picture in a list")
        if not self.is_picture and not any(map(_holds_picture, rows)):
            return None
        return Pictures(map(_cell_of, rows))

    def _column_of(self, columns: Mapping[Any, Any]) -> Pictures | None:
        key = B64 if B64 in columns else _image_key(columns)
        if key is None and not self.is_picture:
            return None
        if key is None:
            raise RowError(0, IMAGE, f"it is absent. There are: {listed(columns) or 'none'}", "absent_column")
        column_length({key: columns[key]})
        cells = columns[key]
        return Pictures(cells if is_numeric(cells) else as_objects(cells))

    def validate(self, rows: RawRows, warns: bool = True) -> ValidatedBatch:
        if np.iterable(rows) and not hasattr(rows, "__len__"):  # it could be read only once
            rows = list(rows)
        pictures = self.pictures_in(rows)
        if pictures is not None:
            rows = self.picture.read_all(pictures)
        if isinstance(rows, np.ndarray) and rows.ndim > 1:
            rows = self.flattened(rows)
        if self.is_picture:
            batch = self._validate_pixels(rows)
        else:
            batch = super().validate(rows, warns)
        if batch.numbers.dtype.kind == "f":
            self._refuse_fractions(batch.numbers)
        return batch

    def _validate_pixels(self, rows: Any) -> ValidatedBatch:
        if hasattr(rows, "toarray"):
            rows = rows.toarray()
        pixels = as_matrix(rows, self.picture.size)
        # NaN fails both comparisons.
        if pixels.dtype != np.uint8 and pixels.size and not (pixels.min() >= 0 and pixels.max() <= WHITE):
            is_valid = (pixels >= 0) & (pixels <= WHITE)
            row, pixel = np.argwhere(~is_valid)[0].tolist()
            found = "a missing one" if np.isnan(pixels[row, pixel]) else f"{pixels[row, pixel]:g}"
            raise RowError(row, IMAGE, f"expected pixels from 0 to {WHITE}, got {found}", "pixel_scale")
        return ValidatedBatch(pixels, complete=True)

    def unit_scale_rows(self, pixels: Array) -> list[int]:
        """Find the pictures that seem scaled from 0 to 1, where the model's white is more.

        To the model all such pictures are black, and get one answer.
        """
        if self.picture.white in (None, 1):
            return []
        is_bright = (pixels[:, self._probed] > 1).any(axis=1)
        if is_bright.all():
            return []
        rows = np.flatnonzero(~is_bright)
        dark = pixels[rows]
        is_blank = ~(np.abs(dark) > 0).any(axis=1)
        found: list[int] = rows[~is_blank & ~(dark > 1).any(axis=1)].tolist()
        return found

    def _refuse_fractions(self, pixels: Array) -> None:
        """Refuse pixels from 0 to 1. Only 0 and 1 may be a very dark picture, which gets a warning."""
        rows = self.unit_scale_rows(pixels)
        if not rows:
            return
        dark = pixels[rows]
        has_fractions = (np.abs(dark - dark.round()) > 0).any(axis=1)
        if has_fractions.any():
            white = self.picture.white
            problem = (
                f"its pixels have fractions and none is above 1, but the model takes them from 0 to {white}. "
                f"Multiply them by {white}"
            )
            raise RowError(rows[has_fractions.argmax()], None, problem, "pixel_scale")


def _image_key(keys: Collection[Any]) -> Any:
    """Find the key that spells the picture's column, or return None."""
    if IMAGE in keys:
        return IMAGE
    return Spellings((str(key), key) for key in keys).get(IMAGE)


def _holds_picture(row: Any) -> bool:
    """Whether a row is anything but a flat list, or a record, of numbers."""
    if isinstance(row, Mapping):
        return IMAGE in row or B64 in row
    if is_list(row) and len(row):
        first = row[0]
        if is_list(first):
            return True
        return len(row) == 1 and first is not None and not isinstance(first, Real)
    return isinstance(row, str) or is_file(row) or is_pillow_image(row)


def _cell_of(row: Any) -> Any:
    if type(row) is bytes or not isinstance(row, Mapping) or B64 in row:
        return row
    key = _image_key(row)
    return row if key is None else row[key]
