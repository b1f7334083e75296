"""Finding a column or a category that is spelled a little differently from training."""

import difflib
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from polylogit.errors import quoted

V = TypeVar("V")


def folded(text: str) -> str:
    return text.strip().casefold()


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
