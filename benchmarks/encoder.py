"""Text with a pretrained encoder: accuracy beside TF-IDF, and serving beside mosec with the same encoder.

    python -m benchmarks.encoder [accuracy scope text lone-text texts health]

`accuracy` is on banking77, and `scope` abstains on CLINC150. The others serve banking77's queries, as
`real_rows` does. mosec has the same weights, and the best of several batch sizes counts.
"""

import pickle
import warnings
from functools import cache, partial
from statistics import mean

import numpy as np
import pandas as pd

import polylogit
from benchmarks.comparing import SERVE, compare_servers, judge, judge_health, run_parts
from benchmarks.harness import started
from benchmarks.real_rows import Trained, Workload, call_of, contenders, different, is_skipped
from polylogit.artifact.model_file import read_weights
from polylogit.training.pretrained.encoder_files import find_files
from tests.support.paths import PUBLIC_DATA
from tests.support.text_encoders import MINILM

MIN_ACCURACY, MIN_WITH_TEN = 0.925, 0.83
DRAWS = 3
SERVED_ROWS = 1_024
MOSEC_BATCHING = [(1, 0), (4, 2), (8, 2), (32, 2)]
WORKLOADS = {
    "text": Workload("encoder", 1, 32, "requests/s", {"mosec": 1.3}, MOSEC_BATCHING, is_clean=True),
    "lone-text": Workload("encoder", 1, 1, "median ms", {"mosec": 0.9}, MOSEC_BATCHING, is_clean=True),
    "texts": Workload("encoder", 64, 2, "rows/s", {"mosec": 1.3}, MOSEC_BATCHING, is_clean=True),
}


@cache
def banking77(encoder):
    return polylogit.train(PUBLIC_DATA / "banking77/train.csv", "category", encoder=encoder)


def accuracy(_folder, _options):
    if is_skipped("accuracy", "banking77"):
        return True
    training = pd.read_csv(PUBLIC_DATA / "banking77/train.csv")

    def score(model):
        return model.evaluate(PUBLIC_DATA / "banking77/test.csv")["accuracy"]

    def with_ten(encoder):
        draws = (training.groupby("category").sample(10, random_state=seed) for seed in range(DRAWS))
        return mean(score(polylogit.train(rows, "category", encoder=encoder)) for rows in draws)

    print(f"accuracy with all rows, and with ten a class (the mean of {DRAWS} draws)")
    print(f"  TF-IDF  {score(banking77(None)):.1%}  {with_ten(None):.1%}", flush=True)
    whole, few = score(banking77(MINILM)), with_ten(MINILM)
    target = f"{MIN_ACCURACY:.1%} and {MIN_WITH_TEN:.0%}"
    return judge(f"  encoder {whole:.1%}  {few:.1%}", target, whole >= MIN_ACCURACY and few >= MIN_WITH_TEN)


def scope(_folder, _options):
    if is_skipped("scope", "clinc150"):
        return True

    def abstained(**options):
        model = polylogit.train(PUBLIC_DATA / "clinc150/train.csv", "intent", **options)
        return [
            model.abstains(PUBLIC_DATA / "clinc150" / name).mean()
            for name in ("test.csv", "out-of-scope.csv")
        ]

    print("scope: the share that abstain=0.1 marks, of the queries in scope and of those out of it")
    inside, by_words = abstained(terms="linear")
    print(f"  linear  {inside:.1%}  {by_words:.1%}", flush=True)
    inside, by_subwords = abstained()
    print(f"  TF-IDF  {inside:.1%}  {by_subwords:.1%}", flush=True)
    inside, outside = abstained(encoder=MINILM)
    return judge(
        f"  encoder {inside:.1%}  {outside:.1%}", "more out of scope than linear", outside > by_words
    )


@cache
def served(folder):
    model = banking77(MINILM)
    model.save(folder / "encoder.onnx")
    weights = read_weights(model.predictor.content)
    head = weights.matrix.astype(np.float32), weights.intercept.astype(np.float32), np.array(model.classes)
    files = find_files(MINILM).folder
    (folder / "encoder-peer.pickle").write_bytes(pickle.dumps((files, *head)))
    rows = different(pd.read_csv(PUBLIC_DATA / "banking77/test.csv")[["text"]])[:SERVED_ROWS]
    return Trained(folder / "encoder.onnx", folder / "encoder-peer.pickle", rows, model.predict_proba)


def compare(name, folder, options):
    if is_skipped(name, "banking77"):
        return True
    expected, entries = contenders(WORKLOADS[name], served(folder))
    return compare_servers(name, WORKLOADS[name], entries, expected, options)


def health(folder, _options):
    if is_skipped("health", "banking77"):
        return True
    trained = served(folder)
    single = call_of(trained.rows, 1)
    print("health, slowest ms")
    with started([*SERVE, trained.model], single) as target:
        return all(
            [
                judge_health("single texts", target, 32, single),
                judge_health("1,024 at a time", target, 1, call_of(trained.rows, SERVED_ROWS)),
            ]
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    comparisons = {name: partial(compare, name) for name in WORKLOADS}
    run_parts(__doc__, {"accuracy": accuracy, "scope": scope} | comparisons | {"health": health})
