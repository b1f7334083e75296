"""Requests that share a batch, against the same requests sent one at a time."""

import asyncio
import json
from itertools import cycle

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from polylogit_service import Settings, create_app
from polylogit_service.codecs import json_matrix
from tests.support import models

NUMERIC = models.numeric(width=2)
MANY_CLASSES = models.numeric(width=2, classes=40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    NUMERIC.save(folder / "numeric.onnx")
    MANY_CLASSES.save(folder / "many.onnx")
    models.mixed().save(folder / "mixed.onnx")
    return folder


def serve(app, talk):
    """Run `talk(post)` while the app runs."""

    async def run():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
        async with app.router.lifespan_context(app), client:
            return await talk(client.post)

    return asyncio.run(run())


def rounded(text):
    """A sum may be rounded otherwise in another batch."""
    return json.loads(text, parse_float=lambda digits: pytest.approx(float(digits), abs=1e-6))


number = st.integers(-9, 9) | st.none()
rows = st.lists(
    st.lists(number, min_size=2, max_size=2)
    | st.fixed_dictionaries({"c1": number, "c2": number})
    | st.fixed_dictionaries(
        {"island": st.sampled_from(["Dream", "new", "]],\n", None, 2.5]), "mass": number}
    ),
    max_size=2,
)
paths = st.sampled_from(["/models/{}/predict", "/models/{}/predict?top_k=2", "/v1/models/{}:predict"])
keys = st.sampled_from(["instances", "instances", "inputs"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["numeric", "many", "mixed"]), paths, st.lists(st.tuples(keys, rows), max_size=12))
def test_each_request_gets_the_reply_and_the_log_line_that_it_would_alone(
    folder, tmp_path_factory, name, path, documents
):
    log = tmp_path_factory.mktemp("log") / "log"
    indents = cycle([None, 1])
    bodies = [json.dumps({key: own}, indent=next(indents)) for key, own in documents]

    async def talk(post):
        def ask(index):
            return post(path.format(name), content=bodies[index], headers={"x-request-id": str(index)})

        alone = [await ask(index) for index in range(len(bodies))]
        return alone, await asyncio.gather(*map(ask, range(len(bodies))))

    alone, together = serve(create_app(Settings(path=folder, prediction_log=log)), talk)
    assert [(each.status_code, each.json()) for each in together] == [
        (each.status_code, rounded(each.text)) for each in alone
    ]
    lines = log.read_bytes().splitlines()
    answered = sum(each.is_success for each in alone)
    assert len(lines) == 2 * answered
    expected = {line["request_id"]: line["outputs"] for line in map(rounded, lines[:answered])}
    for line in map(json.loads, lines[answered:]):
        assert line["inputs"] == documents[int(line["request_id"])][1]
        assert line["outputs"] == expected.pop(line["request_id"])


def test_requests_in_any_spelling_share_one_run_of_the_model(folder):
    async def talk(post):
        asked = [
            post(path, json={"instances": [[row, None]]}, headers={"accept": accept})
            for path in ("/predict", "/models/numeric/predict?gateway=1")
            for accept in ("*/*", "application/json")
            for row in range(5)
        ]
        return await asyncio.gather(*asked)

    app = create_app(Settings(path=folder, default_model="numeric"))
    assert all(reply.is_success for reply in serve(app, talk))
    batches = asyncio.run(app.state.service.shared_counts.total()).traffic["numeric", "1"].batches
    assert (sum(batches.counts), batches.total) == (1, 20)


@pytest.mark.parametrize(
    "cell",
    ["null", " null\n", "nul", "nulll", "1null", "-null", "null0", "null null", '"null"', "true", "1e99"],
)
@pytest.mark.parametrize("padding", [0, 3000], ids=["short", "long"])
def test_nulls_in_a_matrix_are_read_as_the_general_reader_does(folder, cell, padding):
    matrix = "[[null,1]," + "[2,3]," * padding + f"[4,{cell}],[null,null]]"

    async def talk(post):
        # A second key is ignored, but only the general reader takes it.
        bodies = [f'{{"instances":{matrix}{more}}}' for more in ("", ',"other":1')]
        return [await post("/models/numeric/predict", content=body) for body in bodies]

    fast, general = serve(create_app(Settings(path=folder)), talk)
    assert fast.is_success == (cell.strip() == "null")
    assert (fast.status_code, fast.json()) == (general.status_code, general.json())


def test_the_log_has_the_rows_that_were_answered_where_a_key_comes_twice(folder, tmp_path):
    body = '{"instances": [{"c1": 1, "c2": 2}], "\\u0069nstances": [{"c1": 3, "c2": 4}]}'
    app = create_app(Settings(path=folder, prediction_log=tmp_path / "log"))
    reply = serve(app, lambda post: post("/models/numeric/predict", content=body))
    assert_allclose(reply.json()["probabilities"], NUMERIC.probabilities([[3, 4]]), atol=1e-6)
    assert json.loads((tmp_path / "log").read_bytes())["inputs"] == [{"c1": 3, "c2": 4}]


def test_a_body_that_goes_to_a_subprocess_is_not_first_parsed_in_the_worker(folder, monkeypatch):
    parse = json_matrix._parse
    if not parse:
        pytest.skip("needs simdjson")
    parsed = []

    def watched_parse(text):
        parsed.append(len(text))
        return parse(text)

    monkeypatch.setattr(json_matrix, "_parse", watched_parse)
    rows = np.random.default_rng(0).normal(size=(40_000, 2)).round(3)

    async def talk(post):
        return [
            await post("/models/many/predict", json={"instances": rows[:count].tolist()})
            for count in (1, None)
        ]

    _, reply = serve(create_app(Settings(path=folder)), talk)
    assert_allclose(reply.json()["probabilities"], MANY_CLASSES.probabilities(rows), atol=1e-6)
    assert len(parsed) == 1  # the first


@pytest.mark.parametrize("extra", ["1e999", "9" * 5000])
def test_a_number_that_parsers_refuse_is_logged_as_null(folder, tmp_path, extra):
    body = f'{{"instances": [{{"c1": 1, "c2": 2, "id": {extra}}}]}}'
    app = create_app(Settings(path=folder, prediction_log=tmp_path / "log"))
    assert serve(app, lambda post: post("/models/numeric/predict", content=body)).is_success
    assert json.loads((tmp_path / "log").read_bytes())["inputs"] == [{"c1": 1, "c2": 2, "id": None}]
