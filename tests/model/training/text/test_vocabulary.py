"""No term is one row's own, and validation reads held-out texts by the same rule."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from polylogit import PolylogitError, train
from polylogit.training.word_counts import count_texts, text_column
from polylogit.transforms.tokenization import terms, words
from polylogit.values.table import Strings
from tests.support.tickets import tickets
from tests.support.warning_filters import allows

FEW_WORDS = st.lists(st.sampled_from(["ab", "abc", "abcd", "bcd", "xbcd", "é", "zz"]), max_size=3).map(
    " ".join
)


@given(st.lists(st.tuples(FEW_WORDS, st.sampled_from([0.5, 1, 3])), max_size=8), st.integers(0, 8))
def test_terms_and_ngrams_need_two_rows_whatever_their_weights_and_chunks(rows, cut):
    texts = [text for text, _ in rows]
    levels = sorted(set(texts))
    column = Strings(levels, np.array([levels.index(text) for text in texts], np.intp))
    weights = np.array([weight for _, weight in rows])
    first, second = (
        count_texts(column[part], weights[part], terms, True) for part in (slice(cut), slice(cut, None))
    )
    counted = first + second

    def shared(analyse):
        found = [set(analyse(text)) for text in texts]
        return {term for row in found for term in row if sum(term in other for other in found) > 1}

    by_grams = CountVectorizer(analyzer="char_wb", ngram_range=(3, 4)).build_analyzer()
    assert set(counted.words.shared()) == shared(terms)
    ngrams = {gram.replace("<", " ").replace(">", " ") for gram in counted.ngrams.shared()}
    assert ngrams == shared(by_grams) - {" é "}


@pytest.mark.parametrize("option", ["linear", "auto"])
def test_no_rows_own_word_is_in_the_file_or_the_report(option, tmp_path):
    frame = tickets(40).drop(columns="hour").assign(n=3)
    frame.loc[0, "text"] = "refund for Hephzibah Myrtleworth"
    report = tmp_path / "report.html" if option == "auto" else None
    model = train(frame, "team", weight="n", terms=option, alpha=0.01, folds=0, report=report)
    shown = model.predictor.content + (report.read_bytes() if report else b"")
    assert b"refund" in shown
    assert not any(secret in shown for secret in [b"hephz", b"myrtle", b'"<hep"', b"refund for"])


def test_an_embedded_texts_example_words_need_two_rows():
    texts = Strings(["call Hephzibah", "call me"], np.array([0, 1]))
    counted = count_texts(texts, np.array([3.0, 1.0]), words, subwords=False)
    assert text_column("text", counted, 4, 100, embedding_size=8).words == ["call"]


def test_texts_that_share_no_word_get_a_clear_message():
    frame = pd.DataFrame({"text": ["lost card", "new parcel", "wrong fee"], "y": [0, 1, 0]})
    with pytest.raises(PolylogitError, match="'text' is text with no word that two rows share"):
        train(frame, "y", text="text", terms="auto")


@settings(max_examples=15)
@given(st.lists(FEW_WORDS, min_size=2, max_size=8), st.sampled_from(["linear", "auto"]))
@allows("alpha_guessed", "model_no_better", "no_known_word")
def test_any_tiny_table_trains_or_is_refused_for_a_reason(texts, option):
    frame = pd.DataFrame({"text": texts, "y": np.arange(len(texts)) % 2})
    try:
        model = train(frame, "y", text="text", terms=option)
    except PolylogitError as error:
        refusal = error.code
    else:
        refusal = None
        assert np.isfinite(model.predict_proba(frame)).all()
    assert refusal in (None, "no_features")


@pytest.mark.parametrize(("option", "has_number"), [("linear", False), ("auto", False), ("auto", True)])
@allows("model_no_better")
def test_a_word_of_two_rows_does_not_flatter_validation(option, has_number):
    """A new row's word would have had one row in training, and so be unknown. Only the number tells."""
    random = np.random.default_rng(0)
    names = [chr(0x4E00 + number) for number in range(100)]  # which have no grams
    texts = [f"from {name} {chr(0x5E00 + row)}" for row, name in enumerate(names * 2)]  # no two are copies
    frame = pd.DataFrame({"text": texts, "y": [0, 1] * 100})
    if has_number:
        frame["x"] = random.normal(size=200) + frame.y * random.choice([-2.5, 2.5], 200)
    model = train(frame, "y", text="text", terms=option)
    assert bool(model.predictor.metadata.grids) == has_number
    assert model.metrics["validation"]["accuracy"] < (0.87 if has_number else 0.6)
