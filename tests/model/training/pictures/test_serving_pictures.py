"""Pictures by every route, on real servers."""

import base64
import hashlib
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fastapi.testclient import TestClient
from numpy.testing import assert_allclose
from PIL import Image

from polylogit import PolylogitError, train
from polylogit.errors import DataError
from polylogit_service import Client, Settings, create_app
from tests.support.grpc_calls import Channel, InferRequest
from tests.support.pictures import b64, black_png, broken_files, digits, encoded, photograph
from tests.support.servers import SERVER_KINDS, Server, wait_until
from tests.support.warning_filters import allows

PIXELS, LABELS = digits()
FILES = [encoded(PIXELS[1500]), encoded(PIXELS[1501], "BMP"), encoded(photograph("red", 0), "JPEG")]
NAMES = ["from_folder", "from_array", "with_encoder"]
PNG = {"Content-Type": "image/png"}


@pytest.fixture(scope="module")
def models(request):
    return {name: request.getfixturevalue(name) for name in NAMES}


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, model in models.items():
        model.save(folder / f"{name}.onnx")
    return folder


@pytest.fixture(scope="module", params=SERVER_KINDS)
def server(folder, request):
    with Server(folder, request.param, default_model="from_folder") as running:
        yield running


def tensor(count, **more):
    return {"name": "image", "datatype": "BYTES", "shape": [count, 1], **more}


def binary_tensor(files):
    content = b"".join(len(file).to_bytes(4, "little") + file for file in files)
    head = json.dumps(
        {"inputs": [tensor(len(files), parameters={"binary_data_size": len(content)})]}
    ).encode()
    return {"content": head + content, "headers": {"Inference-Header-Content-Length": str(len(head))}}


@pytest.mark.parametrize("name", NAMES)
@allows("out_of_range")
def test_every_route_gives_the_answer_of_python(server, models, name):
    expected = models[name].predict_proba(FILES)
    texts = [b64(file)["b64"] for file in FILES]
    native = [
        {"files": [("any name", (f"{place}.png", file)) for place, file in enumerate(FILES)]},
        {"json": {"instances": [{"image": b64(file)} for file in FILES]}},
        {"json": {"instances": [{"image": b64(file), "id": 1} for file in FILES]}},
        {"json": {"instances": list(map(b64, FILES))}},
        {"json": {"instances": [[b64(file)] for file in FILES]}},
    ]
    for request in native:
        reply = server.http.post(f"/models/{name}/predict", **request)
        assert_allclose(reply.raise_for_status().json()["probabilities"], expected, atol=1e-5)
    for media_type in ("image/jpeg", "image/png", "application/octet-stream", "application/x-image", None):
        headers = {"Content-Type": media_type} if media_type else {}
        reply = server.http.post(f"/models/{name}/predict", content=FILES[2], headers=headers)
        assert_allclose(reply.json()["probabilities"], expected[2:], atol=1e-5)
    for body in ({"instances": list(map(b64, FILES))}, {"inputs": {"image": list(map(b64, FILES))}}):
        [found, *_] = server.http.post(f"/v1/models/{name}:predict", json=body).json().values()
        assert_allclose(found, expected, atol=1e-5)
    v2 = [
        binary_tensor(FILES),
        {"json": {"inputs": [tensor(3, data=texts)]}},
        {"json": {"inputs": [tensor(3, data=texts, parameters={"content_type": "base64"})]}},
    ]
    for request in v2:
        reply = server.http.post(f"/v2/models/{name}/infer", **request)
        assert_allclose(reply.json()["outputs"][0]["data"], expected.ravel(), atol=1e-5)


@pytest.mark.parametrize("name", NAMES[:2])
def test_pixels_may_be_nested_lists_or_a_tensor(server, models, name):
    pixels = PIXELS[1500:1503]
    expected = models[name].predict_proba(pixels)
    path = f"/models/{name}/predict"
    for rows in (
        pixels.tolist(),
        pixels.reshape(3, 64).tolist(),
        [{"image": each} for each in pixels.tolist()],
    ):
        assert_allclose(server.predict(rows, path).json()["probabilities"], expected, atol=1e-6)
    body = {
        "inputs": [{"name": "x", "datatype": "UINT8", "shape": [3, 8, 8], "data": pixels.ravel().tolist()}]
    }
    reply = server.http.post(f"/v2/models/{name}/infer", json=body)
    assert_allclose(reply.json()["outputs"][0]["data"], expected.ravel(), atol=1e-6)
    for rows in ((pixels / 255).tolist(), (pixels / 255).reshape(3, 64).tolist()):
        assert server.predict(rows, path).json()["code"] == "pixel_scale"
    np.save(file := io.BytesIO(), pixels.reshape(3, 4, 16))
    reply = server.http.post(path, content=file.getvalue(), headers={"Content-Type": "application/x-npy"})
    assert reply.json()["code"] == "wrong_width"


