"""The Open Inference Protocol, written out byte by byte. tests/clients has the real clients."""

import gzip
import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import polylogit
from tests.support import models

NUMERIC, MIXED = models.numeric(), models.mixed()
ROWS = np.array([[1, 2, 3, 0], [0, 9, 7, 2], [4, 4, 4, 4]])
LENGTH = "Inference-Header-Content-Length"


def tensor(data=ROWS, datatype="FP32", name="features", shape=None):
    shape = np.shape(data) if shape is None else shape
    data = data.ravel().tolist() if isinstance(data, np.ndarray) else data
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def binary(size, datatype="FP32", name="features", shape=ROWS.shape):
    return {"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": size}}


def infer(server, *inputs, model="numeric", tail=None, query=None, **fields):
    text = json.dumps({"inputs": inputs, **fields}).encode()
    headers = {} if tail is None else {LENGTH: str(len(text))}
    path = f"/v2/models/{model}/infer"
    return server.http.post(path, content=text + (tail or b""), headers=headers, params=query)


def probabilities(response):
    assert response.status_code == 200, response.text
    output = response.json()["outputs"][0]
    return np.reshape(output["data"], output["shape"])


def strings(*texts):
    return b"".join(struct.pack("<I", len(text)) + text for text in texts)


def test_the_reply_has_both_outputs_the_id_and_the_models_headers(server):
    response = infer(server, tensor(), id='"data"[1]')
    native = server.predict(ROWS.tolist()).json()
    flat = np.ravel(native["probabilities"]).tolist()
    assert response.json() == {
        "model_name": "numeric",
        "model_version": "1",
        "id": '"data"[1]',
        "outputs": [
            {"name": "probabilities", "datatype": "FP32", "shape": [3, 3], "data": flat},
            {"name": "label", "datatype": "INT64", "shape": [3], "data": native["labels"]},
        ],
    }
    assert response.headers["x-model-digest"] == NUMERIC.digest


@pytest.mark.parametrize(
    ("datatype", "dtype"),
    [("FP16", "<f2"), ("FP32", "<f4"), ("FP64", "<f8"), ("INT8", "i1"), ("INT64", "<i8"), ("UINT16", "<u2")],
)
def test_every_way_to_send_a_matrix_gives_one_answer(server, datatype, dtype):
    content = ROWS.astype(dtype).tobytes()
    columns = [tensor(ROWS[:, index], datatype, f"c{index + 1}") for index in (3, 1, 0, 2)]
    for response in (
        infer(server, tensor(datatype=datatype)),
        infer(server, tensor(ROWS.tolist(), datatype), model="numeric/versions/1"),
        infer(server, tensor(ROWS.reshape(3, 2, 2).tolist(), datatype)),
        infer(server, dict(reversed(tensor(datatype=datatype).items())), outputs=[]),
        infer(server, binary(len(content), datatype), tail=content),
        infer(server, *columns),
    ):
        assert_allclose(probabilities(response), NUMERIC.probabilities(ROWS), atol=1e-6)


def test_null_and_binary_nan_are_missing_values(server):
    expected = NUMERIC.probabilities([[1, 0.5, 3, 0]])
    content = np.float32([1, np.nan, 3, 0]).tobytes()
    assert_allclose(probabilities(infer(server, tensor([[1, None, 3, 0]]))), expected, atol=1e-6)
    assert_allclose(probabilities(infer(server, binary(16, shape=[1, 4]), tail=content)), expected, atol=1e-6)


def test_no_rows_give_empty_outputs(server):
    for response in infer(server, tensor([], shape=[0, 4])), infer(server, binary(0, shape=[0, 4]), tail=b""):
        assert [(o["shape"], o["data"]) for o in response.json()["outputs"]] == [([0, 3], []), ([0], [])]


def test_columns_may_mix_json_and_binary_and_the_reply_too(server):
    islands = strings(b"Dream", b"Biscoe", "Tórshavn".encode())
    response = infer(
        server,
        tensor([4.5, None, 1], name="mass", shape=[3, 1]),
        binary(len(islands), "BYTES", "island", [3]),
        tensor([1, 2, 3], "INT64", "unused"),
        model="mixed",
        tail=islands,
        parameters={"binary_data_output": True},
        outputs=[{"name": "label"}, {"name": "probabilities", "parameters": {"binary_data": False}}],
    )
    length = int(response.headers[LENGTH])
    expected = MIXED.probabilities([[4.5, 0, 1], [3, 1, 0], [1, 0, 0]])
    reply = json.loads(response.content[:length])
    labels = response.content[length:]
    assert labels == strings(*([b"Adelie", b"Gentoo"][index] for index in expected.argmax(axis=1)))
    assert reply["outputs"][0] == binary(len(labels), "BYTES", "label", [3])
    assert_allclose(reply["outputs"][1]["data"], expected.ravel(), atol=1e-6)
    [warning] = json.loads(reply["parameters"]["warnings"])
    assert (warning["row"], warning["column"]) == (2, "island")


