"""The model behind mosec, with orjson or raw float32. Arguments: MODEL PORT json|binary BATCH WAIT_MS."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import orjson
from mosec import Server, Worker


class Json(Worker):
    def __init__(self):
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
        self.width = self.session.get_inputs()[0].shape[1]

    def deserialize(self, data):
        return np.array(orjson.loads(data)["instances"], np.float32)

    def forward(self, data):
        if not isinstance(data, list):
            return self.session.run(None, {"features": data})[0]
        merged, parts, start = self.session.run(None, {"features": np.concatenate(data)})[0], [], 0
        for rows in data:
            parts.append(merged[start : start + len(rows)])
            start += len(rows)
        return parts

    def serialize(self, data):
        reply = {"labels": data.argmax(axis=1), "probabilities": data}
        return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)


class Binary(Json):
    resp_mime_type = "application/octet-stream"

    def deserialize(self, data):
        return np.frombuffer(data, np.float32).reshape(-1, self.width)

    def serialize(self, data):
        return data.tobytes()


if __name__ == "__main__":
    os.environ["MODEL"], port, form, batch, wait = sys.argv[1:]
    sys.argv[1:] = ["--address=127.0.0.1", f"--port={port}", "--log-level=error"]  # mosec reads them itself
    server = Server()
    worker = Binary if form == "binary" else Json
    server.append_worker(worker, max_batch_size=int(batch), max_wait_time=int(wait), route="/predict")
    server.run()
