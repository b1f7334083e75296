"""Runs a pretrained encoder, which turns texts or pictures into vectors."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import compress
from typing import Generic, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import orjson

from polylogit.artifact.bundled_encoder import PADDING, PIXELS, TOKENS, BundledEncoder
from polylogit.artifact.sections import AnyEncoder, PictureEncoder, Pretrained, TextEncoder
from polylogit.artifact.session import CPU, CUDA, Device, Session
from polylogit.errors import ModelFileError, PolylogitError
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.schema import Schema
from polylogit.values.table import Array

# A run has a fixed cost, about that of this many tokens.
RUN_OVERHEAD_TOKENS = {CPU: 10, CUDA: 2_000}
# This bounds the memory of one run. A CPU is no faster with more.
MAX_RUN_TOKENS = {CPU: 1_024, CUDA: 16_384}
# One picture is hundreds of tokens, and all that a CPU's cache holds.
RUN_PICTURES = {CPU: 1, CUDA: 64}
Section = TypeVar("Section", bound=Pretrained)


class Tokenizer:
    """Turns texts into token ids. The padding and length limit in a tokenizer.json are not used.

    They are left over from the tokenizer's own training.
    """

    def __init__(self, content: bytes, pretrained: TextEncoder) -> None:
        if not content:
            raise ModelFileError("it lacks its tokenizer. An optimiser may have removed it.")
        if problem := missing_text_extra("tokenizers"):
            raise ModelFileError(f"its encoder {problem}", code="missing_extra")
        import tokenizers

        try:
            self._compiled = tokenizers.Tokenizer.from_str(content.decode()).compile()
            model = orjson.loads(content)["model"]
        except Exception as error:  # the library's errors share no base class
            raise ModelFileError(f"its tokenizer cannot be read: {error}") from None
        self._pretrained = pretrained
        self._limit = tokenizers.Truncation(pretrained.most_tokens)
        self._past_limit = tokenizers.Truncation(pretrained.most_tokens + 1)
        self.highest_id = self._compiled.get_vocab_size() - 1
        unknown = model.get("unk_id", self._compiled.token_to_id(model.get("unk_token") or ""))
        self._uninformative_ids = frozenset(
            {unknown, *self._compiled.encode(pretrained.prompt, padding=None).ids}
        )

    def split(self, texts: Sequence[str]) -> tuple[list[list[int]], list[bool]]:
        """Return each text's token ids, and whether each text was truncated."""
        texts = list(map(self._prepared, texts))
        found = self._compiled.encode_batch(texts, padding=None, truncation=self._past_limit)
        are_cut = [len(each) > self._pretrained.most_tokens for each in found]
        for index in compress(range(len(texts)), are_cut):
            [found[index]] = self._compiled.encode_batch([texts[index]], padding=None, truncation=self._limit)
        return [each.ids for each in found], are_cut

    def knows_none(self, ids: Sequence[int]) -> bool:
        """Whether a text has only the token for unknown words, and those that an empty text has too."""
        return self._uninformative_ids.issuperset(ids)

    def _prepared(self, text: str) -> str:
        # A file's cells come without the spaces around them. Half of a surrogate pair has no UTF-8.
        text = self._pretrained.prompt + text.strip().encode(errors="replace").decode()
        return text.lower() if self._pretrained.lower_case else text


class _OpenEncoder:
    """An encoder with its session, which all the embedders of that encoder share."""

    def __init__(self, bundled: BundledEncoder, device: Device, threads: int) -> None:
        self.bundled = bundled
        self.session = Session(bundled.graph, device, threads)


_OPEN_ENCODERS: WeakValueDictionary[tuple[BundledEncoder, Device, int], _OpenEncoder] = WeakValueDictionary()


class Embedder(ABC, Generic[Section]):
    """Embeds rows. It is safe to share between threads."""

    def __init__(self, bundled: BundledEncoder, pretrained: Section, device: Device, threads: int) -> None:
        key = bundled, device, threads
        encoder = _OPEN_ENCODERS.get(key)
        if encoder is None:
            encoder = _OPEN_ENCODERS.setdefault(key, _OpenEncoder(bundled, device, threads))
        self._encoder = encoder  # which keeps it in the weak dictionary
        self.bundled = self._encoder.bundled
        self.pretrained = pretrained
        self._session = self._encoder.session
        self._arguments = self.bundled, pretrained, device, threads
        self._dtype = np.dtype(
            [("vector", np.float32, (pretrained.size,)), ("is_cut", bool), ("is_unknown", bool)], align=True
        )

    def __reduce__(self) -> tuple[type[Self], tuple[BundledEncoder, Section, Device, int]]:
        """Another process opens its own session."""
        return type(self), self._arguments

    @abstractmethod
    def embed_rows(self, rows: ValidatedBatch, schema: Schema) -> Array:
        """Return the value for the rows' `embedded` field."""

    def _vectors(self, name: str, values: Array, described: str) -> Array:
        try:
            [vectors] = self._session.outputs({name: values})
        except PolylogitError as error:
            raise PolylogitError(
                f"the encoder {self.pretrained.name} failed on {described}: ", *error.parts, code=error.code
            ) from None
        return vectors


