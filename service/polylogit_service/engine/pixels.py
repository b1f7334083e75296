"""A request's pictures as a matrix of pixels, within the limits. Nothing here knows where it runs."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import orjson

from polylogit.schema.numbers import CellError
from polylogit.schema.picture_field import IMAGE, OnOpen, count_pixels, file_in
from polylogit.schema.picture_files import LOGGED_DIGEST
from polylogit.values.table import Array
from polylogit_service.engine.request import Request
from polylogit_service.errors import TooLarge

# The limits for one request. A few bytes may stand for a great many pixels, so --max-body bounds neither.
MAX_PIXELS = 256_000_000  # at the pictures' own size
MAX_KEPT_BYTES = 32 << 20  # once they have the model's size

Decoded = tuple[Array, bytes | None]  # a request's `rows` and `rows_json`


def check_count(request: Request, count: int) -> None:
    """Refuse a request that has too many pictures."""
    limits = request.options.limits
    if count > limits.rows:
        raise limits.too_many_rows()
    if count * request.model.picture_size > MAX_KEPT_BYTES:
        limit = MAX_KEPT_BYTES // request.model.picture_size
        raise TooLarge(
            f"the pictures are over this model's limit of {limit}: split the request", code="too_many_rows"
        )


def check_pixels(cells: Sequence[Any]) -> None:
    """Refuse pictures that have too many pixels in all. Only their headers are read."""
    total = 0
    for row, cell in enumerate(cells):
        try:
            total += count_pixels(cell)
        except CellError as error:
            raise error.at(row, IMAGE) from None
        if total > MAX_PIXELS:
            raise TooLarge(
                f"the pictures are over the limit of {MAX_PIXELS} pixels in all: split the request",
                code="too_many_pixels",
            )


def decode(request: Request, cells: Sequence[Any], on_open: OnOpen | None = None) -> Decoded:
    """Return the pictures' pixels, and their digests as JSON if the prediction log needs those."""
    model = request.model
    assert model.pictures is not None
    pixels = model.pictures.picture.read_all(cells, on_open)
    if not (request.options.is_logged and model.predictor.embedder):
        return pixels, None
    contents = [file_in(cell) or row.tobytes() for cell, row in zip(cells, pixels, strict=True)]
    return pixels, digests_json(contents)


def decode_plain(requests: Sequence[tuple[Request, Sequence[Any]]]) -> list[Decoded] | None:
    """Decode the cells of several requests for one model in one call.

    Return None unless all the pictures are plain.
    """
    first, _ = requests[0]
    schema = first.model.pictures
    assert schema is not None
    pixels = schema.picture.read_plain([cell for _, cells in requests for cell in cells])
    if pixels is None:
        return None
    decoded: list[Decoded] = []
    start = 0
    for _, cells in requests:
        decoded.append((pixels[start : start + len(cells)], None))
        start += len(cells)
    return decoded


def digests_json(contents: Sequence[bytes]) -> bytes:
    """Return the digests that are logged for a pretrained encoder's pictures, whose pixels are large."""
    return orjson.dumps([{IMAGE: {LOGGED_DIGEST: sha256(content).hexdigest()}} for content in contents])
