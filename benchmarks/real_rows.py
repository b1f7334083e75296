"""polylogit beside its peers on real rows: adult's records, banking77's queries, and whole files.

    python -m benchmarks.real_rows [record lone-record records clean-records default-record
                                          default-records text texts file wide-file]

A server has one core and wrk another. The requests cycle through different rows of the test files, and each
has the headers that a proxy adds. One record in a hundred has a null or an unseen level, except in
`clean-records`. adult's model is linear, as the peer's is. `default-record` and `default-records` are the
churn table's default model against LightGBM, and the texts have the default model too. polylogit is served
with its default settings, and mosec with the best of several.
`file` times whole processes, which have every core.

Every answer is checked first: polylogit's against `Model`, and a peer's against its own library.
The contenders then take turns, and each figure is the median of its rounds.
"""

import json
import pickle
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import polylogit
from benchmarks.accuracy import boost, read_table
from benchmarks.comparing import (
    PEERS,
    SERVE,
    Contender,
    compare_servers,
    judge,
    judge_ratio,
    read_reply,
    run_parts,
)
from benchmarks.harness import Call, odd_rows, resident_mebibytes
from benchmarks.peers.adult_pipeline import CATEGORIES, MISSING, NUMBERS
from tests.support.paths import PUBLIC_DATA

COMMAND = [sys.executable, "-m", "polylogit_service"]
ADULT_HEADER = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)
DIFFERENT_ROWS = 3_072  # twelve requests of 256, which is as many as banking77's test file can fill
CHURN_ROWS = 1_024  # four requests of 256
UNSEEN_LEVEL = "Unheard-of"

# For mosec: the batch size, and the wait in ms.
UNBATCHED = [(1, 0)]
LARGE_BATCHES = [(16, 1), (32, 2)]
SMALL_BATCHES = [(1, 0), (2, 1), (4, 1)]

FILE_ROWS = 2_000_000
SMALL_FILE_ROWS = 200_000
MIN_FILE_RATIO = 2
MAX_MEMORY_RATIO = 1.25  # of the two files' peaks. Memory that followed the rows would be several times.

WIDE_ROWS = 60
WIDE_COLUMNS = 20_000
MAX_WIDE_CPU_SECONDS = 15
WIDE_TIMEOUT_SECONDS = 60


class Workload(NamedTuple):
    data_set: str
    rows: int
    connections: int
    unit: str
    targets: dict  # by peer: how many times better polylogit must be
    mosec: list  # the (batch size, wait in ms) to try
    is_clean: bool = False


WORKLOADS = {
    "record": Workload("adult", 1, 32, "requests/s", {"mosec": 2}, LARGE_BATCHES),
    "lone-record": Workload("adult", 1, 1, "median ms", {"mosec": 1.5}, UNBATCHED),
    "records": Workload("adult", 256, 4, "rows/s", {"mosec": 2}, SMALL_BATCHES),
    "clean-records": Workload("adult", 256, 4, "rows/s", {"mosec": 2.7}, SMALL_BATCHES, is_clean=True),
    "default-record": Workload("tables", 1, 32, "requests/s", {"mosec": 2}, LARGE_BATCHES),
    "default-records": Workload("tables", 256, 4, "rows/s", {"mosec": 2.3}, SMALL_BATCHES),
    "text": Workload("banking77", 1, 32, "requests/s", {"mosec": 2.2}, LARGE_BATCHES, is_clean=True),
    "texts": Workload("banking77", 256, 4, "rows/s", {"mosec": 3}, SMALL_BATCHES, is_clean=True),
}


class Trained(NamedTuple):
    """Both sides' model files, and rows that neither was trained on."""

    model: Path
    peer_model: Path
    rows: pd.DataFrame
    peer_predict: Callable  # from rows to the probabilities that the peer's own library gives

    def expected(self, rows):
        """polylogit's right answers, and the peer's."""
        with warnings.catch_warnings(action="ignore", category=polylogit.PolylogitWarning):  # unseen levels
            ours = polylogit.Model.load(self.model).predict_proba(records(rows))
        return ours, self.peer_predict(rows)


def records(rows):
    """With None for a missing cell."""
    return json.loads(rows.to_json(orient="records"))


def different(rows):
    """Shuffled, because banking77's file is in order of class."""
    return rows.drop_duplicates().sample(DIFFERENT_ROWS, random_state=0)


def with_odd_rows(rows):
    """Of the odd rows, half get a null in any column, and half an unseen level."""
    categories = rows.select_dtypes(exclude="number").columns
    random = np.random.default_rng(0)
    rows = rows.astype(object)  # so that whole numbers stay whole beside a null
    odd = rows.index[odd_rows(len(rows))]
    for row in odd[::2]:
        rows.loc[row, random.choice(rows.columns)] = None
    for row in odd[1::2]:
        rows.loc[row, random.choice(categories)] = UNSEEN_LEVEL
    return rows


