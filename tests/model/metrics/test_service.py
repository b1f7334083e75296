import pytest

from tests.support import models
from tests.support.servers import SERVER_KINDS, Server


def records(frame):
    frame = frame.astype({"day": str}).astype(object)
    return frame.where(frame.notna(), None).to_dict("records")


@pytest.fixture(scope="module", params=SERVER_KINDS)
def server(request, everything, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    everything.save(folder / "everything.onnx")
    models.numeric(200).save(folder / "bare.onnx")
    with Server(folder, request.param, default_model="everything", max_reply="8MiB") as running:
        yield running


@pytest.mark.parametrize("count", [0, 3, 1500])  # the most go to the helper process
def test_explanations_and_sets_are_the_librarys(server, everything, table, count):
    rows = records(table(1500, 1))[:count]
    reply = server.predict(rows, explain=3, coverage=0.9).raise_for_status().json()
    assert reply["explanations"] == everything.explain(rows, 3)
    assert reply["sets"] == everything.predict_sets(rows, coverage=0.9)
    assert server.predict(rows, toward="c").json()["explanations"] == everything.explain(rows, toward="c")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"explain": 0}, "explain cannot be '0'"),
        ({"toward": "z"}, "no class 'z'"),
        ({"coverage": 90}, "coverage cannot be '90'"),
        ({"coverage": 0.9999}, "needs 9,999 held-out rows"),
    ],
)
def test_wrong_options_are_refused(server, table, options, cause):
    reply = server.predict(records(table(1, 0)), **options)
    assert (reply.status_code, cause in reply.json()["error"]) == (422, True)


def test_an_absent_section_says_to_retrain(server):
    reply = server.predict([[0] * 200], "/models/bare/predict", coverage=0.9)
    assert (reply.status_code, "retrain" in reply.json()["error"]) == (422, True)


def test_too_many_contributions_are_refused(server):
    reply = server.predict([[0] * 200] * 5001, "/models/bare/predict", explain=200)
    assert (reply.status_code, "lower explain" in reply.json()["error"]) == (413, True)
