"""Which words and pairs of a text column a model keeps."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from polylogit.merging import merge
from polylogit.table import Strings, Table
from polylogit.training.roles import Roles
from polylogit.training.survey import commonest_first, row_frequencies
from polylogit.transforms.columns import Column
from polylogit.transforms.embedding import Embedded
from polylogit.transforms.tf_idf import Text

KEPT_WORDS = 200  # of an embedded text, for examples
SINGLES_ROWS = 1_000  # from this many rows, a term seen only once is left out of the vocabulary
_MAX_TERMS = 2_000_000  # past this, a text column's count forgets the rarer half of its terms


@dataclass(frozen=True)
class Terms:
    """In how many rows each term of a text column occurs."""

    counts: dict[str, float]

    def __add__(self, other: "Terms") -> "Terms":
        counts = merge(self.counts, other.counts)
        if len(counts) > _MAX_TERMS:
            counts = dict(Counter(counts).most_common(_MAX_TERMS // 2))
        return Terms(counts)


def count_terms(
    roles: Roles, split: Callable[[str], list[str]], names: list[str], table: Table
) -> dict[str, Terms]:
    table = roles.counted(table)
    frequencies = row_frequencies(roles.weights(table), len(table))
    found = {}
    for name in names:
        texts = table.columns[name]
        assert isinstance(texts, Strings)
        counts: dict[str, float] = {}
        for text, frequency in texts.tally(frequencies).items():
            for term in dict.fromkeys(split(text)):
                counts[term] = counts.get(term, 0) + frequency
        found[name] = Terms(counts)
    return found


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
