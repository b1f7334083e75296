"""Which words and pairs of a text column a model keeps."""

import math

from polylogit.training.survey import Terms, commonest_first
from polylogit.transforms.columns import Column
from polylogit.transforms.embedding import Embedded
from polylogit.transforms.tf_idf import Text

KEPT_WORDS = 200  # of an embedded text, for examples
SINGLES_ROWS = 1_000  # from this many rows, a term seen only once is left out of the vocabulary


def text_column(name: str, terms: Terms, rows: float, max_terms: int, embedding_size: int | None) -> Column:
    counts = terms.counts
    if embedding_size:
        return Embedded(name=name, size=embedding_size, words=commonest_first(counts)[:KEPT_WORDS])
    least = 2 if rows >= SINGLES_ROWS else 1
    kept = commonest_first({term: count for term, count in counts.items() if count >= least})[:max_terms]
    idf = [round(1 + math.log((1 + rows) / (1 + counts[term])), 4) for term in kept]
    return Text(
        name=name,
        vocabulary=kept,
        idf=idf,
        folds_i=True,
        ignored=None if kept else "text with no repeated word",
    )
