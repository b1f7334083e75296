"""Input files: finding them, and opening them as bytes or text, decompressed."""

import atexit
import bz2
import gzip
import hashlib
import io
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from polylogit.data import limits, unsupported
from polylogit.data.read_options import ReadOptions
from polylogit.errors import DataError, Option
from polylogit.rows.cache import scratch_folder
from polylogit.system.files import Location, files_at, locate

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE_CHARACTERS = 1 << 16  # few enough to stay in the processor's cache while they are decoded and copied


ZIP_MAGIC = b"PK\x03\x04"
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_COMPRESSED_MAGIC = (ZIP_MAGIC, *_DECOMPRESSORS)
_DECOMPRESSION_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


@dataclass(frozen=True)
class InputFile:
    """A file on disk or in a bucket, with the options to read it by."""

    path: Location
    name: str  # for messages
    options: ReadOptions
    spooled: bool = False  # a pipe's copy, which other machines cannot see

    @property
    def is_remote(self) -> bool:
        """Whether it is in a bucket."""
        return not isinstance(self.path, Path)

    @property
    def size(self) -> int:
        with self._stored() as stream:
            return stream.seek(0, os.SEEK_END)

    @property
    def is_compressed(self) -> bool:
        """Whether it is compressed, so that it can be read only from its start."""
        with self._stored() as stream:
            return stream.read(8).startswith(_COMPRESSED_MAGIC)

    def digest(self) -> str:
        """Return the file's SHA-256."""
        with self._stored() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    @contextmanager
    def _stored(self) -> Iterator[io.BufferedReader]:
        """Open the bytes as they are stored. The file may have gone since it was found."""
        try:
            with self.path.open("rb") as stream:
                yield stream
        except FileNotFoundError:
            change = "replaced" if self.is_remote else "renamed"
            message = f"{self.name} was {change} or deleted while it was read. Read a copy of it."
            raise DataError(message, code="file_changed") from None
        except OSError as error:
            raise self._unreadable(error) from None

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """Open the file's bytes, decompressed. Whatever fails while they are read becomes a DataError."""
        try:
            with self._stored() as stream, ExitStack() as stack:
                yield _decompressed(stream, stack)
        except UnicodeError:
            raise self.not_text() from None
        except pa.ArrowNotImplementedError as error:
            raise DataError(f"Cannot read {self.name}: {error}. Save that column as another type.") from None
        except (pa.ArrowException, *_DECOMPRESSION_ERRORS) as error:
            raise self._unreadable(error) from None

    @contextmanager
    def text(self, errors: str = "strict") -> Iterator[IO[str]]:
        with self.binary() as stream, io.TextIOWrapper(stream, self.options.codec, errors) as text:
            yield text

    def whole_lines(self, text: IO[str], size: int) -> Iterator[str]:
        """Yield the next `size` characters of `text` and the rest of their last line, in pieces."""
        while size and (piece := text.read(min(size, _PIECE_CHARACTERS))):
            size -= len(piece)
            yield piece
        yield self.line(text)

    def line(self, text: IO[str]) -> str:
        """Read the rest of the line with its line feed. At the end of the text that is empty."""
        line = text.readline(limits.MAX_LINE_BYTES)
        if len(line) == limits.MAX_LINE_BYTES:
            raise limits.too_long(self.name, "line", limits.MAX_LINE_BYTES)
        return line

    def head(self) -> list[str]:
        """Return enough of the first lines to tell how the file is laid out."""
        with self.text() as text:
            start = "".join(self.whole_lines(text, 1 << 18))
            for _ in range(3):  # however long the lines are, a header and some rows
                start += self.line(text)
        if not start:
            return []
        lines = start.removesuffix("\n").split("\n")
        if "\0" in lines[0]:
            raise self.not_text()
        return lines

    def start(self) -> bytes:
        """Return enough of the first bytes to tell the file's format."""
        with self.binary() as stream:
            return stream.read(unsupported.START_BYTES)

    def _unreadable(self, error: Exception) -> DataError:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        return DataError(f"Cannot read {self.name}: {cause}.", code="cannot_read")

    def not_text(self) -> DataError:
        """Return the error for bytes that do not decode. A known binary format raises its own instead."""
        unsupported.refuse_binary(self.name, self.start())
        return DataError(
            f"{self.name} is not {self.options.encoding or 'UTF-8'} text. Name its encoding with ",
            Option("encoding"),
            ": cp1252 and utf-16 are usual on Windows.",
            code="wrong_encoding",
        )


def find_files(given: str | os.PathLike[str], options: ReadOptions) -> list[InputFile]:
    """Return the files that a path, a folder, a glob, a URL or "-" stands for."""
    name = os.fspath(given)
    if name != "-" and (found := files_at(name)):
        return [InputFile(path.absolute(), printable_path(str(path)), options) for path in found]
    if not isinstance(locate(name), Path):
        raise DataError(f"No object found at {name}. Check the URL.", code="no_such_file")
    try:
        if name == "-":
            return [InputFile(_spooled(sys.stdin.buffer), "standard input", options, spooled=True)]
        with Path(name).open("rb") as pipe:
            return [InputFile(_spooled(pipe), printable_path(name), options, spooled=True)]
    except IsADirectoryError:
        raise DataError(f"The folder {name} has no file, but for those that start with . or _") from None
    except FileNotFoundError:
        raise DataError(f"No file found at {name}. Check the path.", code="no_such_file") from None
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}.") from None


def printable_path(path: str) -> str:
    """Escape the bytes of a name that are not UTF-8, so that it can be printed and saved."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _spooled(pipe: IO[bytes]) -> Path:
    """Copy a pipe to disk, since it can be read only once."""
    with tempfile.NamedTemporaryFile(prefix="polylogit-", dir=scratch_folder(), delete=False) as copy:
        path = Path(copy.name)
        atexit.register(path.unlink, missing_ok=True)
        shutil.copyfileobj(pipe, copy)
    return path


def _decompressed(stream: Any, stack: ExitStack) -> IO[bytes]:
    """Return a stream of what the file holds. A zip of several files may be a workbook, and is left alone."""
    if stream.peek(len(ZIP_MAGIC)).startswith(ZIP_MAGIC) and len(names := zip_members(stream)) == 1:
        try:
            archive = stack.enter_context(zipfile.ZipFile(stream))
            stream = stack.enter_context(archive.open(names[0]))
        except RuntimeError:
            raise OSError(0, "it has a password, or an unusual compression. Unpack it first") from None
    for magic, decompress in _DECOMPRESSORS.items():
        if stream.peek(len(magic)).startswith(magic):
            stream = stack.enter_context(decompress(stream))
    result: IO[bytes] = stream
    return result


def zip_members(stream: IO[bytes]) -> list[str]:
    """Return the files in a zip archive, without the hidden ones that macOS adds. A non-archive has none."""
    names = []
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(stream) as archive:
        names = [each.filename for each in archive.infolist() if not each.is_dir()]
    stream.seek(0)
    return [name for name in names if not name.rpartition("/")[2].startswith(".")]
