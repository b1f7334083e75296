"""How the trainer reaches its rows: by a reduction over chunks, whose results merge.

`Rows` is a data set, and a `Backend` is where it is held: in this process (`local`, which spills to `cache`)
or on a Dask cluster (`cluster`, in `partitions`). A part is a function that reads some chunks of an input.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

C = TypeVar("C")
R = TypeVar("R")


class PassProgress(NamedTuple):
    """How far a pass has come. `so_far` counts rows or, on a cluster, some of its `parts`."""

    so_far: int
    parts: int | None = None
    cached_in: str | None = None

    def __str__(self) -> str:
        if self.parts:
            return f"{self.so_far:,} of {self.parts:,} parts"
        if self.cached_in:
            return f"{self.so_far:,} rows, cached in {self.cached_in}"
        return f"{self.so_far:,} rows"


ProgressCallback = Callable[[PassProgress], None]
BAR_WIDTH = 20
CONSUMED_MESSAGE = (
    "These rows were used up when later ones were persisted. Make every pass over them before that."
)


def progress_bar(fraction: float) -> str:
    """Draw a fraction from 0 to 1 as text, such as `[#####...............] 25%`."""
    filled = "#" * round(fraction * BAR_WIDTH)
    return f"[{filled.ljust(BAR_WIDTH, '.')}] {fraction:.0%}"


def no_progress(_: PassProgress) -> None:
    """Ignore a pass's progress."""


def no_split(chunk: C) -> list[C]:
    """Leave a chunk whole."""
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
        """Return the chunks `fn(chunk)`, which are computed anew on each pass."""

    @abstractmethod
    def persist(
        self,
        progress: ProgressCallback = no_progress,
        cut: Callable[[C], list[C]] = no_split,
        keep_sources: bool = False,
    ) -> "Rows[C]":
        """Compute the chunks once, split each with `cut`, and keep them for many passes.

        Persisted rows that these were mapped from are consumed on the way, so that only one stage is held at
        a time. `keep_sources` keeps them, for a caller that needs them again.
        """

    @abstractmethod
    def __iter__(self) -> Iterator[C]:
        """Yield the chunks in order, with a few in memory at a time."""


class Backend(ABC):
    """Where an input is read and its rows are held: this process, or a cluster."""

    remote: bool
    """Whether the work is done by other processes, which see the same files and nothing else."""

    @abstractmethod
    def rows(self, parts: Sequence[Callable[[], Iterable[C]]], sizes: Sequence[float] = ()) -> Rows[C]:
        """Return the chunks that `parts` yield. Their `sizes`, in bytes, help to spread them evenly."""

    @abstractmethod
    def map(self, fn: Callable[[C], R], items: Sequence[C]) -> list[R]:
        """Apply `fn` to each item in parallel. This is for work on whole files."""
