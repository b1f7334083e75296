"""Reads a text file in blocks of whole lines: all from its start, or each block by itself on a worker."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, Generic, TypeVar

import numpy as np

from polylogit.data.input_file import InputFile
from polylogit.values.table import Array

B = TypeVar("B")


class TextBlock:
    """Whole lines of a text. They are held as UTF-8, which Arrow reads without a string for each line."""

    def __init__(
        self, pieces: Iterable[str], first_line: int, following: Iterator[str], size: int = 0
    ) -> None:
        self.first_line = first_line

        self.line_count = 0
        self._following = following
        self._pieces: list[bytes] = []
        self._bounds: Array = np.zeros(1, int)
        characters = 0
        for piece in filter(None, pieces):
            self._add(piece)
            characters += len(piece)
        self.is_last = characters < size
        """Whether the text ended before the `size` that was asked for."""
        if self._pieces and not self._pieces[-1].endswith(b"\n"):
            self._add("\n")

    def utf8(self) -> bytes:
        """Return the lines, each with its line feed."""
        self._pieces = [b"".join(self._pieces)]
        return self._pieces[0]

    def line_bounds(self) -> Array:
        """Return where each line starts in `utf8`, and where the last ends."""
        if len(self._bounds) != self.line_count + 1:
            line_feeds = np.flatnonzero(np.frombuffer(self.utf8(), np.uint8) == ord("\n"))
            self._bounds = np.append(0, line_feeds + 1)
        return self._bounds

    def lines(self) -> list[str]:
        return self.utf8().decode(errors="surrogatepass").split("\n")[:-1]

    def more_lines(self) -> Iterator[str]:
        """Yield the lines that follow, for a row that goes on. Each one that is taken joins the block."""
        for line in self._following:
            self._add(line + "\n")
            yield line

    def _add(self, text: str) -> None:
        utf8 = text.encode(errors="surrogatepass")
        self._pieces.append(utf8)
        self.line_count += int(np.count_nonzero(np.frombuffer(utf8, np.uint8) == ord("\n")))


@dataclass(frozen=True)
class TextPart(Generic[B]):
    """A part that is a whole text file, which it reads in blocks of `size` characters.

    If a block's last row goes on, `parse` reads the rest of it. `finish` does only that.
    """

    file: InputFile
    size: int
    parse: Callable[[TextBlock], Iterable[B]]
    finish: Callable[[TextBlock], object] | None = None
    skip: int = 0

    def __call__(self) -> Iterator[B]:
        with self.file.text() as text:
            for text_block in self._text_blocks(text, self._skip_lines(text)):
                yield from self.parse(text_block)

    def divided(self) -> list[Callable[[], Iterable[B]]]:
        """Return a part for each block.

        This scans the file from its start, since nothing else tells a row's end from a quoted line break.
        """
        if self.file.size <= self.size or self.file.is_compressed:
            return [self]
        parts: list[Callable[[], Iterable[B]]] = []
        with self.file.text() as text:
            first = self._skip_lines(text)
            position = text.tell()
            for text_block in self._text_blocks(text, first):
                parts.append(partial(self._read_block, position, text_block.first_line))
                if self.finish is not None:
                    self.finish(text_block)
                position = text.tell()
        return parts or [self]

    def _read_block(self, position: int, first: int) -> Iterator[B]:
        with self.file.text() as text:
            text.seek(position)
            text_block = next(self._text_blocks(text, first), None)
            if text_block is not None:
                yield from self.parse(text_block)

    def _skip_lines(self, text: IO[str]) -> int:
        """Pass over the lines to be skipped, and return the number of the next."""
        return 1 + sum(1 for _ in islice(self._single_lines(text), self.skip))

    def _text_blocks(self, text: IO[str], first: int) -> Iterator[TextBlock]:
        while True:
            pieces = self.file.whole_lines(text, self.size)
            text_block = TextBlock(pieces, first, self._single_lines(text), self.size)
            if not text_block.line_count:
                return
            yield text_block
            first += text_block.line_count

    def _single_lines(self, text: IO[str]) -> Iterator[str]:
        while line := self.file.line(text):
            yield line.removesuffix("\n")
