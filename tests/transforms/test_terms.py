"""Terms that are found for a whole batch at once, against their plain definitions."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.weights import Weights
from polylogit.runtime.explanations import Explainer
from polylogit.transforms import words
from polylogit.transforms.base import Term
from polylogit.transforms.columns import encoder_of
from polylogit.transforms.encoder import Encoder
from polylogit.transforms.numbers import Imputed, Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.vocabulary import Vocabulary

TEXTS = st.lists(
    st.text("aAb1 $,_\n\0\x1cé€ßﬁ東\u0301\u00a0\ud800ÿ", max_size=12) | st.text(max_size=8), max_size=5
)


@given(known=TEXTS, texts=TEXTS)
def test_a_batch_of_texts_has_the_terms_that_each_has_alone(known, texts):
    vocabulary = list(dict.fromkeys(term for text in [*known, *texts[:2], "a"] for term in words.terms(text)))
    counts = Vocabulary(vocabulary).count(texts)
    assert len(counts) == len(texts)
    for row, text in enumerate(texts):
        found = counts[row : row + 1]
        terms = [vocabulary[place] for place in found.indices]
        expected = Counter(term for term in words.terms(text) if term in vocabulary)
        assert dict(zip(terms, found.values.tolist(), strict=True)) == expected


def test_every_ascii_character_splits_words_as_it_does_alone():
    texts = [f"a{chr(code)}B" for code in range(128)]
    expected = [word.encode() for text in texts for word in words.words(text)]
    assert [word for word in words.all_words(texts) if word != words.BREAK] == expected


def test_a_matrix_of_numbers_reaches_the_graph_without_a_copy():
    encoder = encoder_of([Numeric(name=name, fill=0) for name in "abc"])
    matrix = np.ones((5, 3), np.float32)
    assert np.shares_memory(encoder.encode(encoder.schema.bind(matrix), np.float32).dense, matrix)


@pytest.mark.parametrize("levels", [3, 200])
def test_neighbouring_categories_keep_to_their_own_terms(levels):
    names = [f"l{place}" for place in range(levels)]
    encoder = encoder_of(
        [
            Categorical(name="a", levels=names, base="l1", indicator=True),
            Categorical(name="between", levels=["x", "y"]),
            Categorical(name="b", levels=names, rare=["r", "s"]),
        ]
    )
    rows = [["l1", "y", "s"], [None, None, None], ["l2", "x", "new"]]
    dense, sparse = encoder.encode(encoder.schema.bind(rows))
    found = [set(np.flatnonzero(row)) for row in dense]
    for row, term in zip(sparse.rows, sparse.indices, strict=True) if sparse else ():
        found[row].add(encoder.dense_width + term)
    assert [{encoder.terms[term].name for term in row} for row in found] == [
        {"between=y", "b=(rare)"},
        {"a=(missing)", "between=x", "b=l0"},
        {"a=l2", "between=x"},
    ]


class Product:
    """A kind of term that the product does not have."""

    width = 1
    sparse = False

    def __init__(self, inputs, schema):
        self._inputs = inputs
        self._places = [schema.places[name] for name in inputs]

    def terms(self):
        name = " × ".join(self._inputs)
        return [Term(name, self._inputs, (name,))]

    def apply(self, rows):
        return rows.numbers[:, self._places].prod(axis=1, keepdims=True)


def test_a_new_transform_is_encoded_and_explained_with_no_other_change():
    columns = [Numeric(name=name, fill=0) for name in ("age", "hours")]
    schema = encoder_of(columns).schema
    encoder = Encoder(schema, [Imputed(columns, schema), Product(("age", "hours"), schema)])
    rows = schema.bind([{"age": 3, "hours": 5}])
    assert encoder.encode(rows).dense.tolist() == [[3, 5, 15]]
    metadata = Metadata(classes=[0, 1], columns=columns, means=[0, 0, 0])
    explainer = Explainer(metadata, encoder, Weights(np.array([[0, 1], [0, 1], [0, 2]]), None))
    [explanation] = explainer.explain(rows, np.array([1]), 3, None).records()
    contributions = {each["feature"]: each["value"] for each in explanation["contributions"]}
    assert contributions == {"age × hours": 30, "hours": 5, "age": 3}
