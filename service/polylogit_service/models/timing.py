"""What a model takes to run on this machine, in seconds, measured as it is loaded.

No formula could tell: another trainer's graph, or a pretrained encoder, may be of any size.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, thread_time

from polylogit.artifact.embedder import AnyEmbedder, TextEmbedder
from polylogit.artifact.session import CPU
from polylogit.runtime.predictor import Predictor
from polylogit.schema.batches import ValidatedBatch
from polylogit.schema.date_field import DateField
from polylogit.schema.fields import CategoryField
from polylogit.schema.indexed import IndexedSchema
from polylogit.schema.schema import Schema

# Samples are large enough that a call's fixed cost is a small part, and small enough not to hold up loading.
_SAMPLE_TERMS = 16_384
_MAX_SAMPLE_ROWS = 128
_SAMPLE_QUERY = "My new card has still not arrived, so where is it?"
_SAMPLE_QUERIES = 16
_SAMPLE_WORDS = 256  # of a long text
_TOKENISED_TEXTS = 16  # of a batch, which stand for them all
_TOKEN_BYTES = 4  # in usual text
_MAX_TOKEN_CHARACTERS = 8  # on average, so that no more of a text need be tokenised
_TRIES = 2


@dataclass(frozen=True, slots=True)
class PictureCosts:
    """The seconds that an image encoder takes for a picture."""

    picture: float


@dataclass(frozen=True, slots=True)
class TextCosts:
    """The seconds that a text encoder takes for a token.

    That is more in a long text, since it attends to all the others.
    """

    short_token: float
    long_token: float  # in a text of `long_tokens`
    long_tokens: int

    def text(self, tokens: int) -> float:
        """Return the seconds for a text of that many tokens."""
        slope = (self.long_token - self.short_token) / self.long_tokens
        return tokens * (self.short_token + slope * tokens)


@dataclass(frozen=True, slots=True, eq=False)
class ModelCosts:
    """A model's measured times, and the sizes from which Python's time for a row is estimated."""

    on_gpu: bool
    all_numbers: bool  # which the quickest readers need
    takes_pictures: bool
    cells: int  # in a row
    max_warnings: int  # the cells of a row that may give a warning, or be as slow to validate
    has_texts: bool  # whether it splits texts into words
    is_indexed: bool
    explained_terms: int  # in a row
    run_seconds: float  # to featurize and run a single row
    row_seconds: float  # the same for each row of a batch
    encoder: TextCosts | PictureCosts | None

    @property
    def embedding_byte(self) -> float:
        """The pretrained encoder's time for a byte of usual text."""
        return self.encoder.short_token / _TOKEN_BYTES if isinstance(self.encoder, TextCosts) else 0

    @property
    def embedding_row(self) -> float:
        """The pretrained encoder's time for a picture."""
        return self.encoder.picture if isinstance(self.encoder, PictureCosts) else 0


def measure_costs(predictor: Predictor) -> ModelCosts:
    """Time a model. This also warms up whatever a first request would otherwise wait for."""
    schema = predictor.schema
    featurizer = predictor.featurizer
    embedder = predictor.embedder
    is_indexed = isinstance(schema, IndexedSchema)
    one = predictor.embedded(schema.validate([schema.example()]))
    sample_rows = min(1 + _SAMPLE_TERMS // max(featurizer.row_terms, 1), _MAX_SAMPLE_ROWS)
    batch = ValidatedBatch.join([one] * sample_rows)
    slow_fields = [field for field in schema.used if isinstance(field, CategoryField | DateField)]
    return ModelCosts(
        on_gpu=predictor.provider != CPU,
        all_numbers=schema.all_numbers,
        takes_pictures=schema.picture is not None,
        cells=1 if is_indexed else sum(field.size for field in schema.fields),
        max_warnings=len(slow_fields) + predictor.range_check.can_warn,
        has_texts=bool(schema.texts and not embedder),
        is_indexed=is_indexed,
        # An index that a row leaves out is explained too.
        explained_terms=featurizer.row_terms + (featurizer.sparse_width if is_indexed else 0),
        run_seconds=_seconds(lambda: predictor.probabilities(one)),
        row_seconds=_seconds(lambda: predictor.probabilities(batch)) / len(batch),
        encoder=_encoder_costs(embedder, schema, batch) if embedder else None,
    )


def _encoder_costs(embedder: AnyEmbedder, schema: Schema, rows: ValidatedBatch) -> TextCosts | PictureCosts:
    if isinstance(embedder, TextEmbedder):
        return _text_costs(embedder)
    run = rows[: embedder.run_size]
    return PictureCosts(_seconds(lambda: embedder.embed_rows(run, schema)) / len(run))


def _text_costs(embedder: TextEmbedder) -> TextCosts:
    def token_seconds(texts: list[str]) -> tuple[float, int]:
        token_ids, _ = embedder.tokenizer.split(texts)
        tokens = max(1, sum(map(len, token_ids)))
        return _seconds(lambda: embedder.embed([texts])) / tokens, tokens

    short, _ = token_seconds([f"{_SAMPLE_QUERY} {number}" for number in range(_SAMPLE_QUERIES)])
    long, long_tokens = token_seconds(["card " * _SAMPLE_WORDS])
    return TextCosts(short, max(short, long), long_tokens)


def embedding_seconds(
    embedder: AnyEmbedder | None, costs: TextCosts | PictureCosts | None, rows: ValidatedBatch
) -> float:
    """Estimate the encoder's time for these rows.

    A character may be a whole token, so a sample is tokenised.
    """
    if isinstance(costs, PictureCosts):
        return len(rows) * costs.picture
    if not isinstance(embedder, TextEmbedder) or costs is None:
        return 0
    max_characters = embedder.pretrained.most_tokens * _MAX_TOKEN_CHARACTERS
    distinct: set[str] = set()
    for column in range(len(rows.ragged)):
        distinct.update(text[:max_characters] for text in rows.texts(column))
    texts = list(distinct)
    sample = random.sample(texts, min(len(texts), _TOKENISED_TEXTS))
    tokens, _ = embedder.tokenizer.split(sample)
    seconds = sum(costs.text(len(ids)) for ids in tokens)
    return seconds * _size(texts) / _size(sample) if sample else 0


def _size(texts: list[str]) -> int:
    return sum(map(len, texts)) + len(texts) * _TOKEN_BYTES  # an empty text has tokens too


def _seconds(work: Callable[[], object]) -> float:
    """Return the best time of a few tries, by the thread's own clock, since the server may be busy."""
    best = math.inf
    for _ in range(_TRIES):
        started = perf_counter()
        cpu_started = thread_time()
        work()
        cpu_seconds = thread_time() - cpu_started
        elapsed = perf_counter() - started
        # In some sandboxes the thread's clock moves in steps of 10 ms.
        best = min(best, elapsed, cpu_seconds or elapsed)
    return best
