"""Tables in one pass over an input, for as long as no cell depends on the rest of the input."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from polylogit.data.chunk import RawChunk
from polylogit.errors import DataError
from polylogit.rows.local import LocalRows
from polylogit.table import Reading, Table

Readings = Mapping[str, Reading]


class ProvisionalReader:
    """Reads chunks by the `assumed` readings, until one does not fit them or `is_open` to another reading.

    Then `settle` makes its pass over the whole input, once, and its readings hold from there on. A cell that
    was read before cannot take another value under those. It can be refused, so the input is checked again.
    """

    def __init__(
        self,
        raw: LocalRows[RawChunk],
        read: Callable[[Readings, RawChunk], Table],
        assumed: Readings,
        is_open: Callable[[RawChunk], bool],
        settle: Callable[[], Readings],
    ) -> None:
        self._raw = raw
        self._read = read
        self._assumed = assumed
        self._is_open = is_open
        self._settle = settle
        self._lock = threading.Lock()
        self._relied_on = False  # whether a table has gone out under the assumed readings
        self._outcome: Readings | DataError | None = None

    def __call__(self, chunk: RawChunk) -> Table:
        if self._outcome is None and not self._is_open(chunk):
            with suppress(DataError):
                table = self._read(self._assumed, chunk)
                with self._lock:
                    if self._outcome is None:
                        self._relied_on = True
                        return table
        return self._read(self._settled(), chunk)

    def _settled(self) -> Readings:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self._checked(self._settle())
                except DataError as error:  # kept, so that the other threads do not repeat the pass
                    self._outcome = error
        if isinstance(self._outcome, DataError):
            raise self._outcome
        return self._outcome

    def _checked(self, readings: Readings) -> Readings:
        if self._relied_on and readings != self._assumed:
            for chunk in self._raw.serially():
                self._read(readings, chunk)
        return readings
