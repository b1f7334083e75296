"""What requests will cost, and so where they are answered: on the event loop, a thread or a subprocess.

The loop is the first choice, since a hop to a thread costs more than a small model does. Work that would
hold up other requests goes:

- to a subprocess, if it needs much of Python's time. That holds the interpreter's lock, on any thread.
- to the model's thread, if it needs much of the model's time, or must wait for a GPU, an encoder or the
  weights.
- to the model's slow thread, if it would hold up even those on the first.

Python's time is estimated from the constants here. Only the model's own time is measured, in
`models/timing.py`. No estimate can tell how many cells are unusual, such as unseen categories, so rows whose
worst case is too slow are bound against the clock.
"""

from enum import Enum, auto
from functools import lru_cache

from polylogit.schema.batches import ValidatedBatch
from polylogit_service.engine.request import ParserSpeed, Reader, RequestOptions
from polylogit_service.models.served_model import ServedModel
from polylogit_service.models.timing import ModelCosts
from polylogit_service.reply_size import LARGE_REPLY_BYTES, TEXT_PROBABILITY, ReplySize

MAX_PYTHON_SECONDS = 0.025
BINDING_SECONDS = MAX_PYTHON_SECONDS / 2  # against the clock, and at worst for each step of that
MAX_LOOP_MODEL_SECONDS = 0.010
MAX_LOOP_RUN_SECONDS = 0.002  # for a single row, since a batch that has faults is run in many parts
MAX_THREAD_SECONDS = 0.25
CHEAP_SECONDS = 0.005  # at worst, for a batch's rows and again for its bytes
# Copying more than this into a batch costs more than running it alone.
MAX_BATCH_BYTES = 256 << 10
SAMPLE_BYTES = 32 << 10  # of a large body, from which its rows are estimated
# Rows are answered in blocks, so that memory follows the reply's size and the work can be stopped.
BLOCK_PROBABILITIES = 1 << 21
BLOCK_SECONDS = 0.5
LISTED_PROBABILITIES = 32  # that take as much memory as an entry of `top` or a contribution does

# Python's time, in seconds.
ROW = 0.1e-6
CELL = 0.1e-6  # to bind one, unless it came in a matrix
PARSED_CELL = 1e-6  # to bind a number that came as text, such as "17.5%", or one of a LIBSVM row
WARNING = 5e-6  # to bind a cell that is unseen or unfamiliar, and to write of it
NUMBER = 0.02e-6  # to write one as text
LISTED = 0.2e-6  # to make and write a small object, such as an entry of `top`
CONTRIBUTION = 1.5e-6  # to make and write one of an explanation
TEXT_BYTE = 0.3e-6  # to find its terms
TEXT_BYTE_BY_CLASS = 0.5e-9  # to sum their weights
EXPLAINING_PASSES = 4  # over a row's terms, for each that predicting makes


class Executor(Enum):
    LOOP = auto()
    THREAD = auto()
    SLOW_THREAD = auto()
    SUBPROCESS = auto()


class CostEstimate:
    """For one model and one set of options. It holds no model, so a cache of these keeps none loaded."""

    def __init__(self, model: ModelCosts, size: ReplySize, options: RequestOptions) -> None:
        self._model = model
        self._size = size
        self.readers = [each for each in options.readers if _suits(each, model)]
        slowest = max(reader.speed for reader in self.readers)
        self.batch_bytes = min(int(MAX_PYTHON_SECONDS / slowest), MAX_BATCH_BYTES)
        """How much may be read as one batch, which any of the readers can do on the loop."""

        question = options.query.question
        every_class = size.classes * NUMBER
        byte = TEXT_BYTE + size.classes * TEXT_BYTE_BY_CLASS if model.has_texts or model.is_indexed else 0
        added = size.listed(question) * LISTED
        if question.top_k is not None:
            added += every_class
        if question.coverage is not None:
            added += every_class + LISTED
        if question.abstain is not None:
            added += every_class
        if question.contributions:
            byte *= EXPLAINING_PASSES
            added += size.contributions(question) * CONTRIBUTION
            added += EXPLAINING_PASSES * (model.row_seconds + LISTED) + model.explained_terms * NUMBER
        if options.is_logged:
            byte += ParserSpeed.BUFFER
            added = 2 * added + every_class + model.cells * NUMBER
        self._byte = byte
        row = ROW + every_class + added
        self._matrix_row = row
        self._row = row + model.cells * CELL
        self.needs_thread = (
            model.on_gpu or model.encoder is not None or model.run_seconds > MAX_LOOP_RUN_SECONDS
        )
        self.explains = question.contributions > 0
        self._row_bytes = size.row_bytes(question, probability_bytes=0)
        self._logged_probability_bytes = TEXT_PROBABILITY if options.is_logged else 0
        listed = LISTED_PROBABILITIES * size.listed(question)
        self._block_rows = 1 + BLOCK_PROBABILITIES // (size.classes + listed)

        # So little that no executor need be chosen, and no reply can be large.
        self.cheap_bytes = int(CHEAP_SECONDS / (byte + PARSED_CELL * model.is_indexed + ParserSpeed.BINARY))
        worst_row = self._row + model.row_seconds + self.worst_binding_seconds(1, 0, is_matrix=False)
        small_reply = min(LARGE_REPLY_BYTES, options.limits.reply_bytes)
        self.cheap_rows = min(
            int(CHEAP_SECONDS / worst_row), small_reply // self.reply_bytes(1, 2 * TEXT_PROBABILITY)
        )
        if self.needs_thread or self.explains:
            self.cheap_rows = -1

    def readers_on_loop(self, body: bytes) -> list[Reader]:
        """Those that may try the body there. A large one that would go on to a subprocess gets none.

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
        """How many rows to run at a time."""
        rows = len(inputs)
        seconds = rows * self._model.row_seconds
        if self._model.encoder and rows > 1:
            seconds += model.embedding_seconds(inputs)
        if seconds <= BLOCK_SECONDS:
            return self._block_rows
        return min(self._block_rows, 1 + int(rows * BLOCK_SECONDS / seconds))

    def python_seconds(self, rows: int, size: int, is_matrix: bool) -> float:
        """To answer usual rows that were read from `size` bytes."""
        return rows * (self._matrix_row if is_matrix else self._row) + size * self._byte

    def worst_binding_seconds(self, rows: int, size: int, is_matrix: bool) -> float:
        model = self._model
        if model.is_indexed:
            return size * PARSED_CELL
        parsed = 0 if is_matrix and (model.all_numbers or model.takes_pictures) else model.cells
        return rows * (model.max_warnings * WARNING + parsed * PARSED_CELL)


def _suits(reader: Reader, model: ModelCosts) -> bool:
    if reader.needs_pictures:
        return model.takes_pictures
    return model.all_numbers or not reader.needs_all_numbers


_cached_estimate = lru_cache(maxsize=1024)(CostEstimate)


def cost_estimate(model: ServedModel, options: RequestOptions) -> CostEstimate:
    return _cached_estimate(model.costs, model.reply_size, options)
