"""What work costs on this machine, in seconds, measured by doing a little of it.

Python's time is kept apart from the session's. The first holds the interpreter's lock, and the second does
not. Bytes are timed on samples of a slow kind. Rows are timed on usual values, and again on awkward ones.
"""

import json
import math
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from time import perf_counter, thread_time

import numpy as np
import orjson

from polylogit.artifact.embedder import Embedder
from polylogit.errors import RowError
from polylogit.numerals import quantity
from polylogit.runtime.predictor import Predictor
from polylogit.runtime.row_warnings import warning_record
from polylogit.schema.bound import Bound
from polylogit.schema.fields import CategoryField, TextField
from polylogit.schema.indexed import IndexedSchema
from polylogit.schema.schema import Schema
from polylogit.schema.shapes import RawRows

# Samples are large enough that a call's fixed cost is a small part, and small enough not to hold up loading.
_SAMPLE_CELLS = 256
_SAMPLE_TERMS = 16_384
_MOST_SAMPLE_ROWS = 128
_SAMPLE_TEXT = "Où est passée ma carte, s'il vous plaît? " * 50
_SAMPLE_QUERY = "My new card has still not arrived, so where is it?"
_SAMPLE_QUERIES = 16
_SAMPLE_WORDS = 256  # of a long text
_PRICED_TEXTS = 16  # of a request, which are tokenised to price them all
_TOKEN_BYTES = 4  # in usual text
_MAX_TOKEN_CHARACTERS = 8  # on average, so that no more of a text need be tokenised
_TRIES = 2


@dataclass(frozen=True, slots=True)
class MachineCosts:
    """Those that are the same for every model."""

    buffer_byte: float  # of a body that compiled code reads into one array
    objects_byte: float  # of a body that compiled code reads into Python's objects
    values_byte: float  # of a body whose values Python looks at one by one
    cells_byte: float  # of a body whose values Python must also make out from text
    number: float  # to write one as text
    listed: float  # to make and write a small object, such as an entry of `top`
    warning: float  # to make and write one of a row


@dataclass(frozen=True, slots=True)
class EncoderCosts:
    """A pretrained encoder's. A token costs more in a long text, since it attends to all the others."""

    short_token: float
    long_token: float  # in a text of `long_tokens`
    long_tokens: int

    def text(self, tokens: int) -> float:
        return tokens * (self.short_token + (self.long_token - self.short_token) * tokens / self.long_tokens)


@dataclass(frozen=True, slots=True, eq=False)
class ModelCosts:
    all_numbers: bool  # which the quickest readers need
    row: float  # Python's, to bind and encode a row and to write its probabilities
    matrix_row: float  # the same, where the rows came as an array
    awkward_row: float  # Python's, to bind and warn of a row of unseen categories or unfamiliar cells
    byte: float  # Python's again, for a byte of a body whose cells may be of any length, as texts are
    terms_row: float  # Python's, to work out something for each term of a row, as explaining does
    session_run: float  # the session's, for a run of one row
    session_row: float  # and for each row of a batch
    encoder: EncoderCosts | None

    @property
    def embedding_byte(self) -> float:
        """The pretrained encoder's time for a byte of usual text."""
        return self.encoder.short_token / _TOKEN_BYTES if self.encoder else 0


@cache
def machine_costs() -> MachineCosts:
    numbers = np.linspace(0, 1, 1000, dtype=np.float32)
    decimals = b"[%b0]" % (b"0.1234," * 1000)
    lists = b"[%b0]" % (b"[0]," * 1000)
    digits = b"[%b1]" % (b"1," * 200)
    cells = "1.5," * 50
    scores = numbers[:200]

    def write_numbers() -> bytes:
        return orjson.dumps(numbers, None, orjson.OPT_SERIALIZE_NUMPY)

    def write_objects() -> bytes:
        objects = [{"label": "class", "probability": score} for score in scores]
        return orjson.dumps(objects, None, orjson.OPT_SERIALIZE_NUMPY)

    def write_warnings() -> bytes:
        errors = [RowError(row, "column", f"{row / 7:.7g} {_SAMPLE_TEXT[:50]}") for row in range(len(scores))]
        return orjson.dumps([warning_record(each) for each in errors])

    def read_values() -> list[float]:
        values = json.loads(digits, parse_int=lambda digit: int(digit))
        return [float(value) for value in values if isinstance(value, float | int)]

    def read_cells() -> list[dict[str, float]]:
        """At the pace of numbers that are not plain."""
        return [found.values() for found in map(quantity, cells.split(",")) if found]

    return MachineCosts(
        buffer_byte=_seconds(lambda: orjson.loads(decimals)) / len(decimals),
        objects_byte=_seconds(lambda: orjson.loads(lists)) / len(lists),
        values_byte=_seconds(read_values) / len(digits),
        cells_byte=_seconds(read_cells) / len(cells),
        number=_seconds(write_numbers) / len(numbers),
        listed=_seconds(write_objects) / len(scores),
        warning=_seconds(write_warnings) / len(scores),
    )


