"""Finding a column or a category that is spelled a little differently from training."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from polylogit.errors import DataError, quoted

V = TypeVar("V")


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().casefold())


class Lookup(Generic[V]):
    """Finds the exact spelling, or else the only entry that `fold` makes equal to it."""

    def __init__(self, entries: Iterable[tuple[str, V]], fold: Callable[[str], str] = folded) -> None:
        self._exact, self._fold = dict(entries), fold
        self._folded: dict[str, V | None] = {}
        for text, value in self._exact.items():
            key = fold(text)
            self._folded[key] = value if self._folded.get(key, value) == value else None

    def get(self, text: str) -> V | None:
        found = self._exact.get(text.strip(), self._exact.get(text))
        return self._folded.get(self._fold(text)) if found is None else found


def find_column(given: str | int, names: Sequence[str], option: str) -> str:
    """The column that an option means: by name or, failing that, by position from 1 (-1 is the last)."""
    text = str(given)
    if (name := Lookup(zip(names, names, strict=True)).get(text)) is not None:
        return name
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise DataError(f"{option}: there is no column {quoted(text)}. {alternatives(text, names)}")
    if not 0 < abs(position := int(text)) <= len(names):
        raise DataError(f"{option}: there is no column {position}. They count from 1 to {len(names)}.")
    return names[position - (position > 0)]


def listed(values: Iterable[object], most: int = 12) -> str:
    """The first few values, quoted, for a message."""
    items = list(values)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quoted, items[:most])) + more


def alternatives(wanted: str, available: Iterable[str]) -> str:
    """A sentence that shows the nearest spelling to `wanted`, or else what there is."""
    names = list(available)
    near = difflib.get_close_matches(wanted[:100], [name[:100] for name in names[:2000]], n=1, cutoff=0.7)
    return f"The nearest is {quoted(near[0])}." if near else f"There are: {listed(names) or 'none'}."
