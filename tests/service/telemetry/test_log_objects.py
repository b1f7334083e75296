"""How lines become objects, against a mock of the three providers."""

import gzip
import json
import time
from collections import deque
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from starlette.testclient import TestClient

from polylogit.errors import PolylogitError
from polylogit_service import Settings, create_app
from polylogit_service.telemetry import log_destinations, prediction_logger
from polylogit_service.telemetry.log_destinations import LogEntry
from tests.service.models.rollout.providers import Providers
from tests.support.servers import wait_until


@pytest.fixture
def store(monkeypatch):
    """It also takes uploads, and answers them with its `status`, although it keeps each."""
    with Providers() as providers:

        class Uploads(providers.RequestHandlerClass):
            def do_PUT(self):
                key = unquote(urlsplit(self.path).path).removeprefix("/models/")
                providers.objects[key] = self.rfile.read(int(self.headers["Content-Length"]))
                providers.uploads.append(key)
                self._reply(providers.status, b"")

            def do_DELETE(self):
                self._reply(403, b"")

            do_POST = do_DELETE

        providers.RequestHandlerClass = Uploads
        providers.status = 200
        providers.uploads = []
        for name, value in providers.env.items():
            monkeypatch.setenv(name, value)
        yield providers


def client_of(folder, url="s3://models/log/", **settings):
    app = create_app(Settings(path=folder.path, prediction_log=url, **settings))
    return TestClient(app, base_url="http://127.0.0.1")


def predict(client, name, rows=1):
    body = {"instances": [[1, 2, 3, 4]] * rows}
    return client.post("/predict", json=body, headers={"X-Request-ID": name}).status_code


def lines_of(content):
    return [json.loads(line) for line in gzip.decompress(content).splitlines()]


def logged_ids(store):
    keys = sorted(key for key in list(store.objects) if key.endswith(".jsonl.gz"))
    return [line["request_id"] for key in keys for line in lines_of(store.objects[key])]


@pytest.mark.parametrize("url", ["s3://models/log/", "gs://models/log", "az://models/log/"])
def test_the_last_object_is_written_at_shutdown(store, folder, url):
    with client_of(folder, url) as client:
        assert [predict(client, name) for name in "abc"] == [200] * 3
    assert logged_ids(store) == list("abc")
    check, written = sorted(store.objects)
    assert check.startswith("log/.")  # it could not be deleted, and is hidden
    assert written.startswith(time.strftime("log/%Y-", time.gmtime()))


@pytest.mark.parametrize("prefix", ["a%20b", "a#b", "a?b", "a é+[1]"])
def test_the_prefix_is_taken_as_a_reader_takes_it(store, folder, prefix):
    with client_of(folder, f"s3://models/{prefix}//log") as client:
        predict(client, "a")
    assert {key.rpartition("/")[0] for key in store.objects} == {f"{prefix}/log"}


@pytest.mark.parametrize("url", ["az://models/log?sv=1&sig=hidden", "s3://key:hidden@models/log"])
def test_a_url_with_a_secret_is_refused_and_not_quoted(store, folder, url):
    with pytest.raises(PolylogitError, match="the keys come from the environment") as caught:
        client_of(folder, url)
    assert "hidden" not in str(caught.value)


def test_a_large_object_may_take_longer_than_a_store_may_be_silent(store, monkeypatch):
    monkeypatch.setattr("polylogit.buckets.SILENCE_SECONDS", 0.01)
    answer = store.RequestHandlerClass.do_PUT

    def answer_slowly(handler):
        time.sleep(0.1)  # ten times the silence that is allowed
        answer(handler)

    store.RequestHandlerClass.do_PUT = answer_slowly
    ready = deque([log_destinations.ClosedObject(b"x" * (8 << 20), 1, "large")])
    log_destinations.BucketDestination("s3://models/log", max_queue=1 << 30).write(ready)
    assert store.uploads == ["log/large"]


