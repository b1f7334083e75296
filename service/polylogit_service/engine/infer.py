"""From jobs to replies: merge their rows, `infer`, and write each job's part of the result."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import orjson
from msgspec.structs import replace

from polylogit.errors import RowError
from polylogit.runtime import answers
from polylogit.runtime.row_warnings import in_row_order
from polylogit.schema.bound import Bound
from polylogit.schema.shapes import RawRows, joined
from polylogit.table import Array
from polylogit_service.engine.placement import reply_too_large
from polylogit_service.engine.prices import prices_of
from polylogit_service.engine.values import Admitted, Call, Job, Outcome, Reply, Result
from polylogit_service.errors import for_client
from polylogit_service.models.served import ServedModel
from polylogit_service.telemetry.prediction_line import prediction_line

# Copying a larger array into a batch costs more than running it alone.
MOST_MERGED_VALUES = 1 << 15
BLOCK_SECONDS = 0.5  # of onnxruntime's, so that the work can be stopped between two blocks of rows

# Is told of each run of a model: its inputs, probabilities and labels, and whether they are to be counted.
# By raising, it stops the work.
Record = Callable[[ServedModel, Bound, Array, list[Any], bool], object]


def batch_key(job: Job) -> Hashable:
    """Jobs with equal keys may be answered together: lists of rows, or small arrays of one shape and type."""
    rows = job.rows
    form: Hashable
    if type(rows) is list and job.bound is None:
        form = list
    elif type(rows) is np.ndarray and rows.size <= MOST_MERGED_VALUES:
        form = (rows.shape[1], rows.dtype)
    else:
        form = id(job)
    request = job.request
    return request.model, id(request.call.options), form


def answer(batch: Sequence[Job], record: Record) -> list[Outcome]:
    """The outcome of each job of a batch. This never raises."""
    try:
        return _replies(batch, infer(batch, record))
    except Exception as error:
        if len(batch) == 1:
            return [for_client(error)]
    # Halving finds the jobs at fault in a few runs. Their errors then count rows from their own start.
    half = len(batch) // 2
    return answer(batch[:half], record) + answer(batch[half:], record)


def infer(batch: Sequence[Job], record: Record) -> Result:
    """The one way that the service predicts."""
    first = batch[0]
    model = first.request.model
    call = first.request.call
    inputs = first.bound
    if inputs is None:
        rows = first.rows if len(batch) == 1 else _merge(batch)
        inputs = answers.bind(model.predictor, rows, call.options.question)
    step = _block_rows(first.request, inputs)
    if len(inputs.numbers) <= step:
        return _run(model, inputs, call, record)

    needs_probabilities = call.is_logged or any(job.writer.probability_bytes for job in batch)
    blocks = _Blocks(needs_probabilities, call, inputs.warnings)
    for start in range(0, len(inputs), step):
        try:
            blocks.add(_run(model, inputs[start : start + step], call, record))
        except RowError as error:
            raise error.at(start + error.row) from None
    return blocks.result()


def _block_rows(request: Admitted, inputs: Bound) -> int:
    rows = len(inputs.numbers)
    costs = request.model.costs
    by_memory = prices_of(request.call, costs, request.model.reply_size).block_rows
    seconds = rows * costs.session_row
    if costs.encoder and rows > 1:
        seconds += request.model.embedding_seconds(inputs)
    return min(by_memory, 1 + int(rows * BLOCK_SECONDS / seconds)) if seconds > BLOCK_SECONDS else by_memory


def _merge(batch: Sequence[Job]) -> RawRows:
    parts: list[Any] = [job.rows for job in batch]
    return np.concatenate(parts) if type(parts[0]) is np.ndarray else joined(parts)


def _run(model: ServedModel, inputs: Bound, call: Call, record: Record) -> Result:
    found = answers.answer_bound(model.predictor, inputs, call.options.question)
    labels = model.classes[found.chosen].tolist()
    record(model, found.inputs, found.probabilities, labels, call.is_counted)
    return Result(found.probabilities, labels, found.inputs.warnings, found.extras(model.classes))


class _Blocks:
    """Gathers results. Their extras are kept as JSON, which takes a tenth of the memory that objects do."""

    def __init__(self, needs_probabilities: bool, call: Call, warnings: Sequence[RowError]) -> None:
        """The `warnings` are those from binding all the rows. A block may add its own."""
        self._warnings = list(warnings)
        self._needs_probabilities = needs_probabilities
        self._call = call
        self._probabilities: list[Array] = []
        self._labels: list[Any] = []
        self._extras: dict[str, list[Any]] = {}
        self._extra_bytes = 0

    def add(self, block: Result) -> None:
        if self._needs_probabilities:
            self._probabilities.append(block.probabilities)
        else:
            self._probabilities.append(np.empty((len(block.labels), 0), np.float32))
        self._warnings += [each.at(len(self._labels) + each.row) for each in block.warnings]
        self._labels += block.labels
        for key, items in block.extras.items():
            texts = [orjson.dumps(item, None, orjson.OPT_SERIALIZE_NUMPY) for item in items]
            self._extra_bytes += sum(map(len, texts))
            # Copied, since orjson leaves each text in a buffer of at least a kilobyte.
            self._extras.setdefault(key, []).extend(
                orjson.Fragment(memoryview(text).tobytes()) for text in texts
            )
        if self._extra_bytes > self._call.limits.reply_bytes:
            raise reply_too_large(self._call)

    def result(self) -> Result:
        warnings = in_row_order(self._warnings)
        return Result(np.concatenate(self._probabilities), self._labels, warnings, self._extras)


def _replies(batch: Sequence[Job], result: Result) -> list[Outcome]:
    call = batch[0].request.call  # all have the same limits, and the same log
    most_bytes = call.limits.reply_bytes
    is_alone = len(batch) == 1
    outcomes: list[Outcome] = []
    start = 0
    for job in batch:
        stop = start + job.count
        try:
            part = result if is_alone else result.part(start, stop)
            reply = job.writer.write(job, part)
            if len(reply.body) > most_bytes:  # it was larger than the estimate
                raise reply_too_large(call)
            if job.request.call.is_shadowed:
                reply = replace(reply, labels=part.labels)
            outcomes.append(_with_log_line(reply, job, part) if call.is_logged else reply)
        except Exception as error:
            outcomes.append(for_client(error))
        start = stop
    return outcomes


def _with_log_line(reply: Reply, job: Job, result: Result) -> Reply:
    request = job.request
    options = request.call.options.model_dump(exclude_defaults=True)
    outputs = {"labels": result.labels, "probabilities": result.probabilities, **result.extras}
    line = prediction_line(request.model, request.request_id, options, job.rows, outputs)
    return replace(reply, log_line=line)
