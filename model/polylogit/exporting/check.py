"""Whether an exported graph answers as its model does, on rows made up from all that the model knows."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from polylogit.artifact.embedder import PictureEmbedder, TextEmbedder, padded
from polylogit.artifact.session import Session
from polylogit.errors import PolylogitError, quoted
from polylogit.exporting.graph import Graph, Port
from polylogit.runtime.predictor import Predictor
from polylogit.schema.decision import decide
from polylogit.transforms.embeddings import Embedded
from polylogit.transforms.featurizer import Column
from polylogit.transforms.numeric import Date
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.onnx_conversion.date_ops import own_format
from polylogit.transforms.tf_idf import Text
from polylogit.values.dates import day_text
from polylogit.values.table import Array

TOLERANCE = 1e-5
_LEAST_ROWS = 64
_BATCH_CELLS = 1 << 14
_TERMS_IN_A_TEXT = 8
_EMBEDDED_PICTURES = 3


def check(graph: Graph, predictor: Predictor) -> None:
    session = Session(graph.content)
    columns = {column.name: column for column in predictor.metadata.columns}
    cells = {port: _cells(port, columns[port.column], predictor) for port in graph.inputs}
    count = max(_LEAST_ROWS, *map(len, cells.values()))
    if isinstance(predictor.embedder, PictureEmbedder):  # which is slow, and has no rare cases
        count = _EMBEDDED_PICTURES
    step = 1 + _BATCH_CELLS // max(sum(port.width or 1 for port in graph.inputs), len(predictor.classes))
    if predictor.embedder and not predictor.embedder.pretrained.batched:
        step = 1
    for start in range(0, count, step):
        rows = np.arange(start, min(start + step, count))
        batch = {port: values.take(rows, axis=0, mode="wrap") for port, values in cells.items()}
        expected = predictor.probabilities(predictor.schema.validate({p.column: v for p, v in batch.items()}))
        found, labels = session.outputs({port.name: _fed(port, batch[port], predictor) for port in batch})
        errors = np.abs(found - expected).max(axis=1)
        chosen = predictor.labels[decide(found, predictor.metadata.rule)]
        is_wrong = ~(errors <= TOLERANCE) | (labels != chosen)
        if is_wrong.any():
            row = is_wrong.argmax()
            shown = quoted([values[row] for values in batch.values()])
            raise PolylogitError(f"its graph's probabilities differ by {errors[row]:.1g} for the row {shown}")


def _fed(port: Port, values: Array, predictor: Predictor) -> Array:
    if isinstance(predictor.embedder, TextEmbedder) and port.holds_tokens:
        return padded(predictor.embedder.tokenizer.split(values.tolist())[0])
    return values


def _cells(port: Port, column: Column, predictor: Predictor) -> Array:
    """Usual values of a column, and a missing one."""
    if port.dtype == "string" or port.holds_tokens:
        return np.array(["", *_strings(column)], object)
    size = port.width or 1
    random = np.random.default_rng(list(port.name.encode()))
    count = max(2, min(_LEAST_ROWS, _BATCH_CELLS * _LEAST_ROWS // size))
    if port.picture:
        return random.integers(256, size=(count, *port.picture), dtype=np.uint8)
    places = predictor.encoder.places[column.name][:size]
    metadata = predictor.metadata
    if column.sparse or not (metadata.means and metadata.deviations):
        values = random.normal(size=(count, size)) / size**0.5
    else:
        values = random.normal(
            np.take(metadata.means, places), np.take(metadata.deviations, places), (count, size)
        )
    values[random.integers(count)] = np.nan
    return np.asarray(values if port.width else values[:, 0], port.dtype)


def _strings(column: Column) -> Sequence[Any]:
    if isinstance(column, Categorical):
        levels = column.levels + column.rare
        return ["never seen", *levels, *(f" {level.upper()}  " for level in levels[:_LEAST_ROWS])]
    if isinstance(column, Text):
        starts = range(0, len(column.vocabulary), _TERMS_IN_A_TEXT)
        texts = [", ".join(column.vocabulary[start : start + _TERMS_IN_A_TEXT]) for start in starts]
        return [*texts, *(f"({text.capitalize()}?) {text}" for text in texts[:_LEAST_ROWS])]
    if isinstance(column, Embedded):
        return [" ".join(column.words[count : 2 * count]) for count in range(1, 2 * _TERMS_IN_A_TEXT)]
    assert isinstance(column, Date)
    days = [day_text(min(max(column.fill + offset, -1e5), 1e6)) for offset in range(-400, 400, 25)]
    cells = [f"{day}T{clock}" for day in days for clock in ("00:00", "13:45:30+02:00")]
    if form := own_format(column.field()):
        cells += [date.fromisoformat(day).strftime(form) for day in days]
    return cells
