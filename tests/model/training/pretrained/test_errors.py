"""An encoder that cannot be used, or a model file whose encoder is damaged, gets one line that says why."""

import json
import os
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import onnx
import pytest

from polylogit import Model, PolylogitError, train
from tests.support.servers import reserved_port
from tests.support.text_encoders import graph, modules, queries, write_encoder, write_json

GRAPH = "onnx/model.onnx"


class NoSuchModel(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def empty_hub():
    with HTTPServer(("127.0.0.1", 0), NoSuchModel) as hub:
        Thread(target=hub.serve_forever).start()
        try:
            yield hub.server_port
        finally:
            hub.shutdown()


@pytest.fixture
def download_error(command, tmp_path):
    """The one line that `train --encoder NAME` ends with, with the hub at a port of this machine."""

    def run(port):
        queries(30).to_csv(tmp_path / "rows.csv", index=False)
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        line = ["train", "rows.csv", "--label", "topic", "--encoder", "some/name", "--out", "m.onnx"]
        done = command(*line, cwd=tmp_path, env=os.environ | hub | {"HF_HUB_OFFLINE": "0"})
        assert (done.returncode, done.stdout) == (1, "")
        *stages, error = done.stderr.splitlines()
        assert set(stages) <= {"reading", "fetching the encoder"}
        return error

    return run


@pytest.mark.slow
def test_a_wrong_name(download_error):
    with empty_hub() as port:
        assert "no such folder, and Hugging Face has no such model" in download_error(port)


@pytest.mark.slow
def test_no_network(download_error):
    assert "Check the network, or copy the model's files here" in download_error(reserved_port())


def test_a_missing_extra_is_named_by_training_and_by_loading(encoder, router_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(PolylogitError, match=r"needs the text extra.*polylogit\[text\]"):
        train(queries(30), "topic", encoder=encoder)
    with pytest.raises(PolylogitError, match=r"needs the text extra.*polylogit\[text\]"):
        Model.load(router_file)


def with_files(files):
    return lambda folder: write_json(folder, files)


def renaming(old, new):
    return lambda folder: (folder / GRAPH).write_bytes((folder / GRAPH).read_bytes().replace(old, new))


def two_graphs(folder):
    (folder / GRAPH).rename(folder / "int8.onnx")
    (folder / "fp16.onnx").touch()


FAULTS = {
    "holds no ONNX file": lambda folder: (folder / GRAPH).unlink(),
    "several ONNX files: 'fp16.onnx'": two_graphs,
    "holds no tokenizer.json": lambda folder: (folder / "tokenizer.json").unlink(),
    "tokenizer cannot be read": with_files({"tokenizer.json": {}}),
    "no whole ONNX model": lambda folder: (folder / GRAPH).write_text("version of a large file's pointer"),
    "it is empty": lambda folder: (folder / GRAPH).write_text(""),
    "its graph takes 'pixel_values'": renaming(b"position_ids", b"pixel_values"),
    "a 'Dense' module": with_files({"modules.json": modules("Dense")}),
    "config.json cannot be read: pooling_mode": with_files(
        {"1_Pooling/config.json": {"pooling_mode": "sum"}}
    ),
    "which says how to pool, is missing": with_files({"modules.json": modules("Pooling")}),
    "fails on a text of 512 tokens": with_files({"config.json": {}}),
    "older than opset 11": lambda folder: onnx.save(graph(opset=10), folder / GRAPH),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_folder_that_holds_no_usable_encoder(tmp_path, message):
    FAULTS[message](write_encoder(tmp_path))
    with pytest.raises(PolylogitError, match=message) as caught:
        train(queries(30), "topic", encoder=tmp_path)
    assert "\n" not in str(caught.value)


def test_what_is_neither_a_folder_nor_a_name(encoder):
    with pytest.raises(PolylogitError, match=r"it is a file\. Give the folder"):
        train(queries(30), "topic", encoder=encoder / GRAPH)
    with pytest.raises(PolylogitError, match="there is no such folder, and it is no Hugging Face name"):
        train(queries(30), "topic", encoder=encoder / "typo")


def test_a_table_with_no_text(encoder, penguins):
    with pytest.raises(PolylogitError, match="or a column of text"):
        train(penguins, "species", encoder=encoder)


def without_encoder(model):
    model.graph.initializer.pop()


def without_a_weight(model):
    model.graph.initializer.remove(next(each for each in model.graph.initializer if "words" in each.name))


def without_tokenizer(model):
    model.metadata_props.pop()


def with_another_size(model):
    stored = json.loads(model.metadata_props[0].value)
    stored["pretrained"]["size"] += 1
    model.metadata_props[0].value = json.dumps(stored)


@pytest.mark.parametrize("damage", [without_encoder, without_a_weight, without_tokenizer, with_another_size])
def test_a_damaged_file_is_refused_by_name(router_file, tmp_path, damage):
    damage(model := onnx.load(router_file))
    onnx.save(model, tmp_path / "damaged.onnx")
    with pytest.raises(PolylogitError, match=r"damaged\.onnx"):
        Model.load(tmp_path / "damaged.onnx")
