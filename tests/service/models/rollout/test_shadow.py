import gzip
import json

import numpy as np
import pytest

from polylogit.transforms.numeric import Numeric
from tests.support import models
from tests.support.servers import SERVER_KINDS, frozen, wait_until
from tests.support.traffic import NPY, Wire, npy, post

ROWS = np.random.default_rng(0).normal(size=(40, 4))


def shadow_counts(server, rows):
    """The shadow's metrics, once it has had or skipped this many rows."""

    def shadow_metrics():
        found = server.http.get("/models/m/quality").json()["shadow"]
        if found["rows"] + found["skipped"] < rows:
            return None
        return found

    return wait_until(shadow_metrics, 60)


def labels(folder, version, rows):
    return folder.known[version].probabilities(rows).argmax(axis=1)


@pytest.mark.parametrize("server_kind", SERVER_KINDS)
def test_agreement_is_with_the_answers_given_in_any_protocol(folder, serve, server_kind, tmp_path):
    folder.route({"live": 1, "canary": {"version": 2, "share": 0.5}, "shadow": 3})
    server = serve(folder.path, server_kind, prediction_log=tmp_path / "log")
    body = json.dumps({"instances": ROWS.tolist()}).encode()
    tensor = {"name": "features", "datatype": "FP32", "shape": [40, 4], "data": ROWS.ravel().tolist()}
    csv = "\n".join(",".join(map(str, row)) for row in ROWS.tolist())
    requests = [
        ("/predict?top_k=1&explain=2", body, {}),
        ("/predict", gzip.compress(body), {"Content-Encoding": "gzip"}),
        ("/predict", npy(ROWS), {"Content-Type": NPY, "Accept": NPY}),
        ("/invocations", csv, {"Content-Type": "text/csv"}),
        ("/v1/models/m:predict", json.dumps({"inputs": ROWS.tolist()}), {}),
        ("/v2/models/m/infer", json.dumps({"inputs": [tensor]}), {}),
    ]
    agreements = []
    for path, content, headers in requests:
        reply = server.http.post(path, content=content, headers=headers).raise_for_status()
        given = labels(folder, reply.headers["x-model-version"], ROWS)
        agreements.append(np.mean(given == labels(folder, "3", ROWS)))
    # Neither is put to the shadow: one names its version, and the other is refused.
    server.predict(ROWS.tolist(), "/models/m/versions/1/predict").raise_for_status()
    assert server.predict([[1]]).status_code == 422

    agreement = pytest.approx(np.mean(agreements))
    expected = {"version": "3", "rows": 240, "skipped": 0, "refused": 0, "agreement": agreement}
    assert shadow_counts(server, 240) == expected
    assert server.metric("polylogit_shadow_agreement", version="3") == agreement
    assert server.metric("polylogit_predictions_total", version="3") == 0
    wait_until(lambda: (tmp_path / "log").read_text().count("\n") == 7)


@pytest.mark.slow
def test_a_class_that_is_spelt_otherwise_agrees(folder, serve):
    columns = [Numeric(name=f"c{number}", fill=0) for number in (1, 2, 3, 4)]
    models.known(columns, ["False", "True"]).save(folder.file(1))
    models.known(columns, ["false", "true"]).save(folder.file(3))
    folder.route({"live": 1, "shadow": 3})
    server = serve(folder.path)
    server.predict(ROWS.tolist())
    assert shadow_counts(server, 40)["agreement"] == 1


@pytest.mark.slow
def test_rows_that_a_shadow_cannot_take_disagree(folder, serve):
    models.mixed().save(folder.file(3))
    folder.route({"live": 1, "shadow": 3})
    server = serve(folder.path)
    assert server.predict(ROWS.tolist()).json()["labels"] == labels(folder, "1", ROWS).tolist()
    assert shadow_counts(server, 40) == {
        "version": "3",
        "rows": 40,
        "skipped": 0,
        "refused": 40,
        "agreement": 0,
    }


@pytest.mark.slow
def test_a_frozen_or_killed_shadow_holds_up_no_answer_and_every_row_is_counted(folder, serve):
    folder.route({"live": 1, "shadow": 3})
    server = serve(folder.path)
    server.predict(ROWS.tolist())
    shadow_counts(server, 40)
    _, child = server.processes()
    assert child.nice() > server.processes()[0].nice()
    many = np.tile(ROWS, (25, 1))
    request = post(many.tolist())
    expected = labels(folder, "1", many).tolist()
    with frozen(child), Wire(server) as wire:
        for _ in range(200):  # 16 MB
            assert wire.ask(request).json()["labels"] == expected
        assert server.metric("polylogit_shadow_skipped") > 50_000
        child.kill()
    found = shadow_counts(server, 200_040)
    assert found["rows"] + found["skipped"] == 200_040
    assert found["agreement"] == pytest.approx(
        np.mean(labels(folder, "1", ROWS) == labels(folder, "3", ROWS))
    )
    assert len(wait_until(lambda: server.events("shadow process failed"))) == 1
