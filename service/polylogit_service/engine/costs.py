"""What requests will cost, and so where they are answered: on the event loop, a thread or a subprocess.

The loop is the first choice, since a hop to a thread costs more than a small model does. Work that would
hold up other requests goes:

- to a subprocess, if it needs much of Python's time. That holds the GIL, on any thread.
- to the model's thread, if it needs much of the model's time, or must wait for a GPU, an encoder or the
  weights.
- to the model's slow thread, if it would hold up even those on the first.

Python's time is estimated from the constants here. Only the model's own time is measured, in
`models/timing.py`. No estimate can tell how many cells are unusual, such as unseen categories, so rows whose
worst case is too slow are validated with a time limit.
"""

from enum import Enum, auto
from functools import lru_cache

from polylogit.schema.batches import ValidatedBatch
from polylogit_service.engine.request import ParserSpeed, Reader, RequestOptions
from polylogit_service.models.served_model import ServedModel
from polylogit_service.models.timing import ModelCosts
from polylogit_service.reply_size import LARGE_REPLY_BYTES, TEXT_PROBABILITY, ReplySize

MAX_PYTHON_SECONDS = 0.025
# The time limit for validating rows on the loop, and also the worst case for each step of that.
VALIDATION_SECONDS = MAX_PYTHON_SECONDS / 2
MAX_LOOP_MODEL_SECONDS = 0.010
# The limit for a run of a single row, since a batch with invalid requests is run in many parts.
MAX_LOOP_RUN_SECONDS = 0.002
MAX_THREAD_SECONDS = 0.25
# A batch is cheap if its rows take less than this in the worst case, and so do its bytes.
CHEAP_SECONDS = 0.005
# Copying more than this into a batch costs more than running it alone.
MAX_BATCH_BYTES = 256 << 10
# The rows of a large body are estimated from this much of its start.
SAMPLE_BYTES = 32 << 10
# Rows are answered in blocks, so that memory follows the reply's size and the work can be stopped.
BLOCK_PROBABILITIES = 1 << 21
BLOCK_SECONDS = 0.5
# An entry of `top`, or a contribution, takes as much memory as this many probabilities.
LISTED_PROBABILITIES = 32

# Python's time, in seconds.
ROW = 0.1e-6
CELL = 0.1e-6  # to validate a cell, unless it came in a matrix
PARSED_CELL = 1e-6  # to validate a number that came as text, such as "17.5%", or in a LIBSVM row
WARNING = 5e-6  # to validate a cell that is unseen or out of range, and to write its warning
NUMBER = 0.02e-6  # to write a number as text
LISTED = 0.2e-6  # to make and write a small object, such as an entry of `top`
CONTRIBUTION = 1.5e-6  # to make and write one contribution of an explanation
TEXT_BYTE = 0.3e-6  # to find the terms in a byte of text
TEXT_BYTE_BY_CLASS = 0.5e-9  # to sum their weights for one class
EXPLAINING_PASSES = 4  # explaining takes this many passes over a row's terms, where predicting takes one


class Executor(Enum):
    LOOP = auto()
    THREAD = auto()
    SLOW_THREAD = auto()
    SUBPROCESS = auto()


