"""routing.json, on a registry that is refreshed by hand and on real servers."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polylogit.errors import ModelFileError, PolylogitError
from polylogit.transforms.numeric import Numeric
from polylogit.transforms.one_hot import Categorical
from polylogit_service import Client, Settings
from polylogit_service.errors import NotFound
from polylogit_service.models.registry import Registry
from polylogit_service.models.rollout import MAX_RUN, Rollout
from polylogit_service.models.store import Store
from tests.support import models
from tests.support.servers import SERVER_KINDS, wait_until

ROW = [[1, 2, 3, 4]]
CANARY = {"live": 1, "canary": {"version": 2, "share": 0.1}}


def registry_of(folder, **options):
    return Registry(
        Settings(path=folder.path, unload_grace=0, **options), Store(folder.path), lambda *_: None
    )


def rescan(registry):
    """What is in force, and the error. A file counts as deleted at the second look."""
    for _ in range(3):
        registry.refresh()
    rollout = registry.rollout("m")
    return *rollout.described().values(), rollout.error


@pytest.mark.parametrize(
    ("routing", "in_force"),
    [
        ({}, ("3", None, None)),
        ({"live": "02", "canary": None}, ("2", None, None)),
        ({"shadow": 3}, ("2", None, "3")),
        ({"canary": {"version": 2, "share": 1}, "shadow": 3}, ("1", {"version": "2", "share": 1}, "3")),
        (b'\xef\xbb\xbf{"live": 1}\r\n', ("1", None, None)),
        ('{"live": 1}'.encode("utf-16"), ("1", None, None)),
    ],
)
def test_each_key_is_optional(folder, routing, in_force):
    folder.route(routing)
    assert rescan(registry_of(folder)) == (*in_force, None)


def test_a_bad_file_leaves_the_last_good_one_in_force_and_says_why(folder):
    folder.route(CANARY)
    registry = registry_of(folder)
    for routing, cause in [
        (b"", "not valid JSON"),
        (b'{"live": 2,}', "not valid JSON"),
        (b"\xff\x00\x01", "not valid JSON"),
        (b"[" * 4000, "not valid JSON"),
        (b" " * 5000 + b"{}", "at most 4096 bytes"),
        (b'{"live": 2, "live": 3}', "'live' is there twice"),
        (b'{"canary": {"version": 2, "share": NaN}}', "canary.share cannot be nan"),
        ([2], "it must be an object"),
        ({"lve": 2}, "no key 'lve'. The nearest is 'live'"),
        ({"canary": {"version": 2, "shares": 0.1}}, "The nearest is 'share'"),
        ({"canary": 2}, "canary must be an object"),
        ({"canary": {"version": 2}}, "canary.share is missing"),
        ({"canary": {"version": 2, "share": 10}}, "less than or equal to 1"),
        ({"canary": {"version": 2, "share": True}}, "canary.share cannot be True"),
        *(({"live": value}, "a version is a whole number") for value in (True, 1.5, -1, "latest", [1])),
        ({"live": 9}, "its live version, 9, is not loaded"),
        ({"shadow": 9}, "its shadow version, 9, is not loaded"),
    ]:
        folder.route(routing)
        *in_force, error = rescan(registry)
        assert in_force == ["1", {"version": "2", "share": 0.1}, None]
        assert cause in error


def test_a_file_that_names_a_version_takes_force_when_that_arrives(folder):
    folder.route({"live": 1})
    registry = registry_of(folder)
    folder.route({"live": 4})
    assert rescan(registry)[0] == "1"
    models.numeric().save(folder.file(4))
    assert rescan(registry) == ("4", None, None, None)


@pytest.mark.parametrize("first", [None, {"shadow": 1}])
def test_no_new_version_goes_live_while_the_file_is_bad(folder, first):
    if first:
        folder.route(first)
    registry = registry_of(folder)
    folder.route(b"{")
    models.numeric().save(folder.file(4))
    assert rescan(registry)[0] == "3"


@pytest.mark.parametrize("routing", [b"{", {"live": 9}, {"shadow": 33}])
def test_with_no_good_file_yet_the_model_is_not_served(folder, routing):
    folder.route(routing)
    with pytest.raises(ModelFileError, match=r"m/routing\.json: "):
        registry_of(folder)
    models.mixed().save(folder.path / "other.onnx")
    registry = registry_of(folder)
    assert list(registry.models) == [("other", "1"), ("other", None)]  # nor does it become the default
    for version in (None, "1"):
        with pytest.raises(NotFound, match=r"not served until its routing\.json is good"):
            registry.find(("m", version))
    folder.route({"live": 2})
    assert rescan(registry)[0] == "2"


def test_a_broken_shadow_does_not_keep_a_new_replica_from_serving(folder):
    folder.route({"live": 1, "shadow": 3})
    folder.file(3).write_bytes(b"half")
    assert rescan(registry_of(folder)) == ("1", None, None, "its shadow version, 3, is not loaded")


def test_a_worker_that_is_replaced_has_the_last_good_routing(folder, tmp_path):
    def worker():
        return Registry(Settings(path=folder.path), Store(folder.path), lambda *_: None, tmp_path)

    folder.route(CANARY)
    first = worker()
    for routing in (b"{", {"shadow": 9}):
        folder.route(routing)
        assert rescan(worker()) == rescan(first)
        assert rescan(first)[:2] == ("1", {"version": "2", "share": 0.1})


def test_an_alias_follows_the_default_model_and_hides_no_other(folder):
    folder.route(CANARY)
    registry = registry_of(folder, alias="service", default_model="m")
    assert [registry.find(("service", version)).key for version in (None, "3")] == [("m", "1"), ("m", "3")]
    assert registry.active_rollouts["service", None] is registry.rollout("m")
    models.mixed().save(folder.path / "service.onnx")
    registry.refresh()
    assert registry.find(("service", None)).name == "service"


def test_deleting_files(folder):
    folder.route(CANARY)
    registry = registry_of(folder)
    folder.file(2).unlink()
    assert rescan(registry) == ("1", None, None, "its canary version, 2, is not loaded")

    folder.route({"live": 1})
    folder.file(1).unlink()
    assert rescan(registry) == ("1", None, None, None)
    assert "routing.json keeps it live" in registry.versions("m")["1"].error
    folder.known["1"].save(folder.file(1))
    rescan(registry)
    assert registry.versions("m")["1"].error is None

    (folder.path / "m/routing.json").unlink()
    registry.refresh()
    assert registry.find(("m", None)).version == "1"  # an editor may be about to write it again
    assert rescan(registry)[0] == "3"

    folder.route({"live": 1})
    rescan(registry)
    shutil.rmtree(folder.path / "m")
    rescan(registry)
    assert not registry.models


def test_routing_stands_while_the_folder_cannot_be_seen(folder):
    folder.route({"live": 1})
    registry = registry_of(folder)
    folder.path.rename(folder.path.with_name("unmounted"))
    assert rescan(registry) == ("1", None, None, None)


@pytest.fixture(scope="module")
def versions():
    from polylogit_service.models.served_model import ServedModel

    return [ServedModel("m", version, models.numeric().content, "cpu", 1) for version in "12"]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(0, 1), st.floats(0, 1))
def test_shares_are_met_and_a_key_stays_with_a_growing_canary(versions, one, other):
    live, canary = versions
    small, large = (Rollout(live, canary, share) for share in sorted([one, other]))
    keys = [f"user-{number}".encode() for number in range(5000)]
    in_small, in_large = ({key for key in keys if each.pick(key) is canary} for each in (small, large))
    assert in_small <= in_large
    assert len(in_large) / len(keys) == pytest.approx(large.share, abs=0.02)
    alone = [large.pick(None, batch_round) is canary for batch_round in range(200)]
    assert sum(alone) / 200 == pytest.approx(large.share, abs=0.02)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(0, 1), st.integers(1, 500), st.integers(1, 500))
def test_requests_that_arrive_together_go_together_and_still_meet_the_share(versions, share, usual, later):
    """A slow canary makes the wave that follows its own larger."""
    live, canary = versions
    rollout = Rollout(live, canary, share)
    picks = [False]
    for batch_round in range(200):
        wave = later if picks[-1] else usual
        together = [rollout.pick(None, batch_round) is canary for _ in range(wave)]
        assert len(set(together[:MAX_RUN])) == 1
        picks += together
    assert sum(picks) == pytest.approx(share * len(picks), abs=4 * MAX_RUN + 0.01 * len(picks))


def test_replicas_agree_on_a_key_in_every_protocol(folder, serve):
    folder.route({"live": 1, "canary": {"version": 2, "share": 0.5}})
    servers = [serve(folder.path, server_kind) for server_kind in SERVER_KINDS]
    seen = Counter()
    for number in range(20):
        key = {"X-Routing-Key": f"user-{number}"}
        version = servers[0].http.get("/models/m", headers=key).json()["version"]
        seen[version] += 1
        for server in servers:
            for path in ("/predict", "/models/m/predict", "/v1/models/m:predict", "/invocations"):
                reply = server.http.post(path, json={"instances": ROW}, headers=key)
                assert reply.headers["x-model-version"] == version
                found = reply.json().get("probabilities") or reply.json()["predictions"]
                np.testing.assert_allclose(found, folder.known[version].probabilities(ROW), atol=1e-6)
            named = server.http.post("/models/m/versions/3/predict", json={"instances": ROW}, headers=key)
            assert named.json()["version"] == "3"
    assert set(seen) == {"1", "2"}
    assert servers[0].metric("polylogit_routing_share", version="2", role="canary") == 0.5


def test_models_shows_the_routing_its_fault_and_how_versions_differ(folder, serve):
    folder.route(CANARY)
    server = serve(folder.path, poll_interval=0.05)
    a, b, c, d = (Numeric(name=f"c{number}", fill=0) for number in (1, 2, 3, 4))
    models.known([b, a, c, d], [0, 1, 2]).save(folder.file(4))
    models.known([a, b, c, Numeric(name="new", fill=0)], [0, 1]).save(folder.file(5))
    models.known([a, b, c, Categorical(name="c4", levels=["x", "y"])], [0, 1, 2, 3]).save(folder.file(6))
    folder.route({"live": 7})
    wait_until(lambda: server.http.get("/models/m").json()["error"])
    wait_until(lambda: len(server.http.get("/models/m").json()["versions"]) == 6)
    [listed] = server.http.get("/models").json()["models"]
    assert listed["version"] == "1"
    assert listed["routing"] == {"live": "1", "canary": {"version": "2", "share": 0.1}, "shadow": None}
    assert listed["error"] == "routing.json: its live version, 7, is not loaded"
    assert listed["differences"] == {
        "4": "its columns are in another order",
        "5": "it adds the columns 'new'; it lacks the columns 'c4'; it lacks the classes 2",
        "6": "it takes another kind of value in 'c4'; it adds the classes 3",
    }
    wait_until(lambda: len(server.events("version differs from the live one")) >= 3)
    assert all(json.dumps(difference) in server.log for difference in listed["differences"].values())
    assert len(wait_until(lambda: server.events("routing not loaded"))) == 1
    assert server.metric("polylogit_reloads_total", outcome="failed") == 1


def test_a_client_gives_each_result_from_one_file_and_sends_it_once(folder, serve):
    """The canary has its columns in another order, and a call takes ten requests."""
    columns = [Numeric(name=f"c{number}", fill=0) for number in (4, 3, 2, 1)]
    canary = models.known(columns, [0, 1, 2], seed=7)
    canary.save(folder.file(2))
    folder.route({"live": 1, "canary": {"version": 2, "share": 0.5}})
    server = serve(folder.path, max_rows=5)
    rows = np.random.default_rng(0).normal(size=(50, 4))
    frame = pd.DataFrame(rows, columns=["c1", "c2", "c3", "c4"])
    expected = {"1": folder.known["1"].probabilities(rows), "2": canary.probabilities(rows[:, ::-1])}

    def answering(key):
        with Client(server.url, model="m", retries=0, routing_key=key) as client:
            found = np.array([client.predict_proba(frame), client.predict_proba(frame)])
        [version] = [version for version in expected if np.allclose(found, expected[version], atol=1e-5)]
        return version

    versions = [answering(key) for key in ["a", "b", "c", "d", "e", "f", None, None]]
    assert set(versions) == {"1", "2"}
    assert server.metric("polylogit_predictions_total") == 8 * 2 * 50
    assert [answering(key) for key in "abcdef"] == versions[:6]
    with pytest.raises(PolylogitError, match="printable ASCII"):
        Client(server.url, routing_key="a\r\nb: c")