def read_adult(name):
    # The test file opens with a comment.
    names = ADULT_HEADER.split(",")
    return pd.read_csv(
        PUBLIC_DATA / "adult" / name, names=names, skipinitialspace=True, na_values="?", comment="|"
    )


def peer_columns(rows):
    return np.hstack([rows[NUMBERS].astype(float), rows[CATEGORIES].fillna(MISSING)])


@cache
def adult(folder):
    rows = different(read_adult("adult.test").drop(columns="income"))

    with_header = folder / "adult.csv"
    with_header.write_text(ADULT_HEADER + "\n" + (PUBLIC_DATA / "adult/adult.data").read_text())
    model = polylogit.train(with_header, "income", terms="linear")
    model.save(folder / "adult.onnx")

    training = read_adult("adult.data")
    places = list(range(len(NUMBERS) + len(CATEGORIES)))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), places[: len(NUMBERS)]),
        (OneHotEncoder(handle_unknown="ignore"), places[len(NUMBERS) :]),
    )
    peer = make_pipeline(encoder, LogisticRegression(max_iter=1000))
    peer.fit(peer_columns(training), training["income"])
    # Two matrices cost the peer less than fourteen columns, and ZipMap would make a dict of every row.
    inputs = [
        ("numbers", FloatTensorType([None, len(NUMBERS)])),
        ("categories", StringTensorType([None, len(CATEGORIES)])),
    ]
    graph = convert_sklearn(peer, initial_types=inputs, options={"zipmap": False})
    (folder / "adult-peer.onnx").write_bytes(graph.SerializeToString())

    return Trained(
        model=folder / "adult.onnx",
        peer_model=folder / "adult-peer.onnx",
        rows=rows,
        peer_predict=lambda rows: peer.predict_proba(peer_columns(rows)),
    )


@cache
def banking77(folder):
    rows = different(pd.read_csv(PUBLIC_DATA / "banking77/test.csv")[["text"]])

    model = polylogit.train(PUBLIC_DATA / "banking77/train.csv", "category")
    model.save(folder / "banking77.onnx")

    training = pd.read_csv(PUBLIC_DATA / "banking77/train.csv")
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, dtype=np.float32)
    classifier = LogisticRegression(C=10, max_iter=1000)
    classifier.fit(vectorizer.fit_transform(training["text"]), training["category"])
    (folder / "banking77-peer.pickle").write_bytes(pickle.dumps((vectorizer, classifier)))

    return Trained(
        model=folder / "banking77.onnx",
        peer_model=folder / "banking77-peer.pickle",
        rows=rows,
        peer_predict=lambda rows: classifier.predict_proba(vectorizer.transform(rows["text"])),
    )


@cache
def churn(folder):
    rows, _ = read_table("churn", "test")
    types = dict.fromkeys(rows, float) | dict.fromkeys(rows.select_dtypes("category"), "category")
    model = polylogit.train(PUBLIC_DATA / "tables/churn-train.csv.gz", "churn")
    model.save(folder / "churn.onnx")
    peer, _ = boost("churn")
    peer.booster_.save_model(folder / "churn-peer.txt")
    return Trained(
        model=folder / "churn.onnx",
        peer_model=folder / "churn-peer.txt",
        rows=rows[:CHURN_ROWS],
        peer_predict=lambda rows: peer.predict_proba(rows.astype(types)),
    )


TRAINERS = {"adult": adult, "banking77": banking77, "tables": churn}


def is_skipped(part, data_set):
    if (PUBLIC_DATA / data_set).is_dir():
        return False
    print(f"{part}: skipped, as it needs the public data in $PUBLIC_DATA/{data_set}", flush=True)
    return True


def compare(name, folder, options):
    workload = WORKLOADS[name]
    if is_skipped(name, workload.data_set):
        return True
    expected, entries = contenders(workload, TRAINERS[workload.data_set](folder))
    return compare_servers(name, workload, entries, expected, options)


def call_of(rows, per_request):
    instances = records(rows)
    return Call.of(
        json.dumps({"instances": instances[start : start + per_request]}).encode()
        for start in range(0, len(instances), per_request)
    )