class TextEmbedder(Embedder[TextEncoder]):
    """Embeds texts, in batches of about equal length."""

    def __init__(
        self, bundled: BundledEncoder, pretrained: TextEncoder, device: Device, threads: int
    ) -> None:
        super().__init__(bundled, pretrained, device, threads)
        self.tokenizer = Tokenizer(bundled.tokenizer, pretrained)

    def embed_rows(self, rows: ValidatedBatch, schema: Schema) -> Array:
        return self.embed([rows.texts(index) for index in range(len(schema.texts))])

    def embed(self, columns: Sequence[Sequence[str]], on_run: Callable[[float], None] | None = None) -> Array:
        """Return the embeddings [N, columns]. A repeated text is embedded once.

        `on_run` is called after each run of the encoder, with that run's share of the work.
        """
        distinct: dict[str, int] = {}
        indices = []
        for texts in columns:
            indices.append([distinct.setdefault(text, len(distinct)) for text in texts])
        embedded = np.zeros(len(distinct), self._dtype)
        tokens, embedded["is_cut"] = self.tokenizer.split(list(distinct))
        embedded["is_unknown"] = list(map(self.tokenizer.knows_none, tokens))
        lengths = [max(len(ids), 1) for ids in tokens]
        total = sum(lengths)
        provider = self._session.provider
        max_tokens = MAX_RUN_TOKENS[provider] if self.pretrained.batched else 0
        for run in batch_by_length(lengths, RUN_OVERHEAD_TOKENS[provider], max_tokens):
            matrix = pad_tokens([tokens[index] for index in run])
            embedded["vector"][run] = self._vectors(TOKENS, matrix, f"texts of {matrix.shape[1]:,} tokens")
            if on_run:
                on_run(sum(lengths[index] for index in run) / total)
        return embedded[np.array(indices, np.intp).T.copy()]


class PictureEmbedder(Embedder[PictureEncoder]):
    @property
    def run_size(self) -> int:
        """How many pictures it runs at a time."""
        return RUN_PICTURES[self._session.provider] if self.pretrained.batched else 1

    def embed_rows(self, rows: ValidatedBatch, schema: Schema) -> Array:
        assert schema.picture is not None
        return self.embed(rows.numbers.reshape(len(rows), *schema.picture.shape))

    def embed(self, pictures: Array) -> Array:
        """Return the embeddings [N, 1] of pixels [N, height, width, 3]."""
        if pictures.dtype != np.uint8:
            pictures = pictures.round().astype(np.uint8)
        embedded = np.zeros((len(pictures), 1), self._dtype)
        for start in range(0, len(pictures), self.run_size):
            run = slice(start, start + self.run_size)
            embedded["vector"][run, 0] = self._vectors(PIXELS, pictures[run], "pictures")
        return embedded


AnyEmbedder: TypeAlias = TextEmbedder | PictureEmbedder


def open_embedder(
    bundled: BundledEncoder, pretrained: AnyEncoder, device: Device, threads: int
) -> AnyEmbedder:
    if isinstance(pretrained, PictureEncoder):
        return PictureEmbedder(bundled, pretrained, device, threads)
    return TextEmbedder(bundled, pretrained, device, threads)


def batch_by_length(lengths: Sequence[int], overhead_tokens: int, max_tokens: int) -> Iterator[list[int]]:
    """Yield the indices of the texts to run together, so that padding and runs cost the least in all."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    # Dynamic programming: for each prefix of `order`, its least cost and where its last group starts.
    cheapest = {0: (0, 0)}
    end = 0
    for width, count in sorted(Counter(lengths).items()):
        end += count
        cheapest[end] = min(
            (cost + overhead_tokens + (end - start) * width, start) for start, (cost, _) in cheapest.items()
        )
    while end:
        _, start = cheapest[end]
        group = order[start:end]
        max_texts = max(max_tokens // lengths[group[-1]], 1)
        for first in range(0, len(group), max_texts):
            yield group[first : first + max_texts]
        end = start


def pad_tokens(tokens: Sequence[Sequence[int]]) -> Array:
    """Return the encoder's input: the token ids [N, length], padded on the right."""
    matrix = np.full((len(tokens), max(1, *map(len, tokens))), PADDING, np.int64)
    for row, ids in zip(matrix, tokens, strict=True):
        row[: len(ids)] = ids
    return matrix


def missing_text_extra(*modules: str) -> str | None:
    """Return the end of an error message if one of these modules is not installed, else None."""
    if all(map(find_spec, modules)):
        return None
    return "needs the text extra. Install it with: pip install 'polylogit[text]'"
