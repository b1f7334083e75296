"""Records behind mosec, with orjson. Arguments: adult|banking77|tables|encoder MODEL PORT BATCH WAIT_MS."""

import os
import pickle
import sys
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np
import orjson
from adult_pipeline import CATEGORIES, NUMBERS, Pipeline
from mosec import Server, Worker


class Records(Worker):
    """A subclass has `predict`, from a list of records to their labels and probabilities."""

    def deserialize(self, data):
        return orjson.loads(data)

    def forward(self, data):
        if not isinstance(data, list):  # batching is off
            return self.predict(data["instances"])
        labels, probabilities = self.predict([record for request in data for record in request["instances"]])
        replies = []
        start = 0
        for request in data:
            stop = start + len(request["instances"])
            replies.append((labels[start:stop], probabilities[start:stop]))
            start = stop
        return replies

    def serialize(self, data):
        labels, probabilities = data
        reply = {"labels": labels.tolist(), "probabilities": probabilities}
        return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)


class Adult(Records):
    def __init__(self):
        super().__init__()
        self.pipeline = Pipeline(os.environ["MODEL"], threads=1)
        self.numbers_of = itemgetter(*NUMBERS)
        self.categories_of = itemgetter(*CATEGORIES)

    def predict(self, records):
        numbers = matrix(self.numbers_of, records, np.float32)  # None becomes NaN, which the graph imputes
        return self.pipeline.predict(numbers, matrix(self.categories_of, records, object))


def matrix(values_of, records, dtype):
    return np.fromiter(chain.from_iterable(map(values_of, records)), dtype).reshape(len(records), -1)


class Banking(Records):
    def __init__(self):
        super().__init__()
        self.vectorizer, classifier = pickle.loads(Path(os.environ["MODEL"]).read_bytes())
        # In any other type or order, SciPy would copy the weights for every product.
        self.weights = np.ascontiguousarray(classifier.coef_.T, np.float32)
        self.intercept = classifier.intercept_.astype(np.float32)
        self.classes = classifier.classes_

    def predict(self, records):
        terms = self.vectorizer.transform([record["text"] for record in records])
        return classify(terms @ self.weights + self.intercept, self.classes)


class Encoder(Records):
    """The encoder's own ONNX file, with each batch padded to its longest text, and then a linear head."""

    def __init__(self):
        import onnxruntime
        import tokenizers

        super().__init__()
        folder, self.weights, self.intercept, self.classes = pickle.loads(
            Path(os.environ["MODEL"]).read_bytes()
        )
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.padding = tokenizers.Padding()
        tokenizer.truncation = tokenizers.Truncation(512)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(folder / "onnx/model.onnx", options)

    def predict(self, records):
        encodings = self.tokenizer.encode_batch([record["text"] for record in records])
        ids = np.array([each.ids for each in encodings])
        mask = np.array([each.attention_mask for each in encodings])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (mask[:, None].astype(np.float32) @ self.session.run(None, feed)[0])[:, 0]
        vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return classify(vectors @ self.weights + self.intercept, self.classes)


def classify(logits, classes):
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return classes[probabilities.argmax(axis=1)], probabilities


class Churn(Records):
    """LightGBM on a plain matrix, which is many times quicker than on a data frame."""

    def __init__(self):
        import lightgbm

        super().__init__()
        self.booster = lightgbm.Booster(model_file=os.environ["MODEL"])
        names = self.booster.feature_name()
        self.values_of = itemgetter(*names)
        places = self.booster.params["categorical_feature"]
        levels = self.booster.pandas_categorical
        self.codes = [
            (at, {level: code for code, level in enumerate(own)})
            for at, own in zip(places, levels, strict=True)
        ]
        self.classes = np.array(["no", "yes"])

    def predict(self, records):
        rows = [list(self.values_of(record)) for record in records]
        for row in rows:
            for at, codes in self.codes:
                row[at] = codes.get(row[at])  # None becomes NaN, which LightGBM takes as missing
        second = self.booster.predict(np.array(rows, float), num_threads=1)
        return self.classes[(second >= 0.5).astype(int)], np.column_stack([1 - second, second])


if __name__ == "__main__":
    data_set, os.environ["MODEL"], port, batch, wait = sys.argv[1:]
    sys.argv[1:] = ["--address=127.0.0.1", f"--port={port}", "--log-level=error"]  # mosec reads them itself
    sys.argv.append("--timeout=10000")  # as wrk's. Its own 3 s are too few for a large batch of texts
    server = Server()
    worker = {"adult": Adult, "banking77": Banking, "tables": Churn, "encoder": Encoder}[data_set]
    server.append_worker(worker, max_batch_size=int(batch), max_wait_time=int(wait), route="/predict")
    server.run()