def test_sagemaker_and_the_documented_examples_are_answered(server):
    assert len(server.http.post("/invocations", content=FILES[0], headers=PNG).json()["predictions"]) == 1
    paths = server.http.get("/openapi.json").json()["paths"]
    for path in ("/predict", "/v2/models/{name}/infer", "/models/{name}/feedback"):
        example = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        assert server.http.post(path.format(name="from_folder"), json=example).status_code == 200
    assert server.http.get("/v2/models/from_folder").json()["inputs"] == [tensor(-1)]
    features = server.http.get("/models/with_encoder").json()["features"]
    assert features == [{"name": "image", "kind": "picture", "ignored": None}]


def test_broken_pictures_are_refused_and_their_neighbours_answered(server, from_folder):
    cases = [*broken_files().values(), (b"", "not_a_picture")]
    with ThreadPoolExecutor(8) as threads:
        bodies = [body for content, _ in cases for body in (content, FILES[0])]
        replies = list(
            threads.map(lambda body: server.http.post("/predict", content=body, headers=PNG), bodies)
        )
    assert [(each.status_code, each.json()["code"]) for each in replies[::2]] == [
        (422, code) for _, code in cases
    ]
    for reply in replies[1::2]:
        assert_allclose(reply.json()["probabilities"], from_folder.predict_proba(FILES[:1]), atol=1e-6)
    error = server.http.post("/predict", files=[("a", FILES[0]), ("b", FILES[0][:60])]).json()
    assert (error["row"], error["column"], error["code"]) == (1, "image", "damaged_picture")


def test_no_path_or_url_is_opened(server, digit_folder):
    path = next(digit_folder.glob("*/*"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for named in (str(path), path.as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/1.png"):
            for row in (
                named,
                [named],
                {"image": named},
                {"image": {"url": named}},
                {"image": {"b64": named}},
            ):
                assert server.predict([row]).json()["code"] == "not_a_picture"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"no boundary", "does not start with a boundary"),
        (b"--x\r\n\r\n" + FILES[0], "no closing boundary"),
        (b"--x\r\nContent-Type: image/png\r\n--x--\r\n", "no blank line"),
    ],
)
def test_a_broken_multipart_body_is_refused(server, body, words):
    reply = server.http.post(
        "/predict", content=body, headers={"Content-Type": "multipart/form-data; boundary=x"}
    )
    assert reply.status_code == 400
    assert words in reply.json()["error"]


@allows("out_of_range")
def test_a_large_picture_is_answered_and_too_many_pixels_are_refused(server, from_folder):
    large = black_png(8000)
    reply = server.http.post("/predict", content=large, headers=PNG)
    assert_allclose(reply.json()["probabilities"], from_folder.predict_proba(np.zeros((1, 64))), atol=1e-6)
    reply = server.http.post("/predict", files=[("image", large)] * 5)
    assert (reply.status_code, reply.json()["code"]) == (413, "too_many_pixels")


def test_a_body_that_is_read_in_a_subprocess_gets_the_same_answer(server, from_folder):
    rows = [{"image": b64(encoded(each)), "note": "x" * 1000} for each in PIXELS[:300]]
    assert_allclose(
        server.predict(rows).json()["probabilities"], from_folder.predict_proba(PIXELS[:300]), atol=1e-6
    )


@pytest.mark.parametrize("name", NAMES)
@allows("out_of_range")
def test_the_client_takes_what_a_model_does(server, models, name, new_digits, tmp_path):
    paths = sorted(new_digits.glob("3/*"))
    turned = Image.open(io.BytesIO(FILES[2]))
    turned.getexif()[0x0112] = 6
    with Client(server.url, model=name) as client:
        for rows in (
            new_digits / "3",
            paths[0],
            paths,
            list(map(str, paths)),
            FILES,
            [turned],
            {"image": FILES},
        ):
            assert_allclose(client.predict_proba(rows), models[name].predict_proba(rows), atol=1e-5)
        (tmp_path / "note.jpg").write_text("no picture")
        with pytest.raises(PolylogitError, match=r"note\.jpg: it is not a picture"):
            client.predict([*paths, tmp_path / "note.jpg"])


