"""Rows in any shape become the same terms, and a wrong cell is named."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from polylogit import PolylogitError, train
from polylogit.transforms import tokenization
from polylogit.transforms.featurizer import featurizer_of
from polylogit.transforms.indices import Indexed
from polylogit.transforms.numeric import Date, Numeric, Vector
from polylogit.transforms.one_hot import Categorical
from polylogit.transforms.tf_idf import Text
from tests.support.tables import customers

FEATURIZER = featurizer_of(
    [
        Numeric(name="Mass", fill=4.0, indicator=True),
        Categorical(name="island", levels=["Dream", "Île"], rare=["x", "y"]),
        Date(name="seen", fill=10.0, format="%d/%m/%Y"),
        Vector(name="v", fill=[1.0, 2.0]),
        Numeric(name="id", fill=0, ignored="an identifier"),
    ]
)
ROW = {"Mass": 3, "island": "Île", "seen": "03/01/1970", "v": [5, 6]}


def encode(featurizer, rows):
    return featurizer.encode(featurizer.schema.validate(rows))


def terms(row):
    validated = FEATURIZER.schema.validate([row])
    features, warnings = FEATURIZER.encode(validated), validated.warnings
    found = zip(FEATURIZER.terms, features.dense[0].tolist(), strict=True)
    return {term.name: value for term, value in found if value}, [str(each) for each in warnings]


@pytest.mark.parametrize(
    "row",
    [
        ROW,
        [3, "Île", "1970-01-03", (5.0, 6.0), None],
        {"v": np.array([5, 6]), "seen": dt.date(1970, 1, 3), "island": " île ", " mass": 3.0, "more": []},
        ROW | {"island": "I\u0302le", "seen": "1970-01-03T02:00:00+02:00"},
        ROW | {"seen": np.datetime64("1970-01-03T00:00", "ns"), "id": "A-17"},
    ],
)
def test_spellings_of_one_row(row):
    assert terms(row) == ({"Mass": 3, "island=Île": 1, "seen": 2, "v[0]": 5, "v[1]": 6}, [])


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT])
def test_missing_values_are_imputed(missing):
    expected = {"Mass": 4, "Mass=(missing)": 1, "island=Dream": 1, "seen": 10, "v[0]": 1, "v[1]": 2}
    assert terms(dict.fromkeys(ROW, missing)) == (expected, [])


def test_an_unseen_category_is_none_of_the_known_ones():
    found, warnings = terms(ROW | {"island": "Mars"})
    assert not any(name.startswith("island") for name in found)
    assert warnings == ["row 0, column 'island': the category 'Mars' was not seen in training"]
    assert terms(ROW | {"island": "y"})[0]["island=(rare)"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Mass": "3"}, "'Mass': expected a number"),
        ({"Mass": True}, "'Mass': expected a number"),
        ({"Mass": 1e39}, "'Mass'.*float32"),
        ({"Mass": 10**400}, "'Mass'.*float32"),
        ({"island": 3}, "'island': expected a string"),
        ({"seen": "31/02/2020"}, "'seen': expected a date"),
        ({"v": [1]}, "'v': expected a list of 2"),
        ({"v": [1, "2"]}, "'v': item 1"),
    ],
)
def test_a_wrong_cell_is_named(change, message):
    with pytest.raises(PolylogitError, match=f"row 1, column {message}"):
        FEATURIZER.schema.validate([ROW, ROW | change])


def test_an_absent_key_shows_the_nearest_spelling():
    with pytest.raises(PolylogitError, match=r"row 0, column 'island'.*'islnd'"):
        FEATURIZER.schema.validate([{name.replace("island", "islnd"): value for name, value in ROW.items()}])


@pytest.mark.parametrize("batch", [{"note": "late"}, {"note": 3}, {"note": {0: "late"}}, None])
def test_what_is_no_batch_is_refused(batch):
    with pytest.raises(PolylogitError, match="expected a list of rows"):
        featurizer_of([Text(name="note", vocabulary=["late"], idf=[1])]).schema.validate(batch)


CELLS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=4
)


@given(st.lists(st.dictionaries(st.sampled_from(list(ROW)), CELLS), max_size=3))
def test_any_cells_give_finite_terms_or_a_clear_error(changes):
    try:
        features = encode(FEATURIZER, [ROW | change for change in changes])
    except PolylogitError as error:
        assert "row" in str(error)
    else:
        assert features.dense.shape == (len(changes), FEATURIZER.dense_width)
        assert np.isfinite(features.dense).all()


def test_text_is_scikit_learns_tf_idf():
    frame = customers()
    column = train(frame[["note", "tier"]], "tier", alpha=0.1, folds=0).predictor.metadata.columns[0]
    assert isinstance(column, Text)
    peer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+", min_df=2)
    peer.fit(frame.note)
    assert set(column.vocabulary) == set(peer.vocabulary_)
    text = "Cheap cheap trip, number 7 and unknown words"
    entries = encode(featurizer_of([column]), [[text]]).sparse
    expected = peer.transform([text]).toarray()[0]
    np.testing.assert_allclose(
        entries.values,
        expected[[peer.vocabulary_[column.vocabulary[at]] for at in entries.indices]],
        atol=1e-4,
    )
    assert len(entries.values) == np.count_nonzero(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Größe, GRÖSSE!", ["grösse", "grösse"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("東京へ ok", ["東", "京", "へ", "ok"]),
        ("€5 👍", ["€", "5", "👍"]),
    ],
)
def test_words_in_any_script(text, expected):
    assert tokenization.words(text) == expected


@pytest.mark.parametrize(
    "batch",
    [[{"3": 2.0, "9": 1.0}], [[0, 0, 2, 0, 0]], {"3": [2.0], "note": ["x"]}, np.array([[0, 0, 2, 0, 0]])],
)
def test_an_absent_or_unseen_index_is_zero(batch):
    sparse = encode(featurizer_of([Indexed(name="features", indices=[1, 3, 5])]), batch).sparse
    assert {int(at): value for at, value in zip(sparse.indices, sparse.values, strict=True) if value} == {
        1: 2
    }


@pytest.mark.parametrize("record", [{"f3": 2.0}, {"features": {"3": 2.0}}])
def test_a_record_with_keys_but_no_index_is_not_a_row_of_zeros(record):
    with pytest.raises(PolylogitError, match="row 1: expected an index"):
        featurizer_of([Indexed(name="features", indices=[1, 3, 5])]).schema.validate([{}, record])
