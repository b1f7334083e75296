"""Adapts a model's text columns to what a graph can compute. An exported file holds the adapted model."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from polylogit.artifact.metadata import FORMAT_VERSION, KEY
from polylogit.artifact.model_file import open_model
from polylogit.artifact.sections import Drift
from polylogit.errors import listed
from polylogit.runtime.predictor import Predictor
from polylogit.values.table import Array


def with_graph_texts(predictor: Predictor) -> Predictor:
    """Return the model with texts split as a graph splits them, and with no subwords."""
    featurizer = predictor.featurizer
    if not featurizer.texts:
        return predictor
    is_subword = np.zeros(featurizer.sparse_width, bool)
    for start, text in featurizer.texts:
        is_subword[start + len(text.column.vocabulary) : start + text.width] = True
    subword_terms = np.flatnonzero(is_subword)

    texts = {text.column.name: text.column.for_graph() for _, text in featurizer.texts}
    original = predictor.metadata
    drift = original.drift
    if drift:
        drift = _without_terms(drift, featurizer.dense_width + subword_terms)
    changes = {
        "format_version": FORMAT_VERSION,
        "columns": [texts.get(column.name, column) for column in original.columns],
        "drift": drift,
    }
    model = onnx.load_from_string(open_model(predictor.content).content)
    helper.set_model_props(model, {KEY: original.model_copy(update=changes).to_json()})
    for tensor in model.graph.initializer:
        if tensor.name == "sparse_weights":
            weights = numpy_helper.to_array(tensor)[~is_subword]
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    return predictor.reopened(model.SerializeToString())


def subword_limitations(predictor: Predictor) -> list[str]:
    """Say what `with_graph_texts` takes from the model."""
    names = [text.column.name for _, text in predictor.featurizer.texts if text.column.subwords]
    if not names:
        return []
    return [
        f"An unknown word in {listed(names)}, such as a misspelt one, is left out, also by polylogit. The "
        "original model reads it by its subwords, and the validation metrics are the original's. "
        "`polylogit evaluate` gives this file's."
    ]


def _without_terms(drift: Drift, terms: Array) -> Drift:
    """Renumber the drift signals after removing these terms, none of which is watched."""
    signals = [
        signal.model_copy(update={"first": signal.first - int(terms.searchsorted(signal.first))})
        for signal in drift.signals
    ]
    return drift.model_copy(update={"signals": signals})
