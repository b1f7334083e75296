"""adult's skl2onnx pipeline, in onnxruntime: imputer, scaler, one-hot terms and logistic regression."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

NUMBERS = ["age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
CATEGORIES = [
    "workclass",
    "education",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "native-country",
]
# The graph has no null, so a missing category is a level like any other. onnxruntime spells None this way.
MISSING = "None"


class Pipeline:
    def __init__(self, path, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(path, options)

    def predict(self, numbers, categories):
        """The labels and probabilities, from a float32 matrix and a matrix of strings."""
        return self._session.run(None, {"numbers": numbers, "categories": categories})