def test_options_apply_and_what_they_add_is_a_parameter(server):
    reply = infer(server, tensor(), query={"top_k": 1}).json()
    assert json.loads(reply["parameters"]["top"]) == server.predict(ROWS.tolist(), top_k=1).json()["top"]


def test_a_body_may_be_one_raw_tensor(server):
    content = ROWS.astype("<f4").tobytes()
    path = "/v2/models/numeric/infer"
    response = server.http.post(path, content=content, headers={LENGTH: "0"})
    found = np.frombuffer(response.content, "<f4", 9, int(response.headers[LENGTH]))
    assert_allclose(found, NUMERIC.probabilities(ROWS).ravel(), atol=1e-6)
    assert "truncated" in server.http.post(path, content=content[:-4], headers={LENGTH: "0"}).json()["error"]


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_the_length_of_the_json_is_that_before_compression(server, coding, compress):
    text = json.dumps({"inputs": [binary(48)]}).encode()
    headers = {LENGTH: str(len(text)), "Content-Encoding": coding}
    content = compress(text + ROWS.astype("<f4").tobytes())
    response = server.http.post("/v2/models/numeric/infer", content=content, headers=headers)
    assert_allclose(probabilities(response), NUMERIC.probabilities(ROWS), atol=1e-6)


def test_a_request_too_heavy_for_the_event_loop_is_answered_alike(server):
    rows = np.random.default_rng(0).integers(0, 9, (60_000, 4))
    response = infer(server, tensor(rows, "INT32"), id="heavy")
    assert_allclose(probabilities(response), NUMERIC.probabilities(rows), atol=1e-6)
    assert response.json()["id"] == "heavy"


FAULTS = {
    "too few values": ([tensor([1, 2, 3], shape=[1, 4])], None, 422, "shape [1, 4], which takes 4 values"),
    "too many values": ([tensor(shape=[2, 4])], None, 422, "shape [2, 4], which takes 8 values"),
    "ragged": ([tensor([[1, 2, 3], [4, 5, 6, 7, 8]], shape=[2, 4])], None, 422, "shape [2, 4]"),
    "transposed": ([tensor(ROWS.T.tolist(), shape=[3, 4])], None, 422, "nested in another"),
    "half nested": ([tensor([1, [2, 3], 4], shape=[1, 4])], None, 422, "shape [1, 4]"),
    "wrong width": ([tensor(shape=[4, 3])], None, 422, "expected 4 values"),
    "no batch dimension": ([tensor([1, 2, 3, 4])], None, 422, "must be [rows, columns]"),
    "negative shape": ([tensor(shape=[-1, 4])], None, 422, "shape"),
    "enormous shape": ([tensor([], shape=[2**31 - 1, 0, 2**31 - 1, 2**31 - 1])], None, 413, "rows"),
    "unknown datatype": ([tensor(datatype="float32")], None, 422, "datatype"),
    "text": ([tensor([list("abcd")], "BYTES")], None, 422, "datatype of the input 'features' is BYTES"),
    "text as floats": ([tensor([[1, 2, "3", 4]])], None, 422, "'3' does not fit the datatype FP32"),
    "a boolean as a float": ([tensor([[1, 2, True, 4]])], None, 422, "True does not fit the datatype FP32"),
    "a fraction": ([tensor([[0] * 4, [1, 2.5, 3, 4]], "INT32")], None, 422, "row 1, column 'features': 2.5"),
    "past a byte": ([tensor([[1, 256, 3, 4]], "UINT8")], None, 422, "256 does not fit the datatype UINT8"),
    "past float32": ([tensor([[1, 1e39, 3, 4]])], None, 422, "row 0, column 'c2'"),
    "NaN in JSON": ([tensor([[None, 2, 3, 4], [1, 2, np.nan, 4]])], None, 422, "row 1, column 'c3'"),
    "unknown input": ([tensor([1], name="c1"), tensor([1], name="z")], None, 422, "There are: 'z'"),
    "absent column": ([tensor([1], name="c1"), tensor([1], name="c2")], None, 422, "'c3': it is absent"),
    "column twice": ([tensor([1], name="c1")] * 2, None, 422, "given twice"),
    "wide column": ([tensor(name="c1"), tensor([1], name="c2")], None, 422, "[rows] or [rows, 1]"),
    "no inputs": ([], None, 422, "inputs"),
    "no values": ([tensor(None, shape=[1, 4])], None, 422, "either `data`"),
    "values twice": ([tensor() | binary(48)], bytes(48), 422, "either `data`"),
    "truncated": ([binary(48)], bytes(40), 400, "truncated"),
    "no length header": ([binary(48)], None, 400, "truncated"),
    "bytes to spare": ([binary(48)], bytes(50), 400, "2 bytes follow"),
    "doubles as floats": ([binary(96)], bytes(96), 400, "datatype FP32, which take 48 bytes"),
    "cut string": ([binary(6, "BYTES", shape=[1])], strings(b"abc")[:6], 400, "truncated in element 0"),
    "too few strings": ([binary(5, "BYTES", shape=[2])], strings(b"a"), 400, "takes 2 elements"),
    "not UTF-8": ([binary(5, "BYTES", shape=[1])], strings(b"\xff"), 400, "not UTF-8"),
}


