"""A model of plain numbers in onnxruntime, where a missing value is the training mean."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime


class NumericModel:
    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options)
        self._means = np.load(Path(path).with_suffix(".means.npy"))
        self.width = len(self._means)

    def predict(self, rows):
        """A row with NaN answers NaN, and only those run again. Filling a large matrix costs far more."""
        probabilities = self._run(rows)
        [missing] = np.isnan(probabilities[:, 0]).nonzero()
        if len(missing):
            odd = rows[missing]
            probabilities[missing] = self._run(np.where(np.isnan(odd), self._means, odd))
        return probabilities

    def _run(self, rows):
        return self._session.run(None, {"features": rows})[0]
