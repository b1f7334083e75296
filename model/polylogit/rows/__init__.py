"""The one way the trainer touches rows: a reduction over chunks, with results that merge."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

C = TypeVar("C")
R = TypeVar("R")


class PassProgress(NamedTuple):
    """How far a pass has come: in rows or, on a cluster, in some of its `parts`."""

    so_far: int
    parts: int | None = None
    cached_in: str | None = None

    def __str__(self) -> str:
        if self.parts:
            return f"{self.so_far:,} of {self.parts:,} parts"
        return f"{self.so_far:,} rows" + (f", cached in {self.cached_in}" if self.cached_in else "")


ProgressCallback = Callable[[PassProgress], None]
BAR_WIDTH = 20
CONSUMED_MESSAGE = (
    "These rows were used up when later ones were persisted. Make every pass over them before that."
)


def progress_bar(share: float) -> str:
    """How far some work has come, from 0 to 1."""
    return f"[{'#' * round(share * BAR_WIDTH):.<{BAR_WIDTH}}] {share:.0%}"


def no_progress(_: PassProgress) -> None:
    """Progress that is not shown."""


def no_split(chunk: C) -> list[C]:
    return [chunk]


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
    def persist(
        self,
        progress: ProgressCallback = no_progress,
        cut: Callable[[C], list[C]] = no_split,
        keep_sources: bool = False,
    ) -> "Rows[C]":
        """The same chunks, computed once, `cut` up, and kept for many passes.

        Kept rows that these were mapped from are used up on the way, so that only one stage is ever held,
        unless `keep_sources` says that they are needed again.
        """

    @abstractmethod
    def __iter__(self) -> Iterator[C]:
        """The chunks in order, a few in memory at a time."""


class Backend(ABC):
    """Where an input is read and its rows are held: this process, or a cluster."""

    remote: bool
    """Whether the work is done by other processes, which see the same files and nothing else."""

    @abstractmethod
    def rows(self, parts: Sequence[Callable[[], Iterable[C]]], sizes: Sequence[float] = ()) -> Rows[C]:
        """The chunks that `parts` yield. Their `sizes`, in bytes, help to share them out evenly."""

    @abstractmethod
    def each(self, fn: Callable[[C], R], items: Sequence[C]) -> list[R]:
        """`fn` of each item, for work on whole files."""
