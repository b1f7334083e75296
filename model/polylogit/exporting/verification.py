"""Checks that an exported graph predicts as its model does, on rows made from all that the model knows."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from polylogit.artifact.embedder import PictureEmbedder, TextEmbedder, pad_tokens
from polylogit.artifact.session import Session
from polylogit.errors import PolylogitError, quoted
from polylogit.exporting.standalone import StandaloneGraph, TensorSpec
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
_MIN_ROWS = 64
_BATCH_CELLS = 1 << 14
_TERMS_IN_A_TEXT = 8
_EMBEDDED_PICTURES = 3


def verify(graph: StandaloneGraph, predictor: Predictor) -> None:
    """Raise `PolylogitError` if the graph's probabilities or labels differ from the model's."""
    session = Session(graph.content)
    columns = {column.name: column for column in predictor.metadata.columns}
    samples = {spec: _sample_values(spec, columns[spec.column], predictor) for spec in graph.inputs}
    count = max(_MIN_ROWS, *map(len, samples.values()))
    if isinstance(predictor.embedder, PictureEmbedder):  # which is slow, and has no rare cases
        count = _EMBEDDED_PICTURES
    row_width = sum(spec.width or 1 for spec in graph.inputs)
    step = 1 + _BATCH_CELLS // max(row_width, len(predictor.classes))
    if predictor.embedder and not predictor.embedder.pretrained.batched:
        step = 1
    for start in range(0, count, step):
        rows = np.arange(start, min(start + step, count))
        batch = {spec: values.take(rows, axis=0, mode="wrap") for spec, values in samples.items()}
        by_column = {spec.column: values for spec, values in batch.items()}
        expected = predictor.probabilities(predictor.schema.validate(by_column))
        feed = {spec.name: _as_input(spec, values, predictor) for spec, values in batch.items()}
        found, labels = session.outputs(feed)
        errors = np.abs(found - expected).max(axis=1)
        chosen = predictor.labels[decide(found, predictor.metadata.rule)]
        is_wrong = ~(errors <= TOLERANCE) | (labels != chosen)
        if is_wrong.any():
            row = is_wrong.argmax()
            shown = quoted([values[row] for values in batch.values()])
            raise PolylogitError(f"its graph's probabilities differ by {errors[row]:.1g} for the row {shown}")


def _as_input(spec: TensorSpec, values: Array, predictor: Predictor) -> Array:
    if isinstance(predictor.embedder, TextEmbedder) and spec.holds_tokens:
        tokens, _ = predictor.embedder.tokenizer.split(values.tolist())
        return pad_tokens(tokens)
    return values


def _sample_values(spec: TensorSpec, column: Column, predictor: Predictor) -> Array:
    """Return typical values of a column, and a missing one."""
    if spec.dtype == "string" or spec.holds_tokens:
        return np.array(["", *_sample_strings(column)], object)
    size = spec.width or 1
    random = np.random.default_rng(list(spec.name.encode()))
    count = max(2, min(_MIN_ROWS, _BATCH_CELLS * _MIN_ROWS // size))
    if spec.picture:
        return random.integers(256, size=(count, *spec.picture), dtype=np.uint8)
    terms = predictor.featurizer.term_indices[column.name][:size]
    metadata = predictor.metadata
    if column.sparse or not (metadata.means and metadata.deviations):
        values = random.normal(size=(count, size)) / size**0.5
    else:
        means = np.take(metadata.means, terms)
        deviations = np.take(metadata.deviations, terms)
        values = random.normal(means, deviations, (count, size))
    values[random.integers(count)] = np.nan
    return np.asarray(values if spec.width else values[:, 0], spec.dtype)


def _sample_strings(column: Column) -> Sequence[Any]:
    if isinstance(column, Categorical):
        levels = column.levels + column.rare
        return ["never seen", *levels, *(f" {level.upper()}  " for level in levels[:_MIN_ROWS])]
    if isinstance(column, Text):
        starts = range(0, len(column.vocabulary), _TERMS_IN_A_TEXT)
        texts = [", ".join(column.vocabulary[start : start + _TERMS_IN_A_TEXT]) for start in starts]
        return [*texts, *(f"({text.capitalize()}?) {text}" for text in texts[:_MIN_ROWS])]
    if isinstance(column, Embedded):
        return [" ".join(column.words[count : 2 * count]) for count in range(1, 2 * _TERMS_IN_A_TEXT)]
    assert isinstance(column, Date)
    days = [day_text(min(max(column.fill + offset, -1e5), 1e6)) for offset in range(-400, 400, 25)]
    samples = []
    for day in days:
        samples += [f"{day}T00:00", f"{day}T13:45:30+02:00"]
    date_format = own_format(column.field())
    if date_format:
        samples += [date.fromisoformat(day).strftime(date_format) for day in days]
    return samples
