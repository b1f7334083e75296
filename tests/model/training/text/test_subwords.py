"""A model with subwords, against the plain definition: rows that are expanded into their words' grams."""

import asyncio
import json
import pickle
from collections import Counter

import httpx
import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from polylogit import PolylogitError, train
from polylogit.runtime.inspection import Inspection
from polylogit.runtime.predictor import Predictor
from polylogit.transforms import tokenization
from polylogit.transforms.tokenization import terms
from polylogit_service import Settings, create_app
from tests.support.clusters import local_cluster
from tests.support.tickets import FILLERS, tickets
from tests.support.warning_filters import allows

PIECES = [*FILLERS, "refund", "refnud", "refundz", "Tracked", "trakced", "unlck", "ñ", "ööö", "z" * 40, ""]
TEXTS = st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map(" ".join), min_size=1, max_size=4)


def expanded(column, texts):
    """[texts, terms], written out from the documentation."""
    places = {term: place for place, term in enumerate(column.vocabulary)}
    gram_idf = dict(zip(column.ngrams, column.subwords.idf, strict=True))
    rows = np.zeros((len(texts), column.width))
    for row, text in zip(rows, texts, strict=True):
        squares = 0
        for term, count in Counter(terms(text)).items():
            marked = f"<{term}>" if " " not in term and 1 < len(term) <= 32 else ""
            every = {marked[at : at + size] for size in (3, 4) for at in range(len(marked) - size + 1)}
            ngrams = np.array([gram_idf[gram] * (gram in every) for gram in column.ngrams])
            if term not in places and not ngrams.any():
                continue
            idf = column.idf[places[term]] if term in places else column.subwords.unknown_idf
            value = (1 + np.log(count)) * idf
            squares += value**2
            if term in places:
                row[places[term]] = value
            if ngrams.any():
                length = 2 * np.sqrt(np.count_nonzero(ngrams) / len(every))
                row[len(places) :] += value * ngrams * length / np.linalg.norm(ngrams)
        row /= np.sqrt(squares) or 1
    return rows


@pytest.fixture(scope="module")
def peer(alone):
    frame = tickets()
    [column] = alone.predictor.metadata.columns
    c = 1 / (alone.metrics["alpha"] * len(frame))
    return LogisticRegression(C=c, tol=1e-9, solver="newton-cg").fit(expanded(column, frame.text), frame.team)


@given(TEXTS)
@allows("no_known_word")
def test_it_answers_as_scikit_learn_does_on_expanded_rows(alone, peer, texts):
    expected = peer.predict_proba(expanded(alone.predictor.metadata.columns[0], texts))
    assert_allclose(alone.predict_proba({"text": texts}), expected, atol=1e-3)


def test_a_known_word_is_one_term(alone):
    predictor = alone.predictor
    entries = predictor.featurizer.encode(predictor.schema.validate([["refund"]])).sparse
    assert [predictor.featurizer.terms[at].name for at in entries.indices] == ["text=refund"]


@allows("no_known_word")
def test_a_misspelt_word_is_read_by_its_parts(model):
    rows = [{"text": text, "hour": 15} for text in ["refnds", "my delivr", "pasword", "zzzzzz"]]
    probabilities = model.predict_proba(rows)
    gains = np.log(probabilities[:3] / probabilities[3])
    assert [model.classes[at] for at in gains.argmax(axis=1)] == ["billing", "shipping", "access"]


@pytest.mark.parametrize("option", ["linear", "curves"])
def test_other_terms_have_none(option):
    model = train(tickets().drop(columns="hour"), "team", terms=option, alpha=0.01, folds=0)
    assert model.predictor.metadata.columns[0].subwords is None


def test_text_alone_gets_no_note_about_curves(alone):
    assert "notes" not in alone.metrics


@pytest.mark.parametrize("name", ["alone", "beside_a_curve"])
@allows("no_known_word")
def test_explanations_are_exact_by_word(request, name):
    model = request.getfixturevalue(name)

    @given(TEXTS)
    def check(texts):
        rows = [{"text": text, "hour": 11} for text in texts]
        logits = np.log(model.predict_proba(rows))
        for text, own, explained in zip(texts, logits, model.explain(rows, 50), strict=True):
            label, against = (model.classes.index(explained[key]) for key in ("label", "against"))
            values = {each["feature"]: each["value"] for each in explained["contributions"]}
            assert explained["baseline"] + sum(values.values()) == pytest.approx(
                own[label] - own[against], abs=1e-4
            )
            unread = {"ñ", "ööö", "z" * 40}
            assert values.keys() - {"hour"} == {f"text={word}" for word in set(text.lower().split()) - unread}

    check()


