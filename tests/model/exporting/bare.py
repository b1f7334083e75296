"""Tables to export, and their columns as a bare runtime takes them."""

import numpy as np
import onnxruntime
import pandas as pd

WORDS = ["late", "refund", "card", "Größe", "café", "$", "5", "the", "οδός", "don't", "😀"]


def feed_of(exported, frame):
    def cells(port):
        column = frame[port.column]
        if port.dtype == "string":
            return column.fillna("").to_numpy(object)
        missing = np.full(port.width or (), np.nan)
        return np.array([missing if cell is None else cell for cell in column], port.dtype)

    return {port.name: cells(port) for port in exported.inputs}


def bare_probabilities(path, columns):
    """Of an exported graph in onnxruntime alone. The columns are lists of strings, or of numbers."""
    session = onnxruntime.InferenceSession(path)
    types = {"tensor(string)": object, "tensor(float)": np.float32, "tensor(double)": np.float64}
    feed = {port.name: np.array(columns[port.name], types[port.type]) for port in session.get_inputs()}
    return session.run(["probabilities"], feed)[0]


def every_kind(count=400):
    random = np.random.default_rng(0)
    y = random.integers(3, size=count)
    moments = pd.Timestamp("2023-11-01") + pd.to_timedelta(random.integers(4e7, size=count) + y * 9e6, "s")
    cities = np.array(["New York", "Zürich", "yes", "7", None], object)
    vectors = (random.normal(size=(count, 3)) + y[:, None]).tolist()
    return pd.DataFrame(
        {
            "id": np.arange(count) + 1,
            "net größe": np.where(random.random(count) < 0.1, np.nan, y + random.normal(size=count)),
            "fixed": 7.0,
            "label": cities[(y + random.integers(3, size=count)) % 5],
            "input_label": ["rare 1", "rare 2", *random.choice(["a", "A"], count - 2)],
            "weights": [f"s{row % 150}" for row in range(count)],
            "day": [None, *moments.strftime("%Y-%m-%d")[1:]],
            "_at": moments.strftime("%d/%m/%Y %H:%M"),
            "features": [None, *vectors[1:]],
            "note": [" ".join(random.choice(WORDS[label:], 6)) for label in y],
            "y": np.array(["ant", "bee", "käfer"])[y],
        }
    )
