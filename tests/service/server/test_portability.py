"""Where a platform lacks something that the server uses."""

import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

from tests.support import models

MODEL = models.numeric()
ROWS = [[1, 2, 3, 4], [0.5, -1, 0, 2]]


@pytest.mark.slow
def test_without_simdjson_matrices_get_the_same_answers(serve, tmp_path):
    (tmp_path / "simdjson.py").write_text("print('simdjson was asked for', flush=True)\nraise ImportError")
    server = serve(MODEL.save(tmp_path / "m.onnx"), env={"PYTHONPATH": str(tmp_path)})
    assert "simdjson was asked for" in server.log
    expected = MODEL.probabilities(ROWS)
    assert_allclose(server.predict(ROWS).json()["probabilities"], expected, atol=1e-6)
    tensor = {"name": "features", "datatype": "FP32", "shape": [2, 4], "data": ROWS}
    outputs = server.http.post("/v2/models/m/infer", json={"inputs": [tensor]}).json()["outputs"]
    assert_allclose(outputs[0]["data"], expected.ravel(), atol=1e-6)


def test_on_windows_serve_says_why_it_does_not_start(tmp_path):
    program = """
import sys
from polylogit_service.cli import main, serve
sys.platform = "win32"
main()
"""
    line = [sys.executable, "-c", program, "serve", MODEL.save(tmp_path / "m.onnx"), "--port=0"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode == 1
    [message] = done.stderr.splitlines()
    assert "does not run on Windows: run it under WSL, or in a container" in message