def contenders(workload, trained):
    """The right answers by server, and the servers."""
    rows = trained.rows if workload.is_clean else with_odd_rows(trained.rows)
    call = call_of(rows, workload.rows)
    entries = [Contender("polylogit", [*SERVE, trained.model], call, read_reply)]
    mosec = [PEERS / "rows_with_mosec.py", workload.data_set, trained.peer_model, "{port}"]
    for batching in workload.mosec:
        entries.append(Contender("mosec", [*mosec, *batching], call, read_reply))
    ours, theirs = trained.expected(rows)
    return {"polylogit": ours, "mosec": theirs}, entries


def write_drawn(rows, count, path):
    """Write a CSV file of `count` of the rows, drawn at random, and give their places among the rows."""
    header, *lines = rows.to_csv(index=False, na_rep="?").splitlines(keepends=True)
    places = np.random.default_rng(0).integers(len(lines), size=count)
    with path.open("w") as file:
        file.write(header)
        file.writelines(lines[place] for place in places)
    return places


def run(line, timeout=None):
    done = subprocess.run(line, capture_output=True, text=True, timeout=timeout, check=False)
    if done.returncode:
        sys.exit(f"this failed: {' '.join(map(str, line))}\n{done.stderr}")


def wall_seconds(line):
    begun = time.monotonic()
    run(line)
    return time.monotonic() - begun


def peak_mebibytes(line):
    """By sampling, since the kernel's own peak for a child starts from the size of its parent."""
    process = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, resident_mebibytes(process))
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"this failed: {' '.join(map(str, line))}")
    return peak


def compare_files(folder, options):
    if is_skipped("file", "adult"):
        return True
    trained = adult(folder)
    source = folder / "rows.csv"
    out = folder / "predictions.csv"
    lines = {
        "polylogit": [*COMMAND, "predict", trained.model, source, "--out", out],
        "Arrow": [sys.executable, PEERS / "file_with_arrow.py", trained.peer_model, source, out],
    }
    expected = dict(zip(lines, trained.expected(trained.rows), strict=True))

    # Sampling memory takes time from the cores, so these runs are not the timed ones.
    peaks = {name: [] for name in lines}
    for count in (SMALL_FILE_ROWS, FILE_ROWS):
        places = write_drawn(trained.rows, count, source)
        for name, line in lines.items():
            peaks[name].append(peak_mebibytes(line))
            written = pd.read_csv(out).drop(columns="label")
            np.testing.assert_allclose(written, expected[name][places], atol=1e-5, err_msg=name)
            out.unlink()

    seconds = {name: [] for name in lines}
    for _ in range(options.rounds):
        for name, line in lines.items():
            seconds[name].append(wall_seconds(line))
            out.unlink()

    ours = median(seconds["polylogit"])
    theirs = median(seconds["Arrow"])
    print(f"file, seconds for {FILE_ROWS:,} rows\n  polylogit {ours:12.2f}")
    is_fast = judge_ratio(f"  Arrow     {theirs:12.2f}", theirs / ours, MIN_FILE_RATIO)

    print(f"file, peak MiB at {SMALL_FILE_ROWS:,} and at {FILE_ROWS:,} rows")
    small, large = peaks["polylogit"]
    figure = f"  polylogit {small:6.0f}{large:6.0f}   {large / small:.2f}× as much"
    is_flat = judge(figure, f"at most {MAX_MEMORY_RATIO}×", large / small <= MAX_MEMORY_RATIO)
    small, large = peaks["Arrow"]
    print(f"  Arrow     {small:6.0f}{large:6.0f}", flush=True)
    return is_fast and is_flat


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def wide_file(folder, _options):
    """Few rows of very many columns, as in gene expression, show what each column costs by itself."""
    random = np.random.default_rng(0)
    labels = np.arange(WIDE_ROWS) % 2
    values = random.normal(size=(WIDE_ROWS, WIDE_COLUMNS))
    values[:, :100] += labels[:, None]
    rows = pd.DataFrame(values.round(4)).add_prefix("x").assign(y=labels)
    rows.to_csv(folder / "wide.csv", index=False)

    print(f"wide-file, CPU seconds to train on {WIDE_ROWS} rows of {WIDE_COLUMNS:,} columns", flush=True)
    target = f"under {MAX_WIDE_CPU_SECONDS}"
    line = [*COMMAND, "train", folder / "wide.csv", "--label=y", "--out", folder / "wide.onnx"]
    before = children_cpu_seconds()
    try:
        run(line, WIDE_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return judge(f"  polylogit was stopped after {WIDE_TIMEOUT_SECONDS} s", target, False)
    seconds = children_cpu_seconds() - before
    return judge(f"  polylogit {seconds:12.1f}", target, seconds < MAX_WIDE_CPU_SECONDS)


if __name__ == "__main__":
    comparisons = {name: partial(compare, name) for name in WORKLOADS}
    run_parts(__doc__, comparisons | {"file": compare_files, "wide-file": wide_file})
