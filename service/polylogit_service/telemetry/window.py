"""Sums over a recent period, in bounded memory: of traffic for drift, of feedback, and of shadowing."""

from time import time
from typing import Any, Generic, Protocol, Self, TypeVar

SLOTS = 6  # a window moves on in this many steps


class Adds(Protocol):
    def __add__(self, other: Any, /) -> Any: ...


Sum = TypeVar("Sum", bound=Adds)


class Window(Generic[Sum]):
    """Its slots are by the model file's digest, and by when they leave the window.

    Those times are on the wall clock, so that every process cuts the same slots.
    """

    def __init__(self, nothing: Sum) -> None:
        self._nothing = nothing
        self._slots: dict[tuple[str, float], Sum] = {}

    def add(self, digest: str, value: Sum, seconds: float) -> None:
        """It counts for `seconds`, and for at most one step more."""
        step = seconds / SLOTS
        self._add((digest, (time() // step + 1 + SLOTS) * step), value)

    def merge(self, other: Self) -> None:
        for slot, value in other._slots.items():
            self._add(slot, value)

    def total(self, digest: str) -> Sum:
        now = time()
        values = (value for (owner, expiry), value in self._slots.items() if owner == digest and expiry > now)
        return sum(values, self._nothing)

    def _add(self, slot: tuple[str, float], value: Sum) -> None:
        if slot in self._slots:
            self._slots[slot] += value
        else:
            now = time()
            self._slots = {key: kept for key, kept in self._slots.items() if key[1] > now} | {slot: value}
