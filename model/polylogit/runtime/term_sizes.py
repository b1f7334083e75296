"""How much each term varied over the training rows, by which weights in different units can be ranked."""

from typing import NamedTuple

import numpy as np

from polylogit.runtime.explanations import term_means
from polylogit.runtime.predictor import Predictor
from polylogit.transforms.indices import Indexed
from polylogit.transforms.tf_idf import Text
from polylogit.values.table import Array


class TermSizes(NamedTuple):
    deviations: Array  # a weight times this is its effect. 1 where the file does not say
    rows: Array  # how many have a level or a word, and NaN for any other term


def term_sizes(predictor: Predictor) -> TermSizes:
    metadata = predictor.metadata
    encoder = predictor.encoder
    count = len(encoder.terms)
    if not (predictor.can_explain and len(metadata.deviations) == encoder.dense_width):
        return TermSizes(np.ones(count), np.full(count, np.nan))
    rows = metadata.metrics.get("rows", 0)
    shares = term_means(metadata, encoder)
    shares[: encoder.dense_width][encoder.scaled] = np.nan
    values = np.ones(count)  # of each term, in a row that has it
    for column in metadata.columns:
        if isinstance(column, Text) and column.has_terms and rows:
            places = encoder.places[column.name][: len(column.vocabulary)]
            shares[encoder.places[column.name]] = np.nan  # which its grams keep
            idf = np.array(column.idf).clip(1)
            shares[places] = np.maximum((1 + rows) * np.exp(1 - idf) - 1, 1) / rows
            values[places] = idf / np.sqrt(shares[places] @ idf**2)  # in a text of the usual length
        elif isinstance(column, Indexed):
            shares[encoder.dense_width :] = np.nan
    shares = shares.clip(0, 1)
    deviations = np.nan_to_num(np.sqrt(shares * (1 - shares)), nan=1) * values
    deviations[: encoder.dense_width] = metadata.deviations
    return TermSizes(deviations, (shares * (rows or np.nan)).round())
