"""Terms that are found for a whole batch at once, against their plain definitions."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from polylogit.artifact.metadata import Metadata
from polylogit.artifact.model_file import Weights
from polylogit.runtime.explanations import Explainer
from polylogit.transforms import tokenization
from polylogit.transforms.base import Term
from polylogit.transforms.featurizer import Featurizer, featurizer_of
from polylogit.transforms.numeric import Imputed, Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.perfect_hash import PerfectHash
from polylogit.transforms.term_counting import Vocabulary
from polylogit.transforms.tf_idf import Text
from polylogit.transforms.tokenization import Subwords, ngrams

TEXTS = st.lists(
    st.text("aAb1 $,_\n\0\x1cé€ßﬁ東\u0301\u00a0\ud800ÿ", max_size=12) | st.text(max_size=8), max_size=5
)


@given(known=TEXTS, texts=TEXTS)
def test_a_batch_of_texts_has_the_terms_that_each_has_alone(known, texts):
    vocabulary = list(
        dict.fromkeys(term for text in [*known, *texts[:2], "a"] for term in tokenization.terms(text))
    )
    counts = Vocabulary(vocabulary).count(texts)
    assert len(counts) == len(texts)
    for row, text in enumerate(texts):
        found = counts[row : row + 1]
        terms = [vocabulary[place] for place in found.indices]
        expected = Counter(term for term in tokenization.terms(text) if term in vocabulary)
        assert dict(zip(terms, found.values.tolist(), strict=True)) == expected


def test_every_ascii_character_splits_words_as_it_does_alone():
    texts = [f"a{chr(code)}B" for code in range(128)]
    expected = [word.encode() for text in texts for word in tokenization.words(text)]
    assert [
        word for word in tokenization.spaced_words(texts).split() if word != tokenization.BREAK
    ] == expected


@pytest.mark.parametrize("count", [0, 1, 2, 7, 1000, 50_000])
@pytest.mark.parametrize("step", [1, 1001, 2**16, -(3**20)])
def test_a_perfect_hash_answers_as_a_dict(count, step):
    generator = np.random.default_rng(count)
    keys = step * generator.integers(1, 2 * count + 2, count)
    table = dict(zip(keys[::-1].tolist(), reversed(range(count)), strict=True))
    asked = np.concatenate([keys, keys + 1, -keys, [0, 2**63 - 1, -(2**63)]])
    found = PerfectHash(keys, np.arange(count), -1).get(asked)
    assert found.tolist() == [table.get(key, -1) for key in asked.tolist()]


def test_a_word_is_not_taken_for_one_that_starts_alike():
    spellings = [letter * length for letter in "aя" for length in range(1, 20)]
    damaged = [["\0" * 8, "a\0", "aa"], ["b aaaaaaa ", "aaaaaaa"]]
    for vocabulary in (spellings[::2], spellings[1::2], *damaged):
        counts = Vocabulary(vocabulary).count(spellings)
        assert [vocabulary[term] for term in counts.indices] == [spellings[row] for row in counts.rows]
        assert len(counts.indices) == len(set(vocabulary) & set(spellings))


def plain_tf_idf(column, text):
    """{term: value}, as the documentation defines it."""
    places = {term: place for place, term in enumerate(column.vocabulary)}
    gram_places = {gram: place for place, gram in enumerate(column.ngrams)}
    values = Counter()
    squares = 0
    for term, count in Counter(tokenization.terms(text)).items():
        known = [gram_places[gram] for gram in ngrams(term) if gram in gram_places]
        if term in places:
            weight = values[places[term]] = (1 + math.log(count)) * column.idf[places[term]]
        elif known and " " not in term:
            weight = (1 + math.log(count)) * column.subwords.unknown_idf
            idf = np.array(column.subwords.idf)[known]
            scale = 2 * math.sqrt(len(known) / len(ngrams(term))) / np.linalg.norm(idf)
            values.update(dict(zip(np.add(known, len(places)), weight * scale * idf, strict=True)))
        else:
            continue
        squares += weight**2
    return {term: value / math.sqrt(squares) for term, value in values.items()}


@pytest.mark.parametrize("count", [0, 1, 24, 300])
def test_any_number_of_texts_have_the_plain_tf_idf(count):
    draw = random.Random(count)
    spellings = ["".join(draw.choices("abcé", k=draw.randint(1, 11))) for _ in range(60)] + ["zzz", "$"]
    texts = [" ".join(draw.choices(spellings, k=draw.choice([0, 1, 5, 12, 200]))) for _ in range(count)]
    terms = sorted(set(tokenization.terms(" ".join(draw.choices(spellings[:40], k=500)))))
    vocabulary = draw.sample(terms, 300)  # so that some words are known only in pairs
    parts = sorted({gram for word in spellings[:20] for gram in ngrams(word)})
    subwords = Subwords(ngrams=parts, idf=[draw.uniform(1, 5) for _ in parts], unknown_idf=6)
    idf = [draw.uniform(1, 5) for _ in vocabulary]
    column = Text(name="text", vocabulary=vocabulary, idf=idf, subwords=subwords)
    featurizer = featurizer_of([column])
    sparse = featurizer.encode(featurizer.schema.validate({"text": texts})).sparse
    assert len(sparse) == count
    for row, text in enumerate(texts):
        found = sparse[row : row + 1]
        expected = plain_tf_idf(column, text)
        assert found.indices.tolist() == sorted(expected)
        assert_allclose(found.values, [expected[term] for term in found.indices], rtol=1e-12)


def test_a_matrix_of_numbers_reaches_the_graph_without_a_copy():
    featurizer = featurizer_of([Numeric(name=name, fill=0) for name in "abc"])
    matrix = np.ones((5, 3), np.float32)
    assert np.shares_memory(featurizer.encode(featurizer.schema.validate(matrix), np.float32).dense, matrix)


@pytest.mark.parametrize("levels", [3, 200])
def test_neighbouring_categories_keep_to_their_own_terms(levels):
    names = [f"l{place}" for place in range(levels)]
    featurizer = featurizer_of(
        [
            Categorical(name="a", levels=names, base="l1", indicator=True),
            Categorical(name="between", levels=["x", "y"]),
            Categorical(name="b", levels=names, rare=["r", "s"]),
        ]
    )
    rows = [["l1", "y", "s"], [None, None, None], ["l2", "x", "new"]]
    dense, sparse = featurizer.encode(featurizer.schema.validate(rows))
    found = [set(np.flatnonzero(row)) for row in dense]
    for row, term in zip(sparse.rows, sparse.indices, strict=True) if sparse else ():
        found[row].add(featurizer.dense_width + term)
    assert [{featurizer.terms[term].name for term in row} for row in found] == [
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
        self._places = [schema.offsets[name] for name in inputs]

    def terms(self):
        name = " × ".join(self._inputs)
        return [Term(name, self._inputs, (name,))]

    def apply(self, rows):
        return rows.numbers[:, self._places].prod(axis=1, keepdims=True)


def test_a_new_transform_is_encoded_and_explained_with_no_other_change():
    columns = [Numeric(name=name, fill=0) for name in ("age", "hours")]
    schema = featurizer_of(columns).schema
    featurizer = Featurizer(schema, [Imputed(columns, schema), Product(("age", "hours"), schema)])
    rows = schema.validate([{"age": 3, "hours": 5}])
    assert featurizer.encode(rows).dense.tolist() == [[3, 5, 15]]
    metadata = Metadata(classes=[0, 1], columns=columns, means=[0, 0, 0])
    explainer = Explainer(metadata, featurizer, Weights(np.array([[0, 1], [0, 1], [0, 2]]), None))
    [explanation] = explainer.explain(rows, np.array([1]), 3, None).records()
    contributions = {each["feature"]: each["value"] for each in explanation["contributions"]}
    assert contributions == {"age × hours": 30, "hours": 5, "age": 3}
