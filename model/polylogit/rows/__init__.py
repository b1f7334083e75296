"""The one way the trainer touches rows: a reduction over chunks, with results that merge."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

C = TypeVar("C")
R = TypeVar("R")


def merge(left: Any, right: Any) -> Any:
    """Join two chunks' results: tuples place by place, dicts key by key, None as nothing, the rest by `+`.

    `left` is the running total, and a dict on that side is updated in place.
    """
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return tuple(map(merge, left, right))
    if isinstance(left, dict):
        for key, value in right.items():
            left[key] = merge(left.get(key), value)
        return left
    return left + right


class Rows(ABC, Generic[C]):
    """A data set as chunks of type C, wherever they are held.

    Functions given to it may run on other threads or machines, so they are pure and can be pickled.
    """

    @abstractmethod
    def reduce(self, fn: Callable[[C], R]) -> R:
        """Apply `fn` to every chunk, and `merge` the results in the chunks' order."""

    @abstractmethod
    def map(self, fn: Callable[[C], R]) -> "Rows[R]":
        """The chunks `fn(chunk)`, computed anew on each pass."""

    @abstractmethod
    def persist(self) -> "Rows[C]":
        """The same chunks, computed once and kept for many passes."""

    @abstractmethod
    def __iter__(self) -> Iterator[C]:
        """The chunks in order, a few in memory at a time."""