def test_grpc_takes_pictures_raw_and_typed(folder, with_encoder):
    with Server(folder, grpc_port=0) as server, Channel(server.grpc_address) as channel:
        typed = InferRequest(model_name="with_encoder")
        typed.inputs.add(**tensor(3)).contents.bytes_contents.extend(FILES)
        found = channel.infer(typed).outputs[0].contents.fp32_contents
        assert_allclose(found, with_encoder.predict_proba(FILES).ravel(), atol=1e-5)
        raw = InferRequest(model_name="with_encoder", inputs=[tensor(3)])
        raw.raw_input_contents.append(b"".join(len(file).to_bytes(4, "little") + file for file in FILES))
        assert_allclose(np.frombuffer(channel.infer(raw).raw_output_contents[0], "<f4"), found, atol=1e-6)


@allows("out_of_range")
def test_the_log_keeps_pixels_that_train_or_else_a_digest(folder, tmp_path):
    log = tmp_path / "log.jsonl"
    files = list(map(encoded, PIXELS[:300]))
    with Server(folder, prediction_log=log) as server:
        for name in NAMES:
            for row in range(300):
                body = {"content": files[row]} if row % 2 else {"json": {"instances": [PIXELS[row].tolist()]}}
                if name != "with_encoder" or row == 1:
                    server.http.post(f"/models/{name}/predict", headers={"X-Request-ID": str(row)}, **body)
        wait_until(lambda: log.exists() and log.read_text().count("\n") == 601)
    assert base64.b64encode(files[1])[:40].decode() not in log.read_text()
    last = json.loads(log.read_text().splitlines()[-1])
    assert last["inputs"] == [{"image": {"sha256": hashlib.sha256(files[1]).hexdigest()}}]

    labels = tmp_path / "labels.csv"
    labels.write_text("request_id,label\n" + "".join(f"{row},{LABELS[row]}\n" for row in range(300)))
    joined = {"labels": labels, "on": "request_id", "alpha": 0.01}
    expected = train(PIXELS[:300], LABELS[:300], alpha=0.01).predict_proba(FILES)
    for name in NAMES[:2]:
        assert_allclose(train(log, model=name, **joined).predict_proba(FILES), expected, atol=1e-4)
    with pytest.raises(DataError, match="all that the prediction log keeps"):
        train(log, model="with_encoder", **joined)


def test_a_shadow_and_feedback_see_pictures(from_folder, from_array, tmp_path):
    for version, model in enumerate([from_folder, from_array], 1):
        (tmp_path / "digits" / str(version)).mkdir(parents=True)
        model.save(tmp_path / "digits" / str(version) / "model.onnx")
    (tmp_path / "digits/routing.json").write_text('{"live": "1", "shadow": "2"}')
    with Server(tmp_path) as server:
        server.http.post("/predict", content=encoded(PIXELS[0]), headers=PNG).raise_for_status()
        wait_until(lambda: server.metric("polylogit_shadow_agreement") == 1)
        body = {"instances": [{"image": b64(encoded(PIXELS[0]))}], "labels": [0]}
        assert sorted(server.http.post("/models/digits/feedback", json=body).json()["versions"]) == ["1", "2"]
        assert server.metric("polylogit_feedback_correct_total") == 2


@pytest.mark.slow
def test_loadtest_makes_up_pictures_or_sends_a_folder(server, command, new_digits):
    for options in ([], ["--data", new_digits]):
        done = command("loadtest", server.url, "--duration", 1, "--json", *options)
        assert done.returncode == 0, done.stderr
    assert server.metric("polylogit_requests_total", model="from_folder", status="200") > 100


def test_a_request_is_answered_if_the_decoder_itself_fails(folder, monkeypatch):
    def fail(*_):
        raise MemoryError

    app = create_app(Settings(path=folder / "from_folder.onnx"))
    with TestClient(app, base_url="http://localhost") as client:
        with monkeypatch.context() as patch:
            patch.setattr("polylogit.schema.pillow.decode_plain_pngs", fail)
            assert client.post("/predict", content=FILES[0], headers=PNG).is_server_error
        assert client.post("/predict", content=FILES[0], headers=PNG).is_success


def test_openapi_has_every_key_of_a_v2_reply(server):
    reply = server.http.post("/v2/models/from_folder/infer", **binary_tensor([encoded(255 - PIXELS[0])]))
    described = server.http.get("/openapi.json").json()["components"]["schemas"]["InferReply"]["properties"]
    assert "parameters" in reply.json()
    assert reply.json().keys() <= described.keys()
