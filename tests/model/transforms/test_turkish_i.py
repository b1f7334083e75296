"""İ, I, ı and i are one letter in text, unless the vocabulary was saved without that rule."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polylogit.transforms.tf_idf import Text
from polylogit.transforms.tokenization import terms

TURKISH_CAPITALS = str.maketrans("iı", "İI")


def found_terms(column, text):
    return [column.vocabulary[place] for place in column.counter.count([text]).indices]


@given(st.text("iıışçğk ,", max_size=12))
def test_every_way_to_change_case_gives_the_same_terms(text):
    capitals = text.translate(TURKISH_CAPITALS).upper()
    for written in capitals, capitals.lower(), text.upper(), unicodedata.normalize("NFD", capitals):
        assert terms(written) == terms(text)


def test_other_dots_and_accents_stay():
    assert terms("ŻÍ") == ["żí"]


@pytest.mark.parametrize("text", ["sıcak içecek", "SICAK İÇECEK", "Sıcak İçecek"])
def test_a_new_vocabulary_counts_any_case(text):
    vocabulary = terms("sıcak içecek")
    column = Text(name="note", vocabulary=vocabulary, idf=np.ones(3), folds_i=True)
    assert found_terms(column, text) == vocabulary


def test_a_vocabulary_without_the_marker_keeps_the_letters_apart():
    vocabulary = ["sık", "sik", "i\u0307yi", "iyi"]
    column = Text.model_validate({"name": "note", "vocabulary": vocabulary, "idf": [1] * 4})
    assert [found_terms(column, text) for text in ("sık", "SIK", "İyi", "iyi")] == [[t] for t in vocabulary]
