"""Compressed files, opened as the bytes that they hold."""

import bz2
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZIP = b"PK\x03\x04"
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
MAGIC = (ZIP, *_UNPACKERS)
ERRORS = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


def unpacked(stream: Any, stack: ExitStack) -> IO[bytes]:
    """A zip of several files is left as it is, since it may be a workbook."""
    if stream.peek(len(ZIP)).startswith(ZIP) and len(names := members(stream)) == 1:
        try:
            stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(stream)).open(names[0]))
        except RuntimeError:
            raise OSError(0, "it has a password, or an unusual compression. Unpack it first") from None
    for magic, unpack in _UNPACKERS.items():
        if stream.peek(len(magic)).startswith(magic):
            stream = stack.enter_context(unpack(stream))
    result: IO[bytes] = stream
    return result


def members(stream: IO[bytes]) -> list[str]:
    """The files in a zip archive, without the hidden ones that macOS adds. Anything else has none."""
    names = []
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(stream) as archive:
        names = [each.filename for each in archive.infolist() if not each.is_dir()]
    stream.seek(0)
    return [name for name in names if not name.rpartition("/")[2].startswith(".")]
