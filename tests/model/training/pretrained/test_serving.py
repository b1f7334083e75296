"""A real server, with a model that has a pretrained encoder."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose

from polylogit import PolylogitWarning, train
from polylogit_service import Client
from polylogit_service.models.served_model import ServedModel
from tests.support.servers import Server, wait_until
from tests.support.text_encoders import WORDS, queries, write_encoder

LONG = "card " * 60


@pytest.fixture(scope="module")
def server(router_file):
    with Server(router_file, env={"HF_HUB_OFFLINE": "1"}) as server:
        yield server


def test_requests_that_are_batched_together_get_their_own_answers_and_warnings(server, router):
    texts = [*queries(60, seed=1)["text"], LONG, "zebra"]
    with ThreadPoolExecutor(16) as clients:
        replies = list(clients.map(lambda text: server.predict([{"text": text}]).json(), texts))
    with pytest.warns(PolylogitWarning):
        expected = router.predict_proba([[text] for text in texts])
    assert_allclose([reply["probabilities"][0] for reply in replies], expected, atol=1e-5)
    assert [len(reply.get("warnings", [])) for reply in replies] == [0] * 60 + [1, 1]


def test_the_client_gives_what_the_model_does(server, router):
    rows = queries(30, seed=2)
    with Client(server.url) as client:
        assert client.predict_sets(rows, coverage=0.99) == router.predict_sets(rows, coverage=0.99)
        assert client.abstains(rows).tolist() == router.abstains(rows).tolist()
        assert [each["feature"] for each in client.explain(rows[:1])[0]["contributions"]] == ["text"]
        with pytest.warns(PolylogitWarning) as caught:
            client.predict_proba([{"text": text} for text in (LONG, "zebra", LONG)])
    cut, unknown = (str(each.message) for each in caught)
    assert cut.endswith("its end is left out. The column has 2 such rows.")
    assert unknown.endswith("the answer may be nonsense.")


def test_the_client_sends_many_texts_in_requests_that_are_soon_answered(server, router):
    rows = queries(2000, seed=5)[["text"]]
    before = server.metric("polylogit_requests_total")
    with Client(server.url, model="router") as client:
        assert_allclose(client.predict_proba(rows), router.predict_proba(rows), atol=1e-5)
    assert server.metric("polylogit_requests_total") - before >= rows["text"].str.len().sum() // (16 << 10)


@pytest.mark.slow
def test_a_large_request_keeps_the_rows_of_its_warnings(router_file, router):
    texts = queries(100, seed=3)["text"].tolist()
    rows = [[text] for text in texts] * 900
    rows[7], rows[-2] = ["zebra"], [LONG]
    with Server(router_file, max_rows=len(rows)) as server:
        reply = server.predict(rows).json()
        assert server.processes()[1:], "the request was not large enough for the helper process"
    assert [each["row"] for each in reply["warnings"]] == [7, len(rows) - 2]
    assert_allclose(reply["probabilities"][100:200], router.predict_proba(rows[100:200]), atol=1e-5)


def test_no_rows_and_a_bad_row(server):
    assert server.predict([]).json()["labels"] == []
    refusal = server.predict([{"text": "my card"}, {"text": {"a": 1}}])
    assert refusal.status_code == 422
    assert refusal.json()["error"].startswith("row 1, column 'text'")


@pytest.mark.slow
def test_a_change_of_topic_shows_as_drift(router_file):
    rows = queries(1500, seed=4).query("topic == 'card'")
    with Server(router_file) as server:
        server.predict(json.loads(rows.to_json(orient="records"))).raise_for_status()
        [text] = wait_until(lambda: server.http.get("/models/router/drift").json()["features"])
    assert (text["name"], text["drifted"]) == ("text", True)


def test_versions_share_an_encoder_only_if_it_is_the_same(router, mixed, tmp_path):
    other = write_encoder(tmp_path / "tiny", masked=False)
    third = train(queries(60), "topic", encoder=other, text="text", terms="linear")
    router.export(exported := tmp_path / "exported.onnx")
    files = [
        router.predictor.content,
        mixed.predictor.content,
        exported.read_bytes(),
        third.predictor.content,
    ]
    served = [ServedModel("m", "1", file, "cpu", 1) for file in files]
    assert [each.content.encoder is served[0].content.encoder for each in served] == [True, True, True, False]
    assert [each.digest for each in served] == [hashlib.sha256(file).hexdigest() for file in files]
    assert not any(WORDS.tobytes() in each.predictor.content for each in served)
