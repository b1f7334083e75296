"""polylogit beside plain FastAPI and mosec, each on one core, with wrk on another.

    python -m benchmarks.serving [small lone wide bulk binary ready memory health]

Each request has the headers that a proxy adds, and one row in a hundred has a null, or NaN if it is binary.
Every server's answer is checked against NumPy first. The servers then take turns, and each figure is the
median of its rounds. polylogit runs with its default settings, and mosec with the best of several.
"""

import compileall
import io
import json
import tempfile
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import polylogit
import polylogit_service
from benchmarks.comparing import (
    PEERS,
    SERVE,
    Contender,
    compare_servers,
    judge,
    judge_health,
    read_reply,
    run_parts,
)
from benchmarks.harness import Call, odd_rows, started
from polylogit.artifact.model_file import read_weights
from tests.support.models import Known

CLASSES = 10
TRAINING_ROWS = 2000
MIN_DIFFERENT_ROWS, MIN_DIFFERENT_BODIES = 200, 4
MAX_MEBIBYTES, MAX_GROWTH_MEBIBYTES = 130, 2
MAX_READY_RATIO, MAX_SECONDS_FOR_200 = 1.2, 3


class Workload(NamedTuple):
    rows: int
    width: int
    connections: int
    unit: str
    targets: dict  # by peer: how many times better polylogit must be
    mosec: list  # the (batch size, wait in ms) to try
    binary: bool = False


WORKLOADS = {
    "small": Workload(1, 64, 32, "requests/s", {"FastAPI": 10, "mosec": 2}, [(16, 1), (32, 2)]),
    "lone": Workload(1, 64, 1, "median ms", {"FastAPI": 2, "mosec": 1}, [(1, 0)]),
    "wide": Workload(1, 784, 32, "requests/s", {"FastAPI": 7, "mosec": 1.5}, [(16, 1), (32, 2)]),
    "bulk": Workload(256, 784, 4, "rows/s", {"FastAPI": 7, "mosec": 2}, [(1, 0), (4, 1)]),
    "binary": Workload(256, 784, 4, "rows/s", {"mosec": 1.3}, [(1, 0), (4, 1)], binary=True),
}


