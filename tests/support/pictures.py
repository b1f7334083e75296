"""Pictures and folders to test with."""

import base64
import io
import struct
import zlib
from functools import cache

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

COLOURS = {"red": (200, 60, 50), "green": (60, 170, 70), "blue": (50, 80, 200)}


def encoded(picture, format="PNG", **options):
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture)
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


@cache
def digits():
    """scikit-learn's, as pixels from 0 to 255, with their labels."""
    found = load_digits()
    return (found.images * 255 / 16).round().astype(np.uint8), found.target


def photograph(colour, seed, size=(90, 70)):
    """Blots of one colour."""
    blots = np.random.default_rng(seed).normal(COLOURS[colour], 60, (5, 6, 3)).clip(0, 255)
    return Image.fromarray(blots.astype(np.uint8)).resize(size)


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_digits(folder, rows):
    pixels, labels = digits()
    return write_files(folder, {f"{labels[row]}/{row:04}.png": encoded(pixels[row]) for row in rows})


def write_photographs(folder, count, first_seed=0):
    files = {}
    for place, colour in enumerate(COLOURS):
        for seed in range(first_seed, first_seed + count):
            picture = photograph(colour, [place, seed], (90 + seed % 7, 70))
            files[f"{colour}/{seed}.jpg"] = encoded(picture, "JPEG")
    return write_files(folder, files)


@cache
def black_png(side):
    """A whole, valid file of one bit a pixel, made without the memory that its pixels would take."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    packer = zlib.compressobj()
    row = bytes(1 + (side + 7) // 8)
    pixels = b"".join(packer.compress(row) for _ in range(side)) + packer.flush()
    header = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def broken_files():
    """Each with the code of its refusal."""
    picture = photograph("red", 0)
    files = {"text.jpg": (b"Dear Sir, please find the picture attached.", "not_a_picture")}
    files["huge.png"] = black_png(30_000), "picture_too_large"
    files["moving.gif"] = encoded(picture, "GIF"), "not_a_picture"
    for format in ("PNG", "JPEG", "WEBP", "BMP", "TIFF"):
        content = encoded(picture, format)
        files[f"truncated.{format.lower()}"] = content[: len(content) // 2], "damaged_picture"
    return files
