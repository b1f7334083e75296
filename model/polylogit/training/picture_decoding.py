"""Decodes the training pictures once. Their tables then hold the pixels, or an encoder's vectors."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from polylogit.artifact.embedder import PictureEmbedder
from polylogit.errors import RowError
from polylogit.rows import Rows
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.numbers import CellError
from polylogit.schema.picture_field import IMAGE, PictureField
from polylogit.schema.picture_files import content_of
from polylogit.training.roles import Roles
from polylogit.training.text_embedding import RowProgress, with_vectors
from polylogit.transforms.picture_columns import EmbeddedPicture, Picture
from polylogit.values.table import Array, Table

MAX_OWN_PIXELS = 64 * 64  # up to here, a model takes the pictures at their own size
SMALL_SIDE = 32  # and otherwise at this one
SAMPLE_PICTURES = 100  # which decide that, with at least MIN_OF_A_CLASS of each class
MIN_PER_CLASS = 3
BLOCK_PICTURES = 32  # that are decoded between two steps of the bar
DIGEST_BYTES = 8
SMALL_FILE_BYTES = 4096

_SMALL_FILE_LOCK = Lock()

ENCODER_HINT = (
    "The model sees only pixels, which suits digits and symbols, but seldom photographs. "
    "For those, --encoder adds a pretrained image encoder, such as DINOv2."
)


def choose_size(tables: Rows[Table], roles: Roles) -> PictureField:
    """Choose the model's picture size: a sample's commonest, if that is small. It is grey if all are."""
    from polylogit.schema import pillow

    sizes: Counter[tuple[int, int]] = Counter()
    has_colour = False
    for path in _sample(tables, roles):
        try:
            picture = pillow.as_shown(pillow.open_picture(content_of(path)), "RGB")
        except CellError:  # it is refused by its name, with the others
            continue
        sizes[picture.height, picture.width] += 1
        pixels = np.asarray(picture.reduce(1 + max(picture.size) // 256))
        has_colour = has_colour or bool((pixels != pixels[..., :1]).any())
    height, width = _usual_size(sizes)
    return PictureField(shape=(height, width, 3) if has_colour else (height, width))


def _usual_size(sizes: Counter[tuple[int, int]]) -> tuple[int, int]:
    if sizes:
        [((height, width), count)] = sizes.most_common(1)
        is_small = height * width <= MAX_OWN_PIXELS and min(height, width) > 1
        if is_small and 2 * count >= sizes.total():
            return height, width
    return SMALL_SIDE, SMALL_SIDE


def _sample(tables: Rows[Table], roles: Roles) -> Iterator[Any]:
    """Yield paths that are spread evenly through each class."""
    by_class = defaultdict(list)
    for table in tables:
        for label, path in zip(roles.labels(table).tolist(), np.asarray(table.columns[IMAGE]), strict=True):
            by_class[label].append(path)
    count = max(MIN_PER_CLASS, SAMPLE_PICTURES // len(by_class))
    for paths in by_class.values():
        yield from paths[:: max(1, len(paths) // count)]


def decode_tables(
    tables: Rows[Table], field: PictureField, embedder: PictureEmbedder | None, row_progress: RowProgress
) -> Rows[Table]:
    """Return tables of decoded pictures. This consumes the old tables.

    With an encoder the pixels would take a hundred times the space of their vectors. So the column then holds
    a digest of them, by which a picture's copies are found.
    """
    return tables.map(partial(_decode_table, field, embedder, row_progress)).persist(row_progress.show_parts)


def _decode_table(
    field: PictureField, embedder: PictureEmbedder | None, row_progress: RowProgress, table: Table
) -> Table:
    """Decode small files one table at a time: it is nearly all Python, so threads would only contend."""
    first = np.asarray(table.columns[IMAGE])[0]
    is_small = isinstance(first, Path) and first.is_file() and first.stat().st_size < SMALL_FILE_BYTES
    if is_small and not embedder:
        with _SMALL_FILE_LOCK:
            return _decode(field, embedder, row_progress, table)
    return _decode(field, embedder, row_progress, table)


def _decode(
    field: PictureField, embedder: PictureEmbedder | None, row_progress: RowProgress, table: Table
) -> Table:
    paths = np.asarray(table.columns[IMAGE]).tolist()
    step = embedder.run_size if embedder else BLOCK_PICTURES
    cells = []
    embedded = []
    for start in range(0, len(paths), step):
        try:
            pixels = field.read_all(paths[start : start + step])
        except RowError as error:
            raise table.origin.locate(error.at(start + error.row), ". Replace or remove it.") from None
        if embedder:
            embedded.append(embedder.embed(pixels.reshape(len(pixels), *field.shape)))
            cells.append(_digests(pixels))
        else:
            cells.append(pixels)
        row_progress.advance(len(pixels))
    table = replace(table, columns={**table.columns, IMAGE: np.concatenate(cells)})
    return with_vectors(table, np.concatenate(embedded)) if embedder else table


def _digests(pixels: Array) -> Array:
    digests = b"".join(blake2b(row.tobytes(), digest_size=DIGEST_BYTES).digest() for row in pixels)
    return np.frombuffer(digests, np.uint8).reshape(len(pixels), DIGEST_BYTES)


def picture_column(field: PictureField, embedding_size: int | None) -> Picture | EmbeddedPicture:
    if embedding_size:
        return EmbeddedPicture(
            name=field.name, shape=field.shape, resizing=field.resizing, size=embedding_size
        )
    return Picture(name=field.name, shape=field.shape)


def with_brightness(column: Picture, sample: ValidatedBatch) -> Picture:
    """Record the range of the pictures' mean brightness, so that the model can tell an unusual one."""
    means = sample.numbers.mean(axis=1)
    return column.model_copy(
        update={"brightness": (round(float(means.min()), 2), round(float(means.max()), 2))}
    )


def may_be_photographs(column: Picture) -> bool:
    return len(column.shape) == 3 or column.shape == (SMALL_SIDE, SMALL_SIDE)
