"""Picture files as 8-bit pixels, by Pillow. Nothing imports this until there is a picture to read."""

import io
import struct
import zlib
from collections.abc import Callable, Sequence

import numpy as np
from PIL import (
    BmpImagePlugin,
    ExifTags,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from polylogit.errors import first_line
from polylogit.schema.numbers import CellError
from polylogit.schema.picture_files import FORMAT_NAMES, format_of
from polylogit.values.table import Array

MAX_PIXELS = 64_000_000
MAX_SIDE = 65_535  # Pillow keeps a pointer for each row, and a filter for each column
BACKGROUND = "white"  # behind whatever is transparent

# `Image.open` would try every format that Pillow has, and one of those starts another program.
_OPENERS: dict[str, Callable[[io.BytesIO], Image.Image]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
}
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\r"  # up to the name of its first chunk
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
# By EXIF's orientation. `ImageOps.exif_transpose` also rewrites the EXIF, and fails on that of some cameras.
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_picture(content: bytes) -> Image.Image:
    """Read a picture's header and check its size, without decoding its pixels."""
    name = format_of(content)
    if name is None:
        problem = f"it is not a picture in {FORMAT_NAMES}" if content else "it is empty"
        raise CellError(problem, "not_a_picture")
    try:
        picture = _OPENERS[name](io.BytesIO(content))
        width, height = decoded_size(picture)
    except Exception as error:  # Pillow's errors share no base class
        raise _damaged(error) from None
    if width * height > MAX_PIXELS or width > MAX_SIDE or height > MAX_SIDE:
        raise CellError(
            f"it has {width:,} × {height:,} pixels, and the limit is {MAX_PIXELS:,} in all and {MAX_SIDE:,} "
            "a side. Make it smaller",
            "picture_too_large",
        )
    return picture


def decoded_size(picture: Image.Image) -> tuple[int, int]:
    """Return the size that decoding needs. A TIFF's tile is decoded whole, however small the picture is."""
    if not isinstance(picture, TiffImagePlugin.TiffImageFile):
        return picture.size
    tags = picture.tag_v2
    width = max(picture.width, tags.get(TiffImagePlugin.TILEWIDTH, 0))
    height = max(picture.height, tags.get(TiffImagePlugin.TILELENGTH, 0))
    return width, height


def as_shown(picture: Image.Image, mode: str) -> Image.Image:
    """Decode a picture upright and opaque, as a viewer shows it, in the mode `L` (grey) or `RGB`."""
    if picture.mode in ("I", "F"):
        raise CellError(
            "its pixels are 32-bit or signed numbers, which have no fixed white. Save it with 8 or 16 bits",
            "not_a_picture",
        )
    try:
        picture.load()
        transpose = _exif_transpose(picture)
        if picture.mode != mode or "transparency" in picture.info:
            picture = _converted(picture, mode)
    except Exception as error:
        raise _damaged(error) from None
    return picture if transpose is None else picture.transpose(transpose)


def _exif_transpose(picture: Image.Image) -> Image.Transpose | None:
    """Return what makes a picture upright. If its EXIF is damaged, viewers show it as it is stored."""
    if not picture.info:
        return None
    try:
        return _TRANSPOSES.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return None


def _converted(picture: Image.Image, mode: str) -> Image.Image:
    if picture.mode.startswith("I;16"):
        picture = _in_8_bits(picture)
    if picture.has_transparency_data:
        layer = picture if picture.mode == "RGBA" else picture.convert("RGBA")
        picture = Image.new("RGB", layer.size, BACKGROUND)
        picture.paste(layer, mask=layer)
    elif picture.mode not in ("L", "RGB"):
        picture = picture.convert("RGB")  # from YCbCr, say, Pillow takes another way to grey
    return picture if picture.mode == mode else picture.convert(mode)


def _in_8_bits(picture: Image.Image) -> Image.Image:
    """Scale 16-bit grey to 8 bits. Pillow's conversion clips at 255, which turns nearly all white."""
    deep = np.asarray(picture)
    tiff_tags = getattr(picture, "tag_v2", {})
    bits = tiff_tags.get(TiffImagePlugin.BITSPERSAMPLE, [16])[0]
    pixels = (deep >> (bits - 8)).astype(np.uint8)
    if "transparency" in picture.info:
        pixels[deep == picture.info["transparency"]] = 255
    return Image.fromarray(pixels)


def decode_plain_pngs(cells: Sequence[object], height: int, width: int, channels: int) -> Array | None:
    """Return [N, pixels] if all cells are 8-bit PNG files of this size, with no chunk but their pixels.

    Pillow's walk through a digit's file takes far longer than the decoding. So their scanlines are stacked,
    and decoded as one tall picture. This refuses nothing: for any other cell it returns None, and leaves the
    work to `open_picture`.
    """
    colour_type = 0 if channels == 1 else 2  # PNG's numbers for grey and RGB
    header = b"IHDR" + struct.pack(">IIBB", width, height, 8, colour_type) + bytes(3)
    start = _PNG_START + header + zlib.crc32(header).to_bytes(4)
    blank_line = bytes(1 + width * channels)  # which is what a picture's first line is filtered against
    expected = height * len(blank_line)
    lines = []
    mode = "L" if channels == 1 else "RGB"
    try:
        for cell in cells:
            if type(cell) is not bytes or not cell.startswith(start) or not cell.endswith(_PNG_END):
                return None
            chunk = cell[len(start) : -len(_PNG_END) - 4]  # without its checksum, which Pillow ignores too
            if chunk[4:8] != b"IDAT" or int.from_bytes(chunk[:4]) != len(chunk) - 8:
                return None
            scanlines = zlib.decompressobj().decompress(chunk[8:], expected + 1)
            if len(scanlines) != expected:
                return None
            lines += [blank_line, scanlines]
        stacked = zlib.compress(b"".join(lines), level=0)
        tall = Image.frombytes(mode, (width, (1 + height) * len(cells)), stacked, "zip", mode)
    except (ValueError, zlib.error):
        return None
    pixels = np.frombuffer(tall.tobytes(), np.uint8).reshape(len(cells), -1)
    return pixels[:, width * channels :]  # without the blank lines


def as_png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _damaged(error: Exception) -> CellError:
    return CellError(f"the picture is damaged or cut short ({first_line(error)[:100]})", "damaged_picture")
