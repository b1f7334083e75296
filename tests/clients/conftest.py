"""Other projects' clients against a real server. `make test-clients` runs these in an environment of their
own, with SERVER_PYTHON set to an interpreter that has polylogit."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest

COMMAND = [Path(os.environ.get("SERVER_PYTHON", sys.executable)).absolute(), "-m", "polylogit_service"]


class Served:
    """`numbers` is the default model, with integer classes. `table` has a category, text and text classes."""

    def __init__(self, ready, frames, folder):
        self.folder = folder
        self.url = ready["url"]
        self.address = self.url.removeprefix("http://")
        self.grpc_address = ready["grpc"]
        self.matrix = frames["numbers"].head(7).to_numpy(np.float32)
        self.numbers = frames["numbers"].head(7)
        self.table = frames["table"].head(7)

    def run(self, *arguments):
        subprocess.run([*COMMAND, *arguments], check=True)

    def native(self, model):
        """The probabilities and labels that /predict gives for those rows."""
        rows = self.matrix.tolist() if model == "numbers" else json.loads(self.table.to_json(orient="values"))
        with urlopen(f"{self.url}/models/{model}/predict", json.dumps({"instances": rows}).encode()) as reply:
            answer = json.load(reply)
        return np.float32(answer["probabilities"]), answer["labels"]

    def tensors(self, model):
        """Those rows as each input's name, values and datatype."""
        if model == "numbers":
            return [("features", self.matrix, "FP32")]
        columns = self.table.items()
        return [(name, cells.to_numpy(), "FP64" if name == "size" else "BYTES") for name, cells in columns]

    def assert_native(self, model, probabilities, labels):
        expected = self.native(model)
        np.testing.assert_array_equal(np.float32(probabilities).reshape(expected[0].shape), expected[0])
        assert [label.decode() if isinstance(label, bytes) else label for label in labels] == expected[1]


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    label = random.integers(0, 3, 200)
    # Eighths, which float32 holds exactly.
    numbers = pd.DataFrame(random.integers(0, 32, (200, 4)) / 8 + label[:, None], columns=list("abcd"))
    colours = np.array(["red", "grün", "blue"])[(label[:, None] + (random.random((200, 6)) < 0.3)) % 3]
    table = pd.DataFrame(
        {
            "size": numbers.a.mask(numbers.index % 5 == 1),
            "colour": colours[:, 0],
            "note": map(" ".join, colours),
        }
    )
    for name, frame, options in (
        ("numbers", numbers.assign(y=label), []),
        ("table", table.assign(y=np.array(["ant", "bee", "käfer"])[label]), ["--text=note"]),
    ):
        frame.to_csv(data := folder / f"{name}.csv", index=False)
        out = folder / f"{name}.onnx"
        subprocess.run(
            [*COMMAND, "train", data, "--label=y", "--folds=0", "--out", out, *options], check=True
        )
    line = [*COMMAND, "serve", folder, "--port=0", "--grpc-port=0", "--workers=1", "--default-model=numbers"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            events = (json.loads(text) for text in process.stdout if text.startswith("{"))
            ready = next(event for event in events if event["message"] == "ready")
            yield Served(ready, {"numbers": numbers, "table": table}, folder)
        finally:
            process.terminate()
