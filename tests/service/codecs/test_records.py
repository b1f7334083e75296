"""The fast readers of records against the general one, which a further key in the body calls for."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from polylogit.transforms.numeric import Date, Numeric, Vector
from polylogit.transforms.one_hot import Categorical
from tests.support import models
from tests.support.servers import Server

MAX_DEPTH = 8


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    columns = [
        Numeric(name="id", fill=0, ignored="an identifier"),
        Categorical(name="Île", levels=["a", "1", "2"]),
        Numeric(name="mass", fill=3.0),
    ]
    models.known(columns, [0, 1]).save(folder / "plain.onnx")
    others = [Numeric(name="flag", fill=0.5, flag=True), Date(name="day"), Vector(name="pair", fill=[0, 1])]
    models.known(others, [0, 1]).save(folder / "others.onnx")
    models.known([Numeric(name='5" \\ disk', fill=0)], [0, 1]).save(folder / "odd.onnx")
    with Server(folder, max_depth=MAX_DEPTH) as server:
        yield server.http


def nested(depth):
    return b"[" * depth + b"]" * depth


VALUES = [
    *(
        b"1",
        b"2.0",
        b"-0",
        b"1e39",
        b"1e999",
        b"NaN",
        b"null",
        b"true",
        b"12345678901234567890",
        b"[1]",
        b"{}",
    ),
    *(b'"a"', b'"A "', b'"new"', b'"\\u0061"', b'"\\ud800"', b'"\xff"', b'"[[[[[[[[[["', b"01", b"tru"),
    *(nested(MAX_DEPTH - 3), nested(MAX_DEPTH - 2), nested(2000)),
]
KEYS = [b"id", "Île".encode(), b"\\u00cele", b"mass", b"MASS", b"more"]
USUAL = [("Île".encode(), b'"a"'), (b"mass", b"1.5")]
PAIRS = st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(VALUES)), max_size=2)
RECORDS = st.lists(PAIRS.map(lambda pairs: USUAL + pairs) | PAIRS, max_size=3)


@settings(max_examples=200)
@given(RECORDS)
@example([USUAL] * 200 + [[*USUAL, (b"more", nested(MAX_DEPTH - 2))]])
def test_both_readers_give_the_same_reply(http, records):
    rows = b",".join(b"{%b}" % b",".join(b'"%b":%b' % pair for pair in pairs) for pairs in records)
    fast, general = (
        http.post("/models/plain/predict", content=b'{"instances":[%b]%b}' % (rows, more))
        for more in (b"", b',"other":0')
    )
    assert (fast.status_code, fast.json()) == (general.status_code, general.json())


@pytest.mark.parametrize("key", ["flag", "day", "pair"])
def test_both_readers_give_the_same_reply_for_flags_dates_and_vectors(http, key):
    usual = {"flag": b"true", "day": b'"2024-02-29"', "pair": b"[1, 2.5]"}
    statuses = set()
    for value in [usual[key], *VALUES, *(b"[0,%b]" % value for value in VALUES)]:
        pairs = b",".join(b'"%b":%b' % (name.encode(), cell) for name, cell in (usual | {key: value}).items())
        fast, general = (
            http.post("/models/others/predict", content=b'{"instances":[{%b}]%b}' % (pairs, more))
            for more in (b"", b',"other":0')
        )
        assert (fast.status_code, fast.json()) == (general.status_code, general.json()), value
        statuses.add(fast.status_code)
    assert statuses == {200, 400, 422}


@pytest.mark.parametrize(("depth", "status"), [(MAX_DEPTH - 3, 200), (MAX_DEPTH - 2, 400)])
@pytest.mark.parametrize("more", [{}, {"other": 0}])
def test_many_rows_neither_hide_nor_add_to_the_depth(http, depth, status, more):
    record = {"Île": "a", "mass": 1}
    instances = [record] * 300 + [record | {"more": json.loads(nested(depth))}]
    assert http.post("/models/plain/predict", json={"instances": instances} | more).status_code == status


def test_a_name_that_json_must_escape(http):
    reply = http.post("/models/odd/predict", json={"instances": [{'5" \\ disk': 1}]}).json()
    assert len(reply["labels"]) == 1


def test_features_beside_the_columns_is_one_more_key(http):
    record = {"ÎLE": "a", "mass": 1}
    replies = [
        http.post("/v1/models/plain:predict", json={"instances": [row]}).json()
        for row in (record, record | {"features": "none"}, {"features": record})
    ]
    assert replies == [{"predictions": replies[0]["predictions"]}] * 3