@allows("no_known_word")
def test_each_unknown_word_is_credited_with_its_own_ngrams(alone):
    [explained] = alone.explain([["refundz trakced"]], 5, toward="billing")
    assert explained["contributions"][0]["feature"] == "text=refundz"
    [explained] = alone.explain([["refundz trackz"]], 5, toward="shipping")
    assert [each["feature"] for each in explained["contributions"]] == ["text=trackz"]


def test_the_cache_is_bounded_and_changes_no_answer(alone, monkeypatch):
    monkeypatch.setattr(tokenization, "MAX_CACHED_WORDS", 5)
    reader = tokenization.NgramReader(alone.predictor.metadata.columns[0].subwords)
    words = [b"refund%d" % number for number in range(300)]
    empty = len(pickle.dumps(reader))
    assert_allclose(reader.read(words).values, reader.read(words).values)
    assert len(pickle.dumps(reader)) < empty + 2_000


def test_ngrams_are_among_the_coefficients_but_not_among_the_largest_weights(model):
    inspection = Inspection(model.predictor)
    assert "text~<ref" in {record["term"] for record in inspection.records()}
    listed = {record["term"] for record in inspection.linear_records()}
    assert "text=refund" in listed
    assert not any("~" in term for term in listed)


def test_a_vocabulary_of_few_words_is_watched_without_its_ngrams():
    frame = pd.DataFrame({"text": ["refund please", "tracking please"] * 10, "team": ["a", "b"] * 10})
    metadata = train(frame, "team", text="text", terms="auto", alpha=0.1).predictor.metadata
    assert metadata.columns[0].ngrams
    assert len(metadata.drift.signals) == len(metadata.columns[0].vocabulary)


def test_it_is_served(beside_a_curve, tmp_path):
    beside_a_curve.save(tmp_path / "m.onnx")
    rows = [{"text": "my refnds", "hour": 12}]

    async def ask():
        transport = httpx.ASGITransport(create_app(Settings(path=tmp_path / "m.onnx")))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            return (await http.post("/predict?explain=3", json={"instances": rows})).json()

    reply = asyncio.run(ask())
    assert_allclose(reply["probabilities"], beside_a_curve.predict_proba(rows), atol=1e-6)
    assert reply["explanations"] == beside_a_curve.explain(rows, 3)


@pytest.mark.parametrize("change", [{"idf": [1.0]}, {"grams": []}, {"unknown_idf": -1}])
def test_damaged_subwords_are_refused(alone, change):
    graph = onnx.load_from_string(alone.predictor.content)
    document = json.loads(graph.metadata_props[0].value)
    document["columns"][0]["subwords"] |= change
    graph.metadata_props[0].value = json.dumps(document)
    with pytest.raises(PolylogitError, match=r"damaged at columns\.0\.subwords"):
        Predictor(graph.SerializeToString())


@pytest.mark.slow
@pytest.mark.parametrize("drop", [["hour"], []])
@pytest.mark.filterwarnings("ignore:Memory peaked")
def test_memory_disk_and_dask_give_one_model(tmp_path, drop):
    frame = tickets(600)
    for part in range(3):
        frame[200 * part : 200 * (part + 1)].to_parquet(tmp_path / f"{part}.parquet", index=False)
    options = {"terms": "auto", "drop": drop, "folds": 2}
    whole = train(frame, "team", **options)
    others = [train(tmp_path, "team", memory_limit="1MB", **options)]
    with local_cluster() as cluster:
        others.append(train(tmp_path, "team", scheduler=cluster.scheduler_address, **options))
    new = tickets(seed=1)
    for other in others:
        assert other.predictor.metadata.columns[0] == whole.predictor.metadata.columns[0]
        assert_allclose(other.predict_proba(new), whole.predict_proba(new), atol=5e-3)


@pytest.mark.slow
def test_banking77(public_data):
    test = pd.read_csv(public_data / "banking77/test.csv")
    model = train(public_data / "banking77/train.csv", "category", terms="auto")
    random = np.random.default_rng(0)

    def misspelt(text):
        words = text.split()
        word = random.choice([at for at, each in enumerate(words) if len(each) > 3] or [0])
        letter = random.integers(len(words[word]))
        words[word] = words[word][:letter] + words[word][letter + 1 :]
        return " ".join(words)

    assert (model.predict(test) == test.category).mean() >= 0.91
    assert (model.predict({"text": list(map(misspelt, test.text))}) == test.category).mean() >= 0.87