class CostEstimate:
    """The costs of one model with one set of options.

    It holds no model, so a cache of these keeps none loaded.
    """

    def __init__(self, model: ModelCosts, size: ReplySize, options: RequestOptions) -> None:
        self._model = model
        self._size = size
        self.readers = [reader for reader in options.readers if _suits(reader, model)]
        slowest = max(reader.speed for reader in self.readers)
        self.batch_bytes = min(int(MAX_PYTHON_SECONDS / slowest), MAX_BATCH_BYTES)
        """The most bytes of one batch. Any of the readers can read that much on the loop."""

        self._byte_seconds = _byte_seconds(model, size, options)
        self._matrix_row_seconds = _row_seconds(model, size, options)
        self._row_seconds = self._matrix_row_seconds + model.cells * CELL
        self.needs_thread = (
            model.on_gpu or model.encoder is not None or model.run_seconds > MAX_LOOP_RUN_SECONDS
        )

        predict_options = options.query.predict_options
        self.explains = predict_options.contributions > 0
        self._row_bytes = size.row_bytes(predict_options, probability_bytes=0)
        self._logged_probability_bytes = TEXT_PROBABILITY if options.is_logged else 0
        listed = LISTED_PROBABILITIES * size.listed(predict_options)
        self._block_rows = 1 + BLOCK_PROBABILITIES // (size.classes + listed)

        # A batch within both runs on the loop with no further check, and its replies cannot be large.
        self.cheap_bytes = self._cheap_bytes()
        self.cheap_rows = self._cheap_rows(options.limits.reply_bytes)

    def _cheap_bytes(self) -> int:
        worst_case = self._byte_seconds + ParserSpeed.BINARY
        if self._model.is_indexed:
            worst_case += PARSED_CELL
        return int(CHEAP_SECONDS / worst_case)

    def _cheap_rows(self, max_reply_bytes: int) -> int:
        if self.needs_thread or self.explains:
            return -1  # not even an empty batch is cheap
        worst_case = self._row_seconds + self._model.row_seconds
        worst_case += self.worst_validation_seconds(1, 0, is_matrix=False)
        small_reply = min(LARGE_REPLY_BYTES, max_reply_bytes)
        rows_in_small_reply = small_reply // self.reply_bytes(1, 2 * TEXT_PROBABILITY)
        return min(int(CHEAP_SECONDS / worst_case), rows_in_small_reply)

    def readers_on_loop(self, body: bytes) -> list[Reader]:
        """Return the readers that may try a body on the loop, which are none if it needs a subprocess.

        Its rows are estimated from the commas at its start, so that it need not be parsed in both places.
        """
        size = len(body)
        if size <= self.batch_bytes:
            return self.readers
        readers = [reader for reader in self.readers if size * reader.speed <= MAX_PYTHON_SECONDS]
        if not readers or readers[0].speed is ParserSpeed.BINARY:
            return readers
        start = body[:SAMPLE_BYTES]
        rows = start.count(b",") * size // len(start) // self._model.cells
        is_matrix = readers[0].needs_all_numbers and start.count(b"{") == 1
        seconds = size * readers[0].speed + self.python_seconds(rows, size, is_matrix)
        return readers if seconds <= MAX_PYTHON_SECONDS else []

    def reply_bytes(self, rows: int, probability_bytes: int) -> int:
        probability_bytes = max(probability_bytes, self._logged_probability_bytes)
        return rows * (self._row_bytes + probability_bytes * self._size.classes)

    def block_rows(self, model: ServedModel, inputs: ValidatedBatch) -> int:
        """Return how many rows to run at a time."""
        rows = len(inputs)
        seconds = rows * self._model.row_seconds
        if self._model.encoder and rows > 1:
            seconds += model.embedding_seconds(inputs)
        if seconds <= BLOCK_SECONDS:
            return self._block_rows
        return min(self._block_rows, 1 + int(rows * BLOCK_SECONDS / seconds))

    def python_seconds(self, rows: int, size: int, is_matrix: bool) -> float:
        """Return Python's time to answer ordinary rows that were read from `size` bytes."""
        row_seconds = self._matrix_row_seconds if is_matrix else self._row_seconds
        return rows * row_seconds + size * self._byte_seconds

    def worst_validation_seconds(self, rows: int, size: int, is_matrix: bool) -> float:
        """Return the time to validate the rows if every cell is as slow as it can be."""
        model = self._model
        if model.is_indexed:
            return size * PARSED_CELL
        parsed = model.cells
        if is_matrix and (model.all_numbers or model.takes_pictures):
            parsed = 0
        return rows * (model.max_warnings * WARNING + parsed * PARSED_CELL)


def _byte_seconds(model: ModelCosts, size: ReplySize, options: RequestOptions) -> float:
    """Return Python's time for each byte of a body, once that has been parsed."""
    seconds = 0.0
    if model.has_texts or model.is_indexed:
        seconds = TEXT_BYTE + size.classes * TEXT_BYTE_BY_CLASS
    if options.query.predict_options.contributions:
        seconds *= EXPLAINING_PASSES
    if options.is_logged:
        seconds += ParserSpeed.BUFFER
    return seconds


def _row_seconds(model: ModelCosts, size: ReplySize, options: RequestOptions) -> float:
    """Return Python's time for each row, apart from validating its cells."""
    predict_options = options.query.predict_options
    every_class = size.classes * NUMBER
    added = size.listed(predict_options) * LISTED
    if predict_options.top_k is not None:
        added += every_class
    if predict_options.coverage is not None:
        added += every_class + LISTED
    if predict_options.abstain is not None:
        added += every_class
    if predict_options.contributions:
        added += size.contributions(predict_options) * CONTRIBUTION
        added += EXPLAINING_PASSES * (model.row_seconds + LISTED) + model.explained_terms * NUMBER
    if options.is_logged:  # the log repeats the reply, and has the cells too
        added = 2 * added + every_class + model.cells * NUMBER
    return ROW + every_class + added


def _suits(reader: Reader, model: ModelCosts) -> bool:
    if reader.needs_pictures:
        return model.takes_pictures
    return model.all_numbers or not reader.needs_all_numbers


_cached_estimate = lru_cache(maxsize=1024)(CostEstimate)


def cost_estimate(model: ServedModel, options: RequestOptions) -> CostEstimate:
    return _cached_estimate(model.costs, model.reply_size, options)