def measure_costs(predictor: Predictor) -> ModelCosts:
    """This also warms whatever a first request would otherwise wait for."""
    schema = predictor.schema
    embedder = predictor.embedder
    one = predictor.embedded(schema.bind([schema.example()]))
    writing = len(predictor.classes) * machine_costs().number

    records = [schema.example()] * _sample_rows(_SAMPLE_CELLS, len(schema.fields))
    row = _seconds(lambda: _encode(predictor, records, one)) / len(records)

    batch = Bound.join([one] * _sample_rows(_SAMPLE_TERMS, predictor.encoder.row_terms))
    matrix_row = row
    if schema.all_numbers:
        matrix_row = _seconds(lambda: _encode(predictor, batch.numbers, one)) / len(batch)

    terms = predictor.encoder.row_terms
    if isinstance(schema, IndexedSchema):  # an index that a row leaves out is explained too
        terms += predictor.encoder.sparse_width

    return ModelCosts(
        all_numbers=schema.all_numbers,
        row=row + writing,
        matrix_row=matrix_row + writing,
        awkward_row=_awkward_seconds(schema, len(records))
        + predictor.familiarity.can_warn * machine_costs().warning,
        byte=machine_costs().buffer_byte if embedder else _byte_seconds(predictor),
        terms_row=terms * machine_costs().number,
        session_run=_session_seconds(predictor, one),
        session_row=_session_seconds(predictor, batch) / len(batch),
        encoder=_encoder_costs(embedder) if embedder else None,
    )


def _encode(predictor: Predictor, rows: RawRows, one: Bound) -> None:
    """Bind and encode them. A pretrained encoder is timed apart, so each row gets the vectors of `one`."""
    bound = predictor.schema.bind(rows)
    if one.embedded is not None:
        bound.embedded = one.embedded.repeat(len(bound), axis=0)
    predictor.encoder.encode(bound)


def _encoder_costs(embedder: Embedder) -> EncoderCosts:
    def token_seconds(texts: list[str]) -> tuple[float, int]:
        tokens = sum(map(len, embedder.tokenizer.split(texts)[0])) or 1
        return _seconds(lambda: embedder.embed([texts])) / tokens, tokens

    short, _ = token_seconds([f"{_SAMPLE_QUERY} {number}" for number in range(_SAMPLE_QUERIES)])
    long, long_tokens = token_seconds(["card " * _SAMPLE_WORDS])
    return EncoderCosts(short, max(short, long), long_tokens)


def embedding_seconds(embedder: Embedder | None, costs: EncoderCosts | None, rows: Bound) -> float:
    """The encoder's time for these rows. A character may be a whole token, so a sample is tokenised."""
    if embedder is None or costs is None:
        return 0
    read = embedder.pretrained.most_tokens * _MAX_TOKEN_CHARACTERS
    texts = list({text[:read] for place in range(len(rows.ragged)) for text in rows.texts(place)})
    sample = random.sample(texts, min(len(texts), _PRICED_TEXTS))
    tokens, _ = embedder.tokenizer.split(sample)
    seconds = sum(costs.text(len(ids)) for ids in tokens)
    return seconds * _size(texts) / _size(sample) if sample else 0


def _size(texts: list[str]) -> int:
    return sum(map(len, texts)) + len(texts) * _TOKEN_BYTES  # an empty text has tokens too


def _sample_rows(values: int, width: int) -> int:
    return min(1 + values // max(width, 1), _MOST_SAMPLE_ROWS)


def _awkward_seconds(schema: Schema, count: int) -> float:
    """Categories that training never saw are the slowest cells to bind."""
    example = schema.example()
    categories = [field.name for field in schema.used if isinstance(field, CategoryField)]
    if not categories:
        return 0
    records = [example | dict.fromkeys(categories, f"never seen {row}") for row in range(count)]
    return _seconds(lambda: schema.bind(records)) / count


def _byte_seconds(predictor: Predictor) -> float:
    schema = predictor.schema
    if isinstance(schema, IndexedSchema):
        return machine_costs().values_byte
    texts = [field.name for field in schema.used if isinstance(field, TextField)]
    for name in texts:
        with suppress(RowError):  # another trainer's graph may take only its own categories there
            samples = [_SAMPLE_TEXT] * _TRIES, _new_words()
            return max(_text_seconds(predictor, name, each) for each in samples) / len(_SAMPLE_TEXT)
    return 0


def _new_words() -> list[str]:
    """A text for each try, of words that are read by their subwords and are in no cache."""
    draw = random.Random(0)
    return ["".join(draw.choices("etaoinshrdlu  ", k=len(_SAMPLE_TEXT))) for _ in range(_TRIES)]


def _text_seconds(predictor: Predictor, column: str, texts: list[str]) -> float:
    records = iter([[predictor.schema.example() | {column: text}] for text in texts])
    return _seconds(lambda: _score(predictor, next(records)))


def _score(predictor: Predictor, records: list[dict[str, object]]) -> None:
    predictor.probabilities(predictor.schema.bind(records))


def _session_seconds(predictor: Predictor, rows: Bound) -> float:
    whole = _seconds(lambda: predictor.probabilities(rows))
    return max(0, whole - _seconds(lambda: predictor.encoder.encode(rows)))


def _seconds(work: Callable[[], object]) -> float:
    """The least of a few tries, by the thread's own clock, since a model may be loaded on a busy server."""
    least = math.inf
    for _ in range(_TRIES):
        started = perf_counter()
        worked = thread_time()
        work()
        worked = thread_time() - worked
        elapsed = perf_counter() - started
        # In some sandboxes the thread's clock moves in steps of 10 ms.
        least = min(least, elapsed, worked or elapsed)
    return least
