"""Feedback and quality, against scikit-learn's accuracy and log loss."""

import gzip
import json

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss

from polylogit.transforms.numeric import Numeric
from tests.service.models.rollout.conftest import Folder
from tests.support import models
from tests.support.servers import APP, FAST_PATH, Server, wait_until

RANDOM = np.random.default_rng(0)
ROWS, LABELS = RANDOM.normal(size=(60, 4)), RANDOM.integers(3, size=60)
FEEDBACK = "/models/m/feedback"


def send(server, rows=ROWS, labels=LABELS):
    """On a new connection, which any worker may take."""
    body = {"instances": np.asarray(rows).tolist(), "labels": np.asarray(labels).tolist()}
    return server.http.post(FEEDBACK, json=body, headers={"Connection": "close"})


def quality(server):
    return {each["version"]: each for each in server.http.get("/models/m/quality").json()["versions"]}


def metrics_of(known, rows, labels, prefix=""):
    probabilities = known.probabilities(rows)
    return {
        f"{prefix}accuracy": pytest.approx(accuracy_score(labels, probabilities.argmax(axis=1))),
        f"{prefix}log_loss": pytest.approx(log_loss(labels, probabilities, labels=[0, 1, 2]), rel=1e-5),
    }


@pytest.mark.parametrize(("server_kind", "workers"), [(FAST_PATH, 2), (APP, 1)])
def test_every_version_is_scored_on_the_same_rows(folder, serve, server_kind, workers, tmp_path):
    folder.route({"live": 2})
    server = serve(folder.path, server_kind, workers=workers, prediction_log=tmp_path / "log")
    assert quality(server)["1"]["accuracy"] is None
    for start in range(0, 60, 6):
        reply = send(server, ROWS[start : start + 6], LABELS[start : start + 6])
        assert reply.json() == {"model": "m", "rows": 6, "versions": ["1", "2", "3"], "refused": {}}
    live = metrics_of(folder.known["2"], ROWS, LABELS, "live_")
    assert server.http.get("/models/m/quality").json() == {
        "model": "m",
        "window_seconds": 86400,
        "versions": [
            {"version": version, "rows": 60, **metrics_of(known, ROWS, LABELS), **live}
            for version, known in folder.known.items()
        ],
        "shadow": None,
    }
    assert server.metric("polylogit_quality_log_loss", version="2") == live["live_log_loss"]
    # Feedback is not traffic.
    assert server.metric("polylogit_requests_total") == server.metric("polylogit_predictions_total") == 0
    assert server.metric("polylogit_queue_requests") == server.metric("polylogit_queue_bytes") == 0
    assert (tmp_path / "log").read_text() == ""


def test_a_later_version_is_compared_on_its_own_rows_and_a_new_file_starts_afresh(folder, serve):
    folder.route({"live": 1})
    server = serve(folder.path, poll_interval=0.05)
    send(server, ROWS[:40], LABELS[:40])
    later = models.numeric(seed=9)
    later.save(folder.file(3))
    wait_until(lambda: quality(server)["3"]["rows"] == 0)
    send(server, ROWS[40:], LABELS[40:])
    own = metrics_of(later, ROWS[40:], LABELS[40:])
    live = metrics_of(folder.known["1"], ROWS[40:], LABELS[40:], "live_")
    assert quality(server)["3"] == {"version": "3", "rows": 20, **own, **live}


@pytest.mark.slow
def test_feedback_leaves_the_window(folder, serve):
    server = serve(folder.path, quality_window=4)
    send(server)
    assert quality(server)["3"]["rows"] == 60
    wait_until(lambda: quality(server)["3"]["rows"] == 0)


