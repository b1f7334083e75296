"""The model behind mosec, with orjson or raw float32. Arguments: MODEL PORT json|binary BATCH WAIT_MS."""

import os
import sys

import numpy as np
import orjson
from mosec import Server, Worker
from numeric_model import NumericModel


class Json(Worker):
    def __init__(self):
        super().__init__()
        self.model = NumericModel(os.environ["MODEL"])

    def deserialize(self, data):
        return np.array(orjson.loads(data)["instances"], np.float32)

    def forward(self, data):
        if not isinstance(data, list):
            return self.model.predict(data)
        merged, parts, start = self.model.predict(np.concatenate(data)), [], 0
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
        return np.frombuffer(data, np.float32).reshape(-1, self.model.width)

    def serialize(self, data):
        return data.tobytes()


if __name__ == "__main__":
    os.environ["MODEL"], port, form, batch, wait = sys.argv[1:]
    sys.argv[1:] = ["--address=127.0.0.1", f"--port={port}", "--log-level=error"]  # mosec reads them itself
    server = Server()
    worker = Binary if form == "binary" else Json
    server.append_worker(worker, max_batch_size=int(batch), max_wait_time=int(wait), route="/predict")
    server.run()
