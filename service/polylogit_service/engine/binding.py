"""Binding many rows against the clock.

Awkward values, such as categories that training never saw, take tens of times as long to bind as usual ones.
No price can tell which a request holds.
"""

from time import perf_counter
from typing import Any

from polylogit.errors import RowError
from polylogit.runtime import answers
from polylogit.schema.bound import Bound
from polylogit.schema.shapes import RawRows, column_length
from polylogit_service.engine.values import Job


def bind_within(seconds: float, job: Job, step: int) -> Bound | None:
    """The job's rows, bound `step` at a time, or None if the time ran out."""
    deadline = perf_counter() + seconds
    predictor = job.request.model.predictor
    question = job.request.call.options.question
    count = column_length(job.rows) if type(job.rows) is dict else job.count
    parts = []
    warned = []
    for start in range(0, count, step):
        if perf_counter() > deadline:
            return None
        try:
            part = answers.bind(predictor, _run_of(job.rows, slice(start, start + step)), question)
        except RowError as error:
            raise error.at(start + error.row) from None
        parts.append(part)
        warned += [warning.at(start + warning.row) for warning in part.warnings]
    bound = Bound.join(parts)
    bound.warnings = warned
    return bound


def _run_of(rows: Any, run: slice) -> RawRows:
    part: RawRows = {name: cells[run] for name, cells in rows.items()} if type(rows) is dict else rows[run]
    return part
