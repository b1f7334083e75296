"""`create_app` inside another program."""

import asyncio
import json
import threading

import httpx
import numpy as np
import pytest
from fastapi import FastAPI
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from polylogit.runtime.predictor import Predictor
from polylogit_service import Settings, create_app
from tests.support import models

NUMERIC = models.numeric(width=2)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return NUMERIC.save(tmp_path_factory.mktemp("models") / "m.onnx")


def post_together(app, bodies, path="/predict"):
    async def run():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as http:
            return await asyncio.gather(*(http.post(path, content=json.dumps(body)) for body in bodies))

    return asyncio.run(run())


def test_it_can_be_mounted_in_another_app(file):
    outer = FastAPI()
    outer.mount("/scoring", create_app(Settings(path=file)))
    [response] = post_together(outer, [{"instances": [[1, 2]]}], "/scoring/predict")
    assert_allclose(response.json()["probabilities"], NUMERIC.probabilities([[1, 2]]), atol=1e-6)


def test_the_fast_reader_agrees_with_the_full_one(file):
    app = create_app(Settings(path=file))
    numbers = st.integers(-(2**65), 2**65) | st.floats()
    values = st.recursive(
        numbers | st.sampled_from([None, True, "["]), lambda inner: st.lists(inner, max_size=3)
    )

    @given(st.lists(st.lists(numbers, min_size=2, max_size=2) | values, max_size=4))
    def check(instances):
        # A second key is ignored, but only the full reader takes it.
        [fast] = post_together(app, [{"instances": instances}])
        [full] = post_together(app, [{"instances": instances, "other": 1}])
        assert fast.status_code in (200, 422)
        assert fast.json() == full.json()

    check()


def test_a_gpus_batches_run_off_the_event_loop(file, monkeypatch):
    """The CPU provider stands in for CUDA's: this is about the threads."""
    monkeypatch.setattr("polylogit_service.models.timing.CPU", "none")
    app = create_app(Settings(path=file, device="auto"))
    predict = Predictor.probabilities
    threads = []

    def watched(*args, **options):
        threads.append(threading.current_thread())
        return predict(*args, **options)

    monkeypatch.setattr(Predictor, "probabilities", watched)
    rows = np.random.default_rng(0).normal(size=(20, 2))
    responses = post_together(app, [{"instances": [row]} for row in rows.tolist()])
    assert_allclose([r.json()["probabilities"][0] for r in responses], NUMERIC.probabilities(rows), atol=1e-6)
    assert 0 < len(threads) < len(rows)
    assert threading.current_thread() not in threads
