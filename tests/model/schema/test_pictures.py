"""The same picture gives the same pixels, however it was saved."""

import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from polylogit.schema.numbers import CellError
from polylogit.schema.picture_field import PictureField, Resizing
from tests.support.pictures import b64, broken_files, encoded, photograph

GREY = np.random.default_rng(0).integers(256, size=(12, 9), dtype=np.uint8)
FIELDS = [PictureField(shape=shape) for shape in [(12, 9), (12, 9, 3), (5, 5), (20, 20, 3)]]
ORIENTATION = 0x0112


def in_palette(pixels):
    picture = Image.fromarray(255 - pixels).convert("P")
    picture.putpalette([255 - index for index in range(256) for _ in range(3)])
    return picture


SAVED = {
    "RGB": lambda: encoded(Image.fromarray(GREY).convert("RGB")),
    "RGBA": lambda: encoded(Image.fromarray(GREY).convert("RGBA")),
    "grey with alpha": lambda: encoded(Image.fromarray(GREY).convert("LA")),
    "palette": lambda: encoded(in_palette(GREY)),
    "16 bits": lambda: encoded(GREY.astype(np.uint16) * 257),
    "16 bits, shifted": lambda: encoded(GREY.astype(np.uint16) << 8),
    "16-bit TIFF": lambda: encoded(GREY.astype(np.uint16) * 257, "TIFF"),
    "big-endian TIFF": lambda: encoded((GREY.astype(np.uint16) << 8).astype(">u2"), "TIFF"),
    "compressed TIFF": lambda: encoded(GREY, "TIFF", compression="tiff_lzw"),
    "CMYK": lambda: encoded(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
    "BMP": lambda: encoded(GREY, "BMP"),
    "WebP": lambda: encoded(GREY, "WEBP", lossless=True),
    "damaged EXIF": lambda: encoded(GREY, exif=b"Exif\0\0nonsense"),
    "base64": lambda: b64(encoded(GREY)),
    "data URL": lambda: "data:image/png;base64," + b64(encoded(GREY))["b64"],
    "base64 for URLs": lambda: b64(encoded(GREY))["b64"].translate(str.maketrans("+/", "-_", "=")),
    "Pillow's image": lambda: Image.fromarray(GREY),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_encoding_gives_the_same_pixels(form):
    assert_array_equal(FIELDS[0].read(SAVED[form]()), GREY.ravel())
    for field in FIELDS:
        assert_array_equal(field.read(SAVED[form]()), field.read(encoded(GREY)))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_pillow_turns_it(format, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    content = encoded(photograph("red", 0), format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert upright.size == ((90, 70) if orientation < 5 else (70, 90))
    field = PictureField(shape=(upright.height, upright.width, 3))
    assert_array_equal(field.read(content), np.asarray(upright).ravel())
    assert_array_equal(field.read(Image.open(io.BytesIO(content))), np.asarray(upright).ravel())


@pytest.mark.parametrize(
    "saved",
    [
        lambda: encoded(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8)),
        lambda: encoded(np.array([[[9, 0], [0, 255]]], np.uint8)),
        lambda: encoded(np.array([[7, 0]], np.uint8), transparency=7),
        lambda: encoded(np.array([[700, 0]], np.uint16), transparency=700),
        lambda: encoded(in_palette(np.array([[7, 0]], np.uint8)), transparency=248),
    ],
)
def test_what_is_transparent_is_white(saved):
    assert PictureField(shape=(1, 2)).read(saved()).tolist() == [255, 0]


@given(st.integers(8, 120), st.integers(8, 120))
def test_the_kept_part_equals_resizing_and_then_cropping(width, height):
    picture = photograph("green", 0, (width, height))
    field = PictureField(shape=(16, 16, 3), resizing=Resizing(shortest_edge=20, resample=3))
    size = [int(20 * side / min(width, height)) for side in (width, height)]
    left, top = ((side - 16) // 2 for side in size)
    expected = np.asarray(picture.resize(size, 3).crop((left, top, left + 16, top + 16)), int)
    # Pillow holds the box in float32, so some halves round the other way, in each of its two passes.
    differences = np.abs(field.read(picture) - expected.ravel())
    assert differences.max() <= 3
    assert differences.mean() < 0.5


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from(["L", "RGB"]), st.integers(1, 5), st.booleans())
def test_plain_pngs_are_decoded_together_as_they_are_alone(width, height, mode, count, optimize):
    pictures = [photograph("red", seed, (width, height)).convert(mode) for seed in range(count)]
    field = PictureField(shape=(height, width, len(mode)))
    pixels = field.read_plain([encoded(picture, optimize=optimize) for picture in pictures])
    assert_array_equal(pixels, [np.ravel(picture) for picture in pictures])


@pytest.mark.parametrize("form", SAVED)
def test_any_encoding_may_stand_among_plain_pngs(form):
    assert_array_equal(FIELDS[0].read_all([encoded(GREY), SAVED[form]()]), [GREY.ravel()] * 2)


def test_no_damage_to_a_plain_png_gives_other_pixels_than_pillow_does():
    whole = encoded(GREY)
    for place in range(len(whole)):
        for content in (whole[:place] + b"\x07" + whole[place + 1 :], whole[:place] + whole[place + 1 :]):
            pixels = FIELDS[0].read_plain([content, whole])
            if pixels is not None:
                assert_array_equal(pixels, [FIELDS[0].read(content), GREY.ravel()])


@pytest.mark.parametrize("name", broken_files())
def test_a_broken_file_is_refused_with_its_cause(name):
    content, code = broken_files()[name]
    with pytest.raises(CellError) as refusal:
        FIELDS[0].read(content)
    assert refusal.value.code == code


def test_a_small_tiff_of_huge_tiles_is_refused():
    tags = {256: 8, 257: 8, 258: 8, 259: 8, 262: 1, 322: 40_000, 323: 40_000, 324: 8, 325: 1}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    with pytest.raises(CellError, match="40,000 × 40,000"):
        FIELDS[0].read(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4))


def test_pixels_with_no_fixed_white_are_refused():
    with pytest.raises(CellError, match="8 or 16 bits"):
        FIELDS[0].read(encoded(GREY.astype(np.float32), "TIFF"))


@pytest.mark.filterwarnings("ignore:::PIL")  # Pillow warns of random damage in many different words
@given(st.sampled_from(["PNG", "JPEG", "WEBP", "BMP", "TIFF"]), st.data())
def test_damage_gives_pixels_or_a_refusal(format, data):
    content = bytearray(encoded(GREY, format))
    for _ in range(3):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert FIELDS[2].read(bytes(content)).shape == (25,)
    except CellError as error:
        assert error.code in ("damaged_picture", "not_a_picture", "picture_too_large")
