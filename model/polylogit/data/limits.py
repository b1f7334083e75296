"""The most that an input may hold, and how much of it goes in one chunk."""

from polylogit.errors import DataError

MAX_COLUMNS = 100_000
MAX_CELL_BYTES = 8 << 20
MAX_LINE_BYTES = 64 << 20
MAX_EMPTY_CELLS = 2_000_000  # in a sheet that is nearly all empty

CHUNK_ROWS = 65_536
CHUNK_BYTES = 16 << 20
# Every column of every chunk costs a few calls, so even the widest table's chunks hold this many rows.
MIN_CHUNK_ROWS = 256


def chunk_rows(row_bytes: float) -> int:
    """Return how many rows of this size make a chunk."""
    return max(MIN_CHUNK_ROWS, min(CHUNK_ROWS, int(CHUNK_BYTES / max(row_bytes, 1))))


def check_width(columns: int, origin: str) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(
            f"{origin} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save very wide data in LIBSVM format, or as one column of lists.",
            code="too_large",
        )


def too_long(place: str, what: str = "cell", limit: int = MAX_CELL_BYTES) -> DataError:
    """Return the error for a cell, line or text that is longer than its limit."""
    return DataError(
        f"{place}: a {what} is longer than the limit of {limit >> 20} MiB. Shorten or remove it.",
        code="too_large",
    )
