"""Training with a pretrained encoder."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from polylogit import Model, PolylogitWarning, train
from polylogit.artifact.embedder import TextEmbedder
from tests.support.text_encoders import MINILM, downloaded_minilm, queries, vector, write_encoder


def test_it_is_scikit_learns_fit_on_the_vectors(encoder):
    rows, new = queries(300), queries(50, seed=1)
    model = train(rows, "topic", encoder=encoder, alpha=0.01)
    peer = LogisticRegression(C=1 / (0.01 * len(rows)), tol=1e-10, max_iter=1000)
    peer.fit([vector(text) for text in rows["text"]], rows["topic"])
    expected = peer.predict_proba([vector(text) for text in new["text"]])
    assert_allclose(model.predict_proba(new), expected, atol=1e-4)


@pytest.mark.slow
def test_the_command_makes_one_file_that_needs_no_other(command, tmp_path):
    folder = write_encoder(tmp_path / "tiny")
    digest = hashlib.sha256((folder / "onnx/model.onnx").read_bytes()).hexdigest()
    queries(200).to_csv(tmp_path / "rows.csv", index=False)
    line = ["rows.csv", "--label", "topic", "--encoder", "tiny", "--report", "report.html"]
    done = command("train", *line, "--test", "rows.csv", "--out", "model.onnx", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for shown in (done.stdout, (tmp_path / "report.html").read_text()):
        assert f"tiny, SHA-256 {digest[:12]}" in shown
        assert "by default, as it has no sentence-transformers configuration" in shown

    folder.rename(tmp_path / "gone")
    stored = json.loads(command("inspect", tmp_path / "model.onnx", "--json").stdout)["encoder"]
    assert (stored["name"], stored["revision"], stored["sha256"]) == ("tiny", None, digest)
    assert Model.load(tmp_path / "model.onnx").predict([["pin blocked card"]]).tolist() == ["card"]


def test_other_columns_go_on_beside_the_texts(mixed, tickets, router):
    kinds = {column.name: column.kind for column in mixed.predictor.metadata.columns}
    assert kinds == {"text": "embedding", "amount": "numeric", "channel": "categorical", "reply": "embedding"}
    assert mixed.evaluate(tickets)["log_loss"] < 0.8 * router.evaluate(tickets)["log_loss"]


def test_curves_go_on_beside_the_text(encoder):
    rows = queries(1500).assign(x=np.random.default_rng(3).uniform(-3, 3, 1500))
    rows["topic"] = rows["topic"].mask(rows["x"].abs() < 1, "other")
    model = train(rows, "topic", encoder=encoder, terms="auto")
    asked = [{"text": "card pin lost", "x": x} for x in (-2, 0, 2)]
    assert model.predict(asked).tolist() == ["card", "other", "card"]


def test_each_row_is_embedded_once_under_a_bar(encoder, tickets, monkeypatch):
    embedded, shown = [], []
    embed = TextEmbedder.embed

    def counting(self, columns, *rest):
        embedded.extend(columns[0])
        return embed(self, columns, *rest)

    monkeypatch.setattr(TextEmbedder, "embed", counting)
    train(tickets, "topic", encoder=encoder, progress=shown.append)
    assert embedded[:-1] == tickets["text"].tolist()  # the last warms the new model
    bars = [line for line in shown if line.startswith("embedding 900 rows")]
    assert bars[0].endswith("[....................] 0%")
    assert bars[-1].endswith("[####################] 100%")
    assert len(set(bars)) > 10


@pytest.mark.filterwarnings("ignore:Memory peaked")
def test_rows_on_disk_and_in_pieces_give_the_same_model(encoder, tickets, tmp_path, monkeypatch):
    expected = train(tickets, "topic", encoder=encoder, alpha=0.001).predict_proba(tickets)
    for start in range(0, len(tickets), 300):
        tickets[start : start + 300].to_parquet(tmp_path / f"{start}.parquet", index=False)
    monkeypatch.setattr("polylogit.training.stages.PIECE_ROWS", 128)
    model = train(tmp_path, "topic", encoder=encoder, alpha=0.001, memory_limit="1MB")
    assert_allclose(model.predict_proba(tickets), expected, atol=1e-4)


def test_texts_that_are_cut_short_are_counted(encoder):
    rows = queries(200)
    rows.loc[:2, "text"] += " please" * 50
    with pytest.warns(PolylogitWarning, match="'text' is longer than .* 40 tokens in 3 of 200 rows"):
        train(rows, "topic", encoder=encoder)


@pytest.mark.slow
def test_minilm_routes_from_ten_examples_a_class(public_data):
    revision = downloaded_minilm().name
    rows = pd.read_csv(public_data / "banking77/train.csv").groupby("category").sample(10, random_state=0)
    model = train(rows, "category", encoder=MINILM)
    stored = model.predictor.metadata.pretrained
    assert (stored.name, stored.revision) == (MINILM, revision)
    test = pd.read_csv(public_data / "banking77/test.csv")[::4]
    together = model.predict_proba(test)
    assert np.mean(np.take(model.classes, together.argmax(axis=1)) == test["category"]) > 0.83
    alone = [model.predict_proba([[text]])[0] for text in test["text"][::8]]
    assert_allclose(alone, together[::8], atol=1e-5)
