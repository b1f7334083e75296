"""Text that is read a block of whole lines at a time: from its start, or each block by itself."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Generic, TypeVar

from polylogit.data.file import File

B = TypeVar("B")


@dataclass(frozen=True)
class Lines(Generic[B]):
    """A part that is a whole file.

    `parse` takes a block's lines, the lines after them, and the first one's number. If the block's last row
    goes on, it draws the rest onto the end of the block. `finish` does only that, and parses nothing.
    """

    file: File
    size: int
    parse: Callable[[list[str], Iterator[str], int], Iterable[B]]
    finish: Callable[[list[str], Iterator[str], int], object] | None = None
    skip: int = 0

    def __call__(self) -> Iterator[B]:
        with self.file.text() as text:
            more, first = self._start(text)
            while lines := self.file.lines(text, self.size):
                yield from self.parse(lines, more, first)
                first += len(lines)

    def divided(self) -> list[Callable[[], Iterable[B]]]:
        """A part for each block. Only a scan from the start can tell a row's end from a quoted line break."""
        if self.file.size <= self.size or self.file.packed:
            return [self]
        parts: list[Callable[[], Iterable[B]]] = []
        with self.file.text() as text:
            more, first = self._start(text)
            position = text.tell()
            while lines := self.file.lines(text, self.size):
                parts.append(partial(self._block, position, first))
                if self.finish is not None:
                    self.finish(lines, more, first)
                position, first = text.tell(), first + len(lines)
        return parts or [self]

    def _block(self, position: int, first: int) -> Iterator[B]:
        with self.file.text() as text:
            text.seek(position)
            yield from self.parse(self.file.lines(text, self.size), self._singly(text), first)

    def _start(self, text: IO[str]) -> tuple[Iterator[str], int]:
        more = self._singly(text)
        return more, 1 + sum(1 for _ in itertools.islice(more, self.skip))

    def _singly(self, text: IO[str]) -> Iterator[str]:
        return itertools.chain.from_iterable(iter(partial(self.file.lines, text, 0), []))