@pytest.mark.slow
def test_a_large_compressed_body_is_scored_aside(folder, serve):
    server = serve(folder.path, max_queue="1MB")  # a request that is alone always fits
    body = json.dumps({"instances": ROWS.tolist() * 1000, "labels": LABELS.tolist() * 1000})
    reply = server.http.post(
        FEEDBACK, content=gzip.compress(body.encode()), headers={"Content-Encoding": "gzip"}
    )
    assert reply.json()["rows"] == 60_000
    assert len(server.processes()) == 2
    assert metrics_of(folder.known["1"], ROWS, LABELS).items() <= quality(server)["1"].items()
    assert server.metric("polylogit_predictions_total") == server.metric("polylogit_queue_bytes") == 0


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Version 1 is live. 2 has a fourth class and costs that always choose it, and 3 has other columns."""
    folder = Folder(tmp_path_factory.mktemp("models"))
    columns = [Numeric(name=f"c{index + 1}", fill=0.5) for index in range(4)]
    models.known(columns, [0, 1, 2, 3], costs=(1e-5, 1e-5, 1e-5, 1e5)).save(folder.file(2))
    models.mixed().save(folder.file(3))
    folder.route({"live": 1})
    with Server(folder.path, api_key="key", max_rows=100) as server:
        server.http.headers["Authorization"] = "Bearer key"
        yield server


def test_a_version_is_scored_as_far_as_it_can_be(varied):
    reply = varied.http.post(FEEDBACK, json={"instances": ROWS[:3].tolist(), "labels": [3, "3", 3.0]}).json()
    assert reply["versions"] == ["1", "2"] and "row 0" in reply["refused"]["3"]
    found = quality(varied)
    assert (found["1"]["accuracy"], found["1"]["log_loss"]) == (0, None)
    assert (found["2"]["accuracy"], found["3"]["rows"]) == (1, 0)
    assert varied.http.post(FEEDBACK, json={"instances": [], "labels": []}).json()["rows"] == 0


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"instances": [[1, 2, 3, 4]]}, 422, "'labels': Field required"),
        ({"instances": [[1, 2, 3, 4]], "labels": [0, 1]}, 422, "1 instances and 2 labels"),
        (
            {"instances": [[1, 2, 3, 4]] * 2, "labels": [0, "cat"]},
            422,
            "row 1: the label 'cat' is not a class",
        ),
        ({"instances": [[1, 2, 3, 4]] * 2, "labels": [0, None]}, 422, "row 1: its label must be a class"),
        ({"instances": [[1, 2, 3, 4]], "labels": [[0]]}, 422, "row 0: its label must be a class"),
        ({"instances": [[1, 2, 3, 4]], "labels": ["\ud800"]}, 422, "is not a class"),
        ({"instances": [[1, 2, 3, 4], [1, "x", 3, 4]], "labels": [0, 1]}, 422, "row 1, column 'c2'"),
        ({"instances": [[1, 2, 3, float("nan")]], "labels": [0]}, 422, "NaN"),
        ({"instances": [[1, 2, 3, 4]] * 101, "labels": [0] * 101}, 413, "limit of 100"),
    ],
)
def test_bad_feedback_is_refused_whole(varied, body, status, cause):
    before = quality(varied)
    reply = varied.http.post(FEEDBACK, content=json.dumps(body))
    assert reply.status_code == status, reply.text
    assert cause in reply.json()["error"]
    assert quality(varied) == before
    assert varied.metric("polylogit_queue_requests") == 0


def test_feedback_is_json(varied):
    reply = varied.http.post(FEEDBACK, content="1,2,3,4,0", headers={"Content-Type": "text/csv"})
    assert reply.json() == {
        "error": "the Content-Type must be application/json, not 'text/csv'",
        "code": "unsupported_media_type",
    }


def test_both_routes_need_the_key_and_a_model(varied):
    for method, ending in (("POST", "feedback"), ("GET", "quality")):
        wrong = {"Authorization": "Bearer wrong"}
        assert varied.http.request(method, f"/models/m/{ending}", headers=wrong).status_code == 401
        assert varied.http.request(method, f"/models/absent/{ending}").status_code == 404