def test_an_app_that_was_made_before_a_fork_does_not_start(store, folder, monkeypatch):
    client = client_of(folder)
    monkeypatch.setattr("polylogit.buckets._connected_process", -1)
    with pytest.raises(PolylogitError, match="forked"), client:
        pass


def test_an_object_is_closed_by_its_age_with_no_further_request(store, folder, monkeypatch):
    monkeypatch.setattr(log_destinations, "MAX_OBJECT_SECONDS", 0.1)
    monkeypatch.setattr(prediction_logger, "IDLE_SECONDS", 0.05)
    with client_of(folder) as client:
        predict(client, "a")
        assert wait_until(lambda: logged_ids(store)) == ["a"]


def test_an_upload_that_was_kept_but_reported_as_failed_repeats_no_line(store, folder, monkeypatch):
    monkeypatch.setattr(prediction_logger, "RETRY_SECONDS", 0.01)
    with client_of(folder, max_queue=4000) as client:
        store.status = 400
        predict(client, "a", rows=30)
        wait_until(lambda: len(store.uploads) > 3)
        store.status = 200
    assert logged_ids(store) == ["a"]


@pytest.mark.parametrize("max_queue", [1, 300, 20_000])
def test_a_small_bound_does_not_wait_for_an_object_to_fill(store, folder, max_queue, monkeypatch):
    monkeypatch.setattr(log_destinations, "MAX_OBJECT_SECONDS", 3600)
    names = [str(number) for number in range(10)]
    with client_of(folder, max_queue=max_queue) as client:
        for name in names:
            wait_until(lambda name=name: predict(client, name, rows=40) == 200)
    assert logged_ids(store) == names


def test_at_the_bound_predictions_are_refused_and_no_line_is_dropped(store, folder, monkeypatch):
    monkeypatch.setattr(prediction_logger, "RETRY_SECONDS", 0.01)
    answered = []
    with client_of(folder, max_queue=4000) as client:
        store.status = 400
        while predict(client, str(len(answered)), rows=30) == 200:
            answered.append(str(len(answered)))
            assert len(answered) < 100
        store.status = 200
        wait_until(lambda: predict(client, "after") == 200)
    assert logged_ids(store) == [*answered, "after"]


def test_a_bucket_that_cannot_be_written_is_refused_at_the_start(store, folder):
    store.status = 403
    with pytest.raises(
        PolylogitError, match=r"--prediction-log: cannot write s3://models/log/: .*403"
    ) as caught:
        client_of(folder)
    assert caught.value.code == "cannot_write"


def test_a_url_of_no_object_store_is_refused(folder):
    with pytest.raises(PolylogitError, match=r"--prediction-log .* must start with one of s3://"):
        Settings.load(path=folder.path, prediction_log="ftp://127.0.0.1/log")


@pytest.mark.parametrize("seed", range(10))
def test_objects_hold_every_line_once_in_order_and_each_can_be_read_alone(store, seed):
    random = np.random.default_rng(seed)
    bucket = log_destinations.BucketDestination("s3://models/log", max_queue=int(random.integers(1, 20_000)))
    objects = []
    total = 0
    for _ in range(30):
        entries = []
        for count in random.integers(1, 5, size=random.integers(6)).tolist():
            model = str(random.integers(3))
            lines = [f'{{"model":"{model}","number":{total + at}}}\n' for at in range(count)]
            entries.append(LogEntry("".join(lines).encode(), count, (model, ""), b',"schema":1}\n'))
            total += count
        objects += bucket.pack(entries, is_last=False)
    objects += bucket.pack([], is_last=True)
    assert bucket.held_bytes == 0
    assert len({each.key for each in objects}) == len(objects)
    numbers = []
    for each in sorted(objects, key=lambda each: each.key):
        lines = lines_of(each.content)
        assert len(lines) == each.count
        firsts = {line["model"]: line for line in reversed(lines)}
        assert all("schema" in line for line in firsts.values())
        numbers += [line["number"] for line in lines]
    assert numbers == list(range(total))
