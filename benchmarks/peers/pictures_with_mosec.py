"""Pictures behind mosec, with Pillow. Arguments: digits|photographs MODEL PORT BATCH WAIT_MS."""

import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import orjson
from mosec import Server, Worker
from PIL import Image, ImageOps

MEAN = np.float32([0.485, 0.456, 0.406])
DEVIATION = np.float32([0.229, 0.224, 0.225])


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


class Pictures(Worker):
    def forward(self, data):
        if not isinstance(data, list):  # batching is off
            return self.predict(data[None])
        return list(self.predict(np.array(data))[:, None])

    def serialize(self, data):
        reply = {"labels": data.argmax(axis=1), "probabilities": data}
        return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)


class Digits(Pictures):
    """It does the least that these files need: no rotation, no transparency and no resizing."""

    def __init__(self):
        super().__init__()
        self.session = open_session(os.environ["MODEL"])

    def deserialize(self, data):
        return np.asarray(Image.open(io.BytesIO(data)).convert("L"))

    def predict(self, pixels):
        return self.session.run(None, {"features": pixels.reshape(len(pixels), -1).astype(np.float32)})[0]


class Photographs(Pictures):
    """The encoder's own ONNX file, and then a linear head."""

    def __init__(self):
        super().__init__()
        folder, self.weights, self.intercept = pickle.loads(Path(os.environ["MODEL"]).read_bytes())
        self.session = open_session(folder / "model.onnx")

    def deserialize(self, data):
        picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
        size = [256 * side // min(picture.size) for side in picture.size]
        left, top = ((side - 224) // 2 for side in size)
        picture = picture.resize(size, Image.Resampling.BICUBIC).crop((left, top, left + 224, top + 224))
        return ((np.asarray(picture, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)

    def predict(self, values):
        vectors = self.session.run(None, {"pixel_values": np.ascontiguousarray(values)})[0][:, 0]
        logits = vectors / np.linalg.norm(vectors, axis=1, keepdims=True) @ self.weights + self.intercept
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        return probabilities / probabilities.sum(axis=1, keepdims=True)


if __name__ == "__main__":
    kind, os.environ["MODEL"], port, batch, wait = sys.argv[1:]
    sys.argv[1:] = ["--address=127.0.0.1", f"--port={port}", "--log-level=error", "--timeout=10000"]
    server = Server()
    worker = Digits if kind == "digits" else Photographs
    server.append_worker(worker, max_batch_size=int(batch), max_wait_time=int(wait), route="/predict")
    server.run()
