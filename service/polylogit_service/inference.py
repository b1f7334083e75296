"""From bodies to replies: `decode` each request, merge those that fit together, `infer`, and encode."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polylogit.errors import PolylogitError, RowError
from polylogit.runtime import answers
from polylogit.schema.shapes import RawRows, joined
from polylogit_service.bodies import decompress, too_many_rows
from polylogit_service.messages import Refusal, Request, error_reply
from polylogit_service.model import Model
from polylogit_service.options import Options
from polylogit_service.prediction_log import attach_line
from polylogit_service.stats import Stats

# Rough costs in nanoseconds, for `Request.spend`.
REQUEST_COST = 30_000
OBJECT_COST = 500
LOGGED_VALUE_COST = 30
MOST_CONTRIBUTIONS = 1_000_000  # in one reply
# Copying a larger array into a batch costs more than running it alone.
MOST_MERGED_VALUES = 1 << 15


@dataclass(slots=True)
class Result:
    """The answer to N rows. `extras` has what the options added, by its key in the reply, one item a row."""

    probabilities: NDArray[np.float32]
    labels: list[Any]
    warnings: Sequence[RowError]
    extras: dict[str, list[Any]]

    def part(self, start: int, stop: int) -> "Result":
        """The answer to some of the rows, as if they had been asked alone."""
        warnings, extras = self.warnings, self.extras
        if warnings:
            warnings = [w.at(w.row - start) for w in warnings if start <= w.row < stop]
        if extras:
            extras = {key: items[start:stop] for key, items in extras.items()}
        return Result(self.probabilities[start:stop], self.labels[start:stop], warnings, extras)


def infer(model: Model, batch: RawRows, options: Options, stats: Stats) -> Result:
    """The one way that the service predicts. A batch that fails is not counted."""
    found = answers.answer(model.predictor, batch, options.question)
    labels = model.classes[found.chosen].tolist()
    result = Result(found.probabilities, labels, found.inputs.unseen, found.extras(model.classes))
    traffic = stats.traffic[model.key]
    traffic.batches.observe(len(labels))
    traffic.classes.update(labels)
    if model.watch.on:
        model.watch.observe(found, traffic.recent)
    return result


def decode(request: Request) -> None:
    """Set the request's `batch` and `rows`, within the limits."""
    head = request.head
    route: Any = head.route
    request.body = decompress(request) if "content-encoding" in head.headers else request.received
    request.batch = batch = route.decode(request)
    request.rows = rows = _column_length(batch) if isinstance(batch, dict) else len(batch)
    if rows > head.settings.max_rows:
        raise too_many_rows(head.settings)
    if request.has_nan_literal:
        _refuse_nan(request)
    row_cost = request.model.row_cost
    if head.query:
        row_cost += _options_cost(request)
    if head.settings.prediction_log:
        row_cost += LOGGED_VALUE_COST * request.model.predictor.encoder.dense_width
    request.spend(REQUEST_COST + rows * row_cost)


def _options_cost(request: Request) -> float:
    """Of one row."""
    options, classes = request.options, len(request.model.classes)
    cost = 0.0
    if options.top_k:
        cost += OBJECT_COST * min(options.top_k, classes)
    if options.coverage:
        cost += OBJECT_COST + 100 * classes
    if options.explain or options.toward is not None:
        cost += _explanation_cost(request)
    return cost


def _explanation_cost(request: Request) -> float:
    """Of one row. A reply with more contributions than the limit is refused."""
    predictor = request.model.predictor
    explainer = predictor.explainer
    listed = explainer.most_listed(request.options.question.contributions)
    if request.rows * listed > MOST_CONTRIBUTIONS:
        raise Refusal(
            413,
            f"{request.rows} rows of {listed} contributions are over the limit of {MOST_CONTRIBUTIONS}: "
            "split the request, or lower explain",
        )
    return OBJECT_COST * (4 + 2 * listed) + 30 * (explainer.width + predictor.encoder.dense_width)


def _column_length(columns: Any) -> int:
    return max(map(len, columns.values()), default=0)


def _refuse_nan(request: Request) -> None:
    """In a batch NaN would pass for a missing value, but in JSON it is nearly always the sender's bug."""
    problem = "is not a finite number; send null for a missing value"
    batch: Any = request.batch
    names = request.model.schema.names
    if isinstance(batch, Mapping):
        names, batch = list(batch), zip(*batch.values(), strict=False)
    for index, row in enumerate(batch):
        if isinstance(row, Iterable):
            for name, value in row.items() if isinstance(row, Mapping) else zip(names, row, strict=False):
                for item in value if isinstance(value, list) else [value]:
                    if isinstance(item, float | np.floating) and not math.isfinite(item):
                        raise RowError(index, name, f"{'NaN' if math.isnan(item) else 'Infinity'} {problem}")
    raise PolylogitError(f"a value in the body {problem}")


def answer(requests: list[Request], stats: Stats) -> None:
    """Set the `reply` of every decoded request. This never raises."""
    groups: defaultdict[object, list[Request]] = defaultdict(list)
    for request in requests:
        # Small arrays merge with arrays like them, lists of rows with lists, and the rest with nothing.
        batch = request.batch
        if isinstance(batch, list):
            form: object = list
        elif isinstance(batch, np.ndarray) and batch.size <= MOST_MERGED_VALUES:
            form = (batch.shape[1], batch.dtype)
        else:
            form = request
        groups[request.model, id(request.options), form].append(request)
    for group in groups.values():
        _answer_together(group, stats)


def _answer_together(group: list[Request], stats: Stats) -> None:
    first = group[0]
    try:
        batch = first.batch if len(group) == 1 else _merge(group)
        result = infer(first.model, batch, first.options, stats)
    except Exception as error:
        if len(group) == 1:
            first.reply = error_reply(error)
            return
    else:
        _encode(group, result)
        return
    # Halving finds the requests at fault in a few runs. Their errors then count rows from their own start.
    _answer_together(group[: len(group) // 2], stats)
    _answer_together(group[len(group) // 2 :], stats)


def _merge(group: list[Request]) -> Any:
    batches: list[Any] = [request.batch for request in group]
    return np.concatenate(batches) if isinstance(batches[0], np.ndarray) else joined(batches)


def _encode(group: list[Request], result: Result) -> None:
    stop, logged = 0, group[0].head.settings.prediction_log
    for request in group:
        start, stop = stop, stop + request.rows
        route: Any = request.head.route
        try:
            part = result if len(group) == 1 else result.part(start, stop)
            request.reply = route.encode(request, part)
            if logged:
                attach_line(request, part)
        except Exception as error:
            request.reply = error_reply(error)
