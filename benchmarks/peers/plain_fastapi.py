"""The server that FastAPI's tutorial leads to: a pydantic body and a `def` route. Arguments: MODEL PORT."""

import sys

import numpy as np
import uvicorn
from fastapi import FastAPI
from numeric_model import NumericModel
from pydantic import BaseModel


class Rows(BaseModel):
    instances: list[list[float | None]]


model = NumericModel(sys.argv[1])
app = FastAPI()


@app.post("/predict")
def predict(rows: Rows):
    probabilities = model.predict(np.array(rows.instances, np.float32))
    return {"labels": probabilities.argmax(axis=1).tolist(), "probabilities": probabilities.tolist()}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=False)