@pytest.mark.parametrize(("inputs", "tail", "status", "words"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_tensor_is_refused_with_its_cause(server, inputs, tail, status, words):
    response = infer(server, *inputs, tail=tail)
    assert words in response.json()["error"]
    assert response.status_code == status


@pytest.mark.parametrize(
    ("content", "headers", "status", "words"),
    [
        (b"{}", {LENGTH: "3"}, 400, "truncated"),
        (b"{}", {LENGTH: "-1"}, 400, "number of bytes"),
        (json.dumps({"inputs": [tensor()]}).encode()[:-2], {}, 400, "not valid JSON"),
        (
            json.dumps({"inputs": [tensor()], "outputs": [{"name": "y"}]}),
            {},
            422,
            "'probabilities' or 'label'",
        ),
        (gzip.compress(bytes(20 << 20), mtime=0), {"Content-Encoding": "gzip"}, 413, "decompressed"),
    ],
    ids=["cut JSON", "bad length", "bad JSON", "unknown output", "gzip bomb"],
)
def test_a_faulty_body_is_refused_with_its_cause(server, content, headers, status, words):
    response = server.http.post("/v2/models/numeric/infer", content=content, headers=headers)
    assert words in response.json()["error"]
    assert response.status_code == status


NUMBERS = st.integers(0, 9)
DATA = st.one_of(
    st.lists(st.recursive(NUMBERS, st.lists, max_leaves=4), max_size=8),
    st.lists(st.lists(NUMBERS, min_size=3, max_size=5), min_size=1, max_size=2),
    st.lists(NUMBERS, min_size=8, max_size=8),
)


@given(DATA, st.integers(1, 2))
def test_the_fast_reader_of_floats_accepts_what_the_ordinary_one_does(server, data, rows):
    fast, ordinary = (infer(server, tensor(data, kind, shape=[rows, 4])) for kind in ("FP32", "INT32"))
    assert fast.status_code == ordinary.status_code < 500
    if fast.is_success:
        assert fast.json() == ordinary.json()


def test_health_metadata_and_index(server):
    def get(path):
        return server.http.get(path).raise_for_status().json()

    assert get("/v2/health/live") == get("/v2/health/ready") == {"live": True, "ready": True}
    assert "binary_tensor_data" in get("/v2")["extensions"]
    assert get("/v2/models/mixed/versions/1/ready") == {"name": "mixed", "ready": True}
    assert get("/v2/models/numeric") == {
        "name": "numeric",
        "versions": ["1"],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "features", "datatype": "FP32", "shape": [-1, 4]}],
        "outputs": [
            {"name": "probabilities", "datatype": "FP32", "shape": [-1, 3]},
            {"name": "label", "datatype": "INT64", "shape": [-1]},
        ],
    }
    assert get("/v2/models/mixed/config")["input"] == [
        {"name": "island", "data_type": "TYPE_STRING", "dims": [1]},
        {"name": "mass", "data_type": "TYPE_FP32", "dims": [1]},
    ]
    assert server.http.post("/v2/repository/index", json={}).json() == [
        {"name": name, "version": "1", "state": "READY"} for name in ("mixed", "numeric")
    ]
    assert server.http.get("/v2/models/numeric/versions/2/ready").status_code == 404


def test_only_health_is_open_without_a_key_and_it_tells_of_no_model(serve, tmp_path):
    (tmp_path / "broken.onnx").write_text("no model")
    http = serve(tmp_path, api_key="k", allow_empty=True).http
    assert http.get("/v2/health/live").json() == {"live": True, "ready": False}
    assert [http.get(path).status_code for path in ("/v2/health/ready", "/ping", "/health")] == [503] * 3
    for path in "/v2/repository/index", "/v2/models/x/infer", "/v1/models/x:predict", "/invocations":
        assert http.post(path).status_code == 401
    [entry] = http.post("/v2/repository/index", headers={"Authorization": "Bearer k"}).json()
    assert entry["state"] == "UNAVAILABLE"
    assert entry["reason"]


def test_tensors_as_the_metadata_describes_them_suit_every_kind_of_model(serve, trained):
    server = serve(trained.folder)
    for name, (records, _) in trained.tables.items():
        expected = polylogit.Model.load(trained.folder / f"{name}.onnx").predict_proba(records)
        inputs = []
        for each in server.http.get(f"/v2/models/{name}").json()["inputs"]:
            if each["name"] != "features":
                cells = [record[each["name"]] for record in records]
            else:
                cells = [list(record.values()) for record in records]
            shape = [len(records), each["shape"][1]]
            if each["datatype"] == "FP32":
                cells = np.float32(cells)
            inputs.append(tensor(np.array(cells, object), each["datatype"], each["name"], shape))
        assert_allclose(probabilities(infer(server, *inputs, model=name)), expected, atol=1e-5, err_msg=name)
        if len(inputs) == 1:
            response = infer(server, inputs[0] | {"name": "features"}, model=name)
            assert_allclose(probabilities(response), expected, atol=1e-5, err_msg=name)
