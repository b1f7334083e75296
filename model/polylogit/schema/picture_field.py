"""A picture as the pixels that a model takes: of one size, one number of channels and one scale."""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from polylogit.schema.fields import Field, is_list
from polylogit.schema.numbers import CellError, is_numeric, plain_numbers
from polylogit.schema.picture_files import B64, content_of, is_pillow_image, require_pillow
from polylogit.values.table import Array

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE = "image"  # the name of the column
WHITE = 255
BILINEAR = 2  # Pillow's number for it
CHANNELS = (1, 3)
MAX_MODEL_SIDE = 2048  # of the pixels that a model or its encoder takes
MAX_STACKED_BYTES = 2_000_000  # of pixels that are decoded in one go, which takes some 15 ms

# Called with a picture's number of pixels before they are decoded. It may raise, to stop the work.
OnOpen = Callable[[int], None]


@dataclass(frozen=True)
class Resizing:
    """A picture is resized, and then its middle is cropped to the model's size.

    With neither `shortest_edge` nor `size`, it is stretched to the model's size, and nothing is cropped.
    """

    shortest_edge: int | None = None  # which keeps its proportions
    size: tuple[int, int] | None = None  # height and width
    resample: int = BILINEAR  # one of Pillow's filters

    def box(self, size: tuple[int, int], cropped: tuple[int, int]) -> tuple[float, float, float, float]:
        """Return the part of a picture that is kept. Sizes are Pillow's: width and height.

        Only that part is resized, since a long, thin picture would otherwise become a huge one.
        """
        width, height = size
        if self.shortest_edge:
            shortest = min(size)
            new_width = self.shortest_edge * width // shortest
            new_height = self.shortest_edge * height // shortest
        elif self.size:
            new_height, new_width = self.size
        else:
            new_width, new_height = cropped
        left = (new_width - cropped[0]) // 2
        top = (new_height - cropped[1]) // 2
        return (
            left * width / new_width,
            top * height / new_height,
            (left + cropped[0]) * width / new_width,
            (top + cropped[1]) * height / new_height,
        )


STRETCHED = Resizing()


