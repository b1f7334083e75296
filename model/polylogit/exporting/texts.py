"""A model with its texts read as a graph can read them. That is the model which an exported file holds."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from polylogit.artifact.metadata import FORMAT_VERSION, KEY
from polylogit.artifact.sections import Drift
from polylogit.artifact.served import open_model
from polylogit.errors import listed
from polylogit.runtime.predictor import Predictor
from polylogit.values.table import Array


def with_graph_texts(predictor: Predictor) -> Predictor:
    """It splits them as a graph does, and has no subwords."""
    encoder = predictor.encoder
    if not encoder.texts:
        return predictor
    is_gram = np.zeros(encoder.sparse_width, bool)
    for start, text in encoder.texts:
        is_gram[start + len(text.column.vocabulary) : start + text.width] = True
    ngrams = np.flatnonzero(is_gram)

    texts = {text.column.name: text.column.for_graph() for _, text in encoder.texts}
    original = predictor.metadata
    changes = {
        "format_version": FORMAT_VERSION,
        "columns": [texts.get(column.name, column) for column in original.columns],
        "drift": original.drift and _without_terms(original.drift, encoder.dense_width + ngrams),
    }
    model = onnx.load_from_string(open_model(predictor.content).content)
    helper.set_model_props(model, {KEY: original.model_copy(update=changes).to_json()})
    for tensor in model.graph.initializer:
        if tensor.name == "sparse_weights":
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor)[~is_gram], tensor.name))
    return predictor.reopened(model.SerializeToString())


def left_out(predictor: Predictor) -> list[str]:
    """What `with_graph_texts` takes from the model, for its user."""
    names = [text.column.name for _, text in predictor.encoder.texts if text.column.subwords]
    if not names:
        return []
    return [
        f"An unknown word in {listed(names)}, such as a misspelt one, is left out, also by polylogit. The "
        "original model reads it by its subwords, and the validation figures are the original's. "
        "`polylogit evaluate` gives this file's."
    ]


def _without_terms(drift: Drift, terms: Array) -> Drift:
    """None of them is watched, but the later terms move up."""
    signals = [
        signal.model_copy(update={"first": signal.first - int(terms.searchsorted(signal.first))})
        for signal in drift.signals
    ]
    return drift.model_copy(update={"signals": signals})
