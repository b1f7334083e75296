"""The formats of picture that are read, and the ways in which a caller may give a picture's file."""

import base64
import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from polylogit.buckets.paths import ObjectPath
from polylogit.errors import PolylogitError, quoted
from polylogit.schema.numbers import CellError

B64 = "b64"  # TensorFlow Serving's key for bytes in JSON
LOGGED_DIGEST = "sha256"  # the key under which the prediction log has a picture that it does not keep
FORMAT_NAMES = "PNG, JPEG, WebP, BMP or TIFF"
MAX_FILE_BYTES = 1 << 30

# A format is told by how its file starts, since names and media types are often wrong.
_SIGNATURE = re.compile(
    rb"(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<JPEG>\xff\xd8\xff)|(?P<WebP>RIFF....WEBP)|(?P<BMP>BM.{13}\0\0\0)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])",
    re.DOTALL,
)
_DATA_URL = re.compile(r"data:[\w/+.-]*;base64,")


def format_of(content: bytes) -> str | None:
    match = _SIGNATURE.match(content)
    return match.lastgroup if match else None


def require_pillow() -> None:
    if not find_spec("PIL"):
        message = "pictures need the images extra. Install it with: pip install 'polylogit[images]'"
        raise PolylogitError(message, code="missing_extra")


def is_file(cell: object) -> bool:
    """Whether it is a file's bytes, or a path that Python gave as one. No request can hold such a path."""
    return isinstance(cell, bytes | bytearray | memoryview | os.PathLike | ObjectPath)


def is_pillow_image(cell: object) -> bool:
    return hasattr(cell, "getexif")


def content_of(cell: Any) -> bytes:
    """Return the bytes of the file that a cell holds. A string is base64, and never a path or a URL."""
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if is_file(cell):
        return _read(cell if isinstance(cell, Path | ObjectPath) else Path(cell))
    if isinstance(cell, Mapping) and LOGGED_DIGEST in cell:
        raise CellError(
            "this is a picture's SHA-256, which is all that the prediction log keeps for a model with an "
            "encoder. Give the pictures themselves",
            "not_a_picture",
        )
    text = cell.get(B64) if isinstance(cell, Mapping) else cell
    if not isinstance(text, str):
        raise CellError(f'expected a picture, as {{"{B64}": "…"}}, got {quoted(cell)}', "not_a_picture")
    return _decode_base64(text)


def _decode_base64(text: str) -> bytes:
    """Decode a picture's base64, which may be a data URL."""
    prefix = _DATA_URL.match(text)
    start = prefix.end() if prefix else 0
    unwrapped = "".join(text[start:].split())  # many encoders break their lines
    padding = "=" * (-len(unwrapped) % 4)
    try:
        # TensorFlow's own encoder writes the alphabet for URLs, and no padding.
        content = base64.b64decode(unwrapped + padding, altchars=b"-_", validate=True)
    except ValueError:
        content = b""
    if format_of(content) is None:
        raise CellError(
            f"{quoted(text)} is not the base64 of a picture in {FORMAT_NAMES}. "
            "Send the picture itself, since no path or URL is opened",
            "not_a_picture",
        )
    return content


def _read(path: Path | ObjectPath) -> bytes:
    try:
        if isinstance(path, Path) and path.stat().st_size > MAX_FILE_BYTES:
            raise CellError(f"its file is over the limit of {MAX_FILE_BYTES >> 30} GiB", "picture_too_large")
        return path.read_bytes()
    except OSError as error:
        raise CellError(f"it cannot be read: {error.strerror}", "cannot_read") from None