@dataclass(frozen=True, kw_only=True)
class PictureField(Field):
    """A cell is a picture's file, one of Pillow's images, or an array of the model's own `shape`."""

    kind = "picture"

    name: str = IMAGE
    shape: tuple[int, ...] = (1, 1)  # height and width, with any channels after them or before
    resizing: Resizing = STRETCHED
    white: int | None = WHITE  # where black is 0. None if training's pixels were on no usual scale

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", math.prod(self.shape))

    @cached_property
    def has_channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] not in CHANNELS

    @cached_property
    def dimensions(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        if self.has_channels_first:
            channels, height, width = self.shape
        elif len(self.shape) == 2:
            height, width = self.shape
            channels = 1
        else:
            height, width, channels = self.shape[:3]
        return height, width, channels

    @property
    def description(self) -> str:
        height, width, channels = self.dimensions
        colour = "grey" if channels == 1 else "in colour"
        return f"{width} × {height} pixels, {colour}"

    def read(self, cell: Any, on_open: OnOpen | None = None) -> Array:
        """Return one picture's pixels, as [size]."""
        if type(cell) is not bytes:
            cell = _unwrapped(cell)
            if is_list(cell):
                return self._from_array(cell)
        pillow = _pillow()
        picture = _open(cell)
        if on_open:
            on_open(math.prod(pillow.decoded_size(picture)))
        height, width, channels = self.dimensions
        picture = pillow.as_shown(picture, "L" if channels == 1 else "RGB")
        if picture.size != (width, height) or self.resizing is not STRETCHED:
            box = self.resizing.box(picture.size, (width, height))
            picture = picture.resize((width, height), self.resizing.resample, box)
        return self._from_picture(picture)

    def read_all(self, cells: Sequence[Any], on_open: OnOpen | None = None) -> Array:
        """Return the pixels of all the cells, as [N, size]. The first wrong cell is a RowError."""
        pixels = self.read_plain(cells)
        if pixels is not None:
            return pixels
        rows: list[Array] = []
        try:
            for cell in cells:
                rows.append(self.read(cell, on_open))
        except CellError as error:
            raise error.at(len(rows), self.name) from None
        if len(rows) == 1:
            return rows[0][None]
        return np.array(rows) if rows else np.empty((0, self.size), np.uint8)

    def read_plain(self, cells: Sequence[Any]) -> Array | None:
        """A fast `read_all` for small PNG files that need no conversion. It returns None for others."""
        if self.resizing is not STRETCHED or self.has_channels_first or self.white != WHITE:
            return None
        if not 0 < len(cells) * self.size <= MAX_STACKED_BYTES or type(cells[0]) is not bytes:
            return None
        pixels: Array | None = _pillow().decode_plain_pngs(cells, *self.dimensions)
        return pixels

    def check_shape(self, shape: Sequence[int]) -> None:
        """Check the shape of a picture's array, which may be flat. Swapped axes would scramble it."""
        axes = [size for size in shape if size != 1]
        if axes != [self.size] and axes != [size for size in self.shape if size != 1]:
            raise CellError(
                f"expected an array of the shape {list(self.shape)}, or {self.size} numbers in a row, and "
                f"got the shape {list(shape)}. Only a picture's file is resized",
                "wrong_width",
            )

    def _from_array(self, cell: Any) -> Array:
        array = cell if isinstance(cell, np.ndarray) else _as_array(cell)
        self.check_shape(array.shape)
        if is_numeric(array):
            return array.ravel()
        numbers = plain_numbers([array.ravel().tolist()])
        if numbers is None:
            raise CellError("expected only numbers in its pixels", "not_a_number")
        return np.asarray(numbers[0])

    def _from_picture(self, picture: "Image") -> Array:
        pixels: Array = np.frombuffer(picture.tobytes(), np.uint8)
        if self.has_channels_first:
            pixels = pixels.reshape(self.dimensions).transpose(2, 0, 1).ravel()
        if self.white == WHITE:
            return pixels
        if self.white is None:
            raise CellError(
                "the model's training pixels did not run from 0 to 1, 15, 16, 255 or 65,535, so it cannot "
                "tell how to scale a picture. Send an array, scaled as they were",
                "unsupported_by_model",
            )
        scaled = pixels.astype(np.float32) * self.white / WHITE
        return scaled if self.white == 1 else scaled.round()


def as_json(cell: Any) -> dict[str, str]:
    """Encode a file or one of Pillow's images for a request's JSON."""
    if is_pillow_image(cell):
        content = _pillow().as_png(_pillow().as_shown(cell, "RGB"))
    else:
        content = content_of(cell)
    return {B64: base64.b64encode(content).decode()}


def count_pixels(cell: Any) -> int:
    """Count the pixels to decode, from a picture's header. An array has none."""
    cell = _unwrapped(cell)
    if is_list(cell):
        return 0
    return math.prod(_pillow().decoded_size(_open(cell)))


def file_in(cell: Any) -> bytes | None:
    """Return the file that a request's cell holds, or None for an array."""
    cell = _unwrapped(cell)
    return None if is_list(cell) else content_of(cell)


def is_picture_shape(shape: Sequence[int]) -> bool:
    """Whether an array of this shape is one picture, grey or in colour."""
    if len(shape) == 2:
        return min(shape) > 1
    return len(shape) == 3 and shape[1] > 1 and (shape[0] in CHANNELS or shape[2] in CHANNELS)


def _unwrapped(cell: Any) -> Any:
    """Take a cell out of the one-item lists that a row or a tensor has around it."""
    while is_list(cell) and len(cell) == 1:
        cell = cell[0]
    return cell


def _open(cell: Any) -> "Image":
    if type(cell) is not bytes:
        if is_pillow_image(cell):
            return cast("Image", cell)
        cell = content_of(cell)
    picture: Image = _pillow().open_picture(cell)
    return picture


def _as_array(cell: Any) -> Array:
    """Convert nested lists to an array of objects, so that NumPy takes no string or boolean for a number."""
    try:
        return np.array(cell, object)
    except ValueError:
        raise CellError("expected evenly nested lists", "wrong_width") from None


@cache
def _pillow() -> Any:
    """Import the module that needs Pillow, on first use."""
    require_pillow()
    from polylogit.schema import pillow

    return pillow
