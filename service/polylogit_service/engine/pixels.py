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

# Of one request. A few bytes may stand for a great many pixels, so the limit on a body bounds neither.
MAX_PIXELS = 256_000_000  # to decode
MAX_KEPT_BYTES = 32 << 20  # once they have the model's size

Decoded = tuple[Array, bytes | None]  # a request's `rows` and `rows_json`


def check_count(request: Request, count: int) -> None:
    limits = request.options.limits
    if count > limits.rows:
        raise limits.too_many_rows()
    if count * request.model.picture_size > MAX_KEPT_BYTES:
        limit = MAX_KEPT_BYTES // request.model.picture_size
        raise TooLarge(
            f"the pictures are over this model's limit of {limit}: split the request", code="too_many_rows"
        )


def check_pixels(cells: Sequence[Any]) -> None:
    """From the headers alone, so that nothing is decoded of a request that must be refused."""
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
    model = request.model
    assert model.pictures is not None
    pixels = model.pictures.picture.read_all(cells, on_open)
    if not (request.options.is_logged and model.predictor.embedder):
        return pixels, None
    files = map(file_in, cells)
    return pixels, digests_json([file or row.tobytes() for file, row in zip(files, pixels, strict=True)])


def decode_plain(jobs: Sequence[tuple[Request, Sequence[Any]]]) -> list[Decoded] | None:
    """Requests of one model, each with its cells, in one go. None unless all their pictures are plain."""
    schema = jobs[0][0].model.pictures
    assert schema is not None
    pixels = schema.picture.read_plain([cell for _, cells in jobs for cell in cells])
    if pixels is None:
        return None
    decoded: list[Decoded] = []
    start = 0
    for _, cells in jobs:
        decoded.append((pixels[start : start + len(cells)], None))
        start += len(cells)
    return decoded


def digests_json(contents: Sequence[bytes]) -> bytes:
    """What the prediction log keeps of pictures that an encoder saw, whose pixels take too much space."""
    return orjson.dumps([{IMAGE: {LOGGED_DIGEST: sha256(content).hexdigest()}} for content in contents])
