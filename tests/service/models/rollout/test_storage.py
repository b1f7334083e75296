"""Serving from an object store. test_two_replicas.py does so from a real one."""

import os
import sys
import time

import pytest
from fastapi.testclient import TestClient

from polylogit.errors import PolylogitError
from polylogit_service import Settings, create_app
from polylogit_service.cli.route import route
from polylogit_service.models.mirror import Mirror, open_store
from tests.service.models.rollout.providers import Providers
from tests.support import models
from tests.support.buckets import Bucket
from tests.support.servers import reserved_port, wait_until

ONE, TWO = models.numeric(seed=1), models.numeric(seed=2)
BODY = {"instances": [[1, 2, 3, 4]]}


@pytest.fixture
def store(monkeypatch):
    with Providers() as providers:
        providers.objects["prod/m/1/model.onnx"] = ONE.content
        for name, value in providers.env.items():
            monkeypatch.setenv(name, value)
        yield providers


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()} - {".failures"}


@pytest.mark.parametrize("url", ["s3://models/prod", "gs://models/prod/", "az://models/prod"])
def test_each_provider_is_followed_and_the_copy_is_removed(store, url):
    app = create_app(Settings(path=url, poll_interval=0.02))
    with TestClient(app) as http:
        assert http.post("/predict", json=BODY).headers["x-model-digest"] == ONE.digest
        store.objects["prod/m/1/model.onnx"] = TWO.content
        wait_until(lambda: http.post("/predict", json=BODY).headers["x-model-digest"] == TWO.digest)
        copy = app.state.service.registry.versions("m")["1"].file.path
    assert not copy.exists()


def test_only_new_models_and_routing_are_copied(store, tmp_path):
    others = ["prod/m/1/rows.csv", "prod/.draft.onnx", "prod/m/latest/model.onnx", "production/x.onnx"]
    store.objects |= dict.fromkeys([*others, "prod/m/routing.json", "prod/été 1.onnx"], b"{}")
    mirror = Mirror("s3://models/prod", tmp_path)
    mirror.update()
    mirror.update()
    assert files(tmp_path) == {"m/1/model.onnx", "m/routing.json", "été 1.onnx"}
    assert len(store.read) == 3
    (tmp_path / "m/routing.json").unlink()  # as a cleaner of temporary files would
    mirror.update()
    assert "m/routing.json" in files(tmp_path)
    del store.objects["prod/été 1.onnx"], store.objects["prod/m/routing.json"]
    mirror.update()
    assert files(tmp_path) == {"m/1/model.onnx"}


def test_no_version_is_copied_without_its_routing_and_other_models_go_on(store, tmp_path):
    store.objects |= {"prod/m/routing.json": b"{}", "prod/other.onnx": TWO.content}
    store.forbidden.add("prod/m/routing.json")
    mirror = Mirror("s3://models/prod", tmp_path)
    mirror.update()
    assert files(tmp_path) == {"other.onnx"}
    assert list(mirror.failures) == ["m/routing.json"]
    store.forbidden = {"prod/m/1/model.onnx"}
    mirror.update()
    assert files(tmp_path) == {"other.onnx", "m/routing.json"}  # so nothing stands in a rollback's way
    store.forbidden.clear()
    mirror.update()
    assert len(files(tmp_path)) == 3 and not mirror.failures


def test_closing_in_the_middle_of_an_update_leaves_nothing(store):
    roots = []
    for attempt in range(60):
        with open_store(Settings(path="s3://models/prod", poll_interval=1e-4)) as opened:
            store.objects["prod/m/1/model.onnx"] = bytes(attempt)
            time.sleep(attempt / 10_000)  # so that each close falls at another point of an update
        roots.append(opened.root)
    assert not [root for root in roots if root.exists()]


def test_a_url_may_name_one_file(store):
    store.objects |= {"prod/a.onnx": ONE.content, "prod/b.onnx": TWO.content}
    with open_store(Settings(path="s3://models/prod/b.onnx", poll_interval=0)) as opened:
        assert files(opened.root) == {"b.onnx"}


@pytest.mark.slow
def test_the_store_is_asked_once_for_all_workers(store, serve):
    server = serve("s3://models/prod", workers=3, poll_interval=0.2)
    started = time.monotonic()
    before = store.listings
    wait_until(lambda: store.listings >= before + 6)
    assert time.monotonic() - started > 0.95
    assert store.read == ["prod/m/1/model.onnx"]
    assert len(server.events("model loaded")) == 3


def test_what_cannot_be_served_is_named_by_its_url(store, monkeypatch):
    def refusal(url):
        with pytest.raises(PolylogitError) as raised:
            create_app(Settings.load(path=url, poll_interval=0))
        print(raised.value)
        assert "made-up-secret" not in str(raised.value)
        return str(raised.value)

    store.objects["bad/m.onnx"] = b"half"
    assert "s3://models/bad/m.onnx: " in refusal("s3://models/bad")
    assert "s3://models/absent holds no NAME.onnx" in refusal("s3://models/absent")
    assert "cannot read s3://models/absent.onnx" in refusal("s3://models/absent.onnx")
    assert "one of s3://, gs://, az://" in refusal("https://127.0.0.1/m.onnx")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{reserved_port()}")
    assert "cannot read s3://models/prod" in refusal("s3://models/prod")
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=made-up-secret")
    assert "cannot read az://models/absent.onnx" in refusal("az://models/absent.onnx")
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    assert "pip install 'polylogit[storage]'" in refusal("s3://models/prod")


