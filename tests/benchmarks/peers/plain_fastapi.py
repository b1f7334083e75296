"""The server that FastAPI's tutorial leads to: a pydantic body and a `def` route. Arguments: MODEL PORT."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Rows(BaseModel):
    instances: list[list[float]]


options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
app = FastAPI()


@app.post("/predict")
def predict(rows: Rows):
    probabilities = session.run(None, {"features": np.array(rows.instances, np.float32)})[0]
    return {"labels": probabilities.argmax(axis=1).tolist(), "probabilities": probabilities.tolist()}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=False)
