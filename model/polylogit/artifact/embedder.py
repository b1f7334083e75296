"""A pretrained encoder at work: from texts or pictures to their vectors."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from polylogit.artifact.carrying import PADDING, PIXELS, TOKENS, Carried
from polylogit.artifact.sections import AnyEncoder, PictureEncoder, Pretrained, TextEncoder
from polylogit.artifact.session import CPU, CUDA, Device, Session
from polylogit.artifact.tokenizer import Tokenizer
from polylogit.errors import PolylogitError
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema
from polylogit.values.table import Array

# A run has a fixed cost, about that of this many tokens.
RUN_TOKENS = {CPU: 10, CUDA: 2_000}
# Of one run, which bounds its memory. A CPU is no faster with more.
MOST_TOKENS = {CPU: 1_024, CUDA: 16_384}
# One picture is hundreds of tokens, and all that a CPU's cache holds.
RUN_PICTURES = {CPU: 1, CUDA: 64}

Section = TypeVar("Section", bound=Pretrained)


class _OpenEncoder:
    def __init__(self, carried: Carried, device: Device, threads: int) -> None:
        self.carried = carried
        self.session = Session(carried.graph, device, threads)


_IN_USE: WeakValueDictionary[tuple[Carried, Device, int], _OpenEncoder] = WeakValueDictionary()


class Embedder(ABC, Generic[Section]):
    """It is safe to share between threads. Those of one encoder share its bytes and its session."""

    def __init__(self, carried: Carried, pretrained: Section, device: Device, threads: int) -> None:
        key = carried, device, threads
        self._encoder = _IN_USE.get(key) or _IN_USE.setdefault(key, _OpenEncoder(*key))
        self.carried = self._encoder.carried
        self.pretrained = pretrained
        self._session = self._encoder.session
        self._arguments = self.carried, pretrained, device, threads
        self._cell = np.dtype(
            [("vector", np.float32, (pretrained.size,)), ("is_cut", bool), ("is_unknown", bool)], align=True
        )

    def __reduce__(self) -> tuple[type[Self], tuple[Carried, Section, Device, int]]:
        """Another process opens its own session."""
        return type(self), self._arguments

    @abstractmethod
    def embed_rows(self, rows: ValidatedBatch, schema: Schema) -> Array:
        """Their `ValidatedBatch.embedded`."""

    def _vectors(self, name: str, values: Array, described: str) -> Array:
        try:
            [vectors] = self._session.outputs({name: values})
        except PolylogitError as error:
            raise PolylogitError(
                f"the encoder {self.pretrained.name} failed on {described}: ", *error.parts, code=error.code
            ) from None
        return vectors


class TextEmbedder(Embedder[TextEncoder]):
    """Texts are run in groups of about equal length."""

    def __init__(self, carried: Carried, pretrained: TextEncoder, device: Device, threads: int) -> None:
        super().__init__(carried, pretrained, device, threads)
        self.tokenizer = Tokenizer(carried.tokenizer, pretrained)

    def embed_rows(self, rows: ValidatedBatch, schema: Schema) -> Array:
        return self.embed([rows.texts(place) for place in range(len(schema.texts))])

    def embed(self, columns: Sequence[Sequence[str]], on_run: Callable[[float], None] | None = None) -> Array:
        """[N, columns]. A text that is repeated is embedded once.

        `on_run` is told each run's share of the work.
        """
        distinct: dict[str, int] = {}
        places = [[distinct.setdefault(text, len(distinct)) for text in texts] for texts in columns]
        cells = np.zeros(len(distinct), self._cell)
        tokens, cells["is_cut"] = self.tokenizer.split(list(distinct))
        cells["is_unknown"] = list(map(self.tokenizer.knows_none, tokens))
        lengths = [max(len(ids), 1) for ids in tokens]
        total = sum(lengths)
        provider = self._session.provider
        most_tokens = MOST_TOKENS[provider] if self.pretrained.batched else 0
        for run in runs(lengths, RUN_TOKENS[provider], most_tokens):
            matrix = padded([tokens[at] for at in run])
            cells["vector"][run] = self._vectors(TOKENS, matrix, f"texts of {matrix.shape[1]:,} tokens")
            if on_run:
                on_run(sum(lengths[at] for at in run) / total)
        return cells[np.array(places, np.intp).T.copy()]


class PictureEmbedder(Embedder[PictureEncoder]):
    @property
    def run_size(self) -> int:
        """How many pictures it runs at a time."""
        return RUN_PICTURES[self._session.provider] if self.pretrained.batched else 1

    def embed_rows(self, rows: ValidatedBatch, schema: Schema) -> Array:
        assert schema.picture is not None
        return self.embed(rows.numbers.reshape(len(rows), *schema.picture.shape))

    def embed(self, pictures: Array) -> Array:
        """[N, 1], from pixels [N, height, width, 3]."""
        if pictures.dtype != np.uint8:
            pictures = pictures.round().astype(np.uint8)
        cells = np.zeros((len(pictures), 1), self._cell)
        for start in range(0, len(pictures), self.run_size):
            run = slice(start, start + self.run_size)
            cells["vector"][run, 0] = self._vectors(PIXELS, pictures[run], "pictures")
        return cells


AnyEmbedder: TypeAlias = TextEmbedder | PictureEmbedder


def open_embedder(carried: Carried, pretrained: AnyEncoder, device: Device, threads: int) -> AnyEmbedder:
    if isinstance(pretrained, PictureEncoder):
        return PictureEmbedder(carried, pretrained, device, threads)
    return TextEmbedder(carried, pretrained, device, threads)


def runs(lengths: Sequence[int], run_tokens: int, most_tokens: int) -> Iterator[list[int]]:
    """The places of the texts to run together, so that padding and runs cost the least in all."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    # For the first so many of `order`: their least cost, and where their last group starts.
    cheapest = {0: (0, 0)}
    end = 0
    for width, count in sorted(Counter(lengths).items()):
        end += count
        cheapest[end] = min(
            (cost + run_tokens + (end - start) * width, start) for start, (cost, _) in cheapest.items()
        )
    while end:
        _, start = cheapest[end]
        group = order[start:end]
        most_texts = max(most_tokens // lengths[group[-1]], 1)
        yield from (group[first : first + most_texts] for first in range(0, len(group), most_texts))
        end = start


def padded(tokens: Sequence[Sequence[int]]) -> Array:
    """The encoder's input for these texts."""
    matrix = np.full((len(tokens), max(1, *map(len, tokens))), PADDING, np.int64)
    for row, ids in zip(matrix, tokens, strict=True):
        row[: len(ids)] = ids
    return matrix
