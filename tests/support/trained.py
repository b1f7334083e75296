"""Small models with every kind of column, from the real trainer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import polylogit

ROWS = 120


@dataclass(frozen=True)
class Trained:
    folder: Path
    tables: dict  # by the model's name: some of its rows as records, and its training file


def train_all(folder):
    random = np.random.default_rng(0)
    label = random.integers(0, 3, ROWS)

    def noisy():
        return label + random.normal(size=ROWS)

    def chosen(*levels):
        return np.array(levels)[noisy().round().astype(int) % len(levels)].tolist()

    text = [
        " ".join(words) for words in zip(*(chosen("red", "green", "blue") for _ in range(9)), strict=True)
    ]
    vectors = np.column_stack([noisy(), noisy(), noisy()]).round(2).tolist()
    days = (np.datetime64("2024-01-01") + (noisy() * 40).astype(int)).astype(str)
    frames = {
        "table": {"size": noisy().round(2), "shade": chosen("a", "b", "c"), "day": days, "note": text},
        "text": {"note": text},
        "embedding": {"vector": vectors},
        "clock": {"seconds": 1.7e9 + (noisy() * 5).round(1), "size": noisy().round(2)},
    }
    tables = {}
    for name, columns in frames.items():
        frame, file = pd.DataFrame(columns), folder / f"{name}.parquet"
        frame.assign(y=label).to_parquet(file)
        model = polylogit.train(file, label="y", alpha=0.01, folds=0, text=["note"] * ("note" in columns))
        model.save(folder / f"{name}.onnx")
        tables[name] = frame.head(5).to_dict("records"), file
    records = [{str(i + 1): value for i, value in enumerate(vector)} for vector in vectors]
    lines = (
        f"{y} {' '.join(f'{i}:{x}' for i, x in row.items())}\n" for y, row in zip(label, records, strict=True)
    )
    (file := folder / "sparse.svm").write_text("".join(lines))
    polylogit.train(file, alpha=0.01, folds=0).save(folder / "sparse.onnx")
    return Trained(folder, tables | {"sparse": (records[:5], file)})