def test_vertex_ai_names_the_model_unless_the_image_holds_one(monkeypatch, tmp_path):
    monkeypatch.setenv("AIP_STORAGE_URI", "gs://models/prod")
    assert Settings.load().path == "gs://models/prod"
    monkeypatch.setenv("POLYLOGIT_PATH", str(tmp_path))
    assert Settings.load().path == "gs://models/prod"
    assert Settings.load(path=tmp_path).path == tmp_path
    ONE.save(tmp_path / "m/1/model.onnx")
    assert Settings.load().path == tmp_path


@pytest.mark.parametrize(
    ("bad_keys", "unlisted"),
    [
        (["logs/today//rows.csv", "m/1/Icon\r", "m/notes/../x"], []),
        (["Icon\r"], ["*"]),
        (["/rows.csv"], ["*"]),
        (["m/Icon\r"], ["m/*"]),
        (["m//rows.csv"], ["m/*"]),
        (["Icon\r", "m/Icon\r", "m/1/Icon\r"], ["*", "m/*"]),
    ],
)
def test_a_key_that_cannot_be_listed_hides_no_model_and_no_rollback(store, tmp_path, bad_keys, unlisted):
    wanted = {"m/3/model.onnx": b"3", "m/2026/model.onnx": b"4", "m/routing.json": b'{"live": 2026}'}
    store.objects |= {f"prod/{key}": b"" for key in bad_keys} | {"prod/other.onnx": b"5"}
    store.objects |= {f"prod/{key}": content for key, content in wanted.items()}
    mirror = Mirror("s3://models/prod", tmp_path)
    mirror.update()
    assert files(tmp_path) == {"m/1/model.onnx", "other.onnx", *wanted}
    assert sorted(mirror.failures) == unlisted
    store.objects |= {"prod/m/routing.json": b'{"live": 1}', "prod/m/2027/model.onnx": b"6"}
    del store.objects["prod/m/3/model.onnx"]
    mirror.update()
    assert (tmp_path / "m/routing.json").read_bytes() == b'{"live": 1}'
    assert {"m/2026/model.onnx", "m/2027/model.onnx", "m/3/model.onnx"} - files(tmp_path) == {
        "m/3/model.onnx"
    }


def test_models_shows_a_listing_that_fails(store):
    with TestClient(create_app(Settings(path="s3://models/prod", poll_interval=0.02))) as http:
        store.objects["prod/m/Icon\r"] = b""
        error = wait_until(lambda: http.get("/models/m").json()["error"])
        assert error.startswith("s3://models/prod/m/*: the key 'm/Icon\\r' cannot be listed")


@pytest.mark.slow
def test_a_real_store_with_a_bad_key_starts_a_replica_and_takes_a_rollback(serve, command, tmp_path):
    with Bucket(tmp_path) as bucket:
        bucket.put("prod/m/2025/model.onnx", ONE.content)
        bucket.put("prod/m/2/model.onnx", TWO.content)
        for key in ("prod/Icon\r", "prod/m/Icon\r"):
            bucket.put_any_key(key)
        server = serve("s3://models/prod", env=bucket.env, poll_interval=0.1)
        assert server.predict(BODY["instances"]).json()["version"] == "2"
        done = command("route", "s3://models/prod/m", "--live", 2025, env=os.environ | bucket.env)
        assert done.returncode == 0, done.stderr
        wait_until(lambda: server.predict(BODY["instances"]).json()["version"] == "2025")
        assert command("route", "s3://models/prod/m/", env=os.environ | bucket.env).stdout == done.stdout


@pytest.mark.slow
def test_in_a_bucket_route_accepts_a_file_that_was_replaced_in_place(serve, command, tmp_path):
    wider = models.numeric(classes=4)
    with Bucket(tmp_path) as bucket:
        bucket.put("m/routing.json", b'{"live": 1}\n')
        bucket.put("m/1/model.onnx", ONE.content)
        server = serve("s3://models", env=bucket.env, poll_interval=0.1)
        bucket.put("m/1/model.onnx", wider.content)
        assert "held back" in wait_until(lambda: server.http.get("/models/m").json()["error"])
        assert command("route", "s3://models/m", "--live", 1, env=os.environ | bucket.env).returncode == 0
        wait_until(lambda: server.http.get("/models/m").json()["digest"] == wider.digest)


@pytest.mark.slow
def test_a_routing_is_later_than_its_files_where_times_are_whole_seconds(tmp_path, monkeypatch):
    with Bucket(tmp_path) as bucket:
        for name, value in bucket.env.items():
            monkeypatch.setenv(name, value)
        for _ in range(2):
            bucket.put("m/1/model.onnx", ONE.content)
            route("s3://models/m", live="1")
            routing, file = bucket.head("m/routing.json"), bucket.head("m/1/model.onnx")
            assert routing["last_modified"] > file["last_modified"]


@pytest.mark.slow
def test_a_killed_server_leaves_no_copy_past_the_next_start(store, serve, tmp_path):
    def start():
        return serve("s3://models/prod", env={"TMPDIR": str(tmp_path)})

    killed = start()
    [left] = tmp_path.glob("polylogit-*")
    running = start()
    assert files(left) == {"m/1/model.onnx"}, "the copy of a running server was removed"
    killed.process.kill()
    killed.process.wait()
    running.close()
    start().close()
    assert not list(tmp_path.glob("polylogit-*"))


def test_the_providers_variable_can_forbid_plain_http(store, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "false")
    with pytest.raises(PolylogitError, match="cannot read s3://models/prod"):
        create_app(Settings(path="s3://models/prod"))
    assert store.listings == 0