@cache
def trained(width):
    """A model as `train` writes it, with the histograms that turn drift on, and its training means."""
    random = np.random.default_rng(0)
    rows = random.random((TRAINING_ROWS, width)).round(4)
    labels = random.integers(CLASSES, size=TRAINING_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        polylogit.train(rows, labels=labels, alpha=1, folds=0).save(file)
        content = file.read_bytes()
    return Known(content, read_weights(content)), rows.mean(axis=0)


def matrices(workload):
    """One for each body, with NaN for a missing value."""
    count = max(MIN_DIFFERENT_ROWS, MIN_DIFFERENT_BODIES * workload.rows)
    random = np.random.default_rng(0)
    rows = random.random((count, workload.width)).round(4)
    for row in odd_rows(count):
        rows[row, random.integers(workload.width)] = np.nan
    return rows.reshape(-1, workload.rows, workload.width)


def with_nulls(values):
    return np.where(np.isnan(values), None, values).tolist()


def json_body(rows):
    return json.dumps({"instances": with_nulls(rows)}).encode()


def npy_body(rows):
    buffer = io.BytesIO()
    np.save(buffer, rows.astype(np.float32))
    return buffer.getvalue()


def contenders(workload, folder):
    """The right answers, and the servers."""
    model, means = trained(workload.width)
    file = model.save(folder / f"model{workload.width}.onnx")
    np.save(file.with_suffix(".means.npy"), means.astype(np.float32))  # for the peers
    bodies = matrices(workload)
    if workload.binary:
        npy = dict.fromkeys(["Content-Type", "Accept"], "application/x-npy")
        ours = Call.of(map(npy_body, bodies), npy), lambda reply: np.load(io.BytesIO(reply))
        raw = Call.of(map(bytes, bodies.astype(np.float32)), {"Content-Type": "application/octet-stream"})
        theirs = raw, lambda reply: np.frombuffer(reply, np.float32).reshape(-1, CLASSES)
    else:
        ours = theirs = Call.of(map(json_body, bodies)), read_reply
    entries = [Contender("polylogit", [*SERVE, file], *ours)]
    if "FastAPI" in workload.targets:
        entries.append(Contender("FastAPI", [PEERS / "plain_fastapi.py", file, "{port}"], *theirs))
    mosec = [PEERS / "with_mosec.py", file, "{port}", "binary" if workload.binary else "json"]
    entries += [Contender("mosec", [*mosec, *batching], *theirs) for batching in workload.mosec]
    rows = np.concatenate(bodies)
    return model.probabilities(np.where(np.isnan(rows), means, rows)), entries


def compare(name, folder, options):
    workload = WORKLOADS[name]
    probabilities, entries = contenders(workload, folder)
    expected = {entry.name: probabilities for entry in entries}
    return compare_servers(name, workload, entries, expected, options, MAX_MEBIBYTES)


def ready(folder, options):
    """From starting the process to its first answer."""
    for package in (polylogit, polylogit_service):  # as pip does for all but an editable install
        compileall.compile_dir(package.__path__[0], quiet=1)
    times, memory = {}, {}
    _, entries = contenders(WORKLOADS["lone"], folder)
    for _ in range(2 * options.rounds + 1):
        for server, arguments, call, _ in entries:
            with started(arguments, call) as target:
                times.setdefault(server, []).append(target.ready_seconds)
                memory[server] = target.mebibytes()
    print("ready, seconds")
    for server in times:
        print(f"  {server:9} {median(times[server]):12.2f}   in {memory[server]:.0f} MiB")
    ratio = median(times["polylogit"]) / median(times["FastAPI"])
    met = judge(f"  {ratio:.2f}× FastAPI's time", f"at most {MAX_READY_RATIO}×", ratio <= MAX_READY_RATIO)

    model, _ = trained(WORKLOADS["lone"].width)
    for number in range(200):
        model.save(folder / "many" / f"m{number}.onnx")
    with started([*SERVE, folder / "many", "--default-model=m0"], call) as target:
        figure = f"  200 models {target.ready_seconds:11.2f}   in {target.mebibytes():.0f} MiB"
    return judge(figure, f"under {MAX_SECONDS_FOR_200}", target.ready_seconds < MAX_SECONDS_FOR_200) and met


def memory(folder, _options):
    _, arguments, call, _ = contenders(WORKLOADS["small"], folder)[1][0]
    with started(arguments, call) as target:
        target.load(32, 1)
        before, requests = target.mebibytes(), 0
        while requests < 1_000_000:
            requests += target.load(32, 3)["requests"]
        after = target.mebibytes()
    figure = f"memory, MiB\n  {before:.1f} before and {after:.1f} after {requests:,} small requests"
    return judge(figure, f"under {MAX_GROWTH_MEBIBYTES} more", after - before < MAX_GROWTH_MEBIBYTES)


def health(folder, _options):
    """While the server is as busy as can be."""
    _, arguments, small, _ = contenders(WORKLOADS["small"], folder)[1][0]
    lists = with_nulls(np.concatenate(matrices(WORKLOADS["small"])))
    records = [{f"c{place}": value for place, value in enumerate(row, 1)} for row in lists]

    def largest(items):
        count = (16 << 20) * len(items) // len(json.dumps(items)) - len(items)
        return Call(json.dumps({"instances": list(islice(cycle(items), count))}).encode())

    loads = {"1,000 connections": (1000, small), "16 MiB of lists": (3, largest(lists))}
    loads["16 MiB of records"] = (3, largest(records))
    print("health, slowest ms")
    verdicts = []
    for name, (connections, call) in loads.items():
        with started(arguments, small) as target:
            verdicts.append(judge_health(name, target, connections, call))
    return all(verdicts)


if __name__ == "__main__":
    comparisons = {name: partial(compare, name) for name in WORKLOADS}
    run_parts(__doc__, comparisons | {"ready": ready, "memory": memory, "health": health})
